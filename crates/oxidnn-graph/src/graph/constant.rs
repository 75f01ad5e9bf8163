//! Constants, as expressions that are evaluated only if no earlier program has their result.

use oxidnn_ops::internal::Version;
use oxidnn_ops::ops::{Broadcast, Cast, Reshape};
use oxidnn_ops::{DataType, Device, Error, MemoryDesc, Operator, Result, Tensor, compute};
use std::ops::Range;
use std::sync::Arc;

/// Tensors up to this size are known by their values, because a function makes its scalars and
/// shapes anew on each call.
const MAX_ELEMENTS_BY_VALUE: usize = 16;
/// Expressions are walked by recursion, and a file decides how many steps there are to fold.
const MAX_DEPTH: usize = 64;

/// Equal keys stand for equal values. A key keeps no tensor alive.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConstantKey {
    Stored(Version, MemoryDesc),
    Values(Vec<u8>, MemoryDesc),
    Applied(Arc<dyn Operator>, Vec<Arc<ConstantKey>>),
}

#[derive(Debug)]
enum Expression {
    Tensor(Tensor),
    Applied(Arc<dyn Operator>, Vec<Constant>),
}

/// A tensor that does not depend on the graph's inputs.
#[derive(Clone, Debug)]
pub(crate) struct Constant(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    key: Arc<ConstantKey>,
    expression: Expression,
    uniform: Option<f32>,
    /// Its layout is `any`.
    desc: MemoryDesc,
    depth: usize,
}

fn first_value(tensor: &Tensor) -> Result<f32> {
    if tensor.data_type() == DataType::F32 && tensor.desc().element_count() == 1 {
        return tensor.item();
    }
    let longer = tensor.dims().iter().zip(0..).filter(|(size, _)| **size > 1);
    let first = longer
        .map(|(_, axis)| axis)
        .try_fold(tensor.clone(), |part, axis| part.slice(axis, 0..1))?;
    first.cast(DataType::F32)?.item()
}

impl Constant {
    pub(crate) fn new(tensor: Tensor) -> Result<Constant> {
        let desc = tensor.desc().any();
        let key = match tensor.version().filter(|_| desc.element_count() > MAX_ELEMENTS_BY_VALUE) {
            Some(version) => ConstantKey::Stored(version, tensor.desc().clone()),
            None => ConstantKey::Values(tensor.to_bytes()?, desc.clone()),
        };
        let is_uniform = tensor.desc().span() == 1 && desc.data_type().computes_in_f32();
        let uniform = is_uniform.then(|| first_value(&tensor)).transpose()?;
        let expression = Expression::Tensor(tensor);
        Ok(Constant(Arc::new(Inner { key: key.into(), expression, uniform, desc, depth: 0 })))
    }

    pub(crate) fn key(&self) -> &Arc<ConstantKey> {
        &self.0.key
    }

    pub(crate) fn desc(&self) -> &MemoryDesc {
        &self.0.desc
    }

    /// The values, if they need no evaluating.
    pub(crate) fn as_tensor(&self) -> Option<&Tensor> {
        match &self.0.expression {
            Expression::Tensor(tensor) => Some(tensor),
            Expression::Applied(..) => None,
        }
    }

    /// The same as `f32`, in row-major order.
    pub(crate) fn floats(&self) -> Option<Vec<f32>> {
        self.as_tensor()?.cast(DataType::F32).ok()?.to_vec().ok()
    }

    /// The value of a single float that needs no evaluating.
    pub(crate) fn scalar(&self) -> Option<f32> {
        self.uniform().filter(|_| self.desc().element_count() == 1)
    }

    /// The same, but it may be broadcast.
    pub(crate) fn uniform(&self) -> Option<f32> {
        self.0.uniform
    }

    /// The result of `op` on this and `others`, unless it refuses them or the nesting is too deep.
    pub(crate) fn apply(&self, op: impl Operator, others: &[&Constant]) -> Option<Constant> {
        let inputs: Vec<Constant> =
            [self].iter().chain(others).map(|&input| input.clone()).collect();
        let depth =
            inputs.iter().map(|input| input.0.depth + 1).max().filter(|&d| d <= MAX_DEPTH)?;
        let descs: Vec<MemoryDesc> = inputs.iter().map(|input| input.desc().clone()).collect();
        let (desc, op) = (op.infer(&descs).ok()?.first()?.any(), op.to_shared());
        let keys = inputs.iter().map(|input| input.key().clone()).collect();
        let key = ConstantKey::Applied(op.clone(), keys).into();
        let expression = Expression::Applied(op, inputs);
        Some(Constant(Arc::new(Inner { key, expression, uniform: None, desc, depth })))
    }

    pub(crate) fn reshape(&self, dims: &[usize]) -> Option<Constant> {
        if self.desc().dims() == dims {
            Some(self.clone())
        } else {
            self.apply(Reshape::exactly(dims), &[])
        }
    }

    /// The same floats in `f32`, so that arithmetic on them does not round to a narrower type.
    pub(crate) fn widened(&self) -> Option<Constant> {
        match self.desc().data_type() {
            DataType::F32 => Some(self.clone()),
            _ => self.apply(Cast::new(DataType::F32), &[]),
        }
    }

    /// If this broadcasts to `dims` and varies along `axes` alone: its values along them, in `f32`.
    pub(crate) fn along(&self, dims: &[usize], axes: Range<usize>) -> Option<Constant> {
        let mut own = vec![1; dims.len().checked_sub(self.desc().rank())?];
        own.extend(self.desc().dims());
        let values = self.widened()?.reshape(&own[axes.clone()])?;
        if own[axes.clone()] == dims[axes.clone()] {
            return Some(values);
        }
        values.apply(Broadcast::new(&dims[axes]), &[])
    }

    pub(crate) fn evaluate(&self, device: &Device) -> Result<Tensor> {
        match &self.0.expression {
            Expression::Tensor(tensor) => tensor.to(device),
            Expression::Applied(op, inputs) => {
                let inputs = inputs.iter().map(|input| input.evaluate(device));
                let inputs: Vec<Tensor> = inputs.collect::<Result<_>>()?;
                let first = compute(&**op, &Vec::from_iter(&inputs), &mut [])?.into_iter().next();
                first.ok_or_else(|| Error::invalid(op.name(), "it has no output"))
            }
        }
    }
}
