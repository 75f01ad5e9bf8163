//! The kinds of factors that the one loop nest multiplies.
//!
//! The nest moves words of 32 bits, which it holds as `f32`. With bytes, a word is four neighbouring
//! terms of a sum, so a tensor of 64 channels is handled as one of 16 words. Only the register
//! tile's multiplication and the delivery of the sums look inside a word.

use super::Pairing;
use crate::plan::{Decline, decline_unless};
use crate::{DataType, MemoryDesc};

/// The bytes in a word.
pub(crate) const WORD: usize = size_of::<f32>();

/// What a product multiplies. A descriptor says floats, bytes or blocks, and its kernel may be more exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Factors {
    #[default]
    Floats,
    /// Floats times weights of this type of 16 bits, which are widened as they are used.
    Narrow(DataType),
    /// Floats that are rounded to `bf16` as they are used, times pairs of `bf16`.
    Rounded,
    /// Pairs of `bf16` on both sides.
    Bf16,
    Bytes(ByteFactors),
    /// Floats times small integers. Their scales are the third input, and any zero points the fourth.
    Blocks {
        has_zero_points: bool,
    },
}

/// Bytes less their zero points. The source's is the third input, and any of the weights the fourth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ByteFactors {
    pub(crate) signed_src: bool,
    pub(crate) unsigned_weights: bool,
    pub(crate) has_weight_zero_points: bool,
    /// As [`Factors::in_lanes`] computes: the weights and the sums are whole numbers in `f32`, not integers.
    pub(crate) as_floats: bool,
}

/// How weights are cut into panels.
#[derive(Clone, Copy)]
pub(crate) struct PanelAxes {
    pub(crate) column_axis: usize,
    pub(crate) panel_width: usize,
    /// The axis of which a word holds several.
    pub(crate) term_axis: usize,
}

impl Factors {
    /// How many inputs come before the bias.
    pub(super) const fn inputs(self) -> usize {
        match self {
            Factors::Bytes(bytes) => 3 + bytes.has_weight_zero_points as usize,
            Factors::Blocks { has_zero_points } => 3 + has_zero_points as usize,
            _ => 2,
        }
    }

    /// For products in `bf16` of which each value of `src` takes part in so many. Rounding a tile's rows
    /// is repeated for each block of columns and for each tap, so with many it pays to round all beforehand.
    pub(crate) fn in_bf16(src: &MemoryDesc, uses: usize) -> Self {
        const FEW_USES: usize = 512;
        if uses > FEW_USES || src.data_type() == DataType::Bf16 {
            Factors::Bf16
        } else {
            Factors::Rounded
        }
    }

    pub(crate) fn are_bytes(self) -> bool {
        matches!(self, Factors::Bytes(_))
    }

    pub(super) fn has_integer_sums(self) -> bool {
        matches!(self, Factors::Bytes(ByteFactors { as_floats: false, .. }))
    }

    /// The same for a kernel that gives each byte a lane of its own, and whose sums have so many terms.
    pub(crate) fn in_lanes(self, terms: usize) -> Result<Self, Decline> {
        /// So many products of bytes have a sum below 2²⁴, which `f32` holds exactly.
        const MAX_EXACT_TERMS: usize = 256;
        let Factors::Bytes(bytes) = self else { return Ok(self) };
        decline_unless(terms <= MAX_EXACT_TERMS, "the sums would not be exact")?;
        Ok(Factors::Bytes(ByteFactors { as_floats: true, ..bytes }))
    }

    /// For an implementation that takes only floats.
    pub(crate) fn floats_only(self) -> Result<(), Decline> {
        decline_unless(self == Factors::Floats, "the factors are not floats")
    }

    /// What the tiles of a matrix product of these multiply.
    pub(crate) fn pairing(self) -> Pairing {
        match self {
            Factors::Bytes(_) => Pairing::Bytes,
            Factors::Rounded => Pairing::Rounded,
            Factors::Bf16 => Pairing::Bf16,
            _ => Pairing::Matrix,
        }
    }

    /// As [`Plan::arithmetic`](crate::Plan::arithmetic).
    pub(crate) fn name(self) -> &'static str {
        match self {
            Factors::Floats | Factors::Blocks { .. } => "f32",
            Factors::Narrow(DataType::F16) => "f32*f16",
            Factors::Narrow(_) => "f32*bf16",
            Factors::Rounded | Factors::Bf16 => "bf16",
            Factors::Bytes(ByteFactors { signed_src, unsigned_weights, .. }) => {
                [["u8*i8", "u8*u8"], ["i8*i8", "i8*u8"]][usize::from(signed_src)]
                    [usize::from(unsigned_weights)]
            }
        }
    }

    /// How many terms of a sum one word of the source holds.
    pub(crate) fn per_word(self) -> usize {
        match self {
            Factors::Bytes(_) => WORD,
            Factors::Bf16 => 2,
            _ => 1,
        }
    }

    /// A tensor with its axes in `order`, as the nest reads it on the left. The last of them holds the
    /// terms of a sum, and is filled up to whole words.
    pub(crate) fn left(self, desc: &MemoryDesc, order: &[usize]) -> Result<MemoryDesc, Decline> {
        let terms = order[order.len() - 1];
        let data_type = if self == Factors::Bf16 { DataType::Bf16 } else { desc.data_type() };
        match self.per_word() {
            1 => Ok(desc.in_order(order).f32()),
            count if desc.dims()[terms].is_multiple_of(count) => {
                Ok(desc.in_order(order).with_type(data_type))
            }
            count => MemoryDesc::blocked(desc.dims(), data_type, order, &[(terms, count)])
                .map_err(|_| "the source is too large"),
        }
    }

    /// Weights with their axes in `order`, around panels.
    pub(crate) fn packed(
        self,
        weights: &MemoryDesc,
        order: &[usize],
        PanelAxes { column_axis, panel_width, term_axis }: PanelAxes,
    ) -> Result<MemoryDesc, Decline> {
        let panel = (column_axis, panel_width);
        let in_words = |data_type: DataType| {
            let blocks = [panel, (term_axis, WORD / data_type.size())];
            MemoryDesc::blocked(weights.dims(), data_type, order, &blocks).ok()
        };
        match self {
            Factors::Floats | Factors::Bytes(ByteFactors { as_floats: true, .. }) => {
                weights.packed(order, &[panel])
            }
            Factors::Narrow(own) => {
                weights.packed(order, &[panel]).map(|packed| packed.with_type(own))
            }
            Factors::Rounded | Factors::Bf16 => in_words(DataType::Bf16),
            Factors::Bytes(_) | Factors::Blocks { .. } => in_words(weights.data_type()),
        }
        .ok_or("the weights are too large to pack")
    }
}
