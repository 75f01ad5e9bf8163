//! Where a model's files are.

#[cfg(feature = "hub")]
use super::hub;
use crate::files;
use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

pub(super) enum Source {
    Folder(PathBuf),
    #[cfg(feature = "hub")]
    Hub(hub::Repository),
}

impl Source {
    /// A folder goes before a hub model of the same name.
    pub(super) fn find(name: &Path) -> Result<Source> {
        if name.is_dir() {
            return Ok(Source::Folder(name.to_owned()));
        }
        if name.exists() {
            bail!("it is a file; give the folder that holds config.json and model.safetensors");
        }
        #[cfg(feature = "hub")]
        match name.to_str().filter(|id| hub::is_id(id)) {
            Some(id) => Ok(Source::Hub(hub::Repository::new(id)?)),
            None => bail!("there is no such folder, and it is not a hub id such as OWNER/NAME"),
        }
        #[cfg(not(feature = "hub"))]
        bail!("there is no such folder, and this build lacks the hub feature; use --model FOLDER")
    }

    pub(super) fn read<T>(&self, name: &str, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        match self {
            Source::Folder(folder) => files::read(&folder.join(name), decode),
            #[cfg(feature = "hub")]
            Source::Hub(repository) => repository.read(name, decode),
        }
    }

    pub(super) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.read(name, |bytes| Ok(serde_json::from_slice(bytes)?))
    }
}
