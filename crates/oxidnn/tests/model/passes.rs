//! Each pass fires where it should, and nowhere else.

use crate::{assert_close, check, floats, noise, scalar};
use oxidnn::ops::*;
use oxidnn::{Model, Port};
use oxidnn_ops::{Cpu, DataType, Device, Result, Tensor};
use std::f32::consts::SQRT_2;

const IMAGE: [usize; 4] = [2, 4, 5, 4];

/// The steps of a function of an image, which must give the results of its eager run.
#[track_caller]
fn steps(function: fn(&Tensor) -> Result<Tensor>) -> Vec<String> {
    check(&[noise(&IMAGE, 1)], move |inputs| Ok(vec![function(&inputs[0])?]))
}

fn conv(x: &Tensor) -> Result<Tensor> {
    x.apply(Conv::new().padding([1, 1]), &[&noise(&[4, 4, 3, 3], 2)])
}

fn normalise(x: &Tensor, norm: BatchNorm, residual: Option<&Tensor>) -> Result<Tensor> {
    let channels = x.dims()[norm.axis.rem_euclid(x.dims().len() as isize) as usize];
    let [scale, shift, mean, spread] = [3, 4, 5, 6].map(|seed| noise(&[channels], seed));
    let variance = spread.map(Eltwise::Exp)?;
    x.apply(norm, &Vec::from_iter([&scale, &shift, &mean, &variance].into_iter().chain(residual)))
}

fn batch_norm(x: &Tensor) -> Result<Tensor> {
    normalise(x, BatchNorm::new(), None)
}

fn per_channel(seed: u32) -> Tensor {
    noise(&[4, 1, 1], seed).map(Eltwise::Exp).unwrap()
}

#[test]
fn dead_nodes_are_dropped_and_do_not_count_as_readers() {
    let with_dead_branch = |x: &Tensor| {
        let features = conv(x)?;
        features.softmax(1)?.map(Eltwise::Tanh)?;
        features.relu()
    };
    assert_eq!(steps(with_dead_branch), ["convolution+relu"]);
}

#[test]
fn spelled_out_activations_are_recognised() {
    fn ramp(x: &Tensor) -> Result<Tensor> {
        x.add(&scalar(3.0))?.map(Eltwise::Clip { min: 0.0, max: 6.0 })
    }
    fn erf_gate(x: &Tensor) -> Result<Tensor> {
        x.div(&scalar(SQRT_2))?.map(Eltwise::Erf)?.add(&scalar(1.0))
    }
    let hard_sigmoid =
        |x: &Tensor| x.map(Eltwise::HardSigmoid { slope: 0.166_666_7, offset: 0.5 })?.mul(x);
    let tanh_gelu = |x: &Tensor| {
        let cubic = x.map(Eltwise::Square)?.mul(x)?.mul(&scalar(0.044715))?.add(x)?;
        let gate = cubic.mul(&scalar(0.797_884_6))?.map(Eltwise::Tanh)?.add(&scalar(1.0))?;
        scalar(0.5).mul(x)?.mul(&gate)
    };
    assert_eq!(steps(|x| x.mul(&x.map(Eltwise::Sigmoid)?)), ["silu"]);
    assert_eq!(steps(|x| x.mul(&ramp(x)?)?.div(&scalar(6.0))), ["hardswish"]);
    assert_eq!(steps(|x| ramp(x)?.div(&scalar(6.0))?.mul(x)), ["hardswish"]);
    assert_eq!(steps(hard_sigmoid), ["hardswish"]);
    assert_eq!(steps(|x| x.mul(&erf_gate(x)?)?.mul(&scalar(0.5))), ["gelu"]);
    assert_eq!(steps(|x| x.mul(&scalar(0.5))?.mul(&erf_gate(x)?)), ["gelu"]);
    assert_eq!(steps(|x| x.mul(&erf_gate(x)?.mul(&scalar(0.5))?)), ["gelu"]);
    assert_eq!(steps(tanh_gelu), ["gelutanh"]);

    let between_affine_steps = |x: &Tensor| {
        let x = conv(x)?.mul(&scalar(1.5))?.add(&scalar(0.25))?;
        x.mul(&ramp(&x)?)?.div(&scalar(6.0))?.mul(&scalar(0.5))?.add(&scalar(2.0))
    };
    assert_eq!(steps(between_affine_steps), ["convolution+hardswish+linear"]);

    assert_eq!(steps(|x| x.mul(&ramp(x)?)?.div(&scalar(5.0))), ["add+clip", "mul", "div"]);
    assert_eq!(steps(|x| x.mul(&erf_gate(x)?)), ["div+erf", "add", "mul"]);
    assert_eq!(
        steps(|x| x.mul(&x.mul(&scalar(1.7))?.map(Eltwise::Sigmoid)?)),
        ["mul+sigmoid", "mul"]
    );
    assert_eq!(steps(|x| x.relu()?.mul(&x.map(Eltwise::Sigmoid)?)), ["relu", "gated+sigmoid"]);
}

