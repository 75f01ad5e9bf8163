use super::*;
use crate::constant::Constant;
use crate::segment::{Feed, Segment, Shared};
use crate::trace::Tracer;
use oxidnn_ops::ops::{Concat, Conv, Pool, PoolKind};
use oxidnn_ops::{DataType, Layout};

const IMAGE_BYTES: usize = 16 * 8 * 8 * 4;

/// The binding of a function of an image and of weights. Its output may have any layout.
fn binding(function: fn(&Tensor, &Tensor) -> oxidnn_ops::Result<Tensor>) -> Arc<Binding> {
    let (device, weights) = (Device::cpu().unwrap(), Tensor::full(&[16, 16, 1, 1], 1f32).unwrap());
    let image =
        Tensor::full(&[1, 16, 8, 8], 1f32).unwrap().to_layout(Layout::ChannelsLast).unwrap();
    let tensors = [(0, image)].into();
    let trace = |_| {
        Tracer::new(&device, &tensors).function(|inputs| Ok(vec![function(&inputs[0], &weights)?]))
    };
    let call = Feed { tensors: &tensors, is_last: &|_| false, limit: &|_, _| None };
    Segment::default().bind(&Shared::new(&device), call, trace).unwrap().1
}

fn operators(binding: &Binding) -> Vec<&str> {
    binding.steps.iter().map(|step| step.op.name()).collect()
}

#[test]
fn a_residual_that_dies_is_replaced_in_place() {
    let binding = binding(|x, weights| {
        let conv = |x: &Tensor| x.apply(Conv::new(), &[weights]);
        (0..3).try_fold(x.clone(), |x, _| conv(&conv(&x)?.relu()?)?.add(&x))
    });
    let in_place = Vec::from_iter(binding.steps.iter().map(|step| step.in_place));
    // The first residual is the caller's.
    assert_eq!(in_place, [None, None, None, Some(2), None, Some(2)]);
    // The residual lies in the output from the start.
    assert_eq!((binding.arena_size, binding.results.len()), (IMAGE_BYTES, 1));
}

#[test]
fn views_and_outputs_take_no_step_and_no_memory() {
    let binding =
        binding(|x, weights| x.apply(Conv::new(), &[weights])?.transpose([0, 2, 3, 1])?.flatten());
    assert_eq!((operators(&binding), binding.arena_size), (vec!["convolution"], 0));
}

#[test]
fn a_small_part_of_a_result_is_copied_so_that_it_holds_no_more() {
    let binding = binding(|x, weights| x.apply(Conv::new(), &[weights])?.slice(2, 3..4));
    assert_eq!(operators(&binding), ["convolution", "reorder"]);
    assert_eq!(binding.results[0].size_in_bytes(), IMAGE_BYTES / 8);
}

#[test]
fn packed_weights_go_with_their_last_graph() {
    let binding = binding(|x, weights| x.apply(Conv::new(), &[weights]));
    let packed = Arc::downgrade(&binding.constants[0]);
    drop(binding);
    assert!(packed.upgrade().is_none());
}

#[test]
fn only_private_weights_are_rounded_in_place() {
    let weights = || Tensor::full(&[32], 1.001f32).unwrap();
    assert!(Constant::new(weights()).unwrap().narrowed(true).is_none());
    let private = Constant::private(weights()).unwrap();
    assert!(private.narrowed(false).is_none());
    let original = Arc::downgrade(&private.stored().unwrap());
    let rounded = private.narrowed(true).unwrap();
    assert_eq!(rounded.desc().data_type(), DataType::Bf16);
    assert_eq!(rounded.floats().unwrap(), [1.0; 32]);
    assert!(original.upgrade().is_none());
}

#[test]
fn packed_weights_take_the_place_of_their_original() {
    let device = Device::cpu().unwrap();
    let weights = Constant::private(Tensor::full(&[32, 16, 1, 1], 1f32).unwrap()).unwrap();
    let original = Arc::downgrade(&weights.stored().unwrap());
    let versions = [8, 9, 10].map(|width| {
        let image = MemoryDesc::new(&[1, 16, 8, width], DataType::F32, Layout::RowMajor).unwrap();
        let call = device.prepare(&Conv::new(), &[image, weights.offered().clone()], &[], &[]);
        weights.as_wanted(&device, &call.unwrap().inputs()[1]).unwrap().version()
    });
    assert!(original.upgrade().is_none());
    assert_eq!(versions, [weights.stored().unwrap().version(); 3]);
    assert_eq!(weights.floats().unwrap(), [1.0; 32 * 16]);
}

#[test]
fn steps_write_their_parts_of_a_concatenation() {
    let binding = binding(|x, weights| {
        let first = x.apply(Conv::new(), &[weights])?;
        let second = x.apply(Conv::new(), &[&weights.add(weights)?])?;
        first.apply(Concat::new(0), &[x, &second])?.apply(Pool::global(PoolKind::Max), &[])
    });
    assert_eq!(operators(&binding), ["convolution", "convolution", "reorder", "pooling"]);
    assert_eq!(binding.arena_size, 3 * IMAGE_BYTES);
}
