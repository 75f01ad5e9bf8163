//! Finishing a product's sums and storing them.

use super::epilogue::{Epilogue, OperandShape};
use super::microkernel::ZEROS;
use super::rescale::{Requantisation, Requantiser, Scaling};
use super::{Activation, Ahead, Fused, InRegisters, LongActivation};
use crate::cpu::Disjoint;
use crate::elementwise::Operand;
use crate::memory::Float;
use crate::plan::{Args, Inputs};
use crate::{BinaryOp, DataType, Isa, Request};
use half::bf16;
use oxidnn_simd::{F32, Simd, dispatch};
use std::ops::Range;
use std::slice;

/// The scales of sums that have none of their own.
static ONES: [f32; ZEROS.len()] = [1.0; _];

/// An epilogue with one execution's buffers.
pub(crate) struct Destination<'a> {
    epilogue: &'a Epilogue,
    inputs: Inputs<'a>,
    request: Request,
    /// The result, if it has four bytes an element. An `i32` is held as its bits.
    dst: Disjoint<'a, f32>,
    /// The result, if that is `u8` or `bf16`.
    dst_bytes: Disjoint<'a, u8>,
    len: usize,
    /// For a product of bytes: how many of the first steps a [`Scaling`] does, and the others, if they are one.
    rescaling: (usize, Option<Requantisation>),
}

impl Epilogue {
    /// Takes the output from `args`.
    pub(crate) fn destination<'a, 'b: 'a>(&'a self, args: &mut Args<'b>) -> Destination<'a> {
        let (dst, dst_bytes): (&mut [f32], &mut [u8]) = match self.result {
            DataType::U8 | DataType::Bf16 => (&mut [], args.output(0)),
            _ => (args.output(0), &mut []),
        };
        Destination {
            epilogue: self,
            inputs: args.inputs,
            request: args.request(0),
            len: dst.len().max(dst_bytes.len() / self.result.size()),
            dst: Disjoint::new(dst),
            dst_bytes: Disjoint::new(dst_bytes),
            rescaling: if self.factors.are_bytes() { self.rescaling() } else { (0, None) },
        }
    }

    /// Whether it has scales and shifts, and a [`Requantisation`] without a residual sum.
    pub(crate) fn only_requantises(&self) -> bool {
        matches!(self.rescaling(), (2, Some(rest)) if rest.residual.is_none())
    }

    /// Whether sums of bytes are stored as they are, or as floats after scales, shifts and an [`Activation`].
    pub(crate) fn only_widens(&self) -> bool {
        let rest = &self.fused()[self.rescaling().0..];
        self.result == DataType::I32
            || (self.result == DataType::F32 && Activation::of(rest).is_some())
    }

    fn rescaling(&self) -> (usize, Option<Requantisation>) {
        let first = self.first_operand();
        let is_per_channel = [0, 1].map(|at| self.shapes[first + at] == OperandShape::PerChannel);
        let count = Scaling::step_count(self.fused(), is_per_channel);
        let rest = Requantisation::of(&self.fused()[count..]).filter(|rest| {
            self.result == DataType::U8
                && (rest.residual.is_none() || self.shapes[first + count] == OperandShape::Bytes)
        });
        (count, rest)
    }
}

impl<'a> Destination<'a> {
    /// Writes the bare sums.
    pub(crate) fn plain(dst: &'a mut [f32]) -> Self {
        Destination {
            epilogue: &Epilogue::NOTHING,
            inputs: Inputs::default(),
            request: Request::Write,
            len: dst.len(),
            dst: Disjoint::new(dst),
            dst_bytes: Disjoint::new(&mut []),
            rescaling: (0, None),
        }
    }

    /// Adds the bare sums to `dst` if `adds`, and else writes them.
    pub(super) fn plain_adding(dst: &'a mut [f32], adds: bool) -> Self {
        let request = if adds { Request::Add } else { Request::Write };
        Destination { request, ..Destination::plain(dst) }
    }

