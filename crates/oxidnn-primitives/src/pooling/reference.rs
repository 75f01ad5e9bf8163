//! Pooling, one window at a time.

use super::PoolKind;
use super::geometry::{Geometry, Span};
use crate::indices::Indices;
use crate::plan::{Args, Call, Choice, Decline};
use crate::stencil::{Indexer, reference_choice};
use crate::window::AXES;

/// The window of one output element.
struct Window {
    image: [usize; 2],
    spans: [Span; AXES],
}

impl Window {
    /// The indices of its elements, in row-major order.
    fn elements(&self) -> impl Iterator<Item = [usize; 2 + AXES]> {
        let ([n, c], [depth, height, width]) = (self.image, &self.spans);
        depth.elements().flat_map(move |(_, z)| {
            height
                .elements()
                .flat_map(move |(_, y)| width.elements().map(move |(_, x)| [n, c, z, y, x]))
        })
    }

    fn divisor(&self, kind: PoolKind) -> f64 {
        self.spans.iter().map(|span| span.divisor(kind) as f64).product()
    }
}

fn for_each_window(geometry: &Geometry, mut visit: impl FnMut(&[usize], Window)) {
    let [depth, height, width] = geometry.axes.map(|axis| axis.output);
    for index in Indices::new(&[geometry.batch, geometry.channels, depth, height, width]) {
        let spans = std::array::from_fn(|axis| geometry.axes[axis].span(index[2 + axis]));
        visit(&index, Window { image: [index[0], index[1]], spans });
    }
}

/// The root that keeps the sign.
fn root(sum: f64, power: u32) -> f64 {
    sum.abs().powf(1.0 / f64::from(power)).copysign(sum)
}

pub(super) fn forward(&geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let [src_index, dst_index] =
        [&call.inputs[0], &call.outputs[0]].map(|desc| Indexer::new(call, desc));
    let kernel = move |mut args: Args<'_>| {
        let (src, dst) = (args.input::<f32>(0), args.output::<f32>(0));
        for_each_window(&geometry, |index, window| {
            let values = window.elements().map(|index| f64::from(src[src_index.offset(&index)]));
            dst[dst_index.offset(index)] = match geometry.kind {
                PoolKind::Max => values
                    .reduce(|best, x| if x > best || x.is_nan() { x } else { best })
                    .unwrap_or(geometry.lowest.into()),
                PoolKind::Lp(p) => root(values.map(|x| x.powf(p.into())).sum(), p),
                PoolKind::LpAbs(p) => root(values.map(|x| x.abs().powf(p.into())).sum(), p),
                kind => values.sum::<f64>() / window.divisor(kind),
            } as f32;
        });
    };
    Ok(reference_choice(kernel, call))
}
