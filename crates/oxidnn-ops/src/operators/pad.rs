//! Putting one value before and after an axis.

use super::{Builtin, Slice, exactly};
use crate::kernel::{Call, Gradient, Prepared};
use crate::{Error, Layout, MemoryDesc, Operator, Result};
use oxidnn_primitives::{Concat, Plan, Primitive, ensure};
use smallvec::SmallVec;

/// Lengthens an axis. The inputs are data, and a single value of the same type, which gets no gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pad {
    /// The axis that grows.
    pub axis: usize,
    /// How many indices come before it, and how many after.
    pub amounts: [usize; 2],
}

impl Pad {
    /// The concatenation, and for each of its parts the input that it reads.
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<(Concat, SmallVec<[usize; 3]>)> {
        let [src, value] = exactly(self, inputs)?;
        let fits = self.axis < src.rank()
            && (value.element_count(), value.data_type()) == (1, src.data_type());
        ensure!(fits, self.name(), "axis {} of {src} cannot be padded with {value}", self.axis);
        let border = |len: usize| {
            let mut dims = src.dims().to_vec();
            dims[self.axis] = len;
            let single = MemoryDesc::new(&[], src.data_type(), Layout::RowMajor)?;
            single.broadcast_to(&dims)?.ok_or_else(|| Error::invalid(self.name(), "it has no view"))
        };
        let [before, after] = self.amounts;
        // Fast kernels decline a call with an empty argument.
        let parts = [
            (before > 0).then(|| Ok((border(before)?, 1))),
            Some(Ok((src.clone(), 0))),
            (after > 0).then(|| Ok((border(after)?, 1))),
        ];
        let (parts, sources): (Vec<_>, _) = parts.into_iter().flatten().collect::<Result<_>>()?;
        Ok((Concat::new(&parts, self.axis), sources))
    }
}

impl Operator for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        self.describe(inputs)?.0.infer()
    }

    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        self.infer(inputs)?;
        let inner = Slice::new(self.axis as isize, self.amounts[0], inputs[0].dims()[self.axis]);
        Ok(vec![Gradient::new(inner, [], [0])])
    }
}

impl Builtin for Pad {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        let (concat, sources) = self.describe(call.inputs())?;
        let plan =
            Plan::with_outputs(&concat, call.device().engine(), call.requests(), call.outputs())?;
        let src = plan.input_descs()[usize::from(self.amounts[0] > 0)].clone();
        let (inputs, outputs) =
            (vec![src, call.inputs()[1].row_major()], plan.output_descs().into());
        Ok(Prepared::around(plan, inputs, outputs, move |plan, args| {
            let parts: SmallVec<[_; 3]> = sources.iter().map(|&input| args.inputs[input]).collect();
            plan.run(args.cpu, &parts, args.outputs, None)
        }))
    }
}
