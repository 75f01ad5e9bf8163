//! One model for many shapes and many threads.

use crate::{assert_close, noise};
use oxidnn::autograd::Parameter;
use oxidnn::kernel::{Backend, Key, Registry};
use oxidnn::mxnet::{Context, Op};
use oxidnn::ops::{BatchNorm, Binary, Conv, Convert, Eltwise, Unary};
use oxidnn::{Model, Port};
use oxidnn_ops::{DataType, Device, Error, Operator, Result, Tensor};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

const FILTERS: [usize; 4] = [24, 24, 1, 1];

/// A residual block, whose batch norm and scalar fold into its weights.
fn block() -> impl Fn(&Tensor) -> Result<Tensor> + Clone {
    let weights = noise(&FILTERS, 1);
    let [scale, shift, mean, variance] =
        [2, 3, 4, 5].map(|seed| noise(&[24], seed).map(Eltwise::Exp).unwrap());
    move |x| {
        let y = x
            .apply(Conv::new(), &[&weights])?
            .apply(BatchNorm::new(), &[&scale, &shift, &mean, &variance])?;
        y.mul(&Tensor::from_slice(&[], &[0.5f32])?)?.add(x)?.relu()
    }
}

fn model_of(
    device: &Device,
    function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Model {
    Model::from_fn(device, vec![Port::new("x", DataType::F32)], move |inputs| {
        Ok(vec![function(&inputs[0])?])
    })
}

/// A device that counts the times that weights are scaled or packed.
fn watching_weights() -> (Device, Arc<AtomicUsize>) {
    fn watch<Watched: Operator>(registry: &mut Registry, count: Arc<AtomicUsize>) {
        registry.register(Key::new(Backend::Cpu), move |op: &Watched, call| {
            count.fetch_add(
                (call.inputs()[0].element_count() == FILTERS.iter().product::<usize>()).into(),
                Relaxed,
            );
            Err(Error::unsupported(op.name(), "this kernel only watches"))
        });
    }
    let (mut registry, count) = (Registry::builtin(), Arc::default());
    watch::<Binary>(&mut registry, Arc::clone(&count));
    watch::<Convert>(&mut registry, Arc::clone(&count));
    watch::<Unary>(&mut registry, Arc::clone(&count));
    (Device::cpu().unwrap().with_registry(registry).with_cache_limit(0), count)
}

#[test]
fn weights_are_folded_and_packed_once_for_more_shapes_than_are_kept() {
    let ((device, count), block) = (watching_weights(), block());
    let model = model_of(&device, block.clone());
    for width in 4..90 {
        let x = noise(&[1, 24, 7, width], 6);
        assert_close(&model.run(&[&x]).unwrap()[0], &block(&x).unwrap());
        assert_eq!(count.load(Relaxed), 3, "two products and one packing, at width {width}");
    }
}

#[test]
fn a_fixed_gamma_is_folded_once() {
    let (device, count) = watching_weights();
    let (weights, ones) = (noise(&FILTERS, 1), Tensor::full(&[24], 1f32).unwrap());
    let norm = Op::new("BatchNorm", [("fix_gamma", "True")]).unwrap();
    let model = model_of(&device, move |x| {
        let mut inputs = vec![ones.clone(); 5];
        inputs[0] = x.apply(Conv::new(), &[&weights])?;
        Ok(norm.apply(&mut inputs, &Context::new())?.remove(0))
    });
    let counts = [5, 6, 7].map(|side| {
        model.run(&[&noise(&[1, 24, side, side], 2)]).unwrap();
        count.load(Relaxed)
    });
    assert!(counts[0] > 0 && counts == [counts[0]; 3], "{counts:?}");
}

#[test]
fn a_function_is_traced_once_for_each_recent_shape() {
    let traces = Arc::new(AtomicUsize::new(0));
    let counter = traces.clone();
    let model = model_of(&Device::cpu().unwrap(), move |x| {
        counter.fetch_add(1, Relaxed);
        x.relu()
    });
    let traces_after = |lengths: &mut dyn Iterator<Item = usize>| {
        lengths.for_each(|len| drop(model.run(&[&noise(&[len], 1)]).unwrap()));
        traces.swap(0, Relaxed)
    };
    assert_eq!(traces_after(&mut [1, 2, 1, 2].into_iter()), 2);
    assert_eq!(traces_after(&mut (3..103)), 100);
    assert_eq!(traces_after(&mut [102, 1].into_iter()), 1);
}

#[test]
fn many_threads_share_one_model_and_its_weights() {
    let ((device, count), block) = (watching_weights(), block());
    let model = model_of(&device, block.clone());
    thread::scope(|scope| {
        for thread in 0..4 {
            let (model, block) = (&model, &block);
            scope.spawn(move || {
                for round in 0..20 {
                    let x = noise(&[1, 24, 7, 4 + (thread + round) % 5], thread as u32);
                    assert_close(&model.run(&[&x]).unwrap()[0], &block(&x).unwrap());
                }
            });
        }
    });
    assert_eq!(count.load(Relaxed), 3);
}

#[test]
fn every_shape_uses_the_present_values_of_the_parameters() {
    let (device, count) = watching_weights();
    let (weights, gain) =
        (Parameter::new(noise(&FILTERS, 1)), Parameter::new(noise(&[24, 1, 1], 2)));
    let function = {
        let (weights, gain) = (weights.clone(), gain.clone());
        move |x: &Tensor| x.apply(Conv::new(), &[&weights.value()])?.relu()?.mul(&gain.value())
    };
    let model = model_of(&device, function.clone());
    let packings_at = |widths: &[usize]| {
        for &width in widths {
            let x = noise(&[1, 24, 7, width], 3);
            assert_close(&model.run(&[&x]).unwrap()[0], &function(&x).unwrap());
        }
        count.swap(0, Relaxed)
    };
    assert_eq!(packings_at(&[4]), 1);
    weights.set(noise(&FILTERS, 4)).unwrap();
    assert_eq!(packings_at(&[4, 5]), 1);
    gain.update(Unary::new(Eltwise::Exp), &[]).unwrap();
    assert_eq!(packings_at(&[6, 5, 4]), 0);
}
