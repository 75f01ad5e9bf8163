//! Writing rows by index.

use crate::elementwise::typed::{Number, lane_type, with_number};
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, forward_methods,
};
use crate::{BinaryOp, DataType, Error, MemoryDesc, Request, Result, ensure};
use bytemuck::Pod;

/// Replaces some indices of the first axis, or combines them with new values.
///
/// The inputs are `src`, of any type; `indices`, as `i64` or `i32`, of which negative ones count from the end;
/// and `updates`, with the axes of `indices` and then the other axes of `src`. The updates take effect in order.
///
/// ```
/// use oxidnn_primitives::{BinaryOp, Cpu, DataType, Layout, MemoryDesc, Scatter};
///
/// let cpu = Cpu::new()?;
/// let three = MemoryDesc::new(&[3], DataType::I32, Layout::RowMajor)?;
/// let plan = Scatter::new(Some(BinaryOp::Add), &three, &three, &three).plan_forward(&cpu)?;
/// let mut dst = [0; 3];
/// plan.execute(&cpu, &[(&[1, 1, 1]).into(), (&[2, 0, -1]).into(), (&[10, 20, 30]).into()], &mut dst)?;
/// assert_eq!(dst, [21, 1, 41]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    combine: Option<BinaryOp>,
    inputs: [MemoryDesc; 3],
}

impl Scatter {
    /// `combine` may be a sum, a product, a maximum or a minimum.
    pub fn new(
        combine: Option<BinaryOp>,
        src: &MemoryDesc,
        indices: &MemoryDesc,
        updates: &MemoryDesc,
    ) -> Self {
        Scatter { combine, inputs: [src, indices, updates].map(Clone::clone) }
    }
}

forward_methods!(Scatter:
    /// Writes the changed source to `dst`. `srcs` are the three inputs.
    srcs
);

impl Describe for Scatter {
    const NAME: &'static str = "scatter";
    const IMPLEMENTATIONS: &'static [Implementation<Option<BinaryOp>>] =
        &[Implementation { name: "rows", plan }];
    type Problem = Option<BinaryOp>;

    fn describe(&self) -> Result<(Option<BinaryOp>, Signature)> {
        let Scatter { combine, inputs: [src, indices, updates] } = self;
        ensure!(
            matches!(
                combine,
                None | Some(BinaryOp::Add | BinaryOp::Mul | BinaryOp::Max | BinaryOp::Min)
            ),
            Self::NAME,
            "it cannot combine by {combine:?}"
        );
        let is_index = matches!(indices.data_type(), DataType::I64 | DataType::I32);
        ensure!(is_index, Self::NAME, "indices is {indices}, but should be i64 or i32");
        let row = updates.dims().strip_prefix(indices.dims());
        ensure!(
            row.is_some() && row == src.dims().get(1..) && src.data_type() == updates.data_type(),
            Self::NAME,
            "updates {updates} should have a row of {src} for each of {indices}"
        );
        let signature = Signature::default()
            .input("src", src)
            .input("indices", indices)
            .input("updates", updates);
        Ok((*combine, signature.output("dst", &src.any())))
    }
}

fn plan(&combine: &Option<BinaryOp>, call: &Call) -> Result<Choice, Decline> {
    let (own, rows) = (call.inputs[0].data_type(), call.inputs[0].dims()[0]);
    let lane = if combine.is_some() { lane_type(own) } else { own };
    let kernel = move |args: Args<'_>| match combine {
        None => write_rows(args, rows, |_, new: u8| new),
        Some(BinaryOp::Add) => {
            with_number!(lane, |N| write_rows(args, rows, |a: N, b| a.plus(b).wrapped(own)))
        }
        Some(BinaryOp::Mul) => {
            with_number!(lane, |N| write_rows(args, rows, |a: N, b| a.times(b).wrapped(own)))
        }
        Some(BinaryOp::Max) => with_number!(lane, |N| write_rows(args, rows, N::greater)),
        Some(_) => with_number!(lane, |N| write_rows(args, rows, N::lesser)),
    };
    let inputs = call.inputs.iter().zip([lane, DataType::I64, lane]);
    let inputs = Vec::from_iter(inputs.map(|(desc, own)| desc.row_major().with_type(own)));
    let (dst, is_in_place) = (inputs[0].clone(), call.requests[0] == Request::InPlace(0));
    let choice = Choice::new(kernel, inputs, vec![dst]);
    Ok(if is_in_place { choice.honours_request(0) } else { choice })
}

fn write_rows<T: Pod>(mut args: Args<'_>, rows: usize, combine: impl Fn(T, T) -> T) {
    let (indices, dst, count) = (args.input::<i64>(1), args.output::<T>(0), rows as i64);
    if let Some(index) = indices.iter().find(|index| !(-count..count).contains(index)) {
        let reason = format!("index {index} is outside an axis of {rows}");
        return args.fail(Error::invalid(Scatter::NAME, reason));
    }
    if args.request(0) == Request::Write {
        dst.copy_from_slice(args.input(0));
    }
    let len = dst.len() / rows;
    for (&index, new) in indices.iter().zip(args.input::<T>(2).chunks_exact(len)) {
        let row = if index < 0 { index + count } else { index } as usize;
        dst[row * len..][..len]
            .iter_mut()
            .zip(new)
            .for_each(|(old, &new)| *old = combine(*old, new));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Check, cpus, plain};

    #[test]
    fn repeated_indices_combine_in_order() {
        let combined = [(None, 2.0), (Some(BinaryOp::Mul), 30.0), (Some(BinaryOp::Max), 5.0)];
        for own in [DataType::F32, DataType::F16, DataType::F64, DataType::U8, DataType::U64] {
            for (combine, last) in combined {
                let (rows, indices) =
                    (plain(&[2, 2]).with_type(own), plain(&[2]).with_type(DataType::I32));
                let check = Check::exact()
                    .input(0, &[3.0])
                    .input(1, &[1.0, -1.0])
                    .input(2, &[5., 5., 2., 2.]);
                check.gives(
                    &Scatter::new(combine, &rows, &indices, &rows),
                    &[&[3.0, 3.0, last, last]],
                );
            }
        }
    }

    #[test]
    fn an_index_outside_the_axis_is_refused() {
        let (cpu, one) = (&cpus()[0], plain(&[1]).with_type(DataType::I64));
        let plan = Scatter::new(None, &one, &one, &one).plan_forward(cpu).unwrap();
        let error = plan.execute(cpu, &[(&[1i64]).into(); 3], &mut [0i64]).unwrap_err();
        assert_eq!(error.to_string(), "scatter: index 1 is outside an axis of 1");
    }
}
