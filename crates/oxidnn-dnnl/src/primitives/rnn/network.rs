//! A stack of recurrent layers: its sizes and its tensors, and each layer's part of them.

use super::number::*;
use super::quantisation::Quantised;
use crate::constants::{rnn_direction, rnn_flags};
use crate::primitives::prelude::*;
use crate::program::algorithms::eltwise_function;
use oxidnn_primitives::{
    Cell, Direction, Matmul, Primitive, Recurrence, Recurrent, RecurrentInput,
};

const NAME: &str = "rnn";
/// The parts of the workspace begin on cache lines.
const ALIGNMENT: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub(super) cell: i32,
    pub(super) direction: i32,
    pub(super) flags: i32,
    /// The plain cell's algorithm, with its `alpha` and `beta`.
    pub(super) activation: Option<(i32, [f32; 2])>,
}

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) steps: usize,
    pub(super) batch: usize,
    pub(super) layers: usize,
    pub(super) directions: usize,
    pub(super) gates: usize,
    pub(super) hidden: usize,
    /// The channels of a layer's input, of its first state, and of its later states.
    pub(super) inputs: usize,
    pub(super) first_width: usize,
    pub(super) width: usize,
}

/// One direction of one layer. As in oneDNN, the directions meet only after the last layer.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    pub(super) index: usize,
    pub(super) direction: usize,
}

pub(super) struct Network {
    pub(super) settings: Settings,
    pub(super) sizes: Sizes,
    pub(super) quantised: Option<Quantised>,
    recurrence: Recurrence,
    tensors: Vec<(i32, TensorId)>,
    /// For training. Each layer has its record there, and then its result.
    workspace: Option<TensorId>,
}

/// A layer's recurrence, with its inputs from the weights on.
pub(super) struct Prepared {
    pub(super) recurrent: Recurrent,
    pub(super) inputs: Vec<TensorId>,
    /// Which the optional ones are.
    pub(super) optional: Vec<RecurrentInput>,
}

impl Settings {
    fn recurrence(&self, context: &mut Context) -> Result<Recurrence> {
        use alg_kind::*;
        let (activation, [alpha, beta]) = self.activation.unwrap_or_default();
        context.note(query::cell_kind, self.cell);
        context.note(query::direction, self.direction);
        context.note(query::activation_kind, activation);
        context.note(query::alpha_f32, alpha);
        let is_known =
            self.direction != rnn_direction::undef && rnn_direction::name(self.direction).is_some();
        ensure!(is_known, NAME, "{} is not a direction", self.direction);
        ensure!(
            rnn_flags::name(self.flags).is_some(),
            NAME,
            "there are no flags {:#x}",
            self.flags
        );
        Ok(match self.cell {
            vanilla_lstm => Recurrence::new(Cell::Lstm),
            vanilla_gru | vanilla_augru => Recurrence::new(Cell::GruResetFirst).onnx_order(true),
            lbr_gru | lbr_augru => Recurrence::new(Cell::Gru).onnx_order(true),
            _ if [eltwise_relu, eltwise_tanh, eltwise_logistic].contains(&activation) => {
                Recurrence::new(Cell::Simple)
                    .activations(&[eltwise_function(activation, alpha, beta)?])
            }
            _ => return Err(foreign_algorithm(NAME, activation)),
        })
    }
}

impl Sizes {
    fn read(settings: &Settings, cell: Cell, descs: &[(i32, Desc)]) -> Result<Self> {
        let size = |number: i32, axis: usize| {
            let desc = descs.iter().find(|own| own.0 == number)?;
            desc.1.dims().get(axis).map(|&size| size as usize)
        };
        let needed = |number, axis| {
            size(number, axis)
                .ok_or_else(|| Error::invalid(NAME, format!("argument {number} has too few axes")))
        };
        let hidden = needed(WEIGHTS, 4)?;
        let sizes = Sizes {
            steps: needed(SRC, 0)?,
            batch: needed(SRC, 1)?,
            layers: needed(WEIGHTS, 0)?,
            directions: if settings.direction >= rnn_direction::bidirectional_concat {
                2
            } else {
                1
            },
            gates: cell.gates(),
            hidden,
            inputs: needed(SRC, 2)?,
            first_width: needed(STATE_WEIGHTS, 2)?,
            width: size(PROJECTION, 3).unwrap_or(hidden),
        };
        needed(DST, 0)?;
        let is_single_step = sizes.steps == 1 && matches!(cell, Cell::Simple | Cell::Lstm);
        let chains = (sizes.layers == 1 || sizes.inputs == sizes.width)
            && (sizes.first_width == sizes.width || is_single_step);
        ensure!(
            chains && sizes.layers > 0,
            NAME,
            "the results have {} channels, which the next layer or step does not take",
            sizes.width
        );
        Ok(sizes)
    }

