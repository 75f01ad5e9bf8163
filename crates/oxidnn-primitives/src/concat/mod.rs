//! Joining tensors along an axis.

#[cfg(test)]
mod tests;

use crate::copy::{Conversion, StridedCopy};
use crate::cpu::{Disjoint, TASK_ELEMENTS};
use crate::memory::Dims;
use crate::plan::{
    Args, Call, Choice, Decline, Describe, Implementation, Signature, forward_methods,
};
use crate::{Layout, MemoryDesc, Request, Result, ensure};

/// Joins tensors of any one type along an axis. They agree in all other dimensions, and may be empty.
///
/// ```
/// use oxidnn_primitives::{Concat, Cpu, DataType, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let left = MemoryDesc::new(&[2, 1], DataType::I32, Layout::RowMajor)?;
/// let right = MemoryDesc::new(&[2, 2], DataType::I32, Layout::RowMajor)?;
/// let plan = Concat::new(&[left, right], 1).plan_forward(&cpu)?;
/// let mut dst = [0; 6];
/// plan.execute(&cpu, &[(&[1, 4]).into(), (&[2, 3, 5, 6]).into()], &mut dst)?;
/// assert_eq!(dst, [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Concat {
    srcs: Vec<MemoryDesc>,
    axis: usize,
    dst: Option<MemoryDesc>,
}

impl Concat {
    /// Joins one or more tensors. The result is channels-last if most of their elements lie that
    /// way, and else row-major.
    pub fn new(srcs: &[MemoryDesc], axis: usize) -> Self {
        Concat { srcs: srcs.to_vec(), axis, dst: None }
    }

    /// Sets the result's layout and type.
    pub fn dst(self, dst: &MemoryDesc) -> Self {
        Concat { dst: Some(dst.clone()), ..self }
    }
}

forward_methods!(Concat:
    /// Writes `srcs` to `dst`, one after the other along the axis.
    srcs
);

impl Describe for Concat {
    const NAME: &'static str = "concat";
    const IMPLEMENTATIONS: &'static [Implementation<usize>] = &[
        Implementation { name: "tiled", plan: plan_tiled },
        Implementation { name: "reference", plan: plan_reference },
    ];
    /// The axis.
    type Problem = usize;

    fn describe(&self) -> Result<(usize, Signature)> {
        let (srcs, axis) = (&self.srcs, self.axis);
        ensure!(!srcs.is_empty(), Self::NAME, "there should be at least one source");
        let first = &srcs[0];
        ensure!(axis < first.rank(), Self::NAME, "{first} has no axis {axis}");
        let (mut dims, mut signature) = (Dims::from(first.dims()), Signature::default());
        dims[axis] = 0;
        for src in srcs {
            let agrees = |other| other == axis || src.dims()[other] == dims[other];
            ensure!(
                src.data_type() == first.data_type()
                    && src.rank() == first.rank()
                    && (0..src.rank()).all(agrees),
                Self::NAME,
                "{first} and {src} should differ only along axis {axis}"
            );
            dims[axis] = dims[axis].saturating_add(src.dims()[axis]);
            signature = signature.input("src", src);
        }
        let open = MemoryDesc::new(&dims, first.data_type(), Layout::Any)?;
        let dst = self.dst.as_ref().unwrap_or(&open);
        Ok((axis, signature.output("dst", dst).expect_dims(Self::NAME, "dst", &dims)?))
    }
}

/// The destination as the copies write it, without blocks.
fn dst_layout(call: &Call) -> MemoryDesc {
    let dst = &call.outputs[0];
    // A source that lies both ways, as with one channel, counts on both sides.
    let elements_that = |lie_so: fn(&MemoryDesc) -> bool| -> usize {
        call.inputs.iter().filter(|src| lie_so(&src.compact())).map(MemoryDesc::element_count).sum()
    };
    if dst.strides().is_some() {
        dst.clone()
    } else if elements_that(MemoryDesc::is_channels_last) > elements_that(MemoryDesc::is_row_major)
    {
        dst.channels_last()
    } else {
        dst.row_major()
    }
}

fn plan_tiled(&axis: &usize, call: &Call) -> Result<Choice, Decline> {
    let dst = dst_layout(call);
    // A blocked destination is staged, and then the plan does the adding.
    let add =
        call.requests[0] == Request::Add && (call.outputs[0].is_any() || call.outputs[0] == dst);
    let settle = |src: &MemoryDesc| match src.is_any() {
        true => src.in_order(&dst.axis_order()),
        false => src.clone(),
    };
    let srcs: Vec<MemoryDesc> = call.inputs.iter().map(settle).collect();
    let (mut parts, mut start) = (Vec::new(), 0);
    for src in &srcs {
        let slice = dst.slice(axis, start, src.dims()[axis], 1);
        let (view, offset) = slice.ok().flatten().expect("dst is strided and holds every source");
        let copy = StridedCopy::new(src, &view, Conversion::Nearest, add);
        parts.push((copy, offset * dst.data_type().size()));
        start += src.dims()[axis];
    }

    // The copies advance together, so that they fill each stretch of dst while it is in the cache.
    let rounds = parts.iter().map(|(copy, _)| copy.tasks()).sum::<usize>().div_ceil(parts.len());
    // A small result, such as a shape, is not worth a second thread.
    let turns = rounds * parts.len();
    let task_turns = if dst.element_count() < TASK_ELEMENTS / 4 { turns.max(1) } else { 1 };
    let kernel = move |mut args: Args<'_>| {
        let (isa, inputs, dst) = (args.isa, args.inputs, Disjoint::new(args.output(0)));
        let take_turn = |turn: usize| {
            let (round, index) = (turn / parts.len(), turn % parts.len());
            let (copy, dst_start) = &parts[index];
            let before =
                |round: usize| (round as u128 * copy.tasks() as u128 / rounds as u128) as usize;
            for task in before(round)..before(round + 1) {
                // SAFETY: each task runs once, and the parts are different slices of a writable tensor.
                unsafe { copy.run_task(isa, task, inputs.get(index), &dst, *dst_start) };
            }
        };
        args.workers.for_each(turns / task_turns, |task, _| {
            (task * task_turns..(task + 1) * task_turns).for_each(take_turn)
        });
    };
    let choice = Choice::new(kernel, srcs, vec![dst]);
    Ok(if add { choice.honours_request(0) } else { choice })
}

fn plan_reference(&axis: &usize, call: &Call) -> Result<Choice, Decline> {
    let srcs: Vec<MemoryDesc> = call.inputs.iter().map(MemoryDesc::row_major).collect();
    let dst = call.outputs[0].row_major().with_type(srcs[0].data_type());
    let (count, rows) = (srcs.len(), dst.dims()[..axis].iter().product());
    let kernel = move |mut args: Args<'_>| {
        let (dst, mut written) = (args.output::<u8>(0), 0);
        for row in 0..rows {
            for src in (0..count).map(|index| args.input::<u8>(index)) {
                let len = src.len() / rows;
                dst[written..][..len].copy_from_slice(&src[row * len..][..len]);
                written += len;
            }
        }
    };
    Ok(Choice::new(kernel, srcs, vec![dst]))
}
