//! Convolution, deconvolution and pooling.

use super::doubles::{applied, outputs};
use super::{Node, Table, Translation, along_axis, counting, scalar};
use crate::onnx::node::Op;
use oxidnn_ops::ops::{Conv, Gather, Padding, Pool, PoolKind, PoolRounding, Window};
use oxidnn_ops::{DataType, Device, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("AveragePool", average_pool),
    ("Conv", conv),
    ("ConvTranspose", conv_transpose),
    ("GlobalAveragePool", |node| global_pool(node, PoolKind::Average)),
    ("GlobalLpPool", |node| lp(node).and_then(|kind| global_pool(node, kind))),
    ("GlobalMaxPool", |node| global_pool(node, PoolKind::Max)),
    ("LpPool", |node| lp(node).and_then(|kind| pool(node, kind))),
    ("MaxPool", max_pool),
];

pub(super) fn window(node: &mut Node<'_>) -> Result<Window> {
    let automatic = [
        ("NOTSET", None),
        ("", None),
        ("VALID", Some(Padding::Valid)),
        ("SAME_UPPER", Some(Padding::SameUpper)),
        ("SAME_LOWER", Some(Padding::SameLower)),
    ];
    let mut window = Window::default();
    window.stride = node.sizes("strides")?.unwrap_or_default();
    window.dilation = node.sizes("dilations")?.unwrap_or_default();
    let pads = node.sizes("pads")?.unwrap_or_default();
    let (begin, end) = pads.split_at(pads.len() / 2);
    window.padding = match node.choice("auto_pad", &automatic)? {
        Some(padding) if pads.iter().all(|&pad| pad == 0) => padding,
        None if begin.len() == end.len() => Padding::Explicit(begin.into(), end.into()),
        _ => {
            return Err(node
                .op
                .invalid(format!("pads {pads:?} should come in pairs, and without auto_pad")));
        }
    };
    Ok(window)
}

/// Where the taps of a window meet an image.
pub(super) struct TapPositions {
    /// For each axis, the indices in the padded image. They broadcast to `[kernel..., windows...]`.
    pub(super) by_axis: Vec<Tensor>,
    pub(super) padded: Vec<usize>,
    /// The padding before each axis.
    pub(super) before: Vec<usize>,
}

pub(super) fn tap_positions(
    op: Op,
    window: &Window,
    sizes: &[usize],
    kernel: &[usize],
    device: &Device,
) -> Result<TapPositions> {
    let ((before, after), axes) = (window.pads(sizes, kernel), sizes.len());
    let misfit = || op.invalid(format!("{kernel:?} with {window:?} does not fit {sizes:?}"));
    let lists = [&window.stride[..], &window.dilation, &before];
    if kernel.len() != axes || lists.iter().any(|own| ![0, axes].contains(&own.len())) {
        return Err(misfit());
    }
    let mut taps = TapPositions { by_axis: Vec::new(), padded: Vec::new(), before: Vec::new() };
    for (axis, (&size, &len)) in sizes.iter().zip(kernel).enumerate() {
        let at = |values: &[usize], default| values.get(axis).copied().unwrap_or(default);
        let (stride, dilation) = (at(&window.stride, 1), at(&window.dilation, 1));
        let padded = size.saturating_add(at(&before, 0)).saturating_add(at(&after, 0));
        let room =
            padded.checked_sub(len.saturating_sub(1).saturating_mul(dilation).saturating_add(1));
        let count = room.and_then(|room| room.checked_div(stride)).ok_or_else(misfit)? + 1;
        let steps = |len, step: usize, axis| {
            along_axis(&counting(op, len, device)?.mul(&scalar(step as i64)?)?, axis, 2 * axes)
        };
        taps.by_axis.push(steps(len, dilation, axis)?.add(&steps(count, stride, axes + axis)?)?);
        taps.padded.push(padded);
        taps.before.push(at(&before, 0));
    }
    Ok(taps)
}

/// A convolution's attributes.
pub(super) struct Convolution {
    op: Op,
    conv: Conv,
    kernel: Option<Vec<usize>>,
}

impl Convolution {
    pub(super) fn read(node: &mut Node<'_>) -> Result<Self> {
        let mut conv =
            Conv::new().groups(node.size("group")?.unwrap_or(1)).precision(node.precision());
        conv.window = window(node)?;
        Ok(Convolution { op: node.op, conv, kernel: node.sizes("kernel_shape")? })
    }

