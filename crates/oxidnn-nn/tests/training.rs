//! Layers and optimisers against their formulas, and whole runs of training.

use oxidnn_nn::models::MobileNetV2;
use oxidnn_nn::nn::{
    self, BatchNorm, Conv, Dropout, Layer, LayerNorm, Linear, Mode, Parameters, Random, Sequential,
    Weights,
};
use oxidnn_nn::optim::{AdamW, CosineSchedule, Optimiser, Sgd};
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::ops::{self, Pool, PoolKind};
use oxidnn_ops::{Cpu, Device, Result, Tensor};

const TRAIN: Mode = Mode::Train { seed: 0 };

fn tensor(dims: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_slice(dims, values).unwrap()
}

fn parameter(layer: &dyn Layer, name: &str) -> Parameter {
    layer.parameters().get(name).unwrap().clone()
}

#[track_caller]
fn assert_close(got: &Tensor, want: &[f32]) {
    let got = got.to_vec::<f32>().unwrap();
    let close = got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-5);
    assert!(close && got.len() == want.len(), "{got:?} is not {want:?}");
}

#[test]
fn a_linear_layer_and_its_squared_error() -> Result<()> {
    let layer = Linear::from_weights(tensor(&[1, 2], &[1.0, 2.0]), Some(tensor(&[1], &[0.5])));
    let output = layer.forward(&tensor(&[2, 2], &[1.0, 0.0, 1.0, 1.0]), TRAIN)?;
    assert!(nn::mean_squared_error(&output, &tensor(&[2], &[0.5, 0.5])).is_err());
    let loss = nn::mean_squared_error(&output, &tensor(&[2, 1], &[0.5, 0.5]))?;
    assert_close(&loss, &[(1.0 + 9.0) / 2.0]);
    loss.backward()?;
    assert_close(&parameter(&layer, "weight").grad().unwrap(), &[4.0, 3.0]);
    assert_close(&parameter(&layer, "bias").grad().unwrap(), &[4.0]);
    assert!(!layer.forward(&tensor(&[1, 2], &[0.0; 2]), Mode::Eval)?.is_tracked());
    Ok(())
}

#[test]
fn a_parameter_that_is_thawed_later_learns() -> Result<()> {
    let layer = Linear::from_weights(tensor(&[1, 1], &[1.0]), Some(tensor(&[1], &[0.0])));
    let weight = parameter(&layer, "weight");
    weight.set_frozen(true);
    let mut optimiser = Sgd::new().build(&layer.parameters())?;
    for want in [1.0, 0.8] {
        layer.forward(&tensor(&[1, 1], &[2.0]), TRAIN)?.backward()?;
        optimiser.step(0.1)?;
        assert_close(&weight.value(), &[want]);
        weight.set_frozen(false);
    }
    Ok(())
}

#[test]
fn convolutions_have_the_shapes_and_bounds_of_pytorch() -> Result<()> {
    let (grouped, random) = (ops::Conv::new().groups(2), &mut Random::new(0));
    let transposed = grouped.clone().stride([2]).transposed([1]);
    for (op, dims, length) in [(grouped.clone(), [32, 4, 3], 3), (transposed, [8, 16, 3], 12)] {
        let layer = Conv::with_operator(op, 8, 32, [3], random)?;
        let weight = parameter(&layer, "weight").value();
        let greatest = weight.to_vec::<f32>()?.into_iter().map(f32::abs).fold(0.0, f32::max);
        assert_eq!(weight.dims(), dims);
        assert!((0.95..=1.0).contains(&(greatest * ((dims[1] * dims[2]) as f32).sqrt())));
        assert_eq!(layer.forward(&random.normal(&[1, 8, 5], 1.0)?, TRAIN)?.dims(), [1, 32, length]);
    }
    assert!(Conv::with_operator(grouped, 3, 4, [3], random).is_err());
    Ok(())
}

