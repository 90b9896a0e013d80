//! Lists this node's pods, then watches them.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use cairn_profile::text::{printable, shortened};
use futures_util::TryStreamExt;
use kube::Client;
use kube::core::Request;
use kube::core::params::{ListParams, WatchParams};
use kube::core::watch::WatchEvent;
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use super::Shared;
use super::pod::{Metadata, Pod};

pub const PODS: &str = "/api/v1/pods";
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// The server ends a watch after this long. One that goes on much longer has lost its server.
const WATCH_SECONDS: u32 = 240;
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The server no longer has the changes since the version that was asked for.
const GONE: u16 = 410;
pub const SILENT: &str = "the API server did not answer in time";

#[derive(Deserialize)]
struct PodList {
    metadata: Metadata,
    items: Option<Vec<Pod>>,
}

pub struct Watch {
    client: Client,
    selector: String,
    shared: Arc<Shared>,
    /// Where the next watch begins. Without one, the pods are listed first.
    version: Option<String>,
    failing: bool,
}

impl Watch {
    pub fn new(client: Client, node: &str, shared: Arc<Shared>) -> Self {
        Self {
            client,
            selector: format!("spec.nodeName={node}"),
            shared,
            version: None,
            failing: false,
        }
    }

    pub async fn run(mut self) {
        let mut pause = MIN_PAUSE;
        loop {
            let began = Instant::now();
            if let Err(error) = self.follow().await {
                self.fail(&error);
            }
            if began.elapsed() > MAX_PAUSE {
                pause = MIN_PAUSE;
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    async fn follow(&mut self) -> anyhow::Result<()> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => timeout(LIST_TIMEOUT, self.list())
                .await
                .unwrap_or_else(|_| bail!(SILENT))
                .context("cannot list pods")?,
        };
        let longest = Duration::from_secs(WATCH_SECONDS.into()) + LIST_TIMEOUT;
        timeout(longest, self.watch(&version))
            .await
            .unwrap_or_else(|_| bail!(SILENT))
            .context("cannot watch pods")
    }

    async fn list(&mut self) -> anyhow::Result<String> {
        // Any version will do, which lets the server answer from its cache.
        let parameters = ListParams::default().fields(&self.selector).match_any();
        let request = Request::new(PODS).list(&parameters)?;
        let PodList { metadata, items } = self.client.request(request).await?;
        self.shared.change_pods(|pods| pods.replace(items.unwrap_or_default(), Instant::now()));
        Ok(self.version.insert(metadata.resource_version).clone())
    }

    async fn watch(&mut self, version: &str) -> anyhow::Result<()> {
        let parameters = WatchParams::default().fields(&self.selector).timeout(WATCH_SECONDS);
        let request = Request::new(PODS).watch(&parameters, version)?;
        let lines = self.client.request_stream(request).await.inspect_err(|error| {
            // A server that refuses may be refusing the version.
            if matches!(error, kube::Error::Api(_)) {
                self.version = None;
            }
        })?;
        self.shared.metrics.connected.set(1);
        if std::mem::take(&mut self.failing) {
            info!("watching pods again");
        }
        let mut lines = pin!(futures_util::AsyncBufReadExt::lines(lines));
        while let Some(line) = lines.try_next().await? {
            // Whatever is wrong with an event, watching from the same version would repeat it.
            self.version = None;
            let (pod, deleted) = match serde_json::from_str::<WatchEvent<Pod>>(&line)? {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (pod, None),
                WatchEvent::Deleted(pod) => (pod, Some(Instant::now())),
                WatchEvent::Bookmark(mark) => {
                    self.version = Some(mark.metadata.resource_version);
                    continue;
                }
                WatchEvent::Error(status) if status.code == GONE => break,
                WatchEvent::Error(status) => bail!("{}", status.message),
            };
            self.version = Some(pod.metadata.resource_version.clone());
            self.shared.change_pods(|pods| pods.update(pod, deleted));
        }
        Ok(())
    }

    fn fail(&mut self, error: &anyhow::Error) {
        self.shared.metrics.connected.set(0);
        self.shared.metrics.failures.inc();
        let cause = format!("{error}: {}", error.root_cause());
        let cause = printable(&shortened(&cause, 500)).into_owned();
        if std::mem::replace(&mut self.failing, true) {
            debug!("{cause}");
        } else {
            warn!("{cause}; until the API server answers, new pods go by their container IDs");
        }
    }
}
