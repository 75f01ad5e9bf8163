//! Describing, borrowing and owning memory.

mod buffer;
mod data_type;
mod desc;
mod float;
mod heads;
mod lists;
mod owned;
#[cfg(test)]
mod tests;
mod views;

pub use buffer::{Buffer, BufferMut};
pub use data_type::{DataType, Element};
pub(crate) use desc::Dims;
pub use desc::{Layout, MemoryDesc};
pub(crate) use float::{Float, is_compiled};
pub(crate) use heads::Heads;
pub(crate) use lists::AxisList;
pub use owned::{AlignedBytes, Memory, advise_huge_pages};
pub(crate) use owned::{CACHE_LINE, LINE_VALUES};
pub(crate) use views::broadcast_dims;
