//! How the learning rate changes in a run.

use std::f64::consts::PI;

/// A learning rate that rises in a line to its peak, then falls to zero along half a cosine.
///
/// It has no state, so a resumed run needs only the number of its step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CosineSchedule {
    peak: f64,
    steps: u64,
    warm_up: u64,
}

impl CosineSchedule {
    /// For a run of `steps` steps, without a warm-up.
    pub fn new(peak: f64, steps: u64) -> Self {
        CosineSchedule { peak, steps, warm_up: 0 }
    }

    /// Sets how many of the steps rise. The first has `peak / steps`, and the last `peak`.
    pub fn warm_up(self, steps: u64) -> Self {
        CosineSchedule { warm_up: steps, ..self }
    }

    /// The rate of a step, counted from 0. It is zero after the run.
    pub fn rate(&self, step: u64) -> f64 {
        if step >= self.steps {
            0.0
        } else if step < self.warm_up {
            self.peak * (step + 1) as f64 / self.warm_up as f64
        } else {
            let progress = (step - self.warm_up) as f64 / (self.steps - self.warm_up) as f64;
            self.peak * (1.0 + (PI * progress).cos()) / 2.0
        }
    }
}
