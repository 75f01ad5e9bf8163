//! Pooling and its gradient, one window at a time.

use super::PoolKind;
use super::geometry::{Geometry, Span};
use crate::indices::Indices;
use crate::plan::{Args, Call, Choice, Decline};
use crate::stencil::{Indexer, reference_choice};
use crate::window::AXES;

/// The window of one output element.
struct Window<'a> {
    geometry: &'a Geometry,
    src: &'a Indexer,
    image: [usize; 2],
    spans: [Span; AXES],
}

impl Window<'_> {
    /// Each element's position in the window and offset in the source, in row-major order.
    fn elements(&self) -> impl Iterator<Item = (usize, usize)> {
        let ([n, c], [depth, height, width]) = (self.image, &self.spans);
        let [layer, row, _] = self.geometry.position_strides();
        depth.elements().flat_map(move |(i, z)| {
            height.elements().flat_map(move |(j, y)| {
                // Only windows that are small enough for a workspace use their positions.
                let first = i.wrapping_mul(layer).wrapping_add(j * row);
                width
                    .elements()
                    .map(move |(k, x)| (first.wrapping_add(k), self.src.offset(&[n, c, z, y, x])))
            })
        })
    }

    fn divisor(&self) -> f64 {
        self.spans.iter().map(|span| span.divisor(self.geometry.kind) as f64).product()
    }
}

/// Visits each window, with its output's offset.
fn for_each_window(
    geometry: &Geometry,
    [src, dst]: &[Indexer; 2],
    mut visit: impl FnMut(usize, Window<'_>),
) {
    let [depth, height, width] = geometry.axes.map(|axis| axis.output);
    for index in Indices::new(&[geometry.batch, geometry.channels, depth, height, width]) {
        let spans = std::array::from_fn(|axis| geometry.axes[axis].span(index[2 + axis]));
        visit(dst.offset(&index), Window { geometry, src, image: [index[0], index[1]], spans });
    }
}

fn sum(terms: impl Iterator<Item = f64>) -> f64 {
    terms.reduce(|sum, term| sum + term).unwrap_or(0.0)
}

/// The root that keeps the sign.
fn root(sum: f64, power: u32) -> f64 {
    sum.abs().powf(1.0 / f64::from(power)).copysign(sum)
}

pub(super) fn forward(&geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let indexers = [&call.inputs[0], &call.outputs[0]].map(|desc| Indexer::new(call, desc));
    let kernel = move |mut args: Args<'_>| {
        let (src, dst, workspace) =
            (args.input::<f64>(0), args.output::<f64>(0), args.output::<f64>(1));
        for_each_window(&geometry, &indexers, |at, window| {
            let elements = window.elements().map(|(position, offset)| (position, src[offset]));
            dst[at] = match geometry.kind {
                PoolKind::Max => {
                    let (position, max) = elements
                        .reduce(
                            |best, next| {
                                if next.1 > best.1 || next.1.is_nan() { next } else { best }
                            },
                        )
                        .unwrap_or((0, geometry.lowest.into()));
                    if let Some(winner) = workspace.get_mut(at) {
                        *winner = position as f64;
                    }
                    max
                }
                PoolKind::Lp(p) => root(sum(elements.map(|(_, x)| x.powf(p.into()))), p),
                PoolKind::LpAbs(p) => root(sum(elements.map(|(_, x)| x.abs().powf(p.into()))), p),
                _ => sum(elements.map(|(_, x)| x)) / window.divisor(),
            };
        });
    };
    Ok(reference_choice(kernel, call))
}

pub(super) fn backward(&geometry: &Geometry, call: &Call) -> Result<Choice, Decline> {
    let indexers = [&call.outputs[0], &call.inputs[0]].map(|desc| Indexer::new(call, desc));
    let kernel = move |mut args: Args<'_>| {
        let (diff_dst, diff_src) = (args.input::<f64>(0), args.output::<f64>(0));
        let saved = |input: usize, offset: usize| args.input::<f64>(input)[offset];
        let norm_slope =
            |x: f64, y: f64, p: u32| if y == 0.0 { 0.0 } else { x / y }.powf((p - 1).into());
        diff_src.fill(0.0);
        for_each_window(&geometry, &indexers, |at, window| {
            let dy = diff_dst[at];
            for (position, offset) in window.elements() {
                diff_src[offset] += match geometry.kind {
                    PoolKind::Max if saved(1, at) == position as f64 => dy,
                    PoolKind::Max => 0.0,
                    PoolKind::Lp(p) => dy * norm_slope(saved(1, offset), saved(2, at), p),
                    PoolKind::LpAbs(p) => match saved(1, offset) {
                        0.0 => 0.0,
                        x => dy * x.signum() * norm_slope(x.abs(), saved(2, at), p),
                    },
                    _ => dy / window.divisor(),
                };
            }
        });
    };
    Ok(reference_choice(kernel, call))
}