#[test]
fn spelled_out_layer_norm_is_recognised() {
    fn spelled(x: &Tensor, mean_axes: &[isize], variance_axes: &[isize]) -> Result<Tensor> {
        let centred = x.sub(&x.apply(Reduce::new(ReduceOp::Mean, mean_axes), &[])?)?;
        let variance =
            centred.map(Eltwise::Square)?.apply(Reduce::new(ReduceOp::Mean, variance_axes), &[])?;
        centred.div(&variance.add(&scalar(0.01))?.map(Eltwise::Sqrt)?)
    }
    let with_parameters =
        |x: &Tensor| noise(&[4], 7).mul(&spelled(x, &[-1], &[3])?)?.add(&noise(&[1, 4], 8));
    assert_eq!(steps(with_parameters), ["layer norm"]);
    assert_eq!(steps(|x| spelled(x, &[3, 2], &[2, 3])?.mul(&noise(&[4], 7))), ["layer norm"]);
    assert_eq!(steps(|x| spelled(x, &[1], &[1])?.mul(&per_channel(7))), ["layer norm"]);

    assert_eq!(steps(|x| spelled(x, &[3], &[3])?.mul(&per_channel(7))), ["layer norm", "mul"]);
    assert_eq!(steps(|x| spelled(x, &[3], &[3])?.add(&noise(&[4], 7))), ["layer norm", "add"]);
    assert!(!steps(|x| spelled(x, &[3], &[2])).contains(&"layer norm".into()));
    assert!(!steps(|x| spelled(x, &[1, 3], &[1, 3])).contains(&"layer norm".into()));
}

#[test]
fn spelled_out_rms_norm_is_recognised() {
    fn root(x: &Tensor) -> Result<Tensor> {
        let squares = x.mul(x)?.apply(Reduce::new(ReduceOp::Mean, [-1]), &[])?;
        squares.add(&scalar(0.01))?.map(Eltwise::Sqrt)
    }
    let scaled = |x: &Tensor| noise(&[4], 7).mul(&x.mul(&root(x)?.map(Eltwise::Reciprocal)?)?);
    assert_eq!(steps(scaled), ["rms norm"]);
    assert_eq!(steps(|x| x.div(&root(x)?)), ["rms norm"]);
    assert_eq!(steps(|x| scalar(1.0).div(&root(x)?)?.mul(x)), ["rms norm"]);

    assert!(!steps(|x| scalar(2.0).div(&root(x)?)?.mul(x)).contains(&"rms norm".into()));
    assert!(!steps(|x| x.relu()?.div(&root(x)?)).contains(&"rms norm".into()));
}

#[test]
fn a_scale_and_a_shift_merge_but_a_quotient_stays_exact() {
    assert_eq!(steps(|x| x.mul(&scalar(3.0))?.sub(&scalar(1.0))), ["linear"]);
    let quotient = |inputs: &[Tensor]| {
        Ok(vec![inputs[0].div(&scalar(41.0))?.add(&scalar(0.0))?.cast(DataType::I32)?])
    };
    assert_eq!(check(&[Tensor::full(&[3], 41f32).unwrap()], quotient), ["div", "add", "cast"]);
}

