//! Resampling, one element at a time.

use super::geometry::Geometry;
use crate::indices::Indices;
use crate::plan::{Args, Call, Choice, Decline};
use crate::stencil::{Indexer, reference_choice};
use crate::window::AXES;

fn outputs(geometry: &Geometry) -> Indices {
    let [depth, height, width] = geometry.axes.map(|axis| axis.sizes.output);
    Indices::new(&[geometry.batch, geometry.channels, depth, height, width])
}

/// The inputs of the output at `index`, with their weights.
fn sources(geometry: &Geometry, index: &[usize]) -> impl Iterator<Item = ([usize; 2 + AXES], f64)> {
    let along = |axis: usize| geometry.axes[axis].sources(index[2 + axis]);
    along(0).flat_map(move |(z, a)| {
        along(1).flat_map(move |(y, b)| {
            along(2).map(move |(x, c)| ([index[0], index[1], z, y, x], a * b * c))
        })
    })
}

pub(super) fn forward(&geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let [src_index, dst_index] =
        [&call.inputs[0], &call.outputs[0]].map(|desc| Indexer::new(call, desc));
    let kernel = move |mut args: Args<'_>| {
        let (src, dst) = (args.input::<f64>(0), args.output::<f64>(0));
        for index in outputs(&geometry) {
            let terms = sources(&geometry, &index)
                .map(|(source, weight)| weight * src[src_index.offset(&source)]);
            dst[dst_index.offset(&index)] = terms.sum();
        }
    };
    Ok(reference_choice(kernel, call))
}

pub(super) fn backward(&geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let [dst_index, src_index] =
        [&call.inputs[0], &call.outputs[0]].map(|desc| Indexer::new(call, desc));
    let kernel = move |mut args: Args<'_>| {
        let (diff_dst, diff_src) = (args.input::<f64>(0), args.output::<f64>(0));
        diff_src.fill(0.0);
        for index in outputs(&geometry) {
            for (source, weight) in sources(&geometry, &index) {
                diff_src[src_index.offset(&source)] += weight * diff_dst[dst_index.offset(&index)];
            }
        }
    };
    Ok(reference_choice(kernel, call))
}
