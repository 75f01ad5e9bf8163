//! The scales and zero points of an argument.

use super::{Builder, Op, TensorId};
use crate::attributes::Quantisation;
use crate::constants::arg;
use crate::desc::{Desc, element_type};
use oxidnn_primitives::{BinaryOp, DataType, Layout, MemoryDesc, Result, ensure};

/// Values of which each serves a box of a tensor's elements.
#[derive(Clone)]
pub(crate) struct Grouped {
    /// It has the tensor's rank, and the type that the caller gave.
    pub(crate) values: TensorId,
    /// How many neighbours share a value on each axis, where that is not all of them.
    pub(crate) groups: Vec<usize>,
}

/// What stands between an argument's elements and the numbers that they mean.
#[derive(Clone, Default)]
pub(crate) struct Encoding {
    pub(crate) scales: Option<Grouped>,
    pub(crate) zero_points: Option<Grouped>,
}

impl Builder<'_> {
    /// Declares an input that varies along the axes of `dims` that have a bit in the mask.
    pub(super) fn masked_input(
        &mut self,
        number: i32,
        dims: &[usize],
        form: &Quantisation,
        layout: Layout,
    ) -> Result<Grouped> {
        let Quantisation { mask, ref groups, data_type, on_host } = *form;
        // As in oneDNN, the mask may have bits past the last axis.
        ensure!(groups.len() <= dims.len(), self.name, "the groups {groups:?} do not fit {dims:?}");
        let (mut counts, mut groups) =
            (dims.to_vec(), [&vec![1; dims.len() - groups.len()][..], groups].concat());
        for (axis, (count, group)) in counts.iter_mut().zip(&mut groups).enumerate() {
            if mask >> axis & 1 == 0 || count == group {
                (*count, *group) = (1, 1);
            }
            ensure!(
                *group > 0 && count.is_multiple_of(*group),
                self.name,
                "groups of {group} do not divide {count}"
            );
            *count /= *group;
        }
        let native = MemoryDesc::new(&counts, element_type(data_type)?.0, layout)?;
        let desc = if on_host {
            Desc::host_scalar(data_type)?
        } else {
            Desc::typed(native.clone(), data_type)?
        };
        let values = self.argument(number, &desc, false)?;
        ensure!(
            self[values].element_count() == native.element_count(),
            self.name,
            "a host scalar has no mask"
        );
        Ok(Grouped { values: self.view(values, native), groups })
    }

    /// Declares the scales of the argument with this number, if it has any.
    pub(crate) fn take_grouped_scales(
        &mut self,
        number: i32,
        dims: &[usize],
    ) -> Result<Option<Grouped>> {
        let form = self.attributes.scales.remove(&number);
        form.map(|form| self.masked_input(arg::attr_scales | number, dims, &form, Layout::RowMajor))
            .transpose()
    }

    pub(crate) fn has_encoding(&self, number: i32) -> bool {
        self.attributes.scales.contains_key(&number)
            || self.attributes.zero_points.contains_key(&number)
    }

    /// The groups of an argument's scales and zero points on its last axis but one, where they vary along it.
    pub(crate) fn depth_groups(&self, number: i32, rank: usize) -> Vec<usize> {
        let forms = [&self.attributes.scales, &self.attributes.zero_points]
            .into_iter()
            .filter_map(|all| all.get(&number));
        let group = |form: &Quantisation| form.groups.iter().rev().nth(1).copied().unwrap_or(1);
        forms.filter(|form| form.mask >> (rank - 2) & 1 == 1).map(group).collect()
    }

    /// Declares its scales and its zero points.
    pub(crate) fn take_encoding(&mut self, number: i32, dims: &[usize]) -> Result<Encoding> {
        let form = self.attributes.zero_points.remove(&number);
        let declare =
            |form| self.masked_input(arg::attr_zero_points | number, dims, &form, Layout::RowMajor);
        Ok(Encoding {
            zero_points: form.map(declare).transpose()?,
            scales: self.take_grouped_scales(number, dims)?,
        })
    }

    /// The scales of `tensor` as floats that broadcast to it.
    pub(crate) fn take_scales(
        &mut self,
        number: i32,
        tensor: TensorId,
    ) -> Result<Option<TensorId>> {
        let dims = self[tensor].dims().to_vec();
        self.take_grouped_scales(number, &dims)?.map(|scales| self.spread(&scales)).transpose()
    }

    /// Floats with each value repeated over its group.
    pub(crate) fn spread(&mut self, Grouped { values, groups }: &Grouped) -> Result<TensorId> {
        if groups.iter().all(|&group| group == 1) {
            return self.widened(*values);
        }
        let counts = self[*values].dims().to_vec();
        let split = |inner: fn(usize) -> usize| {
            let axes = counts.iter().zip(groups).flat_map(|(&count, &group)| [count, inner(group)]);
            Vec::from_iter(axes)
        };
        let dims = Vec::from_iter(counts.iter().zip(groups).map(|(count, group)| count * group));
        let (apart, spread) = (self.reshape(*values, &split(|_| 1))?, self.floats(&dims)?);
        let (from, to) = (
            self.broadcast(apart, &split(|group| group))?,
            self.reshape(spread, &split(|group| group))?,
        );
        self.copy(from, to).map(|()| spread)
    }

    /// The steps from elements to the numbers that they mean.
    pub(crate) fn decoding(&mut self, encoding: &Encoding) -> Result<Vec<Op>> {
        self.steps_for([(BinaryOp::Sub, &encoding.zero_points), (BinaryOp::Mul, &encoding.scales)])
    }

    /// The reverse.
    pub(crate) fn encoding(&mut self, encoding: &Encoding) -> Result<Vec<Op>> {
        self.steps_for([(BinaryOp::Div, &encoding.scales), (BinaryOp::Add, &encoding.zero_points)])
    }

    fn steps_for(&mut self, steps: [(BinaryOp, &Option<Grouped>); 2]) -> Result<Vec<Op>> {
        let given = steps.into_iter().filter_map(|(op, values)| Some((op, values.as_ref()?)));
        given.map(|(op, values)| Ok(Op::binary(op, self.spread(values)?))).collect()
    }

    /// The numbers that an input means, as floats.
    pub(crate) fn decoded(&mut self, input: TensorId, encoding: &Encoding) -> Result<TensorId> {
        let ops = self.decoding(encoding)?;
        if ops.is_empty() && self[input].data_type().computes_in_f32() {
            return Ok(input);
        }
        self.settle(input, self[input].row_major());
        self.mapped(input, &ops)
    }

    /// The input with this number, times its scales if it has any.
    pub(crate) fn scaled(&mut self, number: i32, input: TensorId) -> Result<TensorId> {
        let dims = self[input].dims().to_vec();
        match self.take_grouped_scales(number, &dims)? {
            None => Ok(input),
            scales => self.decoded(input, &Encoding { scales, zero_points: None }),
        }
    }
}

pub(crate) fn is_byte(desc: &MemoryDesc) -> bool {
    matches!(desc.data_type(), DataType::U8 | DataType::I8)
}