    /// The operator, if these weights suit it.
    pub(super) fn for_weights(&self, weights: &Tensor) -> Result<Conv> {
        match (self.kernel.as_deref(), weights.dims()) {
            (Some(kernel), filter) if filter.get(2..) != Some(kernel) => Err(self
                .op
                .invalid(format!("kernel_shape is {kernel:?}, but the weights are {filter:?}"))),
            _ => Ok(self.conv.clone()),
        }
    }
}

/// `adapt` completes the operator for the data and the dimensions of the weights.
fn convolution(
    node: &mut Node<'_>,
    adapt: impl Fn(Conv, &Tensor, &[usize]) -> Result<Conv> + Send + Sync + 'static,
) -> Result<Translation> {
    let convolution = Convolution::read(node)?;
    node.compute(move |[x, weights], [bias]| {
        let inputs = Vec::from_iter([x, weights].into_iter().chain(bias));
        applied(adapt(convolution.for_weights(weights)?, x, weights.dims())?, &inputs)
    })
}

fn conv(node: &mut Node<'_>) -> Result<Translation> {
    convolution(node, |conv, _, _| Ok(conv))
}

fn conv_transpose(node: &mut Node<'_>) -> Result<Translation> {
    let (op, output_shape) = (node.op, node.sizes("output_shape")?);
    let output_padding = node.sizes("output_padding")?.unwrap_or_default();
    convolution(node, move |conv, data, filter| {
        let is_same = matches!(conv.window.padding, Padding::SameUpper | Padding::SameLower);
        if output_shape.is_none() && !is_same {
            return Ok(conv.transposed(&output_padding[..]));
        }
        let [sizes, kernel] = [data.dims(), filter].map(|dims| dims.get(2..).unwrap_or_default());
        padded_to(op, conv, sizes, kernel, &output_padding, output_shape.as_deref())
    })
}

/// The deconvolution whose result is `output_shape`, or else `sizes` times the stride.
fn padded_to(
    op: Op,
    conv: Conv,
    sizes: &[usize],
    kernel: &[usize],
    output_padding: &[usize],
    output_shape: Option<&[usize]>,
) -> Result<Conv> {
    let fits = output_shape.is_none_or(|shape| shape.len() == sizes.len())
        && [0, sizes.len()].contains(&output_padding.len());
    if !fits {
        return Err(op.invalid(format!(
            "output_shape and output_padding should have a value for each of {sizes:?}"
        )));
    }
    let (mut begin, mut end, mut extra) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, (&size, &taps)) in sizes.iter().zip(kernel).enumerate() {
        let at = |values: &[usize], default| values.get(axis).copied().unwrap_or(default);
        let (stride, added) = (at(&conv.window.stride, 1), at(output_padding, 0));
        let reach = taps.saturating_sub(1).saturating_mul(at(&conv.window.dilation, 1));
        let uncut = [reach, added, 1]
            .into_iter()
            .fold(size.saturating_sub(1).saturating_mul(stride), usize::saturating_add);
        let wanted = at(output_shape.unwrap_or_default(), size.saturating_mul(stride));
        let cut = uncut.saturating_sub(wanted);
        let before =
            if conv.window.padding == Padding::SameUpper { cut / 2 } else { cut.div_ceil(2) };
        begin.push(before);
        end.push(cut - before);
        extra.push(added.saturating_add(wanted.saturating_sub(uncut)));
    }
    Ok(conv.padding(Padding::Explicit(begin, end)).transposed(extra))
}

/// A pooling's attributes.
pub(super) struct SlidingPool {
    kind: PoolKind,
    kernel: Vec<usize>,
    window: Window,
    rounding: PoolRounding,
}

impl SlidingPool {
    pub(super) fn read(node: &mut Node<'_>, kind: PoolKind) -> Result<Self> {
        let rounding =
            if node.flag("ceil_mode")? { PoolRounding::CeilInside } else { PoolRounding::Floor };
        let kernel = node.required("kernel_shape", Node::sizes)?;
        Ok(SlidingPool { kind, kernel, window: window(node)?, rounding })
    }

