//! Collecting a call's steps, and honouring its requests.

use super::view::Home;
use super::{Step, Target, View};
use crate::ffi::{Address, Gpu, Queue};
use crate::kernels::Words;
use crate::{int, lack};
use bytemuck::Pod;
use oxidnn_ops::kernel::{Call, DeviceBuffer, DeviceMemory, Prepared, Request};
use oxidnn_ops::{DataType, Layout, MemoryDesc, Result};
use std::ffi::CStr;

/// As that of a new allocation, which is what the libraries expect of a workspace.
const ALIGNMENT: usize = 256;

pub(crate) struct Builder<'a> {
    pub(crate) gpu: &'static Gpu,
    /// The name in profiles.
    pub(crate) implementation: &'static str,
    pub(crate) flops: u64,
    call: Call<'a>,
    inputs: Vec<MemoryDesc>,
    outputs: Vec<MemoryDesc>,
    tables: Vec<Box<dyn DeviceMemory>>,
    scratch_size: usize,
    steps: Vec<Step>,
}

fn expect_floats(desc: &MemoryDesc) -> Result<()> {
    match desc.data_type() {
        DataType::F32 => Ok(()),
        other => Err(lack(format!("its kernel takes f32, not {other}"))),
    }
}

impl<'a> Builder<'a> {
    /// Inputs are read as they lie, and what is left open becomes row-major.
    pub(crate) fn new(gpu: &'static Gpu, call: &Call<'a>) -> Result<Self> {
        let settled = |desc: &MemoryDesc| {
            if desc.strides().is_some() { desc.clone() } else { desc.row_major() }
        };
        let mut builder = Builder {
            gpu,
            implementation: "cuda",
            flops: 0,
            call: *call,
            inputs: call.inputs().iter().map(settled).collect(),
            outputs: call.outputs().iter().map(settled).collect(),
            tables: Vec::new(),
            scratch_size: 0,
            steps: Vec::new(),
        };
        for (own, given) in builder.inputs.iter_mut().zip(call.inputs()) {
            // The caller then widens a constant once.
            if given.is_any() && given.data_type().computes_in_f32() {
                *own = own.with_type(DataType::F32);
            }
        }
        if call.outputs().iter().any(|own| own.strides().is_none() && !own.is_any()) {
            return Err(lack("its result is blocked"));
        }
        builder
            .inputs
            .iter()
            .chain(&builder.outputs)
            .try_for_each(|desc| int(desc.span()).map(drop))?;
        Ok(builder)
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn input(&self, index: usize) -> View {
        View { home: Home::Input(index), offset: 0, desc: self.inputs[index].clone() }
    }

    /// An input for arithmetic.
    pub(crate) fn floats(&self, index: usize) -> Result<View> {
        expect_floats(&self.inputs[index])?;
        match self.inputs[index].is_empty() {
            true => Err(lack("an input is empty")),
            false => Ok(self.input(index)),
        }
    }

    /// Declines an input that the caller would have to convert first, as a conversion itself must.
    pub(crate) fn read_as_it_lies(&self, index: usize) -> Result<()> {
        let given = &self.call.inputs()[index];
        (given.is_any() || *given == self.inputs[index])
            .then_some(())
            .ok_or_else(|| lack("its input is blocked"))
    }

    /// Gives an output this layout, if the call has left that open.
    pub(crate) fn prefer(&mut self, index: usize, desc: &MemoryDesc) -> Result<()> {
        if self.call.outputs()[index].is_any() && !desc.is_any() {
            desc.strides().ok_or_else(|| lack("its result is blocked"))?;
            self.outputs[index] = desc.clone();
        }
        int(desc.span()).map(drop)
    }

    pub(crate) fn output_desc(&self, index: usize) -> &MemoryDesc {
        &self.outputs[index]
    }

    /// Gives `None` if there is nothing to write.
    pub(crate) fn target(&self, index: usize) -> Option<Target> {
        let (desc, request) = (self.outputs.get(index)?.clone(), self.call.requests()[index]);
        let view = View { home: Home::Output(index), offset: 0, desc };
        (request != Request::Null && !view.desc.is_empty())
            .then_some(Target { view, adds: request == Request::Add })
    }

    fn scratch(&mut self, desc: MemoryDesc) -> View {
        let offset = self.scratch_size;
        self.scratch_size += desc.size_in_bytes().next_multiple_of(ALIGNMENT);
        View { home: Home::Scratch, offset, desc }
    }

    /// Row-major.
    pub(crate) fn temporary(&mut self, dims: &[usize], data_type: DataType) -> Result<View> {
        Ok(self.scratch(MemoryDesc::new(dims, data_type, Layout::RowMajor)?))
    }

    /// A temporary of zeros.
    pub(crate) fn zeros(&mut self, dims: &[usize]) -> Result<View> {
        let zeros = self.temporary(dims, DataType::F32)?;
        let bytes = zeros.desc.size_in_bytes();
        self.call(1, [&zeros], move |queue, [start]| queue.clear(start, bytes));
        Ok(zeros)
    }

    /// Constants, which are sent to the GPU now.
    pub(crate) fn table(&mut self, values: &(impl Words + ?Sized)) -> Result<View> {
        let mut words = values.words();
        words.resize(words.len().max(1), 0);
        let memory = self.call.allocate(size_of_val(&words[..]))?;
        memory.write(0, bytemuck::cast_slice(&words))?;
        self.tables.push(memory);
        let desc = MemoryDesc::new(&[words.len()], DataType::U32, Layout::RowMajor)?;
        Ok(View { home: Home::Table(self.tables.len() - 1), offset: 0, desc })
    }

    /// A single float.
    pub(crate) fn constant(&mut self, value: f32) -> Result<View> {
        Ok(self.table(&value)?.with(MemoryDesc::new(&[], DataType::F32, Layout::RowMajor)?))
    }

    /// Appends a check of the elements of a small tensor. The host must wait for the GPU to make it.
    pub(crate) fn check<T: Pod + Send + Sync>(
        &mut self,
        view: &View,
        check: impl Fn(&[T]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let (view, count) = (self.dense(view)?, view.desc.element_count());
        self.call(0, [&view], move |queue, [start]| {
            let mut values = vec![T::zeroed(); count];
            queue.read(start, bytemuck::cast_slice_mut(&mut values))?;
            check(&values)
        });
        Ok(())
    }

    /// The view itself if it is row-major, and else a copy that is.
    pub(crate) fn dense(&mut self, view: &View) -> Result<View> {
        if view.desc.is_row_major() {
            return Ok(view.clone());
        }
        let copy = self.temporary(view.dims(), view.desc.data_type())?;
        self.copy(view, &copy.target()).map(|()| copy)
    }

    /// A row-major input, which the caller converts to this type.
    pub(crate) fn dense_as(&mut self, index: usize, data_type: DataType) -> View {
        self.inputs[index] = self.inputs[index].row_major().with_type(data_type);
        self.input(index)
    }

    /// With other dimensions, and copied if its strides demand it.
    pub(crate) fn reshape(&mut self, view: &View, dims: &[usize]) -> Result<View> {
        match view.desc.reshape(dims)? {
            Some(desc) => Ok(view.with(desc)),
            None => self.dense(view).and_then(|copy| self.reshape(&copy, dims)),
        }
    }

    /// For a step that cannot add: row-major memory for an output, which [`Builder::deliver`] completes.
    pub(crate) fn dense_output(&mut self, index: usize) -> Result<View> {
        match self.target(index) {
            Some(Target { view, adds: false }) if view.desc.is_row_major() => Ok(view),
            _ => Ok(self.scratch(self.outputs[index].row_major())),
        }
    }

    /// The same for a step that writes `f32`.
    pub(crate) fn dense_floats(&mut self, index: usize) -> Result<View> {
        expect_floats(&self.outputs[index]).and_then(|()| self.dense_output(index))
    }

    /// Copies a result to the output with this index, unless it lies there or is not wanted.
    pub(crate) fn deliver(&mut self, result: &View, index: usize) -> Result<()> {
        let Some(target) = self.target(index).filter(|target| target.view != *result) else {
            return Ok(());
        };
        self.reshape(result, target.view.dims()).and_then(|result| self.copy(&result, &target))
    }

    /// Appends a call of a library, which writes so many of the first operands.
    pub(crate) fn call<const N: usize>(
        &mut self,
        written: usize,
        operands: [&View; N],
        work: impl Fn(&Queue<'_>, [Address; N]) -> Result<()> + Send + Sync + 'static,
    ) {
        let operands = operands.map(|own| Some(own.clone())).into();
        let work = move |queue: &Queue<'_>, starts: &[Address]| {
            work(queue, starts.try_into().expect("there is one for each operand"))
        };
        self.steps.push(Step { operands, written, is_elementwise: false, work: Box::new(work) });
    }

    /// Appends one of our kernels, which writes so many of the first operands.
    pub(crate) fn launch(
        &mut self,
        name: &CStr,
        threads: i32,
        written: usize,
        operands: &[Option<&View>],
        job: impl Words,
    ) -> Result<()> {
        let (kernel, job) = (self.gpu.kernel(name)?, job.words());
        let origins = Vec::from_iter(operands.iter().map(|own| own.map_or(0, View::origin)));
        let work = move |queue: &Queue<'_>, starts: &[Address]| {
            let firsts = Vec::from_iter(
                starts.iter().zip(&origins).map(|(start, &origin)| start.after(origin)),
            );
            queue.launch(&kernel, threads.cast_unsigned(), &firsts, &job)
        };
        let (operands, is_elementwise) = (
            operands.iter().map(|own| own.cloned()).collect(),
            [c"map", c"convert", c"update"].contains(&name),
        );
        self.steps.extend((threads > 0).then(|| Step {
            operands,
            written,
            is_elementwise,
            work: Box::new(work),
        }));
        Ok(())
    }

    /// Whether an input can lie in an output: no step reads an element of it that has been replaced.
    fn may_share(&self, input: Home, output: Home) -> bool {
        let writes = |step: &Step| step.writes().find(|view| view.home == output).cloned();
        let mut later = self.steps.iter().skip_while(|step| writes(step).is_none());
        let Some((first, written)) = later.next().and_then(|step| Some((step, writes(step)?)))
        else {
            return true;
        };
        let is_safe = |read: &View| {
            read.home != input
                || (first.is_elementwise && View { home: output, ..read.clone() } == written)
        };
        first.reads().all(is_safe) && later.flat_map(Step::reads).all(|read| read.home != input)
    }

    /// Lets the steps find an input that an output replaces: there, or in a copy that is made first.
    fn share(&mut self, input: usize, output: usize) -> Result<()> {
        let (old, mut place) =
            (Home::Input(input), View { home: Home::Output(output), ..self.input(input) });
        if !self.may_share(old, place.home) {
            let (copy, count) = (self.scratch(place.desc.clone()), self.steps.len());
            self.copy(&place, &copy.target())?;
            self.steps.rotate_left(count);
            place = copy;
        }
        let operands = self.steps.iter_mut().flat_map(|step| &mut step.operands).flatten();
        operands
            .filter(|view| view.home == old)
            .for_each(|view| (view.home, view.offset) = (place.home, place.offset + view.offset));
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Prepared> {
        for (output, request) in self.call.requests().iter().enumerate() {
            if let Request::InPlace(input) = *request {
                self.share(input, output)?;
            }
        }
        let Builder {
            gpu,
            implementation,
            flops,
            inputs,
            outputs,
            tables,
            scratch_size,
            steps,
            ..
        } = self;
        let prepared =
            Prepared::on_accelerator(implementation, inputs, outputs, scratch_size, move |args| {
                let address = |view: &View| {
                    let buffer = match view.home {
                        Home::Input(index) => args.inputs[index],
                        Home::Output(index) => args.outputs[index],
                        Home::Table(index) => DeviceBuffer::new(&*tables[index]),
                        Home::Scratch => args.scratch,
                    };
                    if view.desc.is_empty() {
                        Ok(Address::NULL)
                    } else {
                        Address::of(buffer, view.offset, view.desc.size_in_bytes())
                    }
                };
                let queue = gpu.queue()?;
                steps.iter().try_for_each(|step| {
                    let starts = step
                        .operands
                        .iter()
                        .map(|own| own.as_ref().map_or(Ok(Address::NULL), address));
                    (step.work)(&queue, &starts.collect::<Result<Vec<_>>>()?)
                })
            });
        Ok(prepared.with_flops(flops))
    }
}