#[test]
fn batch_norm_moves_its_running_statistics_only_in_training() -> Result<()> {
    // The mean is 4, and the variance 5, or 20 / 3 without bias.
    let (layer, batch) =
        (BatchNorm::new(1)?.epsilon(0.0).relu(), tensor(&[4, 1], &[1.0, 3.0, 5.0, 7.0]));
    let (residual, unit) = (tensor(&[4, 1], &[1.0; 4]), 5f32.sqrt().recip());
    assert_close(
        &layer.forward_adding(&batch, &residual, TRAIN)?,
        &[0.0, 1.0 - unit, 1.0 + unit, 1.0 + 3.0 * unit],
    );

    let (mean, variance) = (0.4, 0.9 + 2f32 / 3.0);
    let want = [1.0, 3.0, 5.0, 7.0].map(|x| (x - mean) / variance.sqrt());
    assert_close(&layer.forward(&batch, Mode::Eval)?, &want);
    assert_close(&parameter(&layer, "running_mean").value(), &[mean]);
    assert_close(&parameter(&layer, "running_var").value(), &[variance]);
    assert!(layer.forward(&tensor(&[1, 1], &[1.0]), TRAIN).is_err());
    Ok(())
}

#[test]
fn layer_norm_spans_its_last_axes() -> Result<()> {
    let layer = LayerNorm::new([2, 2])?.epsilon(4.0);
    let output = layer.forward(&tensor(&[1, 2, 2], &[1.0, 3.0, 5.0, 7.0]), TRAIN)?;
    let want = [-1.0, -1.0 / 3.0, 1.0 / 3.0, 1.0];
    assert_close(&output, &want);
    output.backward_with(&tensor(&[1, 2, 2], &[1.0; 4]))?;
    assert_close(&parameter(&layer, "weight").grad().unwrap(), &want);
    Ok(())
}

#[test]
fn dropout_depends_on_the_layer_and_the_seed() -> Result<()> {
    let (ones, random) = (Tensor::full(&[1000], 1f32)?, &mut Random::new(0));
    let (first, second) = (Dropout::new(0.75, random), Dropout::new(0.75, random));
    let run = |layer: &Dropout, mode| layer.forward(&ones, mode)?.to_vec::<f32>();
    let dropped = run(&first, TRAIN)?;
    assert!((200..300).contains(&dropped.iter().filter(|&&value| value == 4.0).count()));
    assert_eq!(dropped, run(&first, TRAIN)?);
    assert_ne!(dropped, run(&first, Mode::Train { seed: 1 })?);
    assert_ne!(dropped, run(&second, TRAIN)?);
    assert_eq!(run(&first, Mode::Eval)?, [1.0; 1000]);
    Ok(())
}

/// A weight of 1 after gradients of 2 and -1, at a rate of 0.1.
fn after_two_steps(build: impl Fn(&Parameters) -> Result<Optimiser>) -> Result<Tensor> {
    let [weight, unused] = [(); 2].map(|()| Parameter::new(tensor(&[], &[1.0])));
    let mut optimiser = build(&Parameters::new().with("weight", &weight).with("unused", &unused))?;
    for gradient in [2.0, -1.0] {
        weight.add_grad(&tensor(&[], &[gradient]))?;
        optimiser.step(0.1)?;
    }
    assert!(weight.grad().is_none() && unused.version() == 0);
    assert!(optimiser.step(f64::NAN).is_err());
    Ok(weight.value())
}

#[test]
fn optimisers_follow_their_formulas() -> Result<()> {
    let sgd = Sgd::new().weight_decay(0.5);
    assert_close(&after_two_steps(|all| sgd.build(all))?, &[0.75 - 0.1 * (0.375 - 1.0)]);
    let want = 0.75 - 0.1 * (0.9 * 2.5 + 0.375 - 1.0);
    assert_close(&after_two_steps(|all| sgd.momentum(0.9).build(all))?, &[want]);

    let mean = (0.9 * 0.2 - 0.1) / (1.0 - 0.81);
    let square = (0.999 * 0.004 + 0.001f32) / 0.001999;
    let want = (0.95 - 0.1) * 0.95 - 0.1 * mean / square.sqrt();
    assert_close(&after_two_steps(|all| AdamW::new().weight_decay(0.5).build(all))?, &[want]);
    assert!(AdamW::new().betas([0.9, 1.0]).build(&Parameters::new()).is_err());
    Ok(())
}

#[test]
fn the_schedule_rises_then_falls() {
    let schedule = CosineSchedule::new(4.0, 5).warm_up(2);
    let rates = [0, 1, 2, 3, 4, 5, u64::MAX].map(|step| schedule.rate(step) as f32);
    assert_eq!(rates, [2.0, 4.0, 4.0, 3.0, 1.0, 0.0, 0.0]);
}

