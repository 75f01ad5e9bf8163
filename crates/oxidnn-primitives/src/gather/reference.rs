//! Gathering, one element at a time.

use super::check;
use crate::DataType;
use crate::lines::Lines;
use crate::plan::{Args, Call, Choice, Decline};

pub(super) fn plan(&axis: &usize, call: &Call) -> Result<Choice, Decline> {
    let src = call.inputs[0].row_major();
    let Lines { len, inner, .. } = Lines::new(src.dims(), axis..axis + 1);
    let size = src.data_type().size();
    let kernel = move |mut args: Args<'_>| {
        let (src, indices) = (args.input::<u8>(0), args.input::<i64>(1));
        if let Err(error) = check(indices, len) {
            return args.fail(error);
        }
        for (at, element) in args.output::<u8>(0).chunks_mut(size).enumerate() {
            let (outer, pick) = (at / inner / indices.len(), at / inner % indices.len());
            let index = indices[pick].rem_euclid(len as i64) as usize;
            let offset = (outer * len + index) * inner + at % inner;
            element.copy_from_slice(&src[offset * size..][..size]);
        }
    };
    let indices = call.inputs[1].row_major().with_type(DataType::I64);
    Ok(Choice::new(kernel, vec![src, indices], vec![call.outputs[0].row_major()]))
}
