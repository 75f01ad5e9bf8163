//! Declaring a program's tensors, and settling their layouts.

use super::{ALIGNMENT, Argument, Home, Program, StandIn};
use crate::attributes::Attributes;
use crate::constants::{arg, format_kind, scratchpad_mode, text};
use crate::desc::Desc;
use crate::ffi::supported;
use oxidnn_primitives::{AlignedBytes, Cpu, DataType, Layout, MemoryDesc, RawCopy, Result, ensure};
use std::ops::Index;

/// A home, seen through a descriptor. Indexing the builder gives that descriptor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Tensor(usize);

/// The element types that a primitive takes.
#[derive(Clone, Copy)]
pub(crate) enum Types {
    Floats,
    /// Integers of up to 32 bits too, which pass through `f32`.
    Numbers,
    All,
}

/// Collects the steps of a [`Program`]. A layout that is left open is settled by the first step that
/// uses the tensor, unless the translation settles it before.
pub(crate) struct Builder<'a> {
    pub(crate) cpu: &'a Cpu,
    /// The primitive's name in errors.
    pub(crate) name: &'static str,
    pub(super) types: Types,
    /// The post-ops and scales that have not been translated yet.
    pub(super) attributes: Attributes,
    /// How many implementations of the main step to pass over.
    pub(super) skip: usize,
    pub(super) program: Program,
    /// The first that has a home is the one that the home is made for.
    tensors: Vec<(Home, MemoryDesc)>,
}

impl Index<Tensor> for Builder<'_> {
    type Output = MemoryDesc;

    fn index(&self, tensor: Tensor) -> &MemoryDesc {
        &self.tensors[tensor.0].1
    }
}

impl<'a> Builder<'a> {
    pub(crate) fn new(
        cpu: &'a Cpu,
        name: &'static str,
        types: Types,
        attributes: Attributes,
        skip: usize,
    ) -> Self {
        let (program, tensors) = (Program::default(), Vec::new());
        Builder { cpu, name, types, attributes, skip, program, tensors }
    }

    fn add(&mut self, home: Home, desc: MemoryDesc) -> Tensor {
        self.tensors.push((home, desc));
        Tensor(self.tensors.len() - 1)
    }

    pub(super) fn home(&self, tensor: Tensor) -> Home {
        self.tensors[tensor.0].0
    }

    /// Declares an argument of any type.
    pub(crate) fn argument(&mut self, number: i32, desc: &Desc, written: bool) -> Result<Tensor> {
        ensure!(!desc.is_zero(), self.name, "{} has no descriptor", text(arg::name(number)));
        self.program.arguments.push(Argument { number, desc: desc.clone(), written });
        let (argument, native) = (self.program.arguments.len() - 1, desc.native()?);
        if !native.has_gaps() {
            return Ok(self.add(Home::Argument(argument), native.clone()));
        }
        let (dense, temporary) = (native.compact(), self.program.temporary_starts.len());
        let gather = Some(RawCopy::new(native, &dense)?);
        let scatter = written.then(|| RawCopy::new(&dense, native)).transpose()?;
        self.program.stand_ins.push(StandIn { argument, temporary, gather, scatter });
        Ok(self.temporary(dense))
    }

    pub(crate) fn input(&mut self, number: i32, desc: &Desc) -> Result<Tensor> {
        let tensor = self.argument(number, desc, false)?;
        self.check_type(tensor, self.types)
    }

    pub(crate) fn output(&mut self, number: i32, desc: &Desc) -> Result<Tensor> {
        let tensor = self.argument(number, desc, true)?;
        self.check_type(tensor, self.types)
    }

    /// An output if it is `wanted`, and else one that is not computed.
    pub(crate) fn output_if(&mut self, wanted: bool, number: i32, desc: &Desc) -> Result<Tensor> {
        match wanted {
            true => self.output(number, desc),
            false => Ok(self.add(Home::Nowhere, desc.native()?.any())),
        }
    }

