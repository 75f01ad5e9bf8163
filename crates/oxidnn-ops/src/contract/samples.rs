//! Small calls of every operator. A new one needs a line here, for each way in which it works.

use super::Case;
use crate::Random;
use crate::operators::*;
use crate::{DataType, Element, Operator, Tensor};
use std::sync::Arc;

/// What to expect of a sample's gradients.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slopes {
    /// They are the derivatives.
    True,
    /// They are there, but are not those of the result. A test of its own checks them.
    ByDefinition,
    /// The operator says that it has none.
    Refused,
}

pub(super) struct Sample {
    pub(super) case: Case,
    pub(super) slopes: Slopes,
    /// The float inputs that get no gradient.
    pub(super) constants: Vec<usize>,
}

struct Table {
    samples: Vec<Sample>,
    random: Random,
}

impl Table {
    /// Adds a call on floats of these dimensions. They are exact in `bf16`, lie between -2 and 2,
    /// and differ within each 128.
    fn call(&mut self, op: impl Operator, dims: &[&[usize]]) -> &mut Sample {
        let mut floats = |dims: &&[usize]| {
            let mut levels = Vec::from_iter((0..128).map(|level| (level as f32 - 63.5) / 32.0));
            self.random.shuffle(&mut levels);
            let values = levels.into_iter().cycle().take(dims.iter().product());
            Tensor::from_slice(dims, &Vec::from_iter(values)).unwrap()
        };
        let case = Case { op: Arc::new(op), inputs: dims.iter().map(&mut floats).collect() };
        self.samples.push(Sample { case, slopes: Slopes::True, constants: Vec::new() });
        self.samples.last_mut().unwrap()
    }
}

impl Sample {
    /// Appends an input that gets no gradient.
    fn with<T: Element>(&mut self, dims: &[usize], values: &[T]) -> &mut Self {
        self.constants.extend(T::TYPE.is_float().then_some(self.case.inputs.len()));
        self.case.inputs.push(Tensor::from_slice(dims, values).unwrap());
        self
    }

    /// Moves an input to between 0.5 and 2.5.
    fn positive(&mut self, index: usize) -> &mut Self {
        let input = &mut self.case.inputs[index];
        *input = input.map(Eltwise::Linear { scale: 0.5, shift: 1.5 }).unwrap();
        self
    }

    fn constants(&mut self, indices: &[usize]) -> &mut Self {
        self.constants.extend(indices);
        self
    }

    fn slopes(&mut self, slopes: Slopes) {
        self.slopes = slopes;
    }
}

const IMAGE: &[usize] = &[2, 3, 2, 3];

pub(super) fn samples() -> Vec<Sample> {
    let mut table = Table { samples: Vec::new(), random: Random::new(1) };
    for fill in [products, elementwise, norms, sequences, windows, movements, losses, updates] {
        fill(&mut table);
    }
    table.samples
}

fn products(table: &mut Table) {
    table.call(Conv::new().padding([1, 1]), &[IMAGE, &[3, 3, 3, 3], &[3]]);
    table.call(Conv::new().groups(2).stride([2, 1]), &[&[1, 4, 4, 3], &[6, 2, 3, 2], &[6]]);
    table.call(Conv::new().groups(3).dilation([2]), &[&[2, 3, 6], &[3, 1, 2]]);
    table.call(Conv::new().padding(Padding::SameUpper), &[&[1, 2, 2, 2, 3], &[2, 2, 2, 1, 2]]);
    let deconv = Conv::new().transposed([1, 0]).stride([2, 2]).groups(2).padding([1, 0]);
    table.call(deconv, &[&[2, 4, 2, 2], &[4, 3, 3, 2], &[6]]);
    table.call(Conv::new(), &[&[0, 2, 3], &[2, 2, 2], &[2]]);
    table.call(Linear::new(), &[&[2, 3, 4], &[4, 4], &[4]]);
    table.call(Linear::new().flatten(true), &[IMAGE, &[2, 18]]);
    table.call(Matmul::new(), &[&[3, 3], &[3, 3], &[3]]);
    table.call(Matmul::new(), &[&[2, 3, 3], &[3, 2], &[1, 1, 2]]);
    table.call(Matmul::new(), &[&[2, 1, 3, 4], &[3, 4, 2]]);

    let residual = Conv::new().then(BinaryOp::Add).then(Eltwise::Relu);
    table.call(residual, &[IMAGE, &[3, 3, 1, 1], IMAGE]).slopes(Slopes::Refused);
    let layers = vec![(Conv::new(), 2), (Conv::new().groups(4).padding([1, 1]), 1)];
    let chain = ConvChain { layers, band_lines: Some(2) };
    table.call(chain, &[&[2, 3, 5, 4], &[4, 3, 1, 1], &[4], &[4, 1, 3, 3]]).slopes(Slopes::Refused);
    table.call(Linear::new().then(Eltwise::Tanh), &[&[2, 3], &[3, 3]]).slopes(Slopes::Refused);
    table.call(Matmul::new().then(Eltwise::Relu), &[&[2, 3], &[3, 3]]).slopes(Slopes::Refused);
}