    pub(crate) fn bias(&self) -> Option<&'a [f32]> {
        self.epilogue.bias.map(|input| self.inputs.get(input))
    }

    /// For one row, whose sums are then as a register tile leaves them.
    pub(crate) fn add_bias(&self, sums: &mut [f32], channels: Range<usize>) {
        if let Some(bias) = self.bias() {
            sums.iter_mut().zip(&bias[channels]).for_each(|(sum, bias)| *sum += bias);
        }
    }

    /// As [`Destination::full_operand`], for one of bytes.
    fn byte_operand(&self, input: usize) -> *const u8 {
        if self.request == Request::InPlace(input) {
            self.dst_bytes.pointer(0..self.len)
        } else {
            self.inputs.get(input)[..self.len].as_ptr()
        }
    }

    /// The start of an operand that lies as the result does, and is as long.
    fn full_operand(&self, input: usize) -> *const f32 {
        if self.request == Request::InPlace(input) {
            self.dst.pointer(0..self.len)
        } else {
            self.inputs.get(input)[..self.len].as_ptr()
        }
    }

    /// What follows the bias or the [`Scaling`], if a kernel can do all of it before its one store.
    pub(crate) fn in_registers(&self) -> Option<InRegisters> {
        let (epilogue, first_operand) =
            (self.epilogue, self.epilogue.first_operand() + self.rescaling.0);
        let (residual, rest) = match &epilogue.fused()[self.rescaling.0..] {
            _ if epilogue.result != DataType::F32 => return None,
            [] if self.request == Request::Add => {
                (Some(self.dst.pointer(0..self.len).cast_const()), &[][..])
            }
            _ if self.request == Request::Add => return None,
            [Fused::Binary(BinaryOp::Add), rest @ ..]
                if epilogue.is_full_operand(first_operand) =>
            {
                (Some(self.full_operand(first_operand)), rest)
            }
            steps => (None, steps),
        };
        Some(InRegisters { residual, activation: Activation::of(rest)? })
    }

    /// The long activation, if that is all that comes between the bias and a result in `f32`.
    pub(crate) fn long_activation(&self) -> Option<LongActivation> {
        let is_stored = self.epilogue.result == DataType::F32 && self.request != Request::Add;
        LongActivation::of(self.epilogue.fused()).filter(|_| is_stored)
    }

    /// Whether the result is the sums of bytes themselves.
    pub(crate) fn takes_integers(&self) -> bool {
        self.epilogue.result == DataType::I32
    }

    /// What does all that follows the sums of these channels, if one pass can. It is checked that the
    /// result has `len` bytes.
    #[inline]
    pub(crate) fn requantiser(
        &self,
        channels: &Range<usize>,
        len: usize,
    ) -> Option<Requantiser<'a>> {
        let (count, steps) = (self.rescaling.0, self.rescaling.1?);
        let residual =
            steps.residual.map(|_| self.byte_operand(self.epilogue.first_operand() + count));
        let dst = self.dst_bytes.pointer(0..len);
        Some(Requantiser {
            scaling: self.scaling(channels),
            steps,
            residual: residual.unwrap_or_default(),
            dst,
        })
    }

    #[inline]
    pub(crate) fn scaling(&self, channels: &Range<usize>) -> Scaling<'a> {
        let operand = |at: usize, default: &'a [f32]| match at < self.rescaling.0 {
            true => &self.inputs.get(self.epilogue.first_operand() + at)[channels.clone()],
            false => &default[..channels.len()],
        };
        let converts = self.epilogue.factors.has_integer_sums();
        Scaling { scales: operand(0, &ONES), shifts: operand(1, &ZEROS), converts }
    }

    /// The activation, if that is all that comes between the bias and a result in `bf16`.
    pub(crate) fn before_bf16(&self) -> Option<Activation> {
        Activation::of(self.epilogue.fused()).filter(|_| self.epilogue.result == DataType::Bf16)
    }

    /// The start and the length of a result of floats, to prefetch.
    pub(crate) fn floats(&self) -> (*const f32, usize) {
        (self.dst.pointer(0..0), if self.epilogue.result.size() == 4 { self.len } else { 0 })
    }

    /// The start of the result and the size of an element, to prefetch.
    pub(crate) fn memory(&self) -> (*const u8, usize) {
        match self.epilogue.result.size() {
            4 => (self.dst.pointer(0..0).cast(), 4),
            size => (self.dst_bytes.pointer(0..0), size),
        }
    }

    /// Some elements of the result, which may pass its end.
    pub(crate) fn ahead(&self, range: Range<usize>) -> Ahead {
        let (start, size) = self.memory();
        Ahead::range(start, range.start * size..range.end * size)
    }

    /// As [`Destination::start_for`], for a result in `bf16`.
    #[inline]
    pub(crate) fn bf16_start_for(&self, offsets: &[usize], columns: usize) -> *mut bf16 {
        self.dst_bytes.pointer(0..end_of(offsets, columns) * size_of::<bf16>()).cast()
    }

    /// The start of the result, after checking that it holds `columns` values at each offset.
    #[inline]
    pub(crate) fn start_for(&self, offsets: &[usize], columns: usize) -> *mut f32 {
        self.dst.pointer(0..end_of(offsets, columns))
    }

    /// Applies the post-ops to `sums`, which has one row for each offset, and stores those rows.
    ///
    /// # Safety
    /// Nothing else may access those parts of the result.
    pub(crate) unsafe fn deliver(
        &self,
        isa: Isa,
        sums: &mut [f32],
        offsets: &[usize],
        channels: Range<usize>,
    ) {
        let (mut width, columns) = (sums.len() / offsets.len(), channels.len());
        let are_bytes = self.epilogue.factors.are_bytes();
        // SAFETY: the caller's promise is passed on.
        if are_bytes && unsafe { self.rescale(isa, sums, offsets, &channels) } {
            return;
        }
        // Rows that are mostly filler are closed up, so that the post-ops fill their vectors.
        if 2 * columns <= width && !self.epilogue.fused().is_empty() {
            for row in 1..offsets.len() {
                for column in 0..columns {
                    sums[row * columns + column] = sums[row * width + column];
                }
            }
            width = columns;
        }
        let sums = &mut sums[..offsets.len() * width];
        let is_one_run = columns == width
            && self.epilogue.result == DataType::F32
            && self.request != Request::Add
            && offsets.windows(2).all(|pair| pair[0] + columns == pair[1]);
        let last = self.epilogue.fused().len().saturating_sub(1);
        for (index, (step, input)) in self.epilogue.steps().enumerate().skip(self.rescaling.0) {
            let op = match step {
                Fused::Binary(op) => op,
                // Its arithmetic then hides the stores' latency.
                Fused::Unary(function) if is_one_run && index == last => {
                    // SAFETY: the caller promises that these rows are ours, and they have no gaps.
                    let dst = unsafe { self.dst.slice(offsets[0]..offsets[0] + sums.len()) };
                    return function.map(isa, Operand::Values(sums), dst);
                }
                Fused::Unary(function) => {
                    function.apply(isa, sums);
                    continue;
                }
            };
            dispatch!(
                isa,
                |simd| for (row, &offset) in sums.chunks_exact_mut(width).zip(offsets) {
                    assert!(offset + columns <= self.len);
                    let operand = match self.epilogue.shapes[input] {
                        OperandShape::Bytes => {
                            // SAFETY: it is as long as the result, and if it is the result, this part is ours.
                            let bytes = unsafe {
                                slice::from_raw_parts(self.byte_operand(input).add(offset), columns)
                            };
                            combine_bytes(simd, op, &mut row[..columns], bytes);
                            continue;
                        }
                        OperandShape::Scalar => self.inputs.get(input),
                        OperandShape::PerChannel => &self.inputs.get(input)[channels.clone()],
                        // SAFETY: it is as long as the result, and if it is the result, this part is ours.
                        OperandShape::Full => unsafe {
                            slice::from_raw_parts(self.full_operand(input).add(offset), columns)
                        },
                    };
                    combine(simd, op, &mut row[..columns], operand);
                }
            );
        }
        if self.epilogue.result == DataType::U8 {
            return dispatch!(
                isa,
                |simd| for (row, &offset) in sums.chunks_exact(width).zip(offsets) {
                    // SAFETY: the caller promises that this part is ours.
                    store_bytes(simd, row, unsafe {
                        self.dst_bytes.slice(offset..offset + columns)
                    });
                }
            );
        }
        if self.epilogue.result == DataType::Bf16 {
            let dst = self.bf16_start_for(offsets, columns);
            // SAFETY: the bounds were checked, and the caller promises that these parts are ours.
            return dispatch!(isa, |simd| unsafe {
                store_bf16(simd, sums, offsets, (dst, columns))
            });
        }
        let (dst, add) = (self.start_for(offsets, columns), self.request == Request::Add);
        // SAFETY: `start_for` checked the bounds, and the caller promises that these parts are ours.
        dispatch!(isa, |simd| unsafe { store(simd, sums, offsets, (dst, columns), add) });
    }

    /// Turns sums of bytes into the result's type or into floats, and does the steps that one pass
    /// can. Gives whether that has stored them too.
    ///
    /// # Safety
    /// As for [`Destination::deliver`].
    unsafe fn rescale(
        &self,
        isa: Isa,
        sums: &mut [f32],
        offsets: &[usize],
        channels: &Range<usize>,
    ) -> bool {
        let (width, columns) = (sums.len() / offsets.len(), channels.len());
        if self.takes_integers() {
            if !self.epilogue.factors.has_integer_sums() {
                sums.iter_mut().for_each(|sum| *sum = f32::from_bits(*sum as i32 as u32));
            }
            return false;
        }
        let Some(requantiser) = self.requantiser(channels, end_of(offsets, columns)) else {
            let scaling = self.scaling(channels);
            dispatch!(isa, |simd| scaling.replace(simd, sums, width));
            return false;
        };
        // SAFETY: the bounds were checked, which are the residual's too, and these parts are ours.
        dispatch!(isa, |simd| unsafe { requantiser.store_rows(simd, sums, offsets) });
        true
    }
}

