//! What the primitives' tests share: seeded cases, and the comparison with the reference.

mod guarded;

use crate::{
    Buffer, BufferMut, Cpu, DataType, Isa, Layout, Memory, MemoryDesc, Plan, Primitive, Request,
};
use guarded::{Edge, Guarded};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::sync::LazyLock;

/// One engine for each instruction set of this machine, or for the one that `OXIDNN_TEST_ISA` names.
pub(crate) fn cpus() -> &'static [Cpu] {
    static CPUS: LazyLock<Vec<Cpu>> = LazyLock::new(|| {
        let cpu = Cpu::new().unwrap().with_threads(3).unwrap();
        let only = std::env::var("OXIDNN_TEST_ISA").ok();
        let sets = Isa::available()
            .into_iter()
            .filter(|isa| only.as_ref().is_none_or(|name| name == isa.name()));
        let cpus: Vec<Cpu> = sets.map(|isa| cpu.with_isa(isa)).collect();
        assert!(!cpus.is_empty(), "this machine lacks {only:?}");
        cpus
    });
    &CPUS
}

/// Runs `test` on `cases` seeded values, and shrinks a failure. `PROPTEST_RNG_SEED` picks other cases.
pub(crate) fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let mut config =
        Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Row-major `f32`.
pub(crate) fn plain(dims: &[usize]) -> MemoryDesc {
    MemoryDesc::new(dims, DataType::F32, Layout::RowMajor).unwrap()
}

/// Sizes on both sides of one, two and four vectors of each width.
pub(crate) fn around_lanes() -> impl Strategy<Value = usize> {
    select(&[1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 67])
}

/// Mostly the two plain layouts; sometimes blocks, or permuted, spaced and reversed strides.
pub(crate) fn any_layout(
    dims: &[usize],
    data_type: DataType,
) -> impl Strategy<Value = MemoryDesc> + use<> {
    let desc = plain(dims).with_type(data_type);
    let order = Just((0..dims.len()).collect::<Vec<_>>()).prop_shuffle();
    (0..9, order, select(&[1, 2, -1])).prop_map(move |(kind, order, spacing)| match kind {
        0..3 => desc.clone(),
        6 if desc.rank() > 1 => MemoryDesc::new(
            desc.dims(),
            data_type,
            Layout::ChannelBlocks(if spacing == 1 { 8 } else { 16 }),
        )
        .unwrap(),
        7.. => {
            let strides: Vec<isize> = desc
                .in_order(&order)
                .strides()
                .unwrap()
                .iter()
                .map(|stride| stride * spacing)
                .collect();
            MemoryDesc::strided(desc.dims(), data_type, &strides).unwrap()
        }
        _ => desc.channels_last(),
    })
}

/// Memory that holds `values`, given in row-major order and repeated as need be. Gaps hold NaN.
pub(crate) fn memory_of(desc: &MemoryDesc, values: &[f64]) -> Memory {
    let cpu = &cpus()[0];
    let values: Vec<f64> = values.iter().copied().cycle().take(desc.element_count()).collect();
    let source = Memory::from_slice(&desc.row_major().with_type(DataType::F64), &values).unwrap();
    let mut memory = poisoned(desc);
    crate::Reorder::new(source.desc(), desc)
        .plan_forward(cpu)
        .unwrap()
        .execute(cpu, source.view(), memory.view_mut())
        .unwrap();
    memory
}

/// Memory whose bits are all set: NaN in every float type.
fn poisoned(desc: &MemoryDesc) -> Memory {
    let mut memory = Memory::zeroed(desc).unwrap();
    memory.view_mut().into_bytes().fill(if desc.data_type() == DataType::Bool { 1 } else { 0xFF });
    memory
}

/// Seeded values in (-1, 1), or small whole numbers.
pub(crate) fn random(seed: usize, count: usize, whole: bool) -> Vec<f64> {
    let mut state = seed as u64;
    let draw = |_| {
        state = (state ^ state >> 29)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            .wrapping_add(0x2545_F491_4F6C_DD1D);
        let value = (state >> 40) as f64 / f64::from(1 << 23) - 1.0;
        if whole { (value * 4.0).round() } else { value }
    };
    (0..count).map(draw).collect()
}

