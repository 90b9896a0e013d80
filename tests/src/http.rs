//! A client for the servers that the tests start on loopback.

use anyhow::{Result, ensure};
use reqwest::blocking::{Client, Response};

use crate::pace::patience;

#[expect(deprecated, reason = "ring has no post-quantum ciphers, and the tests use no TLS")]
pub fn client() -> Result<Client> {
    // reqwest wants a provider even for plain HTTP. This fails only if one is installed already.
    rustls::crypto::ring::default_provider().install_default().ok();
    let builder = Client::builder().no_proxy().tls_certs_only([]);
    Ok(builder.timeout(patience()).build()?)
}

/// Any status is a result.
pub fn request(url: &str) -> Result<Response> {
    Ok(client()?.get(url).send()?)
}

/// Requires status 200.
pub fn get(url: &str) -> Result<Response> {
    let response = request(url)?;
    let status = response.status();
    ensure!(status == 200, "{url} gave {status}: {}", response.text()?);
    Ok(response)
}
