//! Parameters by name.

use super::Weights;
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::{Device, Result};
use oxidnn_primitives::ensure;
use std::collections::HashSet;
use std::fmt::Display;

const NAME: &str = "weights";
/// A file for another network can differ in hundreds of names, and a few make the point.
const MAX_LISTED: usize = 5;

/// Handles to the parameters of a network, or to the state of an optimiser, with their names.
///
/// ```
/// use oxidnn_nn::nn::{Layer, Linear, Parameters, Random, Weights};
///
/// let layer = Linear::new(3, 2, &mut Random::new(0))?;
/// let parameters = Parameters::new().with_part("head", layer.parameters());
/// let file = parameters.save()?.with_metadata("epoch", "3").to_bytes()?;
///
/// let weights = Weights::from_bytes(&file)?;
/// assert_eq!(weights.get("head.weight").unwrap().dims(), [2, 3]);
/// assert_eq!(weights.metadata("epoch"), Some("3"));
/// parameters.load(&weights)?;
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Parameters(Vec<(String, Parameter)>);

impl Parameters {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one.
    pub fn with(mut self, name: impl Into<String>, parameter: &Parameter) -> Self {
        self.0.push((name.into(), parameter.clone()));
        self
    }

    /// Adds those of a part, each named `prefix.name`.
    pub fn with_part(mut self, prefix: impl Display, part: Parameters) -> Self {
        self.0.extend(part.0.into_iter().map(|(name, each)| (format!("{prefix}.{name}"), each)));
        self
    }

    /// The one with this name.
    pub fn get(&self, name: &str) -> Option<&Parameter> {
        self.iter().find_map(|(own, parameter)| (own == name).then_some(parameter))
    }

    /// Each with its name, in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Parameter)> {
        self.0.iter().map(|(name, parameter)| (name.as_str(), parameter))
    }

    /// Moves them to a device, where their updates then run.
    pub fn move_to(&self, device: &Device) -> Result<()> {
        self.iter().try_for_each(|(_, parameter)| parameter.move_to(device))
    }

    /// Their present values, which later training leaves alone.
    pub fn save(&self) -> Result<Weights> {
        let mut weights = Weights::new();
        for (name, parameter) in self.iter() {
            let earlier = weights.insert(name, parameter.value());
            ensure!(earlier.is_none(), NAME, "two parameters are named {name}");
        }
        Ok(weights)
    }

    /// Sets each from the tensor of its name, converting between types of float.
    ///
    /// If a tensor is missing, misshapen or left over, the error names it and nothing is set.
    /// PyTorch's `num_batches_tracked` may be left over.
    pub fn load(&self, weights: &Weights) -> Result<()> {
        let (mut missing, mut misshapen, mut found) = (Vec::new(), Vec::new(), Vec::new());
        for (name, parameter) in self.iter() {
            let Some(given) = weights.get(name) else {
                missing.push(name.to_owned());
                continue;
            };
            let own = parameter.value();
            let (from, to) = (given.data_type(), own.data_type());
            if given.dims() == own.dims() && (from == to || (from.is_float() && to.is_float())) {
                found.push((parameter, given.to(own.device().host())?.cast(to)?.to(own.device())?));
            } else {
                let (given, own) = (given.dims(), own.dims());
                misshapen.push(format!("{name} ({from} {given:?}, not {to} {own:?})"));
            }
        }
        let known: HashSet<&str> = self.iter().map(|(name, _)| name).collect();
        let unexpected = weights
            .iter()
            .filter(|(name, _)| !known.contains(name) && !name.ends_with("num_batches_tracked"))
            .map(|(name, _)| name.to_owned())
            .collect();

        let faults = [("missing", missing), ("unexpected", unexpected), ("misshapen", misshapen)];
        let faults: Vec<String> = faults.iter().filter_map(|(kind, all)| list(kind, all)).collect();
        ensure!(faults.is_empty(), NAME, "{}", faults.join("; "));
        found.into_iter().try_for_each(|(parameter, value)| parameter.set(value))
    }
}

impl<Name: Into<String>> FromIterator<(Name, Parameter)> for Parameters {
    fn from_iter<I: IntoIterator<Item = (Name, Parameter)>>(named: I) -> Self {
        Parameters(named.into_iter().map(|(name, parameter)| (name.into(), parameter)).collect())
    }
}

fn list(kind: &str, tensors: &[String]) -> Option<String> {
    let (listed, rest) = tensors.split_at(tensors.len().min(MAX_LISTED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!listed.is_empty()).then(|| format!("{kind} {}{more}", listed.join(", ")))
}
