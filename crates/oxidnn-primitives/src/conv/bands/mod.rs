//! Convolutions that follow each other, a band of lines at a time.
//!
//! A thread takes a band through all the layers, so what lies between them never leaves its second
//! cache. Each layer runs on a band as on a short image. Neighbouring bands share some lines of a
//! window's source, which a thread keeps when it goes on to the next band, and else computes again.

mod cut;
#[cfg(test)]
mod tests;

use super::{Conv, IMPLEMENTATIONS, Problem};
use crate::cpu::second_cache_values;
use crate::memory::{Dims, LINE_VALUES};
use crate::plan::{Args, Call, Choice, Decline, Describe, Implementation, Inputs, Kernel};
use crate::plan::{Signature, decline_unless};
use crate::window::{AXES, WindowAxis};
use crate::{Buffer, Cpu, DataType, Error, Layout, MemoryDesc, Plan, Result, ensure};
use bytemuck::cast_slice_mut;
use cut::{Cut, Geometry, MAX_LAYERS, Turn};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::OnceLock;

/// Two or three convolutions, each of which reads the result of the one before. On tensors of `f32` it gives the same
/// bits as they do, at any precision. Planning refuses layers that bands would make slower.
///
/// The inputs are those of the layers, without the source of any but the first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvChain {
    /// In order.
    pub layers: Vec<Conv>,
    /// The lines of a band of the result. If it is given, speed is no reason to refuse.
    pub band_lines: Option<usize>,
}

impl ConvChain {
    /// Whether the caches lose a first result of so many values before it is read. Only then do bands gain.
    pub fn outgrows_caches(cpu: &Cpu, values: usize) -> bool {
        values / cpu.threads() > second_cache_values(cpu.isa()) * 3 / 4
    }
}

/// A validated chain.
#[derive(Debug)]
pub struct Layers {
    /// Each with the arguments that it has alone.
    all: Vec<(Problem, Signature)>,
    band_lines: Option<usize>,
}

static BANDS: [Implementation<Layers>; 1] = [Implementation { name: "bands", plan }];

impl Describe for ConvChain {
    const NAME: &'static str = "convolutions";
    const IMPLEMENTATIONS: &'static [Implementation<Layers>] = &BANDS;
    type Problem = Layers;

    fn describe(&self) -> Result<(Layers, Signature)> {
        let count = self.layers.len();
        ensure!((2..=MAX_LAYERS).contains(&count), Self::NAME, "it has {count} layers");
        let all: Vec<_> = self.layers.iter().map(Conv::describe).collect::<Result<_>>()?;
        for pair in all.windows(2) {
            let (result, src) = (pair[0].1.output_desc(0), pair[1].1.input_desc(0));
            ensure!(
                result.any() == src.any(),
                Self::NAME,
                "{result} is not the next source, {src}"
            );
        }
        let signature = all[1..].iter().fold(all[0].1.clone(), |own, next| own.then(&next.1));
        Ok((Layers { all, band_lines: self.band_lines }, signature))
    }
}

struct Layer {
    /// For each [`Turn::shape`].
    plans: Vec<([usize; 3], Plan)>,
    /// The number of each further input, with whether it lies as the result does.
    operands: SmallVec<[(usize, bool); 4]>,
    /// Where a band of its source lies in a thread's scratch.
    held: Range<usize>,
}

struct Bands {
    cut: Cut,
    layers: Vec<Layer>,
    /// Where the bands begin and end in an image of the result.
    bounds: Vec<usize>,
    /// The source's channels if each is a plane. A band of those is copied together.
    planes: Option<usize>,
}

