//! Single operators.

use crate::{Subject, error, golden, values};
use oxidnn::autograd::Parameter;
use oxidnn::nn::Random;
use oxidnn::ops::*;
use oxidnn::{DataType, Device, Operator, Tensor};
use std::path::Path;

pub(crate) fn the_golden_cases_pass(Subject { gpu, .. }: &Subject) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../oxidnn-formats/tests/golden/cases");
    golden::check_all(&folder, gpu).unwrap();
    golden::check_that_unknown_names_fail(gpu);
}

pub(crate) fn every_request_works_in_every_layout(Subject { gpu, .. }: &Subject) {
    oxidnn_ops::contract::check_every_request(gpu);
    let fallbacks = gpu.take_fallbacks();
    let complete = [
        "linear",
        "matmul",
        "unary",
        "binary",
        "sum",
        "softmax",
        "batch norm",
        "resize",
        "cross-entropy",
        "update",
        "clip",
    ];
    let is_complete = |name: &&str| complete.contains(&name.split(" backward").next().unwrap());
    assert!(
        !fallbacks.iter().any(is_complete) && !fallbacks.contains(&"convolution"),
        "{fallbacks:?}"
    );
}

/// The result and the gradients of a call on `device`.
fn both_passes(
    op: &(impl Operator + Clone),
    inputs: &[Tensor],
    device: &Device,
) -> oxidnn::OperatorResult<Vec<Tensor>> {
    let parameters =
        Vec::from_iter(inputs.iter().map(|input| Parameter::new(input.to(device).unwrap())));
    let tracked = Vec::from_iter(parameters.iter().map(Parameter::tracked));
    let result = tracked[0].apply(op.clone(), &Vec::from_iter(&tracked[1..]))?;
    result.backward_with(&Random::new(1).normal(result.dims(), 1.0)?)?;
    Ok([result].into_iter().chain(parameters.iter().filter_map(Parameter::grad)).collect())
}

fn expect_same_values(op: &(impl Operator + Clone), inputs: &[Tensor], gpu: &Device) {
    let [got, wanted] = [gpu, gpu.host()].map(|device| both_passes(op, inputs, device).unwrap());
    for (output, (got, wanted)) in got.iter().zip(&wanted).enumerate() {
        for (at, (got, wanted)) in values(got).into_iter().zip(values(wanted)).enumerate() {
            let agrees = got == wanted
                || (got - wanted).abs() <= 1e-5 * (1.0 + wanted.abs().min(1e38))
                || (got.is_nan() && wanted.is_nan());
            assert!(agrees, "element {at} of output {output} of {op:?} is {got}, not {wanted}");
        }
    }
}

