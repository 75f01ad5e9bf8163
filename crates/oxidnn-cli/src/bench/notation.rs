//! The lines of a problem file.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use oxidnn::primitives::Layout;
use std::str::FromStr;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Kind {
    Conv,
    PoolMax,
    PoolAvg,
    Bnorm,
    Deconv,
    ResampleNearest,
    ResampleLinear,
    Softmax,
    Lnorm,
    Relu,
    Gelu,
    Reorder,
    Matmul,
    Add,
    Mul,
    Concat,
}

impl Kind {
    /// How many shapes give its problem, or none if [`Sizes`] do.
    fn shape_count(self) -> Option<usize> {
        use Kind::*;
        match self {
            Conv | PoolMax | PoolAvg | Bnorm | Deconv | ResampleNearest | ResampleLinear => None,
            Softmax | Lnorm | Relu | Gelu | Reorder => Some(1),
            Matmul | Add | Mul | Concat => Some(2),
        }
    }

    fn is_forward_only(self) -> bool {
        use Kind::*;
        matches!(self, Reorder | Matmul | Add | Mul | Concat)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Pass {
    Infer,
    Train,
    #[value(name = "bwd_d")]
    BackwardData,
    #[value(name = "bwd_w")]
    BackwardWeights,
}

/// The types of a product's factors.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Factors {
    F32,
    /// The result is `f32`.
    Bf16,
    /// `u8` times `i8`, and the result is `i32`.
    Int8,
}

/// One line, such as `conv infer any mb1ic3ih224oc64kh7sh2ph3 1`.
#[derive(PartialEq)]
pub(super) struct Problem {
    pub(super) kind: Kind,
    pub(super) factors: Factors,
    pub(super) pass: Pass,
    pub(super) layout: Layout,
    /// The dimensions of the source, and of any second operand.
    pub(super) shapes: Vec<Vec<usize>>,
    /// All zero for a problem that is given as shapes.
    pub(super) sizes: Sizes,
}

impl FromStr for Problem {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> Result<Self> {
        let [name, pass, layout, text, count] = Vec::from_iter(line.split_whitespace())[..] else {
            bail!("expected the five columns primitive, pass, layout, problem and count");
        };
        count.parse::<u64>().with_context(|| format!("the count {count:?} is not a number"))?;
        let (name, factors) = name.split_once(':').unwrap_or((name, "f32"));
        let factors = keyword("type", factors)?;
        let (kind, pass) = (keyword::<Kind>("primitive", name)?, keyword("pass", pass)?);
        let has_filters = matches!(kind, Kind::Conv | Kind::Deconv);
        ensure!(pass != Pass::BackwardWeights || has_filters, "{name} has no bwd_w pass");
        ensure!(pass != Pass::BackwardData || !kind.is_forward_only(), "{name} has no bwd_d pass");
        let is_product = has_filters || kind == Kind::Matmul;
        ensure!(factors == Factors::F32 || is_product, "only conv, deconv and matmul take a type");
        ensure!(factors != Factors::Int8 || pass == Pass::Infer, "int8 has only the pass infer");
        let layout = match layout {
            "any" => Layout::Any,
            "nchw" => Layout::RowMajor,
            "nhwc" => Layout::ChannelsLast,
            _ => bail!("unknown layout {layout:?}; expected any, nchw, nhwc"),
        };

