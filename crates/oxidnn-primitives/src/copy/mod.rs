//! The engine that moves and converts elements: under `Reorder`, concat, and the plans' staging.

mod convert;
mod matrix;
mod pairs;
mod rectangle;
mod strided;
mod tile;

pub(crate) use convert::{Conversion, convert, round_to_odd};
pub(crate) use matrix::Matrix;
pub(crate) use rectangle::{Rectangle, TileShape};
pub(crate) use strided::StridedCopy;
pub(crate) use tile::move_tile;
