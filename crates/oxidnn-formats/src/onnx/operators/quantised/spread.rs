//! Which elements a scale or a zero point belongs to.

use crate::onnx::node::{Node, Op};
use crate::onnx::operators::{counting, reshaped, scalar, scalar_like};
use oxidnn_ops::internal::{along_axis, check_sizes};
use oxidnn_ops::ops::{Formula, Gather};
use oxidnn_ops::{DataType, MemoryDesc, Result, Tensor};
use oxidnn_primitives::ensure;

/// Where the values of a scale or a zero point apply, if it has several.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    op: Op,
    kind: Kind,
    axis: isize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It may not have several.
    Single,
    /// One for each index of the axis.
    Vector,
    /// The same along the rows or the columns of a product's factor, and perhaps for each of its matrices.
    Factor,
    /// So many neighbours along the axis share a value, which varies along the other axes too.
    Blocks(usize),
}

/// Checks that the first of `sizes` broadcasts to the second.
fn check_fit(op: &'static str, role: &str, sizes: &[MemoryDesc]) -> Result<()> {
    let (own, x) = (sizes[0].dims(), sizes[1].dims());
    for (axis, (&len, &size)) in own.iter().zip(x).enumerate() {
        ensure!(
            len == 1 || len == size,
            op,
            "the {role} has {len} values along axis {axis}, but the data are {x:?}"
        );
    }
    Ok(())
}

impl Spread {
    pub(super) fn single(op: Op) -> Spread {
        Spread { op, kind: Kind::Single, axis: 0 }
    }

    pub(super) fn along(op: Op, axis: isize) -> Spread {
        Spread { op, kind: Kind::Vector, axis }
    }

    /// For the rows of a left factor, or of a result.
    pub(super) fn of_rows(op: Op) -> Spread {
        Spread { op, kind: Kind::Factor, axis: -2 }
    }

    /// For the columns of a right factor.
    pub(super) fn of_columns(op: Op) -> Spread {
        Spread { op, kind: Kind::Factor, axis: -1 }
    }

    /// A size of 0 stands for no blocks.
    pub(super) fn in_blocks(op: Op, axis: isize, size: usize) -> Spread {
        Spread { op, kind: if size > 0 { Kind::Blocks(size) } else { Kind::Vector }, axis }
    }

    pub(super) fn read(node: &mut Node<'_>) -> Result<Spread> {
        Ok(Spread::in_blocks(
            node.op,
            node.int("axis")?.unwrap_or(1),
            node.size("block_size")?.unwrap_or(0),
        ))
    }

    /// A scale or a zero point in a form that broadcasts to `x`.
    pub(super) fn fit(self, role: &str, values: &Tensor, x: &Tensor) -> Result<Tensor> {
        let Spread { op, kind, .. } = self;
        let refuse = |rule: &str| Err(op.invalid(format!("the {role} is {values:?}, but {rule}")));
        if values.rank() == 0 {
            return Ok(values.clone());
        } else if !matches!(kind, Kind::Blocks(_)) && values.desc().element_count() == 1 {
            return reshaped(values, &[]);
        } else if kind == Kind::Single {
            return refuse("should be one value");
        }
        let axis = op.axis(self.axis, x.rank())?;
        let spread = match (kind, values.rank()) {
            (Kind::Blocks(size), _) => {
                let len = self.check_blocks(role, values, x, size)?;
                let blocks =
                    counting(op, len, x.device())?.div(&scalar(size.min(len).max(1) as i64)?)?;
                return values.apply(Gather::new(axis as isize), &[&blocks]);
            }
            (_, 1) => along_axis(values, axis, x.rank())?,
            // The sum runs along the other of the last two axes.
            (Kind::Factor, rank) if rank == x.rank() => match values.dims()[2 * rank - 3 - axis] {
                1 => values.clone(),
                _ => return refuse("may not vary along the sum"),
            },
            _ => return refuse("should be one value or a vector"),
        };
        match role {
            "scale" => check_sizes(op.0, &[&spread, x], |op, sizes| check_fit(op, "scale", sizes))?,
            _ => check_sizes(op.0, &[&spread, x], |op, sizes| check_fit(op, "zero point", sizes))?,
        }
        Ok(spread)
    }

