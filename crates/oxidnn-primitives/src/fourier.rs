//! The discrete Fourier transform.

use crate::cpu::TASK_ELEMENTS;
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, forward_methods,
};
use crate::{DataType, Error, Layout, MemoryDesc, Result, ensure};
use bytemuck::cast_slice_mut;
use num_complex::Complex64;
use rustfft::{FftDirection, FftPlannerScalar};

/// The tables of a longer transform would take gigabytes.
const MAX_LEN: usize = 1 << 22;

/// Which Fourier transform is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Transform {
    /// The length of the signal. The input is cut to fit, or filled with zeros.
    pub len: usize,
    /// It goes from the spectrum to the signal, and divides by the length.
    pub is_inverse: bool,
    /// The signal is real, and the spectrum has only its first `len / 2 + 1` bins.
    pub is_one_sided: bool,
}

impl Transform {
    /// From a signal of this length to its whole spectrum.
    pub fn new(len: usize) -> Self {
        Transform { len, is_inverse: false, is_one_sided: false }
    }

    /// Sets whether it goes from the spectrum to the signal.
    pub fn inverse(self, is_inverse: bool) -> Self {
        Transform { is_inverse, ..self }
    }

    /// Sets whether the spectrum lacks its redundant half.
    pub fn one_sided(self, is_one_sided: bool) -> Self {
        Transform { is_one_sided, ..self }
    }

    /// The last two dimensions of the result.
    fn result(self) -> [usize; 2] {
        match (self.is_one_sided, self.is_inverse) {
            (false, _) => [self.len, 2],
            (true, false) => [self.len / 2 + 1, 2],
            (true, true) => [self.len, 1],
        }
    }

    /// Sets `line` to the values of `src`, each of which has so many `parts`.
    fn load(self, src: &[f64], parts: usize, line: &mut [Complex64]) {
        line.fill(Complex64::ZERO);
        for (value, parts) in line.iter_mut().zip(src.chunks_exact(parts)) {
            *value = Complex64::new(parts[0], parts.get(1).copied().unwrap_or(0.0));
        }
        if self.is_one_sided && self.is_inverse {
            (self.len / 2 + 1..self.len).for_each(|bin| line[bin] = line[self.len - bin].conj());
        }
    }
}

/// Transforms the second last axis of floats, in `f64`. The last axis has a real part, and perhaps an imaginary one.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Fourier, Layout, MemoryDesc, Transform};
///
/// let (cpu, mut bins) = (Cpu::new()?, [0f32; 6]);
/// let src = MemoryDesc::new(&[4, 1], DataType::F32, Layout::RowMajor)?;
/// let plan = Fourier::new(Transform::new(4).one_sided(true), &src).plan_forward(&cpu)?;
/// plan.execute(&cpu, &[1f32, 2.0, 3.0, 4.0], &mut bins)?;
/// assert_eq!(bins, [10.0, 0.0, -2.0, 2.0, -2.0, 0.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fourier {
    transform: Transform,
    src: MemoryDesc,
}

impl Fourier {
    /// Transforms each line of `src`.
    pub fn new(transform: Transform, src: &MemoryDesc) -> Self {
        Fourier { transform, src: src.clone() }
    }
}

forward_methods!(Fourier:
    /// Writes the transform of `src` to `dst`.
    src
);

impl Describe for Fourier {
    const NAME: &'static str = "fourier transform";
    const IMPLEMENTATIONS: &'static [Implementation<Transform>] =
        &[Implementation { name: "fft", plan }];
    type Problem = Transform;

    fn describe(&self) -> Result<(Transform, Signature)> {
        let &Fourier {
            transform: transform @ Transform { len, is_inverse, is_one_sided },
            ref src,
        } = self;
        let (&[ref outer @ .., _, parts @ (1 | 2)], true) =
            (src.dims(), src.data_type().is_float())
        else {
            return Err(Error::invalid(
                Self::NAME,
                format!("{src} should be floats of [..., length, 1 or 2]"),
            ));
        };
        ensure!(
            (1..=MAX_LEN).contains(&len),
            Self::NAME,
            "the length {len} is not from 1 to {MAX_LEN}"
        );
        ensure!(
            !is_one_sided || is_inverse == (parts == 2),
            Self::NAME,
            "a one-sided transform is between a real signal and a complex spectrum, but got {src}"
        );
        let dst =
            MemoryDesc::new(&[outer, &transform.result()].concat(), src.data_type(), Layout::Any)?;
        Ok((transform, Signature::default().input("src", src).output("dst", &dst)))
    }
}

fn plan(&transform: &Transform, call: &Call) -> Result<Choice, Decline> {
    let (len, &[.., given, given_parts]) = (transform.len, call.inputs[0].dims()) else {
        unreachable!("it was checked")
    };
    let (direction, factor) = match transform.is_inverse {
        true => (FftDirection::Inverse, 1.0 / len as f64),
        false => (FftDirection::Forward, 1.0),
    };
    // The scalar planner gives the same bits on every CPU.
    let fft = FftPlannerScalar::new().plan_fft(len, direction);
    let ([count, parts], scratch_len) = (transform.result(), len + fft.get_inplace_scratch_len());
    let scratch_floats = scratch_len * size_of::<Complex64>() / size_of::<f32>();
    let kernel = move |mut args: Args<'_>| {
        let (src, dst, lines) =
            (args.input::<f64>(0), args.output::<f64>(0), TASK_ELEMENTS.div_ceil(4 * len));
        args.workers.for_each_chunk(dst, lines * count * parts, |task, dst, scratch| {
            let (line, scratch) = cast_slice_mut(&mut scratch[..scratch_floats]).split_at_mut(len);
            for (at, dst) in (task * lines..).zip(dst.chunks_exact_mut(count * parts)) {
                transform.load(
                    &src[at * given * given_parts..][..given * given_parts],
                    given_parts,
                    line,
                );
                fft.process_with_scratch(line, scratch);
                for (dst, value) in dst.chunks_exact_mut(parts).zip(&*line) {
                    dst.iter_mut()
                        .zip([value.re, value.im])
                        .for_each(|(dst, part)| *dst = part * factor);
                }
            }
        });
    };
    let wanted = |desc: &MemoryDesc| vec![desc.row_major().with_type(DataType::F64)];
    Ok(Choice::new(kernel, wanted(&call.inputs[0]), wanted(&call.outputs[0]))
        .thread_scratch(scratch_floats))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{self, Check, plain};
    use std::f64::consts::TAU;

    #[test]
    fn it_follows_the_definition_in_both_directions() {
        testing::for_all(30, (1..70usize, 1..70usize), |(given, len)| {
            let mut signal = testing::random(0, given, true);
            let check = Check::within(1e-10).input(0, &signal);
            signal.resize(len, 0.0);
            let bin = |k: usize| {
                let term = |(n, x): (usize, &f64)| {
                    Complex64::from_polar(*x, -TAU * (k * n) as f64 / len as f64)
                };
                signal.iter().enumerate().map(term).sum::<Complex64>()
            };
            let spectrum = Vec::from_iter((0..len).map(bin).flat_map(|own| [own.re, own.im]));
            let lines = |count, parts| plain(&[3, count, parts]).with_type(DataType::F64);
            check.gives(&Fourier::new(Transform::new(len), &lines(given, 1)), &[&spectrum]);

            let (back, bins) = (Transform::new(len).inverse(true).one_sided(true), len / 2 + 1);
            let check = Check::within(1e-10).input(0, &spectrum[..2 * bins]);
            check.gives(&Fourier::new(back, &lines(bins, 2)), &[&signal]);
        });
    }
}