#[test]
fn affine_steps_fold_into_every_kind_of_weights() {
    let chain = |x: &Tensor| {
        let x = batch_norm(&conv(x)?)?.sub(&per_channel(7))?.div(&per_channel(8))?;
        per_channel(9).mul(&x)?.mul(&scalar(-2.0))?.add(&scalar(0.5))
    };
    let grouped = |x: &Tensor| {
        batch_norm(&x.apply(Conv::new().groups(2), &[&noise(&[6, 2, 2, 2], 2), &noise(&[6], 3)])?)
    };
    let deconv = |x: &Tensor| {
        let op = Conv::new().groups(2).stride([2, 2]).transposed([]);
        batch_norm(&x.apply(op, &[&noise(&[4, 3, 2, 2], 2)])?)
    };
    let linear =
        |x: &Tensor| batch_norm(&x.apply(Linear::new().flatten(true), &[&noise(&[7, 80], 2)])?);
    let matmul =
        |x: &Tensor| x.matmul(&noise(&[4, 4, 3], 2))?.mul(&noise(&[3], 3))?.add(&noise(&[3], 4));
    assert_eq!(steps(chain), ["convolution"]);
    assert_eq!(steps(|x| conv(x)?.sub(&per_channel(7))), ["convolution"]);
    assert_eq!(steps(grouped), ["convolution"]);
    assert_eq!(steps(deconv), ["convolution"]);
    assert_eq!(steps(linear), ["linear"]);
    assert_eq!(steps(matmul), ["matmul"]);
    assert_eq!(
        steps(|x| normalise(&conv(x)?, BatchNorm::new().activation(Some(Eltwise::Relu)), Some(x))),
        ["convolution+add+relu"]
    );

    let half = |inputs: &[Tensor]| {
        let weights = noise(&[4, 4, 1, 1], 2).cast(DataType::F16)?;
        Ok(vec![batch_norm(&inputs[0].apply(Conv::new(), &[&weights])?)?])
    };
    assert_eq!(check(&[noise(&IMAGE, 1).cast(DataType::F16).unwrap()], half), ["convolution"]);
}

#[test]
fn other_steps_stay_out_of_the_weights() {
    let own_weights = |x: &Tensor| batch_norm(&x.apply(Conv::new(), &[x])?);
    let along_width = |x: &Tensor| normalise(&conv(x)?, BatchNorm::new().axis(-1), None);
    assert_eq!(steps(|x| batch_norm(&conv(x)?.relu()?)), ["convolution+relu", "batch norm"]);
    assert_eq!(steps(own_weights), ["convolution", "batch norm"]);
    assert_eq!(steps(along_width), ["convolution", "batch norm"]);
    let in_training = |x: &Tensor| {
        conv(x)?.apply(BatchNorm::new().training(true), &[&noise(&[4], 3), &noise(&[4], 4)])
    };
    assert_eq!(steps(in_training), ["convolution", "batch norm"]);
    // There are as many columns as channels.
    assert_eq!(steps(|x| conv(x)?.mul(&noise(&[4], 7))), ["convolution", "mul"]);
    assert_eq!(steps(|x| per_channel(7).sub(&conv(x)?)), ["convolution", "sub"]);
    assert_eq!(steps(|x| conv(x)?.mul(&scalar(f32::INFINITY))), ["convolution+mul"]);
    assert_eq!(steps(|x| conv(x)?.mul(&noise(&[1; 5], 7))), ["convolution", "mul"]);
}

#[test]
fn factors_that_could_make_the_weights_infinite_stay_out_of_them() {
    fn with_one(value: f32) -> Result<Tensor> {
        Tensor::from_slice(&[4, 1, 1], &[1.0, value, 2.0, 3.0])
    }
    let without_variance = |x: &Tensor| {
        let [ones, zeros] = [1f32, 0.0].map(|value| Tensor::full(&[4], value).unwrap());
        let norm = BatchNorm::new().epsilon(0.0);
        conv(x)?.apply(norm, &[&ones, &zeros, &zeros, &with_one(0.0)?.reshape([4])?])
    };
    assert_eq!(steps(|x| conv(x)?.div(&with_one(0.0)?)), ["convolution+div"]);
    assert_eq!(steps(|x| conv(x)?.div(&scalar(0.0))), ["convolution+div"]);
    assert_eq!(steps(|x| conv(x)?.mul(&with_one(f32::INFINITY)?)), ["convolution+mul"]);
    assert_eq!(steps(|x| conv(x)?.mul(&with_one(f32::MAX)?)), ["convolution+mul"]);
    assert_eq!(steps(|x| conv(x)?.mul(&scalar(f32::MAX))), ["convolution+mul"]);
    assert_eq!(steps(without_variance), ["convolution", "batch norm"]);
    assert_eq!(steps(|x| conv(x)?.mul(&with_one(0.0)?)), ["convolution"]);

    let half = |inputs: &[Tensor]| {
        let weights = noise(&[4, 4, 1, 1], 2).mul(&scalar(9.0))?.cast(DataType::F16)?;
        let factor = scalar(6e4).cast(DataType::F16)?;
        Ok(vec![inputs[0].apply(Conv::new(), &[&weights])?.mul(&factor)?])
    };
    let faint = noise(&IMAGE, 1).mul(&scalar(0.01)).unwrap().cast(DataType::F16).unwrap();
    assert_eq!(check(&[faint], half), ["convolution"]);
}

