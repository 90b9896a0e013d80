//! Requests to one endpoint, with its credentials, whatever the protocol above them.

mod access;
mod answer;

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH};
use reqwest::{Request, Url};

use super::outcome::{Failure, Outcome};
use crate::config::{Endpoint, TENANT_HEADER};
use access::{Certificates, Credentials};
pub use answer::Answer;

pub type Headers = Vec<(&'static str, &'static str)>;

pub struct Client {
    pub endpoint: Endpoint,
    url: Url,
    /// With the certificates from which it was built.
    inner: Mutex<(Certificates, reqwest::Client)>,
}

impl Client {
    /// `path` follows that of the endpoint's URL, unless that ends in it already.
    pub fn new(endpoint: &Endpoint, path: &str) -> anyhow::Result<Arc<Self>> {
        let inner = Credentials::read(endpoint)
            .and_then(|_| Certificates::read(endpoint))
            .and_then(|files| files.client(endpoint).map(|client| (files, client)))
            .with_context(|| format!("cannot push to {}", endpoint.name()))?;
        let mut url = endpoint.url.0.clone();
        if !endpoint.has_whole_path {
            let base = url.path().trim_end_matches('/').trim_end_matches(path);
            url.set_path(&format!("{base}{path}"));
        }
        Ok(Arc::new(Self { endpoint: endpoint.clone(), url, inner: Mutex::new(inner) }))
    }

    /// `body` runs on a thread that may block.
    pub async fn post(
        self: &Arc<Self>,
        headers: Headers,
        body: impl FnOnce() -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> Result<Answer, Failure> {
        let this = Arc::clone(self);
        let (client, request, secrets) =
            tokio::task::spawn_blocking(move || this.prepare(headers, body()?))
                .await
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(Failure::of_files)?;
        let response = client.execute(request).await.map_err(|error| match error.is_timeout() {
            true => Outcome::Timeout.because("the server did not answer in time"),
            false => Failure::of_connection(error.without_url().into()),
        })?;
        Ok(Answer::read(response, secrets).await)
    }

    fn current(&self) -> anyhow::Result<reqwest::Client> {
        let certificates = Certificates::read(&self.endpoint)?;
        let mut current = self.inner.lock();
        if current.0 != certificates {
            let client = certificates.client(&self.endpoint)?;
            *current = (certificates, client);
        }
        Ok(current.1.clone())
    }

    /// Blocks, to read files.
    fn prepare(
        &self,
        headers: Headers,
        body: Vec<u8>,
    ) -> anyhow::Result<(reqwest::Client, Request, Vec<String>)> {
        let credentials = Credentials::read(&self.endpoint)?;
        let client = self.current()?;
        let mut request = credentials.sign(client.post(self.url.clone()));
        let tenant = self.endpoint.tenant.iter().map(|tenant| (TENANT_HEADER, &*tenant.0));
        let chosen = self.endpoint.headers.iter().map(|(name, value)| (&*name.0, value.expose()));
        for (name, value) in tenant.chain(chosen).chain(headers.iter().copied()) {
            request = request.header(name, value);
        }
        let request = request.header(CONTENT_LENGTH, body.len()).body(body);
        let request = request.build().map_err(reqwest::Error::without_url)?;
        let secrets = self.secrets(&credentials, &request);
        Ok((client, request, secrets))
    }

    /// Longest first, since one may contain another.
    fn secrets(&self, credentials: &Credentials, request: &Request) -> Vec<String> {
        let authorization = request.headers().get(AUTHORIZATION);
        let token = authorization.and_then(|value| value.to_str().ok()?.rsplit(' ').next());
        let headers = self.endpoint.headers.values().map(|value| value.expose());
        let others = [credentials.secret(), token, self.url.password(), self.url.query()];
        let secrets = headers.chain(others.into_iter().flatten());
        let mut secrets = Vec::from_iter(secrets.filter(|s| !s.is_empty()).map(str::to_owned));
        secrets.sort_unstable_by_key(|secret| Reverse(secret.len()));
        secrets
    }
}
