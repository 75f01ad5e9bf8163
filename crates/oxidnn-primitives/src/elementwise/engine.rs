//! The loop nest behind every elementwise primitive.
//!
//! The result is dense, and is computed a tile at a time. A [`Formula`] sees each operand as a
//! contiguous run or a repeated scalar, where it lies if possible. An operand whose runs are short
//! is spread out in a buffer, and one of a narrow type is widened there.

use super::BinaryOp;
use super::lanes::Operand;
use super::walk::Walk;
use crate::copy::{Conversion, convert};
use crate::cpu::{TASK_ELEMENTS, Workers};
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice};
use crate::{DataType, Isa, MemoryDesc, Request};
use bytemuck::{cast_slice, cast_slice_mut};
use oxidnn_simd::{MAX_LANES, Simd, dispatch};
use std::cmp::Reverse;
use std::ops::Range;

/// The most elements in a tile that passes through buffers, which then stay in the first cache.
const TILE: usize = 2048;
/// Up to this length, spreading runs out costs less than making each a tile of its own.
const SHORT_RUN: usize = 512;
/// Leaves room for a whole vector at the tile's end.
const BUFFER: usize = TILE + MAX_LANES;
/// The most operands that a formula may ask for at once.
const SLOTS: usize = 3;

/// Computes one tile of the result. After [`Operand::Dst`] it must not ask for that operand again.
pub(crate) trait Formula: Fn(Isa, &mut Operands<'_>, &mut [f32]) + Send + Sync {}

impl<F: Fn(Isa, &mut Operands<'_>, &mut [f32]) + Send + Sync> Formula for F {}

/// A planned pass over a dense result and the operands that broadcast to it.
pub(crate) struct Engine {
    /// The operands as the engine wants them.
    pub(crate) inputs: Vec<MemoryDesc>,
    walks: Vec<Walk>,
    /// The most elements in a tile, if any operand passes through a buffer.
    buffered_tile: Option<usize>,
    /// No tile crosses a multiple of this.
    boundary: usize,
}

/// Where a pass leaves its result.
pub(crate) struct Target<'a> {
    pub(crate) bytes: &'a mut [u8],
    pub(crate) data_type: DataType,
    /// One that [`Engine::honours`].
    pub(crate) request: Request,
}

/// The order of axes for a result: that of `dst` if it has one, and else of the largest operand.
pub(crate) fn result_order(operands: &[MemoryDesc], dst: &MemoryDesc) -> Dims {
    let stored = |desc: &&MemoryDesc| Reverse(desc.span().min(desc.element_count()));
    let leader = operands.iter().min_by_key(stored).filter(|_| dst.is_any()).unwrap_or(dst);
    let view = leader.compact().broadcast_to(dst.dims()).ok().flatten();
    view.expect("each operand broadcasts to the result").axis_order()
}

/// `desc` made dense, with its axes in the order of a result that may have more of them.
pub(crate) fn dense_in(desc: &MemoryDesc, order: &[usize]) -> MemoryDesc {
    let missing = order.len() - desc.rank();
    desc.in_order(&order.iter().filter_map(|axis| axis.checked_sub(missing)).collect::<Dims>())
}

impl Engine {
    /// The values of scratch that each thread needs.
    pub(crate) const THREAD_SCRATCH: usize = (SLOTS + 1) * BUFFER;

    /// Plans for a result of `dims` whose axes lie in `order`.
    pub(crate) fn new(operands: &[MemoryDesc], dims: &[usize], order: &[usize]) -> Engine {
        let usable = |desc: MemoryDesc| {
            let walk = Walk::new(&desc, dims, order)?;
            let is_f32 = desc.data_type() == DataType::F32;
            (walk.is_contiguous() || (is_f32 && walk.run().stride <= 1)).then_some((desc, walk))
        };
        let nearest_usable = |given: &MemoryDesc| {
            let dense = dense_in(given, order);
            let mut candidates = [given.clone(), dense.clone(), dense.f32()].into_iter();
            candidates.find_map(usable).expect("dense f32 is usable")
        };
        let (inputs, walks): (Vec<_>, Vec<_>) = operands.iter().map(nearest_usable).unzip();

        // Runs are products of the innermost dimensions, so the shortest divides the others.
        let len = dims.iter().product();
        let run = walks.iter().map(|walk| walk.run().count).min().unwrap_or(len);
        let (buffered_tile, boundary) = if run <= SHORT_RUN && run < len {
            // With whole runs each tile spreads out alike, and with whole vectors it stays aligned.
            let aligned =
                (1..=TILE / run).map(|runs| runs * run).rfind(|tile| tile % MAX_LANES == 0);
            (Some(aligned.unwrap_or(TILE / run * run)), len)
        } else {
            (inputs.iter().any(|desc| desc.data_type() != DataType::F32).then_some(TILE), run)
        };
        Engine { inputs, walks, buffered_tile, boundary }
    }

    /// The implementation of a primitive whose only output is `formula` of its inputs. It is
    /// computed in place only over the first `early_operands`, which the formula reads before it writes.
    pub(crate) fn choice(
        call: &Call,
        early_operands: usize,
        formula: impl Formula + 'static,
    ) -> Choice {
        let order = result_order(&call.inputs, &call.outputs[0]);
        let dst = call.outputs[0].in_order(&order);
        let engine = Engine::new(&call.inputs, dst.dims(), &order);
        let (inputs, data_type) = (engine.inputs.clone(), dst.data_type());
        let kernel = move |mut args: Args<'_>| {
            let target = Target { bytes: args.output(0), data_type, request: args.request(0) };
            let inputs = args.inputs;
            engine.run(args.isa, &mut args.workers, &|index| inputs.get(index), target, &formula);
        };
        let choice = Choice::new(kernel, inputs, vec![dst]).thread_scratch(Self::THREAD_SCRATCH);
        match Engine::honours(call.requests[0], data_type, early_operands) {
            true => choice.honours_request(0),
            false => choice,
        }
    }

    /// Whether a pass can carry out `request` for a result of this type.
    pub(crate) fn honours(request: Request, data_type: DataType, early_operands: usize) -> bool {
        match request {
            Request::InPlace(operand) => operand < early_operands,
            Request::Add => data_type == DataType::F32,
            Request::Write | Request::Null => true,
        }
    }

    /// Runs one pass. `input` gives each operand's bytes.
    pub(crate) fn run<'a>(
        &self,
        isa: Isa,
        workers: &mut Workers<'_>,
        input: &(dyn Fn(usize) -> &'a [u8] + Sync),
        target: Target<'_>,
        formula: &dyn Formula,
    ) {
        let Target { bytes, data_type, request } = target;
        let is_direct = data_type == DataType::F32 && request != Request::Add;
        let tile = self.buffered_tile.unwrap_or(if is_direct { TASK_ELEMENTS } else { TILE });
        let (task_len, size) = (TASK_ELEMENTS / tile * tile, data_type.size());

        workers.for_each_chunk(bytes, task_len * size, |task, mut rest, scratch| {
            let (results, buffers) = scratch.split_at_mut(BUFFER);
            let (input, mut start) = (&|index| input(index), task * task_len);
            let mut operands = Operands {
                engine: self,
                isa,
                input,
                request,
                positions: 0..0,
                buffers,
                contents: [None; SLOTS],
            };
            while !rest.is_empty() {
                let len = tile.min(rest.len() / size).min(self.boundary - start % self.boundary);
                let dst = rest.split_off_mut(..len * size).expect("the tile is within the task");
                operands.positions = start..start + len;
                start += len;
                if is_direct {
                    formula(isa, &mut operands, cast_slice_mut(dst));
                    continue;
                }
                let results = &mut results[..len];
                if let Request::InPlace(_) = request {
                    widen(isa, data_type, dst, results);
                }
                formula(isa, &mut operands, results);
                if request == Request::Add {
                    let terms = [Operand::Dst, Operand::Values(results)];
                    BinaryOp::Add.map(isa, terms, None, cast_slice_mut(dst));
                } else {
                    let results = cast_slice(results);
                    convert(isa, DataType::F32, results, data_type, dst, Conversion::Nearest);
                }
            }
        });
    }
}

