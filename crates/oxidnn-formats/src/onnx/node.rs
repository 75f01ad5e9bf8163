//! What a translator sees of a node.

use super::proto::{AttributeProto, AttributeType, TensorProto};
use super::resolve::Resolved;
use super::small_types::SmallType;
use super::tensor::data_type;
use crate::half::is_half;
pub(super) use oxidnn_graph::Translation;
use oxidnn_ops::{DataType, Device, Error, Precision, Result, Tensor, internal};
use std::array;
use std::fmt::Debug;
use std::sync::Arc;

/// Lists of axes, sizes and indices are short, but a broadcast constant can claim to be any length.
const MAX_LIST_LEN: usize = 1 << 20;
/// The most values that are worked out one by one, as for Range or the weights of a cubic Resize.
const MAX_TABLE_LEN: usize = 1 << 24;

/// Gives a stored tensor, and the type in which it was stored.
type ReadTensor<'a> = &'a mut dyn FnMut(&TensorProto) -> Result<(Tensor, DataType)>;

/// A node that is being translated. Reading an attribute takes it, and any that are left are refused.
pub(super) struct Node<'a> {
    pub(super) op: Op,
    pub(super) opset: i64,
    pub(super) device: &'a Device,
    resolved: &'a Resolved<'a>,
    attributes: Vec<(&'a str, &'a AttributeProto)>,
    read_tensor: ReadTensor<'a>,
    /// For each input, its type in the file if that is `f16` or `bf16`. It is `f32` here.
    input_half_types: Vec<Option<DataType>>,
    /// The same for the first `half_outputs` outputs. It is the first input's unless a translator
    /// says otherwise, and means nothing for a tensor that does not hold floats.
    pub(super) half_type: Option<DataType>,
    pub(super) half_outputs: usize,
    /// For each input, its type in the file if that is a small one.
    pub(super) small_inputs: Vec<Option<SmallType>>,
    /// The same for the outputs.
    pub(super) small_output: Option<SmallType>,
    /// How many outputs there are, up to the last that something reads.
    pub(super) outputs_read: usize,
    /// As [`Layer::is_lazy`](oxidnn_graph::Layer::is_lazy). The translation then gets constants as placeholders.
    pub(super) is_lazy: bool,
    /// Set if it draws random numbers: to its `seed`, if it has one.
    pub(super) seed: Option<Option<f32>>,
}

