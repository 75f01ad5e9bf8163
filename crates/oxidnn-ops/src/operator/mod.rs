//! What an operator is, apart from its kernels.

mod gradient;

pub use gradient::{Gradient, Saved};

use crate::{Error, MemoryDesc, Result};
use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

/// An operation with its attributes. It has no state, and its kernels are in a
/// [`Registry`](crate::kernel::Registry).
///
/// Derive `Clone`, `Debug`, `PartialEq`, `Eq` and `Hash`: the attributes are part of the cache's key.
/// In the `oxidnn` crate, the methods' result is named `OperatorResult`.
pub trait Operator: Attributes + Any + fmt::Debug + Send + Sync {
    /// The name in errors and profiles.
    fn name(&self) -> &'static str;

    /// Checks the inputs and gives each output's dimensions and type. Layouts play no part.
    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>>;

    /// Of a call with this many inputs, those that the first output may replace: each of their
    /// elements is needed only for the output's element in the same place. A model then writes over
    /// one that nothing reads afterwards, with [`Request::InPlace`](crate::kernel::Request::InPlace).
    fn in_place_inputs(&self, _count: usize) -> Range<usize> {
        0..0
    }

    /// What runs in this operator's place when gradients are needed, if that is another: the same
    /// computation, with further outputs for the backward pass to read.
    fn for_training(&self) -> Option<Arc<dyn Operator>> {
        None
    }

    /// The backward pass of a call on these inputs, as they lie. An input that no entry names gets
    /// no gradient, and an output that none names is a constant. An entry of which no output is
    /// needed is dropped, so separate entries also save less.
    fn gradients(&self, inputs: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Err(Error::unsupported(self.name(), format!("it has no gradient for {inputs:?}")))
    }
}

/// Lets operators of different types be compared, hashed and cloned. It is implemented for you.
pub trait Attributes {
    /// A shared clone.
    fn to_shared(&self) -> Arc<dyn Operator>;
    #[doc(hidden)]
    fn equals(&self, other: &dyn Operator) -> bool;
    #[doc(hidden)]
    fn hash_into(&self, state: &mut dyn Hasher);
}

impl<T: Operator + Clone + Eq + Hash> Attributes for T {
    fn to_shared(&self) -> Arc<dyn Operator> {
        Arc::new(self.clone())
    }

    fn equals(&self, other: &dyn Operator) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn hash_into(&self, mut state: &mut dyn Hasher) {
        (self.name(), self).hash(&mut state);
    }
}

impl dyn Operator {
    /// The operator as a `T`, if it is one.
    pub fn downcast_ref<T: Operator>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

impl PartialEq for dyn Operator {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other)
    }
}

impl Eq for dyn Operator {}

impl Hash for dyn Operator {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash_into(state);
    }
}
