//! What pooling and resampling share: each output pixel is made from a few input pixels, channel
//! by channel.

use crate::memory::Dims;
use crate::plan::{Call, Choice, Kernel};
use crate::window::{AXES, widen};
use crate::{DataType, Layout, MemoryDesc, Result, ensure};

/// Checks that `src` has a batch, channels and `spatial.len()` further axes, and gives the result:
/// the same with these spatial sizes, in the layout and type of `dst` if there is one.
pub(crate) fn result_desc(
    operation: &'static str,
    src: &MemoryDesc,
    spatial: &[usize],
    dst: Option<&MemoryDesc>,
) -> Result<MemoryDesc> {
    let dims: Dims = src.dims()[..2].iter().chain(spatial).copied().collect();
    let dst = match dst {
        Some(dst) => dst.clone(),
        None => MemoryDesc::new(&dims, src.data_type(), Layout::Any)?,
    };
    ensure!(*dst.dims() == *dims, operation, "dst is {dst}, but should have dimensions {dims:?}");
    for (role, desc) in [("src", src), ("dst", &dst)] {
        ensure!(
            desc.data_type().computes_in_f32()
                || matches!(desc.data_type(), DataType::I8 | DataType::U8),
            operation,
            "{role} is {desc}, but should be f32, f16, bf16, i8 or u8"
        );
    }
    Ok(dst)
}

/// The sizes of the axes after the batch and the channels, checked against a setting that has one
/// value for each of them.
pub(crate) fn spatial_dims<'a>(
    operation: &'static str,
    src: &'a MemoryDesc,
    setting: Option<(&str, &[usize])>,
) -> Result<&'a [usize]> {
    ensure!(
        (3..=2 + AXES).contains(&src.rank()),
        operation,
        "src is {src}, but should have a batch, channels and 1 to {AXES} spatial axes"
    );
    let spatial = &src.dims()[2..];
    if let Some((name, values)) = setting {
        ensure!(
            values.len() == spatial.len(),
            operation,
            "{name} {values:?} should have one value for each spatial axis of {src}"
        );
    }
    Ok(spatial)
}

/// The order in memory of the first argument that has a layout, or else channels-last.
fn axis_order(call: &Call) -> Dims {
    let settled = call.inputs.iter().chain(&call.outputs).find(|desc| !desc.is_any());
    settled.unwrap_or(&call.inputs[0]).axis_order()
}

/// A reference's index into its dense arguments: batch, channel, and three spatial axes.
pub(crate) struct Indexer([usize; 2 + AXES]);

impl Indexer {
    /// Indexes a tensor with the dimensions of `desc`, laid out as [`reference_choice`] asks.
    pub(crate) fn new(call: &Call, desc: &MemoryDesc) -> Self {
        let dense = desc.in_order(&axis_order(call));
        let strides: Dims =
            dense.strides().into_iter().flatten().map(|stride| stride.unsigned_abs()).collect();
        let [depth, height, width] = widen(&strides[2..], 0);
        Indexer([strides[0], strides[1], depth, height, width])
    }

    pub(crate) fn offset(&self, index: &[usize]) -> usize {
        index.iter().zip(self.0).map(|(at, stride)| at * stride).sum()
    }
}

/// A kernel that wants `f32`, or `i32` where the call has it, with every argument dense and in the
/// source's order.
pub(crate) fn reference_choice(kernel: impl Kernel + 'static, call: &Call) -> Choice {
    let order = axis_order(call);
    let wanted = |desc: &MemoryDesc| match desc.data_type() {
        DataType::I32 => desc.in_order(&order),
        _ => desc.in_order(&order).f32(),
    };
    Choice::new(
        kernel,
        call.inputs.iter().map(wanted).collect(),
        call.outputs.iter().map(wanted).collect(),
    )
}