    /// Gives the length of the axis.
    fn check_blocks(
        self,
        role: &str,
        values: &Tensor,
        x: &Tensor,
        block_size: usize,
    ) -> Result<usize> {
        let (mut wanted, axis) = (x.dims().to_vec(), self.op.axis(self.axis, x.rank())?);
        wanted[axis] = wanted[axis].div_ceil(block_size);
        if values.dims() != wanted {
            let reason = format!(
                "the {role} is {values:?}, but {x:?} in blocks of {block_size} needs {wanted:?}"
            );
            return Err(self.op.invalid(reason));
        }
        Ok(x.dims()[axis])
    }

    /// The scale and the zero point as `fit` makes them. The default is a 0 of `integer_type`.
    fn grid(
        self,
        scale: &Tensor,
        zero_point: Option<&Tensor>,
        integer_type: DataType,
        fit: impl Fn(&str, &Tensor) -> Result<Tensor>,
    ) -> Result<[Tensor; 2]> {
        let (scale, zero_point) =
            (fit("scale", scale)?, zero_point.map(|own| fit("zero point", own)));
        let zero_point =
            zero_point.unwrap_or_else(|| scalar_like(&scale, 0)?.cast(integer_type))?;
        if zero_point.data_type() != integer_type || scale.data_type() != DataType::F32 {
            let (scale, zero_point) = (scale.data_type(), zero_point.data_type());
            return Err(self.op.invalid(format!(
                "the scale is {scale} and the zero point {zero_point}, but they should be floats and {integer_type}"
            )));
        }
        Ok([scale, zero_point])
    }

    pub(super) fn dequantise(
        self,
        x: &Tensor,
        scale: &Tensor,
        zero_point: Option<&Tensor>,
    ) -> Result<Tensor> {
        if let Kind::Blocks(size) = self.kind
            && scale.rank() > 0
            && self.check_blocks("scale", scale, x, size)?.is_multiple_of(size)
        {
            // Whole blocks get an axis of their own, along which their scales broadcast.
            let (outer, inner) = scale.dims().split_at(self.op.axis(self.axis, x.rank())? + 1);
            let split = |own: &Tensor, len: usize| reshaped(own, &[outer, &[len], inner].concat());
            let fit = |role: &str, own: &Tensor| match own.rank() {
                0 => Ok(own.clone()),
                _ => self.check_blocks(role, own, x, size).and_then(|_| split(own, 1)),
            };
            let [scale, zero_point] = self.grid(scale, zero_point, x.data_type(), fit)?;
            return reshaped(
                &split(x, size)?.apply(Formula::Dequantise, &[&scale, &zero_point])?,
                x.dims(),
            );
        }
        let [scale, zero_point] =
            self.grid(scale, zero_point, x.data_type(), |role, own| self.fit(role, own, x))?;
        x.apply(Formula::Dequantise, &[&scale, &zero_point])
    }

    /// The result has the type of the zero point, or else `default_type`.
    pub(super) fn quantise(
        self,
        x: &Tensor,
        scale: &Tensor,
        zero_point: Option<&Tensor>,
        default_type: DataType,
    ) -> Result<Tensor> {
        let integer_type = zero_point.map_or(default_type, Tensor::data_type);
        let [scale, zero_point] =
            self.grid(scale, zero_point, integer_type, |role, own| self.fit(role, own, x))?;
        let x = if x.data_type() == DataType::I32 { &x.cast(DataType::F32)? } else { x };
        x.apply(Formula::Quantise, &[&scale, &zero_point])
    }
}
