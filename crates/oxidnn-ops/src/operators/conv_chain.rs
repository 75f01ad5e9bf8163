//! Convolutions that run together, band by band.

use super::{Conv, Registered};
use crate::device::Query;
use crate::kernel::Prepared;
use crate::{Error, MemoryDesc, Operator, Result};
use oxidnn_primitives::{self as primitives, Primitive};

/// Two or three convolutions, each of which reads the result of the one before. Its kernel refuses
/// sizes at which they are as fast one after another.
///
/// The inputs are the data, and then each layer's others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvChain {
    /// Each with the number of its inputs besides the data.
    pub layers: Vec<(Conv, usize)>,
    /// As [`primitives::ConvChain::band_lines`].
    pub band_lines: Option<usize>,
}

impl ConvChain {
    fn describe(&self, inputs: &[MemoryDesc]) -> Result<primitives::ConvChain> {
        let count = 1 + self.layers.iter().map(|layer| layer.1).sum::<usize>();
        if inputs.len() != count {
            let reason = format!("it takes {count} inputs, but got {inputs:?}");
            return Err(Error::invalid(self.name(), reason));
        }
        let (mut own, mut others, mut layers) = (inputs[..1].to_vec(), &inputs[1..], Vec::new());
        for (conv, count) in &self.layers {
            own.extend_from_slice(others.split_off(..*count).expect("they were counted"));
            let layer = conv.describe(&own)?;
            own = layer.infer()?;
            layers.push(layer);
        }
        Ok(primitives::ConvChain { layers, band_lines: self.band_lines })
    }

    /// About how many values the first layer gives, if the inputs have the axes to tell.
    fn first_result(&self, inputs: &[MemoryDesc]) -> Option<usize> {
        let ([data, weights, ..], (conv, _)) = (inputs, self.layers.first()?) else { return None };
        let positions = data.element_count().checked_div(*data.dims().get(1)?)?;
        let positions =
            conv.window.stride.iter().try_fold(positions, |all, &by| all.checked_div(by))?;
        Some(positions.saturating_mul(*weights.dims().first()?))
    }
}

impl Operator for ConvChain {
    fn name(&self) -> &'static str {
        "convolutions"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        self.describe(inputs)?.infer()
    }
}

impl Registered for ConvChain {
    fn answer(&self, query: &Query<'_>) -> Result<Prepared> {
        // A model asks at each new size, so small ones are refused before any costly work.
        let is_large =
            |values| primitives::ConvChain::outgrows_caches(query.device.engine(), values);
        if self.band_lines.is_none() && !self.first_result(query.inputs).is_none_or(is_large) {
            return Err(Error::unsupported(self.name(), "the caches hold their results"));
        }
        query.primitive(&self.describe(query.inputs)?)
    }
}
