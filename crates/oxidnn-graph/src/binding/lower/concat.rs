//! Letting the steps before a concatenation write their parts of it.

use super::{Candidate, Lowering, Target, is_as_good};
use crate::binding::memo::Destination;
use crate::binding::{BufferId, Home, Place, PlaceRef};
use oxidnn_ops::kernel::Prepared;
use oxidnn_ops::ops::Concat;
use oxidnn_ops::{MemoryDesc, Result};
use smallvec::SmallVec;
use std::slice;
use std::sync::Arc;

impl<'a> Lowering<'a> {
    /// Gives the place of the result, if the operator is a concatenation of which some step can write its
    /// part at no cost. The other parts are copied.
    pub(super) fn join_in_place(
        &mut self,
        &Candidate { context, op, prepared: apart, .. }: &Candidate<'a>,
        inputs: &[PlaceRef<'a>],
    ) -> Result<Option<PlaceRef<'a>>> {
        let Some(concat) = op.downcast_ref::<Concat>() else { return Ok(None) };
        let whole = &apart.outputs()[0];
        let axis = concat.axis.rem_euclid(whole.rank() as isize) as usize;
        let (mut parts, mut start) = (SmallVec::<[_; 2]>::new(), 0);
        for &input in inputs {
            let len = input.desc.dims()[axis];
            let Some((part, skip)) = whole.slice(axis, start, len, 1)? else { return Ok(None) };
            let writer = self.redirected(input, &part);
            parts.push((input, part, skip * whole.data_type().size(), writer));
            start += len;
        }
        // Buffers are in the order of their first steps, so the earliest one grows to hold them all.
        let buffers = parts.iter().filter_map(|(.., writer)| Some(writer.as_ref()?.0));
        let Some(host) = buffers.min() else { return Ok(None) };

        for (input, part, offset, writer) in parts {
            if let Some((buffer, prepared)) = writer {
                self.consume(input);
                let own = &mut self.buffers[buffer];
                (own.lifetime.bytes, own.made_by) = (0, None);
                let step = &mut self.steps[own.lifetime.first_step];
                (step.prepared, step.outputs[0]) = (prepared.clone(), (host, offset));
            } else {
                let target = Target { buffer: host, offset, replaces: None };
                self.copy_to(context, input, &part, Some(target))?;
            }
        }
        let lifetime = &mut self.buffers[host].lifetime;
        (lifetime.bytes, lifetime.last_step) = (whole.size_in_bytes(), self.steps.len() - 1);
        Ok(Some(Place { home: Home::Buffer(host), offset: 0, desc: whole }))
    }

    /// The buffer of an input that nothing else reads, and its step prepared to write as `part`.
    fn redirected(
        &mut self,
        input: PlaceRef<'a>,
        part: &MemoryDesc,
    ) -> Option<(BufferId, &'a Arc<Prepared>)> {
        let Home::Buffer(id) = input.home else { return None };
        let buffer = &self.buffers[id];
        let step = self.steps.get(buffer.lifetime.first_step)?;
        let is_private = buffer.pending_reads == 1
            && buffer.lifetime.last_step == buffer.lifetime.first_step
            && input.offset == 0
            && step.prepared.outputs() == slice::from_ref(input.desc);
        let &Candidate { context, op, ref given, prepared: apart } =
            buffer.made_by.as_ref().filter(|_| is_private)?;
        let destination = Destination { layout: Some(part), in_place: None };
        let moved = self.prepare(context, op, &given.clone(), destination).ok()?;
        is_as_good(moved, apart).then_some((id, moved))
    }
}
