//! Changing the element type or the layout.

use super::{Reshape, exactly};
use crate::kernel::Gradient;
use crate::{DataType, MemoryDesc, Result};
use oxidnn_primitives::Reorder;

/// Converts to another type. Floats become integers by rounding toward zero and saturating, and
/// integers become narrower by keeping their low bits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Cast {
    /// The result's type.
    pub to: DataType,
}

impl Cast {
    /// Converts to this type.
    pub fn new(to: DataType) -> Self {
        Cast { to }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<Reorder> {
        let [src] = exactly(self, inputs)?;
        Ok(Reorder::cast(src, self.to))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(converted_back(self.to, inputs))
    }
}

on_primitive!(Cast, "cast");

/// Copies into exactly the layout and type that a kernel wants, converting as [`Cast`] does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Convert {
    /// The result, with the input's dimensions.
    pub to: MemoryDesc,
}

impl Convert {
    /// Copies into this descriptor.
    pub fn new(to: &MemoryDesc) -> Self {
        Convert { to: to.clone() }
    }

    fn describe(&self, inputs: &[MemoryDesc]) -> Result<Reorder> {
        let [src] = exactly(self, inputs)?;
        Ok(Reorder::cast(src, self.to.data_type()).dst(&self.to))
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(converted_back(self.to.data_type(), inputs))
    }
}

on_primitive!(Convert, "reorder");

/// Only a conversion between floats has a gradient.
fn converted_back(to: DataType, inputs: &[MemoryDesc]) -> Vec<Gradient> {
    let is_smooth = to.is_float() && inputs[0].data_type().is_float();
    Vec::from_iter(is_smooth.then(|| passed_on(to, inputs, 0)))
}

/// Hands on a gradient of type `from` as that of the input with this index, which has as many
/// elements. It is a view, unless the types differ and so the dimensions do not.
pub(super) fn passed_on(from: DataType, inputs: &[MemoryDesc], index: usize) -> Gradient {
    let input = &inputs[index];
    if input.data_type() == from {
        Gradient::new(Reshape::exactly(input.dims()), [], [index])
    } else {
        Gradient::new(Cast::new(input.data_type()), [], [index])
    }
}
