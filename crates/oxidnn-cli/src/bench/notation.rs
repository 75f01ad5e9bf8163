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

/// One line, such as `conv infer any mb1ic3ih224oc64kh7sh2ph3 1`.
pub(super) struct Problem {
    pub(super) kind: Kind,
    pub(super) pass: Pass,
    pub(super) layout: Layout,
    pub(super) sizes: Sizes,
}

impl FromStr for Problem {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> Result<Self> {
        let [kind, pass, layout, sizes, count] = Vec::from_iter(line.split_whitespace())[..] else {
            bail!("expected the five columns primitive, pass, layout, problem and count");
        };
        count.parse::<u64>().with_context(|| format!("the count {count:?} is not a number"))?;
        Ok(Problem {
            kind: keyword("primitive", kind)?,
            pass: keyword("pass", pass)?,
            layout: match layout {
                "any" => Layout::Any,
                "nchw" => Layout::RowMajor,
                "nhwc" => Layout::ChannelsLast,
                _ => bail!("unknown layout {layout:?}; expected any, nchw, nhwc"),
            },
            sizes: sizes.parse()?,
        })
    }
}

fn keyword<T: ValueEnum>(column: &str, word: &str) -> Result<T> {
    T::from_str(word, false).map_err(|_| {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        let known: Vec<_> = known.map(|value| value.get_name().to_owned()).collect();
        anyhow!("unknown {column} {word:?}; expected {}", known.join(", "))
    })
}

/// A square problem in the notation of oneDNN's benchdnn, such as `g2mb1ic64ih56oc64kh3sh1dh0ph1`.
#[derive(Debug, PartialEq)]
pub(super) struct Sizes {
    pub(super) groups: usize,
    pub(super) batch: usize,
    pub(super) in_channels: usize,
    pub(super) out_channels: usize,
    pub(super) side: usize,
    pub(super) kernel: usize,
    pub(super) stride: usize,
    /// The distance between taps, which is one more than the notation's `dh`.
    pub(super) dilation: usize,
    pub(super) padding: usize,
}

impl FromStr for Sizes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const NAMES: [&str; 9] = ["g", "mb", "ic", "oc", "ih", "kh", "sh", "dh", "ph"];
        let mut values = [None::<usize>; NAMES.len()];
        let mut rest = text;
        while !rest.is_empty() {
            let name = take_while(&mut rest, |letter| !letter.is_ascii_digit());
            let position = NAMES.iter().position(|&known| known == name).with_context(|| {
                format!("unknown size {name:?} in {text}; expected {}", NAMES.join(", "))
            })?;
            let value = take_while(&mut rest, |digit| digit.is_ascii_digit()).parse();
            values[position] = Some(value.with_context(|| format!("bad {name} in {text}"))?);
        }

        let [groups, batch, in_channels, out_channels, side, kernel, stride, gap, padding] = values;
        let (Some(batch), Some(in_channels), Some(side)) = (batch, in_channels, side) else {
            bail!("{text} should give mb, ic and ih");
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
            side,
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
        let expected = Sizes {
            groups: 2,
            batch: 3,
            in_channels: 4,
            out_channels: 6,
            side: 50,
            kernel: 7,
            stride: 8,
            dilation: 10,
            padding: 11,
        };
        assert_eq!("g2mb3ic4ih50oc6kh7sh8dh9ph11".parse::<Sizes>().unwrap(), expected);
    }
}