    /// Those of the argument with this number, or of its gradient.
    fn dims(&self, settings: &Settings, cell: Cell, number: i32) -> Vec<usize> {
        let Sizes { steps, batch, layers, directions, gates, hidden, inputs, first_width, width } =
            *self;
        let of_layer = |dims: &[usize]| [&[layers, directions], dims].concat();
        match if number >= gradient(SRC) { number - gradient(0) } else { number } {
            SRC => vec![steps, batch, inputs],
            ATTENTION => vec![steps, batch, 1],
            DST if settings.direction == rnn_direction::bidirectional_concat => {
                vec![steps, batch, 2 * width]
            }
            DST => vec![steps, batch, width],
            STATE => of_layer(&[batch, first_width]),
            LAST_STATE => of_layer(&[batch, width]),
            CELL_STATE | LAST_CELL_STATE => of_layer(&[batch, hidden]),
            WEIGHTS => of_layer(&[inputs, gates, hidden]),
            STATE_WEIGHTS => of_layer(&[first_width, gates, hidden]),
            PEEPHOLES => of_layer(&[3, hidden]),
            PROJECTION => of_layer(&[hidden, width]),
            _ => of_layer(&[gates + usize::from(cell == Cell::Gru), hidden]),
        }
    }
}

impl Network {
    pub(super) fn declare(
        program: &mut Builder<'_>,
        context: &mut Context,
        settings: Settings,
        descs: &[(i32, Desc)],
    ) -> Result<Self> {
        let recurrence = settings.recurrence(context)?;
        let (sizes, mut tensors) = (Sizes::read(&settings, recurrence.cell, descs)?, Vec::new());
        for &(number, ref desc) in descs.iter().filter(|own| !own.1.is_zero()) {
            let (dims, given) = (sizes.dims(&settings, recurrence.cell, number), desc.native()?);
            ensure!(
                given.dims() == dims,
                NAME,
                "argument {number} is {given}, but should have the dimensions {dims:?}"
            );
            let is_result = [DST, LAST_STATE, LAST_CELL_STATE]
                .iter()
                .any(|&own| [own, gradient(own)].contains(&number));
            let is_written = if context.is_forward() {
                is_result
            } else {
                number >= gradient(SRC) && !is_result
            };
            tensors.push((
                number,
                if is_written {
                    program.output(number, desc)?
                } else {
                    program.input(number, desc)?
                },
            ));
        }
        let mut network =
            Network { settings, sizes, quantised: None, recurrence, tensors, workspace: None };
        let [src, weights] =
            [SRC, WEIGHTS].map(|number| program[network.required(number)].data_type());
        network.quantised = Quantised::take(program, context, [src, weights])?;
        if let Some(quantised) = &network.quantised {
            network.recurrence = quantised.recurrence(recurrence);
        }
        if weights == DataType::Bf16 {
            program.allow_bf16();
        }
        if context.prop_kind == prop_kind::forward_inference {
            network.pack_weights(program)?;
        } else {
            let len =
                sizes.layers * sizes.directions * network.kept()?.iter().map(room).sum::<usize>();
            let desc = MemoryDesc::new(&[len], DataType::U8, Layout::RowMajor)?;
            network.workspace =
                Some(program.argument(arg::workspace, &desc.into(), context.is_forward())?);
        }
        for &(_, tensor) in &network.tensors {
            program.settle(tensor, program[tensor].row_major());
        }
        Ok(network)
    }

