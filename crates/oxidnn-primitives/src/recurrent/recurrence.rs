//! What a recurrent layer computes at each step.

use crate::{Eltwise, Scalar};

/// The kind of a recurrent layer. Below, `h` is the state, `x` is a gate's input, `R` is its weights, and
/// `f`, `g` and `k` are the [activations](Recurrence::activations).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cell {
    /// One gate: `h = f(x + R·h)`.
    Simple,
    /// The gates are input, forget, candidate and output. The candidate is `g(x + R·h)`, and the others
    /// `f(x + R·h)`. Then the cell state is `c = forget * c + input * candidate`, and `h = output * k(c)`.
    Lstm,
    /// The gates are reset and update, which are `f(x + R·h)`, and a candidate,
    /// `g(x + reset * (R·h + reset bias))`. Then `h = update * h + (1 − update) * candidate`. This is
    /// PyTorch's GRU.
    Gru,
    /// The same with the candidate `g(x + R·(reset * h))`. This is the default in ONNX.
    GruResetFirst,
}

impl Cell {
    /// How many gates it has.
    pub fn gates(self) -> usize {
        match self {
            Cell::Simple => 1,
            Cell::Lstm => 4,
            Cell::Gru | Cell::GruResetFirst => 3,
        }
    }
}

/// Which way a recurrent layer reads its sequences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// From the first step to the last.
    #[default]
    Forward,
    /// From each sequence's own last step to the first.
    Reverse,
    /// Forward and reverse, each with weights and states of its own.
    Both,
}

impl Direction {
    /// 1 or 2.
    pub fn count(self) -> usize {
        1 + usize::from(self == Direction::Both)
    }
}

/// An optional input of a recurrent layer. Those that are given follow the weights, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RecurrentInput {
    /// The first state, `[directions, batch, width]`. The default is zeros.
    State,
    /// An LSTM's first cell state, `[directions, batch, hidden]`. The default is zeros.
    CellState,
    /// For [`Cell::Gru`]: `[directions, hidden]`.
    ResetBias,
    /// For an LSTM, `[directions, 3, hidden]`: the factors with which the input and the forget gate see
    /// the old cell state, and the output gate the new one.
    Peepholes,
    /// For an LSTM, `[directions, width, hidden]`: a matrix that `h` is multiplied by at each step.
    Projection,
    /// For a GRU, `[steps, batch, directions × hidden]`: factors of the update gate. With one minus an
    /// attention score, they make it an AUGRU.
    UpdateScales,
    /// Integers, `[batch]`. Past its length, a sequence gives zeros and keeps its state.
    Lengths,
}

impl RecurrentInput {
    pub(super) const ALL: [Self; 7] = [
        Self::State,
        Self::CellState,
        Self::ResetBias,
        Self::Peepholes,
        Self::Projection,
        Self::UpdateScales,
        Self::Lengths,
    ];

    /// Its role, and that of its gradient.
    pub(super) fn roles(self) -> [&'static str; 2] {
        match self {
            Self::State => ["state", "diff_state"],
            Self::CellState => ["cell_state", "diff_cell_state"],
            Self::ResetBias => ["reset_bias", "diff_reset_bias"],
            Self::Peepholes => ["peepholes", "diff_peepholes"],
            Self::Projection => ["projection", "diff_projection"],
            Self::UpdateScales => ["update_scales", "diff_update_scales"],
            Self::Lengths => ["lengths", ""],
        }
    }
}

/// The settings of a recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Recurrence {
    /// The kind of layer.
    pub cell: Cell,
    /// Which way it reads.
    pub direction: Direction,
    /// `f`, `g` and `k`, as far as the [`Cell`] has them.
    pub activations: [Eltwise; 3],
    /// The arguments of `f` and `g` are held within plus and minus this.
    pub clip: Option<Scalar>,
    /// An LSTM's forget gate is one minus its input gate.
    pub coupled: bool,
    /// The gates lie as in ONNX: input, output, forget and candidate, or update, reset and candidate.
    /// Otherwise they lie as in PyTorch, and as [`Cell`] lists them.
    pub onnx_order: bool,
    /// These steps round each value that a product reads: see [`Recurrence::quantised`].
    pub(super) rounding: Option<[Eltwise; 4]>,
}

impl Recurrence {
    /// A forward layer. Its gates have the sigmoid, and all else has the hyperbolic tangent.
    pub fn new(cell: Cell) -> Self {
        let first = if cell == Cell::Simple { Eltwise::Tanh } else { Eltwise::Sigmoid };
        let (direction, activations) = (Direction::Forward, [first, Eltwise::Tanh, Eltwise::Tanh]);
        Recurrence {
            cell,
            direction,
            activations,
            clip: None,
            coupled: false,
            onnx_order: false,
            rounding: None,
        }
    }

    /// Sets which way it reads.
    pub fn direction(self, direction: Direction) -> Self {
        Recurrence { direction, ..self }
    }

    /// Sets the first of the activations. Any past the third are ignored.
    pub fn activations(mut self, activations: &[Eltwise]) -> Self {
        self.activations.iter_mut().zip(activations).for_each(|(own, given)| *own = *given);
        self
    }

    /// Holds the arguments of the gates' activations within `±bound`. The layer then has no gradient.
    pub fn clip(self, bound: f32) -> Self {
        Recurrence { clip: Some(Scalar(bound)), ..self }
    }

    /// Sets whether an LSTM's forget gate is one minus its input gate.
    pub fn coupled(self, coupled: bool) -> Self {
        Recurrence { coupled, ..self }
    }

    /// Sets whether the gates lie as in ONNX.
    pub fn onnx_order(self, onnx_order: bool) -> Self {
        Recurrence { onnx_order, ..self }
    }

    /// Keeps the state to values for which `h * scale + shift` is a whole number from `min` to `max`, as a
    /// layer that holds it in bytes does. The same goes for the left factor of a step's second product. The layer
    /// then has no gradient.
    pub fn quantised(self, [scale, shift]: [f32; 2], [min, max]: [f32; 2]) -> Self {
        let back = Eltwise::Linear { scale: scale.recip(), shift: -shift / scale };
        let steps =
            [Eltwise::Linear { scale, shift }, Eltwise::Clip { min, max }, Eltwise::Round, back];
        Recurrence { rounding: Some(steps), ..self }
    }

    /// Where each gate lies, in the order in which [`Cell`] lists them.
    pub(super) fn positions(&self) -> [usize; 4] {
        match self.cell {
            Cell::Lstm if self.onnx_order => [0, 2, 3, 1],
            Cell::Gru | Cell::GruResetFirst if self.onnx_order => [1, 0, 2, 3],
            _ => [0, 1, 2, 3],
        }
    }

    /// Where the peepholes of the input, the forget and the output gate lie.
    pub(super) fn peephole_positions(&self) -> [usize; 3] {
        if self.onnx_order { [0, 2, 1] } else { [0, 1, 2] }
    }
}
