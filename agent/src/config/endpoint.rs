//! A server, and how to reach it. No error or `Debug` text here shows a secret.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::ValueEnum;
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde::Deserialize;

use super::values::{self, Consistent, GIB, HOUR_MS, KIB, MIB, Size, Span, deserialize_parsed};

pub const TENANT_HEADER: &str = "x-scope-orgid";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub url: HttpUrl,
    name: Option<String>,
    pub tenant: Option<Tenant>,
    pub basic_auth: Option<BasicAuth>,
    pub bearer_token: Option<Secret>,
    pub bearer_token_file: Option<PathBuf>,
    #[serde(default)]
    pub headers: BTreeMap<Header, Secret>,
    #[serde(default)]
    pub tls: Tls,
    pub proxy_url: Option<HttpUrl>,
    pub(super) timeout: Option<Span<10, HOUR_MS>>,
    min_backoff: Option<Span<1, HOUR_MS>>,
    max_backoff: Option<Span<1, HOUR_MS>>,
    queue_size: Option<Size<KIB, { 64 * GIB }>>,
    /// Every entry of `otlp` has one, and no entry of `pyroscope`.
    pub protocol: Option<Protocol>,
    pub compression: Option<Compression>,
    /// Whether the protocol's own path is not to be added to the URL.
    #[serde(skip)]
    pub has_whole_path: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Protocol {
    #[value(name = "http/protobuf", alias = "http")]
    Http,
    Grpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Compression {
    Gzip,
    None,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys and values")]
pub struct BasicAuth {
    pub username: String,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys and values")]
pub struct Tls {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

/// How a destination retries after a failure, and how much it queues meanwhile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryPolicy {
    pub min_backoff: Duration,
    pub max_backoff: Duration,
    /// `None` for its share of the memory budget.
    pub queue_bytes: Option<u64>,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            min_backoff: Duration::from_millis(500),
            max_backoff: Duration::from_secs(30),
            queue_bytes: None,
        }
    }
}

impl Endpoint {
    pub fn at(url: HttpUrl) -> Self {
        Self {
            url,
            name: None,
            tenant: None,
            basic_auth: None,
            bearer_token: None,
            bearer_token_file: None,
            headers: BTreeMap::new(),
            tls: Tls::default(),
            proxy_url: None,
            timeout: None,
            min_backoff: None,
            max_backoff: None,
            queue_size: None,
            protocol: None,
            compression: None,
            has_whole_path: false,
        }
    }

    /// What logs and the `destination` label call it.
    pub fn name(&self) -> String {
        // One server may take both kinds of request.
        let kind = if self.protocol.is_some() { "otlp/" } else { "" };
        self.name.clone().unwrap_or_else(|| format!("{kind}{}", self.url.address()))
    }

    pub fn is_grpc(&self) -> bool {
        self.protocol == Some(Protocol::Grpc)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(10), |span| span.0)
    }

    /// If only one backoff is set, the other's default is adjusted so that the minimum is not above
    /// the maximum.
    pub fn retry_policy(&self) -> RetryPolicy {
        let default = RetryPolicy::default();
        let max = self.max_backoff.map(|span| span.0);
        let default_min = default.min_backoff.min(max.unwrap_or(Duration::MAX));
        let min_backoff = self.min_backoff.map_or(default_min, |span| span.0);
        RetryPolicy {
            min_backoff,
            max_backoff: max.unwrap_or(default.max_backoff.max(min_backoff)),
            queue_bytes: self.queue_size.map(|size| size.0),
        }
    }
}

impl Consistent for Endpoint {
    fn check(&self) -> Result<(), String> {
        let credentials = [
            self.basic_auth.is_some(),
            self.bearer_token.is_some(),
            self.bearer_token_file.is_some(),
            self.url.has_credentials(),
            self.headers.keys().any(|name| name.0 == AUTHORIZATION.as_str()),
        ];
        let one_password =
            |auth: &BasicAuth| auth.password.is_some() != auth.password_file.is_some();
        let retry_policy = self.retry_policy();
        let expected = if credentials.into_iter().filter(|&given| given).count() > 1 {
            "only one of basic_auth, bearer_token, bearer_token_file, an Authorization header \
             and credentials in the URL"
        } else if !self.basic_auth.as_ref().is_none_or(one_password) {
            "either password or password_file in basic_auth"
        } else if self.tenant.is_some() && self.headers.keys().any(|name| name.0 == TENANT_HEADER) {
            "either tenant or an X-Scope-OrgID header, since both set that header"
        } else if self.tls.cert_file.is_some() != self.tls.key_file.is_some() {
            "both cert_file and key_file in tls, or neither"
        } else if self.tls != Tls::default() && self.url.0.scheme() != "https" {
            "an https:// URL, since tls is set"
        } else if retry_policy.min_backoff > retry_policy.max_backoff {
            "min_backoff to be no longer than max_backoff"
        } else if self.name().is_empty() {
            "a name that is not empty"
        } else {
            return Ok(());
        };
        Err(format!("expected {expected}"))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct HttpUrl(pub Url);

impl HttpUrl {
    /// The host and port, which hold no secret.
    pub fn address(&self) -> String {
        let host = self.0.host_str().unwrap_or_default();
        format!("{host}:{}", self.0.port_or_known_default().unwrap_or(0))
    }

    fn has_credentials(&self) -> bool {
        !self.0.username().is_empty() || self.0.password().is_some()
    }
}

impl FromStr for HttpUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = "expected a URL that starts with http:// or https://";
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            Err(error) if text.contains("://") => Err(format!("{expected} ({error})")),
            _ => Err(expected.to_owned()),
        }
    }
}

impl fmt::Debug for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.0.scheme(), self.address())
    }
}

/// Text that can stand in a header, and nowhere else.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MIB).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let secret = String::from_utf8_lossy(&bytes).parse();
        secret.map_err(|expected| anyhow!("{}: {expected}", path.display()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for Secret {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || HeaderValue::from_str(text).is_err() {
            return Err("expected one line of text".to_owned());
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant(pub String);

impl FromStr for Tenant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "!-_.*'()".contains(c);
        if matches!(text, "" | "." | "..") || text.len() > 150 || !text.chars().all(allowed) {
            return Err(format!(
                "expected up to 150 letters, digits and !-_.*'() characters, not {text:?}"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

/// A header's name, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Header(pub String);

impl FromStr for Header {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = HeaderName::from_str(text).map_err(|_| "expected the name of a header")?;
        match name.as_str() {
            "content-type" | "content-length" | "content-encoding" | "transfer-encoding" => {
                Err(format!("expected any header but {name}, which Cairn sets"))
            }
            name => Ok(Self(name.to_owned())),
        }
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        values::choice(text)
    }
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        values::choice(text)
    }
}

deserialize_parsed!(Compression);
deserialize_parsed!(Protocol);
deserialize_parsed!(HttpUrl);
deserialize_parsed!(Secret);
deserialize_parsed!(Tenant);
deserialize_parsed!(Header);
