//! A stand-in for Pyroscope's push endpoint, with its default limits and its status codes.
//!
//! It is stricter than Pyroscope in three ways. It takes only `application/proto` with a
//! `Content-Length`. It refuses what Pyroscope would accept but change in silence, such as a
//! stack of over 1,000 locations. And it remembers each refusal, for `Receiver::profile` to report.

mod push;
mod rules;
mod server;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};

use crate::profile::Profile;
pub use server::{Request, Response, Server};

pub type Labels = BTreeMap<String, String>;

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
    raw: Vec<u8>,
}

#[derive(Default)]
struct State {
    script: VecDeque<Behaviour>,
    behaviour: Behaviour,
    requests: usize,
    limiter: rules::Limiter,
    /// One profile for each label set and `time_nanos`, as after compaction.
    stored: BTreeMap<(Labels, i64), Stored>,
    faults: Vec<String>,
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
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        let server = Server::start_on(port, move |request| lock(&shared).answer(request))?;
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

    pub fn requests(&self) -> usize {
        lock(&self.state).requests
    }

    /// What is stored. It is an error if the client has broken the contract.
    pub fn stored(&self) -> Result<Vec<Stored>> {
        let state = lock(&self.state);
        ensure!(state.faults.is_empty(), "bad pushes: {:#?}", state.faults);
        Ok(state.stored.values().cloned().collect())
    }

    /// All stored samples, each with the labels of its series.
    pub fn profile(&self) -> Result<Profile> {
        let mut merged = Profile::default();
        for stored in self.stored()? {
            for mut sample in stored.profile.samples {
                sample.labels.extend(stored.labels.clone());
                merged.samples.push(sample);
            }
        }
        Ok(merged)
    }

    pub fn service(&self, name: &str) -> Result<Profile> {
        Ok(self.profile()?.only(|sample| sample.label("service_name") == name))
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn answer(&mut self, request: &Request) -> Response {
        self.requests += 1;
        match self.script.pop_front().unwrap_or(self.behaviour) {
            Behaviour::Accept => self.ingest(request),
            Behaviour::Fail(status) => rules::Refusal::new(status, "scripted").response(),
            Behaviour::StoreThenFail(status) => {
                self.ingest(request);
                rules::Refusal::new(status, "scripted").response()
            }
            Behaviour::Hang => Response::Hang,
            Behaviour::Reset => Response::Reset,
        }
    }

    /// Profiles succeed one by one, and the first refusal sets the status.
    fn ingest(&mut self, request: &Request) -> Response {
        let mut refusals = Vec::new();
        match rules::unpack(request) {
            Err(refusal) => refusals.push(refusal),
            Ok(profiles) => {
                for pushed in profiles {
                    match rules::admit(pushed, &mut self.limiter) {
                        Ok(stored) => self.store(stored),
                        Err(refusal) => refusals.push(refusal),
                    }
                }
            }
        }
        let faults = refusals.iter().filter(|refusal| refusal.is_final);
        self.faults.extend(faults.map(|refusal| refusal.message.clone()));
        refusals.first().map_or_else(
            || Response::Answer {
                status: 200,
                content_type: "application/proto",
                body: Vec::new(),
            },
            rules::Refusal::response,
        )
    }

    fn store(&mut self, stored: Stored) {
        let key = (stored.labels.clone(), stored.profile.time_nanos);
        if self.stored.get(&key).is_some_and(|old| old.raw != stored.raw) {
            self.faults.push(format!("two different profiles share {key:?}"));
        }
        self.stored.insert(key, stored);
    }
}
