//! A stand-in for Pyroscope's pushes, OTLP over HTTP and queries, with its default limits and its status codes.
//!
//! It is stricter than Pyroscope in three ways. It takes only `application/proto` with a
//! `Content-Length`. It refuses what Pyroscope would accept but change in silence, such as a
//! stack of over 1,000 locations. And it remembers each refusal, for `Receiver::profile` to report.

pub mod otlp;
mod push;
mod query;
mod rules;
mod server;
mod store;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::Result;

use crate::profile::Profile;
pub use query::Querier;
pub use server::{Request, Response, Server};
use store::Store;

const FLUSH_MS: u64 = 500;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// Zero for any.
    pub port: u16,
    pub storage: Storage,
    pub has_tenants: bool,
    pub rate_limit: RateLimit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Storage {
    /// Answers at once.
    #[default]
    V1,
    /// Answers after its next flush.
    V2,
}

#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub bytes_per_second: usize,
    pub burst_bytes: usize,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self { bytes_per_second: 4 << 20, burst_bytes: 2 << 20 }
    }
}

/// How the receiver treats a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Behaviour {
    #[default]
    Accept,
    /// Answers with this status, and stores nothing.
    Fail(u16),
    /// Stores the profiles, and then answers with this status.
    StoreThenFail(u16),
    /// Reads the request, and never answers.
    Hang,
    /// Reads the request, and resets the connection.
    Reset,
}

/// A profile that was accepted.
#[derive(Clone, Debug)]
pub struct Stored {
    pub labels: Labels,
    pub profile: Profile,
    /// What it cost of the tenant's rate.
    pub charged_bytes: usize,
    /// How often it was sent.
    pub copies: u64,
    /// Tells a copy from another profile.
    digest: u64,
}

struct State {
    script: VecDeque<Behaviour>,
    behaviour: Behaviour,
    requests: usize,
    store: Store,
}

pub struct Receiver {
    server: Server,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub fn start() -> Result<Self> {
        Self::start_on(0)
    }

    pub fn start_on(port: u16) -> Result<Self> {
        Self::with(Setup { port, ..Setup::default() })
    }

    pub fn with(setup: Setup) -> Result<Self> {
        let (script, behaviour, requests) = Default::default();
        let state = State { script, behaviour, requests, store: Store::new(setup) };
        let (state, start) = (Arc::new(Mutex::new(state)), Instant::now());
        let shared = Arc::clone(&state);
        let server = Server::start_on(setup.port, move |request| {
            let response = lock(&shared).answer(request);
            if setup.storage == Storage::V2 && !request.path.starts_with(query::PATH) {
                let waited = start.elapsed().as_millis() as u64 % FLUSH_MS;
                thread::sleep(Duration::from_millis(FLUSH_MS - waited));
            }
            response
        })?;
        Ok(Self { server, state })
    }

    /// The base URL.
    pub fn url(&self) -> &str {
        &self.server.url
    }

    /// Applies from now on, wherever the script has run out.
    pub fn behave(&self, behaviour: Behaviour) {
        lock(&self.state).behaviour = behaviour;
    }

    /// Applies to the next requests, one each.
    pub fn script(&self, behaviours: impl IntoIterator<Item = Behaviour>) {
        lock(&self.state).script.extend(behaviours);
    }

    /// From now on, the profiles of this one service fail with this status.
    pub fn refuse_service(&self, name: &str, status: u16) {
        lock(&self.state).store.unwelcome_service = Some((name.to_owned(), status));
    }

    pub fn requests(&self) -> usize {
        lock(&self.state).requests
    }

    /// What is stored. It is an error if the client has broken the contract.
    pub fn stored(&self) -> Result<Vec<Stored>> {
        Ok(lock(&self.state).store.profiles()?.map(|it| it.clone()).collect())
    }

    /// All stored samples, each with the labels of its series.
    pub fn profile(&self) -> Result<Profile> {
        Ok(take_samples(self.stored()?.iter_mut()))
    }

    /// Like `profile`, but the receiver forgets these samples, so that a long test's memory stays
    /// small. It still knows their profiles if they are sent again.
    pub fn take_profile(&self) -> Result<Profile> {
        Ok(take_samples(lock(&self.state).store.profiles()?))
    }

    pub fn service(&self, name: &str) -> Result<Profile> {
        Ok(self.profile()?.only(|sample| sample.label("service_name") == name))
    }
}

fn take_samples<'a>(profiles: impl Iterator<Item = &'a mut Stored>) -> Profile {
    let mut merged = Profile::default();
    for stored in profiles {
        for mut sample in mem::take(&mut stored.profile.samples) {
            sample.labels.extend(stored.labels.clone());
            merged.samples.push(sample);
        }
    }
    merged
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn answer(&mut self, request: &Request) -> Response {
        self.requests += 1;
        match self.script.pop_front().unwrap_or(self.behaviour) {
            Behaviour::Accept => self.store.answer(request),
            Behaviour::Fail(status) => rules::Refusal::new(status, "scripted").response(),
            Behaviour::StoreThenFail(status) => {
                self.store.answer(request);
                rules::Refusal::new(status, "scripted").response()
            }
            Behaviour::Hang => Response::Hang,
            Behaviour::Reset => Response::Reset,
        }
    }
}