#[test]
fn residuals_activations_and_channel_steps_are_fused() {
    let late_operand = |x: &Tensor| conv(x)?.add(&x.softmax(1)?)?.relu();
    let prelu = |x: &Tensor| {
        conv(x)?.apply(Binary::new(BinaryOp::Prelu), &[&per_channel(7)])?.mul(&per_channel(8))
    };
    let dynamic_bias =
        |x: &Tensor| conv(x)?.add(&x.apply(Reduce::new(ReduceOp::Mean, [0, 2, 3]), &[])?);
    assert_eq!(steps(|x| x.add(&conv(x)?)?.relu()), ["convolution+add+relu"]);
    assert_eq!(
        steps(|x| conv(x)?.apply(Sum::new(), &[&conv(x)?])),
        ["convolution", "convolution+add"]
    );
    assert_eq!(steps(late_operand), ["softmax", "convolution+add+relu"]);
    assert_eq!(steps(prelu), ["convolution+prelu+mul"]);
    assert_eq!(steps(dynamic_bias), ["reduction", "convolution+add"]);
    assert_eq!(steps(|x| x.matmul(&x.transpose([0, 1, 3, 2])?)?.mul(&scalar(0.5))), ["matmul+mul"]);
    assert_eq!(steps(|x| x.mul(x)?.map(Eltwise::Tanh)?.relu()), ["mul+tanh", "relu"]);
    assert_eq!(steps(|x| batch_norm(x)?.add(x)?.relu()), ["batch norm+relu"]);
}

#[test]
fn fusion_stops_where_it_would_be_wrong() {
    let per_image = |x: &Tensor| conv(x)?.mul(&x.apply(Pool::global(PoolKind::Max), &[])?);
    assert_eq!(steps(per_image), ["convolution", "pooling", "mul"]);
    assert_eq!(steps(|x| x.sub(&conv(x)?)), ["convolution", "sub"]);
    assert_eq!(steps(|x| conv(x).and_then(|y| y.add(&y))), ["convolution", "add"]);
    assert_eq!(steps(|x| batch_norm(x)?.relu()?.add(x)), ["batch norm+relu", "add"]);
    assert_eq!(steps(|x| batch_norm(x)?.map(Eltwise::Tanh)), ["batch norm", "tanh"]);

    let also_an_output =
        |inputs: &[Tensor]| conv(&inputs[0]).and_then(|y| Ok(vec![batch_norm(&y)?, y]));
    assert_eq!(check(&[noise(&IMAGE, 1)], also_an_output), ["convolution", "batch norm"]);
    let long = steps(|x| (0..=Fused::MAX_STEPS).try_fold(conv(x)?, |y, _| y.map(Eltwise::Tanh)));
    assert_eq!(
        long,
        ["convolution".to_string() + &"+tanh".repeat(Fused::MAX_STEPS), "tanh".into()]
    );
}

#[test]
fn a_very_long_chain_of_affine_steps_is_folded_only_in_part() {
    let chain = steps(|x| (0..200).try_fold(conv(x)?, |y, _| y.div(&scalar(-1.0))));
    assert!(chain[0].starts_with("convolution+div"), "{chain:?}");
}

#[test]
fn zeros_around_an_input_become_the_convolution_s_padding() {
    fn padded(x: &Tensor, value: f32) -> Result<Tensor> {
        let value = scalar(value);
        let border = Border::Constant(&value);
        conv(&x.pad(2, [0, 1], border)?.pad(3, [2, 1], border)?)
    }
    assert_eq!(steps(|x| padded(x, 0.0)), ["convolution"]);
    assert_eq!(steps(|x| padded(x, 1.0))[0], "pad");
    assert_eq!(
        steps(|x| conv(&x.pad(0, [1, 0], Border::Constant(&scalar(0.0)))?)),
        ["pad", "convolution"]
    );
}