#[inline]
pub(super) fn end_of(offsets: &[usize], columns: usize) -> usize {
    offsets.iter().fold(0, |end, offset| end.max(offset + columns))
}

#[inline(always)]
fn store_bytes<S: Simd>(simd: S, values: &[f32], dst: &mut [u8]) {
    for (bytes, values) in dst.chunks_mut(S::LANES).zip(values.chunks(S::LANES)) {
        simd.load_partial(values).store_bytes(bytes);
    }
}

#[inline(always)]
fn combine_bytes<S: Simd>(simd: S, op: BinaryOp, values: &mut [f32], operand: &[u8]) {
    for (lanes, bytes) in values.chunks_mut(S::LANES).zip(operand.chunks(S::LANES)) {
        op.vector(simd.load_partial(lanes), F32::load_bytes(simd, bytes)).store_partial(lanes);
    }
}

/// Writes the first `columns` of each row of `sums` to its offset from `dst`, or with `add` adds them.
///
/// # Safety
/// Those parts of `dst` must be accessible, and to nothing else.
#[inline(always)]
unsafe fn store<S: Simd>(
    simd: S,
    sums: &[f32],
    offsets: &[usize],
    (dst, columns): (*mut f32, usize),
    add: bool,
) {
    let rows = sums.chunks_exact(sums.len() / offsets.len()).zip(offsets);
    let rows = rows.map(|(row, &offset)| {
        // SAFETY: the caller vouches for `dst`.
        (row, unsafe { slice::from_raw_parts_mut(dst.add(offset), columns) })
    });
    // Short rows get loops of their own.
    if !add && columns == S::LANES {
        for (values, dst) in rows {
            simd.load(values).store(dst);
        }
    } else if !add && columns == 1 {
        for (values, dst) in rows {
            dst[0] = values[0];
        }
    } else {
        for (values, dst) in rows {
            let (whole, rest) = dst.split_at_mut(columns / S::LANES * S::LANES);
            for (lanes, values) in
                whole.chunks_exact_mut(S::LANES).zip(values.chunks_exact(S::LANES))
            {
                if add { simd.load(lanes) + simd.load(values) } else { simd.load(values) }
                    .store(lanes);
            }
            if !rest.is_empty() {
                let last = simd.load_partial(&values[whole.len()..]);
                if add { simd.load_partial(rest) + last } else { last }.store_partial(rest);
            }
        }
    }
}