fn plan(chain: &Layers, call: &Call) -> Result<Choice, Decline> {
    let (src, images) = (&call.inputs[0], chain.all[0].0.batch);
    decline_unless(!call.has_empty_argument(), "an argument is empty")?;
    // How a narrow kernel rounds depends on the length of a line.
    decline_unless(src.rank() > 3, "it has only one line")?;
    let axis = AXES + 2 - src.rank();
    for (problem, _) in &chain.all {
        problem.epilogue.factors.floats_only()?;
        let window = problem.window[axis];
        let reads_source =
            !problem.transposed && window.pad_begin.max(window.pad_end) < window.extent();
        decline_unless(reads_source, "a band may read no line")?;
        // Its tiles, and so its rounding, would depend on the bands.
        decline_unless(problem.is_depthwise() || !problem.suits_winograd(), "it suits Winograd")?;
    }
    let layers = chain.all.iter().map(|layer| Geometry::new(&layer.0, axis)).collect();
    let mut cut = Cut { layers, bands: 1 };
    match chain.band_lines {
        Some(lines) => cut.force(lines),
        None => {
            let weights = chain.all.iter().map(|layer| layer.1.input_desc(1).element_count());
            cut.fit(call, images, weights.sum())?;
        }
    }

    let planes = (src.is_row_major() && !src.is_channels_last()).then(|| src.dims()[1]);
    let mut inputs = vec![if planes.is_some() { src.f32() } else { src.channels_last().f32() }];
    let fresh = Vec::from_iter((0..cut.bands).map(|band| cut.fresh_turns(band)));
    let following = fresh.windows(2).map(|pair| cut.remaining(pair[1].clone(), &pair[0]));
    let turns = Vec::from_iter(fresh.iter().cloned().chain(following));
    let (mut layers, mut held) = (Vec::new(), 0..0);
    for (index, (problem, signature)) in chain.all.iter().enumerate() {
        let is_copied = index > 0 || planes.is_some();
        let len = if is_copied { cut.held(index).next_multiple_of(LINE_VALUES) } else { 0 };
        held = held.end..held.end + len;
        let layout = if index == 0 && is_copied { Layout::RowMajor } else { Layout::ChannelsLast };
        let planner = Planner { call, problem, signature, axis, layout };
        let turns = turns.iter().map(|turns| &turns[index]).filter(|turn| !turn.dst.is_empty());
        layers.push(planner.layer(&cut.layers[index], turns, held.clone(), &mut inputs)?);
    }
    let plans = layers.iter().flat_map(|layer| &layer.plans);
    let scratch = plans.map(|plan| plan.1.scratch_size()).max().unwrap_or(0);
    let arithmetic = layers[0].plans[0].1.arithmetic();
    let line_len = cut.layers[layers.len() - 1].line_lens[1];
    let bounds = (0..=cut.bands).map(|band| cut.lines(band).start * line_len).collect();
    let (kernel, dst) = (Bands { cut, layers, bounds, planes }, call.outputs[0].channels_last());
    Ok(Choice::new(kernel, inputs, vec![dst.f32()])
        .arithmetic(arithmetic)
        .thread_scratch(held.end + scratch.div_ceil(size_of::<f32>())))
}

/// Plans the turns of one layer.
struct Planner<'a> {
    call: &'a Call,
    problem: &'a Problem,
    signature: &'a Signature,
    axis: usize,
    /// Of a band of the source.
    layout: Layout,
}

impl Planner<'_> {
    /// Appends to `inputs` how the layer wants its own.
    fn layer<'t>(
        &self,
        geometry: &Geometry,
        turns: impl Iterator<Item = &'t Turn>,
        held: Range<usize>,
        inputs: &mut Vec<MemoryDesc>,
    ) -> Result<Layer, Decline> {
        let WindowAxis { pad_begin, pad_end, .. } = geometry.window;
        let [src, dst] = geometry.lines.map(|lines| 0..lines);
        let whole = self.plan(&Turn { dst, src, padding: [pad_begin, pad_end] })?;
        let mut plans = Vec::new();
        for turn in turns {
            if plans.iter().all(|(shape, _)| *shape != turn.shape()) {
                let plan = self.plan(turn)?;
                // Another kernel would round otherwise.
                let is_alike = plan.implementation() == whole.implementation()
                    && plan.input_descs()[1] == whole.input_descs()[1];
                decline_unless(is_alike, "a band would have another kernel")?;
                plans.push((turn.shape(), plan));
            }
        }
        let mut operands = SmallVec::new();
        for (index, wanted) in whole.input_descs().iter().enumerate().skip(1) {
            let (is_cut, given) = (self.is_cut(index), self.signature.input_desc(index));
            operands.push((inputs.len(), is_cut));
            inputs.push(if is_cut { given.channels_last().f32() } else { wanted.clone() });
        }
        Ok(Layer { plans, operands, held })
    }

    fn is_cut(&self, input: usize) -> bool {
        self.problem.epilogue.is_full_operand(input)
    }

    fn plan(&self, turn: &Turn) -> Result<Plan, Decline> {
        let mut problem = Problem { batch: 1, ..self.problem.clone() };
        let window = &mut problem.window[self.axis];
        [window.pad_begin, window.pad_end] = turn.padding;
        (problem.src_size[self.axis], problem.dst_size[self.axis]) =
            (turn.src.len(), turn.dst.len());
        let band = |whole: &MemoryDesc, lines: usize, layout| {
            let mut dims = Dims::from_slice(whole.dims());
            (dims[0], dims[2]) = (1, lines);
            MemoryDesc::new(&dims, DataType::F32, layout)
        };
        let plan = || {
            let mut signature = self.signature.clone();
            let dst = band(signature.output_desc(0), turn.dst.len(), Layout::ChannelsLast)?;
            let (inputs, outputs) = signature.descs_mut();
            inputs[0] = band(&inputs[0], turn.src.len(), self.layout)?;
            for (index, input) in inputs.iter_mut().enumerate().skip(1) {
                *input = if self.is_cut(index) { dst.clone() } else { input.any() };
            }
            outputs[0] = dst;
            Plan::for_one_thread(self.call, &IMPLEMENTATIONS, &problem, signature)
        };
        plan().map_err(|_: Error| "a band has no plan")
    }
}

