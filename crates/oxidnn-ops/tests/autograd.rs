//! The contract of automatic differentiation. Each operator's own gradient is tested with it.

use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::kernel::{Backend, Call, Gradient, Key, Registry, Saved};
use oxidnn_ops::ops::{Backward, Binary, BinaryOp, Conv, Eltwise, Pool, PoolKind, ReduceOp, Unary};
use oxidnn_ops::{
    DataType, Device, Error, Layout, MemoryDesc, Operator, Output, Result, Tensor, compute,
};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn total(tensor: &Tensor) -> Result<Tensor> {
    tensor.reduce_all(ReduceOp::Sum)
}

fn grad(parameter: &Parameter) -> Vec<f32> {
    parameter.grad().unwrap().to_vec().unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it should be refused").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn gradients_add_up_over_paths_and_over_passes() -> Result<()> {
    let x = Parameter::new(vector(&[1.0, 2.0]));
    for passes in [1.0, 2.0] {
        // x⁴ + x² + x, whose square is used three times.
        let value = x.tracked();
        let square = value.mul(&value)?;
        total(&square.mul(&square)?.add(&square)?.add(&value)?)?.backward()?;
        assert_eq!(grad(&x), [7.0 * passes, 37.0 * passes]);
    }
    assert!(x.take_grad().is_some() && x.grad().is_none());
    Ok(())
}

#[test]
fn one_operator_gives_two_gradients_of_the_same_tensor() -> Result<()> {
    let x = Parameter::new(vector(&[3.0]));
    let fused = Binary::new(BinaryOp::Mul).then(Eltwise::Relu);
    for passes in [1.0, 2.0] {
        let double = x.tracked().add(&x.tracked())?;
        double.apply(fused.clone(), &[&double])?.backward()?;
        x.tracked().apply(fused.clone(), &[&x.tracked()])?.backward()?;
        assert_eq!(grad(&x), [30.0 * passes]);
    }
    Ok(())
}

#[test]
fn a_gradient_that_is_a_view_is_shared_until_it_is_added_to() -> Result<()> {
    let [a, b] = [(); 2].map(|()| Parameter::new(vector(&[0.0, 0.0])));
    let given = vector(&[1.0, 2.0]);
    a.tracked().add(&b.tracked())?.backward_with(&given)?;
    assert!([&a, &b].iter().all(|each| each.grad().unwrap().version() == given.version()));

    a.tracked().backward_with(&given)?;
    assert_eq!([grad(&a), grad(&b), given.to_vec()?], [[2.0, 4.0], [1.0, 2.0], [1.0, 2.0]]);
    Ok(())
}

#[test]
fn nothing_flows_through_detached_frozen_or_whole_numbers() -> Result<()> {
    let (x, frozen) = (Parameter::new(vector(&[3.0])), Parameter::frozen(vector(&[2.0])));
    x.tracked().mul(&x.tracked().detach())?.mul(&frozen.tracked())?.backward()?;
    assert_eq!(grad(&x), [6.0]);
    assert!(frozen.grad().is_none());
    assert!(!x.value().relu()?.is_tracked() && !x.tracked().cast(DataType::I32)?.is_tracked());
    assert_refused(x.value().backward(), "no tracked parameter");
    Ok(())
}

#[test]
fn a_gradient_must_fit() {
    let x = Parameter::new(vector(&[1.0, 2.0]));
    assert_refused(x.tracked().backward(), "not a single value");
    assert_refused(x.tracked().backward_with(&vector(&[1.0])), "cannot be the gradient");
    assert_refused(x.add_grad(&vector(&[1.0])), "cannot be the gradient");
    assert_refused(x.set(vector(&[1.0])), "cannot be the value");
}

#[test]
fn a_second_pass_is_an_error_and_changes_nothing() -> Result<()> {
    let x = Parameter::new(vector(&[3.0]));
    let square = x.tracked().map(Eltwise::Square)?;
    square.backward()?;
    assert_refused(square.backward(), "freed");
    assert_refused(square.add(&x.tracked())?.backward(), "freed");
    assert_eq!(grad(&x), [6.0]);
    Ok(())
}

#[test]
fn a_parameter_may_not_change_between_the_passes_but_a_tensor_may() -> Result<()> {
    let (x, mut factor) = (Parameter::new(vector(&[3.0])), vector(&[2.0]));
    let stale = x.tracked().mul(&factor)?;
    x.update(Unary::new(Eltwise::Square), &[])?;
    assert_refused(stale.backward(), "was updated after the forward pass");
    assert!(x.grad().is_none());

    let product = x.tracked().mul(&factor)?;
    factor.view_mut()?.assign(&vector(&[100.0]))?;
    product.backward()?;
    assert_eq!((product.item::<f32>()?, grad(&x)), (18.0, vec![2.0]));
    Ok(())
}

