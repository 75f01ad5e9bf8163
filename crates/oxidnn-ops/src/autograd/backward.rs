//! Following a history back to its parameters.

use crate::operators::Convert;
use crate::tensor::history::{BackwardCall, History};
use crate::{Error, MemoryDesc, Output, Result, Tensor, compute};
use oxidnn_primitives::ensure;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

const NAME: &str = "backward";

impl Tensor {
    /// Whether it has a history, which is so if it depends on a tracked parameter.
    pub fn is_tracked(&self) -> bool {
        self.history.is_some()
    }

    /// The same values without their history, so that no gradient flows through them.
    pub fn detach(&self) -> Tensor {
        let mut detached = self.clone();
        detached.history = None;
        detached
    }

    /// Adds this single value's gradient to each parameter that it depends on, and frees its history.
    /// [`autograd`](crate::autograd) has the rules.
    pub fn backward(&self) -> Result<()> {
        let desc = self.desc();
        ensure!(
            desc.element_count() == 1,
            NAME,
            "{desc} is not a single value, so it needs a gradient"
        );
        self.backward_with(&Tensor::from_slice(self.dims(), &[1f32])?.cast(self.data_type())?)
    }

    /// As [`Tensor::backward`], for a loss whose gradient with respect to this tensor is given.
    pub fn backward_with(&self, gradient: &Tensor) -> Result<()> {
        let (own, given) = (self.desc(), gradient.desc());
        ensure!(own.any() == given.any(), NAME, "{given} cannot be the gradient of {own}");
        let root = self.history.as_ref();
        let root = root.ok_or_else(|| {
            Error::invalid(NAME, format!("{own} depends on no tracked parameter"))
        })?;

        let mut order = sources_first(root)?;
        let mut sums = Sums::default();
        sums.add(root, gradient.detach().to(self.device())?)?;
        while let Some(history) = order.pop() {
            let mut steps = history.take_steps()?.into_iter();
            while let Some(step) = steps.next() {
                if let Some(gradients) = sums.incoming(&history, &step, steps.as_slice())? {
                    sums.run(step, gradients)?;
                }
            }
        }
        Ok(())
    }
}

/// Every history behind `root`, each after all its sources. A fault shows here, before any
/// gradient has changed.
fn sources_first(root: &Arc<History>) -> Result<Vec<Arc<History>>> {
    let (mut order, mut seen) = (Vec::new(), HashSet::new());
    let mut path = vec![(root.clone(), root.sources()?)];
    while let Some((_, unvisited)) = path.last_mut() {
        match unvisited.pop() {
            Some(source) if seen.insert(Arc::as_ptr(&source)) => {
                let sources = source.sources()?;
                path.push((source, sources));
            }
            Some(_) => {}
            None => order.extend(path.pop().map(|(history, _)| history)),
        }
    }
    Ok(order)
}

/// The gradients so far. That of a parameter is kept in the parameter.
#[derive(Default)]
struct Sums {
    /// By call, and by the index of its output.
    pending: HashMap<(*const History, usize), Tensor>,
}

fn key(target: &Arc<History>) -> (*const History, usize) {
    match &**target {
        History::LaterOutput(call, index) => (Arc::as_ptr(call), *index),
        _ => (Arc::as_ptr(target), 0),
    }
}

impl Sums {
    /// The gradients that a step of `call` takes, unless the loss depends on none of those outputs.
    /// The last step to take one gets the only handle to it, and so may overwrite it.
    fn incoming(
        &mut self,
        call: &Arc<History>,
        step: &BackwardCall,
        later: &[BackwardCall],
    ) -> Result<Option<Vec<Tensor>>> {
        let key = |index: usize| (Arc::as_ptr(call), index);
        if !step.of_outputs.iter().any(|&(index, _)| self.pending.contains_key(&key(index))) {
            return Ok(None);
        }
        let gradient = |(index, desc): &(usize, MemoryDesc)| {
            let sum = match later.iter().flat_map(|own| &own.of_outputs).any(|own| own.0 == *index)
            {
                true => self.pending.get(&key(*index)).cloned(),
                false => self.pending.remove(&key(*index)),
            };
            sum.map_or_else(|| Tensor::zeros(desc.dims(), desc.data_type()), Ok)?.to(&step.device)
        };
        step.of_outputs.iter().map(gradient).collect::<Result<_>>().map(Some)
    }

    fn take(&mut self, target: &Arc<History>) -> Option<Tensor> {
        match &**target {
            History::Read(parameter, _) => parameter.take_grad(),
            _ => self.pending.remove(&key(target)),
        }
    }

    fn add(&mut self, target: &Arc<History>, gradient: Tensor) -> Result<()> {
        if let History::Read(parameter, _) = &**target {
            return parameter.add_grad(&gradient);
        }
        let mut sum = self.take(target);
        accumulate(&mut sum, gradient)?;
        self.pending.extend(sum.map(|sum| (key(target), sum)));
        Ok(())
    }

    /// Each output is added straight to its target's sum, or is the first term of that.
    fn run(&mut self, step: BackwardCall, mut gradients: Vec<Tensor>) -> Result<()> {
        let mut sums: Vec<Option<Tensor>> =
            step.targets.iter().map(|target| self.take(target.as_ref()?)).collect();
        // A tensor may have moved between its uses.
        let moved = sums.iter_mut().flatten().try_for_each(|sum| sum.bring_to(&step.device));
        let requests = step.targets.iter().zip(&mut sums).map(|slot| match slot {
            (None, _) => Output::Null,
            (_, None) => Output::Write,
            (_, Some(sum)) => Output::Add(sum),
        });
        let mut requests = Vec::from_iter(requests);
        let in_place = step.in_place && matches!(requests[0], Output::Write);
        let mut replaced = in_place.then(|| gradients.remove(0));
        if let Some(gradient) = &mut replaced {
            requests[0] = Output::InPlace(0, gradient);
        }
        let inputs = Vec::from_iter(gradients.iter().chain(&step.saved));
        // After an error the sums still go back, or the gradients of earlier passes would be lost.
        let (mut written, outcome) =
            match moved.and_then(|()| compute(&*step.op, &inputs, &mut requests)) {
                Ok(written) => (replaced.into_iter().chain(written), Ok(())),
                Err(error) => (None.into_iter().chain(Vec::new()), Err(error)),
            };
        step.saved.into_iter().for_each(|saved| saved.drop_packed());

        for (target, sum) in step.targets.iter().zip(sums) {
            if let Some(target) = target
                && let Some(sum) = sum.or_else(|| written.next())
            {
                self.add(target, sum)?;
            }
        }
        outcome
    }
}

/// Adds a term to a sum. The first is kept as it is, so a view is not copied until another comes.
pub(super) fn accumulate(sum: &mut Option<Tensor>, mut term: Tensor) -> Result<()> {
    match sum {
        Some(sum) => {
            term.bring_to(sum.device())?;
            compute(&Convert::new(&term.desc().any()), &[&term], &mut [Output::Add(sum)])?;
        }
        None => *sum = Some(term),
    }
    Ok(())
}
