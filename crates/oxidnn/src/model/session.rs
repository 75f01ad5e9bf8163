//! A model with state that stays between calls.

use super::call::{self, Computed, Given, position, tensors};
use super::{Model, RunOptions};
use crate::{Error, Port, Result, Tensor, Value};
use oxidnn_graph::Ties;
use std::sync::Arc;

/// A [`Model`] with state that stays between calls: outputs that are tied to inputs, such as a
/// decoder's cache of keys and values, or the state of a recurrent network.
///
/// Each output whose name begins with `present` is tied unasked to the input that has `past_key_values` or
/// `past` in its place, and that cache starts empty. A cache grows in place. Sessions share their model's
/// weights, and several can run at once. A call that fails leaves the state as it was, except that in a
/// cache of fixed size the positions that it was to write may have been written.
///
/// ```
/// use oxidnn::{DataType, Device, Model, Port, Tensor};
///
/// let port = |name| Port::new(name, DataType::F32).with_dims([Some(1)]);
/// let model = Model::from_fn(&Device::cpu()?, vec![port("x"), port("total")], |inputs| {
///     Ok(vec![inputs[1].clone(), inputs[0].add(&inputs[1])?])
/// });
/// let mut session = model.with_outputs(vec![port("before"), port("after")]).session();
/// session.tie("after", "total")?;
///
/// let five = Tensor::full(&[1], 5f32)?;
/// assert_eq!(session.run(&[("x", &five)])?[0].item::<f32>()?, 0.0);
/// assert_eq!(session.run(&[("x", &five)])?[0].item::<f32>()?, 5.0);
/// # Ok::<(), oxidnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Session {
    model: Arc<Model>,
    /// For each input: the index of the output that is tied to it, and its value once there is one.
    ties: Vec<Option<usize>>,
    state: Vec<Option<Tensor>>,
    limit: usize,
}

/// Whether two names are those of one cache.
fn is_cache(output: &str, input: &str) -> bool {
    let rest = output.strip_prefix("present");
    rest.is_some()
        && ["past_key_values", "past"].iter().any(|past| input.strip_prefix(past) == rest)
}

impl Session {
    /// The length to which state may grow, unless [`Session::set_limit`] says otherwise.
    pub const DEFAULT_LIMIT: usize = 32_768;

    pub(super) fn new(model: Model) -> Session {
        let present =
            |input: &Port| model.outputs.iter().position(|own| is_cache(own.name(), input.name()));
        Session {
            ties: model.inputs.iter().map(present).collect(),
            state: vec![None; model.inputs.len()],
            limit: Session::DEFAULT_LIMIT,
            model: model.into(),
        }
    }

    /// Makes each call's `output` the next call's `input`. That starts as zeros if the model fixes its
    /// sizes, or names them as those of other inputs. Otherwise, give it to the first call.
    pub fn tie(&mut self, output: &str, input: &str) -> Result<()> {
        let input = position(&self.model.inputs, input)
            .ok_or_else(|| self.model.refusal(input, "is unknown"))?;
        self.ties[input] = Some(self.model.output_position(output)?);
        Ok(())
    }

