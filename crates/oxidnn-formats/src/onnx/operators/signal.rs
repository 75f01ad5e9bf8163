//! Fourier transforms, their windows, and the mel scale.

use super::{Node, Op, Table, Translation, along_axis, counting, reshaped, scalar, unsqueezed};
use oxidnn_ops::ops::{Concat, Eltwise, Formula, Fourier, Gather, Transform};
use oxidnn_ops::{DataType, Result, Tensor};
use std::f64::consts::TAU;

pub(super) const OPERATORS: Table = &[
    ("BlackmanWindow", |node| window(node, [0.42, -0.5, 0.08])),
    ("DFT", dft),
    ("HammingWindow", hamming),
    ("HannWindow", |node| window(node, [0.5, -0.5, 0.0])),
    ("MelWeightMatrix", mel_weights),
    ("STFT", short_time),
];

fn dft(node: &mut Node<'_>) -> Result<Translation> {
    let (op, is_inverse, is_one_sided) = (node.op, node.flag("inverse")?, node.flag("onesided")?);
    let default_axis = if node.opset < 20 { node.int("axis")?.unwrap_or(1) } else { -2 };
    node.compute(move |[x], [len, axis]| {
        let axis = op.axis(axis.map_or(Ok(default_axis), |own| op.int("axis", own))?, x.rank())?;
        if axis + 1 == x.rank() {
            return Err(op.invalid(format!("the last axis of {x:?} has the parts of each value")));
        }
        let own = x.dims()[axis];
        let own = if is_inverse && is_one_sided { 2 * own.saturating_sub(1) } else { own };
        let transform = Transform::new(len.map_or(Ok(own), |len| op.size("dft_length", len))?);
        let fourier = Fourier(transform.inverse(is_inverse).one_sided(is_one_sided));
        x.move_axis(axis as isize, -2)?.apply(fourier, &[])?.move_axis(-2, axis as isize)
    })
}

fn short_time(node: &mut Node<'_>) -> Result<Translation> {
    let (op, is_one_sided) = (node.op, node.long("onesided")? != Some(0));
    node.compute(move |[signal, step], [window, len]| {
        // PyTorch leaves out the last axis of a real signal.
        let signal = if signal.rank() == 2 { unsqueezed(signal, 2)? } else { signal.clone() };
        let &[_, total, _] = signal.dims() else {
            return Err(op.invalid(format!("{signal:?} should have three axes")));
        };
        let own = window.map_or(total, |window| window.desc().element_count());
        let (step, len) = (
            op.size("frame_step", step)?,
            len.map_or(Ok(own), |len| op.size("frame_length", len))?,
        );
        let Some(later) = total.checked_sub(len).and_then(|rest| rest.checked_div(step)) else {
            return Err(
                op.invalid(format!("{signal:?} has no frames of {len} with a step of {step}"))
            );
        };
        let starts = counting(op, later + 1, signal.device())?.mul(&scalar(step as i64)?)?;
        let samples = along_axis(&starts, 0, 2)?.add(&counting(op, len, signal.device())?)?;
        // Rounded products with the window can cancel, and a model that finds the phase divides by that 0.
        let mut frames = signal.cast(DataType::F64)?.apply(Gather::new(1), &[&samples])?;
        if let Some(window) = window {
            frames = frames.mul(&reshaped(&window.cast(DataType::F64)?, &[len, 1])?)?;
        }
        let bins = frames.apply(Fourier(Transform::new(len).one_sided(is_one_sided)), &[])?;
        above_real_axis(&bins)?.cast(signal.data_type())
    })
}

/// Adds far less than a rounding error to the imaginary parts, so that a negative real bin has the phase π.
/// PyTorch trains with that. But it exports `atan2` in a form that gives -π for an imaginary part of 0.
fn above_real_axis(bins: &Tensor) -> Result<Tensor> {
    let [real, imaginary] = [bins.slice(3, 0..1)?, bins.slice(3, 1..2)?];
    let lift = real.map(Eltwise::Abs)?.mul(&scalar(f64::EPSILON / 256.0)?)?;
    real.apply(Concat::new(3), &[&imaginary.add(&lift)?])
}

fn hamming(node: &mut Node<'_>) -> Result<Translation> {
    let defaults = if node.opset < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
    let [alpha, beta] = [("alpha", defaults[0]), ("beta", defaults[1])]
        .map(|(name, own)| Ok(node.float(name)?.map_or(own, f64::from)));
    window(node, [alpha?, -beta?, 0.0])
}

/// A sum of cosines of 0, 1 and 2 turns, with these factors.
fn window(node: &mut Node<'_>, factors: [f64; 3]) -> Result<Translation> {
    let (op, is_periodic) = (node.op, node.long("periodic")? != Some(0));
    let own = node.output_type("output_datatype")?.unwrap_or(DataType::F32);
    node.compute(move |[size], []| {
        let len = op.size("size", size)?;
        let steps = counting(op, len, size.device())?.cast(DataType::F64)?;
        let turn = TAU / (len as f64 - f64::from(!is_periodic));
        let wave = |turns: usize| {
            steps
                .mul(&scalar(turn * turns as f64)?)?
                .apply(Formula::Cos, &[])?
                .mul(&scalar(factors[turns])?)
        };
        wave(1)?.add(&wave(2)?)?.add(&scalar(factors[0])?)?.cast(own)
    })
}

/// The bin at which each triangle begins, and then those at which the last has its peak and ends.
fn mel_edges(op: Op, [bands, len, rate]: [usize; 3], hertz: [f64; 2]) -> Result<Vec<f64>> {
    let ([low, high], count) =
        (hertz.map(|own| (own / 700.0).ln_1p()), op.table_len(bands.saturating_add(2))?);
    let edge = |at: usize| 700.0 * (low + (high - low) * at as f64 / count as f64).exp_m1();
    Ok((0..count).map(|at| (edge(at) * (len as f64 + 1.0) / rate as f64).floor()).collect())
}

fn mel_weights(node: &mut Node<'_>) -> Result<Translation> {
    let (op, own) = (node.op, node.output_type("output_datatype")?.unwrap_or(DataType::F32));
    node.compute(move |[bands, len, rate, low, high], []| {
        let sizes = [
            op.size("num_mel_bins", bands)?,
            op.size("dft_length", len)?,
            op.size("sample_rate", rate)?,
        ];
        let hertz = [low.cast(DataType::F64)?.item()?, high.cast(DataType::F64)?.item()?];
        let (edges, dims) = (mel_edges(op, sizes, hertz)?, [sizes[1] / 2 + 1, sizes[0]]);
        let weight = |at: usize| match ((at / dims[1]) as f64, &edges[at % dims[1]..]) {
            (bin, &[_, peak, ..]) if bin == peak => 1.0,
            (bin, &[start, peak, ..]) if start < bin && bin < peak => {
                (bin - start) / (peak - start)
            }
            (bin, &[_, peak, end, ..]) if peak < bin && bin < end => (end - bin) / (end - peak),
            _ => 0.0,
        };
        let weights =
            Vec::from_iter((0..op.table_len(dims[0].saturating_mul(dims[1]))?).map(weight));
        Tensor::from_slice(&dims, &weights)?.to(bands.device())?.cast(own)
    })
}
