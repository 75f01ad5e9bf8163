//! The rounds of a loop.

use crate::expansion::{Argument, Expansion};
use crate::network::{Loop, Sequence};
use crate::{Error, Result, Value};
use oxidnn_ops::internal::resolve_axis;
use oxidnn_ops::ops::{Concat, Reshape};
use oxidnn_ops::{DataType, Device, Layout, MemoryDesc, Tensor, compute};

const NAME: &str = "loop";
/// What a part costs beside its elements, so that an endless loop of empty parts reaches the limit too.
const PART_OVERHEAD: usize = 512;

impl Loop {
    /// Gives the outputs of the layer `name`. `body` runs one round, or with `true` only records it
    /// on placeholders.
    pub(super) fn run(
        &self,
        name: &str,
        inputs: Vec<Option<Value>>,
        device: &Device,
        mut body: impl FnMut(Vec<Value>, bool) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let mut rounds = Rounds::new(self, inputs).map_err(Error::in_layer(name))?;
        while let Some(inputs) = rounds.next_inputs().map_err(Error::in_layer(name))? {
            rounds.take_outputs(body(inputs, false)?).map_err(Error::in_layer(name))?;
        }
        let lacks_parts = rounds.done == 0 && self.stacked.iter().any(|(_, part)| part.is_none());
        let traced = lacks_parts.then(|| rounds.trace_parts(device, |inputs| body(inputs, true)));
        rounds.finish(traced.flatten()).map_err(Error::in_layer(name))
    }
}

struct Rounds<'a> {
    shape: &'a Loop,
    done: usize,
    most: Option<usize>,
    goes_on: bool,
    state: Vec<Value>,
    /// Each with its axis.
    sliced: Vec<(Tensor, usize)>,
    parts: Vec<Vec<Tensor>>,
    parts_bytes: usize,
}

impl<'a> Rounds<'a> {
    fn new(shape: &'a Loop, inputs: Vec<Option<Value>>) -> oxidnn_ops::Result<Self> {
        let mut inputs = inputs.into_iter();
        let mut optional = || shape.counter_ranks.and_then(|_| inputs.next().flatten());
        let count = optional().map(|count| count.into_tensor()?.item::<i64>()).transpose()?;
        let mut most = count.map(|count| count.try_into().unwrap_or(0));
        let condition =
            optional().map(|condition| condition.into_tensor()?.item::<bool>()).transpose()?;

        let mut state = Vec::from_iter(inputs.flatten());
        let mut sliced = Vec::new();
        for (whole, sequence) in state.drain(state.len() - shape.sliced.len()..).zip(&shape.sliced)
        {
            let whole = whole.into_tensor()?;
            let axis = resolve_axis(NAME, sequence.axis, whole.rank())?;
            let (len, first) = (whole.dims()[axis], *most.get_or_insert(whole.dims()[axis]));
            if len != first {
                let reason = format!("{whole:?} has {len} slices, but the first input has {first}");
                return Err(oxidnn_ops::Error::invalid(NAME, reason));
            }
            sliced.push((whole, axis));
        }
        // The body may end a loop that was given no condition too. The specification's table says
        // otherwise, but ONNX Runtime and ONNX's reference do so, and onnxscript's `break` needs it.
        let goes_on = condition.unwrap_or(true);
        let parts = vec![Vec::new(); shape.stacked.len()];
        Ok(Rounds { shape, done: 0, most, goes_on, state, sliced, parts, parts_bytes: 0 })
    }

    /// The round's number and `true`, if the body takes those.
    fn counters(&self) -> oxidnn_ops::Result<Vec<Value>> {
        let Some(ranks) = self.shape.counter_ranks else { return Ok(Vec::new()) };
        let [number, condition] = ranks.map(|rank| vec![1; rank]);
        Ok(vec![
            Tensor::from_slice(&number, &[self.done as i64])?.into(),
            Tensor::from_slice(&condition, &[true])?.into(),
        ])
    }

