//! Rotary position embedding.

mod reference;
#[cfg(test)]
mod tests;
mod vector;

use crate::memory::Heads;
use crate::plan::{Describe, Implementation, Signature, forward_methods};
use crate::{MemoryDesc, Result, ensure};

/// Which values of a head a rotary embedding turns, in which pairs, and which way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Rotation {
    /// How many of a head's first values turn. The others stay. `None` is all.
    pub span: Option<usize>,
    /// A pair is two neighbours, and not one value from each half of the span.
    pub interleaved: bool,
    /// It applies the transposed matrix, which turns back. That is the backward pass.
    pub transposed: bool,
}

impl Rotation {
    /// Turns whole heads, and pairs their halves.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many of a head's first values turn.
    pub fn span(self, span: usize) -> Self {
        Rotation { span: Some(span), ..self }
    }

    /// Sets whether a pair is two neighbours.
    pub fn interleaved(self, interleaved: bool) -> Self {
        Rotation { interleaved, ..self }
    }

    /// The rotation that gives the gradient of this one's source, from that of its result.
    pub fn backward(self) -> Self {
        Rotation { transposed: !self.transposed, ..self }
    }
}

/// Turns each pair `(a, b)` of the last axis into `(a · cos − b · sin, b · cos + a · sin)`.
///
/// The inputs are `src`, with up to four axes, and the tables `cos` and `sin`. Their last axis has a value
/// for each pair, or one for each value that turns. Their other axes broadcast to those of `src`.
///
/// ```
/// use oxidnn_primitives::{Cpu, DataType, Layout, MemoryDesc, Rotary, Rotation};
///
/// let cpu = Cpu::new()?;
/// let vector = |len| MemoryDesc::new(&[len], DataType::F32, Layout::RowMajor);
/// let plan = Rotary::new(Rotation::new(), &vector(2)?, &vector(1)?, &vector(1)?).plan_forward(&cpu)?;
/// let (src, cos, sin, mut dst) = ([3f32, 4.0], [0f32], [1f32], [0f32; 2]);
/// plan.execute(&cpu, &[(&src).into(), (&cos).into(), (&sin).into()], &mut dst)?;
/// assert_eq!(dst, [-4.0, 3.0]);
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rotary {
    rotation: Rotation,
    inputs: [MemoryDesc; 3],
}

impl Rotary {
    /// Turns `src`. All three are `f32`, `f16` or `bf16`.
    pub fn new(rotation: Rotation, src: &MemoryDesc, cos: &MemoryDesc, sin: &MemoryDesc) -> Self {
        Rotary { rotation, inputs: [src, cos, sin].map(Clone::clone) }
    }
}

forward_methods!(Rotary:
    /// Writes the result to `dst`. `srcs` are the source and the two tables.
    srcs
);

/// A validated rotation.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    rotation: Rotation,
    pairs: usize,
    /// The tables have a value for each of a pair's two.
    has_wide_tables: bool,
}

impl Describe for Rotary {
    const NAME: &'static str = "rotary embedding";
    const IMPLEMENTATIONS: &'static [Implementation<Problem>] = &[
        Implementation { name: "vector", plan: vector::plan },
        Implementation { name: "reference", plan: reference::plan },
    ];
    type Problem = Problem;

    fn describe(&self) -> Result<(Problem, Signature)> {
        let Rotary { rotation, inputs: [src, cos, sin] } = self;
        ensure!(
            (1..=4).contains(&src.rank()),
            Self::NAME,
            "src {src} should have one to four axes"
        );
        let dims @ [.., depth] = Heads::dims_of(src);
        let span = rotation.span.unwrap_or(depth);
        ensure!(
            span.is_multiple_of(2) && span <= depth,
            Self::NAME,
            "{span} values of each head of {src} cannot turn in pairs"
        );
        let fits = (1..=src.rank()).contains(&cos.rank()) && cos.dims() == sin.dims() && {
            let own @ [.., len] = Heads::dims_of(cos);
            [span / 2, span].contains(&len)
                && (0..3).all(|axis| [1, dims[axis]].contains(&own[axis]))
        };
        ensure!(
            fits,
            Self::NAME,
            "cos {cos} and sin {sin} should both have {} or {span} values for each head of {src}",
            span / 2
        );
        let signature = Signature::default().input("src", src).input("cos", cos).input("sin", sin);
        let has_wide_tables = cos.dims().last() == Some(&span);
        let problem = Problem { rotation: *rotation, pairs: span / 2, has_wide_tables };
        Ok((problem, signature.output("dst", &src.any()).floats_only(Self::NAME)?))
    }
}
