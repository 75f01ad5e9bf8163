//! One row times packed weights. Memory bounds it.
//!
//! Each sum has the same order as in a register tile, and so the same bits. But several panels are read
//! at once. The hardware then prefetches each as a stream of its own, which was a seventh faster on Zen 5.

use super::{Epilogue, Factors, MAX_PANEL_WIDTH, WORD, WordLayout, Words, even_part, panel_width};
use crate::cpu::TASK_ELEMENTS;
use crate::plan::{Args, Call, Choice};
use crate::{DataType, Isa, MemoryDesc};
use bytemuck::cast_slice;
use oxidnn_simd::{Dot, F32, Simd, dispatch, dispatch_bf16, dispatch_dot};

/// The most panels that are read at once.
pub(crate) const STREAMS: usize = 4;

/// The forms of the kernel, one for each kind of [`Factors`].
const FLOATS: u8 = 0;
const F16_WEIGHTS: u8 = 1;
const BF16_WEIGHTS: u8 = 2;
const BF16: u8 = 3;
const BYTES: u8 = 4;

/// A row of words, and a task's panels of this width.
pub(crate) struct RowProduct<'a> {
    pub(crate) row: &'a [f32],
    pub(crate) panels: &'a [u8],
    pub(crate) width: usize,
    pub(crate) zero_point: u8,
}

impl Epilogue {
    /// The choice of a kernel for a source that is one row of `depth` terms, and weights that are packed in panels.
    pub(crate) fn choice_for_one_row(
        &self,
        call: &Call,
        descs: [MemoryDesc; 3],
        [depth, columns]: [usize; 2],
    ) -> Choice {
        let (factors, width) = (self.factors, panel_width(call.isa, columns));
        let (panels, panel_bytes) =
            (columns.div_ceil(width), descs[1].size_in_bytes() / columns.div_ceil(width));
        let threads = call.threads.min((panels * panel_bytes / WORD).div_ceil(TASK_ELEMENTS));
        let tasks = panels.div_ceil(STREAMS).next_multiple_of(threads).min(panels);
        let (epilogue, layout) =
            (self.clone(), WordLayout { terms: depth, ..WordLayout::default() });
        let scratch = layout.scratch(&epilogue, &descs[0], &descs[1]);
        let kernel = move |mut args: Args<'_>| {
            let (isa, words) = (args.isa, layout.words(&epilogue, &mut args));
            let &Words { src: row, weights, ref zero_points, .. } = match &words {
                Ok(words) => words,
                Err(error) => return args.fail(error.clone()),
            };
            let weights = if weights.is_empty() { args.input(1) } else { cast_slice(weights) };
            let zero_point = zero_points.as_ref().map_or(0, |own| own.of_src);
            let destination = epilogue.destination(&mut args);
            args.workers.for_each(tasks, |task, _| {
                let block = even_part(columns, width, tasks, task);
                let sums =
                    &mut [0.0; STREAMS * MAX_PANEL_WIDTH][..block.len().next_multiple_of(width)];
                let panels = &weights[block.start / width * panel_bytes..]
                    [..sums.len() / width * panel_bytes];
                RowProduct { row, panels, width, zero_point }.add_to(isa, factors, sums);
                destination.add_bias(sums, block.clone());
                if let Some(zero_points) = zero_points {
                    zero_points.correct_row(isa, [cast_slice(row)].into_iter(), &block, sums);
                }
                // SAFETY: tasks differ in their columns, and each runs once.
                unsafe { destination.deliver(isa, sums, &[block.start], block) };
            });
        };
        self.choice(kernel, call, descs).shared_scratch(scratch)
    }
}

