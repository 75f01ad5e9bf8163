//! RNN, LSTM and GRU.

use super::{Layer, Mode, Parameters, Random};
use oxidnn_ops::autograd::Parameter;
use oxidnn_ops::ops::{
    self, Cell, Concat, Direction, Recurrence, RecurrentInput, RecurrentWeights, Reshape,
};
use oxidnn_ops::{Result, Tensor};
use oxidnn_primitives::ensure;

const NAME: &str = "recurrent layer";

/// The settings that decide which parameters a [`Recurrent`] has.
#[derive(Clone, Copy, Debug)]
pub struct RecurrentBuilder {
    recurrence: Recurrence,
    inputs: usize,
    hidden: usize,
    layers: usize,
    projection: Option<usize>,
    has_peepholes: bool,
    has_bias: bool,
}

impl RecurrentBuilder {
    /// Stacks so many layers.
    pub fn layers(self, layers: usize) -> Self {
        RecurrentBuilder { layers, ..self }
    }

    /// Reads each sequence both ways, and joins the two states.
    pub fn bidirectional(self) -> Self {
        RecurrentBuilder { recurrence: self.recurrence.direction(Direction::Both), ..self }
    }

    /// Projects an LSTM's state to this width.
    pub fn projection(self, width: usize) -> Self {
        RecurrentBuilder { projection: Some(width), ..self }
    }

    /// Lets an LSTM's gates see its cell state. PyTorch lacks those weights, which are named `weight_ch`.
    pub fn peepholes(self) -> Self {
        RecurrentBuilder { has_peepholes: true, ..self }
    }

    /// Drops the biases.
    pub fn without_bias(self) -> Self {
        RecurrentBuilder { has_bias: false, ..self }
    }

    /// Draws the parameters.
    pub fn build(self, random: &mut Random) -> Result<Recurrent> {
        let RecurrentBuilder { recurrence, hidden, layers, projection, .. } = self;
        ensure!(layers > 0 && hidden > 0, NAME, "it needs at least one layer and one unit");
        ensure!(
            recurrence.cell == Cell::Lstm || !(self.has_peepholes || projection.is_some()),
            NAME,
            "only an LSTM has peepholes or a projection"
        );
        let (rows, width) = (recurrence.cell.gates() * hidden, projection.unwrap_or(hidden));
        let mut parameters = Parameters::new();
        for layer in 0..layers {
            let inputs =
                if layer == 0 { self.inputs } else { recurrence.direction.count() * width };
            let all: [(_, &[usize], _); 6] = [
                ("weight_ih", &[rows, inputs], true),
                ("weight_hh", &[rows, width], true),
                ("bias_ih", &[rows], self.has_bias),
                ("bias_hh", &[rows], self.has_bias),
                ("weight_hr", &[width, hidden], projection.is_some()),
                ("weight_ch", &[3, hidden], self.has_peepholes),
            ];
            for suffix in suffixes(recurrence, layer) {
                for (name, dims, _) in all.into_iter().filter(|own| own.2) {
                    let value = random.uniform(dims, (hidden as f32).sqrt().recip())?;
                    parameters = parameters.with(format!("{name}{suffix}"), &Parameter::new(value));
                }
            }
        }
        Ok(Recurrent { recurrence, layers, parameters })
    }
}

/// How the names of each direction's parameters end.
fn suffixes(recurrence: Recurrence, layer: usize) -> impl Iterator<Item = String> {
    let directions = ["", "_reverse"].into_iter().take(recurrence.direction.count());
    directions.map(move |direction| format!("_l{layer}{direction}"))
}

/// A stack of RNN, LSTM or GRU layers, from `[steps, batch, inputs]` to `[steps, batch, directions × width]`.
///
/// ```
/// use oxidnn_nn::nn::{Layer, Mode, Random, Recurrent};
///
/// let random = &mut Random::new(0);
/// let lstm = Recurrent::lstm(3, 8).layers(2).bidirectional().build(random)?;
/// assert_eq!(lstm.forward(&random.normal(&[5, 2, 3], 1.0)?, Mode::Eval)?.dims(), [5, 2, 16]);
/// assert!(lstm.parameters().get("weight_hh_l1_reverse").is_some());
/// # Ok::<(), oxidnn_ops::Error>(())
/// ```
#[derive(Debug)]
pub struct Recurrent {
    recurrence: Recurrence,
    layers: usize,
    parameters: Parameters,
}

impl Recurrent {
    /// One layer of any kind, from `inputs` features to `hidden` units, with biases.
    pub fn builder(recurrence: Recurrence, inputs: usize, hidden: usize) -> RecurrentBuilder {
        RecurrentBuilder {
            recurrence,
            inputs,
            hidden,
            layers: 1,
            projection: None,
            has_peepholes: false,
            has_bias: true,
        }
    }

