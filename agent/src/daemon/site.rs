//! What all routes share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::StatusCode;
use cairn_profile::Event;
use cairn_profile::text::printable;
use prometheus::{IntCounter, Registry};
use tokio::sync::Semaphore;

use super::allowance::Allowance;
use super::engine::Engine;
use super::feed::Feed;
use super::heap_targets::HeapTargets;
use super::refusal::Refusal;
use crate::budget::Part;
use crate::config::{Config, EventChoice, Mode};
use crate::metrics;

const MAX_QUESTIONS: usize = 16;
const DEFAULT_PROFILE: Duration = Duration::from_secs(30);

pub struct Site {
    /// Set once the profiler has started.
    pub engine: OnceLock<Arc<dyn Engine>>,
    pub feed: Arc<Feed>,
    pub heap_targets: Arc<HeapTargets>,
    pub registry: Registry,
    pub events: Vec<Event>,
    max_duration: Duration,
    pub allowance: Allowance,
    pub profile_bytes: u64,
    pub profiles: Arc<Semaphore>,
    /// For the requests that wait for the engine, which could otherwise hold every connection.
    pub questions: Semaphore,
    pub left_out: IntCounter,
}

impl Site {
    pub fn new(config: &Config, feed: Arc<Feed>, registry: &Registry) -> prometheus::Result<Self> {
        let left_out = IntCounter::new(
            "cairn_http_profile_omitted_samples_total",
            "Samples for which a profile served over HTTP had no room.",
        )?;
        let max_profiles = config.http.max_concurrent_profiles.0 as usize;
        let allowance = Allowance::new(config.budget(Mode::Daemon).share(Part::Requests));
        Ok(Self {
            engine: OnceLock::new(),
            feed,
            heap_targets: Arc::default(),
            registry: registry.clone(),
            events: config.events(),
            max_duration: config.http.max_profile_duration.0,
            // The rest is for encoding it.
            profile_bytes: config.profile_bytes(Mode::Daemon).min(allowance.bytes / 4 * 3),
            allowance,
            profiles: Arc::new(Semaphore::new(max_profiles)),
            questions: Semaphore::new(MAX_QUESTIONS),
            left_out: metrics::register(registry, left_out)?,
        })
    }

    pub fn engine(&self) -> Result<Arc<dyn Engine>, Refusal> {
        let engine = self.engine.get().cloned();
        engine.ok_or_else(|| Refusal::unavailable("the profiler is starting"))
    }

    /// The sampled event that has this name, in any of its spellings.
    pub fn event(&self, name: &str) -> Result<&Event, Refusal> {
        if let Some(event) = self.events.iter().find(|event| event.short_name() == name) {
            return Ok(event);
        }
        let not_found = |why: String| Refusal(StatusCode::NOT_FOUND, printable(&why).into_owned());
        let name = name.parse::<EventChoice>().map_err(not_found)?.resolve(1).name();
        let event = self.events.iter().find(|event| event.name() == name);
        event.ok_or_else(|| not_found(format!("{name} is not being sampled; add it to `events`")))
    }

    /// As in Go's own handler, anything but a positive whole number means the default.
    pub fn duration(&self, seconds: Option<&String>) -> Result<Duration, Refusal> {
        match seconds.and_then(|seconds| seconds.parse().ok()) {
            None | Some(0) => Ok(DEFAULT_PROFILE.min(self.max_duration)),
            Some(seconds) if seconds <= self.max_duration.as_secs() => {
                Ok(Duration::from_secs(seconds))
            }
            Some(_) => {
                let max = self.max_duration.as_secs();
                let why = format!("seconds may be at most {max} (http.max_profile_duration)");
                Err(Refusal::bad_request(why))
            }
        }
    }
}
