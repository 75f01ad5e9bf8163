//! The greatest values, by sorting each line.

use super::Ranking;
use crate::elementwise::reference::read;
use crate::elementwise::typed::Number;
use crate::lines::Lines;
use crate::plan::{Args, Call, Choice, Decline};
use crate::{DataType, MemoryDesc};

pub(super) fn plan(&ranking: &Ranking, call: &Call) -> Result<Choice, Decline> {
    let src = call.inputs[0].row_major();
    let (lines, own) = (Lines::new(src.dims(), ranking.axis..ranking.axis + 1), src.data_type());
    let kernel = move |args: Args<'_>| match own.is_float() {
        true => sort::<f64>(ranking, lines, own, args),
        false if own == DataType::U64 => sort::<u64>(ranking, lines, own, args),
        false => sort::<i64>(ranking, lines, own, args),
    };
    Ok(Choice::new(kernel, vec![src], call.outputs.iter().map(MemoryDesc::row_major).collect()))
}

fn sort<N: Number>(ranking: Ranking, lines: Lines, own: DataType, mut args: Args<'_>) {
    let (src, values, indices) = (args.input(0), args.output::<u8>(0), args.output::<i64>(1));
    let (kept, size) = (Lines { len: ranking.count, ..lines }, own.size());
    for line in 0..lines.count() {
        let mut order = Vec::from_iter(lines.offsets(line).enumerate());
        // The sort is stable, so the first of equal values stays first.
        order.sort_by(|a, b| {
            let [a, b] = [a.1, b.1].map(|offset| read::<N>(args.isa, own, src, offset));
            match a.partial_cmp(&b) {
                Some(ascending) if ranking.least => ascending,
                Some(ascending) => ascending.reverse(),
                None if ranking.puts_nan_first() => b.is_nan().cmp(&a.is_nan()),
                None => a.is_nan().cmp(&b.is_nan()),
            }
        });
        for (place, (index, offset)) in kept.offsets(line).zip(order) {
            values[place * size..][..size].copy_from_slice(&src[offset * size..][..size]);
            indices[place] = index as i64;
        }
    }
}
