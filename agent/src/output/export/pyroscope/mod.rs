//! Pushes profiles to a Pyroscope server, one in each request.

mod access;
mod answer;
pub mod messages;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use prost::Message;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Client, Url};

use super::outcome::{Failure, Outcome};
use super::request::Request;
use super::sender::{Sent, Sink};
use crate::config::{Endpoint, TENANT_HEADER};
use access::{Certificates, Credentials};
use answer::Answer;
use messages::{LabelPair, PushRequest, RawProfileSeries, RawSample};

const PUSH_PATH: &str = "/push.v1.PusherService/Push";

/// Half of what the server allows a tenant by default, before compression.
const BYTES_PER_SECOND: f64 = (2 << 20) as f64;

pub struct Pyroscope {
    endpoint: Endpoint,
    url: Url,
    /// With the certificates from which it was built.
    client: Mutex<(Certificates, Client)>,
}

struct Push {
    client: Client,
    request: reqwest::Request,
    secrets: Vec<String>,
}

impl Pyroscope {
    /// Checks the endpoint's files, but not the server, which may come up later.
    pub fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let client = Credentials::read(endpoint)
            .and_then(|_| Certificates::read(endpoint))
            .and_then(|files| files.client(endpoint).map(|client| (files, client)))
            .with_context(|| format!("cannot push to {}", endpoint.name()))?;
        let mut url = endpoint.url.0.clone();
        let base = url.path().trim_end_matches('/').trim_end_matches(PUSH_PATH);
        url.set_path(&format!("{base}{PUSH_PATH}"));
        Ok(Self { endpoint: endpoint.clone(), url, client: Mutex::new(client) })
    }

    fn current_client(&self) -> anyhow::Result<Client> {
        let certificates = Certificates::read(&self.endpoint)?;
        let mut current = self.client.lock();
        if current.0 != certificates {
            let client = certificates.client(&self.endpoint)?;
            *current = (certificates, client);
        }
        Ok(current.1.clone())
    }

    /// Blocks, to read files.
    fn prepare(&self, body: Vec<u8>) -> anyhow::Result<Push> {
        let credentials = Credentials::read(&self.endpoint)?;
        let client = self.current_client()?;
        let mut request = credentials
            .sign(client.post(self.url.clone()))
            .header(CONTENT_TYPE, "application/proto")
            .header("connect-protocol-version", "1")
            .header(CONTENT_LENGTH, body.len())
            .body(body);
        if let Some(tenant) = &self.endpoint.tenant {
            request = request.header(TENANT_HEADER, &tenant.0);
        }
        for (name, value) in &self.endpoint.headers {
            request = request.header(&name.0, value.expose());
        }
        let request = request.build().map_err(reqwest::Error::without_url)?;
        Ok(Push { secrets: self.secrets(&credentials, &request), client, request })
    }

    /// Longest first, since one may contain another.
    fn secrets(&self, credentials: &Credentials, request: &reqwest::Request) -> Vec<String> {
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

impl Push {
    async fn send(self) -> Result<Answer, Failure> {
        let response = self.client.execute(self.request).await.map_err(answer::unanswered)?;
        Ok(Answer::read(response, self.secrets).await)
    }
}

/// Pushes no profile at all. Pyroscope objects to that only once it has let the client in.
pub async fn probe(endpoint: &Endpoint) -> Sent {
    let push = Pyroscope::new(endpoint).and_then(|server| server.prepare(Vec::new()));
    let push = push.map_err(|error| Outcome::FileError.because(format!("{error:#}")))?;
    let answer = push.send().await?;
    if answer.misses_profiles() { Ok(()) } else { answer.judge() }
}

impl Sink for Pyroscope {
    const WIDTH: usize = 8;

    async fn send(self: Arc<Self>, request: Arc<Request>) -> Sent {
        let push = tokio::task::spawn_blocking(move || self.prepare(body(&request)))
            .await
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| Outcome::FileError.because(format!("{error:#}")))?;
        push.send().await?.judge()
    }

    fn spacing(request: &Request) -> Duration {
        Duration::from_secs_f64(request.uncompressed_bytes as f64 / BYTES_PER_SECOND)
    }
}

fn body(request: &Request) -> Vec<u8> {
    let profile_name = request.event.profile_name();
    let labels = [("__name__", profile_name.as_str())].into_iter();
    let labels = labels
        .chain(request.labels.pairs())
        .map(|(k, v)| LabelPair { name: k.to_owned(), value: v.to_owned() });
    let series = vec![RawProfileSeries {
        labels: labels.collect(),
        samples: vec![RawSample { raw_profile: request.gzip.to_vec() }],
    }];
    PushRequest { series }.encode_to_vec()
}
