//! RNN, LSTM and GRU.

use super::{Node, Table, Translation, scalar_like, unsqueezed};
use crate::onnx::node::Op;
use oxidnn_ops::ops::{
    Cell, Direction, Eltwise, Formula, Recurrence, Recurrent, RecurrentInput, RecurrentWeights,
    Reshape,
};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("GRU", |node| {
        let cell = if node.flag("linear_before_reset")? { Cell::Gru } else { Cell::GruResetFirst };
        without_cell_state(node, cell)
    }),
    ("LSTM", |node| {
        let layer = Layer::read(node, Cell::Lstm)?;
        node.compute_all(3, move |required, optional| layer.apply(required, optional))
    }),
    ("RNN", |node| without_cell_state(node, Cell::Simple)),
    ("com.microsoft.DynamicQuantizeLSTM", quantised_lstm),
];

struct Layer {
    op: Op,
    recurrent: Recurrent,
    hidden: Option<usize>,
    /// The batch is the first axis of the data and of the states.
    is_batch_first: bool,
}

impl Layer {
    fn read(node: &mut Node<'_>, cell: Cell) -> Result<Layer> {
        use Direction::{Both, Forward, Reverse};
        let direction = node.choice(
            "direction",
            &[("forward", Forward), ("reverse", Reverse), ("bidirectional", Both)],
        )?;
        let recurrence = Recurrence::new(cell)
            .direction(direction)
            .onnx_order(true)
            .coupled(node.flag("input_forget")?);
        let recurrence = node.float("clip")?.into_iter().fold(recurrence, Recurrence::clip);
        let recurrence = recurrence.activations(&activations(node, &recurrence)?);
        Ok(Layer {
            op: node.op,
            recurrent: Recurrent::new(recurrence).precision(node.precision()),
            hidden: node.size("hidden_size")?,
            is_batch_first: node.flag("layout")?,
        })
    }

    fn apply(
        &self,
        [x, input, state]: [&Tensor; 3],
        [biases, lengths, first, first_cell, peepholes]: [Option<&Tensor>; 5],
    ) -> Result<Vec<Tensor>> {
        let Recurrence { cell, direction, .. } = self.recurrent.recurrence;
        let hidden = self.hidden.or(state.dims().last().copied()).unwrap_or(0);
        let rows = hidden.saturating_mul(cell.gates());
        if state.dims() != [direction.count(), rows, hidden]
            || biases.is_some_and(|own| own.dims() != [direction.count(), 2 * rows])
        {
            return Err(self.op.invalid(format!(
                "R {state:?} and B {biases:?} do not suit a hidden size of {hidden}"
            )));
        }
        let swapped = |own: &Tensor| {
            if self.is_batch_first { own.transpose([1, 0, 2]) } else { Ok(own.clone()) }
        };
        let optional = [
            (RecurrentInput::State, first.map(swapped)),
            (RecurrentInput::CellState, first_cell.map(swapped)),
            (
                RecurrentInput::Peepholes,
                peepholes.map(|own| own.apply(Reshape::new([3, -1]).keeping([1, 0]), &[])),
            ),
            (RecurrentInput::Lengths, lengths.cloned().map(Ok)),
        ];
        let optional =
            optional.into_iter().filter_map(|(input, own)| Some(own?.map(|own| (input, own))));
        let optional: Vec<_> = optional.collect::<Result<_>>()?;
        let biases = biases
            .map(|own| Ok([own.slice(1, 0..rows)?, own.slice(1, rows..2 * rows)?]))
            .transpose()?;
        let weights =
            RecurrentWeights { input, state, biases: biases.as_ref().map(<[_; 2]>::each_ref) };
        let optional = optional.iter().map(|(input, own)| (*input, own));
        let outputs = swapped(x)?.recurrent_layer(self.recurrent.clone(), weights, optional)?;
        let by_direction = outputs[0]
            .apply(Reshape::exactly(&[direction.count(), hidden]).keeping([2, 0]), &[])?;
        let all =
            by_direction.transpose(if self.is_batch_first { [1, 0, 2, 3] } else { [0, 2, 1, 3] });
        // As in ONNX Runtime, an empty sequence gives zeros and not its first state.
        let last = |state: &Tensor| match lengths.filter(|_| first.or(first_cell).is_some()) {
            Some(lengths) => {
                let has_steps = unsqueezed(&lengths.cast(DataType::Bool)?, 1)?;
                swapped(&has_steps.apply(Formula::Select, &[state, &scalar_like(state, 0)?])?)
            }
            None => swapped(state),
        };
        [all].into_iter().chain(outputs[1..].iter().map(last)).collect()
    }
}

