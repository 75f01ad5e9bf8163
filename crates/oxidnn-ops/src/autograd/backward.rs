//! Following a history back to its parameters.

use crate::operators::Convert;
use crate::tensor::history::{History, Step};
use crate::{Error, Output, Result, Tensor, compute};
use oxidnn_primitives::ensure;
use std::collections::{HashMap, HashSet};
use std::iter;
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
            let Some(gradient) = sums.pending.remove(&Arc::as_ptr(&history)) else { continue };
            let steps = history.take_steps()?;
            // The last step gets the gradient itself, and so may overwrite it.
            for (gradient, step) in iter::repeat_n(gradient, steps.len()).zip(steps) {
                sums.run(step, gradient)?;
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
    pending: HashMap<*const History, Tensor>,
}

impl Sums {
    fn take(&mut self, target: &Arc<History>) -> Option<Tensor> {
        match &**target {
            History::Read(parameter, _) => parameter.take_grad(),
            History::Computed(_) => self.pending.remove(&Arc::as_ptr(target)),
        }
    }

    fn add(&mut self, target: &Arc<History>, gradient: Tensor) -> Result<()> {
        if let History::Read(parameter, _) = &**target {
            return parameter.add_grad(&gradient);
        }
        let mut sum = self.take(target);
        accumulate(&mut sum, gradient)?;
        self.pending.extend(sum.map(|sum| (Arc::as_ptr(target), sum)));
        Ok(())
    }

    /// Each output is added straight to its target's sum, or is the first term of that.
    fn run(&mut self, step: Step, incoming: Tensor) -> Result<()> {
        let mut gradient = incoming.to(&step.device)?;
        // Only its last owner may overwrite it.
        drop(incoming);
        let mut sums: Vec<Option<Tensor>> =
            step.targets.iter().map(|target| self.take(target.as_ref()?)).collect();
        let requests = step.targets.iter().zip(&mut sums).map(|slot| match slot {
            (None, _) => Output::Null,
            (_, None) => Output::Write,
            (_, Some(sum)) => Output::Add(sum),
        });
        let (mut requests, mut inputs) = (Vec::from_iter(requests), Vec::from_iter(&step.saved));
        let in_place = step.in_place && matches!(requests[0], Output::Write);
        if in_place {
            requests[0] = Output::InPlace(0, &mut gradient);
        } else {
            inputs.insert(0, &gradient);
        }
        // After an error the sums still go back, or the gradients of earlier passes would be lost.
        let (mut written, outcome) = match compute(&*step.op, &inputs, &mut requests) {
            Ok(written) => (in_place.then_some(gradient).into_iter().chain(written), Ok(())),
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
pub(super) fn accumulate(sum: &mut Option<Tensor>, term: Tensor) -> Result<()> {
    match sum {
        Some(sum) => {
            compute(&Convert::new(&term.desc().any()), &[&term], &mut [Output::Add(sum)])?;
        }
        None => *sum = Some(term),
    }
    Ok(())
}
