//! Checking the arguments of a stencil, and choosing their layouts.

use crate::memory::Dims;
use crate::plan::{Call, Choice, Kernel, Signature};
use crate::window::{AXES, widen};
use crate::{DataType, Layout, MemoryDesc, Result, ensure};

/// The signature from `src` to a result with other spatial sizes, and that result. It has the
/// layout and type of `dst` if there is one.
pub(crate) fn forward_signature(
    operation: &'static str,
    src: &MemoryDesc,
    spatial: &[usize],
    dst: Option<&MemoryDesc>,
) -> Result<(Signature, MemoryDesc)> {
    let dims: Dims = src.dims()[..2].iter().chain(spatial).copied().collect();
    let dst = match dst {
        Some(dst) => dst.clone(),
        None => MemoryDesc::new(&dims, src.data_type(), Layout::Any)?,
    };
    for (role, desc) in [("src", src), ("dst", &dst)] {
        ensure!(
            desc.data_type().computes_in_f32()
                || matches!(desc.data_type(), DataType::I8 | DataType::U8),
            operation,
            "{role} is {desc}, but should be f32, f16, bf16, i8 or u8"
        );
    }
    let signature = Signature::default().input("src", src).output("dst", &dst);
    Ok((signature.expect_dims(operation, "dst", &dims)?, dst))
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

/// The layout of a source's gradient: its own, unless it is a broadcast.
pub(crate) fn writable(src: &MemoryDesc) -> MemoryDesc {
    if src.is_writable() { src.clone() } else { src.compact() }
}

/// The signature from `diff_dst` to `diff_src`, each checked against the tensor it belongs to.
pub(crate) fn gradient_signature(
    operation: &'static str,
    (diff_dst, dst): (&MemoryDesc, &MemoryDesc),
    (diff_src, src): (&MemoryDesc, &MemoryDesc),
) -> Result<Signature> {
    Signature::default()
        .input("diff_dst", diff_dst)
        .output("diff_src", diff_src)
        .expect_dims(operation, "diff_dst", dst.dims())?
        .expect_dims(operation, "diff_src", src.dims())?
        .floats_only(operation)
}

/// Whether the arguments are to lie plane by plane and not pixel by pixel. The first that has a
/// layout decides, unless that layout is both at once and a later one is not.
pub(crate) fn is_planar(call: &Call) -> bool {
    let settled = call.inputs.iter().chain(&call.outputs).filter(|desc| !desc.is_any());
    let first =
        settled.map(MemoryDesc::compact).min_by_key(|desc| desc.row_major().is_channels_last());
    first.is_some_and(|desc| desc.is_row_major() || !desc.is_channels_last())
}

pub(crate) fn dense(desc: &MemoryDesc, planar: bool) -> MemoryDesc {
    if planar { desc.row_major() } else { desc.channels_last() }
}

/// A reference's index into its arguments: batch, channel, and three spatial axes.
pub(crate) struct Indexer([usize; 2 + AXES]);

impl Indexer {
    /// Indexes a tensor with the dimensions of `desc`, laid out as [`reference_choice`] asks.
    pub(crate) fn new(call: &Call, desc: &MemoryDesc) -> Self {
        let dense = dense(desc, is_planar(call));
        let strides: Dims =
            dense.strides().into_iter().flatten().map(|stride| stride.unsigned_abs()).collect();
        let [depth, height, width] = widen(&strides[2..], 0);
        Indexer([strides[0], strides[1], depth, height, width])
    }

    pub(crate) fn offset(&self, index: &[usize]) -> usize {
        index.iter().zip(self.0).map(|(at, stride)| at * stride).sum()
    }
}

/// A kernel that wants dense arguments in `f64`.
pub(crate) fn reference_choice(kernel: impl Kernel + 'static, call: &Call) -> Choice {
    let planar = is_planar(call);
    let wanted = |desc| dense(desc, planar).with_type(DataType::F64);
    Choice::new(
        kernel,
        call.inputs.iter().map(wanted).collect(),
        call.outputs.iter().map(wanted).collect(),
    )
}
