//! Whether the servers in the configuration answer, and accept Cairn's credentials.

use futures_util::future::{join, join_all};

use super::finding::Finding;
use crate::config::{Config, Enabled, Endpoint};
use crate::output::discovery;
use crate::output::export::{self, Outcome};

pub async fn examine(config: &Config) -> Vec<Finding> {
    let destinations = join_all(config.servers().map(server));
    let (mut findings, cluster) = join(destinations, kubernetes(config)).await;
    findings.extend(cluster);
    findings
}

async fn server(endpoint: &Endpoint) -> Finding {
    let is_otlp = endpoint.protocol.is_some();
    let name = endpoint.name();
    let name = match is_otlp {
        true => format!("otlp {}", name.trim_start_matches("otlp/")),
        false => format!("pyroscope {name}"),
    };
    let Err(failure) = export::probe(endpoint).await else {
        return Finding::ok(&name, "reachable, and lets Cairn push");
    };
    let remedy = match failure.outcome {
        Outcome::Throttled => {
            return Finding::warning(&name, failure.detail, "raise the tenant's ingestion limit");
        }
        Outcome::FileError => "correct the entry's secret and certificate files, or their modes",
        Outcome::Unauthorized => "correct the entry's credentials or tenant",
        Outcome::ConnectionError if is_otlp => {
            "start the receiver, or correct the entry's url, protocol, proxy_url or tls"
        }
        Outcome::ConnectionError => {
            "start the server, or correct the entry's url, proxy_url or tls"
        }
        Outcome::Timeout => "open the way to the server, or raise the entry's timeout",
        Outcome::ServerError => "see the log of the server, or of its gateway",
        _ if is_otlp => "set url and protocol to those of a receiver of OTLP profiles",
        Outcome::Rejected | Outcome::Accepted => "set url to the base URL of a Pyroscope server",
    };
    Finding::failed(&name, failure.detail, remedy)
}

async fn kubernetes(config: &Config) -> Option<Finding> {
    let outcome = discovery::probe(&config.kubernetes).await.transpose()?;
    let outcome = outcome.map(|node| format!("may list the pods of node {node}"));
    let remedy =
        "let Cairn's service account list and watch pods, and open the way to the API server";
    let mut finding = Finding::of("kubernetes", outcome, remedy);
    if config.kubernetes.enabled == Enabled::Auto {
        finding.soften();
    }
    Some(finding)
}
