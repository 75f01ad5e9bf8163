//! Operators whose result shares the input's storage. Where the layout cannot express the view, as
//! with blocked storage, the input is copied to row-major order first.

use super::backward::HasBackward;
use super::{Backward, Builtin, ReduceOp, exactly, resolve_axis};
use crate::kernel::{Call, Gradient, Prepared};
use crate::{MemoryDesc, Operator, Result};
use oxidnn_primitives::{Reduction, ensure};
use smallvec::SmallVec;

/// A descriptor, and the elements by which its buffer begins after the input's.
type View = Option<(MemoryDesc, usize)>;

/// Implements an operator whose `view` method gives its result, and whose `differentiate` method
/// gives the gradient for a valid input.
macro_rules! as_view {
    ($op:ident, $name:literal) => {
        impl Operator for $op {
            fn name(&self) -> &'static str {
                $name
            }

            fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
                let [input] = exactly(self, inputs)?;
                Ok(self.view(&input.row_major())?.map(|(desc, _)| desc.any()).into_iter().collect())
            }

            fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
                self.infer(inputs)?;
                Ok(vec![self.differentiate(inputs)])
            }
        }

        impl Builtin for $op {
            fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
                call.view(|input| self.view(input))
            }
        }
    };
}

/// The same elements in the same logical order, under other dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Reshape {
    /// The new dimensions. One of them may be -1, for whatever is left.
    pub dims: Vec<isize>,
    /// How many of the first axes and how many of the last stay as they are. `dims` replaces the others.
    pub kept: [usize; 2],
}

impl Reshape {
    /// Reshapes to `dims`.
    pub fn new(dims: impl Into<Vec<isize>>) -> Self {
        Reshape { dims: dims.into(), kept: [0; 2] }
    }

    /// Reshapes to the dimensions of some tensor.
    pub fn exactly(dims: &[usize]) -> Self {
        Reshape::new(Vec::from_iter(dims.iter().map(|&size| size.try_into().unwrap_or(isize::MAX))))
    }

    /// Leaves so many of the first axes and of the last as they are, whatever their sizes.
    pub fn keeping(self, kept: [usize; 2]) -> Self {
        Reshape { kept, ..self }
    }

    fn view(&self, input: &MemoryDesc) -> Result<View> {
        let [first, last] = self.kept;
        ensure!(
            first.saturating_add(last) <= input.rank(),
            self.name(),
            "{input} has no {first} first and {last} last axes to keep"
        );
        let (before, rest) = input.dims().split_at(first);
        let (replaced, after) = rest.split_at(rest.len() - last);
        let known = self
            .dims
            .iter()
            .filter(|&&size| size >= 0)
            .fold(1, |count: usize, size| count.saturating_mul(size.unsigned_abs()));
        let open = self.dims.iter().copied().filter(|&size| size < 0);
        let count: usize = replaced.iter().product();
        let fits = if open.clone().next().is_none() {
            known == count
        } else {
            open.eq([-1]) && known > 0 && count.is_multiple_of(known)
        };
        ensure!(
            fits,
            self.name(),
            "{}{input} cannot become {:?}",
            if self.kept == [0; 2] {
                String::new()
            } else {
                format!("the sizes {replaced:?} from axis {first} of ")
            },
            self.dims
        );
        let own =
            self.dims.iter().map(|&size| usize::try_from(size).unwrap_or_else(|_| count / known));
        let mut dims = SmallVec::<[_; 6]>::from_slice(before);
        own.chain(after.iter().copied()).for_each(|size| dims.push(size));
        Ok(input.reshape(&dims)?.map(|desc| (desc, 0)))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Gradient {
        Gradient::new(Reshape::exactly(inputs[0].dims()), [], [0])
    }
}

as_view!(Reshape, "reshape");

/// A matrix, with the axes before one axis as its rows and the rest as its columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Flatten {
    /// The first axis of the columns. It may equal the rank.
    pub axis: isize,
}

impl Flatten {
    /// Splits the axes before `axis`.
    pub fn new(axis: isize) -> Self {
        Flatten { axis }
    }

