//! Rotary embedding on vectors of pairs. The result's axes lie in the source's order.

use super::Problem;
use crate::DataType;
use crate::cpu::TASK_ELEMENTS;
use crate::memory::{Dims, Heads};
use crate::plan::{Args, Call, Choice, Decline};
use oxidnn_simd::{F32, Simd, dispatch};

pub(super) fn plan(&problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let inputs =
        [0, 1, 2].map(|at| Heads::with_rows(&call.inputs[at], DataType::F32, [0, 1, 2, 3]));
    let (layouts, src) = (inputs.each_ref().map(|input| input.1), &inputs[0].0);
    let leader = if call.outputs[0].is_any() { src } else { &call.outputs[0] };
    let (last, missing) = (src.rank() - 1, 4 - src.rank());
    let mut order: Dims = leader.axis_order().into_iter().filter(|&axis| axis != last).collect();
    order.push(last);
    let dst = src.in_order(&order);
    let order = [0, 1, 2]
        .map(|place: usize| place.checked_sub(missing).map_or(place, |at| order[at] + missing));
    let dims @ [.., depth] = layouts[0].dims;
    let task_rows = TASK_ELEMENTS.div_ceil(depth);
    let kernel = move |mut args: Args<'_>| {
        let (isa, values, dst) =
            (args.isa, [0, 1, 2].map(|at| args.input::<f32>(at)), args.output(0));
        args.workers.for_each_chunk(dst, task_rows * depth, |task, dst, _| {
            let (mut index, mut rest) = ([0; 3], task * task_rows);
            for axis in order.into_iter().rev() {
                (index[axis], rest) = (rest % dims[axis], rest / dims[axis]);
            }
            dispatch!(isa, |simd| for row in dst.chunks_exact_mut(depth) {
                let start = |at: usize| &values[at][layouts[at].offset(index)..];
                problem.turn(simd, [start(0), start(1), start(2)], row);
                for axis in order.into_iter().rev() {
                    index[axis] += 1;
                    if index[axis] < dims[axis] {
                        break;
                    }
                    index[axis] = 0;
                }
            });
        });
    };
    Ok(Choice::new(kernel, inputs.map(|input| input.0).into(), vec![dst]))
}

impl Problem {
    /// The first and the second values of `count` pairs, from number `pair` on.
    #[inline(always)]
    fn load<S: Simd>(self, simd: S, row: &[f32], pair: usize, count: usize) -> [F32<S>; 2] {
        if self.rotation.interleaved {
            let (low, high) = row[2 * pair..][..2 * count].split_at((2 * count).min(S::LANES));
            simd.load_partial(low).deinterleave(simd.load_partial(high))
        } else {
            let second = &row[self.pairs + pair..][..count];
            [simd.load_partial(&row[pair..][..count]), simd.load_partial(second)]
        }
    }

    #[inline(always)]
    fn load_table<S: Simd>(self, simd: S, row: &[f32], pair: usize, count: usize) -> [F32<S>; 2] {
        match self.has_wide_tables {
            true => self.load(simd, row, pair, count),
            false => [simd.load_partial(&row[pair..][..count]); 2],
        }
    }

    #[inline(always)]
    fn turn<S: Simd>(self, simd: S, [src, cos, sin]: [&[f32]; 3], dst: &mut [f32]) {
        for pair in (0..self.pairs).step_by(S::LANES) {
            let count = S::LANES.min(self.pairs - pair);
            let [a, b] = self.load(simd, src, pair, count);
            let (cos, sin) =
                (self.load_table(simd, cos, pair, count), self.load_table(simd, sin, pair, count));
            let [up, down] =
                if self.rotation.transposed { [sin[1], -sin[0]] } else { [-sin[0], sin[1]] };
            let (first, second) = (a.mul_add(cos[0], b * up), b.mul_add(cos[1], a * down));
            if self.rotation.interleaved {
                let (low, high) =
                    dst[2 * pair..][..2 * count].split_at_mut((2 * count).min(S::LANES));
                let vectors = first.interleave(second);
                vectors[0].store_partial(low);
                vectors[1].store_partial(high);
            } else {
                first.store_partial(&mut dst[pair..][..count]);
                second.store_partial(&mut dst[self.pairs + pair..][..count]);
            }
        }
        let kept = 2 * self.pairs..dst.len();
        if !kept.is_empty() {
            dst[kept.clone()].copy_from_slice(&src[kept]);
        }
    }
}
