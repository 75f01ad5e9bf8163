//! Elementwise primitives, one element at a time.

use crate::indices::Indices;
use crate::plan::{Args, Call, Choice};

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
