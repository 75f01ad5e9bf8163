//! Operators as methods of [`Tensor`](super::Tensor).

mod arithmetic;
mod extend;
mod nonzero;
mod random;
mod sequences;
mod suppression;
mod unique;
mod views;

pub use arithmetic::OfOneTensor;
pub use extend::Border;
pub use sequences::RecurrentWeights;
pub use suppression::Suppression;
pub use unique::Distinct;
pub use views::along_axis;
