//! Backward operators, called by hand: faults that other libraries have had, and refusals.

use oxidnn_ops::Random;
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::kernel::{Gradient, Saved};
use oxidnn_ops::ops::*;
use oxidnn_ops::{Cpu, DataType, Device, Layout, Operator, Output, Tensor, compute};

const LAYOUTS: [Layout; 3] = [Layout::RowMajor, Layout::ChannelsLast, Layout::ChannelBlocks(8)];

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn ones(dims: &[usize], layout: Layout) -> Tensor {
    Tensor::full(dims, 1f32).unwrap().to_layout(layout).unwrap()
}

fn gradients(op: &dyn Operator, inputs: &[&Tensor]) -> Vec<Gradient> {
    op.gradients(&Vec::from_iter(inputs.iter().map(|input| input.desc().clone()))).unwrap()
}

/// Runs `op` forward, and then the entry of its backward pass with this index.
fn backward(
    op: &dyn Operator,
    inputs: &[&Tensor],
    entry: usize,
    incoming: &Tensor,
    requests: &mut [Output<'_>],
) -> Vec<Tensor> {
    let (outputs, gradient) =
        (compute(op, inputs, &mut []).unwrap(), &gradients(op, inputs)[entry]);
    let saved = gradient.saved.iter().map(|saved| match *saved {
        Saved::Input(index) => inputs[index],
        Saved::Output(index) => &outputs[index],
        other => panic!("{other:?} is neither an input nor an output"),
    });
    compute(&*gradient.op, &Vec::from_iter([incoming].into_iter().chain(saved)), requests).unwrap()
}

#[test]
fn a_grouped_convolution_whose_stride_leaves_input_unused() {
    let conv = Conv::new().groups(2).stride([2, 2]);
    for layout in LAYOUTS {
        let [data, weights, incoming] =
            [[1, 2, 4, 6], [2, 1, 3, 3], [1, 2, 1, 2]].map(|dims| ones(&dims, layout));
        let [of_data, of_weights] = [0, 1]
            .map(|entry| backward(&conv, &[&data, &weights], entry, &incoming, &mut []).remove(0));
        assert_eq!(*of_weights.desc(), weights.desc().row_major());
        assert_eq!(floats(&of_weights), [2.0; 18]);
        let used = [1.0, 1.0, 2.0, 1.0, 1.0, 0.0];
        assert_eq!(floats(&of_data), [used, used, used, [0.0; 6]].concat().repeat(2));
    }
}

#[test]
fn batch_norm_adds_to_its_gradients() {
    let column = |values: &[f32]| Tensor::from_slice(&[4, 1], values).unwrap();
    let (data, incoming) = (column(&[1.0, 2.0, 3.0, 4.0]), column(&[1.0, 0.0, 0.0, 0.0]));
    let [scale, shift] = [1f32, 0.0].map(|value| Tensor::full(&[1], value).unwrap());
    let mut sums = [column(&[0.0; 4]), shift.clone(), shift.clone()];
    for _ in 0..2 {
        let requests = &mut sums.each_mut().map(Output::Add);
        backward(
            &BatchNorm::new().training(true),
            &[&data, &scale, &shift],
            0,
            &incoming,
            requests,
        );
    }
    let got = Vec::from_iter(sums.iter().flat_map(floats));
    let want = [0.536661, -0.715537, -0.178887, 0.357763, -2.683271, 2.0];
    assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 2e-6), "{got:?}");
}

#[test]
fn results_have_the_same_bits_at_every_thread_count() {
    let mut random = Random::new(28);
    let dims: [&[usize]; 5] =
        [&[1, 1000], &[1000, 50], &[8, 16, 14, 14], &[16, 16, 3, 3], &[8, 16, 12, 12]];
    let tensors = dims.map(|dims| random.normal(dims, 1.0).unwrap());
    let mut first = None;
    for threads in [1, 2, 4] {
        let device = Device::new(Cpu::new().unwrap().with_threads(threads).unwrap());
        let [row, matrix, data, weights, incoming] =
            tensors.each_ref().map(|own| own.to(&device).unwrap());
        for _ in 0..20 {
            let gradient =
                backward(&Conv::new(), &[&data, &weights], 1, &incoming, &mut []).remove(0);
            let bytes = [row.matmul(&matrix).unwrap(), gradient].map(|own| own.to_bytes().unwrap());
            assert!(*first.get_or_insert(bytes.clone()) == bytes, "on {threads} threads");
        }
    }
}

#[test]
fn gradients_that_only_move_values_are_views() {
    let data = ones(&[2, 3, 4], Layout::RowMajor);
    let calls: [(&dyn Operator, &[&Tensor]); 5] = [
        (&Binary::new(BinaryOp::Add), &[&data, &data]),
        (&Sum::new(), &[&data, &data]),
        (&Concat::new(1), &[&data, &data]),
        (&Flatten::new(1), &[&data]),
        (&Transpose::new([2, 0, 1]), &[&data]),
    ];
    for (op, inputs) in calls {
        let incoming = compute(op, inputs, &mut []).unwrap()[0].desc().row_major();
        for gradient in gradients(op, inputs) {
            let prepared =
                data.device().prepare(&*gradient.op, std::slice::from_ref(&incoming), &[], &[]);
            assert!(prepared.unwrap().view_offset().is_some(), "{op:?}");
        }
    }
    assert_eq!(gradients(&Unary::new(Eltwise::Relu), &[&data])[0].saved, [Saved::Output(0)]);
}

