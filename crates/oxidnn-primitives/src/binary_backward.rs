//! The gradients of a function of two tensors: an elementwise pass, then a reduction.

use crate::elementwise::binary_op::Side;
use crate::elementwise::engine::{Engine, Target, TileOperands, result_order};
use crate::elementwise::gradient::Derivative;
use crate::elementwise::lanes::Operand;
use crate::elementwise::reference::broadcast_offset;
use crate::elementwise::source::dense_in;
use crate::elementwise::{Binary, BinaryOp, Eltwise};
use crate::indices::Indices;
use crate::memory::Dims;
use crate::plan::{Args, Call, Choice, Decline, Describe, Implementation, Signature};
use crate::reduction::Reducer;
use crate::{Buffer, BufferMut, Cpu, DataType, Isa, MemoryDesc, Plan, ReduceOp, Request, Result};
use bytemuck::{cast_slice, cast_slice_mut};

const SIDES: [Side; 2] = [Side::A, Side::B];

/// The gradients of a [`Binary`], each summed over the axes along which its operand was repeated.
///
/// The inputs are diff_dst and, if [`BinaryBackward::reads_operands`], a and b. The outputs are
/// diff_a and diff_b. Where `Max` or `Min` meets equal values each gets half, and at 0 PReLU takes
/// the slope from below.
///
/// ```
/// use oxidnn_primitives::{Binary, BinaryOp, Cpu, DataType, Layout, MemoryDesc};
///
/// let cpu = Cpu::new()?;
/// let vector = MemoryDesc::new(&[2], DataType::F32, Layout::RowMajor)?;
/// let scalar = MemoryDesc::new(&[], DataType::F32, Layout::RowMajor)?;
/// let plan = Binary::new(BinaryOp::Mul, &vector, &scalar).plan_forward(&cpu)?.backward().plan(&cpu)?;
/// let (a, b, mut diff_a, mut diff_b) = ([1.0f32, 2.0], [3.0f32], [0.0f32; 2], [0.0f32]);
/// plan.execute(&cpu, &[10.0f32, 100.0], Some([(&a).into(), (&b).into()]), &mut diff_a, &mut diff_b)?;
/// assert_eq!((diff_a, diff_b), ([30.0, 300.0], [210.0]));
/// # Ok::<(), oxidnn_primitives::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BinaryBackward {
    function: Function,
    dst_dims: Dims,
    operands: [MemoryDesc; 2],
    diff_dst: MemoryDesc,
    diff_a: MemoryDesc,
    diff_b: MemoryDesc,
}

impl Plan<Binary> {
    /// Describes the gradients, with this plan's layouts and types.
    pub fn backward(&self) -> BinaryBackward {
        let Binary { op, activation, .. } = *self.descriptor();
        let [a, b] = [0, 1].map(|index| self.input_descs()[index].clone());
        BinaryBackward {
            function: Function { op, activation },
            dst_dims: self.dst_desc().dims().into(),
            diff_dst: self.dst_desc().clone(),
            diff_a: a.compact(),
            diff_b: b.compact(),
            operands: [a, b],
        }
    }
}

impl BinaryBackward {
    /// Sets the incoming gradient's layout and type.
    pub fn diff_dst(self, diff_dst: &MemoryDesc) -> Self {
        BinaryBackward { diff_dst: diff_dst.clone(), ..self }
    }

    /// Sets the layout and type of the gradient of `a`.
    pub fn diff_a(self, diff_a: &MemoryDesc) -> Self {
        BinaryBackward { diff_a: diff_a.clone(), ..self }
    }

    /// Sets the layout and type of the gradient of `b`.
    pub fn diff_b(self, diff_b: &MemoryDesc) -> Self {
        BinaryBackward { diff_b: diff_b.clone(), ..self }
    }

    /// Whether `a` and `b` are inputs. They are not for `Add` and `Sub` without an activation.
    pub fn reads_operands(&self) -> bool {
        self.function.reads_operands()
    }

    /// Plans to write both gradients. [`Plan::new`] can skip one, or add to them.
    pub fn plan(&self, cpu: &Cpu) -> Result<Plan<Self>> {
        Plan::new(self, cpu, &[])
    }
}

