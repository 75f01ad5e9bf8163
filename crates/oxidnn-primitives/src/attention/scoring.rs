//! How attention makes its scores.

use crate::Scalar;

/// What a query gives whose softmax is undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Undefined {
    /// Zeros if it may see no key, and NaN if a score is NaN or +∞.
    #[default]
    ZerosIfNoKey,
    /// NaN in both cases, as a plain softmax gives.
    Nan,
    /// Zeros in both cases.
    Zeros,
}

/// How attention turns `query · keyᵀ` into scores. In this order, it:
///
/// 1. multiplies by the scale;
/// 2. applies the soft cap;
/// 3. puts the fill where the mask is false;
/// 4. adds the bias;
/// 5. hides the keys outside the query's window, and those past the sequence's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Scoring {
    /// `None` stands for `1 / √depth`.
    pub scale: Option<Scalar>,
    /// A score becomes `cap · tanh(score / cap)`.
    pub soft_cap: Option<Scalar>,
    /// The score of a key for which the mask is false.
    pub fill: Scalar,
    /// How many keys a query sees before its own position, and how many after it. `None` is all.
    pub window: [Option<usize>; 2],
    /// The position of the first query among the keys. With `None`, the queries are the last positions.
    pub first_position: Option<usize>,
    /// What a query gives whose softmax is undefined.
    pub undefined: Undefined,
}

impl Default for Scoring {
    fn default() -> Self {
        Scoring {
            scale: None,
            soft_cap: None,
            fill: Scalar(f32::NEG_INFINITY),
            window: [None; 2],
            first_position: Some(0),
            undefined: Undefined::default(),
        }
    }
}

impl Scoring {
    /// Each query sees every key, and the scale is `1 / √depth`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the scale.
    pub fn scale(self, scale: f32) -> Self {
        Scoring { scale: Some(Scalar(scale)), ..self }
    }

    /// Sets the soft cap, which must be positive.
    pub fn soft_cap(self, cap: f32) -> Self {
        Scoring { soft_cap: Some(Scalar(cap)), ..self }
    }

    /// Sets the fill, in place of −∞. With a finite one, a query whose keys are all masked weighs them alike.
    pub fn fill(self, fill: f32) -> Self {
        Scoring { fill: Scalar(fill), ..self }
    }

    /// Hides the keys after each query's position. As in PyTorch, the first query is at the first key,
    /// unless [`Scoring::first_position`] says otherwise.
    pub fn causal(self) -> Self {
        self.window([self.window[0], Some(0)])
    }

    /// Sets how many keys a query sees before its own position, and how many after it.
    pub fn window(self, window: [Option<usize>; 2]) -> Self {
        Scoring { window, ..self }
    }

    /// Sets the position of the first query among the keys. With `None`, the queries are each sequence's
    /// last positions, as they are when the keys begin with a cache.
    pub fn first_position(self, first_position: Option<usize>) -> Self {
        Scoring { first_position, ..self }
    }

    /// Sets what a query gives whose softmax is undefined.
    pub fn undefined(self, undefined: Undefined) -> Self {
        Scoring { undefined, ..self }
    }
}