#[test]
fn a_write_in_place_cannot_lose_a_history() -> Result<()> {
    let x = Parameter::new(vector(&[3.0]));
    let (mut tracked, mut plain) = (x.tracked(), vector(&[1.0]));
    let relu = Unary::new(Eltwise::Relu);
    assert_refused(tracked.view_mut(), "history");
    assert_refused(plain.view_mut()?.accumulate(&tracked), "history");
    assert_refused(compute(&relu, &[], &mut [Output::InPlace(0, &mut tracked)]), "history");
    assert_refused(compute(&relu, &[&plain], &mut [Output::Add(&mut tracked)]), "history");
    assert_refused(compute(&relu, &[&tracked], &mut [Output::Add(&mut plain)]), "history");
    assert_refused(x.update(Binary::new(BinaryOp::Add), &[&tracked]), "history");
    assert_eq!((plain.item::<f32>()?, x.value().item::<f32>()?), (1.0, 3.0));
    Ok(())
}

#[test]
fn a_long_chain_needs_no_stack() -> Result<()> {
    let x = Parameter::new(vector(&[1.0]));
    let chain = || (0..100_000).try_fold(x.tracked(), |link, _| link.transpose([0]));
    drop(chain()?);
    chain()?.backward()?;
    assert_eq!(grad(&x), [1.0]);
    Ok(())
}

#[test]
fn hidden_outputs_stay_hidden_and_gradients_come_back_row_major() -> Result<()> {
    let image = Tensor::from_slice(&[1, 2, 1, 2], &[1f32, 2.0, 4.0, 3.0])?;
    let image = Parameter::new(image.to_layout(Layout::ChannelsLast)?);
    let weights = Parameter::new(Tensor::from_slice(&[2, 2, 1, 1], &[1f32, 0.0, 0.0, 2.0])?);
    let features = image.tracked().apply(Conv::new(), &[&weights.tracked()])?;
    assert!(features.desc().is_channels_last());
    let pooled = compute(&Pool::new(PoolKind::Max, [1, 2]), &[&features], &mut [])?;
    assert_eq!(pooled.len(), 1);

    total(&pooled[0])?.backward()?;
    assert_eq!([grad(&image), grad(&weights)], [[0.0, 1.0, 2.0, 0.0], [2.0, 3.0, 1.0, 4.0]]);
    assert!([image, weights].iter().all(|each| each.grad().unwrap().desc().is_row_major()));
    Ok(())
}

/// Copies its first input. The gradient of each input is a copy too, by a `Probe` that has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Probe {
    is_forward: bool,
}

impl Operator for Probe {
    fn name(&self) -> &'static str {
        "probe"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        Ok(vec![inputs[0].any()])
    }

    fn gradients(&self, _: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let backward =
            |input| Gradient::new(Probe { is_forward: false }, [Saved::Input(input)], [input]);
        if self.is_forward {
            Ok(vec![backward(0), backward(1)])
        } else {
            Err(Error::unsupported("probe", "no gradient"))
        }
    }
}

/// A device that runs [`Probe`], and counts the runs.
fn probing_device() -> Result<(Device, Arc<AtomicUsize>)> {
    let (mut registry, runs) = (Registry::builtin(), Arc::new(AtomicUsize::new(0)));
    let counter = runs.clone();
    registry.register(Key::new(Backend::Plain), move |_: &Probe, call: &Call<'_>| {
        let counter = counter.clone();
        call.plain(move |inputs, outputs| {
            counter.fetch_add(1, Ordering::Relaxed);
            outputs[0].reborrow().into_bytes().copy_from_slice(inputs[0].as_bytes());
            Ok(())
        })
    });
    Ok((Device::cpu()?.with_registry(registry), runs))
}

#[test]
fn a_gradient_that_nobody_needs_is_not_computed() -> Result<()> {
    let ((device, runs), x) = (probing_device()?, Parameter::new(vector(&[3.0])));
    let constant = vector(&[5.0]).to(&device)?;
    constant.apply(Probe { is_forward: true }, &[&x.tracked()])?.backward()?;
    assert_eq!((runs.load(Ordering::Relaxed), grad(&x)), (2, vec![1.0]));
    Ok(())
}

#[test]
fn an_operator_without_a_gradient_fails_only_a_pass_that_reaches_it() -> Result<()> {
    let ((device, _), x) = (probing_device()?, Parameter::new(vector(&[3.0])));
    let blocked = x.tracked().to(&device)?.apply(Probe { is_forward: false }, &[])?;
    assert_refused(blocked.backward(), "no gradient");
    blocked.detach().mul(&x.tracked())?.backward()?;
    assert_eq!(grad(&x), [3.0]);
    Ok(())
}