fn elementwise(table: &mut Table) {
    use Eltwise::*;
    let small: &[usize] = &[2, 3, 2];
    let plain = [Relu, Relu6, Selu, Gelu, GeluTanh, Sigmoid, Tanh, Softsign, HardSwish, Silu, Mish];
    let others = [
        Clip { min: -1.0, max: 0.5 },
        LeakyRelu { slope: 0.25 },
        LeakyRelu { slope: -0.5 },
        Elu { alpha: 0.5 },
        Softplus { beta: 2.0, threshold: 20.0 },
        HardSigmoid { slope: 0.5, offset: 0.5 },
        Linear { scale: -3.0, shift: 1.0 },
    ];
    for function in plain.into_iter().chain(others).chain([Abs, Exp, Erf, Square]) {
        table.call(Unary::new(function), &[small]);
    }
    for function in [Sqrt, Log, Reciprocal] {
        table.call(Unary::new(function), &[small]).positive(0);
    }
    for dims in [[small, small], [small, &[3, 1]], [&[2, 1, 2], &[3, 1]]] {
        use BinaryOp::*;
        for op in [Add, Sub, Mul, Max, Min, Prelu] {
            table.call(Binary::new(op), &dims);
        }
        table.call(Binary::new(Div), &dims).positive(1);
    }
    table.call(Binary::new(BinaryOp::Add).then(Relu), &[small, small]);
    table.call(Sum::new(), &[small; 3]);
    table.call(Gated::new(Silu), &[small; 2]);
    table.call(DynamicQuantise, &[small]).slopes(Slopes::Refused);
    let squares: [u8; 256] = std::array::from_fn(|byte| (byte * byte) as u8);
    table
        .call(Lookup, &[])
        .with(&[3], &[0u8, 9, 255])
        .with(&[256], &squares)
        .slopes(Slopes::Refused);
    let bytes = table.call(QuantisedProduct::new(QuantisedFactors::Matmul), &[]);
    let bytes = bytes.with(&[2, 3], &[0u8, 9, 255, 4, 80, 7]).with(&[3, 1], &[-128i8, 5, 127]);
    bytes.with(&[], &[3u8]).slopes(Slopes::Refused);
    table.call(Formula::Floor, &[small]).slopes(Slopes::Refused);
    table.call(Formula::Less, &[small, &[3, 1]]).slopes(Slopes::Refused);
    let select = table.call(Formula::Select, &[]).with(&[2], &[true, false]);
    select.with(&[3, 1], &[1f32, 2.0, 3.0]).with(&[], &[-1f32]).slopes(Slopes::Refused);
    table.call(crate::operators::Clip::new(), &[small]).with(&[], &[-1f32]).with(&[1], &[0.5f32]);
    table.call(SequenceMask::new(1, 3.0), &[small]).with(&[2, 2], &[0i64, 1, 2, 9]);
    table.call(Uniform { dims: small.to_vec() }, &[]).with(&[], &[3i64]);

    table.call(Dropout::new(0.4), &[IMAGE]).with(&[], &[5i64]);
    table.call(Dropout::new(0.5).shared_axes([-1, 2]).scaled(false), &[IMAGE]).with(&[1], &[6i64]);
    table.call(Dropout::new(0.5).shared_axes([0, 2]), &[small]).with(&[1, 3, 1], &[1u8, 0, 1]);
}

fn norms(table: &mut Table) {
    let channels: &[usize] = &[3];
    for relu in [false, true] {
        for residual in [&[][..], &[IMAGE]] {
            let inputs = |vectors| [&[IMAGE], &vec![channels; vectors][..], residual].concat();
            table.call(
                BatchNorm::new().activation(relu.then_some(Eltwise::Relu)).training(true),
                &inputs(2),
            );
            table
                .call(BatchNorm::new().activation(relu.then_some(Eltwise::Relu)), &inputs(4))
                .positive(4)
                .constants(&[3, 4]);
        }
    }
    table.call(BatchNorm::new().axis(-1).training(true), &[&[5, 3], channels, channels]);
    table.call(LayerNorm::new(), &[&[2, 5]]);
    table.call(LayerNorm::new().rms(true), &[&[2, 5], &[5]]);
    table.call(LayerNorm::new().axes([1, 1]).epsilon(0.1), &[IMAGE, channels]);
    table.call(LayerNorm::new().axes([2, 3]).statistics(true), &[IMAGE, &[2, 3], &[2, 3]]);
    table.call(LayerNorm::new().residual(true), &[IMAGE, IMAGE, channels, channels]);
    table.call(LayerNorm::new().residual(true).rms(true).statistics(true), &[&[2, 5], &[2, 5]]);
    table.call(GroupNorm::new(2), &[&[2, 4, 3], &[4], &[4]]);
    table.call(GroupNorm::instance(), &[IMAGE, channels, channels]);
    table.call(Lrn::new(2).alpha(0.5), &[IMAGE]);
    table.call(Softmax::new(1).temperature(2.0), &[IMAGE]);
    table.call(Softmax::new(-1).log(true), &[IMAGE]);

    use ReduceOp::*;
    for op in [Sum, Mean, Max, Min, Product, L1, L2, SumOfSquares] {
        table.call(Reduce::new(op, [0, -1]), &[&[2, 3, 2]]);
    }
}

