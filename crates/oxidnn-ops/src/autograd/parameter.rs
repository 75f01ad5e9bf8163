//! Values that training changes.

use super::backward::accumulate;
use crate::tensor::history::{History, Leaf};
use crate::{Device, Layout, Operator, Output, Result, Tensor, compute};
use oxidnn_primitives::{Lock, LockGuard, ensure};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

static CHANGES: AtomicU64 = AtomicU64::new(0);

/// A value that can change, with its gradient. Clones are handles to the same parameter.
///
/// ```
/// use oxidnn_ops::ops::{Binary, BinaryOp};
/// use oxidnn_ops::{Tensor, autograd::Parameter};
///
/// let x = Parameter::new(Tensor::full(&[], 5f32)?);
/// x.tracked().mul(&Tensor::full(&[], 2f32)?)?.backward()?;
/// x.update(Binary::new(BinaryOp::Sub), &[&x.take_grad().unwrap()])?;
/// assert_eq!(x.value().item::<f32>()?, 3.0);
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Clone)]
pub struct Parameter(Arc<Lock<State>>);

struct State {
    value: Tensor,
    grad: Option<Tensor>,
    version: u64,
    frozen: bool,
}

impl State {
    fn note_change(&mut self) {
        self.version += 1;
        CHANGES.fetch_add(1, Ordering::Release);
    }

    fn ensure_fits(&self, role: &str, tensor: &Tensor) -> Result<()> {
        let (own, given) = (self.value.desc(), tensor.desc());
        ensure!(own.any() == given.any(), "parameter", "{given} cannot be the {role} of {own}");
        ensure!(
            tensor.placeholder_number().is_none(),
            "parameter",
            "its {role} cannot be a placeholder"
        );
        Ok(())
    }
}

impl Parameter {
    /// A parameter that starts with this value.
    pub fn new(value: Tensor) -> Self {
        Parameter(Arc::new(Lock::new(State {
            value: value.detach(),
            grad: None,
            version: 0,
            frozen: false,
        })))
    }

    /// One that gets no gradient, such as a running mean. It is saved and loaded like the others.
    pub fn frozen(value: Tensor) -> Self {
        let parameter = Parameter::new(value);
        parameter.set_frozen(true);
        parameter
    }

    fn lock(&self) -> LockGuard<'_, State> {
        self.0.lock()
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

    /// The present value, with a history that leads here. That of a frozen parameter, or of one that
    /// holds integers, has none.
    pub fn tracked(&self) -> Tensor {
        let state = self.lock();
        let mut value = state.value.clone();
        if !state.frozen && value.data_type().is_float() {
            value.history = Some(Arc::new(History::Read(Box::new(self.clone()), state.version)));
        }
        value
    }

    /// The sum of the gradients so far, in row-major order, if there have been any.
    pub fn grad(&self) -> Option<Tensor> {
        self.lock().grad.clone()
    }

    /// Takes the gradient away, so that the next backward pass starts a new sum.
    pub fn take_grad(&self) -> Option<Tensor> {
        self.lock().grad.take()
    }

    /// Adds to the gradient, as a backward pass does.
    pub fn add_grad(&self, gradient: &Tensor) -> Result<()> {
        let mut gradient = gradient.detach().to_layout(Layout::RowMajor)?;
        let mut state = self.lock();
        state.ensure_fits("gradient", &gradient)?;
        gradient.bring_to(state.value.device())?;
        accumulate(&mut state.grad, gradient)
    }

    /// How many times the value has changed.
    pub fn version(&self) -> u64 {
        self.lock().version
    }

    /// How many times any parameter of the process has changed. What was computed from parameters
    /// is up to date while this stays the same.
    #[doc(hidden)]
    pub fn change_count() -> u64 {
        CHANGES.load(Ordering::Acquire)
    }

    /// Replaces the value by one of the same dimensions and type.
    pub fn set(&self, value: Tensor) -> Result<()> {
        let mut state = self.lock();
        state.ensure_fits("value", &value)?;
        state.note_change();
        state.value = value.detach();
        Ok(())
    }

    /// Moves the value and any gradient to a device, where its updates then run.
    pub fn move_to(&self, device: &Device) -> Result<()> {
        let mut state = self.lock();
        let grad = state.grad.as_ref().map(|grad| grad.to(device)).transpose()?;
        (state.value, state.grad) = (state.value.to(device)?, grad);
        state.note_change();
        Ok(())
    }

    /// Applies an operator to the value and then `others`, in place.
    pub fn update(&self, op: impl Operator, others: &[&Tensor]) -> Result<()> {
        Parameter::update_together(&op, [self], others)
    }

    /// Applies an operator whose first inputs are these distinct parameters, and whose outputs replace them.
    #[doc(hidden)]
    pub fn update_together<'a>(
        op: &dyn Operator,
        parameters: impl IntoIterator<Item = &'a Parameter>,
        others: &[&Tensor],
    ) -> Result<()> {
        let mut states: Vec<_> = parameters.into_iter().map(Parameter::lock).collect();
        let values = states.iter_mut().map(|state| &mut state.value).enumerate();
        let mut outputs: Vec<_> =
            values.map(|(index, value)| Output::InPlace(index, value)).collect();
        compute(op, others, &mut outputs)?;
        states.iter_mut().for_each(|state| state.note_change());
        Ok(())
    }
}

impl Leaf for Parameter {
    fn version(&self) -> u64 {
        Parameter::version(self)
    }

    fn take_grad(&self) -> Option<Tensor> {
        Parameter::take_grad(self)
    }

    fn add_grad(&self, gradient: &Tensor) -> Result<()> {
        Parameter::add_grad(self, gradient)
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Parameter({})", self.value().desc())
    }
}