    /// PyTorch's `RNN`.
    pub fn rnn(inputs: usize, hidden: usize) -> RecurrentBuilder {
        Recurrent::builder(Recurrence::new(Cell::Simple), inputs, hidden)
    }

    /// PyTorch's `LSTM`.
    pub fn lstm(inputs: usize, hidden: usize) -> RecurrentBuilder {
        Recurrent::builder(Recurrence::new(Cell::Lstm), inputs, hidden)
    }

    /// PyTorch's `GRU`.
    pub fn gru(inputs: usize, hidden: usize) -> RecurrentBuilder {
        Recurrent::builder(Recurrence::new(Cell::Gru), inputs, hidden)
    }

    /// As [`Layer::forward`], and also gives the last states: `h`, and for an LSTM `c`. Each is
    /// `[layers × directions, batch, width]`. It starts from such `states`, or from zeros if there are none.
    /// Past its entry in `lengths`, a sequence gives zeros and keeps its state.
    pub fn forward_from(
        &self,
        input: &Tensor,
        states: &[Tensor],
        lengths: Option<&Tensor>,
        mode: Mode,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let count = 1 + usize::from(self.recurrence.cell == Cell::Lstm);
        let directions = self.recurrence.direction.count();
        let rows = self.layers * directions;
        ensure!(
            [0, count].contains(&states.len())
                && states.iter().all(|own| own.dims().starts_with(&[rows])),
            NAME,
            "it starts from none or {count} states of [{rows}, batch, width], but got {states:?}"
        );
        let (mut data, mut last) = (input.clone(), vec![Vec::new(); count]);
        for layer in 0..self.layers {
            let own = |all: &Tensor| all.slice(0, layer * directions..(layer + 1) * directions);
            let states: Vec<_> = states.iter().map(own).collect::<Result<_>>()?;
            let given = [RecurrentInput::State, RecurrentInput::CellState].into_iter().zip(&states);
            let given = given.chain(lengths.map(|own| (RecurrentInput::Lengths, own)));
            let mut outputs = self.run_layer(layer, &data, given.collect(), mode)?;
            data = outputs.remove(0);
            last.iter_mut().zip(outputs).for_each(|(all, own)| all.push(own));
        }
        Ok((data, last.iter().map(|all| joined(all)).collect::<Result<_>>()?))
    }

    fn run_layer(
        &self,
        layer: usize,
        data: &Tensor,
        given: Vec<(RecurrentInput, &Tensor)>,
        mode: Mode,
    ) -> Result<Vec<Tensor>> {
        let stacked = |name: &str| -> Result<Option<Tensor>> {
            let directions = suffixes(self.recurrence, layer)
                .filter_map(|suffix| self.parameters.get(&format!("{name}{suffix}")))
                .map(|own| mode.read(own))
                .map(|own| own.apply(Reshape::new([1]).keeping([0, own.rank()]), &[]));
            let directions: Vec<_> = directions.collect::<Result<_>>()?;
            (!directions.is_empty()).then(|| joined(&directions)).transpose()
        };
        let [input, state, input_bias, state_bias, projection, peepholes] =
            ["weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr", "weight_ch"].map(stacked);
        let [input, state] = [input?, state?].map(|own| own.expect("every layer has it"));
        let biases = input_bias?.zip(state_bias?);
        let biases = biases.as_ref().map(|(of_input, of_state)| [of_input, of_state]);
        let own =
            [(RecurrentInput::Projection, projection?), (RecurrentInput::Peepholes, peepholes?)];
        let own = own.iter().filter_map(|(input, tensor)| Some((*input, tensor.as_ref()?)));
        let weights = RecurrentWeights { input: &input, state: &state, biases };
        data.recurrent_layer(ops::Recurrent::new(self.recurrence), weights, own.chain(given))
    }
}

/// Joins at least one tensor along the first axis.
fn joined(parts: &[Tensor]) -> Result<Tensor> {
    match parts {
        [only] => Ok(only.clone()),
        _ => parts[0].apply(Concat::new(0), &Vec::from_iter(&parts[1..])),
    }
}

impl Layer for Recurrent {
    fn forward(&self, input: &Tensor, mode: Mode) -> Result<Tensor> {
        let run = |data, layer| Ok(self.run_layer(layer, &data, Vec::new(), mode)?.swap_remove(0));
        (0..self.layers).try_fold(input.clone(), run)
    }

    fn parameters(&self) -> Parameters {
        self.parameters.clone()
    }
}
