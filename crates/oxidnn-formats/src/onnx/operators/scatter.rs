//! Operators that write values by index. Each is a Scatter into the flattened data.

use super::indexing::{element_positions, positions, rows};
use super::windows::{tap_positions, window};
use super::{Node, Table, Translation, along_axis, counting, flat, reshaped, scalar, scalar_like};
use oxidnn_ops::ops::{BinaryOp, Formula, Gather, Scatter};
use oxidnn_ops::{DataType, Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("Col2Im", columns_to_image),
    ("MaxUnpool", max_unpool),
    ("Scatter", scatter_elements),
    ("ScatterElements", scatter_elements),
    ("ScatterND", scatter_nd),
    ("TensorScatter", tensor_scatter),
];

#[derive(Clone, Copy)]
enum Reduction {
    By(Option<BinaryOp>),
    /// Of the old value and the new ones. That of integers is rounded down.
    Mean,
}

impl Reduction {
    fn read(node: &mut Node<'_>) -> Result<Reduction> {
        let by = |op| Reduction::By(Some(op));
        let [add, mul, max, min] =
            [BinaryOp::Add, BinaryOp::Mul, BinaryOp::Max, BinaryOp::Min].map(by);
        let all = [
            ("none", Reduction::By(None)),
            ("add", add),
            ("mul", mul),
            ("max", max),
            ("min", min),
            ("mean", Reduction::Mean),
        ];
        node.choice("reduction", &all)
    }

    fn apply(self, rows: &Tensor, positions: &Tensor, updates: &Tensor) -> Result<Tensor> {
        let scatter =
            |by, rows: &Tensor, updates: &Tensor| rows.apply(Scatter(by), &[positions, updates]);
        if let Reduction::By(op) = self {
            return scatter(op, rows, updates);
        }
        let wide = match rows.data_type() {
            DataType::U64 => DataType::U64,
            own => {
                if own.is_float() {
                    DataType::F64
                } else {
                    DataType::I64
                }
            }
        };
        let sums = scatter(Some(BinaryOp::Add), &rows.cast(wide)?, &updates.cast(wide)?)?;
        let ones = |dims| scalar_like(&sums, 1)?.broadcast_to(dims);
        let counts =
            scatter(Some(BinaryOp::Add), &ones(&rows.dims()[..1])?, &ones(positions.dims())?)?;
        let counts = along_axis(&counts, 0, rows.rank())?;
        let whole = if wide.is_float() {
            sums.clone()
        } else {
            sums.sub(&sums.apply(Formula::Modulo, &[&counts])?)?
        };
        whole.div(&counts)?.cast(rows.data_type())
    }
}

fn scatter_elements(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axis, reduction) = (node.op, node.int("axis")?.unwrap_or(0), Reduction::read(node)?);
    node.compute(move |[x, indices, updates], []| {
        let positions = element_positions(op, x, indices, axis)?;
        reshaped(&reduction.apply(&flat(x)?, &positions, updates)?, x.dims())
    })
}

/// Exporters write an assignment to a slice so.
fn scatter_nd(node: &mut Node<'_>) -> Result<Translation> {
    let (op, reduction) = (node.op, Reduction::read(node)?);
    node.compute(move |[x, indices, updates], []| {
        let [rows, positions] = rows(op, x, indices, 0)?;
        reshaped(&reduction.apply(&rows, &positions, updates)?, x.dims())
    })
}

