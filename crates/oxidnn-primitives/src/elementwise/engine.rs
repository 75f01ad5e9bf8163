//! The loop nest behind every elementwise primitive, in every type.
//!
//! The result is dense, and is computed a tile at a time. A kernel sees each operand as a contiguous
//! run or a repeated scalar, where it lies if possible. An operand whose runs are short or have gaps
//! is spread out in a buffer, and one of a narrow type is widened there.

use super::BinaryOp;
use super::lanes::Operand;
use super::source::{BUFFER, OperandReader, cast, tile_len};
use super::typed::{Refusal, TypedKernel};
use crate::cpu::{TASK_ELEMENTS, Workers};
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice};
use crate::{DataType, Error, Isa, MemoryDesc, Request};
use bytemuck::{cast_slice, cast_slice_mut};
use oxidnn_simd::MAX_LANES;
use smallvec::SmallVec;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

/// Up to this length, spreading runs out costs less than making each a tile of its own.
const SHORT_RUN: usize = 512;
/// The most operands that a kernel may ask for at once.
const SLOTS: usize = 3;

/// Computes one tile of the result in `f32`. After [`Operand::Dst`] it must not ask for that operand again.
pub(crate) trait TileFn: Fn(Isa, &mut TileOperands<'_>, &mut [f32]) + Send + Sync {}

impl<F: Fn(Isa, &mut TileOperands<'_>, &mut [f32]) + Send + Sync> TileFn for F {}

/// A planned pass over a dense result and the operands that broadcast to it.
pub(crate) struct Engine {
    /// The operands as the engine wants them.
    pub(crate) inputs: Vec<MemoryDesc>,
    sources: SmallVec<[OperandReader; SLOTS]>,
    /// The type in which the kernel gives the result.
    result: DataType,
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
    if dst.rank() < 2 {
        return (0..dst.rank()).collect();
    }
    let stored = |desc: &&MemoryDesc| Reverse(desc.span().min(desc.element_count()));
    let leader = operands.iter().min_by_key(stored).filter(|_| dst.is_any()).unwrap_or(dst);
    let view = leader.compact().broadcast_to(dst.dims()).ok().flatten();
    view.expect("each operand broadcasts to the result").axis_order()
}

impl Engine {
    /// The values of scratch that each thread needs: the operands, the result, and one to convert through.
    pub(crate) const THREAD_SCRATCH: usize = (SLOTS + 2) * BUFFER;

    /// Plans a pass in `f32`, for a result of `dims` whose axes lie in `order`.
    pub(crate) fn new(operands: &[MemoryDesc], dims: &[usize], order: &[usize]) -> Engine {
        Engine::plan(operands, dims, order, None)
    }

    fn plan(
        operands: &[MemoryDesc],
        dims: &[usize],
        order: &[usize],
        typed: Option<&TypedKernel<()>>,
    ) -> Engine {
        let (mut inputs, mut sources) = (Vec::with_capacity(operands.len()), SmallVec::new());
        for (index, given) in operands.iter().enumerate() {
            let lane = typed.map_or(DataType::F32, |kernel| kernel.operands[index]);
            let (desc, source) = OperandReader::new(given, lane, dims, order);
            inputs.push(desc);
            sources.push(source);
        }
        let result = typed.map_or(DataType::F32, |kernel| kernel.result);
        let sizes =
            sources.iter().map(|own: &OperandReader| own.lane.size().max(own.stored.size()));
        let tile = tile_len(sizes.fold(result.size(), usize::max));

        // Runs are products of the innermost dimensions, so the shortest divides the others.
        let len = dims.iter().product();
        let run = sources.iter().map(|source| source.walk.run().count).min().unwrap_or(len);
        let (buffered_tile, boundary) = if run <= SHORT_RUN && run < len {
            // With whole runs each tile spreads out alike, and with whole vectors it stays aligned.
            let aligned =
                (1..=tile / run).map(|runs| runs * run).rfind(|tile| tile % MAX_LANES == 0);
            (Some(aligned.unwrap_or(tile / run * run)), len)
        } else {
            let is_buffered = typed.is_some() || !sources.iter().all(OperandReader::has_plain_runs);
            (is_buffered.then_some(tile), run)
        };
        Engine { inputs, sources, result, buffered_tile, boundary }
    }

    /// The implementation of a primitive whose only output is `kernel` of its inputs. It is
    /// computed in place only over the first `early_operands`, which the kernel reads before it writes.
    pub(crate) fn choice(
        call: &Call,
        early_operands: usize,
        kernel: impl TileFn + 'static,
    ) -> Choice {
        let order = result_order(&call.inputs, &call.outputs[0]);
        let dst = call.outputs[0].in_order(&order);
        let engine = Engine::new(&call.inputs, dst.dims(), &order);
        let (inputs, data_type) = (engine.inputs.clone(), dst.data_type());
        let kernel = move |mut args: Args<'_>| {
            let target = Target { bytes: args.output(0), data_type, request: args.request(0) };
            let inputs = args.inputs;
            engine.run(args.isa, &mut args.workers, &|index| inputs.get(index), target, &kernel);
        };
        let choice = Choice::new(kernel, inputs, vec![dst]).thread_scratch(Self::THREAD_SCRATCH);
        match Engine::honours(call.requests[0], data_type, early_operands) {
            true => choice.honours_request(0),
            false => choice,
        }
    }

    /// As [`Engine::choice`], for a kernel in other types. A refusal is an error of `operation`.
    pub(super) fn typed_choice<F>(
        call: &Call,
        operation: &'static str,
        TypedKernel { operands, result, run }: TypedKernel<F>,
    ) -> Choice
    where
        F: Fn(Isa, [&[u8]; 3], &mut [u8]) -> Result<(), Refusal> + Send + Sync + 'static,
    {
        let typed = TypedKernel { operands, result, run: () };
        let order = result_order(&call.inputs, &call.outputs[0]);
        let dst = call.outputs[0].in_order(&order);
        let mut engine = Engine::plan(&call.inputs, dst.dims(), &order, Some(&typed));
        let (inputs, data_type) = (std::mem::take(&mut engine.inputs), dst.data_type());
        let kernel = move |mut args: Args<'_>| {
            let target = Target { bytes: args.output(0), data_type, request: args.request(0) };
            let (isa, inputs, refusal) = (args.isa, args.inputs, OnceLock::new());
            let input = |index| inputs.get(index);
            engine.run_tiles(isa, &mut args.workers, &input, target, &|operands, dst| {
                if let Err(reason) = run(isa, operands.tiles(dst), dst) {
                    refusal.get_or_init(|| reason);
                }
            });
            if let Some(&reason) = refusal.get() {
                args.fail(Error::invalid(operation, reason));
            }
        };
        let choice = Choice::new(kernel, inputs, vec![dst]).thread_scratch(Self::THREAD_SCRATCH);
        match call.requests[0] {
            Request::InPlace(index) if typed.operands[index] == typed.result => {
                choice.honours_request(0)
            }
            _ => choice,
        }
    }

    /// Whether a pass in `f32` can carry out `request` for a result of this type.
    pub(crate) fn honours(request: Request, data_type: DataType, early_operands: usize) -> bool {
        match request {
            Request::InPlace(operand) => operand < early_operands,
            Request::Add => data_type == DataType::F32,
            Request::Write | Request::Null => true,
        }
    }

    /// Runs one pass in `f32`. `input` gives each operand's bytes.
    pub(crate) fn run<'a>(
        &self,
        isa: Isa,
        workers: &mut Workers<'_>,
        input: &(dyn Fn(usize) -> &'a [u8] + Sync),
        target: Target<'_>,
        kernel: &dyn TileFn,
    ) {
        self.run_tiles(isa, workers, input, target, &|operands, dst| {
            kernel(isa, operands, cast_slice_mut(dst));
        });
    }

    fn run_tiles<'a>(
        &self,
        isa: Isa,
        workers: &mut Workers<'_>,
        input: &(dyn Fn(usize) -> &'a [u8] + Sync),
        target: Target<'_>,
        kernel: &(dyn Fn(&mut TileOperands<'_>, &mut [u8]) + Sync),
    ) {
        let Target { bytes, data_type, request } = target;
        let is_direct = data_type == self.result && request != Request::Add;
        let unbuffered = if is_direct { TASK_ELEMENTS } else { tile_len(self.result.size()) };
        let tile = self.buffered_tile.unwrap_or(unbuffered);
        let (task_len, size) = (TASK_ELEMENTS / tile * tile, data_type.size());

        workers.for_each_chunk(bytes, task_len * size, |task, mut rest, scratch| {
            let (results, scratch) = scratch.split_at_mut(BUFFER);
            let (spare, buffers) = scratch.split_at_mut(BUFFER);
            let (input, mut start) = (&|index| input(index), task * task_len);
            let mut operands = TileOperands {
                engine: self,
                isa,
                input,
                request,
                positions: 0..0,
                buffers,
                spare,
                contents: [None; SLOTS],
            };
            while !rest.is_empty() {
                let len = tile.min(rest.len() / size).min(self.boundary - start % self.boundary);
                let dst = rest.split_off_mut(..len * size).expect("the tile is within the task");
                operands.positions = start..start + len;
                start += len;
                if is_direct {
                    kernel(&mut operands, dst);
                    continue;
                }
                let results = &mut cast_slice_mut(results)[..len * self.result.size()];
                if let Request::InPlace(_) = request {
                    cast(isa, data_type, dst, self.result, results);
                }
                kernel(&mut operands, results);
                if request == Request::Add {
                    let terms = [Operand::Dst, Operand::Values(cast_slice(results))];
                    BinaryOp::Add.map(isa, terms, None, cast_slice_mut(dst));
                } else {
                    cast(isa, self.result, results, data_type, dst);
                }
            }
        });
    }
}

/// The operands of the tile that is being computed.
pub(crate) struct TileOperands<'a> {
    engine: &'a Engine,
    isa: Isa,
    input: &'a dyn Fn(usize) -> &'a [u8],
    request: Request,
    positions: Range<usize>,
    buffers: &'a mut [f32],
    spare: &'a mut [f32],
    /// The operand and the pattern that each buffer holds, if a later tile may want it.
    contents: [Option<(usize, [usize; 3])>; SLOTS],
}

impl TileOperands<'_> {
    /// The operands with these indices, in `f32`.
    pub(crate) fn get<const N: usize>(&mut self, indices: [usize; N]) -> [Operand<'_>; N] {
        const { assert!(N <= SLOTS) };
        let mut operands = [Operand::Dst; N];
        self.fetch(&indices, &mut operands);
        operands
    }

    fn fetch<'b>(&'b mut self, indices: &[usize], operands: &mut [Operand<'b>]) {
        for (slot, (&index, operand)) in indices.iter().zip(&mut *operands).enumerate() {
            if self.request == Request::InPlace(index) {
                continue;
            }
            let (source, bytes) = (&self.engine.sources[index], (self.input)(index));
            *operand = if let Some(values) = source.as_it_lies(bytes, &self.positions) {
                Operand::Values(cast_slice(values))
            } else if source.has_plain_runs() && source.walk.is_within_one_run(&self.positions) {
                Operand::Repeated(cast_slice(bytes)[source.walk.offset(self.positions.start)])
            } else {
                self.fill(slot, index);
                Operand::Values(&[])
            };
        }
        for (operand, buffer) in operands.iter_mut().zip(self.buffers.chunks(BUFFER)) {
            if let Operand::Values([]) = operand {
                *operand = Operand::Values(buffer);
            }
        }
    }

    /// The tile of each operand. `old` is what the result held, which is an operand if it is replaced.
    fn tiles(&mut self, old: &[u8]) -> [&[u8]; SLOTS] {
        let (sources, mut lying) = (&self.engine.sources, [None; SLOTS]);
        for (index, source) in sources.iter().enumerate() {
            if self.request == Request::InPlace(index) {
                cast_slice_mut(&mut self.buffers[index * BUFFER..])[..old.len()]
                    .copy_from_slice(old);
                continue;
            }
            lying[index] = source.as_it_lies((self.input)(index), &self.positions);
            if lying[index].is_none() {
                self.fill(index, index);
            }
        }
        std::array::from_fn(|index| {
            let len = sources.get(index).map_or(0, |own| self.positions.len() * own.lane.size());
            lying[index].unwrap_or(&cast_slice(&self.buffers[index * BUFFER..])[..len])
        })
    }

    /// Brings an operand's tile into a buffer, unless an earlier tile left the same values there.
    fn fill(&mut self, slot: usize, index: usize) {
        let source = &self.engine.sources[index];
        let wanted = source.walk.repeating_pattern(&self.positions).map(|pattern| (index, pattern));
        if wanted.is_none() || self.contents[slot] != wanted {
            let buffer = &mut self.buffers[slot * BUFFER..][..BUFFER];
            source.fill(self.isa, (self.input)(index), self.positions.clone(), buffer, self.spare);
            self.contents[slot] = wanted;
        }
    }
}