#[test]
fn only_what_is_needed_is_saved_and_only_until_the_pass() -> Result<()> {
    // A tensor keeps its device alive, and the device the counter.
    let [(needed, needed_alive), (spare, spare_alive)] = [probing_device()?, probing_device()?];
    let x = Parameter::new(vector(&[3.0]));
    let first = x
        .tracked()
        .to(&probing_device()?.0)?
        .apply(Probe { is_forward: true }, &[&vector(&[1.0]).to(&spare)?])?;
    let loss = first.mul(&vector(&[2.0]).to(&needed)?)?;
    drop((needed, spare));
    let is_saved = || [&needed_alive, &spare_alive].map(|counter| Arc::strong_count(counter) > 1);
    assert_eq!(is_saved(), [true, false]);
    loss.backward()?;
    assert_eq!(is_saved(), [false, false]);
    Ok(())
}

#[test]
fn backward_runs_where_forward_ran_and_an_error_loses_no_gradient() {
    let mut registry = Registry::builtin();
    registry.register(Key::new(Backend::Cpu), |_: &Backward<Unary>, _| {
        Err(Error::invalid("slope", "out of order"))
    });
    let faulty = Device::cpu().unwrap().with_registry(registry);

    let x = Parameter::new(vector(&[3.0]));
    total(&x.tracked()).unwrap().backward().unwrap();
    let square = x.tracked().to(&faulty).unwrap().map(Eltwise::Square).unwrap();
    assert_refused(vector(&[2.0]).mul(&square).unwrap().backward(), "out of order");
    assert_eq!(grad(&x), [1.0]);
}

/// Gives `2x`, `x²` and `x + 1`. Its gradient names the first two alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ThreeResults;

impl Operator for ThreeResults {
    fn name(&self) -> &'static str {
        "three results"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        Ok(vec![inputs[0].any(); 3])
    }

    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(vec![Backward::gradient_of_outputs(
            "slope",
            self,
            inputs,
            [0, 1],
            [Saved::Input(0)],
            [0],
        )])
    }
}

fn device_with_three_results() -> Result<Device> {
    let (mut registry, plain) = (Registry::builtin(), Key::new(Backend::Plain));
    registry.register(plain, |_: &ThreeResults, call: &Call<'_>| {
        call.plain(|inputs, outputs| {
            let functions: [fn(f32) -> f32; 3] = [|x| 2.0 * x, |x| x * x, |x| x + 1.0];
            for (output, function) in outputs.iter_mut().zip(functions) {
                output.reborrow().into_slice()?[0] = function(inputs[0].as_slice()?[0]);
            }
            Ok(())
        })
    });
    registry.register(plain, |_: &Backward<ThreeResults>, call: &Call<'_>| {
        call.plain(|inputs, outputs| {
            let value = |index: usize| inputs[index].as_slice::<f32>().map(|own| own[0]);
            outputs[0].reborrow().into_slice()?[0] = 2.0 * value(0)? + 2.0 * value(2)? * value(1)?;
            Ok(())
        })
    });
    Ok(Device::cpu()?.with_registry(registry))
}

#[test]
fn every_output_that_a_gradient_names_has_one() -> Result<()> {
    let x = Parameter::new(vector(&[3.0]).to(&device_with_three_results()?)?);
    for (used, slope) in [(&[0][..], 2.0), (&[1], 6.0), (&[1, 0, 1, 2], 14.0)] {
        let results = compute(&ThreeResults, &[&x.tracked()], &mut [])?;
        assert_eq!(Vec::from_iter(results.iter().map(Tensor::is_tracked)), [true, true, false]);
        let first = results[used[0]].clone();
        used[1..].iter().try_fold(first, |sum, &index| sum.add(&results[index]))?.backward()?;
        assert_eq!(x.take_grad().unwrap().to_vec::<f32>()?, [slope]);
    }
    Ok(())
}

#[test]
fn a_long_chain_of_second_outputs_is_followed_and_dropped_without_recursion() -> Result<()> {
    let x = Parameter::new(vector(&[0.0]).to(&device_with_three_results()?)?);
    let square = |value: Tensor, _| Ok(compute(&ThreeResults, &[&value], &mut [])?.remove(1));
    let chain = || -> Result<Tensor> { (0..20_000).try_fold(x.tracked(), square) };
    drop(chain()?);
    chain()?.backward()?;
    assert_eq!(grad(&x), [0.0]);
    Ok(())
}
