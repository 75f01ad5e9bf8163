//! Values that training changes.

mod parameter;

pub use parameter::Parameter;
