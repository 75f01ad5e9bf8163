//! Reading configuration files, with errors that name the key and the line.

use anyhow::{Result, ensure};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_untagged::UntaggedEnumVisitor;

/// A file that holds a JSON object. It keeps its text, since only that has line numbers.
pub(super) struct Document {
    text: String,
    pub(super) value: Value,
}

impl Document {
    pub(super) fn new(text: String) -> Result<Self> {
        let value = serde_json::from_str::<Map<_, _>>(&text)?.into();
        Ok(Document { text, value })
    }

    /// `T` should use neither serde's `flatten` nor `untagged`, whose errors lose their place.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&self.text))?)
    }

    /// Refuses keys that would change the result in ways that oxidnn cannot follow.
    pub(super) fn refuse(&self, keys: &[&str]) -> Result<()> {
        for &key in keys {
            ensure!(self.value[key].is_null(), "{key} is not supported");
        }
        Ok(())
    }
}

/// A number for each of red, green and blue. A file may give one for all three.
#[derive(Clone, Copy)]
pub(super) struct PerChannel(pub(super) [f32; 3]);

impl<'de> Deserialize<'de> for PerChannel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "one number or three";
        UntaggedEnumVisitor::new()
            .expecting(EXPECTED)
            .i64(|all| Ok([all as f32; 3]))
            .f64(|all| Ok([all as f32; 3]))
            .seq(|list| match list.deserialize::<Vec<f32>>()?[..] {
                [all] => Ok([all; 3]),
                [red, green, blue] => Ok([red, green, blue]),
                ref other => Err(serde_untagged::de::Error::invalid_length(other.len(), &EXPECTED)),
            })
            .deserialize(deserializer)
            .map(PerChannel)
    }
}