        let Some(count) = kind.shape_count() else {
            let sizes: Sizes = text.parse()?;
            let src = [vec![sizes.batch, sizes.in_channels], sizes.per_axis(sizes.side)].concat();
            return Ok(Problem { kind, factors, pass, layout, shapes: vec![src], sizes });
        };
        let shapes = text.split(':').map(parse_shape).collect::<Result<Vec<_>>>()?;
        ensure!(shapes.len() == count, "{text} has {} shapes; {name} takes {count}", shapes.len());
        Ok(Problem { kind, factors, pass, layout, shapes, sizes: Sizes::default() })
    }
}

fn keyword<T: ValueEnum>(column: &str, word: &str) -> Result<T> {
    T::from_str(word, false).map_err(|_| {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        let known: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
        anyhow!("unknown {column} {word:?}; expected {}", known.join(", "))
    })
}

pub(super) fn parse_shape(text: &str) -> Result<Vec<usize>> {
    let dims = text.split('x').map(str::parse).collect::<Result<_, _>>();
    dims.ok().with_context(|| format!("{text:?} is not a shape such as 1x3x224x224"))
}

/// A problem in the notation of oneDNN's benchdnn, such as `g2mb1ic64ih56oc64kh3sh1dh0ph1`. It is a
/// line, a square or a cube, as its spatial sizes end in `w`, `h` or `d`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Sizes {
    pub(super) groups: usize,
    pub(super) batch: usize,
    pub(super) in_channels: usize,
    pub(super) out_channels: usize,
    pub(super) spatial_axes: usize,
    pub(super) side: usize,
    /// Only resampling needs to be told.
    pub(super) out_side: usize,
    pub(super) kernel: usize,
    pub(super) stride: usize,
    /// The distance between taps, which is one more than the notation's `dh`.
    pub(super) dilation: usize,
    pub(super) padding: usize,
}

impl Sizes {
    /// The same size for each spatial axis.
    pub(super) fn per_axis(&self, size: usize) -> Vec<usize> {
        vec![size; self.spatial_axes]
    }
}

impl FromStr for Sizes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (spatial_axes, spatial_names) = match text {
            _ if text.contains("id") => (3, ["id", "od", "kd", "sd", "dd", "pd"]),
            _ if text.contains("iw") && !text.contains("ih") => {
                (1, ["iw", "ow", "kw", "sw", "dw", "pw"])
            }
            _ => (2, ["ih", "oh", "kh", "sh", "dh", "ph"]),
        };
        let names = [&["g", "mb", "ic", "oc"][..], &spatial_names].concat();
        let mut values = [None::<usize>; 10];
        let mut rest = text;
        while !rest.is_empty() {
            let name = take_while(&mut rest, |letter| !letter.is_ascii_digit());
            let position = names.iter().position(|&known| known == name).with_context(|| {
                format!("unknown size {name:?} in {text}; expected {}", names.join(", "))
            })?;
            let value = take_while(&mut rest, |digit| digit.is_ascii_digit()).parse();
            values[position] = Some(value.with_context(|| format!("bad {name} in {text}"))?);
        }

        let [groups, batch, in_channels, out_channels, spatial @ ..] = values;
        let [side, out_side, kernel, stride, gap, padding] = spatial;
        let (Some(batch), Some(in_channels), Some(side)) = (batch, in_channels, side) else {
            bail!("{text} should give mb, ic and {}", spatial_names[0]);
        };
        let (groups, out_channels) = (groups.unwrap_or(1), out_channels.unwrap_or(in_channels));
        ensure!(
            groups > 0 && in_channels % groups == 0 && out_channels % groups == 0,
            "{groups} groups do not divide {in_channels} and {out_channels} channels"
        );
        Ok(Sizes {
            groups,
            batch,
            in_channels,
            out_channels,
            spatial_axes,
            side,
            out_side: out_side.unwrap_or(side),
            kernel: kernel.unwrap_or(1),
            stride: stride.unwrap_or(1),
            dilation: gap.unwrap_or(0).saturating_add(1),
            padding: padding.unwrap_or(0),
        })
    }
}

fn take_while<'a>(text: &mut &'a str, belongs: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *text) = text.split_at(text.find(|letter| !belongs(letter)).unwrap_or(text.len()));
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_goes_to_its_field_and_dilation_counts_from_zero() {
        for (spatial_axes, text) in [
            (1, "g2mb3ic4iw50oc6ow12kw7sw8dw9pw11"),
            (2, "g2mb3ic4ih50oc6oh12kh7sh8dh9ph11"),
            (3, "g2mb3ic4id50oc6od12kd7sd8dd9pd11"),
        ] {
            let expected = Sizes {
                groups: 2,
                batch: 3,
                in_channels: 4,
                out_channels: 6,
                spatial_axes,
                side: 50,
                out_side: 12,
                kernel: 7,
                stride: 8,
                dilation: 10,
                padding: 11,
            };
            assert_eq!(text.parse::<Sizes>().unwrap(), expected);
        }
    }
}
