//! The operators. Apply one with [`Tensor::apply`](crate::Tensor::apply) or [`compute`](crate::compute).
//!
//! Each is plain data: make it with its constructor and builders, and read its fields. Dimensions
//! are in logical order whatever the layout, and a negative axis counts from the end.

/// Defines builder methods that each set one field.
macro_rules! setters {
    ($($(#[$doc:meta])* $field:ident($value:ident: $type:ty) = $converted:expr;)*) => {$(
        $(#[$doc])*
        pub fn $field(mut self, $value: $type) -> Self {
            self.$field = $converted;
            self
        }
    )*};
}

/// Implements an operator that is one primitive, which its `describe` method gives.
macro_rules! on_primitive {
    ($op:ident, $name:literal) => {
        impl $crate::Operator for $op {
            fn name(&self) -> &'static str {
                $name
            }

            fn infer(
                &self,
                inputs: &[$crate::MemoryDesc],
            ) -> $crate::Result<Vec<$crate::MemoryDesc>> {
                oxidnn_primitives::Primitive::infer(&self.describe(inputs)?)
            }
        }

        impl $crate::ops::Builtin for $op {
            fn prepare(
                &self,
                call: &$crate::kernel::Call<'_>,
            ) -> $crate::Result<$crate::kernel::Prepared> {
                call.primitive(&self.describe(call.inputs())?)
            }
        }
    };
}

mod batch_norm;
mod concat;
mod conv;
mod convert;
mod elementwise;
mod fusion;
mod layer_norm;
mod linear;
mod lrn;
mod matmul;
mod pool;
mod reduce;
mod resize;
mod softmax;
mod views;
mod window;

pub use batch_norm::BatchNorm;
pub use concat::Concat;
pub use conv::Conv;
pub use convert::{Cast, Convert};
pub use elementwise::{Binary, Sum, Unary};
pub use fusion::Fused;
pub use layer_norm::LayerNorm;
pub use linear::Linear;
pub use lrn::Lrn;
pub use matmul::Matmul;
pub use oxidnn_primitives::{
    BinaryOp, Coordinates, Eltwise, Interpolation, NearestRounding, PoolKind, PoolRounding,
    ReduceOp, Scalar,
};
pub use pool::{Pool, PoolExtent};
pub use reduce::Reduce;
pub use resize::Resize;
pub use softmax::Softmax;
pub use views::{Broadcast, Flatten, Reshape, Slice, Transpose};
pub use window::{Padding, Window};

use crate::kernel::{Backend, Call, Key, Prepared, Registry};
use crate::{Error, MemoryDesc, Operator, Result};

/// An operator of this crate, with its CPU kernel.
trait Builtin: Operator {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared>;
}

pub(crate) fn register(registry: &mut Registry) {
    macro_rules! builtins {
        ($($op:ident),* $(,)?) => { $(registry.register(Key::new(Backend::Cpu), <$op as Builtin>::prepare);)* };
    }
    builtins! {
        BatchNorm,
        Binary,
        Broadcast,
        Cast,
        Concat,
        Conv,
        Convert,
        Flatten,
        LayerNorm,
        Linear,
        Lrn,
        Matmul,
        Pool,
        Reduce,
        Reshape,
        Resize,
        Slice,
        Softmax,
        Sum,
        Transpose,
        Unary,
    }
}

/// The inputs of an operator that takes exactly `N`.
fn exactly<'a, const N: usize>(
    op: &dyn Operator,
    inputs: &'a [MemoryDesc],
) -> Result<&'a [MemoryDesc; N]> {
    inputs
        .try_into()
        .map_err(|_| Error::invalid(op.name(), format!("it takes {N} inputs, but got {inputs:?}")))
}

/// The index of an axis of `input`, where a negative one counts from the end.
fn resolve_axis(op: &dyn Operator, axis: isize, input: &MemoryDesc) -> Result<usize> {
    let index =
        if axis < 0 { input.rank().checked_add_signed(axis) } else { Some(axis.unsigned_abs()) };
    index
        .filter(|&index| index < input.rank())
        .ok_or_else(|| Error::invalid(op.name(), format!("{input} has no axis {axis}")))
}

/// The same values under other dimensions: as they lie if that can be expressed, and else row-major.
fn reshaped(input: &MemoryDesc, dims: &[usize]) -> Result<MemoryDesc> {
    input
        .reshape(dims)?
        .map_or_else(|| MemoryDesc::new(dims, input.data_type(), crate::Layout::RowMajor), Ok)
}

/// Checks a bias, a scale or the like. The dispatcher converts it to the float type that the kernel wants.
fn check_parameter(
    op: &dyn Operator,
    role: &str,
    given: &MemoryDesc,
    dims: &[usize],
) -> Result<()> {
    let fits = given.dims() == dims && given.data_type().computes_in_f32();
    oxidnn_primitives::ensure!(fits, op.name(), "{role} is {given}, but should be {dims:?} floats");
    Ok(())
}
