//! Where a model's files are.

use super::absent::Absent;
#[cfg(feature = "hub")]
use super::hub;
use super::json::Document;
use crate::files;
use anyhow::{Result, bail, ensure};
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

    pub(super) fn is_folder(&self) -> bool {
        matches!(self, Source::Folder(_))
    }

    /// Whether a file can be read without the network.
    pub(super) fn has_locally(&self, name: &str) -> bool {
        match self {
            Source::Folder(folder) => folder.join(name).symlink_metadata().is_ok(),
            #[cfg(feature = "hub")]
            Source::Hub(repository) => repository.has_cached(name),
        }
    }

    /// `name` may come from one of the model's files, and so from anybody.
    pub(super) fn read<T>(&self, name: &str, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let descends = |part: &str| !matches!(part, "" | "..") && !part.contains(['\\', ':']);
        ensure!(name.split('/').all(descends), "{name:?} is outside the model's folder");
        match self {
            Source::Folder(folder) if !self.has_locally(name) => {
                bail!(Absent(format!("{} does not exist", folder.join(name).display())))
            }
            Source::Folder(folder) => files::read(&folder.join(name), decode),
            #[cfg(feature = "hub")]
            Source::Hub(repository) => repository.read(name, decode),
        }
    }

    pub(super) fn read_json(&self, name: &str) -> Result<Document> {
        self.read(name, |bytes| Document::new(oxidnn_files::text::decode(bytes)?.into_owned()))
    }
}
