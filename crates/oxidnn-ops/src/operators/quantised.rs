//! Products of quantised factors, functions of bytes, and quantising to a tensor's own range.

use super::product::{operand_inputs, post_ops};
use super::{Conv, Fused, Registered, exactly};
use crate::device::Query;
use crate::kernel::Prepared;
use crate::{DataType, MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, BlockMatmul, Primitive, ensure};

/// What a [`QuantisedProduct`] multiplies, with the inputs that it takes before its fused steps' operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum QuantisedFactors {
    /// Bytes of data and of weights, the data's zero point, and perhaps one for each channel of the
    /// result, in this convolution.
    Conv(Conv),
    /// The same in a matrix product.
    Matmul,
    /// Floats, codes of this many bits, their scales and perhaps their zero points, as [`BlockMatmul`] has them.
    Blocks {
        /// 2, 4 or 8.
        bits: usize,
        /// As [`BlockMatmul::exact`].
        is_exact: bool,
    },
}

/// A product with quantised weights. Scales and biases are fused steps. It has no gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QuantisedProduct {
    /// What is multiplied.
    pub factors: QuantisedFactors,
    /// What follows before the result is stored.
    pub fused: Vec<Fused>,
    /// For bytes: `i32` without fused steps, `f32`, or `u8`, which is rounded and saturated. For blocks, `f32`.
    pub result: DataType,
}

/// Evaluates the body with the named variable bound to the operator's primitive, of whichever kind.
macro_rules! with_primitive {
    ($op:expr, $inputs:expr, |$primitive:ident| $body:expr) => {{
        let (own, operands) = $inputs.split_at(operand_inputs(&$op.fused, $inputs.len()).start);
        let steps = post_ops(&$op.fused, operands);
        macro_rules! of_bytes {
            ($bare:expr) => {{
                let bare =
                    if own.len() > 3 { $bare.integer_with_zero_points() } else { $bare.integer() };
                $op.check_zero_points(own, &bare.infer()?[0])?;
                let dst = bare.infer()?[0].any().with_type($op.result);
                let $primitive = steps.fold(bare, |all, step| all.then(step)).dst(&dst);
                $body
            }};
        }
        match &$op.factors {
            QuantisedFactors::Conv(conv) => {
                let [src, weights] = $op.byte_factors(own)?;
                of_bytes!(conv.of_factors(src, weights)?)
            }
            QuantisedFactors::Matmul => {
                let [src, weights] = $op.byte_factors(own)?;
                of_bytes!(primitives::Matmul::new(src, weights))
            }
            &QuantisedFactors::Blocks { bits, is_exact } => {
                let $primitive =
                    steps.fold($op.of_blocks(own, bits)?.exact(is_exact), BlockMatmul::then);
                $body
            }
        }
    }};
}

impl QuantisedProduct {
    /// One with nothing fused, whose result is its sums.
    pub fn new(factors: QuantisedFactors) -> Self {
        let has_floats = matches!(factors, QuantisedFactors::Blocks { .. });
        let result = if has_floats { DataType::F32 } else { DataType::I32 };
        QuantisedProduct { factors, fused: Vec::new(), result }
    }

    /// The same with more fused steps, and with this type of result.
    pub fn then(&self, steps: impl IntoIterator<Item = Fused>, result: DataType) -> Self {
        let fused = self.fused.iter().copied().chain(steps).collect();
        QuantisedProduct { factors: self.factors.clone(), fused, result }
    }

    fn byte_factors<'a>(&self, inputs: &'a [MemoryDesc]) -> Result<[&'a MemoryDesc; 2]> {
        let [src, weights, _] =
            exactly(self, &inputs[..if inputs.len() == 4 { 3 } else { inputs.len() }])?;
        Ok([src, weights])
    }

    fn check_zero_points(&self, inputs: &[MemoryDesc], dst: &MemoryDesc) -> Result<()> {
        let axis = if self.factors == QuantisedFactors::Matmul { dst.rank() - 1 } else { 1 };
        for ((factor, own), count) in inputs.iter().zip(&inputs[2..]).zip([1, dst.dims()[axis]]) {
            let fits = own.element_count() == count && own.data_type() == factor.data_type();
            ensure!(
                fits,
                self.name(),
                "a zero point is {own}, but {factor} needs {count} of its type"
            );
        }
        Ok(())
    }

    /// Which of its `count` inputs belong to its fused steps.
    pub fn operands(&self, count: usize) -> std::ops::Range<usize> {
        operand_inputs(&self.fused, count)
    }

    fn of_blocks(&self, inputs: &[MemoryDesc], bits: usize) -> Result<BlockMatmul> {
        ensure!(self.result == DataType::F32, self.name(), "it cannot give {}", self.result);
        // Asking for the kernel's own layout makes the caller pack them, and keep them.
        let (own, zero_points) = inputs.split_at(inputs.len().min(3));
        let [src, codes, scales] = exactly(self, own)?;
        let product = BlockMatmul::new(src, &codes.any(), &scales.any(), bits);
        match zero_points {
            [] => Ok(product),
            _ => exactly(self, zero_points).map(|[own]| product.zero_points(&own.any())),
        }
    }
}

impl Operator for QuantisedProduct {
    fn name(&self) -> &'static str {
        match self.factors {
            QuantisedFactors::Conv(_) => "int8 convolution",
            QuantisedFactors::Matmul => "int8 matmul",
            QuantisedFactors::Blocks { bits: 2, .. } => "2-bit matmul",
            QuantisedFactors::Blocks { bits: 4, .. } => "4-bit matmul",
            QuantisedFactors::Blocks { .. } => "8-bit matmul",
        }
    }

    fn in_place_inputs(&self, count: usize) -> std::ops::Range<usize> {
        self.operands(count)
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        with_primitive!(self, inputs, |primitive| primitive.infer())
    }
}

impl Registered for QuantisedProduct {
    fn answer(&self, query: &Query<'_>) -> Result<Prepared> {
        with_primitive!(self, query.inputs, |primitive| query.primitive(&primitive))
    }
}

/// Gives floats as `u8`, and the scale and the zero point that span their range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DynamicQuantise;

impl DynamicQuantise {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::DynamicQuantise> {
        exactly(self, inputs).map(|[src]| primitives::DynamicQuantise::new(src))
    }
}

on_primitive!(forward DynamicQuantise, "dynamic quantise");

/// Replaces each `u8` by its entry in the second input, which has 256.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup;

impl Lookup {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Lookup> {
        let [src, table] = exactly(self, inputs)?;
        let fits = table.dims() == [256] && table.data_type() == DataType::U8;
        ensure!(fits, self.name(), "the table is {table}, but should be u8[256]");
        Ok(primitives::Lookup::new(src))
    }
}

on_primitive!(forward Lookup, "lookup");
