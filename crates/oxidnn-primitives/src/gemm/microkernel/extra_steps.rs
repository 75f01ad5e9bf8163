//! The steps that [`splitting`](crate::gemm::splitting) adds to a panel, in a list for each of its vectors.
//!
//! An entry is a step's number and then the weights. The numbers rise, and [`END`] follows the last.

use super::Piece;
use oxidnn_simd::{F32, Simd};

pub(crate) const END: u32 = u32::MAX;

/// The words of a list, which has room for every step.
pub(crate) fn list_len(lanes: usize, steps: usize) -> usize {
    steps * (1 + lanes) + 1
}

/// Adds a tile's extra steps for one panel of a copy, whose lists begin at `lists` and have room for `steps`.
///
/// # Safety
/// The pieces' rows must be readable from `shift` words on, and the panel must have `V` vectors.
#[inline(always)]
pub(super) unsafe fn add_extra_steps<S: Simd, const M: usize, const V: usize>(
    simd: S,
    (pieces, shift): (&[Piece], usize),
    (lists, steps): (*const f32, usize),
    sums: &mut [[F32<S>; V]; M],
) {
    // A loop over the vectors would not be unrolled, and would put the sums in memory.
    macro_rules! for_vectors {
        ($($vector:literal)*) => {$(if const { $vector < V } {
            let mut entry = lists.wrapping_add($vector * list_len(S::LANES, steps));
            for piece in pieces {
                let (rows, end) = (piece.rows, piece.first_step + piece.steps);
                // SAFETY: `END` is past every piece, and a row is read only at a step within its piece.
                unsafe {
                    while let step = (*entry).to_bits() as usize && step < end {
                        // A tile leaves out the runs that are all padding.
                        if let Some(step) = step.checked_sub(piece.first_step) {
                            let weights = simd.read(entry.add(1));
                            for row in 0..M {
                                let (sum, left) = (&mut sums[row][$vector % V], *rows[row].add(shift + step));
                                *sum = sum.add_light_bytes(simd.splat(left), weights);
                            }
                        }
                        entry = entry.add(1 + S::LANES);
                    }
                }
            }
        })*};
    }
    for_vectors!(0 1 2 3);
}
