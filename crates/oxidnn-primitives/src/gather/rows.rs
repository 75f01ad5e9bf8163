//! Gathering as copies of rows. A row is all that lies inside the indexed axis in memory.

use super::{check, resolve};
use crate::DataType;
use crate::cpu::TASK_ELEMENTS;
use crate::elementwise::walk::Walk;
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice, Decline};
use bytemuck::Pod;
use std::sync::atomic::{AtomicBool, Ordering};

struct Rows {
    /// Over the axes outside the indexed one.
    outer: Walk,
    /// Over one row.
    inner: Walk,
    row_len: usize,
    /// Of the indexed axis.
    size: usize,
    stride: isize,
}

pub(super) fn plan(&axis: &usize, call: &Call) -> Result<Choice, Decline> {
    let (given, indices) = (&call.inputs[0], &call.inputs[1]);
    let src = if given.strides().is_some() { given.clone() } else { given.row_major() };
    let (dims, order) = (src.dims(), src.axis_order());
    let place = order.iter().position(|&own| own == axis).expect("every axis has a place");
    let (outer, inner) = (&order[..place], &order[place + 1..]);
    let walk = |axes| Walk::new(&src, dims, axes).expect("the source has strides");
    let rows = Rows {
        outer: walk(outer),
        inner: walk(inner),
        row_len: inner.iter().map(|&own| dims[own]).product(),
        size: dims[axis],
        stride: src.strides().expect("the source has strides")[axis],
    };

    let in_dst = |&own: &usize| if own < axis { own } else { own + indices.rank() - 1 };
    let picked = axis..axis + indices.rank();
    let order: Dims =
        outer.iter().map(in_dst).chain(picked).chain(inner.iter().map(in_dst)).collect();
    let size = src.data_type().size();
    let kernel = move |args: Args<'_>| match size {
        1 => rows.run::<u8>(args),
        2 => rows.run::<u16>(args),
        4 => rows.run::<u32>(args),
        _ => rows.run::<u64>(args),
    };
    let inputs = vec![src, indices.row_major().with_type(DataType::I64)];
    Ok(Choice::new(kernel, inputs, vec![call.outputs[0].in_order(&order)]))
}

impl Rows {
    fn run<T: Pod + Send + Sync>(&self, mut args: Args<'_>) {
        let (src, indices, dst) = (args.input::<T>(0), args.input::<i64>(1), args.output::<T>(0));
        let is_outside = AtomicBool::new(false);
        args.workers.for_each_chunk(dst, TASK_ELEMENTS, |task, dst, _| {
            if self.copy(src, indices, task * TASK_ELEMENTS, dst).is_none() {
                is_outside.store(true, Ordering::Relaxed);
            }
        });
        if is_outside.into_inner()
            && let Err(error) = check(indices, self.size)
        {
            args.fail(error);
        }
    }

    /// Fills `dst`, which begins at element `start` of the result. Stops at an index outside the axis.
    fn copy<T: Pod>(
        &self,
        src: &[T],
        indices: &[i64],
        start: usize,
        mut dst: &mut [T],
    ) -> Option<()> {
        let (row, mut column) = (start / self.row_len, start % self.row_len);
        let (mut table, mut pick) = (row / indices.len(), row % indices.len());
        let along = |index| Some(resolve(index, self.size)? as isize * self.stride);
        while !dst.is_empty() {
            let base = self.outer.offset(table);
            let picks = &indices[pick..];
            if self.row_len == 1 {
                let elements = dst.split_off_mut(..picks.len().min(dst.len()))?;
                for (element, &index) in elements.iter_mut().zip(picks) {
                    *element = src[base.wrapping_add_signed(along(index)?)];
                }
            } else {
                for &index in picks {
                    let len = dst.len().min(self.row_len - column);
                    if len == 0 {
                        break;
                    }
                    let shift = base as isize - self.inner.origin() as isize + along(index)?;
                    self.inner.copy(src, shift, column..column + len, dst.split_off_mut(..len)?);
                    column = 0;
                }
            }
            (table, pick) = (table + 1, 0);
        }
        Some(())
    }
}
