//! How one call of a model differs from the plain one.

use crate::StepProfile;
use std::fmt;

/// The options of [`Model::run_with`](crate::Model::run_with).
///
/// ```no_run
/// use oxidnn::{Model, RunOptions, Tensor};
/// use std::time::{Duration, Instant};
///
/// let (model, image) = (Model::load("detector.onnx")?, Tensor::full(&[1, 3, 320, 320], 0f32)?);
/// let deadline = Instant::now() + Duration::from_secs(2);
/// let is_late = || Instant::now() > deadline;
/// let options = RunOptions::new().outputs(["scores"]).cancel_if(&is_late);
/// let scores = model.run_with(&[("image", image.into())], options)?.remove(0).into_tensor()?;
/// # Ok::<(), oxidnn::Error>(())
/// ```
#[derive(Default)]
pub struct RunOptions<'a> {
    pub(super) outputs: Option<Vec<&'a str>>,
    pub(super) is_cancelled: Option<&'a dyn Fn() -> bool>,
    pub(super) profile: Option<&'a mut Vec<StepProfile>>,
}

impl<'a> RunOptions<'a> {
    /// Those of a plain call.
    pub fn new() -> Self {
        RunOptions::default()
    }

    /// Gives the outputs of these names, in this order. Of a model from a file, only the layers that they
    /// need are run. Each choice is optimised on its first call, and shares the model's weights.
    pub fn outputs(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        RunOptions { outputs: Some(names.into_iter().collect()), ..self }
    }

    /// Ends the call with [`Error::Cancelled`](crate::Error::Cancelled) once `is_cancelled` says so. The
    /// calling thread asks it before each step and each round of a loop, so it should be quick.
    pub fn cancel_if(self, is_cancelled: &'a dyn Fn() -> bool) -> Self {
        RunOptions { is_cancelled: Some(is_cancelled), ..self }
    }

    /// Times each step, and appends it to `steps`. Binding a new shape is left out.
    pub fn profile(self, steps: &'a mut Vec<StepProfile>) -> Self {
        RunOptions { profile: Some(steps), ..self }
    }
}

impl fmt::Debug for RunOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunOptions").field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
