//! Convolution and deconvolution.

use super::backward::HasBackward;
use super::product::{ProductInputs, prepare_product_backward, product_gradients, product_setters};
use super::window::window_setters;
use super::{Backward, Fused, Window};
use crate::kernel::{Call, Gradient, Prepared};
use crate::{DataType, Layout, MemoryDesc, Operator, Precision, Result};
use oxidnn_primitives::{self as primitives, ensure};
use smallvec::SmallVec;

/// A convolution or deconvolution over one to three spatial axes.
///
/// The inputs are data `[batch, channels, space...]`, weights `[out, channels / groups, kernel...]`
/// and perhaps a bias `[out]`. A deconvolution's weights are `[channels, out / groups, kernel...]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Conv {
    /// Stride, dilation and padding.
    pub window: Window,
    /// The channels fall into this many consecutive groups, each with filters of its own.
    pub groups: usize,
    /// For a deconvolution, what is added to the end of each axis; empty stands for nothing.
    pub transposed: Option<Vec<usize>>,
    /// What follows before the result is stored.
    pub fused: Vec<Fused>,
    /// How exact the factors are, if less so than the device's.
    pub precision: Precision,
}

impl Default for Conv {
    fn default() -> Self {
        Conv {
            window: Window::default(),
            groups: 1,
            transposed: None,
            fused: Vec::new(),
            precision: Precision::F32,
        }
    }
}

impl Conv {
    /// A convolution with stride 1, no padding and one group.
    pub fn new() -> Self {
        Self::default()
    }

    window_setters!();
    product_setters!();
    setters! {
        /// Sets the number of groups.
        groups(groups: usize) = groups;
        /// Makes it a deconvolution, with this output padding.
        transposed(output_padding: impl Into<Vec<usize>>) = Some(output_padding.into());
    }

    pub(super) fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::Conv> {
        let inputs = ProductInputs::new(self, inputs, &self.fused)?;
        let (mut conv, filter) =
            (self.of_factors(inputs.src, inputs.weights)?, inputs.weights.dims());
        let channels = if self.transposed.is_some() {
            self.groups.saturating_mul(filter[1])
        } else {
            filter[0]
        };
        if inputs.has_bias(self, channels, 1)? {
            conv = conv.f32_bias();
        }
        let conv = conv.precision(inputs.precision(self.precision));
        Ok(inputs.post_ops().fold(conv, primitives::Conv::then))
    }

    /// The primitive without a bias and without post-ops.
    pub(super) fn of_factors(
        &self,
        src: &MemoryDesc,
        weights: &MemoryDesc,
    ) -> Result<primitives::Conv> {
        let groups = self.groups;
        ensure!(
            src.rank() >= 3 && weights.rank() == src.rank(),
            self.name(),
            "data {src} and weights {weights} should have the same rank, 3 to 5"
        );
        let filter = weights.dims();
        ensure!(
            groups > 0 && filter[0].is_multiple_of(groups),
            self.name(),
            "weights {weights} do not fall into {groups} groups"
        );
        let mut dims = SmallVec::<[usize; 6]>::from_slice(filter);
        if groups > 1 {
            dims[0] /= groups;
            dims.insert(0, groups);
        }
        // Asking for the kernel's own layout and type makes the caller pack the weights, and keep them.
        let data_type =
            if weights.data_type().computes_in_f32() { DataType::F32 } else { weights.data_type() };
        let packed = MemoryDesc::new(&dims, data_type, Layout::Any)?;

        let (begin, end) = self.window.pads(&src.dims()[2..], &filter[2..]);
        let mut conv = primitives::Conv::new(src, &packed)
            .stride(&self.window.stride)
            .dilation(&self.window.dilation)
            .unequal_padding(begin, end);
        if let Some(output_padding) = &self.transposed {
            conv = conv.transposed(output_padding);
        }
        Ok(conv)
    }

    fn differentiate(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        let names = [
            "convolution backward data",
            "convolution backward weights",
            "convolution backward bias",
        ];
        product_gradients(self, &self.fused, inputs, names)
    }
}

on_primitive!(
    Conv,
    "convolution",
    fn in_place_inputs(&self, count: usize) -> std::ops::Range<usize> {
        super::product::operand_inputs(&self.fused, count)
    }
);

impl HasBackward for Conv {
    fn prepare_backward(&self, backward: &Backward<Self>, call: &Call<'_>) -> Result<Prepared> {
        prepare_product_backward!(
            &self.describe(&backward.inputs)?,
            &call.inputs()[0],
            backward,
            call
        )
    }
}
