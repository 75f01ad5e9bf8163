//! Weights and other constants. What a pass computes from them is an expression, which is
//! evaluated when a kernel first needs it. All that is done on the host: an accelerator gets only the forms
//! that its kernels want.

use oxidnn_ops::internal::{Lock, Version, f16};
use oxidnn_ops::ops::{Broadcast, Cast, Reshape};
use oxidnn_ops::{DataType, Device, Error, MemoryDesc, Operator, Result, Tensor, compute};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// Tensors up to this size are known by their values, because a function makes its scalars and
/// shapes anew on each call.
const MAX_ELEMENTS_BY_VALUE: usize = 16;
/// Expressions are walked by recursion, and a file decides how many steps there are to fold.
const MAX_DEPTH: usize = 64;
/// A part that an expression names twice is evaluated twice, so that could take exponential time.
const MAX_OPERATORS: usize = 512;

/// Equal keys stand for equal values. A key keeps no tensor alive.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConstantKey {
    Stored(Version, MemoryDesc),
    Values(Vec<u8>, MemoryDesc),
    Applied(Arc<dyn Operator>, Vec<Arc<ConstantKey>>),
}

/// A tensor that does not depend on the graph's inputs.
#[derive(Clone, Debug)]
pub(crate) struct Constant(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    key: Arc<ConstantKey>,
    /// An operator and its inputs, unless the values were stored.
    expression: Option<(Arc<dyn Operator>, Vec<Constant>)>,
    /// The values in one layout, with whose storage any others are kept. An expression has none at first.
    /// A constant and its [narrowed](Constant::narrowed) form may share them, in the narrow type.
    values: Arc<Lock<Option<Held>>>,
    uniform: Option<f32>,
    /// Its layout is `any`.
    desc: MemoryDesc,
    offered: MemoryDesc,
    depth: usize,
    operators: usize,
}

#[derive(Debug)]
struct Held {
    tensor: Arc<Tensor>,
    /// Only one layer reads them, and no kernel has asked for them yet.
    is_replaceable: bool,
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

/// `bf16` or `f16`, if dense floats lose nothing in it. Others show at once that they do.
fn exact_narrow_type(tensor: &Tensor) -> Option<DataType> {
    let is_dense = tensor.desc().span() == tensor.desc().element_count();
    let values = tensor.buffer_from(0).ok().filter(|_| is_dense)?.as_slice::<f32>().ok()?;
    let values = values.get(..tensor.desc().span())?;
    let all = |holds: fn(f32) -> bool| {
        values.chunks(1024).all(|part| part.iter().fold(true, |all, &x| all & holds(x)))
    };
    if all(|x| (x.to_bits() as u16 == 0) & !x.is_subnormal()) {
        return Some(DataType::Bf16);
    }
    all(|x| f16::from_f32_const(x).to_f32_const() == x).then_some(DataType::F16)
}

pub(crate) fn is_as_wanted(tensor: &Tensor, device: &Device, wanted: &MemoryDesc) -> bool {
    tensor.desc() == wanted && tensor.device().shares_memory(device)
}

impl Constant {
    pub(crate) fn new(tensor: Tensor) -> Result<Constant> {
        let desc = tensor.desc().any();
        let key = match tensor.version().filter(|_| desc.element_count() > MAX_ELEMENTS_BY_VALUE) {
            Some(version) => ConstantKey::Stored(version, tensor.desc().clone()),
            None => ConstantKey::Values(tensor.to_bytes()?, desc.clone()),
        };
        let tensor = tensor.to(tensor.device().host())?;
        let is_uniform = tensor.desc().span() == 1 && desc.data_type().computes_in_f32();
        let uniform = is_uniform.then(|| first_value(&tensor)).transpose()?;
        Ok(Constant(Arc::new(Inner {
            key: key.into(),
            expression: None,
            values: Lock::new(Some(Held { tensor: Arc::new(tensor), is_replaceable: false }))
                .into(),
            uniform,
            offered: Constant::offer(&desc),
            desc,
            depth: 0,
            operators: 0,
        })))
    }