impl RowProduct<'_> {
    /// Adds the products to `sums`, which has up to [`STREAMS`] whole panels.
    pub(crate) fn add_to(&self, isa: Isa, factors: Factors, sums: &mut [f32]) {
        match factors {
            Factors::Narrow(DataType::F16) => {
                dispatch!(isa, |simd| self.select_shape::<_, F16_WEIGHTS>(simd, sums))
            }
            Factors::Narrow(_) => {
                dispatch!(isa, |simd| self.select_shape::<_, BF16_WEIGHTS>(simd, sums))
            }
            Factors::Bf16 => dispatch_bf16!(isa, |dot| self.select_shape::<_, BF16>(dot, sums)),
            Factors::Bytes(_) => {
                // See `add_products`.
                let surplus = i32::from(self.zero_point) - i32::from(isa.byte_offset());
                sums.fill(f32::from_bits(
                    surplus.wrapping_mul((WORD * self.row.len()) as i32) as u32
                ));
                dispatch_dot!(isa, |dot| self.select_shape::<_, BYTES>(dot, sums));
            }
            _ => dispatch!(isa, |simd| self.select_shape::<_, FLOATS>(simd, sums)),
        }
    }

    #[inline(always)]
    fn select_shape<D: Dot, const FORM: u8>(&self, dot: D, sums: &mut [f32]) {
        macro_rules! by_panels {
            ($vectors:literal) => {
                match sums.len() / self.width {
                    1 => self.add_products::<D, FORM, 1, $vectors>(dot, self.panels, sums),
                    2 => self.add_products::<D, FORM, 2, $vectors>(dot, self.panels, sums),
                    3 => self.add_products::<D, FORM, 3, $vectors>(dot, self.panels, sums),
                    _ => self.add_products::<D, FORM, STREAMS, $vectors>(dot, self.panels, sums),
                }
            };
        }
        let (vectors, count) = (self.width / D::Simd::LANES, sums.len() / self.width);
        if const { FORM == BF16 && !D::HAS_BF16 } {
            unreachable!("it was planned for another set");
        } else if vectors == D::Simd::REGISTERS / 8 {
            if const { D::Simd::REGISTERS >= 32 } { by_panels!(4) } else { by_panels!(2) }
        } else {
            // Panels of other widths are few.
            for (panel, sums) in
                self.panels.chunks(self.panels.len() / count).zip(sums.chunks_mut(self.width))
            {
                match vectors {
                    1 => self.add_products::<D, FORM, 1, 1>(dot, panel, sums),
                    2 => self.add_products::<D, FORM, 1, 2>(dot, panel, sums),
                    _ => self.add_products::<D, FORM, 1, 3>(dot, panel, sums),
                }
            }
        }
    }

    /// Adds the row's products with `P` panels of `V` vectors to `sums`.
    ///
    /// With bytes it also adds the zero point times each weight's complement, `−w − 1`. That takes
    /// the zero point out of the sum, and once too often for each term.
    #[inline(always)]
    fn add_products<D: Dot, const FORM: u8, const P: usize, const V: usize>(
        &self,
        dot: D,
        panels: &[u8],
        sums: &mut [f32],
    ) {
        let (row, simd, lanes) = (self.row, dot.simd(), D::Simd::LANES);
        let (width, zero_point) =
            (V * lanes, simd.splat(f32::from_ne_bytes([self.zero_point; WORD])));
        let size = if matches!(FORM, F16_WEIGHTS | BF16_WEIGHTS) { 2 } else { WORD };
        assert!(sums.len() == P * width && panels.len() == sums.len() * row.len() * size);
        let mut totals = [[simd.splat(0.0); V]; P];
        for (total, lanes) in totals.as_flattened_mut().iter_mut().zip(sums.chunks_exact(lanes)) {
            *total = simd.load(lanes);
        }
        for (step, &value) in row.iter().enumerate() {
            let value = simd.splat(value);
            for (panel, totals) in totals.iter_mut().enumerate() {
                for (vector, total) in totals.iter_mut().enumerate() {
                    let offset = (panel * row.len() + step) * width + vector * lanes;
                    // SAFETY: the assertion shows that each panel has `width` values for each step. They are aligned for their type.
                    let weights = unsafe {
                        let from = panels.as_ptr().add(offset * size);
                        match FORM {
                            F16_WEIGHTS => F32::read_f16(simd, from.cast()),
                            BF16_WEIGHTS => F32::read_bf16(simd, from.cast()),
                            _ => simd.read(from.cast()),
                        }
                    };
                    *total = match FORM {
                        BYTES => dot.add_bytes(
                            dot.add_bytes(*total, value, weights),
                            zero_point,
                            weights.flip_bits(u32::MAX),
                        ),
                        BF16 => dot.add_bf16(*total, value, weights),
                        _ => value.mul_add(weights, *total),
                    };
                }
            }
        }
        for (total, lanes) in totals.as_flattened().iter().zip(sums.chunks_exact_mut(lanes)) {
            total.store(lanes);
        }
    }
}