    /// The operator for an input of these dimensions, and the size of its window.
    ///
    /// ONNX Runtime's division rounds toward zero, so a window that overhangs an axis by less than a
    /// stride still gives one result, and models rely on that for small images. It is cut to fit.
    pub(super) fn fitted(&self, dims: &[usize]) -> (Pool, Vec<usize>) {
        let (sizes, mut kernel) = (dims.get(2..).unwrap_or_default(), self.kernel.clone());
        let (begin, end) = self.window.pads(sizes, &kernel);
        for (axis, (taps, size)) in kernel.iter_mut().zip(sizes).enumerate() {
            let at = |values: &[usize], default| values.get(axis).copied().unwrap_or(default);
            let padded = size.saturating_add(at(&begin, 0)).saturating_add(at(&end, 0));
            let overhang = taps.saturating_sub(padded);
            if at(&self.window.dilation, 1) == 1
                && padded > 0
                && overhang < at(&self.window.stride, 1)
            {
                *taps -= overhang;
            }
        }
        let mut pool = Pool::new(self.kind, &kernel[..]).rounding(self.rounding);
        pool.window = self.window.clone();
        (pool, kernel)
    }
}

fn pool(node: &mut Node<'_>, kind: PoolKind) -> Result<Translation> {
    let pool = SlidingPool::read(node, kind)?;
    node.compute(move |[x], []| applied(pool.fitted(x.dims()).0, &[x]))
}

fn global_pool(node: &Node<'_>, kind: PoolKind) -> Result<Translation> {
    node.compute(move |[x], []| applied(Pool::global(kind), &[x]))
}

fn average_pool(node: &mut Node<'_>) -> Result<Translation> {
    average_kind(node).and_then(|kind| pool(node, kind))
}

pub(super) fn average_kind(node: &mut Node<'_>) -> Result<PoolKind> {
    let counts_padding = node.flag("count_include_pad")?;
    Ok(if counts_padding { PoolKind::AverageWithPadding } else { PoolKind::Average })
}

fn max_pool(node: &mut Node<'_>) -> Result<Translation> {
    let (op, column_major) = (node.op, node.flag("storage_order")?);
    let (pool, has_indices) = (SlidingPool::read(node, PoolKind::Max)?, node.outputs_read > 1);
    node.compute_all(2, move |[x], []| {
        let (mut pool, kernel) = pool.fitted(x.dims());
        pool.training = has_indices;
        let mut outputs = outputs(&pool, &[x])?;
        if let Some(winners) = outputs.get_mut(1) {
            *winners = flat_indices(op, &pool.window, &kernel, x.dims(), winners, column_major)?;
        }
        Ok(outputs)
    })
}

/// From each winner's position in its window to its position in the whole input, which has `dims`.
fn flat_indices(
    op: Op,
    window: &Window,
    kernel: &[usize],
    dims: &[usize],
    winners: &Tensor,
    column_major: bool,
) -> Result<Tensor> {
    let (pads, _) = window.pads(&dims[2..], kernel);
    // `first`, `first + step` and so on, along one axis, as distances in the input.
    let distances = |axis: usize, len: usize, first: i64, step: usize| {
        let inner = if column_major && axis >= 2 { &dims[2..axis] } else { &dims[axis + 1..] };
        let steps = counting(op, len, winners.device())?.mul(&scalar(step as i64)?)?;
        let indices = steps.add(&scalar(first)?)?;
        along_axis(
            &indices.mul(&scalar(inner.iter().product::<usize>() as i64)?)?,
            axis,
            dims.len(),
        )
    };
    let mut corners = distances(0, dims[0], 0, 1)?.add(&distances(1, dims[1], 0, 1)?)?;
    let mut taps = scalar(0i64)?.to(winners.device())?;
    for (index, &len) in kernel.iter().enumerate() {
        let at = |values: &[usize], default| values.get(index).copied().unwrap_or(default);
        let (axis, first) = (index + 2, -(at(&pads, 0) as i64));
        corners =
            corners.add(&distances(axis, winners.dims()[axis], first, at(&window.stride, 1))?)?;
        taps = taps.add(&distances(axis, len, 0, at(&window.dilation, 1))?)?;
    }
    taps.reshape([-1])?.apply(Gather::new(0), &[&winners.cast(DataType::I32)?])?.add(&corners)
}

fn lp(node: &mut Node<'_>) -> Result<PoolKind> {
    let power = node.long("p")?.unwrap_or(2);
    power.try_into().map(PoolKind::LpAbs).map_err(|_| node.refuse("p", &power))
}