impl Plan<BinaryBackward> {
    /// Computes the gradients. `operands` are `a` and `b`, if [`BinaryBackward::reads_operands`].
    pub fn execute<'a>(
        &self,
        cpu: &Cpu,
        diff_dst: impl Into<Buffer<'a>>,
        operands: Option<[Buffer<'a>; 2]>,
        diff_a: impl Into<BufferMut<'a>>,
        diff_b: impl Into<BufferMut<'a>>,
    ) -> Result<()> {
        let outputs = &mut [diff_a.into(), diff_b.into()];
        match operands {
            Some([a, b]) => self.run(cpu, &[diff_dst.into(), a, b], outputs, None),
            None => self.run(cpu, &[diff_dst.into()], outputs, None),
        }
    }
}

impl Describe for BinaryBackward {
    const NAME: &'static str = "binary backward";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation { name: "vector", plan: plan_vector },
        Implementation { name: "reference", plan: plan_reference },
    ];
    type Problem = Self;

    fn describe(&self) -> Result<(Self, Signature)> {
        let [a, b] = &self.operands;
        let mut signature = Signature::default()
            .input("diff_dst", &self.diff_dst)
            .output("diff_a", &self.diff_a)
            .output("diff_b", &self.diff_b)
            .expect_dims(Self::NAME, "diff_dst", &self.dst_dims)?
            .expect_dims(Self::NAME, "diff_a", a.dims())?
            .expect_dims(Self::NAME, "diff_b", b.dims())?;
        if self.reads_operands() {
            signature = signature.input("a", a).input("b", b);
        }
        Ok((self.clone(), signature.floats_only(Self::NAME)?))
    }
}

/// What the forward step computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Function {
    op: BinaryOp,
    activation: Option<Eltwise>,
}

impl Function {
    fn reads_operands(self) -> bool {
        self.activation.is_some() || !matches!(self.op, BinaryOp::Add | BinaryOp::Sub)
    }

    /// Whether the terms of this side's gradient are those of diff_dst.
    fn passes_on(self, side: Side) -> bool {
        !self.reads_operands() && (self.op == BinaryOp::Add || side == Side::A)
    }

    fn activation_derivative(self) -> Option<Derivative> {
        self.activation.map(|function| Derivative { function, reads_dst: false })
    }

    /// Computes a tile of the terms of one side's gradient.
    fn terms(self, isa: Isa, side: Side, operands: &mut TileOperands<'_>, terms: &mut [f32]) {
        let [mut diff_dst, a, b] = match self.reads_operands() {
            true => operands.get([0, 1, 2]),
            false => [operands.get([0])[0]; 3],
        };
        if let Some(derivative) = self.activation_derivative() {
            self.op.map(isa, [a, b], None, terms);
            derivative.map(isa, [diff_dst, Operand::Dst], terms);
            diff_dst = Operand::Dst;
        }
        self.op.map_gradient(isa, side, [diff_dst, a, b], terms);
    }
}