    /// Gives open weights the layout in which each layer's part is as its kernel reads it.
    fn pack_weights(&self, program: &mut Builder<'_>) -> Result<()> {
        let Sizes { steps, batch, gates, hidden, inputs, .. } = self.sizes;
        let open = |dims: &[usize]| MemoryDesc::new(dims, DataType::F32, Layout::Any);
        let product =
            Matmul::new(&open(&[steps * batch, inputs])?, &open(&[inputs, gates * hidden])?);
        let of_inputs = product.plan_forward(&program.cpu)?.weights_desc().split_blocks().1;
        let of_steps =
            self.bare(Direction::Forward)?.plan_forward(&program.cpu)?.input_descs().to_vec();
        // Whether the panels of one gate may run on into the next, and their blocks.
        let mut wanted =
            vec![(WEIGHTS, true, of_inputs), (STATE_WEIGHTS, false, of_steps[1].split_blocks().1)];
        wanted.extend(
            of_steps.get(2).map(|projection| (PROJECTION, false, projection.split_blocks().1)),
        );
        for (number, runs_on, blocks) in wanted {
            let (weights, width) =
                (self.required(number), blocks.first().map_or(1, |block| block.1));
            let (own, last) = (&program[weights], program[weights].rank() - 1);
            if !runs_on || hidden.is_multiple_of(width) {
                let order = Vec::from_iter([0, 1].into_iter().chain(3..=last).chain([2]));
                // Words of several narrow values lie along the sums.
                let blocks = Vec::from_iter(
                    [(last, width)].into_iter().chain(blocks.get(1).map(|word| (2, word.1))),
                );
                program.settle(
                    weights,
                    MemoryDesc::blocked(own.dims(), own.data_type(), &order, &blocks)?,
                );
            }
        }
        Ok(())
    }

    pub(super) fn tensor(&self, number: i32) -> Option<TensorId> {
        self.tensors.iter().find(|own| own.0 == number).map(|own| own.1)
    }

    /// For a tensor whose sizes were read.
    pub(super) fn required(&self, number: i32) -> TensorId {
        self.tensor(number).expect("its sizes were read")
    }

    /// A layer's part of a tensor that has one for each, with the given dimensions. Quantised weights become floats.
    pub(super) fn read(
        &self,
        program: &mut Builder<'_>,
        number: i32,
        layer: Layer,
        dims: &[usize],
    ) -> Result<Option<TensorId>> {
        let Some(mut part) = self.part(program, number, layer)? else { return Ok(None) };
        if let Some(quantised) = &self.quantised {
            part = quantised.decoded(program, number, part)?;
        }
        program.read_as(part, dims).map(Some)
    }

    /// The same as it is, with two unit axes first.
    pub(super) fn part(
        &self,
        program: &mut Builder<'_>,
        number: i32,
        Layer { index, direction }: Layer,
    ) -> Result<Option<TensorId>> {
        let ranges = [(0, index..index + 1), (1, direction..direction + 1)];
        self.tensor(number).map(|whole| program.part(whole, &ranges)).transpose()
    }

    /// Where a direction's part of the result lies, or that of its gradient.
    pub(super) fn side(
        &self,
        program: &mut Builder<'_>,
        dst: TensorId,
        direction: usize,
    ) -> Result<TensorId> {
        let start = if self.settings.direction == rnn_direction::bidirectional_concat {
            direction * self.sizes.width
        } else {
            0
        };
        program.part(dst, &[(2, start..start + self.sizes.width)])
    }

    /// Whether the first state has channels of its own. It then enters by a matmul, as the layer's input does.
    pub(super) fn state_is_input(&self) -> bool {
        self.sizes.first_width != self.sizes.width
    }

    /// The recurrence with no input but its weights.
    fn bare(&self, direction: Direction) -> Result<Recurrent> {
        let Sizes { steps, batch, gates, hidden, width, .. } = self.sizes;
        let desc = |dims: &[usize], layout| MemoryDesc::new(dims, DataType::F32, layout);
        let (src, weights) = (
            desc(&[steps, batch, gates * hidden], Layout::RowMajor)?,
            desc(&[1, gates, hidden, width], Layout::Any)?,
        );
        let recurrent = Recurrent::new(self.recurrence.direction(direction), &src, &weights);
        Ok(match self.tensor(PROJECTION) {
            Some(_) => {
                recurrent.with(RecurrentInput::Projection, &desc(&[1, width, hidden], Layout::Any)?)
            }
            None => recurrent,
        })
    }

