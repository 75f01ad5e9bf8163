//! The losses of a classifier.

use super::doubles::applied;
use super::indexing::element_positions;
use super::{Node, Op, Table, flat, reshaped, scalar_like, unsqueezed};
use oxidnn_ops::ops::{Formula, Gather, ReduceOp, Softmax};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("NegativeLogLikelihoodLoss", |node| {
        let loss = Loss::read(node)?;
        node.compute(move |[logs, labels], [weights]| loss.apply(logs, labels, weights))
    }),
    ("SoftmaxCrossEntropyLoss", |node| {
        let loss = Loss::read(node)?;
        node.compute_all(2, move |[scores, labels], [weights]| {
            let logs = applied(Softmax::new(1).log(true), &[scores])?;
            Ok(vec![loss.apply(&logs, labels, weights)?, logs])
        })
    }),
];

struct Loss {
    op: Op,
    reduction: Option<ReduceOp>,
    ignored_label: Option<i64>,
}

impl Loss {
    fn read(node: &mut Node<'_>) -> Result<Loss> {
        let reductions =
            [("mean", Some(ReduceOp::Mean)), ("sum", Some(ReduceOp::Sum)), ("none", None)];
        Ok(Loss {
            op: node.op,
            reduction: node.choice("reduction", &reductions)?,
            ignored_label: node.long("ignore_index")?,
        })
    }

    fn apply(&self, logs: &Tensor, labels: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        let labels = labels.cast(DataType::I64)?;
        let is_ignored = self
            .ignored_label
            .map(|own| labels.apply(Formula::Equal, &[&scalar_like(&labels, own)?]))
            .transpose()?;
        let counted = |x: &Tensor| match &is_ignored {
            Some(flags) => flags.apply(Formula::Select, &[&scalar_like(x, 0)?, x]),
            None => Ok(x.clone()),
        };
        let classes = counted(&labels)?;
        let positions = element_positions(self.op, logs, &unsqueezed(&classes, 1)?, 1)?;
        let picked = reshaped(&flat(logs)?.apply(Gather::new(0), &[&positions])?, labels.dims())?;
        let weights = match weights {
            Some(all) => all.apply(Gather::new(0), &[&classes])?,
            None => scalar_like(logs, 1)?.broadcast_to(labels.dims())?,
        };
        let losses = counted(&scalar_like(logs, 0)?.sub(&picked.mul(&weights)?)?)?;
        let total = |x: &Tensor| reshaped(&x.reduce_all(ReduceOp::Sum)?, &[]);
        match self.reduction {
            None => Ok(losses),
            Some(ReduceOp::Sum) => total(&losses),
            Some(_) => total(&losses)?.div(&total(&counted(&weights)?)?),
        }
    }
}
