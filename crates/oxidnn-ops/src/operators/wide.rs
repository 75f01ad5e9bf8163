//! What the `f32` primitives do not serve is computed in `i64` or `f64`, which hold every type
//! exactly. Values are widened a chunk at a time, so each function is written once for each of the two.

use crate::kernel::{Buffer, BufferMut, Call, Prepared};
use crate::{DataType, Error, Layout, MemoryDesc, Operator, Result};
use bytemuck::{Pod, cast_slice, cast_slice_mut};

/// Three operands of this many values stay in the first cache.
pub(super) const CHUNK: usize = 256;

/// `i64` or `f64`. Converting follows [`Cast`](super::Cast).
pub(super) trait Wide: Copy + Default + PartialOrd + 'static {
    fn from_integer(value: i64) -> Self;
    fn from_float(value: f64) -> Self;
    fn integer(self) -> i64;
    fn float(self) -> f64;
}

macro_rules! wide {
    ($($type:ty),*) => {$(
        impl Wide for $type {
            fn from_integer(value: i64) -> Self {
                value as _
            }

            fn from_float(value: f64) -> Self {
                value as _
            }

            fn integer(self) -> i64 {
                self as _
            }

            fn float(self) -> f64 {
                self as _
            }
        }
    )*};
}
wide!(i64, f64);

/// Fills `lanes` from element `start` on, of an input of a plain kernel.
pub(super) fn load<W: Wide>(src: Buffer<'_>, start: usize, lanes: &mut [W]) {
    fn each<T: Pod, W>(bytes: &[u8], lanes: &mut [W], widen: impl Fn(T) -> W) {
        lanes.iter_mut().zip(cast_slice(bytes)).for_each(|(lane, &value)| *lane = widen(value));
    }
    let bytes = &src.as_bytes()[start * src.data_type().size()..];
    match src.data_type() {
        DataType::F32 => each(bytes, lanes, |value: f32| W::from_float(value.into())),
        DataType::F64 => each(bytes, lanes, W::from_float),
        DataType::I64 => each(bytes, lanes, W::from_integer),
        DataType::I32 => each(bytes, lanes, |value: i32| W::from_integer(value.into())),
        DataType::I8 => each(bytes, lanes, |value: i8| W::from_integer(value.into())),
        _ => each(bytes, lanes, |value: u8| W::from_integer(value.into())),
    }
}

/// Writes `lanes` from element `start` on, of an output of a plain kernel.
pub(super) fn store<W: Wide>(lanes: &[W], dst: &mut BufferMut<'_>, start: usize) {
    fn each<T: Pod, W: Copy>(bytes: &mut [u8], lanes: &[W], narrow: impl Fn(W) -> T) {
        cast_slice_mut(bytes).iter_mut().zip(lanes).for_each(|(to, &lane)| *to = narrow(lane));
    }
    let data_type = dst.as_buffer().data_type();
    let bytes = &mut dst.reborrow().into_bytes()[start * data_type.size()..];
    match data_type {
        DataType::F32 => each(bytes, lanes, |lane| lane.float() as f32),
        DataType::F64 => each(bytes, lanes, W::float),
        DataType::I64 => each(bytes, lanes, W::integer),
        DataType::I32 => each(bytes, lanes, |lane| lane.integer() as i32),
        DataType::Bool => each(bytes, lanes, |lane| u8::from(lane != W::default())),
        _ => each(bytes, lanes, |lane| lane.integer() as u8),
    }
}

/// The result, of this type, that `inputs` broadcast to by NumPy's rules.
pub(super) fn broadcast(
    op: &dyn Operator,
    inputs: &[MemoryDesc],
    data_type: DataType,
) -> Result<MemoryDesc> {
    let mut dims = vec![1; inputs.iter().map(MemoryDesc::rank).max().unwrap_or(0)];
    for input in inputs {
        for (size, &own) in dims.iter_mut().rev().zip(input.dims().iter().rev()) {
            if *size == 1 {
                *size = own;
            } else if own != 1 && own != *size {
                return Err(Error::invalid(op.name(), format!("{inputs:?} do not broadcast")));
            }
        }
    }
    MemoryDesc::new(&dims, data_type, Layout::Any)
}