/// Asserts `|got - want| <= tolerance * (1 + |want|)` everywhere. NaN matches NaN.
#[track_caller]
pub(crate) fn assert_close(
    got: &[f64],
    want: &[f64],
    tolerance: f64,
    context: impl std::fmt::Debug,
) {
    assert_eq!(got.len(), want.len(), "{context:?}");
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        let close = want.is_finite() && (got - want).abs() <= tolerance * (1.0 + want.abs());
        assert!(
            close || got == want || (got.is_nan() && want.is_nan()),
            "element {index} is {got}, not {want}, in {context:?}"
        );
    }
}

/// A comparison of a primitive's implementations on every instruction set.
///
/// Outputs and scratch start as NaN, and all buffers border on an inaccessible page. Each implementation must also give the same bits on one thread
/// and on three, and honour every request.
#[derive(Clone)]
pub(crate) struct Check {
    tolerance: f64,
    whole_numbers: bool,
    inputs: Vec<(usize, Vec<f64>)>,
}

impl Check {
    /// Inputs are small whole numbers, so that sums are exact in any order, and results must be equal.
    pub(crate) fn exact() -> Self {
        Check { tolerance: 0.0, whole_numbers: true, inputs: Vec::new() }
    }

    /// Inputs are fractions, and results must be close; 16-bit ones within one rounding step.
    pub(crate) fn within(tolerance: f64) -> Self {
        Check { tolerance, whole_numbers: false, inputs: Vec::new() }
    }

    /// Gives an input these values, in row-major order and repeated as need be.
    pub(crate) fn input(mut self, index: usize, values: &[f64]) -> Self {
        self.inputs.push((index, values.to_vec()));
        self
    }

    /// Compares each fast implementation that accepts `descriptor` with the reference. One must.
    #[track_caller]
    pub(crate) fn against_reference<P: Primitive>(&self, descriptor: &P) {
        let plans = implementations(descriptor, &cpus()[0], &[]);
        let reference = plans.last().unwrap();
        assert_eq!(reference.implementation(), "reference");
        let empty = reference
            .input_descs()
            .iter()
            .chain(reference.output_descs())
            .any(MemoryDesc::is_empty);
        assert!(plans.len() > 1 || empty, "no fast implementation takes {descriptor:?}");
        self.compare(descriptor, &self.results(reference, &cpus()[0], &[]), |plan| {
            plan.implementation() != "reference"
        });
    }

    /// Compares each implementation, the reference too, with known row-major outputs, which are
    /// repeated as need be.
    #[track_caller]
    pub(crate) fn gives<P: Primitive>(&self, descriptor: &P, outputs: &[&[f64]]) {
        let fill = |(values, desc): (&&[f64], MemoryDesc)| {
            values.iter().copied().cycle().take(desc.element_count().max(values.len())).collect()
        };
        self.compare(
            descriptor,
            &outputs.iter().zip(descriptor.infer().unwrap()).map(fill).collect::<Vec<_>>(),
            |_| true,
        );
    }

    /// Compares the reference of `backward` with finite differences of that of `forward`. Keep the
    /// tensors small and `f32`, and the inputs away from kinks; a tolerance of 1e-3 is then enough.
    ///
    /// Arguments are paired by role: an input of `backward` is forward's argument of the same name,
    /// and its output `diff_x` is the gradient of forward's input `x`. [`Check::input`] is for forward.
    #[track_caller]
    pub(crate) fn against_finite_differences<F: Primitive, B: Primitive>(
        &self,
        forward: &F,
        backward: &B,
    ) {
        const STEP: f64 = 1.0 / 512.0;
        let cpu = &cpus()[0];
        let [inputs, outputs] = forward.describe().unwrap().1.roles();
        let [saved, gradients] = backward.describe().unwrap().1.roles();
        let forward = implementations(forward, cpu, &[]).pop().unwrap();
        let backward = implementations(backward, cpu, &[]).pop().unwrap();

        let input = |(index, desc)| self.input_memory(index, desc).to_vec(cpu).unwrap();
        let mut values: Vec<Vec<f64>> =
            forward.input_descs().iter().enumerate().map(input).collect();
        values.extend(self.results(&forward, cpu, &[]));
        let position = |role: &str| {
            let found = inputs.iter().chain(&outputs).position(|known| *known == role);
            found.unwrap_or_else(|| panic!("forward has no argument {role}"))
        };
        let diff_dst = random(values.len(), forward.dst_desc().element_count(), false);
        let mut given = Check::exact().input(0, &diff_dst);
        for (index, role) in saved.iter().enumerate().skip(1) {
            given = given.input(index, &values[position(role)]);
        }

        for (role, got) in gradients.iter().zip(given.results(&backward, cpu, &[])) {
            let index = position(role.trim_start_matches("diff_"));
            let loss = |element: usize, step: f64| -> f64 {
                let mut moved = values[index].clone();
                moved[element] += step;
                let dst = &self.clone().input(index, &moved).results(&forward, cpu, &[])[0];
                dst.iter().zip(&diff_dst).map(|(value, weight)| value * weight).sum()
            };
            let slope = |element| (loss(element, STEP) - loss(element, -STEP)) / (2.0 * STEP);
            let want: Vec<f64> = (0..values[index].len()).map(slope).collect();
            assert_close(&got, &want, self.tolerance, (role, &backward));
        }
    }

