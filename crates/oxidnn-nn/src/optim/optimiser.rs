//! Moving parameters against their gradients.

use crate::nn::Parameters;
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::ops::{Update, UpdateRule};
use oxidnn_ops::{DataType, Result, Tensor};
use oxidnn_primitives::ensure;

/// Parameters, with what a rule remembers of their earlier gradients. [`Sgd::build`](super::Sgd::build)
/// and [`AdamW::build`](super::AdamW::build) make one.
///
/// What it remembers follows each parameter to its device. To treat some parameters differently, give them an optimiser of their own.
#[derive(Debug)]
pub struct Optimiser {
    op: Update,
    /// The rule's settings that are the same in every step.
    constants: Vec<f64>,
    entries: Vec<Entry>,
}

#[derive(Debug)]
struct Entry {
    name: String,
    parameter: Parameter,
    /// A frozen parameter has none until its first gradient.
    history: Option<History>,
}

#[derive(Debug)]
struct History {
    moments: Vec<Parameter>,
    /// How many updates there have been, if the rule depends on that.
    steps: Option<Parameter>,
}

impl History {
    fn new(rule: UpdateRule, parameter: &Parameter) -> Result<Self> {
        let zeros =
            |dims: &[usize], data_type| Tensor::zeros(dims, data_type).map(Parameter::frozen);
        let moments = rule.moments().iter().map(|_| zeros(parameter.value().dims(), DataType::F32));
        Ok(History {
            moments: moments.collect::<Result<_>>()?,
            steps: (rule == UpdateRule::AdamW).then(|| zeros(&[], DataType::I64)).transpose()?,
        })
    }
}

impl Optimiser {
    pub(super) fn new(
        rule: UpdateRule,
        constants: Vec<f64>,
        parameters: &Parameters,
    ) -> Result<Self> {
        let entry = |(name, parameter): (&str, &Parameter)| {
            let history = (!parameter.is_frozen()).then(|| History::new(rule, parameter));
            Ok(Entry {
                name: name.to_owned(),
                parameter: parameter.clone(),
                history: history.transpose()?,
            })
        };
        let entries = parameters.iter().map(entry).collect::<Result<_>>()?;
        Ok(Optimiser { op: Update::new(rule), constants, entries })
    }

    /// Updates each parameter that has a gradient, in place, and takes that gradient away.
    pub fn step(&mut self, learning_rate: f64) -> Result<()> {
        ensure_size("learning rate", learning_rate)?;
        let mut latest: Option<(Vec<f64>, Tensor)> = None;
        for Entry { parameter, history, .. } in &mut self.entries {
            let Some(gradient) = parameter.take_grad() else { continue };
            let device = parameter.value().device().clone();
            let History { moments, steps } = match history {
                Some(history) => history,
                None => history.insert(History::new(self.op.rule, parameter)?),
            };
            let mut settings = [&[learning_rate], &self.constants[..]].concat();
            if let Some(steps) = steps {
                let count = steps.value().item::<i64>()?.saturating_add(1);
                steps.set(Tensor::from_slice(&[], &[count])?)?;
                settings.push(count as f64);
            }
            // Most parameters have the same settings, which an accelerator should be sent only once.
            latest.take_if(|(values, tensor)| {
                *values != settings || !tensor.device().shares_memory(&device)
            });
            let (_, settings) = match &mut latest {
                Some(latest) => latest,
                none => {
                    let tensor = Tensor::from_slice(&[settings.len()], &settings)?.to(&device)?;
                    none.insert((settings, tensor))
                }
            };
            let mut elsewhere =
                moments.iter().filter(|own| !own.value().device().shares_memory(&device));
            elsewhere.try_for_each(|moment| moment.move_to(&device))?;
            Parameter::update_together(
                &self.op,
                [&*parameter].into_iter().chain(&*moments),
                &[&gradient.to(&device)?, settings],
            )?;
        }
        Ok(())
    }

    /// Handles to all that it remembers, to save and load like a network's parameters. After
    /// loading both, a run goes on with the same bits. The names are PyTorch's, as in `fc.bias.exp_avg`.
    pub fn state(&self) -> Parameters {
        self.entries.iter().fold(Parameters::new(), |all, entry| {
            let Some(History { moments, steps }) = &entry.history else { return all };
            let moments = self.op.rule.moments().iter().copied().zip(moments.clone());
            all.with_part(
                &entry.name,
                moments.chain(steps.clone().map(|steps| ("step", steps))).collect(),
            )
        })
    }
}

pub(super) fn ensure_size(role: &str, value: f64) -> Result<()> {
    let is_size = value.is_finite() && value >= 0.0;
    ensure!(is_size, "optimiser", "the {role} {value} should be finite and not negative");
    Ok(())
}
