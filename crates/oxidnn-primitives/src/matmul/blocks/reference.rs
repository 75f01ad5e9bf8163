//! The product, straight from its definition.

use super::Problem;
use crate::plan::{Args, Call, Choice, Decline};

pub(super) fn plan(problem: &Problem, call: &Call) -> Result<Choice, Decline> {
    let owned = problem.clone();
    let kernel = move |mut args: Args<'_>| {
        let Problem { columns, depth, bits, blocks, block_len, .. } = owned;
        let [src, codes, scales] = [0, 1, 2].map(|index| args.input::<f32>(index));
        let zero_points = owned.has_zero_points.then(|| args.input::<f32>(3));
        for (offset, result) in args.output::<f32>(0).iter_mut().enumerate() {
            let (row, column) = (offset / columns, offset % columns);
            let term = |step: usize| {
                let (block, bit) = (
                    column * blocks + step / block_len,
                    (column * blocks * block_len + step) * bits,
                );
                let code = (codes[bit / 8] as u32 >> (bit % 8)) % (1 << bits);
                let zero = zero_points.map_or(owned.default_zero_point(), |own| own[block]);
                f64::from(src[row * depth + step])
                    * (f64::from(code) - f64::from(zero))
                    * f64::from(scales[block])
            };
            *result =
                owned.epilogue.reference(args.inputs, (0..depth).map(term).sum(), column, offset);
        }
    };
    Ok(problem.epilogue.reference_choice(kernel, call))
}
