//! Einsum, as matrix products of two operands at a time.

use super::products::matmul;
use super::{Node, Table, Translation, reshaped};
use oxidnn_ops::ops::{Reduce, ReduceOp, Slice};
use oxidnn_ops::{Precision, Result, Tensor};
use std::collections::BTreeMap;

pub(super) const OPERATORS: Table = &[("Einsum", einsum)];

/// Choosing the order of the products takes time that is cubic in their number.
const MAX_OPERANDS: usize = 32;

/// An axis: a letter's code, or for those of an ellipsis, minus the distance from its end.
type Label = isize;
/// The letters before an ellipsis, and those after it if there is one.
type Term = (Vec<Label>, Option<Vec<Label>>);

fn parse(text: &str) -> Option<Term> {
    let letters = |text: &str| -> Option<Vec<Label>> {
        text.bytes().map(|own| own.is_ascii_alphabetic().then_some(Label::from(own))).collect()
    };
    match text.split_once("...") {
        Some((before, after)) => Some((letters(before)?, Some(letters(after)?))),
        None => Some((letters(text)?, None)),
    }
}

fn letter_count((before, after): &Term) -> usize {
    before.len() + after.as_ref().map_or(0, Vec::len)
}

/// The labels of a term whose ellipsis, if it has one, stands for so many axes.
fn labels((before, after): &Term, hidden: usize) -> Vec<Label> {
    let rest = after.iter().flat_map(|after| (-(hidden as Label)..0).chain(after.iter().copied()));
    before.iter().copied().chain(rest).collect()
}

fn einsum(node: &mut Node<'_>) -> Result<Translation> {
    let (op, precision, equation) =
        (node.op, node.precision(), node.required("equation", Node::string)?);
    let text = equation.replace(' ', "");
    let (left, right) =
        text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
    let terms: Option<Vec<Term>> = left.split(',').map(parse).collect();
    let terms = terms.filter(|all| all.len() == node.input_count() && all.len() <= MAX_OPERANDS);
    let refusal = move |inputs: &dyn std::fmt::Debug| {
        op.invalid(format!("the equation {equation:?} does not fit {inputs:?}"))
    };
    let (Some(terms), Some(result)) = (terms, right.map_or(Some(None), |own| parse(own).map(Some)))
    else {
        return Err(refusal(&format_args!("{} inputs, or is malformed", node.input_count())));
    };
    node.compute_variadic(move |first, others| {
        let inputs = Vec::from_iter([first].into_iter().chain(others.iter().copied()));
        let problem = Problem::new(precision, &terms, result.as_ref(), &inputs)
            .ok_or_else(|| refusal(&inputs))?;
        problem.solve()
    })
}

/// A tensor with a label for each axis.
struct Operand {
    tensor: Tensor,
    labels: Vec<Label>,
}

struct Problem {
    precision: Precision,
    operands: Vec<Operand>,
    sizes: BTreeMap<Label, usize>,
    result: Vec<Label>,
}

impl Problem {
    fn new(
        precision: Precision,
        terms: &[Term],
        result: Option<&Term>,
        inputs: &[&Tensor],
    ) -> Option<Problem> {
        let (mut operands, mut sizes, mut counts) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (term, &tensor) in terms.iter().zip(inputs) {
            let labels = labels(term, tensor.rank().checked_sub(letter_count(term))?);
            (labels.len() == tensor.rank()).then_some(())?;
            for (&label, &size) in labels.iter().zip(tensor.dims()) {
                let known = sizes.entry(label).or_insert(size);
                *known = if *known == 1 {
                    size
                } else {
                    [1, *known].contains(&size).then_some(*known)?
                };
                *counts.entry(label).or_insert(0) += 1;
            }
            operands.push(Operand { tensor: tensor.clone(), labels });
        }
        let result = match result {
            Some(term) => labels(term, sizes.range(..0).count()),
            None => counts
                .into_iter()
                .filter(|&(label, count)| label < 0 || count == 1)
                .map(|own| own.0)
                .collect(),
        };
        let is_valid = |(at, label)| sizes.contains_key(label) && !result[..at].contains(label);
        result.iter().enumerate().all(is_valid).then_some(Problem {
            precision,
            operands,
            sizes,
            result,
        })
    }

