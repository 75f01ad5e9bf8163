//! Rotary embedding, one pair at a time.

use super::Problem;
use crate::memory::Heads;
use crate::plan::{Args, Call, Choice, Decline};

pub(super) fn plan(&problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let Problem { rotation, pairs, has_wide_tables } = problem;
    let [_, heads, positions, depth] = Heads::dims_of(&call.inputs[0]);
    let table = Heads::of(&call.inputs[1].row_major()).expect("it is dense");
    let kernel = move |mut args: Args<'_>| {
        let dst = args.output::<f32>(0);
        dst.copy_from_slice(args.input(0));
        for (at, row) in dst.chunks_exact_mut(depth).enumerate() {
            let start =
                table.offset([at / positions / heads, at / positions % heads, at % positions]);
            for pair in 0..pairs {
                let places = if rotation.interleaved {
                    [2 * pair, 2 * pair + 1]
                } else {
                    [pair, pairs + pair]
                };
                let entries = if has_wide_tables { places } else { [pair; 2] };
                let [cos, sin] = [1, 2]
                    .map(|input| entries.map(|at| f64::from(args.input::<f32>(input)[start + at])));
                let [up, down] =
                    if rotation.transposed { [sin[1], -sin[0]] } else { [-sin[0], sin[1]] };
                let [a, b] = places.map(|at| f64::from(row[at]));
                row[places[0]] = (a * cos[0] + b * up) as f32;
                row[places[1]] = (b * cos[1] + a * down) as f32;
            }
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}
