//! The greatest values, in one pass over each line.
//!
//! Values become integer keys, of which the greater is the better. Candidates gather in a short
//! list, which is cut down to the best whenever it is full. After that, most blocks of keys hold
//! nothing better than the worst that was kept, and one test on vectors dismisses them.

use super::Ranking;
use crate::cpu::{Disjoint, TASK_ELEMENTS};
use crate::elementwise::source::{BUFFER, OperandReader, tile_len};
use crate::elementwise::typed::lane_type;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{DataType, Isa};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use oxidnn_simd::dispatch;

/// The keys that one test dismisses.
const BLOCK: usize = 64;
/// The keys that are made at once.
const TILE: usize = tile_len(size_of::<i64>());
/// The `f32` values of scratch for a tile's values, their conversion and their keys.
const BUFFERS: usize = 3 * BUFFER;

/// The complement of a key, and then an index. So the best comes first in ascending order.
type Candidate = [i64; 2];

struct Search {
    ranking: Ranking,
    /// With the searched axis innermost.
    source: OperandReader,
    lane: DataType,
    len: usize,
    lines_per_task: usize,
    /// The `f32` values of scratch for one list of candidates.
    list_scratch: usize,
}

pub(super) fn plan(&ranking: &Ranking, call: &Call) -> Result<Choice, Decline> {
    let given = &call.inputs[0];
    let (own, len) = (given.data_type(), given.dims()[ranking.axis]);
    let mut order = if given.is_any() { (0..given.rank()).collect() } else { given.axis_order() };
    order.sort_by_key(|&axis| axis == ranking.axis);
    let lane = if own.is_float() || own == DataType::U64 { lane_type(own) } else { DataType::I64 };
    let (src, source) = OperandReader::new(given, lane, given.dims(), &order);

    let lines_per_task = TASK_ELEMENTS.div_ceil(len);
    let tasks = (given.element_count() / len).div_ceil(lines_per_task);
    let list_scratch = len.min(2 * ranking.count + 16) * size_of::<Candidate>() / size_of::<f32>();
    // A list can be as long as a line, so there are no more of them than can be in use.
    let (list_per_task, size) = (tasks < call.threads, own.size());
    let search = Search { ranking, source, lane, len, lines_per_task, list_scratch };
    let kernel = move |mut args: Args<'_>| {
        let (isa, src, indices) = (args.isa, args.input::<u8>(0), args.output::<i64>(1));
        let (lists, per_task) = (Disjoint::new(args.scratch), lines_per_task * ranking.count);
        args.workers.for_each_chunk(indices, per_task, |task, indices, scratch| {
            let (buffers, mut list) = scratch.split_at_mut(BUFFERS);
            if list_per_task {
                // SAFETY: each task comes once, and has a list of its own.
                list = unsafe { lists.slice(task * list_scratch..(task + 1) * list_scratch) };
            }
            search.find(isa, src, task, indices, buffers, list);
        });
        match size {
            1 => search.pick::<u8>(indices, args),
            2 => search.pick::<u16>(indices, args),
            4 => search.pick::<u32>(indices, args),
            _ => search.pick::<u64>(indices, args),
        }
    };
    let outputs = call.outputs.iter().map(|dst| dst.in_order(&order)).collect();
    let choice = Choice::new(kernel, vec![src], outputs);
    Ok(match list_per_task {
        true => choice.shared_scratch(tasks * list_scratch).thread_scratch(BUFFERS),
        false => choice.thread_scratch(BUFFERS + list_scratch),
    })
}

impl Search {
    /// Finds the indices of one task's lines.
    fn find(
        &self,
        isa: Isa,
        src: &[u8],
        task: usize,
        indices: &mut [i64],
        buffers: &mut [f32],
        list: &mut [f32],
    ) {
        let (keys, buffers) = buffers.split_at_mut(BUFFER);
        let (buffer, spare) = buffers.split_at_mut(BUFFER);
        let (count, candidates) =
            (self.ranking.count, cast_slice_mut(&mut list[..self.list_scratch]));
        let first = task * self.lines_per_task * self.len;
        let end = first + indices.len() / count * self.len;
        let mut best = Best { candidates, count, held: 0, bar: None, seen: 0 };
        let mut results = indices.chunks_exact_mut(count);
        for start in (first..end).step_by(TILE) {
            let positions = start..end.min(start + TILE);
            let keys = &mut cast_slice_mut(keys)[..positions.len()];
            self.make_keys(isa, self.source.read(isa, src, positions, [buffer, spare]), keys);
            let mut keys = &*keys;
            dispatch!(isa, |_simd| while !keys.is_empty() {
                let own;
                (own, keys) = keys.split_at(keys.len().min(self.len - best.seen));
                best.offer(own);
                if best.seen == self.len {
                    best.finish(results.next().expect("each line has a result"));
                }
            });
        }
    }

