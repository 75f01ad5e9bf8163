//! Functions of one element.

use crate::{Isa, Result, ensure};
use oxidnn_simd::{Simd, dispatch};
use std::hash;

/// A function of one element, `x`. NaN stays NaN.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Eltwise {
    /// `max(x, 0)`.
    Relu,
    /// `x` held within 0 and 6.
    Relu6,
    /// `x` held within bounds.
    Clip {
        /// The lower bound.
        min: f32,
        /// The upper bound, which may not be less.
        max: f32,
    },
}

impl Eltwise {
    pub(crate) fn validate(self, operation: &'static str) -> Result<()> {
        if let Eltwise::Clip { min, max } = self {
            ensure!(min <= max, operation, "clip's bounds {min} and {max} are not in order");
        }
        Ok(())
    }

    /// The bounds, if the function only holds values within bounds. Kernels fuse that in registers.
    pub(crate) fn as_clamp(self) -> Option<[f32; 2]> {
        match self {
            Eltwise::Relu => Some([0.0, f32::INFINITY]),
            Eltwise::Relu6 => Some([0.0, 6.0]),
            Eltwise::Clip { min, max } => Some([min, max]),
        }
    }

    /// Replaces each value by the function of it.
    pub(crate) fn apply(self, isa: Isa, values: &mut [f32]) {
        let [min, max] = self.as_clamp().unwrap();
        dispatch!(isa, |simd| for lanes in values.chunks_mut(isa.lanes()) {
            simd.load_partial(lanes)
                .at_least(simd.splat(min))
                .at_most(simd.splat(max))
                .store_partial(lanes);
        });
    }

    pub(crate) fn reference(self, x: f64) -> f64 {
        let [min, max] = self.as_clamp().unwrap();
        x.clamp(min.into(), max.into())
    }

    fn key(self) -> impl Eq + hash::Hash {
        let parameters = match self {
            Eltwise::Clip { min, max } => [min, max],
            _ => [0.0; 2],
        };
        (std::mem::discriminant(&self), parameters.map(f32::to_bits))
    }
}

impl PartialEq for Eltwise {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Eltwise {}

impl hash::Hash for Eltwise {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
