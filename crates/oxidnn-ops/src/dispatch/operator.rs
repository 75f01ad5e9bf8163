//! What an operator is, apart from its kernels.

use crate::{MemoryDesc, Result};
use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// An operation with its attributes. It has no state, and its kernels are in a
/// [`Registry`](crate::kernel::Registry).
///
/// Derive `Clone`, `Debug`, `PartialEq`, `Eq` and `Hash`: the attributes are part of the cache's key.
pub trait Operator: Attributes + Any + fmt::Debug + Send + Sync {
    /// The name in errors and profiles.
    fn name(&self) -> &'static str;

    /// Checks the inputs and gives each output's dimensions and type. Layouts play no part.
    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>>;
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
