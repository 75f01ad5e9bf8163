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
mod epilogue;
mod finish;
mod microkernel;
mod panels;
mod post_op;
mod registers;

pub use args::ProductArgs;
pub(crate) use backward::FactorGradient;
pub use backward::{DataBackward, WeightsBackward};
pub(crate) use batch::Batch;
pub use bias::BiasBackward;
pub(crate) use block::{Block, MatrixTiles, Operands, TileRows, multiply_block};
pub(crate) use blocking::{BlockIndex, Blocking, Shape, even_part, panel_width};
pub(crate) use builders::finish_builders;
pub(crate) use epilogue::{Destination, Epilogue};
pub(crate) use finish::Finish;
pub(crate) use microkernel::{
    MAX_DEPTH, MAX_PANEL_WIDTH, MAX_PIECES, Pairing, Piece, ROWS, ZEROS, are_finite, is_wide,
};
pub(crate) use panels::{Ahead, Panels};
pub use post_op::{Fused, PostOp};
pub(crate) use registers::{Activation, InRegisters};

/// The multiplications and additions of a product with loops of these lengths.
pub(crate) fn flops<'a>(lengths: impl Iterator<Item = &'a usize>) -> u64 {
    lengths.fold(2, |count, &length| count.saturating_mul(length as u64))
}
