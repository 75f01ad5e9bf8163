//! Finding out which operators a function applies, by running it on placeholders.

use oxidnn_ops::internal::{Lock, Recorder};
use oxidnn_ops::{Device, Error, MemoryDesc, Operator, Result, Tensor};
use smallvec::SmallVec;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

/// A larger tensor, such as a mask, is made anew for each binding, so that it goes when that does.
const MAX_KEPT_BYTES: usize = 4 << 10;

pub(crate) fn is_small(tensor: &Tensor) -> bool {
    tensor.desc().size_in_bytes() <= MAX_KEPT_BYTES
}

/// Computes a layer's outputs from its inputs, of which those that are left out are `None`.
pub type Translation = Arc<dyn Fn(&[Option<&Tensor>]) -> Result<Vec<Tensor>> + Send + Sync>;

/// What a function is given for one input.
pub(crate) enum Argument<'a> {
    Absent,
    Tensor(Arc<Tensor>),
    /// It is open if its sizes may differ on a later call.
    Placeholder {
        desc: &'a MemoryDesc,
        is_open: bool,
    },
}

/// A tensor that a function uses.
#[derive(Clone, Debug)]
pub(crate) enum Term {
    /// The arguments have the first numbers, and the operators' results the others.
    Number(usize),
    Tensor(Arc<Tensor>),
}

/// One use of an operator. It has no outputs if it only checks sizes.
#[derive(Debug)]
pub(crate) struct Application {
    pub(crate) op: Arc<dyn Operator>,
    pub(crate) inputs: SmallVec<[Term; 3]>,
    pub(crate) outputs: Range<usize>,
}

/// Some of a function's arguments. Those past the 63rd count as one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ArgumentSet(u64);

impl ArgumentSet {
    fn of(index: usize) -> Self {
        ArgumentSet(1 << index.min(63))
    }

    pub(crate) fn contains(self, index: usize) -> bool {
        self.0 & Self::of(index).0 != 0
    }
}

/// What a function did with one set of arguments.
#[derive(Debug, Default)]
pub(crate) struct Expansion {
    argument_count: usize,
    /// Of the operators' results, with the arguments that each depends on.
    results: Vec<(MemoryDesc, ArgumentSet)>,
    pub(crate) applications: Vec<Application>,
    pub(crate) outputs: SmallVec<[Term; 1]>,
    /// It looked at an open size, so other sizes may make it apply other operators.
    pub(crate) depends_on_sizes: bool,
    /// It holds one that is not small, and is no view of an argument.
    pub(crate) made_large_tensor: bool,
}

pub(crate) enum Outcome {
    Expanded(Expansion),
    /// It asked for values that depend on these placeholders.
    NeedsValues(ArgumentSet),
}

impl Outcome {
    pub(crate) fn expansion(self) -> Option<Expansion> {
        match self {
            Outcome::Expanded(expansion) => Some(expansion),
            Outcome::NeedsValues(_) => None,
        }
    }
}