/// One direction's activations, or none for the defaults. Both directions must have the same.
fn activations(node: &mut Node<'_>, recurrence: &Recurrence) -> Result<Vec<Eltwise>> {
    let names = node.strings("activations")?.unwrap_or_default();
    let mut alphas = node.floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = node.floats("activation_beta")?.unwrap_or_default().into_iter();
    let function = |name: &String| {
        let (mut alpha, mut beta) =
            (|default| alphas.next().unwrap_or(default), |default| betas.next().unwrap_or(default));
        Some(match &*name.to_lowercase() {
            "relu" => Eltwise::Relu,
            "tanh" => Eltwise::Tanh,
            "sigmoid" => Eltwise::Sigmoid,
            "affine" => Eltwise::Linear { scale: alpha(1.0), shift: beta(0.0) },
            "leakyrelu" => Eltwise::LeakyRelu { slope: alpha(0.01) },
            "hardsigmoid" => Eltwise::HardSigmoid { slope: alpha(0.2), offset: beta(0.5) },
            "elu" => Eltwise::Elu { alpha: alpha(1.0) },
            "softsign" => Eltwise::Softsign,
            "softplus" => Eltwise::Softplus { beta: 1.0, threshold: f32::INFINITY },
            _ => return None,
        })
    };
    let count = recurrence.cell.gates().max(2) - 1;
    let fits = |all: &Vec<Eltwise>| {
        all.is_empty()
            || (all.len() >= count * recurrence.direction.count()
                && all.chunks(count).all(|own| *own == all[..count]))
    };
    let mut all = names
        .iter()
        .map(function)
        .collect::<Option<_>>()
        .filter(fits)
        .ok_or_else(|| node.refuse("activations", &names))?;
    all.truncate(count);
    Ok(all)
}

fn without_cell_state(node: &mut Node<'_>, cell: Cell) -> Result<Translation> {
    let layer = Layer::read(node, cell)?;
    node.compute_all(2, move |required, [biases, lengths, first]| {
        layer.apply(required, [biases, lengths, first, None, None])
    })
}

/// The weights are dequantised once. The data and the states stay floats, so no error builds up over the steps.
fn quantised_lstm(node: &mut Node<'_>) -> Result<Translation> {
    let layer = Layer::read(node, Cell::Lstm)?;
    node.compute_all(
        3,
        move |[x, input, state],
              [optional @ .., input_scale, input_zero, state_scale, state_zero]: [_; 9]| {
            let floats = |weights: &Tensor, scale: Option<&Tensor>, zero: Option<&Tensor>| {
                let (Some(scale), Some(zero)) = (scale, zero) else {
                    return Err(layer.op.invalid("a scale or a zero point is missing"));
                };
                let [scale, zero] =
                    [scale, zero].map(|own| own.apply(Reshape::new([1, -1]).keeping([1, 0]), &[]));
                weights.apply(Formula::Dequantise, &[&scale?, &zero?])?.transpose([0, 2, 1])
            };
            layer.apply(
                [
                    x,
                    &floats(input, input_scale, input_zero)?,
                    &floats(state, state_scale, state_zero)?,
                ],
                optional,
            )
        },
    )
}
