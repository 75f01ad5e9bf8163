//! Shape arithmetic that only picks and joins sizes.
//!
//! Exporters spell the target of a reshape as a chain of slices, casts and concatenations of shapes.
//! The whole chain becomes one node, so that binding runs no kernel for it.

use crate::expansion::{Argument, Expansion, Term, Translation};
use oxidnn_ops::ops::{Cast, Concat, Gather, Reshape, Slice};
use oxidnn_ops::{DataType, Device, Layout, MemoryDesc, Operator, Result, Tensor};
use smallvec::SmallVec;

/// A longer list is no shape.
const MAX_LEN: usize = 4 * MemoryDesc::MAX_RANK;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Size {
    Fixed(i64),
    /// `source` is a value, or in a node the index of an input. A cast to `i32` has kept only its low bits.
    Of {
        source: usize,
        axis: usize,
        is_truncated: bool,
    },
}

impl Size {
    fn truncated(self) -> Size {
        match self {
            Size::Fixed(size) => Size::Fixed((size as i32).into()),
            Size::Of { source, axis, .. } => Size::Of { source, axis, is_truncated: true },
        }
    }
}

/// A scalar or a vector of integers, each of which is a constant or the size of some axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SizeList {
    desc: MemoryDesc,
    sizes: Vec<Size>,
}

fn is_list(desc: &MemoryDesc) -> bool {
    desc.rank() <= 1
        && desc.element_count() <= MAX_LEN
        && matches!(desc.data_type(), DataType::I64 | DataType::I32)
}

fn integers(tensor: &Tensor) -> Option<Vec<i64>> {
    is_list(tensor.desc()).then(|| tensor.cast(DataType::I64).ok()?.to_vec().ok())?
}

impl SizeList {
    /// What a [`Layer::gives_sizes`](crate::Layer::gives_sizes) makes of a value that is like `example`.
    pub(crate) fn of_shape(
        device: &Device,
        translation: &Translation,
        source: usize,
        example: &MemoryDesc,
    ) -> Option<SizeList> {
        // Each size of the probe is the number of its axis.
        let axes = Vec::from_iter(0..example.rank());
        let desc = &MemoryDesc::new(&axes, example.data_type(), Layout::Any).ok()?;
        let expansion = Expansion::record(
            device,
            &[Argument::Placeholder { desc, is_open: false }],
            &**translation,
        )
        .ok()?
        .expansion()?;
        let [Term::Tensor(axes)] = &expansion.outputs[..] else { return None };
        let size = |axis| Size::Of { source, axis: axis as usize, is_truncated: false };
        Some(SizeList {
            desc: axes.desc().any(),
            sizes: integers(axes)?.into_iter().map(size).collect(),
        })
    }

    /// What a function gives, if it only moves the elements of lists. Each argument that has one of `lists` is a placeholder.
    pub(crate) fn of_moves(
        device: &Device,
        translation: &Translation,
        arguments: &[Argument<'_>],
        lists: &[Option<&SizeList>],
    ) -> Option<SizeList> {
        let expansion = Expansion::record(device, arguments, &**translation).ok()?.expansion()?;
        let mut numbered = Vec::from_iter(lists.iter().map(|list| list.cloned()));
        for application in &expansion.applications {
            let sizes_of = |term: &Term| match term {
                Term::Number(number) => Some(numbered[*number].as_ref()?.sizes.clone()),
                Term::Tensor(tensor) => {
                    Some(integers(tensor)?.into_iter().map(Size::Fixed).collect())
                }
            };
            let inputs = application.inputs.iter().map(sizes_of).collect::<Option<Vec<_>>>()?;
            let sizes = moved(&*application.op, inputs)?;
            let desc = expansion.result(application.outputs.start).filter(|desc| is_list(desc))?;
            numbered.push(Some(SizeList { desc: desc.clone(), sizes }));
        }
        let [Term::Number(output)] = expansion.outputs[..] else { return None };
        numbered.swap_remove(output)
    }

    /// The list for a node, and the values that are that node's inputs.
    pub(crate) fn for_node(&self) -> (SizeList, Vec<usize>) {
        let (mut list, mut inputs) = (self.clone(), Vec::new());
        for size in &mut list.sizes {
            if let Size::Of { source, .. } = size {
                *source = inputs.iter().position(|own| own == source).unwrap_or_else(|| {
                    inputs.push(*source);
                    inputs.len() - 1
                });
            }
        }
        (list, inputs)
    }

    /// The values of a node's list.
    pub(crate) fn evaluate(&self, inputs: &[Option<&Tensor>]) -> Result<Tensor> {
        let value = |size: &Size| match *size {
            Size::Fixed(size) => size,
            Size::Of { source, axis, is_truncated } => {
                let size = inputs[source].expect("each input is given").dims()[axis] as i64;
                if is_truncated { (size as i32).into() } else { size }
            }
        };
        let (dims, values) = (self.desc.dims(), self.sizes.iter().map(value));
        match self.desc.data_type() {
            DataType::I32 => Tensor::from_slice(
                dims,
                &values.map(|own| own as i32).collect::<SmallVec<[_; 8]>>(),
            ),
            _ => Tensor::from_slice(dims, &values.collect::<SmallVec<[_; 8]>>()),
        }
    }
}

/// The result of an operator that has accepted these inputs, if it only moves their elements.
fn moved(op: &dyn Operator, inputs: Vec<Vec<Size>>) -> Option<Vec<Size>> {
    let first = inputs.first()?;
    if let Some(&Slice { start, len, step, .. }) = op.downcast_ref() {
        Some((0..len).map(|at| first[start.wrapping_add_signed(at as isize * step)]).collect())
    } else if op.downcast_ref::<Gather>().is_some() {
        let picked = |index: &Size| match *index {
            Size::Fixed(index @ ..0) => {
                first.iter().rev().nth(usize::try_from(!index).ok()?).copied()
            }
            Size::Fixed(index) => first.get(usize::try_from(index).ok()?).copied(),
            Size::Of { .. } => None,
        };
        inputs[1].iter().map(picked).collect()
    } else if let Some(Cast { to: DataType::I32, .. }) = op.downcast_ref() {
        Some(first.iter().map(|size| size.truncated()).collect())
    } else {
        let keeps_all = op.downcast_ref::<Cast>().is_some()
            || op.downcast_ref::<Concat>().is_some()
            || op.downcast_ref::<Reshape>().is_some();
        keeps_all.then(|| inputs.concat())
    }
}
