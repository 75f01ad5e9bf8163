//! Values that training changes.

use crate::{Operator, Output, Result, Tensor, compute};
use oxidnn_primitives::ensure;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A value that can change, with its gradient. Clones are handles to the same parameter.
#[derive(Clone)]
pub struct Parameter(Arc<Mutex<State>>);

struct State {
    value: Tensor,
    grad: Option<Tensor>,
    version: u64,
    frozen: bool,
}

impl Parameter {
    /// A parameter that starts with this value.
    pub fn new(value: Tensor) -> Self {
        Parameter(Arc::new(Mutex::new(State { value, grad: None, version: 0, frozen: false })))
    }

    /// One that gets no gradient, such as a running mean. It is saved and loaded like the others.
    pub fn frozen(value: Tensor) -> Self {
        let parameter = Parameter::new(value);
        parameter.set_frozen(true);
        parameter
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it gets no gradient.
    pub fn is_frozen(&self) -> bool {
        self.lock().frozen
    }

    /// Stops or resumes its training, from the next forward pass on.
    pub fn set_frozen(&self, frozen: bool) {
        self.lock().frozen = frozen;
    }

    /// The present value, as a plain tensor that later changes leave alone.
    pub fn value(&self) -> Tensor {
        self.lock().value.clone()
    }

    /// The present value, for a computation whose gradient is wanted.
    pub fn tracked(&self) -> Tensor {
        self.value()
    }

    /// The sum of the gradients so far, in row-major order, if there have been any.
    pub fn grad(&self) -> Option<Tensor> {
        self.lock().grad.clone()
    }

    /// How many times the value has changed.
    pub fn version(&self) -> u64 {
        self.lock().version
    }

    /// Replaces the value by one of the same dimensions and type.
    pub fn set(&self, value: Tensor) -> Result<()> {
        let mut state = self.lock();
        let (old, new) = (state.value.desc(), value.desc());
        ensure!(old.any() == new.any(), "parameter", "{old} cannot be replaced by {new}");
        state.version += 1;
        state.value = value;
        Ok(())
    }

    /// Applies an operator to the value and then `others`, in place.
    pub fn update(&self, op: impl Operator, others: &[&Tensor]) -> Result<()> {
        let mut state = self.lock();
        state.version += 1;
        compute(&op, others, &mut [Output::InPlace(0, &mut state.value)]).map(drop)
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Parameter({})", self.value().desc())
    }
}