    /// One that a single layer reads, so that its packed form may take the original's place.
    pub(crate) fn private(tensor: Tensor) -> Result<Constant> {
        let constant = Constant::new(tensor)?;
        constant.0.values.lock().iter_mut().for_each(|held| held.is_replaceable = true);
        Ok(constant)
    }

    /// Whether [narrowing](Constant::narrowed) it frees the original, or has done so.
    pub(crate) fn is_private(&self) -> bool {
        let values = self.0.values.lock();
        values.as_ref().is_some_and(|held| {
            held.is_replaceable || held.tensor.data_type() != self.desc().data_type()
        })
    }

    /// How a constant is described to a kernel: with its layout left open, if there is a choice.
    pub(crate) fn offer(desc: &MemoryDesc) -> MemoryDesc {
        if desc.element_count() == 1 { desc.row_major() } else { desc.any() }
    }

    pub(crate) fn offered(&self) -> &MemoryDesc {
        &self.0.offered
    }

    pub(crate) fn key(&self) -> &Arc<ConstantKey> {
        &self.0.key
    }

    pub(crate) fn desc(&self) -> &MemoryDesc {
        &self.0.desc
    }

    /// The operator and its inputs, if it is an expression of a `T`.
    pub(crate) fn applied<T: Operator>(&self) -> Option<(&T, &[Constant])> {
        let (op, inputs) = self.0.expression.as_ref()?;
        Some((op.downcast_ref()?, inputs))
    }

    /// Whether it is no expression. Unlike [`Constant::stored`], this widens nothing.
    pub(crate) fn is_stored(&self) -> bool {
        self.0.expression.is_none()
    }

    /// The values, if they need no evaluating.
    pub(crate) fn stored(&self) -> Option<Arc<Tensor>> {
        let values = self.is_stored().then(|| self.0.values.lock())?;
        let (tensor, own_type) = (&values.as_ref()?.tensor, self.desc().data_type());
        if tensor.data_type() == own_type {
            Some(tensor.clone())
        } else {
            tensor.cast(own_type).ok().map(Arc::new)
        }
    }

    /// The same stored `f32` values in a type of 16 bits, if one holds them all exactly. That is so of
    /// a half-precision model, and of most that were trained so. If the reader `rounds` them to `bf16`
    /// anyway, a private one is rounded here. A private original is freed.
    pub(crate) fn narrowed(&self, rounds: bool) -> Option<Constant> {
        let mut values = self.is_stored().then(|| self.0.values.lock())?;
        let Held { tensor, is_replaceable } = values.as_mut()?;
        if tensor.data_type() == DataType::F32 {
            let rounds = rounds && *is_replaceable;
            let narrow_type = if rounds { DataType::Bf16 } else { exact_narrow_type(tensor)? };
            if !*is_replaceable {
                return self.apply(Cast::new(narrow_type), &[]);
            }
            *tensor = Arc::new(tensor.cast(narrow_type).ok()?);
        }
        let desc = self.desc().with_type(tensor.data_type());
        let key =
            ConstantKey::Applied(Arc::new(Cast::new(desc.data_type())), vec![self.key().clone()])
                .into();
        let (offered, values) = (Constant::offer(&desc), self.0.values.clone());
        Some(Constant(Arc::new(Inner {
            key,
            expression: None,
            values,
            uniform: None,
            desc,
            offered,
            depth: 0,
            operators: 0,
        })))
    }

    /// The same as `f32`, in row-major order.
    pub(crate) fn floats(&self) -> Option<Vec<f32>> {
        self.stored()?.cast(DataType::F32).ok()?.to_vec().ok()
    }

    /// The value of a single float that needs no evaluating.
    pub(crate) fn scalar(&self) -> Option<f32> {
        self.uniform().filter(|_| self.desc().element_count() == 1)
    }

    /// The same, but it may be broadcast.
    pub(crate) fn uniform(&self) -> Option<f32> {
        self.0.uniform
    }

    /// The result of `op` on this and `others`, unless it refuses them or the expression grows too large.
    pub(crate) fn apply(&self, op: impl Operator, others: &[&Constant]) -> Option<Constant> {
        Constant::of(&op, [self].iter().chain(others).map(|&input| input.clone()).collect())
    }