/// A small network that learns whether the stripes of a noisy image run across or down.
struct Run {
    network: Sequential,
    optimiser: Optimiser,
    device: Device,
}

impl Run {
    const SIDE: usize = 16;

    fn new(threads: usize) -> Result<Run> {
        let random = &mut Random::new(7);
        let network = Sequential::new()
            .then(Conv::new(1, 16, [3, 3], random)?.padding([1, 1]).without_bias())
            .then(BatchNorm::new(16)?.relu())
            .then(Pool::new(PoolKind::Max, [2, 2]).stride([2, 2]))
            .then(Conv::new(16, 24, [3, 3], random)?.stride([2, 2]))
            .then(nn::from_fn(|features| features.relu()?.flatten()))
            .then(Dropout::new(0.2, random))
            .then(Linear::new(24 * 3 * 3, 2, random)?);
        let device = Device::new(Cpu::new()?.with_threads(threads)?);
        for (_, parameter) in network.parameters().iter() {
            parameter.set(parameter.value().to(&device)?)?;
        }
        Ok(Run { optimiser: AdamW::new().build(&network.parameters())?, network, device })
    }

    fn loss(&self, batch: u64, mode: Mode) -> Result<Tensor> {
        let (random, area) = (&mut Random::new(batch), Run::SIDE * Run::SIDE);
        let labels: Vec<i64> = (0..16).map(|_| random.below(2) as i64).collect();
        let pixel = |at: usize| {
            (if labels[at / area] == 0 { at } else { at / Run::SIDE } % 2) as f32 + random.unit()
        };
        let images =
            tensor(&[16, 1, Run::SIDE, Run::SIDE], &Vec::from_iter((0..16 * area).map(pixel)));
        let logits = self.network.forward(&images.to(&self.device)?, mode)?;
        nn::cross_entropy(&logits, &Tensor::from_slice(&[16], &labels)?)
    }

    /// Trains, and gives the checkpoint.
    fn train(&mut self, steps: std::ops::Range<u64>) -> Result<Vec<u8>> {
        for step in steps {
            self.loss(step, Mode::Train { seed: step })?.backward()?;
            self.optimiser.step(0.01)?;
        }
        self.state().save()?.to_bytes()
    }

    fn state(&self) -> Parameters {
        self.network.parameters().with_part("optimiser", self.optimiser.state())
    }
}

#[test]
fn a_small_network_learns() -> Result<()> {
    let mut run = Run::new(2)?;
    assert!(run.loss(1000, Mode::Eval)?.item::<f32>()? > 0.5);
    run.train(0..40)?;
    assert!(run.loss(1000, Mode::Eval)?.item::<f32>()? < 0.01);
    Ok(())
}

#[test]
fn a_run_has_the_same_bits_on_any_threads_and_after_resuming() -> Result<()> {
    let unbroken = Run::new(1)?.train(0..6)?;
    for threads in [2, 4] {
        assert!(Run::new(threads)?.train(0..6)? == unbroken);
    }
    let (checkpoint, mut resumed) = (Run::new(2)?.train(0..3)?, Run::new(4)?);
    resumed.state().load(&Weights::from_bytes(&checkpoint)?)?;
    assert!(checkpoint != unbroken && resumed.train(3..6)? == unbroken);
    Ok(())
}

#[test]
fn mobilenet_has_the_size_of_torchvisions_and_every_part_gets_a_gradient() -> Result<()> {
    let random = &mut Random::new(0);
    let network = MobileNetV2::new(1000, random)?;
    let logits = network.forward(&random.normal(&[2, 3, 32, 32], 1.0)?, TRAIN)?;
    nn::cross_entropy(&logits, &Tensor::from_slice(&[2], &[3i64, 999])?)?.backward()?;
    let parameters = network.parameters();
    let gradients = parameters.iter().filter_map(|(_, parameter)| parameter.grad());
    assert_eq!(gradients.map(|gradient| gradient.desc().element_count()).sum::<usize>(), 3_504_872);
    assert_eq!(parameter(&network, "features.1.conv.2.bias").value().dims(), [16]);
    assert_eq!(parameter(&network, "features.17.conv.3.bias").value().dims(), [320]);
    Ok(())
}