/// # Safety
/// As for [`store`].
#[inline(always)]
unsafe fn store_bf16<S: Simd>(
    simd: S,
    sums: &[f32],
    offsets: &[usize],
    (dst, columns): (*mut bf16, usize),
) {
    for (row, &offset) in sums.chunks_exact(sums.len() / offsets.len()).zip(offsets) {
        for (index, lanes) in row[..columns].chunks(S::LANES).enumerate() {
            // SAFETY: the caller vouches for `dst`.
            unsafe {
                bf16::write(f32::load(simd, lanes), dst.add(offset + index * S::LANES), lanes.len())
            };
        }
    }
}

/// Combines each value with its own element of `operand`, or with the only one.
#[inline(always)]
fn combine<S: Simd>(simd: S, op: BinaryOp, values: &mut [f32], operand: &[f32]) {
    // The commonest steps get loops of their own.
    if operand.len() == values.len() && op == BinaryOp::Add {
        return values.iter_mut().zip(operand).for_each(|(value, other)| *value += other);
    } else if operand.len() == values.len() && op == BinaryOp::Mul {
        return values.iter_mut().zip(operand).for_each(|(value, other)| *value *= other);
    }
    for (index, lanes) in values.chunks_mut(S::LANES).enumerate() {
        let operand = if let [only] = operand {
            simd.splat(*only)
        } else {
            simd.load_partial(&operand[index * S::LANES..])
        };
        op.vector(simd.load_partial(lanes), operand).store_partial(lanes);
    }
}