    /// The name of the main step's implementation, once there is one.
    pub(crate) fn implementation(&self) -> &'static str {
        self.program.implementation
    }

    pub(crate) fn is_wanted(&self, output: Tensor) -> bool {
        self.home(output) != Home::Nowhere
    }

    pub(super) fn check_type(&self, tensor: Tensor, types: Types) -> Result<Tensor> {
        use DataType::{I8, I32, U8};
        let data_type = self[tensor].data_type();
        let taken = match types {
            Types::Floats => data_type.computes_in_f32(),
            Types::Numbers => data_type.computes_in_f32() || matches!(data_type, I32 | I8 | U8),
            Types::All => true,
        };
        supported!(taken, self.name, "the type of {}", self[tensor]);
        Ok(tensor)
    }

    pub(crate) fn temporary(&mut self, desc: MemoryDesc) -> Tensor {
        self.program.temporary_starts.push(0);
        self.add(Home::Temporary(self.program.temporary_starts.len() - 1), desc)
    }

    /// A dense `f32` temporary with the dimensions and the order of axes of `pattern`.
    pub(crate) fn temporary_like(&mut self, pattern: Tensor) -> Tensor {
        let pattern = self[pattern].with_type(DataType::F32);
        self.temporary(if pattern.is_any() { pattern } else { pattern.compact() })
    }

    /// A vector whose `len` elements all have one value.
    pub(crate) fn constant(&mut self, len: usize, value: f32) -> Result<Tensor> {
        let desc = MemoryDesc::new(&[len], DataType::F32, Layout::RowMajor)?;
        let mut bytes = AlignedBytes::zeroed(desc.size_in_bytes())?;
        bytemuck::cast_slice_mut(&mut bytes).fill(value);
        self.program.constants.push(bytes);
        Ok(self.add(Home::Constant(self.program.constants.len() - 1), desc))
    }

    /// The same memory under another descriptor.
    pub(crate) fn view(&mut self, tensor: Tensor, desc: MemoryDesc) -> Tensor {
        self.add(self.home(tensor), desc)
    }

    /// The same elements with unit axes added or removed. An open layout becomes row-major.
    pub(crate) fn reshape(&mut self, tensor: Tensor, dims: &[usize]) -> Result<Tensor> {
        self.settle(tensor, self[tensor].row_major());
        let view = self[tensor].reshape(dims)?;
        supported!(view.is_some(), self.name, "the layout of {}", self[tensor]);
        Ok(view.map_or(tensor, |view| self.view(tensor, view)))
    }

    /// Gives a tensor whose layout is open that of `layout`, if the dimensions agree.
    pub(crate) fn settle(&mut self, tensor: Tensor, layout: MemoryDesc) {
        let desc = &mut self.tensors[tensor.0].1;
        if desc.is_any() && desc.dims() == layout.dims() {
            *desc = layout.with_type(desc.data_type());
        }
    }

    pub(crate) fn settle_without_gaps(&mut self, tensor: Tensor, layout: MemoryDesc) {
        self.settle(tensor, if layout.strides().is_some() { layout.compact() } else { layout });
    }

    /// Gives a tensor whose layout is open that of another.
    pub(crate) fn follow(&mut self, tensor: Tensor, leader: Tensor) {
        self.settle_without_gaps(tensor, self[leader].clone());
    }

    /// Refuses attributes that the translation left over, and lays out the scratch memory.
    pub(crate) fn finish(mut self) -> Result<Program> {
        let Attributes { post_ops, scales, .. } = &self.attributes;
        supported!(post_ops.is_empty(), self.name, "post-ops");
        supported!(scales.is_empty(), self.name, "scales for {:?}", Vec::from_iter(scales.keys()));
        supported!(self.skip == 0, self.name, "a further implementation");

        let program = &mut self.program;
        let settled = |home| {
            let desc = &self.tensors.iter().find(|tensor| tensor.0 == home)?.1;
            Some(if desc.is_any() { desc.row_major() } else { desc.clone() })
        };
        let size = |home| settled(home).map_or(0, |desc| desc.size_in_bytes());
        for (index, argument) in program.arguments.iter_mut().enumerate() {
            if argument.desc.format_kind() == format_kind::any
                && let Some(desc) = settled(Home::Argument(index))
            {
                argument.desc = desc.into();
            }
        }
        for (index, start) in program.temporary_starts.iter_mut().enumerate() {
            *start = program.temporary_bytes;
            program.temporary_bytes += size(Home::Temporary(index)).next_multiple_of(ALIGNMENT);
        }
        for stand_in in &mut program.stand_ins {
            let mut inputs = program.steps.iter().flat_map(|step| &step.inputs);
            if !inputs.any(|input| input.home == Home::Temporary(stand_in.temporary)) {
                stand_in.gather = None;
            }
        }
        for step in &program.steps {
            program.plan_bytes = program.plan_bytes.max(step.plan.scratch_size());
            for operand in step.inputs.iter().chain(&step.outputs) {
                assert!(operand.bytes <= size(operand.home), "a view is larger than its home");
            }
        }

        if self.attributes.scratchpad_mode == scratchpad_mode::user && program.scratch_size() > 0 {
            let desc = MemoryDesc::new(&[program.scratch_size()], DataType::U8, Layout::RowMajor)?;
            self.argument(arg::scratchpad, &desc.into(), true)?;
        }
        Ok(self.program)
    }
}