/// How a row-major operand repeats to fill a result: the size and the stride of each run of axes,
/// innermost first. The first stride is 0 or 1.
struct Repeats(Vec<(usize, usize)>);

impl Repeats {
    fn new(own_dims: &[usize], dims: &[usize]) -> Self {
        let (mut runs, mut stride) = (Vec::<(usize, usize)>::new(), 1);
        let own_dims = own_dims.iter().rev().chain([1].iter().cycle());
        for (&size, &own) in dims.iter().rev().zip(own_dims).filter(|(size, _)| **size > 1) {
            match runs.last_mut() {
                Some((len, step)) if (*step == 0) == (own == 1) => *len *= size,
                _ => runs.push((size, if own == 1 { 0 } else { stride })),
            }
            stride *= own;
        }
        Repeats(runs)
    }

    /// Fills `lanes` with what goes to the result's elements from `index` on.
    fn load<W: Wide>(&self, src: Buffer<'_>, mut index: usize, mut lanes: &mut [W]) {
        let (row_len, step) = self.0.first().copied().unwrap_or((1, 1));
        while !lanes.is_empty() {
            let (start, _) = self.0.iter().fold((0, index), |(start, rest), &(len, stride)| {
                (start + rest % len * stride, rest / len)
            });
            let (row, later) = lanes.split_at_mut(lanes.len().min(row_len - index % row_len));
            if step == 0 {
                load(src, start, &mut row[..1]);
                let value = row[0];
                row.fill(value);
            } else {
                load(src, start, row);
            }
            (index, lanes) = (index + row.len(), later);
        }
    }
}

/// Prepares a function of up to three inputs that broadcast. It replaces a chunk of the first by
/// the result, given the same chunks of the others.
pub(super) fn elementwise<W: Wide>(
    call: &Call<'_>,
    function: impl Fn(&mut [W], [&[W]; 2]) -> Result<()> + Send + Sync + 'static,
) -> Result<Prepared> {
    let (dims, count) = (call.outputs()[0].dims(), call.outputs()[0].element_count());
    let repeats = Vec::from_iter(call.inputs().iter().map(|own| Repeats::new(own.dims(), dims)));
    call.plain(move |inputs, outputs| {
        let mut chunks = [[W::default(); CHUNK]; 3];
        for start in (0..count).step_by(CHUNK) {
            let len = CHUNK.min(count - start);
            for ((repeats, &input), chunk) in repeats.iter().zip(inputs).zip(&mut chunks) {
                repeats.load(input, start, &mut chunk[..len]);
            }
            let [first, second, third] = &mut chunks;
            function(&mut first[..len], [second, third])?;
            store(&first[..len], &mut outputs[0], start);
        }
        Ok(())
    })
}

/// Replaces each of `left` by `function` of it and its partner in `right`.
pub(super) fn combine<W: Wide>(left: &mut [W], right: &[W], function: impl Fn(W, W) -> W) {
    left.iter_mut().zip(right).for_each(|(left, &right)| *left = function(*left, right));
}

/// As [`Call::plain`], but `axes` come last in every argument, so that each line along them is contiguous.
pub(super) fn along_lines(
    call: &Call<'_>,
    axes: &[usize],
    kernel: impl Fn(&[Buffer<'_>], &mut [BufferMut<'_>]) -> Result<()> + Send + Sync + 'static,
) -> Result<Prepared> {
    let mut order = Vec::from_iter(0..call.inputs()[0].rank());
    order.sort_by_key(|axis| axes.contains(axis));
    let mut back = Vec::from_iter(0..order.len());
    back.sort_by_key(|&position| order[position]);
    let permuted = |descs: &[MemoryDesc]| -> Result<Vec<_>> {
        descs.iter().map(|desc| desc.permute(&order)).collect()
    };
    let (inputs, outputs) = (&permuted(call.inputs())?, &permuted(call.outputs())?);
    Call { inputs, outputs, ..*call }.plain(kernel)?.permuted(&back)
}