    /// The same for all of an operator's inputs.
    pub(crate) fn of(op: &dyn Operator, inputs: Vec<Constant>) -> Option<Constant> {
        let depth =
            inputs.iter().map(|input| input.0.depth + 1).max().filter(|&d| d <= MAX_DEPTH)?;
        let operators = Some(1 + inputs.iter().map(|input| input.0.operators).sum::<usize>());
        let operators = operators.filter(|&count| count <= MAX_OPERATORS)?;
        let descs: Vec<MemoryDesc> = inputs.iter().map(|input| input.desc().clone()).collect();
        let (desc, op) = (op.infer(&descs).ok()?.first()?.any(), op.to_shared());
        let keys = inputs.iter().map(|input| input.key().clone()).collect();
        let key = ConstantKey::Applied(op.clone(), keys).into();
        let (expression, values) = (Some((op, inputs)), Arc::default());
        let offered = Constant::offer(&desc);
        Some(Constant(Arc::new(Inner {
            key,
            expression,
            values,
            uniform: None,
            desc,
            offered,
            depth,
            operators,
        })))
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

    /// The values, in any layout.
    pub(crate) fn evaluate(&self, device: &Device) -> Result<Arc<Tensor>> {
        let Some((op, inputs)) = &self.0.expression else {
            return self
                .stored()
                .ok_or_else(|| Error::invalid("model", "there is no memory to widen a constant"));
        };
        let inputs = inputs.iter().map(|input| input.evaluate(device)?.to(device.host()));
        let inputs: Vec<Tensor> = inputs.collect::<Result<_>>()?;
        let first = compute(&**op, &Vec::from_iter(&inputs), &mut [])?.into_iter().next();
        first.map(Arc::new).ok_or_else(|| Error::invalid(op.name(), "it has no output"))
    }

    /// The values as a kernel wants them, which are converted only once.
    ///
    /// The packed form of a [private](Constant::private) one takes the place of the original, which
    /// frees that, unless the form has other dimensions or is mostly filler. Other readers need the
    /// original, because packing turns subnormal values into zeros.
    pub(crate) fn as_wanted(&self, device: &Device, wanted: &MemoryDesc) -> Result<Arc<Tensor>> {
        let mut values = self.0.values.lock();
        let Some(Held { tensor, is_replaceable }) = &mut *values else {
            let tensor = Arc::new(self.evaluate(device)?.kept_as(device, wanted)?);
            *values = Some(Held { tensor: tensor.clone(), is_replaceable: false });
            return Ok(tensor);
        };
        let is_replaceable = std::mem::take(is_replaceable);
        if is_as_wanted(tensor, device, wanted) {
            return Ok(tensor.clone());
        }
        let form = Arc::new(tensor.kept_as(device, wanted)?);
        let replaces = is_replaceable
            && device.is_host()
            && wanted.strides().is_none()
            && wanted.any() == self.0.desc
            && wanted.size_in_bytes() <= tensor.desc().size_in_bytes() / 2 * 3;
        if replaces {
            // On the original's device, where whatever is computed from it should run.
            *tensor = Arc::new(form.to(tensor.device())?);
            return Ok(tensor.clone());
        }
        Ok(form)
    }
}

/// The constants of all a model's graphs, so that equal ones are folded and packed once.
#[derive(Default)]
pub(crate) struct SharedConstants {
    /// The graphs own them, so one that depends on the shapes goes with the last that uses it.
    by_key: HashMap<Arc<ConstantKey>, Weak<Inner>>,
    /// The number of entries after the dead ones were last removed.
    live: usize,
}

impl SharedConstants {
    /// The first constant with the same key that is still in use.
    pub(crate) fn share(&mut self, constant: &Constant) -> Constant {
        if let Some(first) = self.by_key.get(constant.key()).and_then(Weak::upgrade) {
            return Constant(first);
        }
        if self.by_key.len() > 2 * self.live {
            self.by_key.retain(|_, constant| constant.strong_count() > 0);
            self.live = self.by_key.len();
        }
        self.by_key.insert(constant.key().clone(), Arc::downgrade(&constant.0));
        constant.clone()
    }
}
