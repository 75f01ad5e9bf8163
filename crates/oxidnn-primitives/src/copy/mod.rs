//! The engine that moves and converts elements: under `Reorder`, concat, and the plans' staging.

mod convert;
mod matrix;
mod strided;
mod tile;

pub(crate) use convert::{Conversion, convert, round_to_odd};
pub(crate) use matrix::Matrix;
pub(crate) use strided::StridedCopy;
pub(crate) use tile::{Rectangle, TileShape, move_tile};
