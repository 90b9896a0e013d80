//! Credentials and certificates. Their files are read for each request, so they can rotate.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity, Proxy, RequestBuilder};

use crate::config::{Endpoint, Secret};

const MAX_FILE_BYTES: u64 = 4 << 20;

pub enum Credentials {
    None,
    Basic(String, Secret),
    Bearer(Secret),
}

impl Credentials {
    pub fn read(endpoint: &Endpoint) -> anyhow::Result<Self> {
        if let Some(auth) = &endpoint.basic_auth
            && let Some(password) = secret(&auth.password, auth.password_file.as_deref())?
        {
            return Ok(Self::Basic(auth.username.clone(), password));
        }
        let file = endpoint.bearer_token_file.as_deref();
        Ok(secret(&endpoint.bearer_token, file)?.map_or(Self::None, Self::Bearer))
    }

    pub fn sign(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => request,
            Self::Basic(user, password) => request.basic_auth(user, Some(password.expose())),
            Self::Bearer(token) => request.bearer_auth(token.expose()),
        }
    }

    pub fn secret(&self) -> Option<&str> {
        match self {
            Self::None => None,
            Self::Basic(_, secret) | Self::Bearer(secret) => Some(secret.expose()),
        }
    }
}

fn secret(inline: &Option<Secret>, file: Option<&Path>) -> anyhow::Result<Option<Secret>> {
    match file {
        Some(path) => Secret::read(path).map(Some),
        None => Ok(inline.clone()),
    }
}

/// The contents of an endpoint's PEM files.
#[derive(PartialEq, Eq)]
pub struct Certificates {
    authorities: Option<Vec<u8>>,
    identity: Option<Vec<u8>>,
}

impl Certificates {
    pub fn read(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let tls = &endpoint.tls;
        Ok(Self {
            authorities: tls.ca_file.as_deref().map(read).transpose()?,
            identity: match (&tls.cert_file, &tls.key_file) {
                (Some(chain), Some(key)) => Some([read(chain)?, read(key)?].join(&b'\n')),
                _ => None,
            },
        })
    }

    pub fn client(&self, endpoint: &Endpoint) -> anyhow::Result<Client> {
        // This fails only when a provider is installed already.
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("cairn/", env!("CARGO_PKG_VERSION")))
            .timeout(endpoint.timeout())
            // A redirect would hand the tenant's headers to another host, or turn POST into GET.
            .redirect(Policy::none());
        builder =
            if endpoint.is_grpc() { builder.http2_prior_knowledge() } else { builder.http1_only() };
        if let Some(url) = &endpoint.proxy_url {
            builder = builder.proxy(Proxy::all(url.0.clone()).map_err(|e| e.without_url())?);
        } else if is_loopback(endpoint.url.0.host_str().unwrap_or_default()) {
            builder = builder.no_proxy();
        }
        let mut urls = endpoint.proxy_url.iter().chain([&endpoint.url]);
        if let Some(pem) = &self.authorities {
            let authorities = Certificate::from_pem_bundle(pem).unwrap_or_default();
            ensure!(!authorities.is_empty(), "ca_file holds no PEM certificate");
            builder = builder.tls_certs_only(authorities);
        } else if urls.all(|url| url.0.scheme() == "http") {
            // The system's authorities are otherwise required, and a small image has none.
            builder = builder.tls_certs_only([]);
        }
        if let Some(pem) = &self.identity {
            // The parser's error can quote a line of the key.
            let identity = Identity::from_pem(pem).map_err(|_| {
                anyhow!("cert_file and key_file must hold a PEM certificate and its plain key")
            })?;
            builder = builder.identity(identity);
        }
        builder.build().context("cannot set up TLS")
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}
