//! The default learning rates. `docs/training.md` has the measurements behind them.

use anyhow::{Result, ensure};
use oxidnn::nn::Weights;

pub(super) const FROM_SCRATCH: f64 = 0.003;
/// A new head has all to learn, and often in few steps.
pub(super) const NEW_HEAD_FACTOR: f64 = 3.0;
/// The rate of fine-tuning over the root mean square of the convolutions' weights.
const RELATIVE_STEP: f64 = 1.0 / 150.0;

/// A rate in proportion to the size of the convolutions' weights.
///
/// AdamW moves each weight by about the rate, whatever its size. A batch norm follows each
/// convolution, so only the change relative to that size matters, and published models differ
/// tenfold in it.
pub(super) fn of_fine_tuning(weights: &Weights) -> Result<f64> {
    let (mut squares, mut count) = (0.0, 0);
    for (_, kernel) in weights.iter().filter(|(_, tensor)| tensor.dims().len() == 4) {
        let values = kernel.to_vec::<f32>()?;
        squares += values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        count += values.len();
    }
    let size = (squares / count as f64).sqrt();
    ensure!(size.is_normal(), "the weights of its convolutions are all zero, or not all finite");
    // With two digits, the printed rate is the exact one, and can be given to --learning-rate.
    Ok(format!("{:.1e}", size * RELATIVE_STEP).parse()?)
}