    fn make_keys(&self, isa: Isa, values: &[u8], keys: &mut [i64]) {
        let flip = -i64::from(self.ranking.least);
        let nan = if self.ranking.puts_nan_first() { i64::MAX } else { i64::MIN };
        match self.lane {
            DataType::F32 => map(isa, values, keys, move |x: f32| float_key(x.into(), flip, nan)),
            DataType::F64 => map(isa, values, keys, move |x: f64| float_key(x, flip, nan)),
            DataType::U64 => map(isa, values, keys, move |x: i64| x ^ i64::MIN ^ flip),
            _ => map(isa, values, keys, move |x: i64| x ^ flip),
        }
    }

    /// Copies the values that `indices` name.
    fn pick<T: Pod + Send + Sync>(&self, indices: &[i64], mut args: Args<'_>) {
        let (src, values, count) = (args.input::<T>(0), args.output::<T>(0), self.ranking.count);
        let lines = TASK_ELEMENTS.div_ceil(count);
        args.workers.for_each_chunk(values, lines * count, |task, values, _| {
            let pairs = values.chunks_mut(count).zip(indices[task * lines * count..].chunks(count));
            for (line, (values, indices)) in (task * lines..).zip(pairs) {
                for (value, &index) in values.iter_mut().zip(indices) {
                    *value = src[self.source.walk.offset(line * self.len + index as usize)];
                }
            }
        });
    }
}

fn map<T: Pod>(isa: Isa, values: &[u8], keys: &mut [i64], key: impl Fn(T) -> i64) {
    let values: &[T] = cast_slice(values);
    dispatch!(isa, |_simd| for (slot, &value) in keys.iter_mut().zip(values) {
        *slot = key(value);
    });
}

#[inline(always)]
fn float_key(x: f64, flip: i64, nan: i64) -> i64 {
    // Adding 0 makes −0 equal to 0. Among negative floats, greater bits are lesser values.
    let bits = (x + 0.0).to_bits() as i64;
    if x.is_nan() { nan } else { bits ^ ((bits >> 63) & i64::MAX) ^ flip }
}

/// The search of one line.
struct Best<'a> {
    candidates: &'a mut [Candidate],
    count: usize,
    /// How many candidates there are.
    held: usize,
    /// The key that a later value must beat, once `count` are known.
    bar: Option<i64>,
    /// How many of the line's keys were offered.
    seen: usize,
}

impl Best<'_> {
    #[inline(always)]
    fn offer(&mut self, keys: &[i64]) {
        for block in keys.chunks(BLOCK) {
            let mut greatest = i64::MIN;
            for &key in block {
                greatest = greatest.max(key);
            }
            if self.bar.is_none_or(|bar| greatest > bar) {
                self.admit(block, greatest);
            }
            self.seen += block.len();
        }
    }

    #[inline(never)]
    fn admit(&mut self, block: &[i64], greatest: i64) {
        if self.count == 1 {
            let at = block.iter().position(|&key| key == greatest).expect("it came from the block");
            self.candidates[0] = [!greatest, (self.seen + at) as i64];
            (self.held, self.bar) = (1, Some(greatest));
            return;
        }
        for (index, &key) in (self.seen as i64..).zip(block) {
            if self.bar.is_some_and(|bar| key <= bar) {
                continue;
            }
            if self.held == self.candidates.len() {
                self.cut();
            }
            self.candidates[self.held] = [!key, index];
            self.held += 1;
        }
    }

    /// Keeps only the best `count` candidates.
    fn cut(&mut self) {
        let candidates = &mut self.candidates[..self.held];
        let (_, worst, _) = candidates.select_nth_unstable_by_key(self.count - 1, rank);
        (self.held, self.bar) = (self.count, Some(!worst[0]));
    }

    /// Writes the indices of the best, and begins the next line.
    #[inline(never)]
    fn finish(&mut self, indices: &mut [i64]) {
        if self.held > self.count {
            self.cut();
        }
        self.candidates[..self.count].sort_unstable_by_key(rank);
        indices.iter_mut().zip(&*self.candidates).for_each(|(index, own)| *index = own[1]);
        (self.held, self.bar, self.seen) = (0, None, 0);
    }
}

/// One number, which compares without a branch.
fn rank(&[complement, index]: &Candidate) -> i128 {
    i128::from(complement) << 64 | i128::from(index)
}
