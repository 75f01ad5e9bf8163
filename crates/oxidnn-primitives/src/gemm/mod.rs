//! The matrix product under convolution, deconvolution, inner product and matmul.
//!
//! The result is cut into blocks, one for each task ([`Blocking`]). A block's right-hand side
//! stays in the second cache as column panels, while tiles of a few rows pass over it
//! ([`multiply_block`]). A tile reads its left-hand side where it lies, through a list of row
//! pointers ([`Piece`]), which is how a convolution avoids building a matrix of patches.

mod args;
mod backward;
mod batch;
mod bias;
mod block;
mod blocking;
mod builders;
mod destination;
mod epilogue;
mod factors;
mod finish;
#[cfg(test)]
mod integer_tests;
mod microkernel;
mod multiplier;
#[cfg(test)]
mod narrow_tests;
mod operands;
mod panels;
mod post_op;
mod registers;
mod rescale;
mod rounding;
mod row;
mod splitting;
mod words;
mod zero_point;

pub use args::ProductArgs;
pub(crate) use backward::FactorGradient;
pub use backward::{DataBackward, WeightsBackward};
pub(crate) use batch::Batch;
pub use bias::BiasBackward;
pub(crate) use block::multiply_block;
pub(crate) use blocking::{BlockIndex, Blocking, Shape, even_part, panel_width};
pub(crate) use builders::{finish_builders, integer_builder};
pub(crate) use destination::Destination;
pub(crate) use epilogue::Epilogue;
pub(crate) use factors::{ByteFactors, Factors, PanelAxes, WORD};
pub(crate) use finish::Finish;
pub(crate) use microkernel::{
    MAX_DEPTH, MAX_PANEL_WIDTH, MAX_PIECES, Pairing, Piece, ROWS, ZEROS, are_finite,
};
pub(crate) use multiplier::{Multiplier, PackedColumns, ProductSize};
pub(crate) use operands::{Block, MatrixTiles, Operands, TileRows};
pub(crate) use panels::{Ahead, Panels, Widths};
pub use post_op::{Fused, PostOp};
pub(crate) use registers::{Activation, InRegisters, LongActivation};
pub(crate) use rescale::{Requantiser, Scaling};
pub(crate) use rounding::{MIN_ROUNDED_DEPTH, MIN_ROUNDED_ROWS};
use row::{RowProduct, STREAMS};
pub(crate) use splitting::Lightness;
pub(crate) use words::{WordLayout, Words};
pub(crate) use zero_point::ZeroPoints;

/// The multiplications and additions of a product with loops of these lengths.
pub(crate) fn flops<'a>(lengths: impl Iterator<Item = &'a usize>) -> u64 {
    lengths.fold(2, |count, &length| count.saturating_mul(length as u64))
}
