//! Operators as methods of [`Tensor`](super::Tensor).

mod arithmetic;
mod extend;
mod nonzero;
mod random;
mod sequences;
mod views;

pub use arithmetic::OfOneTensor;
pub use extend::Border;
pub use sequences::RecurrentWeights;
pub use views::along_axis;
