//! Random numbers from a seed that is a tensor.

use super::{Builtin, exactly, floats_mut};
use crate::kernel::{Call, Gradient, Prepared};
use crate::random::Random;
use crate::{DataType, Layout, MemoryDesc, Operator, Result};
use oxidnn_primitives::ensure;

/// Gives `f32` values spread evenly from 0 up to 1. The input is the seed, which is one `i64`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Uniform {
    /// The result's dimensions.
    pub dims: Vec<usize>,
}

impl Operator for Uniform {
    fn name(&self) -> &'static str {
        "uniform"
    }

    fn infer(&self, inputs: &[MemoryDesc]) -> Result<Vec<MemoryDesc>> {
        let [seed] = exactly(self, inputs)?;
        let fits = seed.data_type() == DataType::I64 && seed.element_count() == 1;
        ensure!(fits, self.name(), "the seed {seed} should be one i64");
        Ok(vec![MemoryDesc::new(&self.dims, DataType::F32, Layout::Any)?])
    }

    fn gradients(&self, _: &[MemoryDesc]) -> Result<Vec<Gradient>> {
        Ok(Vec::new())
    }
}

impl Builtin for Uniform {
    fn prepare(&self, call: &Call<'_>) -> Result<Prepared> {
        call.plain(|inputs, outputs| {
            let mut random = Random::new(inputs[0].as_slice::<i64>()?[0].cast_unsigned());
            floats_mut(&mut outputs[0])?.fill_with(|| random.unit());
            Ok(())
        })
    }
}
