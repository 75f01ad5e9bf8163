//! Where a model's tensors are read from: its own file, and those beside it.

use super::proto::{ModelProto, StringStringEntryProto};
use super::{corrupt, decode, hub_cache, malformed, outline};
use crate::refuse_lfs_pointer;
use crate::{Error, Result};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

/// Tensors may share their data, but a small model must not claim a large file a million times.
const MAX_READS_OF_A_FILE: u64 = 8;

pub(super) trait Stream: Read + Seek {}

impl<T: Read + Seek> Stream for T {}

struct Data<'a> {
    stream: Box<dyn Stream + 'a>,
    len: u64,
}

impl<'a> Data<'a> {
    fn new(mut stream: impl Stream + 'a) -> io::Result<Self> {
        Ok(Data { len: stream.seek(SeekFrom::End(0))?, stream: Box::new(stream) })
    }

    /// Enough to tell the format by.
    fn beginning(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream.rewind()?;
        self.stream.by_ref().take(64).read_to_end(&mut bytes)?;
        self.stream.rewind().map(|()| bytes)
    }
}

/// The offset and the length of a run of bytes.
pub(super) type Part = [u64; 2];

pub(super) struct Source<'a> {
    model: Data<'a>,
    /// `None` for a model in memory.
    path: Option<&'a Path>,
    /// By real path, or `None` for the model's own file.
    bytes_claimed: HashMap<Option<PathBuf>, u64>,
}

impl<'a> Source<'a> {
    pub(super) fn new(stream: impl Stream + 'a, path: Option<&'a Path>) -> io::Result<Self> {
        Ok(Source { model: Data::new(stream)?, path, bytes_claimed: HashMap::new() })
    }

    pub(super) fn decode(&mut self) -> Result<ModelProto> {
        let failure = |error: io::Error| match (error.kind(), self.path) {
            (ErrorKind::InvalidData | ErrorKind::UnexpectedEof, _) => corrupt(&error),
            (ErrorKind::Other, _) | (_, None) => malformed(error.to_string()),
            (_, Some(path)) => Error::io(path, error),
        };
        let beginning = self.model.beginning().map_err(failure)?;
        refuse_lfs_pointer("ONNX", &beginning)?;
        // A FlatBuffers file has its identifier there.
        if beginning.get(4..8) == Some(b"ORTM") {
            return Err(malformed(
                "it is in ONNX Runtime's own .ort format; use the .onnx file that it was made from",
            ));
        }
        let outline = outline::read(&mut self.model.stream, self.model.len).map_err(failure)?;
        decode(prost::bytes::Bytes::from(outline))
    }

    /// Checks that the model's own file has these parts, and lends it to `read`.
    pub(super) fn own<T>(
        &mut self,
        parts: &[Part],
        read: impl FnOnce(&mut dyn Stream) -> Result<T, String>,
    ) -> Result<T, String> {
        claim(self.bytes_claimed.entry(None).or_default(), parts, self.model.len)?;
        read(&mut self.model.stream)
    }

    /// The same for the `size` bytes that a tensor's `external_data` names.
    pub(super) fn external<T>(
        &mut self,
        entries: &[StringStringEntryProto],
        size: u64,
        read: impl FnOnce(&mut dyn Stream, Part) -> Result<T, String>,
    ) -> Result<T, String> {
        let value = |key| entries.iter().rfind(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key, default| {
            let parse = |text: &str| text.parse().map_err(|_| format!("its {key} is {text:?}"));
            value(key).map_or(Ok(default), parse)
        };
        let location = value("location").ok_or("its data lies in a file that it does not name")?;
        let in_file = |reason: String| format!("its data lies in {location:?}, but {reason}");
        let part = [number("offset", 0)?, number("length", size)?];
        let path = self.confined(Path::new(location)).map_err(in_file)?;
        let mut data =
            File::open(&path).and_then(Data::new).map_err(unreadable).map_err(in_file)?;
        let beginning = data.beginning().map_err(unreadable).map_err(in_file)?;
        if let Err(Error::Format { reason, .. }) = refuse_lfs_pointer("ONNX", &beginning) {
            return Err(in_file(reason));
        }
        let claimed = self.bytes_claimed.entry(Some(path)).or_default();
        claim(claimed, &[part], data.len).map_err(in_file)?;
        read(&mut data.stream, part)
    }

    /// The real path of a regular file that belongs to the model.
    fn confined(&self, location: &Path) -> Result<PathBuf, String> {
        let model = self.path.ok_or("a model in memory has no folder; load it by its path")?;
        let outside = || "that is outside the model's folder".to_owned();
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !location.components().all(descends) {
            return Err(outside());
        }
        let real = |path: &Path| fs::canonicalize(path).map_err(unreadable);
        let (folder, real_model) = (real(&model.with_file_name("."))?, real(model)?);
        let named = folder.join(location);
        let path = real(&named)?;
        let is_allowed = path.starts_with(&folder)
            // The model is a link too, and its data lies beside the real file.
            || path.parent() == real_model.parent()
            || hub_cache::leads_to_own_blob(&folder, &named, &path);
        if !is_allowed {
            return Err(outside());
        }
        // Opening a pipe would wait for ever.
        if path.is_file() { Ok(path) } else { Err("that is not a regular file".into()) }
    }
}

pub(super) fn unreadable(error: io::Error) -> String {
    format!("it cannot be read: {error}")
}

fn claim(claimed: &mut u64, parts: &[Part], file_len: u64) -> Result<(), String> {
    for &[offset, len] in parts {
        if offset.saturating_add(len) > file_len {
            return Err(format!("{len} bytes from {offset} on pass the file's end at {file_len}"));
        }
        *claimed = claimed.saturating_add(len);
    }
    match *claimed / MAX_READS_OF_A_FILE <= file_len {
        true => Ok(()),
        false => Err(format!("tensors claim that file more than {MAX_READS_OF_A_FILE} times over")),
    }
}
