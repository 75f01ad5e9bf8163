//! What all kinds of normalisation share.

use super::prelude::*;
use crate::constants::normalization_flags::{name, use_scale, use_shift};
use crate::constants::text;

const NAME: &str = "normalisation";

/// A set of `constants::normalization_flags`.
#[derive(Clone, Copy)]
pub(super) struct Flags(i32);

impl Flags {
    /// Refuses any that are not `known`, and notes the settings.
    pub(super) fn read(
        context: &mut Context,
        flags: i32,
        known: i32,
        epsilon: f32,
    ) -> Result<Self> {
        let unknown = flags & !known;
        supported!(unknown == 0, NAME, "the flag {unknown:#x} ({})", text(name(unknown)));
        ensure!(
            context.prop_kind != prop_kind::backward_weights,
            NAME,
            "it has no pass for weights"
        );
        ensure!(epsilon >= 0.0, NAME, "epsilon should be 0 or more, but is {epsilon}");
        context.note(query::flags, flags);
        context.note(query::epsilon_f32, epsilon);
        Ok(Flags(flags))
    }

    pub(super) fn has(self, any_of: i32) -> bool {
        self.0 & any_of != 0
    }

    /// Declares the gradients of the scale and the shift, which only the full backward pass gives.
    pub(super) fn parameter_gradients(
        self,
        program: &mut Builder<'_>,
        context: &Context,
        desc: &Desc,
    ) -> Result<[TensorId; 2]> {
        let full = context.prop_kind == prop_kind::backward;
        Ok([
            program.output_if(full && self.has(use_scale), arg::diff_scale, desc)?,
            program.output_if(full && self.has(use_shift), arg::diff_shift, desc)?,
        ])
    }
}

pub(super) fn vector(len: usize, data_type: DataType) -> Result<Desc> {
    Ok(MemoryDesc::new(&[len], data_type, Layout::RowMajor)?.into())
}

/// An input if the primitive has it, and else the value that leaves the result as it is.
pub(super) fn parameter(
    program: &mut Builder<'_>,
    given: bool,
    number: i32,
    desc: &Desc,
) -> Result<TensorId> {
    match given {
        true => program.input(number, desc),
        false => program.constant(desc.native()?.dims(), f32::from(number == arg::scale)),
    }
}
