//! Each operator's definition, with its CPU kernel. Nothing here knows of tensors.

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

/// Implements an operator that is one primitive, which its `describe` method gives. Its
/// `differentiate` method gives the gradients for valid inputs, unless it is marked `forward`. Other
/// methods of [`Operator`] may follow the name.
macro_rules! on_primitive {
    ($op:ident, $name:literal $(, $method:item)*) => {
        on_primitive!(
            forward $op,
            $name,
            fn gradients(
                &self,
                inputs: &[$crate::MemoryDesc],
            ) -> $crate::Result<Vec<$crate::kernel::Gradient>> {
                $crate::Operator::infer(self, inputs)?;
                self.differentiate(inputs)
            }
            $(, $method)*
        );
    };
    (forward $op:ident, $name:literal $(, $method:item)*) => {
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

            $($method)*
        }

        impl $crate::operators::Registered for $op {
            fn answer(
                &self,
                query: &$crate::device::Query<'_>,
            ) -> $crate::Result<$crate::kernel::Prepared> {
                query.primitive(&self.describe(query.inputs)?)
            }
        }
    };
}

mod attention;
mod backward;
mod batch_norm;
mod bit_cast;
mod clip;
mod concat;
mod conv;
mod conv_chain;
mod convert;
mod cross_entropy;
mod determinant;
mod dropout;
mod elementwise;
mod formula;
mod forward_only;
mod gated;
mod gather;
mod group_norm;
mod key_padding;
mod layer_norm;
mod linear;
mod lrn;
mod matmul;
mod pad;
mod pool;
mod product;
mod quantised;
mod recurrent;
mod reduce;
mod resize;
mod rotary;
mod sequence_mask;
mod softmax;
mod softmax_output;
mod top_k;
mod uniform;
mod update;
mod views;
mod window;

pub use attention::Attention;
pub use backward::Backward;
pub use batch_norm::BatchNorm;
pub use bit_cast::BitCast;
pub use clip::Clip;
pub use concat::Concat;
pub use conv::Conv;
pub use conv_chain::ConvChain;
pub use convert::{Cast, Convert};
pub use cross_entropy::CrossEntropy;
pub use determinant::Determinant;
pub use dropout::Dropout;
pub use elementwise::{Binary, Sum, Unary};
pub use forward_only::{
    CacheWrite, Cumulative, Fourier, GridSample, RoiAlign, Scatter, WideMatmul,
};
pub use gated::Gated;
pub use gather::Gather;
pub use group_norm::GroupNorm;
pub use key_padding::KeyPadding;
pub use layer_norm::LayerNorm;
pub use linear::Linear;
pub use lrn::Lrn;
pub use matmul::Matmul;
pub use oxidnn_primitives::{
    BinaryOp, Cell, Coordinates, Direction, Eltwise, Filter, Formula, Fused, GridUnits,
    Interpolation, NearestRounding, Outside, PoolKind, PoolRounding, Recurrence, RecurrentInput,
    ReduceOp, RegionPooling, Rotation, Sampling, Scalar, Scoring, Total, Transform, Undefined,
    UpdateRule,
};
pub use pad::Pad;
pub use pool::{Pool, PoolExtent};
pub use quantised::{DynamicQuantise, Lookup, QuantisedFactors, QuantisedProduct};
pub use recurrent::Recurrent;
pub use reduce::Reduce;
pub use resize::Resize;
pub use rotary::Rotary;
pub use sequence_mask::SequenceMask;
pub use softmax::Softmax;
pub use softmax_output::{Normalisation, SoftmaxOutput};
pub use top_k::TopK;
pub use uniform::Uniform;
pub use update::Update;
pub use views::{Broadcast, Flatten, Reshape, Slice, Transpose};
pub use window::{Padding, Window};

use crate::device::Query;
use crate::kernel::{Backend, BufferMut, Call, Key, Prepared, Registry};
use crate::{Error, MemoryDesc, Operator, Result};

/// An operator of this crate, with its CPU kernel.
trait Registered: Operator {
    fn answer(&self, query: &Query<'_>) -> Result<Prepared>;
}

/// One whose kernel is more than a primitive, and so is given calls that [`Operator::infer`] has checked.
trait Builtin: Operator {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared>;
}

impl<Op: Builtin> Registered for Op {
    fn answer(&self, query: &Query<'_>) -> Result<Prepared> {
        query.offer(&|call| self.prepare(call))
    }
}

pub(crate) fn register(registry: &mut Registry) {
    macro_rules! builtins {
        ($($op:ident $(+ $backward:ident)?,)*) => {$(
            registry.register_unchecked(Key::new(Backend::Cpu), <$op as Registered>::answer);
            $(registry.register_unchecked(Key::new(Backend::Cpu), <$backward<$op> as Registered>::answer);)?
        )*};
    }
    builtins! {
        Attention + Backward,
        BatchNorm + Backward,
        Binary + Backward,
        BitCast,
        Broadcast + Backward,
        CacheWrite,
        Cast,
        Clip + Backward,
        Concat,
        Conv + Backward,
        ConvChain,
        Convert,
        CrossEntropy + Backward,
        Cumulative,
        Determinant,
        Dropout,
        DynamicQuantise,
        Flatten,
        Formula,
        Fourier,
        Gated + Backward,
        Gather,
        GridSample,
        GroupNorm + Backward,
        KeyPadding,
        LayerNorm + Backward,
        Linear + Backward,
        Lrn + Backward,
        Lookup,
        Matmul + Backward,
        Pad,
        Pool + Backward,
        QuantisedProduct,
        Recurrent + Backward,
        Reduce + Backward,
        Reshape,
        Resize + Backward,
        RoiAlign,
        Rotary,
        Scatter,
        SequenceMask,
        Slice + Backward,
        Softmax + Backward,
        SoftmaxOutput + Backward,
        Sum,
        TopK,
        Transpose,
        Unary + Backward,
        Update,
        Uniform,
        WideMatmul,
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
    crate::axes::from_either_end(axis, input.rank())
        .ok_or_else(|| Error::invalid(op.name(), format!("{input} has no axis {axis}")))
}

/// The same values under other dimensions: as they lie if that can be expressed, and else row-major.
fn reshaped(input: &MemoryDesc, dims: &[usize]) -> Result<MemoryDesc> {
    input
        .reshape(dims)?
        .map_or_else(|| MemoryDesc::new(dims, input.data_type(), crate::Layout::RowMajor), Ok)
}

/// An output of a plain kernel.
fn floats_mut<'a>(output: &'a mut BufferMut<'_>) -> Result<&'a mut [f32]> {
    output.reborrow().into_slice()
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
