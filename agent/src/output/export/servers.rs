//! The destinations of one protocol, which a reload may change.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::task::JoinSet;
use tracing::info;

use super::destination::{Destination, Provisions};
use super::sender::Sink;
use crate::config::Endpoint;

pub trait Server: Sink + Sized {
    /// Checks the endpoint's files, but not the server, which may come up later.
    fn new(endpoint: &Endpoint) -> anyhow::Result<Self>;
}

/// By name.
pub struct Servers<S: Sink>(BTreeMap<String, (Endpoint, Destination<S>)>);

/// A change that can no longer fail.
pub struct Change<S> {
    removed: Vec<String>,
    added_or_changed: Vec<(Endpoint, S)>,
}

impl<S> Change<S> {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added_or_changed.is_empty()
    }
}

impl<S: Server> Servers<S> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn destinations(&self) -> impl Iterator<Item = &Destination<S>> {
        self.0.values().map(|(_, destination)| destination)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn plan(&self, endpoints: &[Endpoint]) -> anyhow::Result<Change<S>> {
        let mut change =
            Change { removed: self.0.keys().cloned().collect(), added_or_changed: Vec::new() };
        for endpoint in endpoints {
            let name = endpoint.name();
            change.removed.retain(|other| *other != name);
            if self.0.get(&name).is_none_or(|(old, _)| old != endpoint) {
                change.added_or_changed.push((endpoint.clone(), S::new(endpoint)?));
            }
        }
        Ok(change)
    }

    /// Each server that the change removes has `grace` to empty its queue.
    pub fn remove(
        &mut self,
        change: &Change<S>,
        provisions: &Provisions,
        grace: Duration,
        leaving: &mut JoinSet<()>,
    ) {
        for name in &change.removed {
            if let Some((_, destination)) = self.0.remove(name) {
                info!(destination = name, "no longer pushing profiles");
                destination.account.close();
                provisions.metrics.forget(name);
                leaving.spawn(destination.close(grace));
            }
        }
    }

    /// A server that keeps its name keeps its queue.
    pub fn add(&mut self, change: Change<S>, provisions: &Provisions) {
        for (endpoint, server) in change.added_or_changed {
            let (name, retry_policy) = (endpoint.name(), endpoint.retry_policy());
            info!(destination = name, "pushing profiles");
            let destination = match self.0.remove(&name) {
                Some((_, destination)) => {
                    destination.redirect(server, retry_policy);
                    destination
                }
                None => Destination::start(&name, server, retry_policy, provisions),
            };
            self.0.insert(name, (endpoint, destination));
        }
    }

    pub fn close(self, grace: Duration, leaving: &mut JoinSet<()>) {
        for (_, destination) in self.0.into_values() {
            leaving.spawn(destination.close(grace));
        }
    }
}
