//! What a model's outputs mean: the names of its classes, and how they are scored.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Deserializer};
use serde_untagged::UntaggedEnumVisitor;
use std::collections::BTreeMap;

/// The names of classes by number. Some or all may be missing.
pub(crate) type Labels = BTreeMap<usize, String>;

/// Names of classes, as a configuration gives them.
pub(super) enum LabelNames {
    List(Vec<String>),
    Numbered(Labels),
}

impl<'de> Deserialize<'de> for LabelNames {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting("a list of names, or names by number")
            .seq(|list| list.deserialize().map(LabelNames::List))
            .map(|map| map.deserialize().map(LabelNames::Numbered))
            .deserialize(deserializer)
    }
}

impl LabelNames {
    pub(super) fn len(&self) -> usize {
        match self {
            LabelNames::List(names) => names.len(),
            LabelNames::Numbered(labels) => labels.len(),
        }
    }

    /// Refuses names that are for other classes, since each might then land on its neighbour.
    pub(super) fn into_labels(self, key: &str, classes: usize) -> Result<Labels> {
        match self {
            LabelNames::List(names) => {
                let count = names.len();
                ensure!(count == classes, "{key} has {count} names for {classes} classes");
                Ok((0..).zip(names).collect())
            }
            LabelNames::Numbered(labels) => match labels.keys().find(|&&class| class >= classes) {
                Some(class) => {
                    bail!("{key} names class {class}, but the {classes} classes count from 0")
                }
                None => Ok(labels),
            },
        }
    }
}

/// How logits become the figures that are shown. The names are those of transformers' `problem_type`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) enum Scoring {
    /// One class is right, so the probabilities add up to 1.
    #[serde(rename = "single_label_classification")]
    Softmax,
    /// Each class is present or not, whatever the others are.
    #[serde(rename = "multi_label_classification")]
    Sigmoid,
    /// The outputs are quantities, not logits.
    #[serde(rename = "regression")]
    Regression,
}

impl Scoring {
    /// The rule of transformers' image-classification pipeline.
    pub(super) fn new(problem_type: Option<Scoring>, classes: usize) -> Result<Self> {
        Ok(match (problem_type, classes) {
            (_, 0) => bail!("num_classes or num_labels is 0, so the model has no classifier"),
            (Some(Scoring::Softmax), 1) => {
                bail!("problem_type \"single_label_classification\" needs two classes or more")
            }
            (Some(scoring), _) => scoring,
            (None, 1) => Scoring::Sigmoid,
            (None, _) => Scoring::Softmax,
        })
    }
}
