//! Operators by MXNet name: what the golden cases cannot show.

use oxidnn::autograd::Parameter;
use oxidnn::mxnet::{Context, Op};
use oxidnn_ops::internal::Recorder;
use oxidnn_ops::{MemoryDesc, Operator, Random, Result, Tensor};
use std::sync::{Arc, Mutex};

type Attributes<'a> = &'a [(&'a str, &'a str)];

fn op(name: &str, attributes: Attributes<'_>) -> Result<Op> {
    Op::new(name, attributes.iter().copied())
}

fn tensor(dims: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_slice(dims, values).unwrap()
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn training(seed: i64) -> Context {
    Context::new().training(true).seed(&Tensor::full(&[], seed).unwrap())
}

#[test]
fn python_text_is_read_in_every_spelling() {
    let image = Tensor::full(&[1, 1, 4, 4], 1f32).unwrap();
    for (kernel, global) in
        [("(3, 3)", "False"), ("[3,3]", "false"), ("(3L, 3L,)", "0"), (" ( 3 ,3 ) ", "None")]
    {
        let attributes = [
            ("kernel", kernel),
            ("global_pool", global),
            ("stride", "()"),
            ("pool_type", "sum"),
            ("__shape__", "(0, 3)"),
            ("lr_mult", "2"),
            ("weight_wd_mult", "0"),
            ("cudnn_off", "True"),
        ];
        let outputs =
            op("Pooling", &attributes).unwrap().apply(&mut [image.clone()], &Context::new());
        assert_eq!(floats(&outputs.unwrap()[0]), [9.0; 4], "{kernel}");
    }
    for (alias, name) in
        [("Softmax", "SoftmaxOutput"), ("_Plus", "elemwise_add"), ("flatten", "Flatten")]
    {
        assert_eq!(op(alias, &[]).unwrap().name(), name);
    }
}

#[test]
fn wrong_attributes_are_named() {
    let refusals: [(&str, Attributes<'_>, &str); 8] = [
        ("Pool", &[], "\"Pool\" is unknown"),
        ("Flatten", &[("axis", "1")], "Flatten: it has no attribute {\"axis\": \"1\"}"),
        ("LRN", &[], "LRN: the attribute nsize is required"),
        ("Pooling", &[("kernel", "(3,,3)")], "kernel is \"(3,,3)\", but should be a tuple"),
        ("Pooling", &[("pad", "(-1,)")], "pad is \"(-1,)\""),
        ("Pooling", &[("pool_type", "lp")], "p_value of 1, 2 or 3"),
        ("Activation", &[("act_type", "swish")], "should be one of [\"relu\", "),
        ("clip", &[("a_min", "1"), ("a_max", "1e-05")], "not in order"),
    ];
    for (name, attributes, wanted) in refusals {
        let message = op(name, attributes).unwrap_err().to_string();
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn inputs_that_do_not_fit_are_errors() {
    let window = [("kernel", "(2,)"), ("num_filter", "1"), ("target_shape", "(9,)")];
    let ops = [
        op("Convolution", &window[..2]),
        op("Deconvolution", &window),
        op("FullyConnected", &[("num_hidden", "7")]),
        op("Pooling", &[("kernel", "(2,)"), ("pooling_convention", "same"), ("layout", "NWC")]),
        op("UpSampling", &[("scale", "2"), ("sample_type", "nearest")]),
        op("UpSampling", &[("scale", "2"), ("sample_type", "bilinear")]),
        op("BatchNorm", &[]),
        op("SoftmaxOutput", &[]),
        op("Concat", &[("num_args", "4")]),
    ];
    for op in ops.map(Result::unwrap) {
        for (count, dims) in (0..4).flat_map(|count| [(count, &[][..]), (count, &[3])]) {
            let mut inputs = vec![Tensor::full(dims, 1f32).unwrap(); count];
            assert!(op.apply(&mut inputs, &training(0)).is_err(), "{op:?} took {inputs:?}");
        }
    }
}

fn outputs(name: &str, attributes: Attributes<'_>, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    op(name, attributes)?
        .apply(&mut Vec::from_iter(inputs.iter().copied().cloned()), &Context::new())
}

#[test]
fn reshape_follows_its_codes() {
    let data = Tensor::full(&[2, 3, 4], 1f32).unwrap();
    let cases: [(Attributes<'_>, &[usize]); 10] = [
        (&[("shape", "(4, 0, 2)")], &[4, 3, 2]),
        (&[("shape", "(-1, 0)")], &[8, 3]),
        (&[("shape", "(-1, 0)"), ("reverse", "True")], &[6, 4]),
        (&[("shape", "(-2, 1, 1)")], &[2, 3, 4, 1, 1]),
        (&[("shape", "(0, -3)")], &[2, 12]),
        (&[("shape", "(-4, 1, 2, -2)")], &[1, 2, 3, 4]),
        (&[("shape", "(-3, -4, -1, 2)")], &[6, 2, 2]),
        (&[("shape", "(-4, 2, -1, -1)"), ("target_shape", "(0, 0)")], &[2, 1, 12]),
        (&[("target_shape", "(4, 0)")], &[4, 6]),
        (&[("target_shape", "(9, 0)"), ("keep_highest", "True")], &[2, 12]),
    ];
    for (attributes, dims) in cases {
        assert_eq!(outputs("Reshape", attributes, &[&data]).unwrap()[0].dims(), dims);
    }
    for shape in [
        "(0, 0, 0, 0)",
        "(0, 0, -3)",
        "(-4, 0, -1)",
        "(-4, 3, -1)",
        "(-4, 2)",
        "(-5,)",
        "(-1, -1)",
        "()",
    ] {
        assert!(outputs("Reshape", &[("shape", shape)], &[&data]).is_err(), "{shape}");
    }
}

#[test]
fn arrays_are_cut_turned_reduced_and_combined() {
    let data = tensor(&[1, 1, 2, 3], &[1.0, 2.0, 2.0, 4.0, 0.0, 3.0]);
    let edge = [("mode", "edge"), ("pad_width", "(0, 0, 0, 0, 0, 0, 1, 0)")];
    let backwards =
        [("begin", "(0, 0, None, -1)"), ("end", "(1, 9, None, None)"), ("step", "(1, 1, -1, -2)")];
    let cases: [(&str, Attributes<'_>, &[usize], &[f32]); 17] = [
        ("slice", &backwards, &[1, 1, 2, 2], &[3.0, 4.0, 2.0, 1.0]),
        (
            "slice_axis",
            &[("axis", "-1"), ("begin", "-1"), ("end", "None")],
            &[1, 1, 2, 1],
            &[2.0, 3.0],
        ),
        ("Crop", &[("h_w", "(1, 2)"), ("offset", "(1, 1)")], &[1, 1, 1, 2], &[0.0, 3.0]),
        ("Crop", &[("h_w", "(1, 1)"), ("center_crop", "True")], &[1, 1, 1, 1], &[2.0]),
        (
            "split",
            &[("num_outputs", "3"), ("axis", "3"), ("squeeze_axis", "1")],
            &[1, 1, 2],
            &[2.0, 3.0],
        ),
        ("transpose", &[], &[3, 2, 1, 1], &[1.0, 4.0, 2.0, 0.0, 2.0, 3.0]),
        ("SwapAxis", &[("dim2", "-1")], &[3, 1, 2, 1], &[1.0, 4.0, 2.0, 0.0, 2.0, 3.0]),
        ("squeeze", &[], &[2, 3], &floats(&data)),
        ("expand_dims", &[("axis", "-1")], &[1, 1, 2, 3, 1], &floats(&data)),
        ("Pad", &edge, &[1, 1, 2, 4], &[1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 0.0, 3.0]),
        ("_contrib_BilinearResize2D", &[("height", "3")], &[1, 1, 3, 1], &[1.0, 2.5, 4.0]),
        ("sum", &[], &[1], &[12.0]),
        ("max", &[("axis", "2"), ("exclude", "True")], &[2], &[2.0, 4.0]),
        ("mean", &[("axis", "(-2,)"), ("keepdims", "True")], &[1, 1, 1, 3], &[2.5, 1.0, 2.5]),
        ("_rminus_scalar", &[("scalar", "4")], data.dims(), &[3.0, 2.0, 2.0, 0.0, 4.0, 1.0]),
        ("_div_scalar", &[("scalar", "2.0")], data.dims(), &[0.5, 1.0, 1.0, 2.0, 0.0, 1.5]),
        ("L2Normalization", &[("eps", "30")], data.dims(), &[0.125, 0.25, 0.25, 0.5, 0.0, 0.375]),
    ];
    for (name, attributes, dims, values) in cases {
        let last = outputs(name, attributes, &[&data]).unwrap().pop().unwrap();
        assert_eq!((last.dims(), &floats(&last)[..]), (dims, values), "{name}");
    }

    let column = tensor(&[1, 1, 2, 1], &[2.0, 3.0]);
    for (name, values) in [
        ("broadcast_mul", &[2.0, 4.0, 4.0, 12.0, 0.0, 9.0][..]),
        ("slice_like", &[1.0, 4.0]),
        ("Crop", &[1.0, 4.0]),
    ] {
        assert_eq!(floats(&outputs(name, &[], &[&data, &column]).unwrap()[0]), values, "{name}");
    }
    for name in ["elemwise_mul", "slice_like", "Crop"] {
        assert!(outputs(name, &[], &[&column, &data]).is_err(), "{name}");
    }
}

#[test]
fn same_pooling_starts_each_window_on_the_input() {
    let attributes = [("kernel", "(3,)"), ("stride", "(2,)"), ("pooling_convention", "same")];
    let line = tensor(&[1, 1, 5], &[1.0, 2.0, 5.0, 4.0, 3.0]);
    let outputs = op("Pooling", &attributes).unwrap().apply(&mut [line], &Context::new());
    assert_eq!(floats(&outputs.unwrap()[0]), [5.0, 5.0, 3.0]);
}

#[test]
fn rrelu_draws_a_slope_for_each_element() {
    let (rrelu, data) =
        (op("LeakyReLU", &[("act_type", "rrelu")]).unwrap(), tensor(&[500], &[-1.0; 500]));
    let data = Parameter::new(data);
    let run = |context| rrelu.apply(&mut [data.tracked()], &context).map(|mut all| all.remove(0));
    let result = run(training(1)).unwrap();
    assert_eq!(floats(&result), floats(&run(training(1)).unwrap()));
    assert_ne!(floats(&result), floats(&run(training(2)).unwrap()));
    assert!(run(Context::new().training(true)).unwrap_err().to_string().contains("no seed"));

    result.backward_with(&data.value()).unwrap();
    assert_eq!(floats(&data.grad().unwrap()), floats(&result));
    let values = floats(&result);
    assert!(values.iter().all(|value| (0.125..=0.334).contains(&-value)));
    assert!((values.iter().sum::<f32>() / 500.0 + 0.2295).abs() < 0.01);
}

#[test]
fn dropout_always_works_at_inference_and_may_drop_everything() {
    let dropout = op("Dropout", &[("p", "1"), ("mode", "always")]).unwrap();
    let outputs = dropout.apply(&mut [tensor(&[2], &[1.0, 2.0])], &training(3).training(false));
    assert_eq!(floats(&outputs.unwrap()[0]), [0.0; 2]);
}

#[test]
fn softmax_output_multiplies_by_the_incoming_gradient_only_if_asked() {
    for (out_grad, wanted) in [("False", [-0.5, 0.5]), ("True", [-1.0, 3.0])] {
        let data = Parameter::new(tensor(&[1, 2], &[4.0, 4.0]));
        let output = op("SoftmaxOutput", &[("out_grad", out_grad)]).unwrap();
        let outputs =
            output.apply(&mut [data.tracked(), tensor(&[1], &[0.0])], &training(0)).unwrap();
        outputs[0].backward_with(&tensor(&[1, 2], &[2.0, 6.0])).unwrap();
        assert_eq!(floats(&data.grad().unwrap()), wanted);
    }
}

#[test]
fn a_fixed_gamma_counts_as_one_and_has_a_gradient_of_zero() {
    let gamma = Parameter::new(tensor(&[2], &[f32::NAN, 1.0]));
    let mut inputs = vec![tensor(&[2, 2], &[1.0, 5.0, 3.0, 1.0]), gamma.tracked()];
    inputs.resize(5, tensor(&[2], &[0.0; 2]));
    let outputs = op("BatchNorm", &[("eps", "0")]).unwrap().apply(&mut inputs, &training(0));
    let result = &outputs.unwrap()[0];
    assert_eq!(floats(result), [-1.0, 1.0, 1.0, -1.0]);
    result.backward_with(&inputs[0]).unwrap();
    assert_eq!(floats(&gamma.grad().unwrap()), [0.0; 2]);
}

#[derive(Default)]
struct Names(Mutex<Vec<&'static str>>);

impl Recorder for Names {
    fn record(
        &self,
        op: &dyn Operator,
        _: &[&Tensor],
        outputs: &[MemoryDesc],
    ) -> Result<std::ops::Range<usize>> {
        self.0.lock().unwrap().push(op.name());
        Ok(0..outputs.len())
    }
}

#[test]
fn placeholders_record_ordinary_operators() {
    let (names, image) = (Arc::new(Names::default()), Tensor::full(&[1, 2, 3, 3], 1f32).unwrap());
    let mut data = Tensor::placeholder(image.device(), image.desc(), names.clone(), 0);
    let steps = [
        (
            op("Convolution", &[("kernel", "(3, 3)"), ("num_filter", "1"), ("no_bias", "1")]),
            vec![image],
        ),
        (op("BatchNorm", &[]), vec![tensor(&[1], &[1.0]); 4]),
        (op("Dropout", &[]), vec![]),
        (op("Flatten", &[]), vec![]),
        (op("Softmax", &[]), vec![]),
    ];
    for (op, constants) in steps {
        let mut inputs = [vec![data], constants].concat();
        data = op.unwrap().apply(&mut inputs, &Context::new()).unwrap().remove(0);
    }
    assert_eq!(data.dims(), [1, 1]);
    assert_eq!(*names.0.lock().unwrap(), ["convolution", "batch norm", "flatten", "softmax"]);
}

#[test]
fn softmax_output_has_the_slopes_of_the_cross_entropy_that_it_stands_for() {
    const STEP: f32 = 1.0 / 64.0;
    let logits = Random::new(3).normal(&[2, 3], 1.0).unwrap();
    let (indices, soft) = ([2f32, 0.0], [0.5f32, 0.25, 0.25, 0.0, 0.125, 0.875]);
    let ignoring = [("use_ignore", "1"), ("ignore_label", "0"), ("normalization", "valid")];
    // The last column is each probability's weight in the loss.
    let cases: [(&[_], &[f32], _); 5] = [
        (&[], &indices, [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]),
        (&[("grad_scale", "3"), ("normalization", "batch")], &indices, [0., 0., 1.5, 1.5, 0., 0.]),
        (&[("smooth_alpha", "0.2")], &indices, [0.1, 0.1, 0.8, 0.8, 0.1, 0.1]),
        (&ignoring, &indices, [0.0, 0.0, 1.0, 0.0, 0.0, 0.0]),
        (&[("normalization", "batch")], &soft, soft),
    ];
    for (attributes, labels, weights) in cases {
        let op = Op::new("SoftmaxOutput", attributes.iter().copied()).unwrap();
        let labels = Tensor::from_slice(if labels.len() == 2 { &[2] } else { &[2, 3] }, labels);
        let (labels, context) = (labels.unwrap(), Context::new().training(true));
        let run = |logits| op.apply(&mut [logits, labels.clone()], &context).unwrap().remove(0);
        let input = Parameter::new(logits.clone());
        run(input.tracked()).backward_with(&logits).unwrap();

        for (at, slope) in floats(&input.grad().unwrap()).into_iter().enumerate() {
            let [below, above] = [-STEP, STEP].map(|step| -> f32 {
                let mut moved = floats(&logits);
                moved[at] += step;
                let probabilities = floats(&run(Tensor::from_slice(&[2, 3], &moved).unwrap()));
                probabilities.iter().zip(weights).map(|(each, weight)| -weight * each.ln()).sum()
            });
            let want = (above - below) / (2.0 * STEP);
            assert!((slope - want).abs() < 1e-4, "{attributes:?} at {at}: {slope}, not {want}");
        }
    }
}
