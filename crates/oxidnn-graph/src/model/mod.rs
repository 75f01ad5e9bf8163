//! A network, and the programs that have been made of it.

mod profile;

pub use profile::StepProfile;

use crate::graph::{Function, trace};
use crate::network::Network;
use crate::program::{PackedConstants, Program, Step};
use crate::{Result, lock, passes};
use lru::LruCache;
use oxidnn_ops::internal::Arena;
use oxidnn_ops::{Device, Layout, MemoryDesc, Tensor};
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A program holds no weights of its own, but about 5 kB for each step, and is quick to make again.
const MAX_PROGRAMS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
/// Allocators map a block of this size on its own, so its pages cost nothing until they are touched.
const SPARE_ARENA_BYTES: usize = 32 << 20;
/// The plans that copy outputs out of an arena have a cache of their own, as each shape adds some.
const OUTPUT_PLAN_BYTES: usize = 256 << 10;

/// How the model runs for one set of inputs.
#[derive(Clone)]
enum Specialisation {
    Program(Arc<Program>),
    /// What the function does depends on its inputs' values, so it has no one graph.
    Eager,
}

/// A network with its programs.
pub struct Model {
    device: Device,
    function: Box<Function>,
    specialisations: Mutex<LruCache<Vec<MemoryDesc>, Specialisation>>,
    /// Locked while a program is made, so that threads wait for weights that another is packing.
    constants: Mutex<PackedConstants>,
    idle_arenas: Mutex<Vec<Arena>>,
}

impl Model {
    /// Runs a function.
    pub fn from_fn(
        device: &Device,
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Model {
        Model::new(device, Box::new(move |inputs, _| function(inputs)))
    }

    /// Runs a file's network.
    pub fn imported(device: &Device, network: Network) -> Model {
        let constants = PackedConstants::of(network.constants().clone()).into();
        let function = Box::new(move |inputs: &[_], enter: &dyn Fn(&_)| network.run(inputs, enter));
        Model { constants, ..Model::new(device, function) }
    }

    fn new(device: &Device, function: Box<Function>) -> Model {
        Model {
            device: device.clone(),
            function,
            specialisations: Mutex::new(LruCache::new(MAX_PROGRAMS)),
            constants: Mutex::default(),
            idle_arenas: Mutex::default(),
        }
    }

    /// Computes the outputs, which are row-major. The inputs may have any layout.
    pub fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        match self.specialisation(inputs)? {
            Specialisation::Program(program) => self.run_program(&program, inputs, None),
            Specialisation::Eager => self.run_eagerly(inputs),
        }
    }

    /// Runs the model once, and times each step. Planning and copying out the outputs are left out.
    pub fn profile(&self, inputs: &[&Tensor]) -> Result<Vec<StepProfile>> {
        let Specialisation::Program(program) = self.specialisation(inputs)? else {
            let start = Instant::now();
            let outputs = self.run_eagerly(inputs)?;
            let whole =
                outputs.first().map(|first| StepProfile::eager(first.desc(), start.elapsed()));
            return Ok(Vec::from_iter(whole));
        };
        let mut times = Vec::with_capacity(program.steps().len());
        self.run_program(&program, inputs, Some(&mut times))?;
        let profile = |(step, time): (&Step, _)| StepProfile::new(step, time);
        Ok(program.steps().iter().zip(times).map(profile).collect())
    }

    fn specialisation(&self, inputs: &[&Tensor]) -> Result<Specialisation> {
        // Inside another model's function, this one's operators become part of that graph.
        if inputs.iter().any(|input| input.placeholder_number().is_some()) {
            return Ok(Specialisation::Eager);
        }
        let descs: Vec<MemoryDesc> = inputs.iter().map(|input| input.desc().clone()).collect();
        if let Some(known) = lock(&self.specialisations).get(&descs) {
            return Ok(known.clone());
        }
        let new = self.specialise(&descs)?;
        lock(&self.specialisations).put(descs, new.clone());
        Ok(new)
    }

    fn specialise(&self, inputs: &[MemoryDesc]) -> Result<Specialisation> {
        let Some(mut graph) = trace(&self.device, inputs, &self.function)? else {
            return Ok(Specialisation::Eager);
        };
        passes::optimise(&mut graph);
        let program = Program::new(&self.device, graph, inputs, &mut lock(&self.constants))?;
        Ok(Specialisation::Program(Arc::new(program)))
    }

    fn run_program(
        &self,
        program: &Program,
        inputs: &[&Tensor],
        times: Option<&mut Vec<Duration>>,
    ) -> Result<Vec<Tensor>> {
        let (idle, size) = (lock(&self.idle_arenas).pop(), program.arena_size());
        let idle = idle.filter(|arena| arena.size() >= size);
        let mut arena = idle.map_or_else(|| self.new_arena(size), Ok)?;
        let outputs = program.run(&mut arena, inputs, times);
        lock(&self.idle_arenas).push(arena);
        outputs?.iter().map(|output| Ok(output.to(&self.device)?)).collect()
    }

    /// It has room for larger shapes too, because a replaced arena may leave a hole in the heap.
    fn new_arena(&self, size: usize) -> Result<Arena> {
        let spare = size.saturating_mul(64).min(SPARE_ARENA_BYTES).max(size / 8);
        let ample = size.saturating_add(spare).min(self.device.size_limit());
        Ok(Arena::new(&self.device.with_cache_limit(OUTPUT_PLAN_BYTES), ample.max(size))?)
    }

    fn run_eagerly(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let inputs = inputs.iter().map(|input| input.to(&self.device));
        let outputs = (self.function)(&inputs.collect::<Result<Vec<_>, _>>()?, &|_| ())?;
        outputs.iter().map(|output| Ok(output.to_layout(Layout::RowMajor)?)).collect()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.device.fmt(f)
    }
}
