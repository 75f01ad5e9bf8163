//! Operators with weights and a bias.

use super::{Attributes, Function, Inputs, function};
use oxidnn_ops::ops::{Conv, Linear, Padding};
use oxidnn_ops::{Result, Tensor};
use oxidnn_primitives::ensure;

/// The data, and the weights with any bias.
fn factors<'a>(inputs: &'a Inputs<'_>, no_bias: bool) -> Result<(&'a Tensor, Vec<&'a Tensor>)> {
    inputs.variadic(Some(if no_bias { 2 } else { 3 }))
}

pub(super) fn fully_connected(attributes: &mut Attributes) -> Result<Function> {
    let (hidden, no_bias) = (attributes.required("num_hidden")?, attributes.or("no_bias", false)?);
    let op = Linear::new().flatten(attributes.or("flatten", true)?);
    function(move |inputs| {
        let (data, parameters) = factors(inputs, no_bias)?;
        let weights = parameters[0];
        let fits = weights.dims().first() == Some(&hidden);
        ensure!(fits, inputs.op, "the weights {weights:?} should have num_hidden = {hidden} rows");
        if data.rank() == 1 && !op.flatten {
            return data.reshape([1, -1])?.apply(op.clone(), &parameters)?.reshape([-1]);
        }
        data.apply(op.clone(), &parameters)
    })
}

/// What a convolution and a deconvolution have in common.
struct Filters {
    conv: Conv,
    kernel: Vec<usize>,
    count: usize,
    no_bias: bool,
}

impl Filters {
    fn parse(attributes: &mut Attributes, no_bias: bool) -> Result<Self> {
        attributes.choice("layout", &[("NCW", ()), ("NCHW", ()), ("NCDHW", ())])?;
        let mut per_axis = |key| attributes.or(key, Vec::<usize>::new());
        let (stride, dilation, pad) = (per_axis("stride")?, per_axis("dilate")?, per_axis("pad")?);
        let conv =
            Conv::new().stride(stride).dilation(dilation).groups(attributes.or("num_group", 1)?);
        Ok(Filters {
            conv: conv.padding(Padding::Explicit(pad.clone(), pad)),
            kernel: attributes.required("kernel")?,
            count: attributes.required("num_filter")?,
            no_bias: attributes.or("no_bias", no_bias)?,
        })
    }

    /// Applies `conv`, and checks that the weights were those that the attributes describe.
    fn apply(&self, conv: Conv, inputs: &Inputs<'_>) -> Result<Tensor> {
        let (data, parameters) = factors(inputs, self.no_bias)?;
        let (groups, is_transposed) = (conv.groups, conv.transposed.is_some());
        let (result, weights) = (data.apply(conv, &parameters)?, parameters[0]);
        let channels = if is_transposed { groups * weights.dims()[1] } else { weights.dims()[0] };
        let Filters { kernel, count, .. } = self;
        ensure!(
            weights.dims()[2..] == *kernel && channels == *count,
            inputs.op,
            "the weights {weights:?} do not fit kernel = {kernel:?} and num_filter = {count}"
        );
        Ok(result)
    }

    /// The padding that cuts a deconvolution of `data` to `target`.
    fn padding_for(&self, target: &[usize], inputs: &Inputs<'_>) -> Result<Padding> {
        let (data, window) = (factors(inputs, self.no_bias)?.0, &self.conv.window);
        let excess = |(axis, (&kernel, &target)): (usize, (&usize, &usize))| {
            let [stride, dilation] = [&window.stride, &window.dilation]
                .map(|values| values.get(axis).map_or(1, |&value| value));
            let travel = data.dims().get(2 + axis)?.checked_sub(1)?.checked_mul(stride)?;
            let reach = kernel.checked_sub(1)?.checked_mul(dilation)?;
            let excess = travel.checked_add(reach)?.checked_add(1)?.checked_sub(target)?;
            Some((excess.div_ceil(2), excess / 2))
        };
        let pads: Option<(Vec<_>, Vec<_>)> =
            self.kernel.iter().zip(target).enumerate().map(excess).collect();
        let (begin, end) = pads.filter(|_| target.len() == self.kernel.len()).ok_or_else(|| {
            oxidnn_ops::Error::invalid(
                inputs.op,
                format!("{data:?} cannot give target_shape = {target:?}"),
            )
        })?;
        Ok(Padding::Explicit(begin, end))
    }
}

pub(super) fn convolution(attributes: &mut Attributes) -> Result<Function> {
    let filters = Filters::parse(attributes, false)?;
    function(move |inputs| filters.apply(filters.conv.clone(), inputs))
}

pub(super) fn deconvolution(attributes: &mut Attributes) -> Result<Function> {
    let filters = Filters::parse(attributes, true)?;
    let adjustment: Vec<usize> = attributes.or("adj", Vec::new())?;
    let target: Vec<usize> = attributes.or("target_shape", Vec::new())?;
    function(move |inputs| {
        let conv = filters.conv.clone();
        // Old files spell the lack of a target as zeros.
        let conv = if target.iter().all(|&size| size == 0) {
            conv.transposed(adjustment.clone())
        } else {
            conv.transposed([]).padding(filters.padding_for(&target, inputs)?)
        };
        filters.apply(conv, inputs)
    })
}
