//! Tensors by name, and the safetensors format.

use oxidnn_files::{atomic, lfs};
use oxidnn_ops::{DataType, Error, Result, Tensor};
use oxidnn_primitives::ensure;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

const NAME: &str = "safetensors";

const TYPES: [(DataType, Dtype); 13] = [
    (DataType::F32, Dtype::F32),
    (DataType::F16, Dtype::F16),
    (DataType::Bf16, Dtype::BF16),
    (DataType::F64, Dtype::F64),
    (DataType::I64, Dtype::I64),
    (DataType::I32, Dtype::I32),
    (DataType::I16, Dtype::I16),
    (DataType::U16, Dtype::U16),
    (DataType::U32, Dtype::U32),
    (DataType::U64, Dtype::U64),
    (DataType::I8, Dtype::I8),
    (DataType::U8, Dtype::U8),
    (DataType::Bool, Dtype::BOOL),
];

/// The contents of a safetensors file: tensors by name, and some text by key.
///
/// [`Parameters`](super::Parameters) saves to it and loads from it.
#[derive(Clone, Debug, Default)]
pub struct Weights {
    tensors: BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, String>,
}

impl Weights {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Decodes a safetensors file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ensure_little_endian()?;
        lfs::refuse_pointer(bytes).map_err(|reason| Error::invalid(NAME, reason))?;
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(refused)?;
        let metadata = header.metadata().clone().into_iter().flatten().collect();
        let mut weights = Weights { tensors: BTreeMap::new(), metadata };
        for (name, view) in SafeTensors::deserialize(bytes).map_err(refused)?.iter() {
            let stored = view.dtype();
            let (data_type, _) = TYPES
                .iter()
                .find(|pair| pair.1 == stored)
                .ok_or_else(|| Error::unsupported(NAME, format!("{name} has the type {stored}")))?;
            weights.insert(name, Tensor::from_bytes(view.shape(), *data_type, view.data())?);
        }
        Ok(weights)
    }

    /// Reads a safetensors file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |reason| format!("cannot read {path:?}: {reason}");
        let bytes = fs::read(path)
            .map_err(|error| Error::io(NAME, error.kind(), failed(error.to_string())))?;
        match Weights::from_bytes(&bytes) {
            Err(Error::Invalid { reason, .. }) => Err(Error::invalid(NAME, failed(reason))),
            decoded => decoded,
        }
    }

    /// Encodes a safetensors file. Equal weights give equal bytes, but for the order of the metadata.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        ensure_little_endian()?;
        let plain = |(name, tensor): (_, &Tensor)| {
            Ok((name, tensor.to(tensor.device().host())?.to_layout(oxidnn_ops::Layout::RowMajor)?))
        };
        let tensors: Vec<(&str, Tensor)> = self.iter().map(plain).collect::<Result<_>>()?;
        let mut views = Vec::new();
        for (name, tensor) in &tensors {
            ensure!(*name != "__metadata__", NAME, "the format reserves the name {name}");
            let own = tensor.data_type();
            let (_, stored) = TYPES
                .iter()
                .find(|pair| pair.0 == own)
                .ok_or_else(|| Error::unsupported(NAME, format!("{name} has the type {own}")))?;
            let view =
                TensorView::new(*stored, tensor.dims().into(), tensor.buffer_from(0)?.as_bytes());
            views.push((name, view.map_err(refused)?));
        }
        let metadata =
            (!self.metadata.is_empty()).then(|| self.metadata.clone().into_iter().collect());
        safetensors::serialize(views, metadata).map_err(refused)
    }

    /// Writes a safetensors file, in place of any file or link that is there.
    ///
    /// However the program ends, `path` holds the whole old file or the whole new one. A kill may
    /// leave a `.partial` file beside it, which the next write to `path` removes.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        atomic::write(path, &self.to_bytes()?).map_err(|error| {
            Error::io(NAME, error.kind(), format!("cannot write {path:?}: {error}"))
        })
    }

    /// The tensor with this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// Adds a tensor, and returns the one that had its name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) -> Option<Tensor> {
        self.tensors.insert(name.into(), tensor)
    }

    /// Takes a tensor out.
    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.tensors.remove(name)
    }

    /// The tensors, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The text under this key.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// Sets the text under a key.
    pub fn with_metadata(mut self, key: impl Into<String>, text: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), text.into());
        self
    }
}

fn ensure_little_endian() -> Result<()> {
    ensure!(cfg!(target_endian = "little"), NAME, "it needs a little-endian machine");
    Ok(())
}

fn refused(error: SafeTensorError) -> Error {
    Error::invalid(NAME, error.to_string())
}
