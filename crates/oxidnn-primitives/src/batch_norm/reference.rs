//! Batch normalisation, one element at a time.

use super::BatchNorm;
use crate::Eltwise;
use crate::plan::{Args, Call, Choice, Decline};

impl BatchNorm {
    /// Where the elements of a channel lie in a row-major tensor.
    fn offsets_of(&self, channel: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        let (dims, axis) = (self.src.dims(), self.axis);
        let (channels, inner) = (dims[axis], dims[axis + 1..].iter().product::<usize>());
        (0..self.src.element_count() / channels)
            .map(move |at| (at / inner * channels + channel) * inner + at % inner)
    }
}

pub(super) fn plan_forward(norm: &BatchNorm, call: &Call) -> Result<Choice, Decline> {
    let norm = norm.clone();
    let kernel = move |mut args: Args<'_>| {
        let dst = args.output::<f32>(0);
        let input = |index, at: usize| f64::from(args.input::<f32>(index)[at]);
        for channel in 0..norm.src.dims()[norm.axis] {
            let [scale, shift, mean, variance] = [1, 2, 3, 4].map(|index| input(index, channel));
            let deviation = (variance + f64::from(norm.epsilon.0)).sqrt();
            for at in norm.offsets_of(channel) {
                let residual = if norm.residual.is_some() { input(5, at) } else { 0.0 };
                let sum = scale * (input(0, at) - mean) / deviation + shift + residual;
                dst[at] = if norm.relu { Eltwise::Relu.reference(sum) } else { sum } as f32;
            }
        }
    };
    Ok(Choice::plain_f32(kernel, call))
}