fn plan_vector(backward: &BinaryBackward, call: &Call) -> Result<Choice, Decline> {
    let order = result_order(&call.inputs, &call.inputs[0].any());
    let full = call.inputs[0].in_order(&order).f32();
    let (engine, function) = (Engine::new(&call.inputs, full.dims(), &order), backward.function);
    let is_in_place = |index: usize| matches!(call.requests[index], Request::InPlace(_));
    // A gradient that replaces an input must come last.
    let sequence = if is_in_place(0) { [1, 0] } else { [0, 1] };

    let (mut outputs, mut reducers, mut honoured, mut scratch) = (vec![], vec![], vec![], 0);
    let is_summed_directly = SIDES.map(|side| function.passes_on(side) && engine.inputs[0] == full);
    for (index, (given, &request)) in call.outputs.iter().zip(&call.requests).enumerate() {
        let own_size = |axis: usize| {
            (axis + given.rank()).checked_sub(full.rank()).map_or(1, |own| given.dims()[own])
        };
        let axes: Dims =
            (0..full.rank()).filter(|&axis| own_size(axis) < full.dims()[axis]).collect();
        let is_summed = !axes.is_empty() && request != Request::Null;
        let reducer = is_summed.then(|| Reducer::new(&full, ReduceOp::Sum, &axes));
        if let Some(reducer) = &reducer {
            let terms = if is_summed_directly[index] { 0 } else { full.element_count() };
            scratch = scratch.max(terms + reducer.scratch_len());
        }
        let output = dense_in(&if is_summed { given.f32() } else { given.clone() }, &order);
        let can_replace = index == sequence[1] && !is_summed && function.activation.is_none();
        if Engine::honours(request, output.data_type(), if can_replace { 3 } else { 0 }) {
            honoured.push(index);
        }
        outputs.push(output);
        reducers.push(reducer);
    }

    let (wanted_inputs, len) = (engine.inputs.clone(), full.element_count());
    let types = [0, 1].map(|index| outputs[index].data_type());
    let kernel = move |mut args: Args<'_>| {
        let (isa, inputs) = (args.isa, args.inputs);
        let gradients = sequence.map(|index| Target {
            bytes: args.output(index),
            data_type: types[index],
            request: args.request(index),
        });
        let mut compute = |index: usize, target: Target<'_>, later: Option<&Target<'_>>| {
            let input = |input: usize| match later {
                Some(later) if later.request == Request::InPlace(input) => &*later.bytes,
                _ => inputs.get(input),
            };
            let formula = |isa: Isa, operands: &mut TileOperands<'_>, terms: &mut [f32]| {
                function.terms(isa, SIDES[index], operands, terms);
            };
            let Some(reducer) = &reducers[index] else {
                let is_there =
                    function.passes_on(SIDES[index]) && target.request == Request::InPlace(0);
                if target.request != Request::Null && !is_there {
                    engine.run(isa, &mut args.workers, &input, target, &formula);
                }
                return;
            };
            let (terms, spare) = if is_summed_directly[index] {
                (cast_slice(input(0)), &mut *args.scratch)
            } else {
                let (terms, spare) = args.scratch.split_at_mut(len);
                let (bytes, data_type) = (cast_slice_mut(terms), DataType::F32);
                let terms_target = Target { bytes, data_type, request: Request::Write };
                engine.run(isa, &mut args.workers, &input, terms_target, &formula);
                (&*terms, spare)
            };
            let (sums, add) = (cast_slice_mut(target.bytes), target.request == Request::Add);
            reducer.run::<f32>(isa, &mut args.workers, terms, sums, spare, add);
        };
        let [first, last] = gradients;
        compute(sequence[0], first, Some(&last));
        compute(sequence[1], last, None);
    };
    let choice = Choice::new(kernel, wanted_inputs, outputs);
    let choice = choice.shared_scratch(scratch).thread_scratch(Engine::THREAD_SCRATCH);
    Ok(honoured.into_iter().fold(choice, Choice::honours_request))
}

fn plan_reference(backward: &BinaryBackward, call: &Call) -> Result<Choice, Decline> {
    let BinaryBackward { function, dst_dims, operands, .. } = backward.clone();
    let kernel = move |mut args: Args<'_>| {
        for (index, side) in SIDES.into_iter().enumerate() {
            let (diff_dst, inputs) = (args.input::<f32>(0), args.inputs);
            let gradient = args.output::<f32>(index);
            let sums: &mut [f64] = cast_slice_mut(&mut args.scratch[..2 * gradient.len()]);
            sums.fill(0.0);
            for (at, &dy) in Indices::new(&dst_dims).zip(diff_dst) {
                let offsets = operands.each_ref().map(|desc| broadcast_offset(desc.dims(), &at));
                let [a, b] = match function.reads_operands() {
                    true => [0, 1].map(|side| inputs.get::<f32>(side + 1)[offsets[side]].into()),
                    false => [0.0; 2],
                };
                let dy = function.activation_derivative().map_or(dy.into(), |derivative| {
                    derivative.reference(dy.into(), function.op.reference(a, b))
                });
                sums[offsets[index]] += function.op.gradient_reference(side, dy, a, b);
            }
            gradient.iter_mut().zip(sums).for_each(|(gradient, sum)| *gradient = *sum as f32);
        }
    };
    let largest = call.outputs[0].element_count().max(call.outputs[1].element_count());
    Ok(Choice::plain_f32(kernel, call).shared_scratch(2 * largest))
}