    #[track_caller]
    fn compare<P: Primitive>(
        &self,
        descriptor: &P,
        want: &[Vec<f64>],
        include: impl Fn(&Plan<P>) -> bool,
    ) {
        // Only integers meet a set's dot product, so only they are also tried without it.
        let signature = descriptor.describe().unwrap().1;
        let is_bytes =
            |input| matches!(signature.input_desc(input).data_type(), DataType::U8 | DataType::I8);
        let has_bytes = signature.roles()[0].len() > 2 && is_bytes(1);
        let plain = cpus().iter().filter(|cpu| has_bytes && cpu.isa() != cpu.isa().without_dot());
        let plain = plain.map(|cpu| cpu.with_isa(cpu.isa().without_dot()));
        for cpu in &Vec::from_iter(cpus().iter().cloned().chain(plain)) {
            let alone = cpu.with_threads(1).unwrap();
            for (plan, serial) in implementations(descriptor, cpu, &[]).iter().zip(implementations(
                descriptor,
                &alone,
                &[],
            )) {
                if !include(plan) {
                    continue;
                }
                let got = self.results(plan, cpu, &[]);
                for (index, want) in want.iter().enumerate() {
                    assert_close(
                        &got[index],
                        want,
                        self.tolerance_for(&plan.output_descs()[index]),
                        (cpu, plan, index),
                    );
                }
                for (index, on_one) in self.results(&serial, &alone, &[]).iter().enumerate() {
                    assert_close(on_one, &got[index], 0.0, ("one thread", cpu, plan, index));
                }
                self.compare_requests(plan, cpu, &got);
            }
        }
    }

    #[track_caller]
    fn compare_requests<P: Primitive>(&self, written: &Plan<P>, cpu: &Cpu, want: &[Vec<f64>]) {
        let descs = written.output_descs();
        let in_place =
            written.input_descs().iter().enumerate().filter(|(_, desc)| **desc == descs[0]);
        let mut variants: Vec<Vec<Request>> =
            in_place.map(|(index, _)| vec![Request::InPlace(index)]).collect();
        variants.push(
            descs
                .iter()
                .map(|desc| if desc.data_type().is_float() { Request::Add } else { Request::Write })
                .collect(),
        );
        if descs.len() > 1 {
            variants.extend(
                (0..descs.len())
                    .map(|skipped| [vec![Request::Write; skipped], vec![Request::Null]].concat()),
            );
        }
        for requests in variants {
            let plans = implementations(written.descriptor(), cpu, &requests);
            let plan = plans
                .iter()
                .find(|plan| plan.implementation() == written.implementation())
                .unwrap_or(&plans[0]);
            for (index, got) in self.results(plan, cpu, &requests).iter().enumerate() {
                let (mut want, mut tolerance) =
                    (want[index].clone(), self.tolerance_for(&descs[index]));
                match requests.get(index) {
                    Some(Request::Null) => continue,
                    Some(Request::Add) => {
                        want.iter_mut()
                            .zip(OLD_VALUES.iter().cycle())
                            .for_each(|(value, old)| *value += old);
                        tolerance = 2.0 * tolerance.max(rounding_step(descs[index].data_type()));
                    }
                    _ => {}
                }
                assert_close(got, &want, tolerance, (&requests, cpu, plan, index));
            }
        }
    }

