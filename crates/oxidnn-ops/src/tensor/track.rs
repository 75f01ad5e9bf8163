//! Running an operator so that its result carries its history.

use super::execute::execute;
use super::history::{BackwardCall, History};
use crate::kernel::{Gradient, Saved};
use crate::{Error, MemoryDesc, Operator, Output, Result, Tensor};
use oxidnn_primitives::{Lock, ensure};
use std::sync::Arc;

/// Refuses a tensor with a history in a write in place.
pub(crate) fn ensure_untracked(operation: &'static str, tensor: &Tensor) -> Result<()> {
    ensure!(
        !tensor.is_tracked(),
        operation,
        "{} has a history, which a write in place would lose; compute a new tensor, or detach it",
        tensor.desc()
    );
    Ok(())
}

/// [`compute`](crate::compute) for a call that involves a tensor with a history.
pub(crate) fn track(
    op: &dyn Operator,
    inputs: &[&Tensor],
    outputs: &[Output<'_>],
) -> Result<Vec<Tensor>> {
    for written in outputs.iter().filter_map(Output::tensor) {
        inputs
            .iter()
            .chain([&written])
            .try_for_each(|tensor| ensure_untracked(op.name(), tensor))?;
    }
    if outputs.iter().any(|output| matches!(output, Output::Into(..))) {
        inputs.iter().try_for_each(|tensor| ensure_untracked(op.name(), tensor))?;
    }
    let descs: Vec<MemoryDesc> = inputs.iter().map(|input| input.desc().clone()).collect();
    let training = op.for_training();
    let running = training.as_deref().unwrap_or(op);
    // The backward pass may read any output, so all are computed.
    let mut results = execute(running, inputs, &mut [])?;
    inputs.iter().filter(|input| input.is_tracked()).for_each(|input| input.drop_packed());

    if results.iter().any(|result| result.data_type().is_float()) {
        // That an operator has no gradient matters only if a backward pass reaches it.
        let steps = running.gradients(&descs).and_then(|gradients| {
            let step = |gradient| step(op, gradient, inputs, &results).transpose();
            gradients.into_iter().filter_map(step).collect::<Result<Vec<_>>>()
        });
        attach(steps, &mut results);
    }

    if training.is_some() {
        results.truncate(op.infer(&descs)?.len());
    }
    let (count, asked) = (results.len(), outputs.len());
    ensure!(asked <= count, op.name(), "it has {count} outputs, but {asked} were asked for");
    let mut requests = outputs.iter();
    results.retain(|_| !matches!(requests.next(), Some(Output::Null)));
    Ok(results)
}

/// Gives a history to each result whose gradient a step takes, or to all floats if there is an error.
fn attach(steps: Result<Vec<BackwardCall>>, results: &mut [Tensor]) {
    let tracked: Vec<usize> = match &steps {
        Ok(steps) => steps.iter().flat_map(|step| &step.of_outputs).map(|own| own.0).collect(),
        Err(_) => (0..results.len()).collect(),
    };
    let call = Arc::new(History::Computed(Lock::new(steps)));
    for (index, result) in results.iter_mut().enumerate() {
        if tracked.contains(&index) && result.data_type().is_float() {
            result.history = Some(match index {
                0 => call.clone(),
                _ => Arc::new(History::LaterOutput(call.clone(), index)),
            });
        }
    }
}

/// Saves what a backward operator reads, unless none of its outputs is needed.
fn step(
    op: &dyn Operator,
    gradient: Gradient,
    inputs: &[&Tensor],
    results: &[Tensor],
) -> Result<Option<BackwardCall>> {
    let find = |which: Saved| {
        let found = match which {
            Saved::Input(index) => inputs.get(index).copied(),
            Saved::Output(index) => results.get(index),
        };
        found.ok_or_else(|| {
            Error::invalid(op.name(), format!("its gradient names {which:?}, which the call lacks"))
        })
    };
    let target = |&index: &usize| Ok(find(Saved::Input(index))?.history.clone());
    let targets: Vec<_> = gradient.of_inputs.iter().map(target).collect::<Result<_>>()?;
    if targets.iter().all(Option::is_none) {
        return Ok(None);
    }
    let saved = gradient.saved.iter().map(|&which| find(which).map(Tensor::detach));
    let output = |&index: &usize| Ok((index, find(Saved::Output(index))?.desc().any()));
    Ok(Some(BackwardCall {
        of_outputs: gradient.of_outputs.iter().map(output).collect::<Result<_>>()?,
        op: gradient.op,
        device: inputs[0].device().clone(),
        saved: saved.collect::<Result<_>>()?,
        targets,
        in_place: gradient.in_place,
    }))
}
