//! Letting a concatenation append to a session's state where that lies.

use super::{Candidate, Lowering, Target};
use crate::binding::{Growth, Home, Place, PlaceRef};
use oxidnn_ops::ops::Concat;
use oxidnn_ops::{Error, Layout, MemoryDesc, Result};

/// Room is reserved for at least so many positions, and then doubled.
const LEAST_ROOM: usize = 256;

impl<'a> Lowering<'a> {
    /// Lets the input with this index grow, up to a length. The caller sees to it that it has one reader.
    pub(in crate::binding) fn allow_growth(&mut self, input: usize, limit: usize) {
        self.may_grow.insert(input, limit);
    }

    /// Notes that something else reads what lies there, which must so stay as it is.
    pub(in crate::binding) fn forbid_growth(&mut self, place: PlaceRef<'_>) {
        if let Home::Input(input) = place.home {
            self.may_grow.remove(&input);
        }
    }

    /// Gives the place of the result, if the operator appends to an input that may grow. Only the other parts are copied.
    pub(super) fn append_in_place(
        &mut self,
        &Candidate { context, op, prepared, .. }: &Candidate<'a>,
        inputs: &[PlaceRef<'a>],
    ) -> Result<Option<PlaceRef<'a>>> {
        let (Some(concat), Some(Home::Input(input))) =
            (op.downcast_ref::<Concat>(), inputs.first().map(|own| &own.home))
        else {
            return Ok(None);
        };
        let Some(limit) = self.may_grow.remove(input) else { return Ok(None) };
        let joined = &prepared.outputs()[0];
        let (axis, mut dims) =
            (concat.axis.rem_euclid(joined.rank() as isize) as usize, joined.dims().to_vec());
        let (mut start, len) = (inputs[0].desc.dims()[axis], dims[axis]);
        if len > limit.max(start) {
            return Err(Error::invalid(
                "session",
                format!("its state would grow to a length of {len}, above the limit of {limit}"),
            ));
        }
        dims[axis] = len.next_power_of_two().max(LEAST_ROOM).min(limit).max(len);
        let room = MemoryDesc::new(&dims, joined.data_type(), Layout::RowMajor)?;
        let part =
            |start, len| room.slice(axis, start, len, 1).map(|part| part.expect("it has strides"));

        let buffer = self.add_buffer(&room);
        self.buffers[buffer].is_state = true;
        for &other in &inputs[1..] {
            let (desc, skip) = part(start, other.desc.dims()[axis])?;
            let target = Target { buffer, offset: skip * room.data_type().size(), replaces: None };
            self.copy_to(context, other, &desc, Some(target))?;
            start += desc.dims()[axis];
        }
        let desc = self.hold(part(0, len)?.0);
        self.growths.push((buffer, Growth { input: *input, axis, room }));
        Ok(Some(Place { home: Home::Buffer(buffer), offset: 0, desc }))
    }
}
