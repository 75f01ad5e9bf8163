//! Operators that shrink or enlarge the spatial axes.

use super::{Attributes, Function, Inputs, function, unary};
use oxidnn_ops::ops::{
    Concat, Conv, Coordinates, Interpolation, NearestRounding, Padding, Pool, PoolKind,
    PoolRounding, Resize, Sum,
};
use oxidnn_ops::{Result, Tensor};
use oxidnn_primitives::ensure;

#[derive(Clone, Copy, PartialEq)]
enum Convention {
    Valid,
    Full,
    Same,
}

fn pool_kind(attributes: &mut Attributes, convention: Convention) -> Result<PoolKind> {
    // What `same` adds is an overhang, which is never counted.
    let counts_padding =
        attributes.or("count_include_pad", true)? && convention != Convention::Same;
    let average = if counts_padding { PoolKind::AverageWithPadding } else { PoolKind::Average };
    let power = attributes.or("p_value", 0usize)?;
    let norm = PoolKind::Lp(power as u32);
    let kinds = [("max", PoolKind::Max), ("avg", average), ("sum", PoolKind::Sum), ("lp", norm)];
    let kind = attributes.choice("pool_type", &kinds)?.unwrap_or(PoolKind::Max);
    ensure!(
        kind != norm || (1..=3).contains(&power),
        attributes.op,
        "lp needs a p_value of 1, 2 or 3"
    );
    Ok(kind)
}

pub(super) fn pooling(attributes: &mut Attributes) -> Result<Function> {
    use Convention::*;
    let conventions = [("valid", Valid), ("full", Full), ("same", Same)];
    let convention = attributes.choice("pooling_convention", &conventions)?.unwrap_or(Valid);
    let (kind, is_global) =
        (pool_kind(attributes, convention)?, attributes.or("global_pool", false)?);
    let layouts =
        ["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"].map(|name| (name, name.ends_with('C')));
    let channels = if attributes.choice("layout", &layouts)? == Some(true) { -1 } else { 1 };
    let mut per_axis = |key| attributes.or(key, Vec::<usize>::new());
    let (kernel, stride, pad) = (per_axis("kernel")?, per_axis("stride")?, per_axis("pad")?);
    let is_same = convention == Same && !is_global;
    ensure!(
        !is_same || (kernel.len() == 1 && pad.iter().all(|&pad| pad == 0)),
        attributes.op,
        "same takes one axis without padding, not kernel = {kernel:?} and pad = {pad:?}"
    );
    let sliding = Pool::new(kind, kernel.clone())
        .stride(stride.clone())
        .padding(Padding::Explicit(pad.clone(), pad))
        .rounding(if convention == Full { PoolRounding::Ceil } else { PoolRounding::Floor });
    let pool = if is_global { Pool::global(kind) } else { sliding };
    function(move |inputs| {
        let (data, mut pool) = (inputs.counted(1)?[0].move_axis(channels, 1)?, pool.clone());
        if is_same {
            let window = pool.clone().padding(Padding::SameUpper).window;
            let (begin, end) = window.pads(&data.dims()[2..], &kernel);
            pool = pool.padding(Padding::Explicit(vec![0], vec![begin.iter().chain(&end).sum()]));
        }
        data.apply(pool, &[])?.move_axis(1, channels)
    })
}

pub(super) fn adaptive_average(attributes: &mut Attributes) -> Result<Function> {
    let size: Vec<usize> = attributes.or("output_size", Vec::new())?;
    let size = match size[..] {
        [] => vec![1, 1],
        [both] => vec![both, both],
        _ => size,
    };
    unary(Pool::adaptive(PoolKind::Average, size))
}

pub(super) fn bilinear_resize(attributes: &mut Attributes) -> Result<Function> {
    let is_like = attributes.choice("mode", &[("size", false), ("like", true)])? == Some(true);
    let sizes: [usize; 2] = [attributes.or("height", 1)?, attributes.or("width", 1)?];
    let scales = [attributes.optional::<f32>("scale_height")?, attributes.optional("scale_width")?];
    let coordinates = match attributes.or("align_corners", true)? {
        true => Coordinates::AlignCorners,
        false => Coordinates::HalfPixel,
    };
    function(move |inputs| {
        let images = inputs.counted(1 + usize::from(is_like))?;
        let are_images = images.iter().all(|image| image.rank() == 4);
        ensure!(are_images, inputs.op, "{images:?} should have four axes");
        let size = [0, 1].map(|side| match scales[side] {
            _ if is_like => images[1].dims()[2 + side],
            Some(scale) => (scale * images[0].dims()[2 + side] as f32) as usize,
            None => sizes[side],
        });
        images[0].apply(Resize::new(size, Interpolation::Linear).coordinates(coordinates), &[])
    })
}

pub(super) fn up_sampling(attributes: &mut Attributes) -> Result<Function> {
    let scale: usize = attributes.required("scale")?;
    ensure!(
        (1..=i32::MAX as usize).contains(&scale),
        attributes.op,
        "the scale {scale} is out of range"
    );
    let (num_args, filters) = (attributes.optional("num_args")?, attributes.or("num_filter", 0)?);
    let adds = attributes.choice("multi_input_mode", &[("concat", false), ("sum", true)])?;
    if attributes.required_choice("sample_type", &[("nearest", false), ("bilinear", true)])? {
        return function(move |inputs| deconvolve(inputs, scale, filters));
    }
    function(move |inputs| {
        let (first, others) = inputs.variadic(num_args)?;
        let size =
            Vec::from_iter(first.dims().iter().skip(2).map(|size| size.saturating_mul(scale)));
        let first = repeat(inputs, first, &size)?;
        let others = others.iter().map(|other| repeat(inputs, other, &size));
        let others: Vec<Tensor> = others.collect::<Result<_>>()?;
        match (&Vec::from_iter(&others)[..], adds) {
            ([], _) => Ok(first),
            (others, Some(true)) => first.apply(Sum::new(), others),
            (others, _) => first.apply(Concat::new(1), others),
        }
    })
}

/// Repeats each element by the whole factor that reaches `size`.
fn repeat(inputs: &Inputs<'_>, image: &Tensor, size: &[usize]) -> Result<Tensor> {
    let divides = |(own, wanted): (&usize, &usize)| wanted.is_multiple_of(*own);
    let fits = image.rank() == 4 && image.dims()[2..].iter().zip(size).all(divides);
    ensure!(fits, inputs.op, "{image:?} should be images whose size divides {size:?}");
    let nearest = Resize::new(size, Interpolation::Nearest(NearestRounding::Floor));
    image.apply(nearest.coordinates(Coordinates::Asymmetric), &[])
}

/// MXNet's bilinear upsampling, which is so only if the weights are.
fn deconvolve(inputs: &Inputs<'_>, scale: usize, filters: usize) -> Result<Tensor> {
    let ([data, weights], kernel) = (inputs.exactly()?, 2 * scale - scale % 2);
    let dims = [filters, 1, kernel, kernel];
    ensure!(weights.dims() == dims, inputs.op, "the weights {weights:?} should be {dims:?}");
    let conv =
        Conv::new().transposed([]).groups(filters).stride([scale; 2]).padding([scale / 2; 2]);
    data.apply(conv, &[weights])
}
