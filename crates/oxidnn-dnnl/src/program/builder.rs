//! Declaring a program's tensors, and settling their layouts.

use super::{ALIGNMENT, Argument, Finding, Home, Program, StandIn};
use crate::attributes::{Attributes, RnnQuantisation};
use crate::constants::{arg, format_kind, fpmath_mode, scratchpad_mode, text};
use crate::desc::Desc;
use crate::ffi::supported;
use oxidnn_primitives::{
    AlignedBytes, Cpu, DataType, Element, Layout, MemoryDesc, Precision, RawCopy, Result, ensure,
};
use std::ops::Index;

/// What an execution tells that a primitive's creation did not.
pub(crate) struct Execution {
    /// For the arguments whose descriptors were open, by their numbers.
    pub(crate) descs: Vec<(i32, Desc)>,
    /// Unless all was as assumed.
    pub(crate) findings: Option<Vec<Finding>>,
}

/// A home, seen through a descriptor. Indexing the builder gives that descriptor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct TensorId(usize);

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
    pub(crate) cpu: Cpu,
    /// The primitive's name in errors.
    pub(crate) name: &'static str,
    pub(super) types: Types,
    /// The post-ops and scales that have not been translated yet.
    pub(super) attributes: Attributes,
    /// How many implementations of the main step to pass over.
    pub(super) skip: usize,
    pub(super) program: Program,
    /// For a later program of a primitive: the descriptors that stand for open ones, and what was found.
    descs: &'a [(i32, Desc)],
    first: Option<&'a Program>,
    pub(super) findings: Option<&'a [Finding]>,
    /// Each has a home, and a number of bytes that it skips there. The first that has a home is the one that
    /// the home is made for.
    tensors: Vec<(Home, MemoryDesc, usize)>,
    /// The outputs of 4 bits: each one's temporary, and its argument.
    unpacked: Vec<[TensorId; 2]>,
}

impl Index<TensorId> for Builder<'_> {
    type Output = MemoryDesc;

    fn index(&self, tensor: TensorId) -> &MemoryDesc {
        &self.tensors[tensor.0].1
    }
}

impl<'a> Builder<'a> {
    pub(crate) fn new(cpu: &Cpu, name: &'static str, types: Types, attributes: Attributes) -> Self {
        let allows_bf16 = [fpmath_mode::bf16, fpmath_mode::any].contains(&attributes.fpmath_mode);
        Builder {
            cpu: cpu.with_precision(if allows_bf16 { Precision::Bf16 } else { Precision::F32 }),
            name,
            types,
            attributes,
            skip: 0,
            program: Program::default(),
            descs: &[],
            first: None,
            findings: None,
            tensors: Vec::new(),
            unpacked: Vec::new(),
        }
    }

    /// Passes over so many implementations of the main step.
    pub(crate) fn skipping(self, skip: usize) -> Self {
        Builder { skip, ..self }
    }

    /// Makes a program for one execution, with the layouts that the `first` one settled and with scratch of its own.
    pub(crate) fn for_execution(mut self, first: &'a Program, execution: &'a Execution) -> Self {
        self.attributes.scratchpad_mode = scratchpad_mode::library;
        Builder {
            descs: &execution.descs,
            first: Some(first),
            findings: execution.findings.as_deref(),
            ..self
        }
    }

    /// Lets products round their factors to `bf16`.
    pub(crate) fn allow_bf16(&mut self) {
        self.cpu = self.cpu.with_precision(Precision::Bf16);
    }

    /// Whether the caller allows factors as coarse as `bf16`.
    pub(crate) fn may_round(&self) -> bool {
        self.cpu.precision() == Precision::Bf16
    }

    pub(crate) fn take_rnn_quantisation(&mut self) -> RnnQuantisation {
        std::mem::take(&mut self.attributes.rnn)
    }

    fn add(&mut self, home: Home, desc: MemoryDesc) -> TensorId {
        self.tensors.push((home, desc, 0));
        TensorId(self.tensors.len() - 1)
    }

