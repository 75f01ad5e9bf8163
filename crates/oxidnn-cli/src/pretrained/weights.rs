//! A model's weights, in one safetensors file or in shards that an index lists.

use super::absent::Absent;
use super::source::Source;
use anyhow::{Context, Result, ensure};
use oxidnn::nn::Weights;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// The files that hold a model's weights unless its configuration names one, the preferred first.
pub(super) fn usual_files() -> Vec<String> {
    vec![WHOLE.into(), INDEX.into()]
}

/// Checks the file of weights that a configuration names under `key`.
pub(super) fn named_file(key: &str, name: String) -> Result<String> {
    let is_safetensors = name.trim_end_matches(".index.json").ends_with(".safetensors");
    ensure!(is_safetensors, "{key} {name:?} is not supported; it should be a safetensors file");
    Ok(name)
}

/// Reads the first of these files that the model has, and returns its name too.
pub(super) fn read<'a>(source: &Source, files: &'a [String]) -> Result<(&'a str, Weights)> {
    // A model that is in the cache needs no network, not even to learn what the hub lacks.
    if let Some(name) = files.iter().find(|name| source.has_locally(name)) {
        return Ok((name, read_file(source, name)?));
    }
    let mut first_error = None;
    for name in files {
        match read_file(source, name) {
            Err(error) if error.is::<Absent>() && !source.has_locally(name) => {
                first_error.get_or_insert(error);
            }
            weights => return Ok((name, weights?)),
        }
    }
    Err(first_error.context("no file of weights is named")?)
}

fn read_file(source: &Source, name: &str) -> Result<Weights> {
    #[derive(Deserialize)]
    struct Index {
        /// From a tensor's name to its shard's.
        weight_map: BTreeMap<String, String>,
    }
    let read_tensors = |name| source.read(name, |bytes| Ok(Weights::from_bytes(bytes)?));
    if !name.ends_with(".index.json") {
        return read_tensors(name);
    }
    let index: Index = source.read_json(name)?.parse().with_context(|| name.to_owned())?;
    let mut weights = Weights::new();
    for shard in BTreeSet::from_iter(index.weight_map.values()) {
        let tensors = read_tensors(shard).with_context(|| format!("a shard of {name}"))?;
        for (tensor_name, tensor) in tensors.iter() {
            let earlier = weights.insert(tensor_name, tensor.clone());
            ensure!(earlier.is_none(), "{tensor_name} is in {shard} and in another shard");
        }
    }
    Ok(weights)
}
