//! Elementwise primitives, one element at a time.

use super::source::cast;
use super::typed::{Number, Refusal};
use crate::indices::Indices;
use crate::plan::{Args, Call, Choice};
use crate::{DataType, Error, Isa, MemoryDesc};
use bytemuck::{bytes_of, bytes_of_mut};

/// Where the element that broadcasts to `index` lies in a row-major tensor of `dims`.
pub(crate) fn broadcast_offset(dims: &[usize], index: &[usize]) -> usize {
    let index = &index[index.len() - dims.len()..];
    dims.iter().zip(index).fold(0, |offset, (size, at)| offset * size + at % size)
}

/// Sets each element of the output to `formula`, which is given a way to read each input there.
pub(crate) fn map(
    call: &Call,
    formula: impl Fn(&dyn Fn(usize) -> f64) -> f64 + Send + Sync + 'static,
) -> Choice {
    let (inputs, output) = (call.inputs.clone(), call.outputs[0].clone());
    let kernel = move |mut args: Args<'_>| {
        for (result, index) in args.output::<f32>(0).iter_mut().zip(Indices::new(output.dims())) {
            let read = |input: usize| {
                f64::from(args.input::<f32>(input)[broadcast_offset(inputs[input].dims(), &index)])
            };
            *result = formula(&read) as f32;
        }
    };
    Choice::plain_f32(kernel, call)
}

/// As [`map`], in `i64` or `f64`, for up to three inputs of any types.
pub(super) fn map_wide<N: Number>(
    call: &Call,
    operation: &'static str,
    formula: impl Fn([N; 3]) -> Result<N, Refusal> + Send + Sync + 'static,
) -> Choice {
    let inputs = Vec::from_iter(call.inputs.iter().map(MemoryDesc::row_major));
    let output = call.outputs[0].row_major();
    let (srcs, dst) = (inputs.clone(), output.clone());
    let kernel = move |mut args: Args<'_>| {
        let results = args.output(0);
        for (at, index) in Indices::new(dst.dims()).enumerate() {
            let mut values = [N::ZERO; 3];
            for (input, (value, src)) in values.iter_mut().zip(&srcs).enumerate() {
                let offset = broadcast_offset(src.dims(), &index);
                *value = read(args.isa, src.data_type(), args.input(input), offset);
            }
            match formula(values) {
                Ok(result) => write(args.isa, dst.data_type(), results, at, result),
                Err(reason) => return args.fail(Error::invalid(operation, reason)),
            }
        }
    };
    Choice::new(kernel, inputs, vec![output])
}

/// As [`map_wide`], for integers. The result keeps its low bits.
pub(super) fn map_integers(
    call: &Call,
    operation: &'static str,
    formula: impl Fn([i128; 3]) -> Result<i128, Refusal> + Send + Sync + 'static,
) -> Choice {
    let is_unsigned =
        |at: usize| call.inputs.get(at).is_some_and(|own| own.data_type() == DataType::U64);
    let unsigned = [0, 1, 2].map(is_unsigned);
    map_wide(call, operation, move |bits: [i64; 3]| {
        let exact = |at: usize| {
            if unsigned[at] { bits[at].cast_unsigned().into() } else { bits[at].into() }
        };
        formula([0, 1, 2].map(exact)).map(|result| result as i64)
    })
}

/// One element of any type.
pub(crate) fn read<N: Number>(isa: Isa, stored: DataType, bytes: &[u8], at: usize) -> N {
    let (mut value, size) = (N::ZERO, stored.size());
    cast(isa, stored, &bytes[at * size..][..size], N::TYPE, bytes_of_mut(&mut value));
    value
}

pub(crate) fn write<N: Number>(isa: Isa, stored: DataType, bytes: &mut [u8], at: usize, value: N) {
    cast(isa, N::TYPE, bytes_of(&value), stored, &mut bytes[at * stored.size()..][..stored.size()]);
}