#[test]
fn small_operands_broadcast_and_save_a_pass() {
    fn gate(x: &Tensor) -> Result<Tensor> {
        x.apply(Pool::global(PoolKind::Max), &[])
    }
    assert_eq!(steps(|x| x.add(&gate(x)?.mul(x)?)?.relu()), ["pooling", "add", "mul+relu"]);
    assert_eq!(steps(|x| x.relu()?.add(&gate(x)?.mul(x)?)), ["relu", "pooling", "mul", "add"]);

    fn pyramid(x: &Tensor, rounding: NearestRounding) -> Result<Tensor> {
        let resize = Resize::new([5, 4], Interpolation::Nearest(rounding));
        x.slice(2, 0..1)?.slice(3, 1..3)?.apply(resize, &[])?.sub(x)
    }
    assert_eq!(steps(|x| pyramid(x, NearestRounding::HalfUp)), ["sub"]);
    assert_eq!(steps(|x| pyramid(x, NearestRounding::Floor)), ["resize", "sub"]);
}

#[test]
fn a_narrow_deconvolution_that_tiles_its_result_is_pointwise() {
    fn deconv(x: &Tensor, stride: [usize; 2]) -> Result<Tensor> {
        let op = Conv::new().transposed([]).stride(stride);
        x.apply(op, &[&noise(&[4, 2, 2, 3], 2), &noise(&[2], 3)])?.map(Eltwise::Sigmoid)
    }
    assert_eq!(steps(|x| deconv(x, [2, 3])), ["convolution", "sigmoid"]);
    assert_eq!(steps(|x| deconv(x, [2, 2])), ["convolution+sigmoid"]);
}

fn inverted_residual(x: &Tensor) -> Result<Tensor> {
    let wide = x.apply(Conv::new(), &[&noise(&[48, 8, 1, 1], 2), &noise(&[48], 3)])?.relu()?;
    let mixed = wide.apply(Conv::new().groups(48).padding([1, 1]), &[&noise(&[48, 1, 3, 3], 4)])?;
    mixed.map(Eltwise::Silu)?.apply(Conv::new(), &[&noise(&[8, 48, 1, 1], 5)])?.add(x)
}

#[test]
fn a_block_whose_results_outgrow_the_caches_runs_in_bands() {
    let run = |threads, dims: &[usize]| {
        let device = Device::new(Cpu::new().unwrap().with_threads(threads).unwrap());
        let ports = vec![Port::new("x", DataType::F32)];
        let model = Model::from_fn(&device, ports, |x| Ok(vec![inverted_residual(&x[0])?]));
        let input = noise(dims, 1);
        let got = model.run(&[&input]).unwrap().remove(0);
        assert_close(&got, &inverted_residual(&input).unwrap());
        let steps = model.profile(&[&input]).unwrap();
        let products = steps.iter().map(|step| step.operator()).filter(|name| *name != "reorder");
        (floats(&got), Vec::from_iter(products.map(String::from)))
    };
    let apart = ["convolution+relu", "convolution+silu", "convolution+add"];
    let [on_two, on_many] = [2, 24].map(|threads| run(threads, &[1, 8, 150, 130]));
    assert_eq!(on_two.1, [apart.join("+")]);
    assert_eq!(on_many.1, apart);
    assert!(on_two.0 == on_many.0);
    assert_eq!(run(2, &[1, 8, 15, 13]).1, apart);
}

#[test]
fn a_gate_on_the_channels_of_one_large_image_goes_into_the_weights() {
    let scaled = |dims: &[usize], gate: &[usize], bound: Eltwise| {
        let inputs = [noise(dims, 1), noise(gate, 2)];
        let function = move |x: &[Tensor]| {
            let (gated, weights) = (x[1].map(bound)?.mul(&x[0])?, noise(&[3, 4, 2, 2], 3));
            Ok(vec![gated.apply(Conv::new().padding([1, 0]), &[&weights])?.relu()?])
        };
        assert_eq!(check(&inputs, function).last().unwrap(), "convolution+relu");
        let ports = vec![Port::new("x", DataType::F32); 2];
        let model = Model::from_fn(&Device::cpu().unwrap(), ports, move |x| Ok(function(x)?));
        let steps = model.profile(&[&inputs[0], &inputs[1]]).unwrap();
        steps.iter().any(|step| step.operator() == "mul" && step.output().dims() == [3, 4, 2, 2])
    };
    assert!(scaled(&[1, 4, 16, 16], &[1, 4, 1, 1], Eltwise::Sigmoid));
    assert!(!scaled(&[1, 4, 16, 16], &[1, 4, 1, 1], Eltwise::Exp));
    for (dims, gate) in [
        ([1, 4, 4, 4], [1, 4, 1, 1]),
        ([3, 4, 16, 16], [3, 4, 1, 1]),
        ([1, 4, 16, 16], [1, 4, 16, 1]),
    ] {
        assert!(!scaled(&dims, &gate, Eltwise::Sigmoid));
    }
}