#[test]
fn a_backward_operator_refuses_tensors_of_another_call() {
    let (data, other) = (ones(&[2, 3], Layout::RowMajor), ones(&[3, 2], Layout::RowMajor));
    let gradient = &gradients(&Softmax::new(1), &[&data])[0];
    let message = compute(&*gradient.op, &[&data, &other], &mut []).unwrap_err().to_string();
    assert!(message.starts_with("softmax backward: it takes [f32[2, 3]"), "{message}");

    let made_up =
        Backward::gradient("made up", &Softmax::new(1), &[data.desc().clone()], [], [0, 0]);
    let message = compute(&*made_up.op, &[&data], &mut []).unwrap_err().to_string();
    assert!(message.ends_with("is not one of the operator's gradients"), "{message}");
}

#[test]
fn cross_entropy_leaves_out_samples_with_the_ignored_label() {
    let loss_and_slopes = |logits: &[f32], labels: &[i64]| {
        let logits = Parameter::new(Tensor::from_slice(&[labels.len(), 2], logits).unwrap());
        let labels = Tensor::from_slice(&[labels.len()], labels).unwrap();
        let op = CrossEntropy::new().smoothing(0.2).ignored_label(-100);
        let loss = logits.tracked().apply(op, &[&labels]).unwrap();
        loss.backward().unwrap();
        (floats(&loss)[0], floats(&logits.grad().unwrap()))
    };
    let (loss, slopes) = loss_and_slopes(&[1.0, 2.0, 0.5, -1.0], &[0, 1]);
    let padded = loss_and_slopes(&[1.0, 2.0, f32::NAN, 7.0, 0.5, -1.0], &[0, -100, 1]);
    assert_eq!(padded, (loss, [&slopes[..2], &[0.0; 2], &slopes[2..]].concat()));

    let (loss, slopes) = loss_and_slopes(&[1.0, 2.0], &[-100]);
    assert!(loss.is_nan() && slopes == [0.0; 2]);
}

#[test]
fn cross_entropy_copes_with_extreme_logits_and_names_a_wrong_label() {
    let logits = Tensor::from_slice(&[2, 2], &[-1000f32, 0.0, f32::NEG_INFINITY, 3e38]).unwrap();
    let loss = |op, labels: [i64; 2]| logits.apply(op, &[&Tensor::from_slice(&[2], &labels)?]);
    assert_eq!(floats(&loss(CrossEntropy::new(), [0, 1]).unwrap()), [500.0]);
    for label in [2, -1] {
        assert_eq!(
            loss(CrossEntropy::new(), [0, label]).unwrap_err().to_string(),
            format!("cross-entropy: the label {label} of sample 1 is not one of the classes 0..2")
        );
    }
    // A fifth of the target is spread, so a tenth goes to the class that costs 1000.
    let (row, label) = (logits.slice(0, 0..1).unwrap(), Tensor::full(&[1], 1i64).unwrap());
    assert_eq!(floats(&row.apply(CrossEntropy::new().smoothing(0.2), &[&label]).unwrap()), [100.0]);
}

#[test]
fn clip_reads_its_bounds_on_each_run() {
    let data = Tensor::from_slice(&[3], &[-5f32, 0.5, 5.0]).unwrap();
    let clip = |bounds: [f32; 2]| {
        data.apply(Clip::new(), &bounds.map(|bound| Tensor::full(&[1], bound).unwrap()).each_ref())
    };
    assert_eq!(floats(&clip([0.0, 1.0]).unwrap()), [0.0, 0.5, 1.0]);
    assert_eq!(floats(&clip([-2.0, 0.0]).unwrap()), [-2.0, 0.0, 0.0]);
    assert!(clip([1.0, 0.0]).unwrap_err().to_string().contains("bounds 1 and 0"));
}

/// Rounding is a staircase, so the steps go from one `bf16` to its neighbours.
#[test]
fn casts_to_and_from_bf16_have_the_slopes_of_finite_differences() {
    const STEP: f32 = 1.0 / 32.0;
    let (values, weights) = ([-1.5f32, 0.0, 0.25, 3.0], [0.75f32, -2.0, 1.0, 0.125]);
    let vector = |values: [f32; 4], to| Tensor::from_slice(&[4], &values)?.cast(to);
    let wide = |tensor: Tensor| floats(&tensor.cast(DataType::F32).unwrap());
    for [from, to] in [[DataType::F32, DataType::Bf16], [DataType::Bf16, DataType::F32]] {
        let input = Parameter::new(vector(values, from).unwrap());
        input.tracked().cast(to).unwrap().backward_with(&vector(weights, to).unwrap()).unwrap();
        let [below, above] = [-STEP, STEP].map(|step| {
            wide(vector(values.map(|value| value + step), from).unwrap().cast(to).unwrap())
        });
        let slopes = [0, 1, 2, 3].map(|at| weights[at] * (above[at] - below[at]) / (2.0 * STEP));
        assert_eq!(input.grad().unwrap().data_type(), from);
        assert_eq!(wide(input.grad().unwrap()), slopes);
    }
}