const EXTREMES: [f32; 14] = [
    0.0,
    -0.0,
    1e-20,
    0.5,
    -1.0,
    3.0,
    -3.0,
    6.0,
    30.0,
    -100.0,
    1e15,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

pub(crate) fn functions_agree_at_extremes(Subject { gpu, .. }: &Subject) {
    use Eltwise::*;
    let line = Tensor::from_slice(&[1, 1, EXTREMES.len()], &EXTREMES).unwrap();
    let plain = [
        Relu, Relu6, Selu, Gelu, GeluTanh, Sigmoid, Tanh, Softsign, HardSwish, Silu, Mish, Abs,
        Sqrt, Exp, Log, Erf, Square, Round,
    ];
    let others = [
        Clip { min: -1.0, max: 3.0 },
        LeakyRelu { slope: 0.25 },
        Elu { alpha: 0.5 },
        Softplus { beta: 2.0, threshold: 20.0 },
        HardSigmoid { slope: 0.5, offset: 0.5 },
    ];
    for function in plain.into_iter().chain(others) {
        expect_same_values(&Unary::new(function), std::slice::from_ref(&line), gpu);
    }
    let square = [EXTREMES.len(); 2];
    let pairs =
        [[1, -1], [-1, 1]].map(|dims| line.reshape(dims).unwrap().broadcast_to(&square).unwrap());
    for op in [BinaryOp::Add, BinaryOp::Mul, BinaryOp::Max, BinaryOp::Min, BinaryOp::Prelu] {
        expect_same_values(&Binary::new(op), &pairs, gpu);
    }
    // Each row has two of them.
    let rows = pairs.each_ref().map(|side| side.reshape([-1, 1, 1]).unwrap());
    let rows = [rows[0].apply(Concat::new(2), &[&rows[1]]).unwrap()];
    expect_same_values(&Pool::new(PoolKind::Max, [2]).padding([2]), &rows, gpu);
    expect_same_values(&Softmax::new(2), &rows, gpu);
    expect_same_values(&Softmax::new(2).log(true), &rows, gpu);
    assert_eq!(gpu.take_fallbacks(), [""; 0]);
}

pub(crate) fn casts_agree_to_the_bit(Subject { gpu, .. }: &Subject) {
    use DataType::*;
    // Every `f16`, the floats halfway between them, and those just beside.
    let bits = Vec::from_iter(
        (0..1u32 << 20)
            .flat_map(|high| [0, 1, 0xfff].map(|low| f32::from_bits(high << 12 | low)))
            .filter(|x| !x.is_nan()),
    );
    let all = [&bits[..], &EXTREMES].concat();
    let floats = Tensor::from_slice(&[all.len()], &all).unwrap();
    let expect = |from: &Tensor, to| {
        let [got, wanted] =
            [gpu, gpu.host()].map(|device| from.to(device).unwrap().cast(to).unwrap());
        // The hardware converts to and from `f64`, and promises no bits for a NaN.
        let bits =
            |own: &Tensor| match [from.data_type(), to].contains(&F64) && matches!(to, F32 | F64) {
                true => {
                    let values =
                        own.to(gpu.host()).unwrap().cast(F64).unwrap().to_vec::<f64>().unwrap();
                    values
                        .iter()
                        .flat_map(|&x| if x.is_nan() { f64::NAN } else { x }.to_ne_bytes())
                        .collect()
                }
                false => own.to_bytes().unwrap().to_vec(),
            };
        assert!(bits(&got) == bits(&wanted), "{from:?} to {to}");
        wanted
    };
    for data_type in [F16, Bf16, F64, I64, I32, I8, U8, Bool] {
        let narrow = expect(&floats, data_type);
        for back in [F32, I8, I64] {
            expect(&narrow, back);
        }
    }
    assert_eq!(gpu.take_fallbacks(), [""; 0]);
}

pub(crate) fn windows_agree_in_random_shapes(Subject { gpu, .. }: &Subject) {
    use PoolKind::*;
    let (random, mut count) = (&mut Random::new(5), 0);
    let mut expect =
        |outcomes: [oxidnn::OperatorResult<Vec<Tensor>>; 2], op: &dyn Operator| match outcomes {
            [Ok(got), Ok(wanted)] => {
                assert!(
                    got.iter().zip(&wanted).all(|(got, wanted)| error(got, wanted) < 1e-4),
                    "{op:?} to {wanted:?}"
                );
                count += 1;
            }
            [got, wanted] => assert_eq!(got.err(), wanted.err()),
        };
    for round in 0..300 {
        let (rank, groups) = (1 + round % 3, 1 + round % 4);
        let mut sizes = |least: usize, most: usize| {
            Vec::from_iter((0..rank).map(|_| least + random.below(most + 1 - least)))
        };
        let (space, other_space, kernel, stride, dilation) =
            (sizes(3, 9), sizes(1, 12), sizes(1, 3), sizes(1, 3), sizes(1, 1 + round % 2));
        let begin = sizes(0, 2);
        let padding =
            Padding::Explicit(begin.clone(), if round % 5 < 2 { sizes(0, 2) } else { begin });
        let src = random.normal(&[&[2, 2 * groups], &space[..]].concat(), 1.0).unwrap();
        let devices = [gpu, gpu.host()];

        let conv = Conv::new()
            .groups(groups)
            .stride(stride.clone())
            .dilation(dilation.clone())
            .padding(padding.clone());
        let (conv, channels) = match round % 7 {
            0..3 => (
                conv.transposed(Vec::from_iter(stride.iter().map(|step| round % step))),
                [2 * groups, 3],
            ),
            _ => (conv, [3 * groups, 2]),
        };
        let [filter, bias] = [[&channels, &kernel[..]].concat(), vec![3 * groups]]
            .map(|dims| random.normal(&dims, 1.0).unwrap());
        let inputs = [src, filter, bias];
        expect(devices.map(|device| both_passes(&conv, &inputs, device)), &conv);

        let kind = [Max, Average, AverageWithPadding, Sum][random.below(4)];
        let rounding =
            [PoolRounding::Floor, PoolRounding::Ceil, PoolRounding::CeilInside][random.below(3)];
        let sliding = Pool::new(kind, kernel)
            .stride(stride)
            .dilation(dilation)
            .padding(padding)
            .rounding(rounding);
        for pool in [sliding, Pool::adaptive(kind, other_space.clone())] {
            expect(devices.map(|device| both_passes(&pool, &inputs[..1], device)), &pool);
        }

        let interpolation =
            [Interpolation::Linear, Interpolation::Nearest(NearestRounding::HalfUp)]
                [random.below(2)];
        let coordinates =
            [Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric]
                [random.below(3)];
        for resize in [
            Resize::new(other_space, interpolation),
            Resize::by(&[1.7, 0.6, 2.0][..rank], interpolation),
        ] {
            let resize = resize.coordinates(coordinates);
            expect(devices.map(|device| both_passes(&resize, &inputs[..1], device)), &resize);
        }
    }
    assert!(count > 1300, "{count}");
    assert_eq!(gpu.take_fallbacks(), [""; 0]);
}

pub(crate) fn long_sums_are_accurate(Subject { gpu, .. }: &Subject) {
    let data = Random::new(2).uniform(&[70, 3, 5000], 1.0).unwrap().map(Eltwise::Abs).unwrap();
    for axes in [&[0isize, 1, 2][..], &[0, 2], &[0], &[2], &[1]] {
        for op in [ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max, ReduceOp::L2] {
            expect_same_values(&Reduce::new(op, axes), std::slice::from_ref(&data), gpu);
        }
    }
    assert_eq!(gpu.take_fallbacks(), [""; 0]);
}

pub(crate) fn bad_values_are_refused(Subject { gpu, .. }: &Subject) {
    let [on_gpu, on_cpu] = [gpu, gpu.host()].map(|device| {
        let scalar = |value: f32| Tensor::full(&[], value).unwrap().to(device).unwrap();
        let (logits, labels) = (
            scalar(1.0).broadcast_to(&[2, 3]).unwrap(),
            Tensor::from_slice(&[2], &[0i64, 3]).unwrap(),
        );
        assert!(
            logits
                .apply(Clip::new(), &[&scalar(1.0), &scalar(0.0)])
                .unwrap_err()
                .to_string()
                .contains("not in order")
        );
        logits.apply(CrossEntropy::new(), &[&labels.to(device).unwrap()]).unwrap_err()
    });
    assert_eq!(on_gpu, on_cpu);
    assert!(oxidnn_cuda::device(1000).unwrap_err().to_string().contains("there is no GPU 1000"));
}

pub(crate) fn running_out_of_memory_is_an_error(Subject { gpu, .. }: &Subject) {
    let mut held = Vec::new();
    let large = |len: usize| Tensor::full(&[], 1f32)?.to(gpu)?.broadcast_to(&[len])?.relu();
    let failure = loop {
        match large(1 << 27) {
            Ok(tensor) => held.push(tensor),
            Err(error) => break error,
        }
    };
    assert!(failure.to_string().contains(&format!("{} is out of memory", gpu.name())), "{failure}");
    // Blocks that wait to be reused give way to one of another size.
    held.clear();
    assert_eq!(large(1 << 28).unwrap().slice(0, 5..6).unwrap().item(), Ok(1f32));
}