fn sequences(table: &mut Table) {
    let (query, keys): (&[usize], &[usize]) = (&[2, 2, 3, 2], &[2, 1, 4, 2]);
    table.call(Attention::new(Scoring::new().causal()), &[&[3, 2], &[3, 2], &[3, 3]]);
    let capped = Attention::new(Scoring::new().soft_cap(1.5));
    table.call(capped, &[query, keys, keys, &[2, 3, 4]]).with(&[2], &[4i32, 2]);
    table.call(Attention::default(), &[query, keys, keys]).with(&[4], &[true, false, true, true]);
    let dropping = Attention::default().dropout(0.25);
    table.call(dropping, &[query, keys, keys]).with(&[4], &[true, false, true, true]);
    table.call(Rotary::default(), &[query, &[3, 1], &[3, 1]]).constants(&[1, 2]);
    let partial = Rotary::new(Rotation::new().span(4).interleaved(true));
    table.call(partial, &[&[2, 5], &[2, 4], &[2, 4]]).constants(&[1, 2]);
    table.call(CacheWrite, &[keys, &[2, 1, 2, 2]]).with(&[2], &[2i64, 0]).slopes(Slopes::Refused);
    let padding = table.call(KeyPadding { fill: Scalar(-2.0) }, &[]).with(&[2], &[3i32, 1]);
    padding.with(&[1, 1, 4, 1], &[0f32; 4]).slopes(Slopes::Refused);

    use RecurrentInput::*;
    let layer = |cell| Recurrent::new(Recurrence::new(cell));
    let both = Recurrent::new(Recurrence::new(Cell::Simple).direction(Direction::Both));
    table.call(both.with(Lengths), &[&[3, 2, 4], &[2, 1, 2, 2]]).with(&[2], &[3i64, 1]);
    let lstm = layer(Cell::Lstm).with(State).with(CellState).with(Peepholes).with(Projection);
    table.call(lstm, &[&[2, 2, 12], &[1, 4, 3, 2], &[1, 2, 2], &[1, 2, 3], &[1, 3, 3], &[1, 2, 3]]);
    let coupled = Recurrent::new(Recurrence::new(Cell::Lstm).coupled(true).onnx_order(true));
    table.call(coupled.with(Peepholes), &[&[2, 1, 8], &[1, 4, 2, 2], &[1, 3, 2]]);
    table.call(layer(Cell::Gru).with(ResetBias), &[&[3, 2, 6], &[1, 3, 2, 2], &[1, 2]]);
    table.call(layer(Cell::GruResetFirst).with(State), &[&[3, 2, 6], &[1, 3, 2, 2], &[1, 2, 2]]);
}

fn windows(table: &mut Table) {
    use PoolKind::*;
    let image: &[usize] = &[1, 3, 4, 4];
    for kind in [Max, Average, AverageWithPadding, Sum, Lp(2), LpAbs(3)] {
        let pool = Pool::new(kind, [3, 2]).stride([2, 2]).padding([1, 0]);
        table.call(pool.rounding(PoolRounding::Ceil), &[image]);
    }
    table.call(Pool::new(Average, [3, 3]).padding([1, 1]), &[IMAGE]);
    for kind in [Max, Average] {
        table.call(Pool::global(kind), &[IMAGE]);
        table.call(Pool::adaptive(kind, [3]), &[&[2, 2, 5]]);
    }
    table.call(Resize::by(&[1.5, 0.7], Interpolation::Linear), &[IMAGE]);
    table.call(Resize::new([3, 5], Interpolation::Linear), &[IMAGE]);
    table.call(Resize::new([4, 2], Interpolation::Nearest(NearestRounding::Floor)), &[IMAGE]);
}

