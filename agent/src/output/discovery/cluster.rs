//! Reaches the Kubernetes API server.

use std::env;
use std::time::Duration;

use anyhow::{Context, anyhow};
use cairn_profile::text::shortened;
use kube::Client;
use kube::core::Request;
use kube::core::params::ListParams;
use tokio::time::timeout;

use super::watch::{PODS, SILENT};
use crate::config::{Enabled, Kubernetes};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// A client and the node's name, if pods are to be watched. Nothing is sent yet.
pub async fn connect(settings: &Kubernetes) -> anyhow::Result<Option<(Client, &str)>> {
    const NO_NODE: &str = "cannot watch pods without the node's name; \
        set kubernetes.node, or CAIRN_NODE_NAME from the pod's spec.nodeName";
    let node = settings.node.as_deref().context(NO_NODE);
    let client = |config| anyhow::Ok(Client::try_from(config)?);
    match settings.enabled {
        Enabled::True => {
            let node = node?;
            let client = async { client(kube::Config::infer().await?) }.await;
            let advice = "cannot set up a Kubernetes client; run in a pod, or set KUBECONFIG";
            Ok(Some((client.context(advice)?, node)))
        }
        Enabled::Auto if env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            let node = node?;
            let client = (kube::Config::incluster().map_err(Into::into).and_then(client)).map_err(
                |error| anyhow!("cannot watch pods: {error}; mount a service account's token"),
            )?;
            Ok(Some((client, node)))
        }
        Enabled::Auto | Enabled::False => Ok(None),
    }
}

/// Lists one of the node's pods, if pods are to be watched, and gives the node's name.
pub async fn probe(settings: &Kubernetes) -> anyhow::Result<Option<&str>> {
    let Some((client, node)) = connect(settings).await? else {
        return Ok(None);
    };
    let parameters = ListParams::default().fields(&format!("spec.nodeName={node}")).limit(1);
    let listing = client.request_text(Request::new(PODS).list(&parameters)?);
    let cause = match timeout(PROBE_TIMEOUT, listing).await {
        Ok(Ok(_)) => return Ok(Some(node)),
        Ok(Err(kube::Error::Api(status))) => format!("the API server answered {}", status.code),
        Ok(Err(error)) => anyhow::Error::from(error).root_cause().to_string(),
        Err(_) => SILENT.to_owned(),
    };
    Err(anyhow!("cannot list pods: {}", shortened(&cause, 500)))
}