    fn view(&self, input: &MemoryDesc) -> Result<View> {
        let axis = if self.axis == input.rank() as isize {
            input.rank()
        } else {
            resolve_axis(self, self.axis, input)?
        };
        let (rows, columns) = input.dims().split_at(axis);
        Ok(input.reshape(&[rows.iter().product(), columns.iter().product()])?.map(|desc| (desc, 0)))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Gradient {
        Gradient::new(Reshape::exactly(inputs[0].dims()), [], [0])
    }
}

as_view!(Flatten, "flatten");

/// Puts the axes in another order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Transpose {
    /// For each axis of the result, the input's axis.
    pub axes: Vec<usize>,
}

impl Transpose {
    /// Takes the axes in this order.
    pub fn new(axes: impl Into<Vec<usize>>) -> Self {
        Transpose { axes: axes.into() }
    }

    fn view(&self, input: &MemoryDesc) -> Result<View> {
        Ok(Some((input.permute(&self.axes)?, 0)))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Gradient {
        let mut back = Vec::from_iter(0..inputs[0].rank());
        back.sort_by_key(|&axis| self.axes[axis]);
        Gradient::new(Transpose::new(back), [], [0])
    }
}

as_view!(Transpose, "transpose");

/// Evenly spaced indices of one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Slice {
    /// The axis that is cut.
    pub axis: isize,
    /// The first index.
    pub start: usize,
    /// How many indices there are.
    pub len: usize,
    /// From one index to the next; it may be negative.
    pub step: isize,
}

impl Slice {
    /// `len` consecutive indices from `start` on.
    pub fn new(axis: isize, start: usize, len: usize) -> Self {
        Slice { axis, start, len, step: 1 }
    }

    setters! {
        /// Sets the distance from one index to the next.
        step(step: isize) = step;
    }

    fn view(&self, input: &MemoryDesc) -> Result<View> {
        input.slice(resolve_axis(self, self.axis, input)?, self.start, self.len, self.step)
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Gradient {
        Backward::gradient("slice backward", self, inputs, [], [0])
    }
}

as_view!(Slice, "slice");

impl HasBackward for Slice {
    fn prepare_backward(&self, _: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let whole = &call.outputs()[0];
        let axis = resolve_axis(self, self.axis, whole)?;
        let (&Slice { start, len, step, .. }, size) = (self, whole.dims()[axis]);
        let (count, inner) =
            (whole.element_count(), whole.dims()[axis + 1..].iter().product::<usize>());
        call.plain(move |inputs, outputs| {
            let (parts, whole) = (inputs[0].as_bytes(), outputs[0].reborrow().into_bytes());
            let run = whole.len() / count * inner;
            whole.fill(0);
            for (index, part) in parts.chunks_exact(run).enumerate() {
                let at = start.wrapping_add_signed((index % len).cast_signed() * step);
                whole[(index / len * size + at) * run..][..run].copy_from_slice(part);
            }
            Ok(())
        })
    }
}

/// Repeats the input to fill larger dimensions, by NumPy's rules.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Broadcast {
    /// The result's dimensions.
    pub dims: Vec<usize>,
}

impl Broadcast {
    /// Fills `dims`.
    pub fn new(dims: impl Into<Vec<usize>>) -> Self {
        Broadcast { dims: dims.into() }
    }

    fn view(&self, input: &MemoryDesc) -> Result<View> {
        Ok(input.broadcast_to(&self.dims)?.map(|desc| (desc, 0)))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Gradient {
        Backward::gradient("broadcast backward", self, inputs, [], [0])
    }
}

as_view!(Broadcast, "broadcast");

impl HasBackward for Broadcast {
    fn prepare_backward(&self, _: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        let (repeated, own) = (&call.inputs()[0], call.outputs()[0].dims());
        let added = repeated.rank() - own.len();
        let axes = (0..repeated.rank()).filter(|&axis| axis < added || own[axis - added] == 1);
        call.primitive_outputs(
            &Reduction::new(repeated, ReduceOp::Sum, &Vec::from_iter(axes)),
            &[0],
        )
    }
}
