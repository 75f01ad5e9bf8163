//! Files from the Hugging Face Hub, which are downloaded once and then kept.

use crate::files;
use anyhow::{Context, Error, Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io::{self, Read, Write};
use std::{env, path::PathBuf, sync::Arc, time::Duration};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For silence, not for the whole download: a slow line gets as long as it needs.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// A download is held in memory until it has proved sound. ResNet-152 takes an eighth of this.
const MAX_FILE_SIZE: u64 = 2 << 30;

/// One model's files on the hub.
pub(super) struct Repository {
    id: String,
    cache: PathBuf,
    endpoint: String,
    agent: Agent,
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
        let cache = env::var_os("OXIDNN_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let cache = cache.or_else(|| Some(dirs::cache_dir()?.join("oxidnn")));
        let cache = cache.context("this user has no cache folder; set OXIDNN_CACHE")?;
        let endpoint = setting("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned());

        #[expect(deprecated, reason = "for its lack of post-quantum key exchange; see Cargo.toml")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("oxidnn/", env!("CARGO_PKG_VERSION")))
            // The hub redirects small files to itself, and large ones to hosts that must not see the token.
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT))
            .timeout_per_write(Some(READ_TIMEOUT));
        Ok(Repository {
            id: id.to_owned(),
            cache: cache.join("hub").join(id),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            agent: config.build().new_agent(),
        })
    }

    /// Decodes a file. A download is kept only if it decodes, so a bad one does not stick.
    pub(super) fn read<T>(&self, name: &str, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let path = self.cache.join(name);
        if path.is_file() {
            return files::read(&path, decode).context("the cache is damaged; delete this file");
        }
        let bytes = self.download(name)?;
        let decoded = decode(&bytes).with_context(|| format!("the downloaded {name} is bad"))?;
        files::write(&path, &bytes)?;
        Ok(decoded)
    }

    fn download(&self, name: &str) -> Result<Vec<u8>> {
        let Repository { id, endpoint, .. } = self;
        let mut request = self.agent.get(format!("{endpoint}/{id}/resolve/main/{name}"));
        if let Some(token) = setting("HF_TOKEN") {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let response = request.call().map_err(|error| self.explain(name, error))?;
        _ = writeln!(io::stderr(), "Downloading {name} of {id}");
        receive(response.into_body())
            .with_context(|| format!("the download of {name} was cut short; try again"))
    }

    fn explain(&self, name: &str, error: ureq::Error) -> Error {
        let endpoint = &self.endpoint;
        match error {
            // The hub also says 401 of a model that does not exist, to keep private ones secret.
            ureq::Error::StatusCode(status @ (401 | 403)) => anyhow!(
                "{endpoint} refused {name} (HTTP {status}); check the name of the model or folder, \
                 and for a private or gated model set HF_TOKEN to a token that may read it"
            ),
            ureq::Error::StatusCode(404) => {
                anyhow!("there is no such folder, and {endpoint} has no {name} for it (HTTP 404)")
            }
            ureq::Error::StatusCode(status) => {
                anyhow!("{endpoint} could not deliver {name} (HTTP {status}); try again later")
            }
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
                anyhow!("cannot ask for {name} ({error}); check HF_ENDPOINT and HF_TOKEN")
            }
            _ => anyhow!(
                "cannot reach {endpoint} ({error}); without a network, copy the model's files to a \
                 folder and use --model FOLDER"
            ),
        }
    }
}

/// Reads a response, with a progress bar if standard error is a terminal.
fn receive(body: Body) -> Result<Vec<u8>> {
    let style = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(ProgressStyle::with_template(style)?);
    let reader = body.into_with_config().limit(MAX_FILE_SIZE).reader();
    let mut bytes = Vec::new();
    bar.with_finish(ProgressFinish::AndClear).wrap_read(reader).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn setting(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}