pub(crate) fn widen(isa: Isa, data_type: DataType, src: &[u8], dst: &mut [f32]) {
    convert(isa, data_type, src, DataType::F32, cast_slice_mut(dst), Conversion::Nearest);
}

/// The operands of the tile that is being computed.
pub(crate) struct Operands<'a> {
    engine: &'a Engine,
    isa: Isa,
    input: &'a dyn Fn(usize) -> &'a [u8],
    request: Request,
    positions: Range<usize>,
    buffers: &'a mut [f32],
    /// The operand, first offset and length of what each buffer holds, if a later tile may want it.
    contents: [Option<[usize; 3]>; SLOTS],
}

impl Operands<'_> {
    /// The operands with these indices.
    pub(crate) fn get<const N: usize>(&mut self, indices: [usize; N]) -> [Operand<'_>; N] {
        const { assert!(N <= SLOTS) };
        let mut operands = [Operand::Dst; N];
        self.fetch(&indices, &mut operands);
        operands
    }

    fn fetch<'b>(&'b mut self, indices: &[usize], operands: &mut [Operand<'b>]) {
        let (positions, len) = (&self.positions, self.positions.len());
        let slots = self.buffers.chunks_mut(BUFFER).zip(&mut self.contents);
        for ((&index, operand), (buffer, contents)) in indices.iter().zip(operands).zip(slots) {
            if self.request == Request::InPlace(index) {
                continue;
            }
            let (walk, bytes) = (&self.engine.walks[index], (self.input)(index));
            let data_type = self.engine.inputs[index].data_type();
            *operand = if data_type != DataType::F32 {
                let size = data_type.size();
                let narrow = &bytes[positions.start * size..positions.end * size];
                widen(self.isa, data_type, narrow, &mut buffer[..len]);
                *contents = None;
                Operand::Values(buffer)
            } else if walk.is_contiguous() {
                Operand::Values(&cast_slice(bytes)[positions.start..])
            } else if walk.is_within_one_run(positions) {
                let values = &cast_slice(bytes)[walk.offset(positions.start)..];
                match walk.run().stride {
                    0 => Operand::Repeated(values[0]),
                    _ => Operand::Values(values),
                }
            } else {
                let wanted = walk
                    .repeats_one_run(positions)
                    .then(|| [index, walk.offset(positions.start), len]);
                if wanted.is_none() || *contents != wanted {
                    let (positions, values) = (positions.clone(), cast_slice(bytes));
                    dispatch!(self.isa, |simd| spread(simd, walk, positions, values, buffer));
                    *contents = wanted;
                }
                Operand::Values(buffer)
            };
        }
    }
}

/// Copies the values at `positions` into `buffer`. Each run's last vector spills into the next's place.
#[inline(always)]
fn spread<S: Simd>(
    simd: S,
    walk: &Walk,
    positions: Range<usize>,
    values: &[f32],
    buffer: &mut [f32],
) {
    let is_repeated = walk.run().stride == 0;
    walk.for_each_run(
        positions,
        #[inline(always)]
        |offset, places| {
            let places = &mut buffer[places.start..][..places.len().next_multiple_of(S::LANES)];
            let (vectors, first) = (places.chunks_exact_mut(S::LANES), simd.splat(values[offset]));
            if is_repeated {
                for lanes in vectors {
                    first.store(lanes);
                }
            } else {
                for (lanes, values) in vectors.zip(values[offset..].chunks(S::LANES)) {
                    simd.load_partial(values).store(lanes);
                }
            }
        },
    );
}