impl Kernel for Bands {
    fn run(&self, mut args: Args<'_>) {
        let (dst, inputs, cpu) = (args.output::<f32>(0), args.inputs, args.cpu);
        let failure = OnceLock::new();
        args.workers.for_each_between(dst, &self.bounds, |band, follows, dst, scratch| {
            let run = |plan: &Plan, inputs: &[Buffer<'_>], dst: &mut [f32], scratch: &mut [f32]| {
                let outcome =
                    plan.run(cpu, inputs, &mut [dst.into()], Some(cast_slice_mut(scratch)));
                _ = outcome.map_err(|error| failure.set(error));
            };
            self.run_band(inputs, band, follows, (dst, scratch), run);
        });
        if let Some(error) = failure.into_inner() {
            args.fail(error);
        }
    }
}

impl Bands {
    /// `dst` is the band's part of the result.
    fn run_band(
        &self,
        inputs: Inputs<'_>,
        [image, band]: [usize; 2],
        follows: bool,
        (dst, scratch): (&mut [f32], &mut [f32]),
        run: impl Fn(&Plan, &[Buffer<'_>], &mut [f32], &mut [f32]),
    ) {
        let fresh = self.cut.fresh_turns(band);
        let before = follows.then(|| self.cut.fresh_turns(band - 1));
        let turns = match &before {
            Some(before) => self.cut.remaining(fresh.clone(), before),
            None => fresh.clone(),
        };
        let (held, scratch) = scratch.split_at_mut(self.layers[self.layers.len() - 1].held.end);
        for (index, (layer, geometry)) in self.layers.iter().zip(&self.cut.layers).enumerate() {
            let (turn, Geometry { lines, line_lens, .. }) = (&turns[index], *geometry);
            // Some lines of the source or of the result, in memory that begins with line `first`.
            let part = |side: usize, own: &Range<usize>, first: usize| {
                (own.start - first) * line_lens[side]..(own.end - first) * line_lens[side]
            };
            let in_image = |input: usize, side: usize| {
                &inputs.get::<f32>(input)[image * lines[side] * line_lens[side]..]
            };
            let (own, later) = held[layer.held.start..].split_at_mut(layer.held.len());
            let (is_last, first) = (index + 1 == self.layers.len(), fresh[index].dst.start);
            if let Some(before) = before.as_ref().map(|all| &all[index].dst)
                && first < before.end
            {
                later.copy_within(part(1, &(first..before.end), before.start), 0);
            }
            let Some((_, plan)) = layer.plans.iter().find(|plan| plan.0 == turn.shape()) else {
                continue;
            };
            let src = match self.planes {
                _ if index > 0 => &own[part(0, &turn.src, fresh[index].src.start)],
                None => &in_image(0, 0)[part(0, &turn.src, 0)],
                Some(planes) => {
                    let (width, copy) =
                        (line_lens[0] / planes, &mut own[..turn.src.len() * line_lens[0]]);
                    let whole = in_image(0, 0).chunks_exact(lines[0] * width);
                    for (copy, plane) in copy.chunks_exact_mut(turn.src.len() * width).zip(whole) {
                        copy.copy_from_slice(&plane[turn.src.start * width..][..copy.len()]);
                    }
                    copy
                }
            };
            let operand = |(&(input, is_cut), desc): (&(usize, bool), &MemoryDesc)| match is_cut {
                true => in_image(input, 1)[part(1, &turn.dst, 0)].into(),
                false => {
                    Buffer::from_bytes(desc.data_type(), inputs.get(input)).expect("it was checked")
                }
            };
            let operands = layer.operands.iter().zip(&plan.input_descs()[1..]).map(operand);
            let buffers: SmallVec<[_; 16]> = [src.into()].into_iter().chain(operands).collect();
            let written = if is_last { &mut *dst } else { &mut later[part(1, &turn.dst, first)] };
            run(plan, &buffers, written, scratch);
        }
    }
}