fn tensor_scatter(node: &mut Node<'_>) -> Result<Translation> {
    let (op, axis) = (node.op, node.int("axis")?.unwrap_or(-2));
    let is_circular = node.choice("mode", &[("linear", false), ("circular", true)])?;
    node.compute(move |[cache, new], [starts]| {
        let axis = op.axis(axis, cache.rank())?;
        if axis == 0 || new.rank() != cache.rank() {
            return Err(
                op.invalid(format!("{new:?} cannot be written along axis {axis} of {cache:?}"))
            );
        }
        let (outer, row) = cache.dims().split_at(axis + 1);
        let mut places =
            along_axis(&counting(op, new.dims()[axis], cache.device())?, axis, axis + 1)?;
        if let Some(starts) = starts {
            places = places.add(&along_axis(starts, 0, axis + 1)?)?;
        }
        if is_circular {
            places = places.apply(Formula::Modulo, &[&scalar(outer[axis] as i64)?])?;
        }
        let along = |own| Ok((own == axis).then(|| places.clone()));
        let positions = positions(op, outer, along, &new.dims()[..=axis], cache.device())?;
        let rows = reshaped(cache, &[&[outer.iter().product()], row].concat())?;
        reshaped(&rows.apply(Scatter(None), &[&positions, new])?, cache.dims())
    })
}

fn max_unpool(node: &mut Node<'_>) -> Result<Translation> {
    let (op, kernel, window) =
        (node.op, node.required("kernel_shape", Node::sizes)?, window(node)?);
    node.compute(move |[x, indices], [shape]| {
        if x.rank() != kernel.len() + 2 {
            return Err(op.invalid(format!("kernel_shape {kernel:?} does not suit {x:?}")));
        }
        let (mut dims, (before, after)) = (x.dims().to_vec(), window.pads(&x.dims()[2..], &kernel));
        for (axis, size) in dims[2..].iter_mut().enumerate() {
            let at = |values: &[usize], default| values.get(axis).copied().unwrap_or(default);
            let whole = size
                .saturating_sub(1)
                .saturating_mul(at(&window.stride, 1))
                .saturating_add(kernel[axis]);
            *size = whole.saturating_sub(at(&before, 0)).saturating_sub(at(&after, 0));
        }
        let dims = shape.map_or(Ok(dims), |shape| op.sizes("output_shape", &op.ints(shape)?))?;
        reshaped(
            &flat(&scalar_like(x, 0)?.broadcast_to(&dims)?)?.apply(Scatter(None), &[indices, x])?,
            &dims,
        )
    })
}

/// The sums are made in a padded image whose pixels hold all the channels of all the batch.
fn columns_to_image(node: &mut Node<'_>) -> Result<Translation> {
    let (op, window) = (node.op, window(node)?);
    node.compute(move |[x, image, block], []| {
        let (image, block) = (
            op.sizes("image_shape", &op.ints(image)?)?,
            op.sizes("block_shape", &op.ints(block)?)?,
        );
        let taps = tap_positions(op, &window, &image, &block, x.device())?;
        let count = block.iter().fold(1, |count, &len| len.saturating_mul(count));
        let (&[batch, rows, _], true) =
            (x.dims(), count > 0 && x.dims().get(1).is_some_and(|own| own.is_multiple_of(count)))
        else {
            return Err(op.invalid(format!(
                "{x:?} should be [batch, channels × block, blocks] for {block:?}"
            )));
        };
        let planes = [batch, rows / count];
        let zeros = scalar_like(x, 0)?.broadcast_to(&[&taps.padded[..], &planes].concat())?;
        let mut pixels = scalar(0i64)?.to(x.device())?;
        for (along, &size) in taps.by_axis.iter().zip(&taps.padded) {
            pixels = pixels
                .mul(&scalar(size as i64)?)?
                .add(&counting(op, size, x.device())?.apply(Gather::new(0), &[along])?)?;
        }
        let updates =
            reshaped(x, &[&planes, pixels.dims()].concat())?.move_axis(0, -1)?.move_axis(0, -1)?;
        let by_pixel = reshaped(&zeros, &[&[taps.padded.iter().product()], &planes[..]].concat())?;
        let sums = reshaped(
            &by_pixel.apply(Scatter(Some(BinaryOp::Add)), &[&pixels, &updates])?,
            zeros.dims(),
        )?;
        let crop = |sums: Tensor, (axis, size): (usize, &usize)| {
            sums.slice(axis as isize, taps.before[axis]..taps.before[axis] + size)
        };
        image.iter().enumerate().try_fold(sums, crop)?.move_axis(-1, 0)?.move_axis(-1, 0)
    })
}
