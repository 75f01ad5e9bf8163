//! Vector operations and vector maths, with the instruction set chosen at run time.
//!
//! A kernel is written once, generic over [`Simd`], and [`dispatch!`] runs it on an [`Isa`].
//! Only detection creates an `Isa`, so holding one proves that the CPU has its instructions.
//!
//! ```
//! use oxidnn_simd::{Isa, Simd, dispatch};
//!
//! #[inline(always)]
//! fn double<S: Simd>(simd: S, values: &mut [f32]) {
//!     let mut vectors = values.chunks_exact_mut(S::LANES);
//!     for lanes in &mut vectors {
//!         (simd.load(lanes) * 2.0).store(lanes);
//!     }
//!     let tail = vectors.into_remainder();
//!     (simd.load_partial(tail) * 2.0).store_partial(tail);
//! }
//!
//! let mut values = [1.5; 19];
//! dispatch!(Isa::best(), |simd| double(simd, &mut values));
//! assert_eq!(values, [3.0; 19]);
//! ```
//!
//! # Inlining
//!
//! Code gets an instruction set's features only by being inlined into `dispatch!` or
//! [`Simd::enter`]. Mark every function and closure that handles an [`F32`] `#[inline(always)]`,
//! and do not hand such a closure to an iterator adapter or to `array::map`. Otherwise the kernel
//! stays correct but each operation becomes a call. For the same reason, dispatch inside a
//! parallel task and not around the pool.

mod backend;
mod bundle;
mod dot;
mod isa;
mod math;
mod narrow;
mod vector;

pub use bundle::Bundle;
pub use dot::{Dot, Lanes, bf16_bits};
#[doc(hidden)]
pub use isa::{DotToken, Token};
pub use isa::{Isa, IsaError};
pub use narrow::{look_up, most_of_pairs};
pub use vector::{F32, Lanewise, Mask, Simd};

/// The lanes of the widest vector, for sizing arrays in generic code.
pub const MAX_LANES: usize = 16;
