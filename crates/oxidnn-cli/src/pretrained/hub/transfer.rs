//! One attempt to download a file: following redirects, and checking what arrives.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use iri_string::types::{UriReferenceStr, UriStr};
use ring::digest::{SHA256, digest};
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// For silence, not for the whole download: a slow line gets as long as it needs.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// A download is held in memory until it has proved sound. ResNet-152 takes an eighth of this.
pub(super) const MAX_FILE_SIZE: u64 = 2 << 30;
const MAX_REDIRECTS: usize = 10;

pub(super) enum Failure {
    /// No answer came.
    Request(ureq::Error),
    /// The answer is an HTTP status other than 200.
    Status {
        status: u16,
        retry_after: Option<Duration>,
    },
    TooLarge,
    CutShort(io::Error),
    /// The file's SHA-256 is not the one that the hub gave.
    Damaged {
        expected: String,
        found: String,
    },
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        Failure::Request(error)
    }
}

impl Failure {
    /// Whether another attempt may succeed. A machine without a network fails at once.
    pub(super) fn is_temporary(&self) -> bool {
        match self {
            Failure::Request(ureq::Error::Io(error)) => matches!(
                error.kind(),
                ErrorKind::UnexpectedEof
                    | ErrorKind::ConnectionReset
                    | ErrorKind::ConnectionAborted
                    | ErrorKind::BrokenPipe
            ),
            Failure::Request(_) | Failure::TooLarge => false,
            Failure::Status { status, .. } => matches!(status, 408 | 429 | 500 | 502..=504),
            Failure::CutShort(_) | Failure::Damaged { .. } => true,
        }
    }
}

pub(super) struct Client {
    agent: Agent,
    token: Option<String>,
}

/// A response whose body is the file.
pub(super) struct Transfer {
    body: Body,
    /// In hexadecimal. The hub gives one for each large file, and so for all weights.
    sha256: Option<String>,
}

impl Client {
    pub(super) fn new(token: Option<String>) -> Self {
        #[expect(deprecated, reason = "for its lack of post-quantum key exchange; see Cargo.toml")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("oxidnn/", env!("CARGO_PKG_VERSION")))
            // ureq would drop a redirect's headers, which hold the checksum, and would send the
            // token to another port.
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT))
            .timeout_per_write(Some(READ_TIMEOUT));
        Client { agent: config.build().new_agent(), token }
    }

    /// Asks for a URL on the hub, which redirects small files to itself and large ones to storage.
    pub(super) fn request(&self, url: &str) -> Result<Transfer, Failure> {
        let (hub, mut url, mut sha256) = (origin(url)?, url.to_owned(), None);
        for _ in 0..=MAX_REDIRECTS {
            let is_hub = origin(&url)? == hub;
            let mut request = self.agent.get(&url);
            if let Some(token) = self.token.as_ref().filter(|_| is_hub) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = request.call()?;
            // Only the hub's word counts: its storage has tags of the same form that are other hashes.
            let checksum = |name| header(&response, name).filter(|_| is_hub).and_then(sha256_in);
            sha256 = sha256.or_else(|| checksum("X-Linked-Etag"));
            match (response.status().as_u16(), header(&response, "Location")) {
                (200, _) => {
                    let sha256 = sha256.or_else(|| checksum("ETag"));
                    return Ok(Transfer { body: response.into_body(), sha256 });
                }
                (301..=303 | 307 | 308, Some(location)) => {
                    url = resolve(&url, location).ok_or(ureq::Error::RedirectFailed)?;
                }
                (status, _) => {
                    let retry_after = header(&response, "Retry-After").and_then(wait_in);
                    return Err(Failure::Status { status, retry_after });
                }
            }
        }
        Err(ureq::Error::TooManyRedirects.into())
    }
}

impl Transfer {
    /// Reads and checks the file, with a progress bar if standard error is a terminal.
    pub(super) fn receive(self) -> Result<Vec<u8>, Failure> {
        let length = self.body.content_length();
        if length > Some(MAX_FILE_SIZE) {
            return Err(Failure::TooLarge);
        }
        let style = "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
        let bar = length
            .map_or_else(ProgressBar::no_length, ProgressBar::new)
            .with_style(ProgressStyle::with_template(style).expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        let mut bytes = Vec::new();
        let mut reader = bar.wrap_read(self.body.into_reader()).take(MAX_FILE_SIZE + 1);
        if reader.read_to_end(&mut bytes).map_err(Failure::CutShort)? as u64 > MAX_FILE_SIZE {
            return Err(Failure::TooLarge);
        }
        match self.sha256.map(|expected| (expected, hex::encode(digest(&SHA256, &bytes)))) {
            Some((expected, found)) if expected != found => {
                Err(Failure::Damaged { expected, found })
            }
            _ => Ok(bytes),
        }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port of a URL.
fn origin(url: &str) -> Result<(String, String, u16), ureq::Error> {
    let parts = url.parse::<Uri>().ok().and_then(|uri| {
        let (scheme, host) = (uri.scheme_str()?.to_lowercase(), uri.host()?.to_lowercase());
        let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
        Some((scheme, host, port))
    });
    parts.ok_or_else(|| ureq::Error::BadUri("it has no scheme or no host".into()))
}

/// Where a redirect from `url` leads.
fn resolve(url: &str, location: &str) -> Option<String> {
    let base = UriStr::new(url).ok()?.to_absolute();
    Some(UriReferenceStr::new(location).ok()?.resolve_against(base).to_string())
}

/// The SHA-256 that an entity tag holds, if it is one.
fn sha256_in(tag: &str) -> Option<String> {
    let digits = tag.trim_start_matches("W/").trim_matches('"');
    hex::decode(digits).ok().filter(|bytes| bytes.len() == SHA256.output_len()).map(hex::encode)
}

/// `Retry-After` is a number of seconds or a date.
fn wait_in(value: &str) -> Option<Duration> {
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = httpdate::parse_http_date(value).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_a_scheme_a_host_and_a_port() {
        let is_hub = |url| origin(url).unwrap() == origin("https://hub.example/a").unwrap();
        assert!(is_hub("https://HUB.example:443/b"));
        for other in [
            "http://hub.example/a",
            "http://hub.example:443/a",
            "https://hub.example:444/a",
            "https://files.hub.example/a",
            "https://hub.example@other.example/a",
        ] {
            assert!(!is_hub(other), "{other}");
        }
    }
}