    pub(super) fn prepare(&self, program: &mut Builder<'_>, layer: Layer) -> Result<Prepared> {
        use RecurrentInput::*;
        let Sizes { steps, batch, gates, hidden, width, .. } = self.sizes;
        let is_reverse = layer.direction == 1
            || self.settings.direction == rnn_direction::unidirectional_right2left;
        let mut recurrent =
            self.bare(if is_reverse { Direction::Reverse } else { Direction::Forward })?;
        let (weights, state) = match self.state_is_input() {
            true => (program.constant(&[1, width, gates, hidden], 0.0)?, None),
            false => {
                let weights =
                    self.read(program, STATE_WEIGHTS, layer, &[1, width, gates, hidden])?;
                (
                    weights.expect("its sizes were read"),
                    self.read(program, STATE, layer, &[1, batch, width])?,
                )
            }
        };
        let bias = self.part(program, BIAS, layer)?.filter(|_| self.recurrence.cell == Cell::Gru);
        let reset_bias = bias.map(|bias| {
            program
                .part(bias, &[(2, gates..gates + 1)])
                .and_then(|row| program.read_as(row, &[1, hidden]))
        });
        let projection = self.read(program, PROJECTION, layer, &[1, hidden, width])?;
        let update_scales = self.tensor(ATTENTION).map(|attention| {
            let scales = program.mapped(attention, &[Op::linear(-1.0, 1.0)])?;
            program.broadcast(scales, &[steps, batch, hidden])
        });
        let given = [
            (State, state),
            (CellState, self.read(program, CELL_STATE, layer, &[1, batch, hidden])?),
            (ResetBias, reset_bias.transpose()?),
            (Peepholes, self.read(program, PEEPHOLES, layer, &[1, 3, hidden])?),
            (Projection, projection.map(|own| program.permute(own, &[0, 2, 1])).transpose()?),
            (UpdateScales, update_scales.transpose()?),
        ];
        let (mut inputs, mut optional) =
            (vec![program.permute(weights, &[0, 2, 3, 1])?], Vec::new());
        for (input, tensor) in
            given.into_iter().filter_map(|(input, tensor)| Some((input, tensor?)))
        {
            recurrent = recurrent.with(input, &program[tensor].any().with_type(DataType::F32));
            inputs.push(tensor);
            optional.push(input);
        }
        let recurrent = if self.workspace.is_some() { recurrent.keep_record() } else { recurrent };
        Ok(Prepared { recurrent, inputs, optional })
    }

    /// The descriptors of what the workspace keeps of a layer.
    fn kept(&self) -> Result<[MemoryDesc; 2]> {
        let outputs = self.bare(Direction::Forward)?.keep_record().infer()?;
        Ok([outputs[outputs.len() - 1].row_major(), outputs[0].row_major()])
    }

    /// For training: a layer's record and its result.
    pub(super) fn in_workspace(
        &self,
        program: &mut Builder<'_>,
        layer: Layer,
    ) -> Result<Option<[TensorId; 2]>> {
        let Some(workspace) = self.workspace else { return Ok(None) };
        let [record, result] = self.kept()?;
        let start = (layer.index * self.sizes.directions + layer.direction)
            * (room(&record) + room(&result));
        let result = program.view_at(workspace, start + room(&record), result);
        Ok(Some([program.view_at(workspace, start, record), result]))
    }

    /// The matrices whose products are the gates' inputs, each with the number of its weights.
    pub(super) fn factors(
        &self,
        program: &mut Builder<'_>,
        layer: Layer,
        src: TensorId,
    ) -> Result<Vec<(i32, [TensorId; 2])>> {
        let Sizes { steps, batch, gates, hidden, inputs, first_width, .. } = self.sizes;
        let mut rows = vec![(WEIGHTS, program.read_as(src, &[steps * batch, inputs])?)];
        if self.state_is_input() {
            let state = self.read(program, STATE, layer, &[batch, first_width])?;
            rows.push((
                STATE_WEIGHTS,
                state.map_or_else(|| program.constant(&[batch, first_width], 0.0), Ok)?,
            ));
        }
        let with_weights = |(number, rows): (i32, TensorId)| {
            let weights =
                self.read(program, number, layer, &[program[rows].dims()[1], gates * hidden])?;
            Ok((number, [rows, weights.expect("its sizes were read")]))
        };
        rows.into_iter().map(with_weights).collect()
    }
}

fn room(desc: &MemoryDesc) -> usize {
    desc.size_in_bytes().next_multiple_of(ALIGNMENT)
}
