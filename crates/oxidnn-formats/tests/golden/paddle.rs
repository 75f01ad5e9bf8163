//! Paddle's operators, spelled with the options of ours.

use super::{Case, Result};
use oxidnn::ops::*;
use oxidnn_ops::{DataType, Tensor, compute};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Gives the output, and updates any running statistics among the inputs.
pub(super) fn run(case: &Case, inputs: &mut [Tensor]) -> Result<Tensor> {
    let mut call = Call { case, inputs, unread: case.attrs.clone() };
    let result = call.run()?;
    match call.unread.keys().next() {
        Some(key) => Err(format!("{} has no attribute {key}", case.op).into()),
        None => Ok(result),
    }
}

struct Call<'a> {
    case: &'a Case,
    inputs: &'a mut [Tensor],
    unread: Map<String, Value>,
}

/// A value for each axis, or one for all.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl Call<'_> {
    fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = serde_json::from_value(self.unread.remove(key).unwrap_or_default());
        Ok(value.map_err(|error| format!("{key}: {error}"))?)
    }

    fn or<T: DeserializeOwned>(&mut self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    fn text(&mut self, key: &str, default: &str) -> Result<String> {
        self.or(key, default.to_owned())
    }

    fn spatial_rank(&self) -> usize {
        self.inputs[0].dims().len().saturating_sub(2)
    }

    /// Empty if the attribute is absent.
    fn per_axis<T: DeserializeOwned + Clone>(&mut self, key: &str) -> Result<Vec<T>> {
        Ok(match self.or(key, OneOrMany::Many(Vec::new()))? {
            OneOrMany::One(value) => vec![value; self.spatial_rank()],
            OneOrMany::Many(values) => values,
        })
    }

    fn input(&self, role: &str) -> Option<Tensor> {
        self.case.position(role).ok().map(|index| self.inputs[index].clone())
    }

    /// The inputs after the first.
    fn others(&self) -> Vec<&Tensor> {
        self.inputs[1..].iter().collect()
    }

    fn run(&mut self) -> Result<Tensor> {
        let (op, data) = (self.case.op.as_str(), self.inputs[0].clone());
        Ok(match op {
            "add_n" => data.apply(Sum::new(), &self.others())?,
            "cast" => data.apply(Cast::new(self.data_type()?.ok_or("dtype is required")?), &[])?,
            "clip" => self.clip(&data)?,
            "concat" => data.apply(Concat::new(self.or("axis", 0)?), &self.others())?,
            "dropout" => self.dropout(&data)?,
            "layer_norm" => self.layer_norm(&data)?,
            "leaky_relu" => self.leaky_relu(&data)?,
            "linear" => data.apply(Matmul::new(), &self.others())?,
            "softmax" | "log_softmax" => {
                let data = data.cast(self.data_type()?.unwrap_or(data.data_type()))?;
                data.apply(Softmax::new(self.or("axis", -1)?).log(op == "log_softmax"), &[])?
            }
            "batch_norm" => self.with_channels(Self::batch_norm)?,
            "conv1d" | "conv2d" | "conv3d" | "depthwise_conv2d" | "conv1d_transpose"
            | "conv2d_transpose" | "conv3d_transpose" => self.with_channels(Self::conv)?,
            "interpolate" => self.with_channels(Self::interpolate)?,
            "local_response_norm" => self.with_channels(Self::lrn)?,
            "pool2d" | "pool3d" | "lp_pool2d" => self.with_channels(Self::pool)?,
            "adaptive_max_pool2d"
            | "adaptive_max_pool3d"
            | "adaptive_avg_pool2d"
            | "adaptive_avg_pool3d" => self.with_channels(Self::adaptive_pool)?,
            "prelu" => self.with_channels(|call, data| Ok(data.prelu(&call.inputs[1])?))?,
            _ => data.map(self.activation()?)?,
        })
    }

    /// Runs `body` on a view with the channels on axis 1, wherever `data_format` has them.
    fn with_channels(&mut self, body: fn(&mut Self, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let axis = match self.text("data_format", "NCHW")?.as_str() {
            "NC" | "NCL" | "NCW" | "NCHW" | "NCDHW" => 1,
            "NLC" | "NWC" | "NHWC" | "NDHWC" => -1,
            other => return Err(format!("{other} is no data format").into()),
        };
        let data = self.inputs[0].move_axis(axis, 1)?;
        Ok(body(self, &data)?.move_axis(1, axis)?)
    }

    fn activation(&mut self) -> Result<Eltwise> {
        use Eltwise::*;
        Ok(match self.case.op.as_str() {
            "elu" => Elu { alpha: self.or("alpha", 1.0)? },
            "gelu" if self.or("approximate", false)? => GeluTanh,
            "gelu" => Gelu,
            "hardsigmoid" => {
                HardSigmoid { slope: self.or("slope", 1.0 / 6.0)?, offset: self.or("offset", 0.5)? }
            }
            "hardswish" => HardSwish,
            "mish" => Mish,
            "relu" => Relu,
            "relu6" => Relu6,
            "selu" => Selu,
            "sigmoid" => Sigmoid,
            "silu" | "swish" => Silu,
            "softplus" => {
                Softplus { beta: self.or("beta", 1.0)?, threshold: self.or("threshold", 20.0)? }
            }
            "softsign" => Softsign,
            "tanh" => Tanh,
            other => return Err(format!("{other} is no known operator").into()),
        })
    }

    /// Paddle's gradient at 0 is that from above, as with a clip but not with our leaky ReLU.
    fn leaky_relu(&mut self, data: &Tensor) -> Result<Tensor> {
        let [negate, shrink] = [1.0, self.or("negative_slope", 0.01f32)?]
            .map(|factor| Eltwise::Linear { scale: -factor, shift: 0.0 });
        let above = data.map(Eltwise::Clip { min: 0.0, max: f32::INFINITY })?;
        Ok(above.add(&data.map(negate)?.relu()?.map(shrink)?)?)
    }

    fn data_type(&mut self) -> Result<Option<DataType>> {
        let Some(name) = self.optional::<String>("dtype")? else { return Ok(None) };
        let own = name.replace("float", "f").replace("uint", "u").replace("int", "i");
        let found = DataType::ALL.iter().find(|data_type| data_type.name() == own);
        Ok(Some(*found.ok_or_else(|| format!("{name} is no type"))?))
    }

    fn clip(&mut self, data: &Tensor) -> Result<Tensor> {
        let (min, max) = (self.or("min", f32::MIN)?, self.or("max", f32::MAX)?);
        if self.inputs.len() == 1 {
            return Ok(data.map(Eltwise::Clip { min, max })?);
        }
        let bound = |role, default| {
            self.input(role).map_or_else(|| Tensor::full(&[], default)?.to(data.device()), Ok)
        };
        Ok(data.apply(Clip::new(), &[&bound("min", min)?, &bound("max", max)?])?)
    }

    fn dropout(&mut self, data: &Tensor) -> Result<Tensor> {
        let scaled = match self.text("mode", "upscale_in_train")?.as_str() {
            "upscale_in_train" => true,
            "downscale_in_infer" => false,
            other => return Err(format!("{other} is no mode").into()),
        };
        let axes = 0..data.dims().len() as isize;
        let varying = match self.optional("axis")? {
            Some(OneOrMany::One(axis)) => vec![axis],
            Some(OneOrMany::Many(axes)) => axes,
            None => axes.clone().collect(),
        };
        let (probability, shared) =
            (self.or("p", 0.5)?, axes.filter(|axis| !varying.contains(axis)));
        let dropout = Dropout::new(probability).scaled(scaled).shared_axes(Vec::from_iter(shared));
        Ok(match (self.or("training", true)?, scaled) {
            (true, _) => data.apply(dropout, &self.others())?,
            (false, true) => data.clone(),
            (false, false) => data.map(Eltwise::Linear { scale: 1.0 - probability, shift: 0.0 })?,
        })
    }

    fn layer_norm(&mut self, data: &Tensor) -> Result<Tensor> {
        let (first, rank): (isize, _) =
            (self.or("begin_norm_axis", 1)?, data.dims().len() as isize);
        let dims = &data.dims()[first.rem_euclid(rank) as usize..];
        let shape = Vec::from_iter(dims.iter().map(|&size| size as isize));
        let parameter = |role, default: f32| match self.input(role) {
            Some(flat) => flat.reshape(shape.clone()),
            None => Tensor::full(dims, default)?.to(data.device()),
        };
        let (scale, shift) = (parameter("scale", 1.0)?, parameter("bias", 0.0)?);
        let norm = LayerNorm::new().axes([first, -1]).epsilon(self.or("epsilon", 1e-5)?);
        Ok(data.apply(norm, &[&scale, &shift])?)
    }

    fn batch_norm(&mut self, data: &Tensor) -> Result<Tensor> {
        let norm = BatchNorm::new().epsilon(self.or("epsilon", 1e-5)?);
        let (training, momentum): (bool, f32) =
            (self.or("training", false)?, self.or("momentum", 0.9)?);
        let use_global_stats = self.or("use_global_stats", !training)?;
        let [_, mean, variance, scale, shift] = self.inputs else {
            return Err("batch_norm takes five inputs".into());
        };
        if use_global_stats {
            return Ok(data.apply(norm, &[scale, shift, mean, variance])?);
        }
        let outputs = compute(&norm.training(true), &[data, scale, shift], &mut [])?;
        *mean = mean.blend(&outputs[1], 1.0 - momentum)?;
        *variance = variance.blend(&outputs[2], 1.0 - momentum)?;
        Ok(outputs[0].clone())
    }

    fn lrn(&mut self, data: &Tensor) -> Result<Tensor> {
        let lrn = Lrn::new(self.or("size", 0)?).alpha(self.or("alpha", 1e-4)?);
        Ok(data.apply(lrn.beta(self.or("beta", 0.75)?).bias(self.or("k", 1.0)?), &[])?)
    }

    fn padding(&mut self) -> Result<Padding> {
        let pads: Vec<usize> = self.per_axis("paddings")?;
        Ok(match self.text("padding_algorithm", "EXPLICIT")?.as_str() {
            "VALID" => Padding::Valid,
            "SAME" => Padding::SameUpper,
            "EXPLICIT" if pads.len() == 2 * self.spatial_rank() => {
                let (begin, end) = pads.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
                Padding::Explicit(begin, end)
            }
            "EXPLICIT" => Padding::Explicit(pads.clone(), pads),
            other => return Err(format!("{other} is no padding algorithm").into()),
        })
    }

    fn conv(&mut self, data: &Tensor) -> Result<Tensor> {
        let (padding, dilation) = (self.padding()?, self.per_axis("dilations")?);
        let mut conv = Conv::new().stride(self.per_axis("strides")?).groups(self.or("groups", 1)?);
        if padding != Padding::SameUpper {
            conv = conv.dilation(dilation);
        }
        conv = conv.padding(padding);
        if self.case.op.ends_with("transpose") {
            let mut extra: Vec<usize> = self.per_axis("output_padding")?;
            let size: Vec<usize> = self.per_axis("output_size")?;
            if !size.is_empty() {
                let least = data.apply(conv.clone().transposed([]), &self.others())?;
                let lacking =
                    size.iter().zip(&least.dims()[2..]).map(|(size, own)| size.checked_sub(*own));
                extra = lacking.collect::<Option<_>>().ok_or("output_size is too small")?;
            }
            conv = conv.transposed(extra);
        }
        Ok(data.apply(conv, &self.others())?)
    }

    fn pool(&mut self, data: &Tensor) -> Result<Tensor> {
        let (kernel, stride) = (self.per_axis("kernel_size")?, self.per_axis("strides")?);
        let (adaptive, exclusive) = (self.or("adaptive", false)?, self.or("exclusive", true)?);
        let kind = match self.text("pooling_type", "max")?.as_str() {
            "max" => PoolKind::Max,
            "avg" if exclusive => PoolKind::Average,
            "avg" => PoolKind::AverageWithPadding,
            "lp" => match self.or("norm_type", 0f32)? {
                f32::INFINITY => PoolKind::Max,
                power if power.fract() == 0.0 => PoolKind::Lp(power as u32),
                power => return Err(format!("the power {power} is not whole").into()),
            },
            other => return Err(format!("{other} is no pooling type").into()),
        };
        let sliding = Pool::new(kind, kernel.clone())
            .stride(if stride.is_empty() { kernel.clone() } else { stride })
            .padding(self.padding()?)
            .rounding(if self.or("ceil_mode", false)? {
                PoolRounding::Ceil
            } else {
                PoolRounding::Floor
            });
        let pool = match (self.or("global_pooling", false)?, adaptive) {
            (true, _) => Pool::global(kind),
            (false, true) => Pool::adaptive(kind, kernel),
            (false, false) => sliding,
        };
        Ok(data.apply(pool, &[])?)
    }

    fn adaptive_pool(&mut self, data: &Tensor) -> Result<Tensor> {
        let kind = if self.case.op.contains("max") { PoolKind::Max } else { PoolKind::Average };
        Ok(data.apply(Pool::adaptive(kind, self.per_axis("output_size")?), &[])?)
    }

    fn interpolate(&mut self, data: &Tensor) -> Result<Tensor> {
        let (mut size, scales): (_, Vec<f32>) =
            (self.per_axis("size")?, self.per_axis("scale_factor")?);
        if size.is_empty() {
            let scaled =
                data.dims()[2..].iter().zip(&scales).map(|(&own, scale)| own as f32 * scale);
            size = scaled.map(|size| size as usize).collect();
        }
        let linear = match (self.or("align_corners", false)?, self.or("align_mode", 0)?) {
            (true, _) => Coordinates::AlignCorners,
            (false, 0) => Coordinates::HalfPixel,
            (false, _) => Coordinates::Asymmetric,
        };
        let (interpolation, coordinates) = match self.text("mode", "nearest")?.as_str() {
            "nearest" => (Interpolation::Nearest(NearestRounding::Floor), Coordinates::Asymmetric),
            "linear" | "bilinear" | "trilinear" => (Interpolation::Linear, linear),
            other => return Err(format!("{other} is no mode").into()),
        };
        Ok(data.apply(
            Resize::new(size, interpolation).coordinates(coordinates).scales(&scales),
            &[],
        )?)
    }
}