    /// Refuses any later call that would make an axis of the state grow past this length.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// What [`Session::run`] needs: the model's inputs that are not tied.
    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        self.model.inputs.iter().zip(&self.ties).filter(|own| own.1.is_none()).map(|own| own.0)
    }

    /// What [`Session::run`] gives, in order: the model's outputs that are not tied.
    pub fn outputs(&self) -> impl Iterator<Item = &Port> {
        self.model
            .outputs
            .iter()
            .enumerate()
            .filter(|own| !self.ties.contains(&Some(own.0)))
            .map(|own| own.1)
    }

    /// The present value of a tied input, once a call has given it one.
    pub fn state(&self, input: &str) -> Option<&Tensor> {
        self.state[position(&self.model.inputs, input)?].as_ref()
    }

    /// Drops the state, so that the next call is like the first.
    pub fn reset(&mut self) {
        self.state.fill(None);
    }

    /// Runs the model on these inputs and on the state, and keeps the new state. A tied input that is
    /// given takes the place of its state.
    pub fn run(&mut self, inputs: &[(&str, &Tensor)]) -> Result<Vec<Tensor>> {
        tensors(self.run_with(&call::values(inputs), RunOptions::new())?)
    }

    /// Like [`Session::run`], with all that [`Model::run_with`] takes. The state is computed whatever
    /// outputs are chosen.
    pub fn run_with(
        &mut self,
        inputs: &[(&str, Value)],
        options: RunOptions<'_>,
    ) -> Result<Vec<Value>> {
        let [given, defaults] = self.model.in_order(inputs)?;
        let value = |index: usize| {
            let known =
                given[index].cloned().or_else(|| self.state[index].clone().map(Value::from));
            known.map_or_else(|| self.first_value(index, &given), Ok)
        };
        let mut values = (0..given.len()).map(value).collect::<Result<_>>()?;
        // State grows in place only while it has one handle.
        let is_lent = |(state, given): (&mut Option<Tensor>, &Option<_>)| {
            state.take_if(|_| given.is_none()).is_some()
        };
        let lent = Vec::from_iter(self.state.iter_mut().zip(&given).map(is_lent));
        let ties = Ties { by_input: &self.ties, limit: self.limit };
        let next = self.model.compute(&mut values, &defaults, ties, options).and_then(|outputs| {
            let is_untied = |index| !self.ties.contains(&Some(index));
            Ok((self.next_state(&values, &outputs)?, outputs.into_asked(is_untied)?))
        });
        let (state, outputs) = next.inspect_err(|_| {
            let old = self.state.iter_mut().zip(values).zip(lent).filter(|own| own.1);
            old.for_each(|((state, value), _)| *state = value.into_tensor().ok());
        })?;
        self.state = state;
        Ok(outputs)
    }

    fn next_state(&self, inputs: &[Value], outputs: &Computed) -> Result<Vec<Option<Tensor>>> {
        let next = |((port, old), tie): ((&Port, &Value), &Option<usize>)| {
            let Some(index) = tie else { return Ok(None) };
            let refuse = |problem| Error::input(format!("the state {:?} {problem}", port.name()));
            let new = outputs.values.get(index).ok_or_else(|| refuse("has no output".into()))?;
            let (Value::Tensor(old), Value::Tensor(new)) = (old, new) else {
                return Err(refuse("is no tensor".into()));
            };
            // Optimum's decoders give the encoder's keys and values once, and afterwards empty tensors.
            let new =
                if new.desc().is_empty() && port.name().contains(".encoder.") { old } else { new };
            port.check(new)?;
            // Where a cache's depth is open, the first one has none. Getting it is no growth.
            let lacks_depth = old.dims().ends_with(&[0, 0]);
            let sizes =
                new.dims().iter().zip(&old.dims()[..old.dims().len() - usize::from(lacks_depth)]);
            if let Some((len, _)) =
                sizes.into_iter().find(|&(&new, &old)| new > old.max(self.limit))
            {
                return Err(refuse(format!(
                    "would grow to a length of {len}, above the limit of {}",
                    self.limit
                )));
            }
            Ok(Some(new.owned()?))
        };
        self.model.inputs.iter().zip(inputs).zip(&self.ties).map(next).collect()
    }

    /// The size of a given input's axis that has this name.
    fn named_size(&self, name: &str, given: &Given<'_>) -> Option<usize> {
        let known = self
            .model
            .inputs
            .iter()
            .zip(given)
            .filter_map(|(port, own)| Some((port, (*own)?.tensors().first()?)));
        let mut axes = known
            .flat_map(|(port, own)| own.dims().iter().enumerate().map(move |axis| (port, axis)));
        axes.find(|(port, (axis, _))| port.axis_name(*axis) == Some(name))
            .map(|(_, (_, &size))| size)
    }

    /// Zeros. An open axis is as long as one of the same name among the inputs that are given, but a cache
    /// has no positions.
    fn first_value(&self, index: usize, given: &Given<'_>) -> Result<Value> {
        let port = &self.model.inputs[index];
        let Some(output) = self.ties[index] else { return self.model.absent(port) };
        let named = |axis| self.named_size(port.axis_name(axis)?, given);
        let mut dims = port.dims().map(<[_]>::to_vec);
        if let Some([outer @ .., positions, depth]) = dims.as_deref_mut()
            && is_cache(self.model.outputs[output].name(), port.name())
            // With three axes, the first may be the heads of all sequences.
            && (outer.len() > 1 || outer.len() == 1 && outer[0].or_else(|| named(0)).is_some())
        {
            positions.get_or_insert(0);
            depth.get_or_insert(0);
            let batch = given
                .iter()
                .flatten()
                .flat_map(|own| own.tensors())
                .find(|own| own.dims().len() > 1)
                .map(|own| own.dims()[0]);
            if let Some(axis) = outer.iter().position(Option::is_none) {
                outer[axis] = named(axis).or(batch);
            }
        }
        for (axis, size) in dims.iter_mut().flatten().enumerate() {
            *size = size.or_else(|| named(axis));
        }
        match (dims.and_then(|dims| dims.into_iter().collect::<Option<Vec<_>>>()), port.data_type())
        {
            (Some(dims), Some(data_type)) => Ok(Tensor::zeros(&dims, data_type)?.into()),
            _ => Err(Error::input(format!(
                "the state {port} has open sizes, so the first call needs its value"
            ))),
        }
    }
}
