//! Attributes whose values are Python text.

use oxidnn_ops::{DataType, Error, Result};
use oxidnn_primitives::ensure;
use std::collections::BTreeMap;

/// Hints to MXNet's own kernels, which change no result.
const HINTS: [&str; 3] = ["workspace", "cudnn_tune", "cudnn_off"];
/// Old files have these without underscores around them, alone or after an input's name.
const OLD_ANNOTATIONS: [&str; 5] =
    ["lr_mult", "wd_mult", "ctx_group", "force_mirroring", "mirror_stage"];
const DATA_TYPES: [(&str, DataType); 9] = [
    ("float32", DataType::F32),
    ("float64", DataType::F64),
    ("float16", DataType::F16),
    ("bfloat16", DataType::Bf16),
    ("int64", DataType::I64),
    ("int32", DataType::I32),
    ("int8", DataType::I8),
    ("uint8", DataType::U8),
    ("bool", DataType::Bool),
];

fn is_annotation(key: &str) -> bool {
    let is_old =
        |name| key.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('_'));
    (key.starts_with("__") && key.ends_with("__")) || OLD_ANNOTATIONS.into_iter().any(is_old)
}

/// A type that an attribute may have.
pub(super) trait Value: Sized {
    /// How an error names it.
    const KIND: &'static str;

    fn parse(text: &str) -> Option<Self>;
}

macro_rules! values {
    ($($type:ty, $kind:literal, $parse:expr;)*) => {$(
        impl Value for $type {
            const KIND: &'static str = $kind;

            fn parse(text: &str) -> Option<Self> {
                $parse(text)
            }
        }
    )*};
}

values! {
    bool, "True or False", boolean;
    f32, "a number", |text: &str| text.parse().ok();
    f64, "a number", |text: &str| text.parse().ok();
    isize, "a whole number", integer;
    usize, "a whole number from 0 up", integer;
    Option<isize>, "a whole number or None", optional_integer;
    [usize; 2], "two whole numbers from 0 up", |text| tuple(text)?.try_into().ok();
    Vec<Option<isize>>, "a tuple of whole numbers and None", tuple;
    Vec<isize>, "a tuple of whole numbers", tuple;
    Vec<usize>, "a tuple of whole numbers from 0 up", tuple;
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

/// Python 2 ends its long integers with an L.
fn integer<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.strip_suffix('L').unwrap_or(text).parse().ok()
}

fn optional_integer(text: &str) -> Option<Option<isize>> {
    if text == "None" { Some(None) } else { integer(text).map(Some) }
}

/// A tuple, a list, or one bare item.
fn tuple<T: Value>(text: &str) -> Option<Vec<T>> {
    let within = |open, close| text.strip_prefix(open)?.strip_suffix(close);
    let items = within('(', ')').or_else(|| within('[', ']')).unwrap_or(text);
    items.trim().split_terminator(',').map(|item| T::parse(item.trim())).collect()
}

/// The attributes of one operator that have not been read yet.
pub(super) struct Attributes {
    pub(super) op: &'static str,
    unread: BTreeMap<String, String>,
    result_type: Option<DataType>,
}

impl Attributes {
    pub(super) fn new(op: &'static str, pairs: impl Iterator<Item = (String, String)>) -> Self {
        let counts = |(key, _): &(String, String)| !is_annotation(key) && !HINTS.contains(&&**key);
        Attributes { op, unread: pairs.filter(counts).collect(), result_type: None }
    }

    /// Reads an attribute. It is `None` if it is absent, or if it is Python's `None`.
    pub(super) fn optional<T: Value>(&mut self, key: &str) -> Result<Option<T>> {
        self.read(key, T::KIND, T::parse)
    }

    pub(super) fn or<T: Value>(&mut self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    pub(super) fn required<T: Value>(&mut self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    /// Reads an attribute that is one of some words, and gives what goes with that word.
    pub(super) fn choice<T: Copy>(&mut self, key: &str, words: &[(&str, T)]) -> Result<Option<T>> {
        let kind = format!("one of {:?}", Vec::from_iter(words.iter().map(|word| word.0)));
        self.read(key, &kind, |text| words.iter().find(|word| word.0 == text).map(|word| word.1))
    }

    pub(super) fn required_choice<T: Copy>(&mut self, key: &str, words: &[(&str, T)]) -> Result<T> {
        self.choice(key, words)?.ok_or_else(|| self.missing(key))
    }

    /// Accepts attributes that change no result, whatever their values.
    pub(super) fn skip(&mut self, keys: &[&str]) {
        keys.iter().for_each(|&key| _ = self.unread.remove(key));
    }

    /// Reads `dtype`, the type of the operator's result.
    pub(super) fn result_type(&mut self, allows: fn(DataType) -> bool) -> Result<Option<DataType>> {
        let allowed = Vec::from_iter(DATA_TYPES.into_iter().filter(|named| allows(named.1)));
        self.result_type = self.choice("dtype", &allowed)?;
        Ok(self.result_type)
    }

    /// Refuses attributes that the operator did not ask for, and gives any [`Self::result_type`].
    pub(super) fn finish(self) -> Result<Option<DataType>> {
        ensure!(self.unread.is_empty(), self.op, "it has no attribute {:?}", self.unread);
        Ok(self.result_type)
    }

    fn read<T>(
        &mut self,
        key: &str,
        kind: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let text = self.unread.remove(key).filter(|text| text.trim() != "None");
        let wrong =
            |text| Error::invalid(self.op, format!("{key} is {text:?}, but should be {kind}"));
        text.map(|text| parse(text.trim()).ok_or_else(|| wrong(text))).transpose()
    }

    pub(super) fn missing(&self, key: &str) -> Error {
        Error::invalid(self.op, format!("the attribute {key} is required"))
    }
}