impl Expansion {
    /// Runs `function` on `arguments`.
    pub(crate) fn record<E: From<Error>>(
        device: &Device,
        arguments: &[Argument<'_>],
        function: impl FnOnce(&[Option<&Tensor>]) -> Result<Vec<Tensor>, E>,
    ) -> Result<Outcome, E> {
        let is_open =
            |own: &Argument<'_>| matches!(own, Argument::Placeholder { is_open: true, .. });
        let open = arguments.iter().enumerate().filter(|(_, own)| is_open(own));
        let log = Arc::new(Log {
            open: ArgumentSet(open.fold(0, |set, (index, _)| set | ArgumentSet::of(index).0)),
            state: Lock::new(State {
                expansion: Expansion { argument_count: arguments.len(), ..Expansion::default() },
                read: None,
            }),
        });
        let placeholder = |(number, argument): (usize, &Argument<'_>)| match argument {
            Argument::Placeholder { desc, .. } => {
                Some(Tensor::placeholder(device, desc, log.clone(), number))
            }
            _ => None,
        };
        let placeholders: SmallVec<[_; 2]> =
            arguments.iter().enumerate().map(placeholder).collect();
        let inputs = arguments.iter().zip(&placeholders).map(|pair| match pair {
            (Argument::Tensor(tensor), _) => Some(&**tensor),
            (_, placeholder) => placeholder.as_ref(),
        });
        let outputs = function(&inputs.collect::<SmallVec<[_; 8]>>());

        let State { expansion, read } = mem::take(&mut *log.state.lock());
        if let Some(sources) = read {
            return Ok(Outcome::NeedsValues(sources));
        }
        let term = |output: Tensor| match output.placeholder_number() {
            None => Ok(Term::Tensor(Arc::new(output))),
            Some(number) if output.is_recorded_by(&*log) => Ok(Term::Number(number)),
            Some(_) => Err(Error::invalid("model", format!("{output:?} is from an earlier call"))),
        };
        let outputs: SmallVec<_> = outputs?.into_iter().map(term).collect::<Result<_>>()?;
        let is_given = |tensor: &Tensor| {
            arguments
                .iter()
                .any(|own| matches!(own, Argument::Tensor(own) if own.shares_storage(tensor)))
        };
        let terms = expansion.applications.iter().flat_map(|application| &application.inputs);
        let made_large_tensor = terms
            .chain(&outputs)
            .any(|term| matches!(term, Term::Tensor(own) if !is_small(own) && !is_given(own)));
        Ok(Outcome::Expanded(Expansion { outputs, made_large_tensor, ..expansion }))
    }

    /// How many numbers there are.
    pub(crate) fn len(&self) -> usize {
        self.argument_count + self.results.len()
    }

    /// The dimensions and the type of an operator's result, or `None` for an argument.
    pub(crate) fn result(&self, number: usize) -> Option<&MemoryDesc> {
        Some(&self.results[number.checked_sub(self.argument_count)?].0)
    }

    /// The operator that gives an output from the first argument alone, if one does.
    pub(crate) fn view(&self, output: usize) -> Option<&Arc<dyn Operator>> {
        let &Term::Number(number) = self.outputs.get(output)? else { return None };
        let application =
            self.applications.iter().find(|own| own.outputs == (number..number + 1))?;
        matches!(application.inputs[..], [Term::Number(0)]).then_some(&application.op)
    }

    /// Whether it needed nothing of its placeholders but their sizes.
    pub(crate) fn has_only_known_outputs(&self) -> bool {
        self.outputs.iter().all(|output| matches!(output, Term::Tensor(_)))
    }

    fn sources(&self, number: usize) -> ArgumentSet {
        match number.checked_sub(self.argument_count) {
            // A placeholder that outlives its call finds an empty log.
            Some(result) => self.results.get(result).map(|own| own.1).unwrap_or_default(),
            None => ArgumentSet::of(number),
        }
    }
}

struct Log {
    open: ArgumentSet,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    expansion: Expansion,
    read: Option<ArgumentSet>,
}

impl Recorder for Log {
    fn record(
        &self,
        op: &dyn Operator,
        inputs: &[&Tensor],
        outputs: &[MemoryDesc],
    ) -> Result<Range<usize>> {
        let expansion = &mut self.state.lock().expansion;
        let numbers = inputs.iter().filter_map(|input| input.placeholder_number());
        let sources = ArgumentSet(numbers.fold(0, |set, number| set | expansion.sources(number).0));
        let term = |&input: &&Tensor| match input.placeholder_number() {
            Some(number) => Term::Number(number),
            None => Term::Tensor(Arc::new(input.clone())),
        };
        let numbers = expansion.len()..expansion.len() + outputs.len();
        expansion.results.extend(outputs.iter().map(|desc| (desc.any(), sources)));
        expansion.applications.push(Application {
            op: op.to_shared(),
            inputs: inputs.iter().map(term).collect(),
            outputs: numbers.clone(),
        });
        Ok(numbers)
    }

    fn note_sizes_read(&self, number: usize) {
        if self.open.0 != 0 {
            let expansion = &mut self.state.lock().expansion;
            expansion.depends_on_sizes |= expansion.sources(number).0 & self.open.0 != 0;
        }
    }

    fn note_values_read(&self, number: usize) {
        let state = &mut *self.state.lock();
        state.read.get_or_insert_default().0 |= state.expansion.sources(number).0;
    }
}
