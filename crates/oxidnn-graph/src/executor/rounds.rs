//! The rounds of a loop.

use crate::network::{Loop, Sequence};
use crate::{Error, Result};
use oxidnn_ops::internal::resolve_axis;
use oxidnn_ops::ops::{Concat, Reshape};
use oxidnn_ops::{Tensor, compute};

const NAME: &str = "loop";
/// What a part costs beside its elements, so that an endless loop of empty parts reaches the limit too.
const PART_OVERHEAD: usize = 512;

impl Loop {
    /// Gives the outputs of the layer `name`. `body` runs one round.
    pub(super) fn run(
        &self,
        name: &str,
        inputs: Vec<Option<Tensor>>,
        mut body: impl FnMut(Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let mut rounds = Rounds::new(self, inputs).map_err(Error::in_layer(name))?;
        while let Some(inputs) = rounds.next_inputs().map_err(Error::in_layer(name))? {
            rounds.take_outputs(body(inputs)?).map_err(Error::in_layer(name))?;
        }
        rounds.finish().map_err(Error::in_layer(name))
    }
}

struct Rounds<'a> {
    shape: &'a Loop,
    done: usize,
    most: Option<usize>,
    /// Whether to go on, unless only the count decides.
    condition: Option<bool>,
    state: Vec<Tensor>,
    /// Each with its axis.
    sliced: Vec<(Tensor, usize)>,
    parts: Vec<Vec<Tensor>>,
    parts_bytes: usize,
}

impl<'a> Rounds<'a> {
    fn new(shape: &'a Loop, inputs: Vec<Option<Tensor>>) -> oxidnn_ops::Result<Self> {
        let mut inputs = inputs.into_iter();
        let mut optional = || shape.is_counted.then(|| inputs.next().flatten()).flatten();
        let count = optional().map(|count| count.item::<i64>()).transpose()?;
        let mut most = count.map(|count| count.try_into().unwrap_or(0));
        let condition = optional().map(|condition| condition.item::<bool>()).transpose()?;

        let mut state = Vec::from_iter(inputs.flatten());
        let mut sliced = Vec::new();
        for (whole, sequence) in state.drain(state.len() - shape.sliced.len()..).zip(&shape.sliced)
        {
            let axis = resolve_axis(NAME, sequence.axis, whole.rank())?;
            let (len, first) = (whole.dims()[axis], *most.get_or_insert(whole.dims()[axis]));
            if len != first {
                let reason = format!("{whole:?} has {len} slices, but the first input has {first}");
                return Err(oxidnn_ops::Error::invalid(NAME, reason));
            }
            sliced.push((whole, axis));
        }
        // With neither a count nor a condition, only the body can end the loop.
        let condition = condition.or(most.is_none().then_some(true));
        let parts = vec![Vec::new(); shape.stacked.len()];
        Ok(Rounds { shape, done: 0, most, condition, state, sliced, parts, parts_bytes: 0 })
    }

    /// The body's inputs, unless the loop has ended.
    fn next_inputs(&mut self) -> oxidnn_ops::Result<Option<Vec<Tensor>>> {
        if self.condition == Some(false) || self.most == Some(self.done) {
            return Ok(None);
        }
        let mut inputs = Vec::new();
        if self.shape.is_counted {
            inputs.push(Tensor::from_slice(&[], &[self.done as i64])?);
            inputs.push(Tensor::from_slice(&[], &[true])?);
        }
        inputs.append(&mut self.state);
        for ((whole, axis), sequence) in self.sliced.iter().zip(&self.shape.sliced) {
            let mut dims = whole.dims().to_vec();
            let len = dims.remove(*axis);
            let at = if sequence.is_reversed { len - 1 - self.done } else { self.done };
            inputs
                .push(whole.slice(sequence.axis, at..at + 1)?.apply(Reshape::exactly(&dims), &[])?);
        }
        Ok(Some(inputs))
    }

    fn take_outputs(&mut self, mut outputs: Vec<Tensor>) -> oxidnn_ops::Result<()> {
        self.done += 1;
        if self.shape.is_counted {
            let goes_on = outputs.remove(0);
            self.condition = self.condition.map(|_| goes_on.item()).transpose()?;
        }
        for (parts, part) in self.parts.iter_mut().rev().zip(std::iter::from_fn(|| outputs.pop())) {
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

    fn finish(self) -> oxidnn_ops::Result<Vec<Tensor>> {
        let stacks = self.parts.into_iter().zip(&self.shape.stacked);
        let stacks = stacks.map(|(parts, (sequence, example))| stack(parts, *sequence, example));
        self.state.into_iter().map(Ok).chain(stacks).collect()
    }
}

fn stack(
    mut parts: Vec<Tensor>,
    sequence: Sequence,
    example: &Tensor,
) -> oxidnn_ops::Result<Tensor> {
    let with_axis = |part: &Tensor, len| {
        let mut dims = part.dims().to_vec();
        dims.insert(resolve_axis(NAME, sequence.axis, dims.len() + 1)?, len);
        Ok::<_, oxidnn_ops::Error>(dims)
    };
    if parts.is_empty() {
        return Tensor::zeros(&with_axis(example, 0)?, example.data_type());
    }
    if sequence.is_reversed {
        parts.reverse();
    }
    for part in &mut parts {
        *part = part.apply(Reshape::exactly(&with_axis(part, 1)?), &[])?;
    }
    Ok(compute(&Concat::new(sequence.axis), &Vec::from_iter(&parts), &mut [])?.remove(0))
}
