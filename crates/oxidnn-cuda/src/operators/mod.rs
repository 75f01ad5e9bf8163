//! Each operator's kernel on a GPU. The definitions are those of `oxidnn_ops`, which has checked the call.

mod batch_norm;
mod convolution;
mod copies;
mod elementwise;
mod fused;
mod matmul;
mod reduce;
mod softmax;
mod training;
mod windows;

use crate::ffi::Gpu;
use crate::program::Builder;
use oxidnn_ops::internal::from_either_end;
use oxidnn_ops::kernel::{Backend, Key, Registry};
use oxidnn_ops::ops::Backward;
use oxidnn_ops::{Operator, Result};
use std::hash::Hash;

type Translate<Op> = fn(&mut Builder<'_>, &Op) -> Result<()>;

struct Kernels<'a> {
    registry: &'a mut Registry,
    gpu: &'static Gpu,
}

impl Kernels<'_> {
    fn add<Op: Operator>(
        &mut self,
        translate: impl Fn(&mut Builder<'_>, &Op) -> Result<()> + Send + Sync + 'static,
    ) {
        let gpu = self.gpu;
        self.registry.register(Key::new(Backend::Accelerator), move |op: &Op, call| {
            let mut builder = Builder::new(gpu, call)?;
            if (0..call.outputs().len()).any(|index| builder.target(index).is_some()) {
                translate(&mut builder, op)?;
            }
            builder.finish()
        });
    }

    fn add_backward<Op: Operator + Clone + Eq + Hash>(
        &mut self,
        translate: Translate<Backward<Op>>,
    ) {
        self.add(move |builder, backward: &Backward<Op>| {
            backward.check().and_then(|()| translate(builder, backward))
        });
    }

    fn add_both<Op: Operator + Clone + Eq + Hash>(
        &mut self,
        forward: Translate<Op>,
        backward: Translate<Backward<Op>>,
    ) {
        self.add(forward);
        self.add_backward(backward);
    }
}

pub(crate) fn register(registry: &mut Registry, gpu: &'static Gpu) {
    let mut kernels = Kernels { registry, gpu };
    kernels.add_both(batch_norm::forward, batch_norm::backward);
    kernels.add_both(convolution::forward, convolution::backward);
    kernels.add_both(elementwise::binary, elementwise::binary_backward);
    kernels.add_both(elementwise::clip, elementwise::clip_backward);
    kernels.add_both(elementwise::unary, elementwise::unary_backward);
    kernels.add_both(matmul::linear, matmul::linear_backward);
    kernels.add_both(matmul::forward, matmul::backward);
    kernels.add_both(reduce::forward, reduce::backward);
    kernels.add_both(softmax::forward, softmax::backward);
    kernels.add_both(training::cross_entropy, training::cross_entropy_backward);
    kernels.add_both(windows::pool, windows::pool_backward);
    kernels.add_both(windows::resize, windows::resize_backward);
    kernels.add(copies::cast);
    kernels.add(copies::concat);
    kernels.add(copies::convert);
    kernels.add(elementwise::sum);
    kernels.add(training::dropout);
    kernels.add(training::update);
    kernels.add_backward(copies::slice_backward);
    kernels.add_backward(reduce::broadcast_backward);
}

fn index_of(axis: isize, rank: usize) -> usize {
    from_either_end(axis, rank).expect("the operator has checked it")
}

/// The dimensions with which a vector for this axis broadcasts to a tensor.
fn along(axis: usize, dims: &[usize]) -> Vec<usize> {
    (axis..dims.len()).map(|own| if own == axis { dims[axis] } else { 1 }).collect()
}

/// The target of an operator with one output.
fn result(builder: &Builder<'_>) -> crate::program::Target {
    builder.target(0).expect("a call that writes nothing is not translated")
}