/// An operator's name, which makes its errors and checks its arguments.
#[derive(Clone, Copy)]
pub(super) struct Op(pub(super) &'static str);

impl Op {
    pub(super) fn invalid(self, reason: impl Into<String>) -> Error {
        Error::invalid(self.0, reason)
    }

    pub(super) fn unsupported(self, reason: impl Into<String>) -> Error {
        Error::unsupported(self.0, reason)
    }

    pub(super) fn axis(self, axis: isize, rank: usize) -> Result<usize> {
        internal::resolve_axis(self.0, axis, rank)
    }

    /// As [`Op::axis`], for axes that must all differ.
    pub(super) fn axes(self, axes: &[isize], rank: usize) -> Result<Vec<usize>> {
        let (mut seen, mut indices) = (vec![false; rank], Vec::new());
        for &axis in axes {
            let index = self.axis(axis, rank)?;
            if std::mem::replace(&mut seen[index], true) {
                return Err(self.invalid(format!("axis {index} is named twice")));
            }
            indices.push(index);
        }
        Ok(indices)
    }

    pub(super) fn sizes(self, role: &str, values: &[isize]) -> Result<Vec<usize>> {
        let sizes = values.iter().map(|&value| value.try_into().ok()).collect::<Option<_>>();
        sizes.ok_or_else(|| self.invalid(format!("{role} is {values:?}, but may not be negative")))
    }

    /// The values of an input of integers.
    pub(super) fn ints(self, tensor: &Tensor) -> Result<Vec<isize>> {
        if !matches!(tensor.data_type(), DataType::I64 | DataType::I32) {
            return Err(self.invalid(format!("{tensor:?} should hold i64 or i32")));
        }
        Ok(self.short(tensor)?.cast(DataType::I64)?.to_vec()?.into_iter().map(saturate).collect())
    }

    /// The value of an input that is one integer.
    pub(super) fn int(self, role: &str, tensor: &Tensor) -> Result<isize> {
        match self.ints(tensor)?[..] {
            [value] => Ok(value),
            _ => Err(self.invalid(format!("{role} is {tensor:?}, but should be one value"))),
        }
    }

    /// The same, if it may not be negative.
    pub(super) fn size(self, role: &str, tensor: &Tensor) -> Result<usize> {
        Ok(self.sizes(role, &[self.int(role, tensor)?])?[0])
    }

    /// The values of an input of any type.
    pub(super) fn floats(self, tensor: &Tensor) -> Result<Vec<f32>> {
        self.short(tensor)?.cast(DataType::F32)?.to_vec()
    }

    /// Checks the length of a table that is about to be made.
    pub(super) fn table_len(self, len: usize) -> Result<usize> {
        match len {
            0..=MAX_TABLE_LEN => Ok(len),
            _ => Err(self.invalid(format!("{len} values are above the limit of {MAX_TABLE_LEN}"))),
        }
    }

    fn short(self, tensor: &Tensor) -> Result<&Tensor> {
        match tensor.desc().element_count() {
            0..=MAX_LIST_LEN => Ok(tensor),
            _ => Err(self.unsupported(format!("{tensor:?} has more than {MAX_LIST_LEN} values"))),
        }
    }
}

fn saturate(value: i64) -> isize {
    value.try_into().unwrap_or(if value < 0 { isize::MIN } else { isize::MAX })
}

/// A list of integers that was an attribute, and that became an input in some opset.
pub(super) struct MovedInts(Op, Option<Vec<isize>>);

impl MovedInts {
    pub(super) fn get(&self, input: Option<&Tensor>) -> Result<Option<Vec<isize>>> {
        input.map_or_else(|| Ok(self.1.clone()), |input| self.0.ints(input).map(Some))
    }
}

impl<'a> Node<'a> {
    pub(super) fn new(
        op: Op,
        resolved: &'a Resolved<'a>,
        opset: i64,
        input_half_types: Vec<Option<DataType>>,
        device: &'a Device,
        read_tensor: ReadTensor<'a>,
    ) -> Self {
        Node {
            op,
            opset,
            device,
            resolved,
            attributes: resolved.attributes.clone(),
            read_tensor,
            half_type: input_half_types.first().copied().flatten(),
            input_half_types,
            half_outputs: usize::MAX,
            small_inputs: Vec::new(),
            small_output: None,
            is_lazy: false,
            seed: None,
            outputs_read: resolved
                .outputs
                .iter()
                .rposition(Option::is_some)
                .map_or(0, |last| last + 1),
        }
    }

    pub(super) fn refuse_other_attributes(&self) -> Result<()> {
        let Some((name, _)) = self.attributes.first() else { return Ok(()) };
        Err(self.op.unsupported(format!("it has the attribute {name:?}, in opset {}", self.opset)))
    }

    /// Says that the outputs have the type of this input, and not that of the first.
    pub(super) fn typed_like(&mut self, input: usize) -> &mut Self {
        self.half_type = self.input_half_types.get(input).copied().flatten();
        self
    }

    /// For a product: factors that the file declares as `bf16` are rounded to that.
    pub(super) fn precision(&self) -> Precision {
        if self.half_type == Some(DataType::Bf16) { Precision::Bf16 } else { Precision::F32 }
    }

    /// How many inputs the file names, counting those that it leaves out.
    pub(super) fn input_count(&self) -> usize {
        self.resolved.inputs.len()
    }

    /// How many outputs the file names, read or not.
    pub(super) fn output_count(&self) -> usize {
        self.resolved
            .proto
            .output
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1)
    }

    fn take(&mut self, name: &str, kind: AttributeType) -> Result<Option<&'a AttributeProto>> {
        let position = self.attributes.iter().position(|(own, _)| *own == name);
        match position.map(|position| self.attributes.remove(position).1) {
            Some(attribute) if !attribute.is(kind) => Err(self
                .op
                .invalid(format!("the attribute {name:?} should be of the type {kind:?}"))),
            attribute => Ok(attribute),
        }
    }

    /// Takes an attribute that must be there, with one of the methods below.
    pub(super) fn required<T>(
        &mut self,
        name: &str,
        read: fn(&mut Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, name)?
            .ok_or_else(|| self.op.invalid(format!("the attribute {name:?} is missing")))
    }

    pub(super) fn float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.take(name, AttributeType::Float)?.map(|attribute| attribute.f))
    }

    pub(super) fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.take(name, AttributeType::Floats)?.map(|attribute| attribute.floats.clone()))
    }

    pub(super) fn strings(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        Ok(self
            .take(name, AttributeType::Strings)?
            .map(|own| own.strings.iter().map(text).collect()))
    }

    pub(super) fn string(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self
            .take(name, AttributeType::String)?
            .map(|own| String::from_utf8_lossy(&own.s).into()))
    }

    /// Takes a type that is declared, and that nothing needs.
    pub(super) fn declared_type(&mut self, name: &str) -> Result<()> {
        self.take(name, AttributeType::Type).map(drop)
    }

    /// An element type that becomes the outputs'. It gives the type in which they are held.
    pub(super) fn output_type(&mut self, name: &str) -> Result<Option<DataType>> {
        let Some(own) = self.long(name)?.map(data_type).transpose()? else { return Ok(None) };
        self.half_type = is_half(own).then_some(own);
        Ok(Some(if is_half(own) { DataType::F32 } else { own }))
    }

    pub(super) fn long(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub(super) fn longs(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.take(name, AttributeType::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub(super) fn int(&mut self, name: &str) -> Result<Option<isize>> {
        Ok(self.long(name)?.map(saturate))
    }

    pub(super) fn ints(&mut self, name: &str) -> Result<Option<Vec<isize>>> {
        Ok(self.longs(name)?.map(|values| values.into_iter().map(saturate).collect()))
    }

    pub(super) fn size(&mut self, name: &str) -> Result<Option<usize>> {
        self.int(name)?.map(|value| Ok(self.op.sizes(name, &[value])?[0])).transpose()
    }

    pub(super) fn sizes(&mut self, name: &str) -> Result<Option<Vec<usize>>> {
        self.ints(name)?.map(|values| self.op.sizes(name, &values)).transpose()
    }

    /// An integer that is 0 unless it is given.
    pub(super) fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.long(name)?.is_some_and(|value| value != 0))
    }

    /// A tensor, whose type becomes the outputs'.
    pub(super) fn tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let proto =
            self.take(name, AttributeType::Tensor)?.and_then(|attribute| attribute.t.as_deref());
        let (tensor, stored) = proto.map(&mut *self.read_tensor).transpose()?.unzip();
        self.small_output = proto.and_then(TensorProto::small_type);
        self.half_type = stored.filter(|&stored| is_half(stored));
        Ok(tensor)
    }

    /// The meaning of a string, of which the first of `choices` is the default.
    pub(super) fn choice<T: Clone>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.string(name)?.unwrap_or(choices[0].0.into());
        let chosen = choices.iter().find(|choice| choice.0 == given).map(|choice| choice.1.clone());
        chosen.ok_or_else(|| self.refuse(name, &given))
    }

    /// Refuses an integer that is given and is not its default.
    pub(super) fn only_default(&mut self, name: &str, default: i64) -> Result<()> {
        let other = self.long(name)?.filter(|&value| value != default);
        other.map_or(Ok(()), |value| Err(self.refuse(name, &value)))
    }

    pub(super) fn refuse(&self, attribute: &str, value: &dyn Debug) -> Error {
        self.op.unsupported(format!("its attribute {attribute:?} is {value:?}"))
    }

    /// The attribute `name`, which from opset `since` on is the second input.
    pub(super) fn moved_ints(&mut self, name: &str, since: i64) -> Result<MovedInts> {
        if self.opset >= since {
            return Ok(MovedInts(self.op, None));
        }
        self.check_inputs(1, 0)?;
        Ok(MovedInts(self.op, self.ints(name)?))
    }

    pub(super) fn check_inputs(&self, required: usize, optional: usize) -> Result<()> {
        let (slots, inputs) = (&self.resolved.inputs, &self.resolved.proto.input);
        let present = slots.iter().take_while(|slot| slot.is_some()).count();
        if present >= required && slots.len() <= required + optional {
            return Ok(());
        }
        Err(self.op.invalid(format!(
            "it takes {required} inputs and {optional} optional ones in opset {}, but has {inputs:?}",
            self.opset
        )))
    }

    pub(super) fn check_outputs(&self, most: usize) -> Result<()> {
        match self.outputs_read {
            read if read <= most => Ok(()),
            read => {
                Err(self.op.unsupported(format!("its output {read} is read, but it has {most}")))
            }
        }
    }

    /// The translation of a node that has one output, from its required and its optional inputs.
    pub(super) fn compute<const REQUIRED: usize, const OPTIONAL: usize>(
        &self,
        function: impl Fn([&Tensor; REQUIRED], [Option<&Tensor>; OPTIONAL]) -> Result<Tensor>
        + Send
        + Sync
        + 'static,
    ) -> Result<Translation> {
        self.compute_all(1, move |required, optional| Ok(vec![function(required, optional)?]))
    }

    /// As [`Node::compute`], for a node with up to `most` outputs. The function gives at least
    /// those that are read.
    pub(super) fn compute_all<const REQUIRED: usize, const OPTIONAL: usize>(
        &self,
        most: usize,
        function: impl Fn([&Tensor; REQUIRED], [Option<&Tensor>; OPTIONAL]) -> Result<Vec<Tensor>>
        + Send
        + Sync
        + 'static,
    ) -> Result<Translation> {
        self.check_outputs(most)?;
        self.check_inputs(REQUIRED, OPTIONAL)?;
        Ok(Arc::new(move |inputs| {
            let required = array::from_fn(|index| inputs[index].expect("the node names it"));
            function(required, array::from_fn(|index| *inputs.get(REQUIRED + index)?))
        }))
    }

    /// As [`Node::compute`], for a node that draws random numbers. The function also gets the call's seed.
    pub(super) fn compute_seeded<const REQUIRED: usize>(
        &mut self,
        function: impl Fn([&Tensor; REQUIRED], &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Translation> {
        self.check_inputs(REQUIRED, 0)?;
        self.seed = Some(self.float("seed")?);
        self.compute(move |required, [seed]| function(required, seed.expect("the layer gets it")))
    }

    /// As [`Node::compute`], from the first input and any number of others.
    pub(super) fn compute_variadic(
        &self,
        function: impl Fn(&Tensor, &[&Tensor]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Translation> {
        self.check_outputs(1)?;
        self.check_inputs(self.resolved.inputs.len().max(1), 0)?;
        Ok(Arc::new(move |inputs| {
            let inputs: Vec<&Tensor> = inputs.iter().flatten().copied().collect();
            Ok(vec![function(inputs[0], &inputs[1..])?])
        }))
    }
}