    fn tolerance_for(&self, desc: &MemoryDesc) -> f64 {
        if self.whole_numbers {
            self.tolerance
        } else {
            self.tolerance.max(rounding_step(desc.data_type()))
        }
    }

    fn input_memory(&self, index: usize, desc: &MemoryDesc) -> Memory {
        match self.inputs.iter().rfind(|input| input.0 == index) {
            Some((_, values)) => memory_of(desc, values),
            None => memory_of(
                desc,
                &random(
                    index,
                    desc.element_count(),
                    self.whole_numbers || !desc.data_type().is_float(),
                ),
            ),
        }
    }

    /// Executes the plan and gives its outputs in row-major order.
    pub(crate) fn results<P>(
        &self,
        plan: &Plan<P>,
        cpu: &Cpu,
        requests: &[Request],
    ) -> Vec<Vec<f64>> {
        let inputs: Vec<Memory> = plan
            .input_descs()
            .iter()
            .enumerate()
            .map(|(index, desc)| self.input_memory(index, desc))
            .collect();
        let prepare_output = |(index, desc)| match requests.get(index) {
            Some(&Request::InPlace(source)) => self.input_memory(source, desc),
            Some(Request::Add) => memory_of(desc, OLD_VALUES),
            _ => poisoned(desc),
        };
        let mut outputs: Vec<Memory> =
            plan.output_descs().iter().enumerate().map(prepare_output).collect();
        // The reference is slow, and is safe code.
        if plan.implementation() != "reference" {
            run_guarded(plan, cpu, requests, &inputs, &outputs, Edge::Start);
        }
        let written = run_guarded(plan, cpu, requests, &inputs, &outputs, Edge::End);
        for (output, written) in outputs.iter_mut().zip(written) {
            output.view_mut().into_bytes().copy_from_slice(&written);
        }
        outputs.iter().map(|output| output.to_vec(cpu).unwrap()).collect()
    }
}

/// Executes the plan on copies of its arguments that touch an inaccessible page at `edge`, as its
/// scratch memory does. Gives the copies of the outputs.
fn run_guarded<P>(
    plan: &Plan<P>,
    cpu: &Cpu,
    requests: &[Request],
    inputs: &[Memory],
    outputs: &[Memory],
    edge: Edge,
) -> Vec<Guarded> {
    let guard = |memory: &Memory| Guarded::copy_of(memory.view().as_bytes(), edge);
    let (read, mut written): (Vec<_>, Vec<_>) =
        (inputs.iter().map(guard).collect(), outputs.iter().map(guard).collect());
    let view = |index: usize| {
        if requests.contains(&Request::InPlace(index)) {
            Buffer::IN_PLACE
        } else {
            Buffer::from_bytes(inputs[index].desc().data_type(), &read[index]).unwrap()
        }
    };
    let input_views: Vec<_> = (0..inputs.len()).map(view).collect();
    let mut output_views: Vec<_> = (written.iter_mut().zip(outputs))
        .map(|(bytes, output)| BufferMut::from_bytes(output.desc().data_type(), bytes).unwrap())
        .collect();
    let mut scratch = Guarded::copy_of(&vec![0xFF; plan.scratch_size()], edge);
    plan.run(cpu, &input_views, &mut output_views, Some(&mut scratch)).unwrap();
    written
}

/// What an output holds before a result is added to it.
const OLD_VALUES: &[f64] = &[1.0, -0.5, 0.25, 0.5, -1.0];

fn rounding_step(data_type: DataType) -> f64 {
    match data_type {
        DataType::F64 => f64::EPSILON,
        DataType::F32 => f32::EPSILON.into(),
        DataType::F16 => crate::f16::EPSILON.into(),
        DataType::Bf16 => crate::bf16::EPSILON.into(),
        _ => 0.0,
    }
}

/// Every implementation that accepts `descriptor`, in order.
#[track_caller]
pub(crate) fn implementations<P: Primitive>(
    descriptor: &P,
    cpu: &Cpu,
    requests: &[Request],
) -> Vec<Plan<P>> {
    let first = Plan::new(descriptor, cpu, requests).unwrap();
    std::iter::successors(Some(first), |plan| plan.next_implementation(cpu).ok()).collect()
}