    /// The memory from so many bytes after a tensor's start on.
    pub(crate) fn view_at(&mut self, tensor: TensorId, bytes: usize, desc: MemoryDesc) -> TensorId {
        self.tensors.push((self.home(tensor), desc, self.offset(tensor) + bytes));
        TensorId(self.tensors.len() - 1)
    }

    pub(super) fn offset(&self, tensor: TensorId) -> usize {
        self.tensors[tensor.0].2
    }

    pub(super) fn home(&self, tensor: TensorId) -> Home {
        self.tensors[tensor.0].0
    }

    /// The descriptor that an argument has in this program, if the caller gave `desc`.
    pub(crate) fn resolve<'b>(&self, number: i32, desc: &'b Desc) -> &'b Desc
    where
        'a: 'b,
    {
        let settled = self
            .first
            .filter(|_| desc.format_kind() == format_kind::any)
            .and_then(|first| first.argument(number));
        let given = self.descs.iter().find(|own| own.0 == number).map(|own| &own.1);
        given.or(settled.map(|own| &own.desc)).unwrap_or(desc)
    }

    pub(super) fn last_argument(&mut self, desc: MemoryDesc) -> TensorId {
        self.add(Home::Argument(self.program.arguments.len() - 1), desc)
    }

    /// Declares an input without gaps, whose bytes steps see as `seen`.
    pub(crate) fn raw_input(&mut self, number: i32, desc: Desc, seen: MemoryDesc) -> TensorId {
        assert!(seen.size_in_bytes() <= desc.end() - desc.start());
        self.program.arguments.push(Argument { number, desc, written: false });
        self.last_argument(seen)
    }

    /// Declares an argument of any type.
    pub(crate) fn argument(&mut self, number: i32, desc: &Desc, written: bool) -> Result<TensorId> {
        ensure!(!desc.is_zero(), self.name, "{} has no descriptor", text(arg::name(number)));
        let mut desc = self.resolve(number, desc).clone();
        if desc.has_nibbles() && desc.format_kind() == format_kind::any {
            desc = Desc::typed(desc.native()?.row_major(), desc.type_code())?;
        }
        self.program.arguments.push(Argument { number, desc: desc.clone(), written });
        let (argument, native) = (self.program.arguments.len() - 1, desc.native()?);
        if desc.has_nibbles() {
            let (pairs, bytes) = (self.nibble_pairs(native)?, self.temporary(native.clone()));
            // A sum reads the old result.
            if !written || !self.attributes.post_ops.is_empty() {
                self.unpack(pairs, bytes)?;
            }
            self.unpacked.extend(written.then_some([bytes, pairs]));
            return Ok(bytes);
        }
        if !native.has_gaps() {
            return Ok(self.last_argument(native.clone()));
        }
        let (dense, temporary) = (native.compact(), self.program.temporary_starts.len());
        let gather = Some(RawCopy::new(native, &dense)?);
        let scatter = written.then(|| RawCopy::new(&dense, native)).transpose()?;
        self.program.stand_ins.push(StandIn { argument, temporary, gather, scatter });
        Ok(self.temporary(dense))
    }

    pub(crate) fn input(&mut self, number: i32, desc: &Desc) -> Result<TensorId> {
        let tensor = self.argument(number, desc, false)?;
        self.check_type(tensor, self.types)
    }

    pub(crate) fn output(&mut self, number: i32, desc: &Desc) -> Result<TensorId> {
        let tensor = self.argument(number, desc, true)?;
        self.check_type(tensor, self.types)
    }

    /// An output if it is `wanted`, and else one that is not computed.
    pub(crate) fn output_if(&mut self, wanted: bool, number: i32, desc: &Desc) -> Result<TensorId> {
        match wanted {
            true => self.output(number, desc),
            false => Ok(self.unwanted(desc.native()?.clone())),
        }
    }

    /// An output that is not computed.
    pub(crate) fn unwanted(&mut self, desc: MemoryDesc) -> TensorId {
        self.add(Home::Nowhere, desc.any())
    }

    /// The name of the main step's implementation, once there is one.
    pub(crate) fn implementation(&self) -> &'static str {
        self.program.implementation
    }

    pub(crate) fn is_wanted(&self, output: TensorId) -> bool {
        self.home(output) != Home::Nowhere
    }

    pub(super) fn check_type(&self, tensor: TensorId, types: Types) -> Result<TensorId> {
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

    pub(crate) fn temporary(&mut self, desc: MemoryDesc) -> TensorId {
        self.program.temporary_starts.push(0);
        self.add(Home::Temporary(self.program.temporary_starts.len() - 1), desc)
    }

    /// A dense `f32` temporary with the dimensions and the order of axes of `pattern`.
    pub(crate) fn temporary_like(&mut self, pattern: TensorId) -> TensorId {
        let pattern = self[pattern].with_type(DataType::F32);
        self.temporary(if pattern.is_any() { pattern } else { pattern.compact() })
    }

    /// A row-major `f32` temporary.
    pub(crate) fn floats(&mut self, dims: &[usize]) -> Result<TensorId> {
        Ok(self.temporary(MemoryDesc::new(dims, DataType::F32, Layout::RowMajor)?))
    }

    pub(crate) fn zeros(&mut self, desc: MemoryDesc) -> Result<TensorId> {
        self.program.constants.push(AlignedBytes::zeroed(desc.size_in_bytes())?);
        Ok(self.add(Home::Constant(self.program.constants.len() - 1), desc))
    }

    /// A row-major constant.
    pub(crate) fn table<T: Element>(&mut self, dims: &[usize], values: &[T]) -> Result<TensorId> {
        let (table, bytes) = (
            self.zeros(MemoryDesc::new(dims, T::TYPE, Layout::RowMajor)?)?,
            bytemuck::cast_slice(values),
        );
        self.program.constants.last_mut().expect("it was just made")[..bytes.len()]
            .copy_from_slice(bytes);
        Ok(table)
    }

    /// One whose elements all have one value.
    pub(crate) fn constant(&mut self, dims: &[usize], value: f32) -> Result<TensorId> {
        let table = self.zeros(MemoryDesc::new(dims, DataType::F32, Layout::RowMajor)?)?;
        bytemuck::cast_slice_mut(self.program.constants.last_mut().expect("it was just made"))
            .fill(value);
        Ok(table)
    }

    /// Gives a tensor whose layout is open that of `layout`, if the dimensions agree.
    pub(crate) fn settle(&mut self, tensor: TensorId, layout: MemoryDesc) {
        let desc = &mut self.tensors[tensor.0].1;
        if desc.is_any() && desc.dims() == layout.dims() {
            *desc = layout.with_type(desc.data_type());
        }
    }

    pub(crate) fn settle_without_gaps(&mut self, tensor: TensorId, layout: MemoryDesc) {
        self.settle(tensor, if layout.strides().is_some() { layout.compact() } else { layout });
    }

    /// Gives a tensor whose layout is open that of another.
    pub(crate) fn follow(&mut self, tensor: TensorId, leader: TensorId) {
        self.settle_without_gaps(tensor, self[leader].clone());
    }

    /// Refuses attributes that the translation left over, and lays out the scratch memory.
    pub(crate) fn finish(mut self) -> Result<Program> {
        for [bytes, pairs] in std::mem::take(&mut self.unpacked) {
            self.pack(bytes, pairs)?;
        }
        let Attributes { post_ops, scales, zero_points, rnn, .. } = &self.attributes;
        supported!(
            zero_points.is_empty(),
            self.name,
            "zero points for {:?}",
            Vec::from_iter(zero_points.keys())
        );
        supported!(
            *rnn == RnnQuantisation::default(),
            self.name,
            "the scales of a recurrent layer"
        );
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
                assert!(
                    operand.bytes == 0 || operand.offset + operand.bytes <= size(operand.home),
                    "a view is larger than its home"
                );
            }
        }

        if self.attributes.scratchpad_mode == scratchpad_mode::user && program.scratch_size() > 0 {
            let desc = MemoryDesc::new(&[program.scratch_size()], DataType::U8, Layout::RowMajor)?;
            self.argument(arg::scratchpad, &desc.into(), true)?;
        }
        Ok(self.program)
    }
}
