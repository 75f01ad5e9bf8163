//! The engine that moves and converts elements: under `Reorder`, concat, and the plans' staging.

mod convert;
mod strided;
mod tile;

pub(crate) use convert::{Conversion, convert, round_to_odd};
pub(crate) use strided::StridedCopy;
pub(crate) use tile::{Rectangle, TileShape, move_tile};