fn movements(table: &mut Table) {
    table.call(Concat::new(1), &[IMAGE, &[2, 0, 2, 3], &[2, 2, 2, 3]]);
    table.call(Concat::new(-1), &[IMAGE]);
    for amounts in [[2, 1], [0, 3]] {
        table.call(crate::operators::Pad { axis: 2, amounts }, &[IMAGE]).with(&[], &[0.5f32]);
    }
    table.call(Reshape::new([6, -1]), &[IMAGE]);
    table.call(Reshape::new([-1, 1]).keeping([1, 1]), &[IMAGE]);
    table.call(Flatten::new(1), &[IMAGE]);
    table.call(Transpose::new([2, 3, 0, 1]), &[IMAGE]);
    table.call(Transpose::new([1, 2, 0]), &[&[2, 3, 4]]);
    table.call(Slice::new(1, 1, 2), &[IMAGE]);
    table.call(Slice::new(-1, 2, 2).step(-2), &[IMAGE]);
    table.call(Slice::new(0, 1, 0), &[IMAGE]);
    table.call(Broadcast::new(IMAGE), &[&[3, 1, 3]]);
    table.call(Gather::new(1), &[IMAGE]).with(&[3], &[2i64, -3, 2]).slopes(Slopes::Refused);
    for combine in [None, Some(BinaryOp::Add)] {
        let scatter = table.call(Scatter(combine), &[&[3, 2]]).with(&[2], &[2i64, 0]);
        scatter.with(&[2, 2], &[1f32, 2.0, 3.0, 4.0]).slopes(Slopes::Refused);
    }
    table.call(Cumulative(Total::Sum, 1), &[IMAGE]).slopes(Slopes::Refused);
    table.call(Fourier(Transform::new(4)), &[&[2, 3, 2]]).slopes(Slopes::Refused);
    let sampling =
        Sampling { filter: Filter::Linear, outside: Outside::Border, units: GridUnits::Edges };
    table.call(GridSample(sampling), &[IMAGE, &[2, 2, 2, 2]]).slopes(Slopes::Refused);
    let pooling = RegionPooling {
        bins: [2, 2],
        scale: Scalar(1.0),
        samples: Some(2),
        is_aligned: true,
        is_max: false,
    };
    table.call(RoiAlign(pooling), &[IMAGE, &[2, 4]]).with(&[2], &[1i32, 0]).slopes(Slopes::Refused);
    table.call(WideMatmul, &[&[2, 3], &[3, 2]]).slopes(Slopes::Refused);
    table.call(Determinant, &[]).with(&[1, 2, 2], &[1f64, 2.0, 3.0, 4.0]).slopes(Slopes::Refused);
    table.call(BitCast(DataType::F32), &[]).with(&[2], &[0x3F80_0000, 0]).slopes(Slopes::Refused);
    table.call(TopK::new(1, 2), &[IMAGE]).slopes(Slopes::Refused);
    table.call(TopK::new(0, 2).least(true), &[IMAGE]).slopes(Slopes::Refused);
    table.call(Cast::new(DataType::F64), &[IMAGE]);
    table.call(Cast::new(DataType::Bf16), &[IMAGE]).slopes(Slopes::ByDefinition);
    table.call(Cast::new(DataType::I32), &[IMAGE]).constants(&[0]);
    let floats = Tensor::zeros(IMAGE, DataType::F32).unwrap();
    table.call(Convert::new(&floats.desc().channels_last()), &[IMAGE]);
}

fn losses(table: &mut Table) {
    for smoothing in [0.0, 0.2] {
        table.call(CrossEntropy::new().smoothing(smoothing), &[&[3, 4]]).with(&[3], &[2i64, 0, 3]);
    }
    let output = SoftmaxOutput {
        scale: Scalar(2.0),
        normalisation: Normalisation::ValidLabels,
        ignore_label: Scalar(1.0),
        use_ignore: true,
        smoothing: Scalar(0.1),
        use_incoming: true,
    };
    let (logits, labels): (&[usize], _) = (&[2, 3, 2], [0f32, 1.0, 2.0, 2.0]);
    table.call(output.clone(), &[logits]).with(&[2, 2], &labels).slopes(Slopes::ByDefinition);
    table.call(output, &[logits, logits]).constants(&[1]).slopes(Slopes::ByDefinition);
}

fn updates(table: &mut Table) {
    let settings = [0.1, 0.01, 0.9, 0.999, 1e-8, 3.0];
    for rule in [UpdateRule::Sgd, UpdateRule::Momentum, UpdateRule::AdamW] {
        let (moments, count) = (rule.moments().len(), rule.settings().len());
        let sample = table.call(Update::new(rule), &vec![IMAGE; moments + 2]).positive(moments);
        sample.with::<f64>(&[count], &settings[..count]).slopes(Slopes::Refused);
    }
}
