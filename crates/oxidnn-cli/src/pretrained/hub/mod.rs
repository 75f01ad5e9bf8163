//! Files from the Hugging Face Hub, which are downloaded once and then kept.

mod settings;
mod transfer;

use super::absent::Absent;
use crate::files;
use anyhow::{Context, Error, Result, anyhow, ensure};
use iri_string::percent_encode::PercentEncodedForUri;
use std::io::{self, Write};
use std::{path::PathBuf, thread, time::Duration};
use transfer::{Client, Failure, MAX_FILE_SIZE};

const ATTEMPTS: u32 = 5;
/// Unless the hub names a wait. It doubles with each attempt.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The hub counts requests in windows of this length, so a longer wait is not a rate limit's.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// One model's files on the hub.
pub(super) struct Repository {
    id: String,
    cache: PathBuf,
    endpoint: String,
}

/// Whether this has the form `OWNER/NAME` by the hub's rules, which make it safe in a path or URL.
pub(super) fn is_id(text: &str) -> bool {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let is_name = |name: &str| {
        name.len() <= 96
            && name.starts_with(is_word)
            && name.ends_with(is_word)
            && name.chars().all(|letter| is_word(letter) || "-.".contains(letter))
    };
    text.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

impl Repository {
    /// Takes an id that passed [`is_id`]. It does not touch the network.
    pub(super) fn new(id: &str) -> Result<Self> {
        let cache = settings::cache()?.join("hub").join(id);
        Ok(Repository { id: id.to_owned(), cache, endpoint: settings::endpoint() })
    }

    pub(super) fn has_cached(&self, name: &str) -> bool {
        self.cache.join(name).is_file()
    }

    /// Decodes a file. A download is kept only if it decodes, so a bad one does not stick.
    pub(super) fn read<T>(&self, name: &str, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let path = self.cache.join(name);
        if self.has_cached(name) {
            return files::read(&path, decode).context("the cache is damaged; delete this file");
        }
        ensure!(
            !settings::is_offline(),
            "{} is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a download",
            path.display()
        );
        let bytes = self.download(name)?;
        let decoded = decode(&bytes).with_context(|| format!("the downloaded {name} is bad"))?;
        files::write(&path, &bytes)?;
        Ok(decoded)
    }

    fn download(&self, name: &str) -> Result<Vec<u8>> {
        let Repository { id, endpoint, .. } = self;
        let url = format!("{endpoint}/{id}/resolve/main/{}", PercentEncodedForUri::from_path(name));
        let client = Client::new(settings::token()?);
        let attempt = || {
            let transfer = client.request(&url)?;
            _ = writeln!(io::stderr(), "Downloading {name} of {id}");
            transfer.receive()
        };
        for earlier in 0..ATTEMPTS - 1 {
            let failure = match attempt() {
                Ok(bytes) => return Ok(bytes),
                Err(failure) => failure,
            };
            let wait = match failure {
                Failure::Status { retry_after: Some(wait), .. } => wait,
                _ => FIRST_WAIT * 2u32.pow(earlier),
            };
            if !failure.is_temporary() || wait > MAX_WAIT {
                return Err(self.explain(name, failure));
            }
            _ = writeln!(io::stderr(), "{name} did not arrive; trying again in {wait:.1?}");
            thread::sleep(wait);
        }
        attempt().map_err(|failure| self.explain(name, failure))
    }

    fn explain(&self, name: &str, failure: Failure) -> Error {
        let endpoint = &self.endpoint;
        match failure {
            // The hub also says 401 of a model that does not exist, to keep private ones secret.
            Failure::Status { status: status @ (401 | 403), .. } => anyhow!(
                "{endpoint} refused {name} (HTTP {status}); check the name of the model or folder, \
                 and for a private or gated model set HF_TOKEN to a token that may read it"
            ),
            Failure::Status { status: 404, .. } => Error::msg(Absent(format!(
                "there is no such folder, and {endpoint} has no {name} for it (HTTP 404)"
            ))),
            Failure::Status { status, retry_after } => {
                let when = retry_after.map_or("later".into(), |wait| format!("in {wait:.0?}"));
                anyhow!("{endpoint} could not deliver {name} (HTTP {status}); try again {when}")
            }
            Failure::TooLarge => anyhow!(
                "{name} is larger than the {} GiB that are downloaded; copy the model's files to a \
                 folder and use --model FOLDER",
                MAX_FILE_SIZE >> 30
            ),
            Failure::CutShort(error) => {
                anyhow!("the download of {name} was cut short ({error}); try again")
            }
            Failure::Damaged { expected, found } => anyhow!(
                "the download of {name} is damaged: its SHA-256 is {found}, but the hub says \
                 {expected}"
            ),
            Failure::Request(error @ (ureq::Error::Http(_) | ureq::Error::BadUri(_))) => {
                anyhow!("cannot ask for {name} ({error}); check HF_ENDPOINT and HF_TOKEN")
            }
            Failure::Request(error) => anyhow!(
                "cannot reach {endpoint} ({error}); without a network, copy the model's files to a \
                 folder and use --model FOLDER"
            ),
        }
    }
}
