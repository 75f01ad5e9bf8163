//! Max pooling of channels-last `u8`, which needs no widening.

use super::PoolKind;
use super::geometry::Geometry;
use crate::DataType;
use crate::cpu::TASK_ELEMENTS;
use crate::plan::{Args, Call, Choice, Decline, decline_unless};
use oxidnn_simd::dispatch;

/// So many channels are one vector of the widest set. Fewer would leave the loops mostly overhead.
const CHUNK: usize = 64;

pub(super) fn forward(geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let (src, dst) = (&call.inputs[0], &call.outputs[0]);
    let are_bytes =
        call.outputs.len() == 1 && [src, dst].iter().all(|own| own.data_type() == DataType::U8);
    decline_unless(are_bytes && geometry.kind == PoolKind::Max, "it is not max pooling of u8")?;
    let channels = src.dims()[1];
    decline_unless(src.is_channels_last() && channels >= CHUNK / 4, "few channels lie together")?;

    let [depth, height, width] = geometry.axes;
    let (src_line, dst_line) = (width.input * channels, width.output * channels);
    let lines = (TASK_ELEMENTS / dst_line).max(1);
    let kernel = move |mut args: Args<'_>| {
        let (isa, src, dst) = (args.isa, args.input::<u8>(0), args.output::<u8>(0));
        args.workers.for_each_chunk(dst, lines * dst_line, |task, dst, scratch| {
            // The greatest of the window's lines, and then of its positions in that.
            let greatest = &mut bytemuck::cast_slice_mut(scratch)[..src_line];
            dispatch!(isa, |_simd| for (line, dst) in
                (task * lines..).zip(dst.chunks_exact_mut(dst_line))
            {
                let (plane, y) = (line / height.output, line % height.output);
                greatest.fill(0);
                for (_, z) in depth.span(plane % depth.output).elements() {
                    for (_, y) in height.span(y).elements() {
                        let line = (plane / depth.output * depth.input + z) * height.input + y;
                        raise(greatest, &src[line * src_line..][..src_line]);
                    }
                }
                dst.fill(0);
                for (x, dst) in dst.chunks_exact_mut(channels).enumerate() {
                    for (_, x) in width.span(x).elements() {
                        raise(dst, &greatest[x * channels..][..channels]);
                    }
                }
            });
        });
    };
    Ok(Choice::new(kernel, vec![src.clone()], vec![dst.channels_last()])
        .thread_scratch(src_line.div_ceil(size_of::<f32>())))
}

#[inline(always)]
fn raise(greatest: &mut [u8], values: &[u8]) {
    let ((whole, rest), (values, last)) =
        (greatest.as_chunks_mut::<CHUNK>(), values.as_chunks::<CHUNK>());
    for (greatest, values) in whole.iter_mut().zip(values) {
        for lane in 0..CHUNK {
            greatest[lane] = greatest[lane].max(values[lane]);
        }
    }
    for (greatest, &value) in rest.iter_mut().zip(last) {
        *greatest = value.max(*greatest);
    }
}