    /// What the parts of a first round would be like, if that can be found without its values.
    fn trace_parts(
        &self,
        device: &Device,
        body: impl FnOnce(Vec<Value>) -> Result<Vec<Value>>,
    ) -> Option<Vec<MemoryDesc>> {
        let counters = self.counters().ok()?;
        let desc = |own: &Value| Some(own.clone().into_tensor().ok()?.desc().any());
        let mut descs: Vec<_> =
            counters.iter().chain(&self.state).map(desc).collect::<Option<_>>()?;
        for (whole, axis) in &self.sliced {
            let dims = [&whole.dims()[..*axis], &whole.dims()[axis + 1..]].concat();
            descs.push(MemoryDesc::new(&dims, whole.data_type(), Layout::Any).ok()?);
        }
        let arguments =
            Vec::from_iter(descs.iter().map(|desc| Argument::Placeholder { desc, is_open: false }));
        let mut parts = None;
        let outcome = Expansion::record(device, &arguments, |inputs| {
            let outputs =
                body(inputs.iter().flatten().map(|&input| input.clone().into()).collect())?;
            let own = &outputs[outputs.len() - self.parts.len()..];
            parts = own.iter().map(desc).collect();
            Ok::<_, Error>(Vec::new())
        });
        outcome.ok().and(parts)
    }

    /// The body's inputs, unless the loop has ended.
    fn next_inputs(&mut self) -> oxidnn_ops::Result<Option<Vec<Value>>> {
        if !self.goes_on || self.most == Some(self.done) {
            return Ok(None);
        }
        let mut inputs = self.counters()?;
        inputs.append(&mut self.state);
        for ((whole, axis), sequence) in self.sliced.iter().zip(&self.shape.sliced) {
            let mut dims = whole.dims().to_vec();
            let len = dims.remove(*axis);
            let at = if sequence.is_reversed { len - 1 - self.done } else { self.done };
            inputs.push(
                whole.slice(sequence.axis, at..at + 1)?.apply(Reshape::exactly(&dims), &[])?.into(),
            );
        }
        Ok(Some(inputs))
    }

    fn take_outputs(&mut self, mut outputs: Vec<Value>) -> oxidnn_ops::Result<()> {
        self.done += 1;
        if self.shape.counter_ranks.is_some() {
            self.goes_on = outputs.remove(0).into_tensor()?.item()?;
        }
        for (parts, part) in self.parts.iter_mut().rev().zip(std::iter::from_fn(|| outputs.pop())) {
            let part = part.into_tensor()?;
            let limit = part.device().size_limit();
            let bytes = part.desc().size_in_bytes() + PART_OVERHEAD;
            self.parts_bytes = self.parts_bytes.saturating_add(bytes);
            if self.parts_bytes > limit {
                let reason = format!("what its rounds give is above the limit of {limit} bytes");
                return Err(oxidnn_ops::Error::invalid(NAME, reason));
            }
            parts.push(part);
        }
        self.state = outputs;
        Ok(())
    }

    fn finish(self, traced: Option<Vec<MemoryDesc>>) -> oxidnn_ops::Result<Vec<Value>> {
        let stacks = self.parts.into_iter().zip(&self.shape.stacked).enumerate();
        let stacks = stacks.map(|(index, (parts, (sequence, declared)))| {
            stack(parts, *sequence, declared.as_ref().or(traced.as_ref().map(|all| &all[index])))
                .map(Value::from)
        });
        self.state.into_iter().map(Ok).chain(stacks).collect()
    }
}

fn stack(
    mut parts: Vec<Tensor>,
    sequence: Sequence,
    example: Option<&MemoryDesc>,
) -> oxidnn_ops::Result<Tensor> {
    let with_axis = |dims: &[usize], len| {
        let mut dims = dims.to_vec();
        dims.insert(resolve_axis(NAME, sequence.axis, dims.len() + 1)?, len);
        Ok::<_, oxidnn_ops::Error>(dims)
    };
    if parts.is_empty() {
        let dims = with_axis(example.map_or(&[], MemoryDesc::dims), 0)?;
        return Tensor::zeros(&dims, example.map_or(DataType::F32, MemoryDesc::data_type));
    }
    if sequence.is_reversed {
        parts.reverse();
    }
    for part in &mut parts {
        *part = part.apply(Reshape::exactly(&with_axis(part.dims(), 1)?), &[])?;
    }
    Ok(compute(&Concat::new(sequence.axis), &Vec::from_iter(&parts), &mut [])?.remove(0))
}