    fn dims(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| self.sizes[label]).collect()
    }

    fn count(&self, labels: &[Label]) -> usize {
        self.dims(labels).into_iter().fold(1, usize::saturating_mul)
    }

    /// Whether the result has the label, or an operand other than these.
    fn is_needed(&self, label: Label, apart_from: &[usize]) -> bool {
        let mut others =
            self.operands.iter().enumerate().filter(|own| !apart_from.contains(&own.0));
        self.result.contains(&label) || others.any(|own| own.1.labels.contains(&label))
    }

    fn solve(mut self) -> Result<Tensor> {
        for at in 0..self.operands.len() {
            self.operands[at] = self.with_distinct_axes(&self.operands[at])?;
        }
        for at in 0..self.operands.len() {
            self.operands[at] = self.operands[at].summed(|label| !self.is_needed(label, &[at]))?;
        }
        let pairs =
            |count| (1..count).flat_map(|second| (0..second).map(move |first| [first, second]));
        // The smallest result comes first.
        while let Some(pair) = pairs(self.operands.len())
            .min_by_key(|&pair| self.count(&self.roles(pair)[..3].concat()))
        {
            self.operands[pair[0]] = self.product(pair)?;
            self.operands.remove(pair[1]);
        }
        self.operands[0].arranged(&self.result, &self.dims(&self.result))
    }

    /// Without the axes that broadcast, and with the diagonal of any that share a label.
    fn with_distinct_axes(&self, Operand { tensor, labels }: &Operand) -> Result<Operand> {
        let whole =
            labels.iter().zip(tensor.dims()).filter(|(label, size)| self.sizes[label] == **size);
        let mut labels = Vec::from_iter(whole.map(|own| *own.0));
        let mut tensor = reshaped(tensor, &self.dims(&labels))?;
        while let Some(second) = (0..labels.len()).find(|&at| labels[..at].contains(&labels[at])) {
            let label = labels.remove(second);
            let (first, side) = (
                labels.iter().position(|&own| own == label).expect("it came twice"),
                self.sizes[&label],
            );
            labels.remove(first);
            let square = tensor.move_axis(second as isize, -1)?.move_axis(first as isize, -1)?;
            let merged = reshaped(&square, &[self.dims(&labels), vec![side * side]].concat())?;
            tensor = merged.apply(Slice::new(-1, 0, side).step(side as isize + 1), &[])?;
            labels.push(label);
        }
        Ok(Operand { tensor, labels })
    }

    /// The labels of a product's batch, of its rows, of its columns, and of its sums.
    fn roles(&self, pair: [usize; 2]) -> [Vec<Label>; 4] {
        let [left, right] = pair.map(|at| &self.operands[at].labels);
        let (shared, rows): (Vec<Label>, _) = left.iter().partition(|label| right.contains(label));
        let (batch, summed) = shared.into_iter().partition(|&label| self.is_needed(label, &pair));
        [batch, rows, right.iter().copied().filter(|label| !left.contains(label)).collect(), summed]
    }

    fn product(&self, pair: [usize; 2]) -> Result<Operand> {
        let [batch, rows, columns, summed] = self.roles(pair);
        let matrices = |at: usize, down: &[Label], across: &[Label]| {
            let dims = [self.dims(&batch), vec![self.count(down), self.count(across)]].concat();
            self.operands[at].arranged(&[&batch, down, across].concat(), &dims)
        };
        let (left, right) =
            (matrices(pair[0], &rows, &summed)?, matrices(pair[1], &summed, &columns)?);
        let product = if summed.is_empty() {
            left.mul(&right)?
        } else {
            matmul(self.precision, &left, &right)?
        };
        let labels = [batch, rows, columns].concat();
        Ok(Operand { tensor: reshaped(&product, &self.dims(&labels))?, labels })
    }
}

impl Operand {
    /// With its axes in this order, and then reshaped.
    fn arranged(&self, order: &[Label], dims: &[usize]) -> Result<Tensor> {
        let axes = order.iter().filter_map(|label| self.labels.iter().position(|own| own == label));
        reshaped(&self.tensor.transpose(Vec::from_iter(axes))?, dims)
    }

    fn summed(&self, is_summed: impl Fn(Label) -> bool) -> Result<Operand> {
        let (summed, kept): (Vec<usize>, _) =
            (0..self.labels.len()).partition(|&axis| is_summed(self.labels[axis]));
        let axes = Vec::from_iter(summed.into_iter().map(|axis| axis as isize));
        let sums = if axes.is_empty() {
            self.tensor.clone()
        } else {
            self.tensor.apply(Reduce::new(ReduceOp::Sum, axes), &[])?
        };
        let (labels, dims): (_, Vec<_>) =
            kept.into_iter().map(|axis| (self.labels[axis], sums.dims()[axis])).unzip();
        Ok(Operand { tensor: reshaped(&sums, &dims)?, labels })
    }
}
