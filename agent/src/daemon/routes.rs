//! What the daemon answers over HTTP.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{self, Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use cairn_profile::encode::pprof;
use cairn_profile::text::printable;
use cairn_profile::units::Pid;
use cairn_profile::{Event, Merger};
use prometheus::{IntCounter, Registry};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::engine::Engine;
use super::feed::Feed;
use super::refusal::Refusal;
use super::{host, page, token};
use crate::config::{Config, EventChoice, Mode};
use crate::metrics;
use crate::profiler::Mapping;

const DEFAULT_PROFILE: Duration = Duration::from_secs(30);
/// How long a profile waits for its last samples to be named.
const PROFILE_GRACE: Duration = Duration::from_secs(60);

pub struct Site {
    /// Set once the profiler has started.
    pub engine: OnceLock<Arc<dyn Engine>>,
    pub feed: Arc<Feed>,
    registry: Registry,
    pub events: Vec<Event>,
    max_duration: Duration,
    pub profile_bytes: u64,
    profiles: Arc<Semaphore>,
    pub left_out: IntCounter,
}

type Parameters = Query<HashMap<String, String>>;

impl Site {
    pub fn new(config: &Config, feed: Arc<Feed>, registry: &Registry) -> prometheus::Result<Self> {
        let left_out = IntCounter::new(
            "cairn_http_profile_omitted_samples_total",
            "Samples for which a profile served over HTTP had no room.",
        )?;
        let max_profiles = config.http.max_concurrent_profiles.0 as usize;
        Ok(Self {
            engine: OnceLock::new(),
            feed,
            registry: registry.clone(),
            events: config.events(),
            max_duration: config.http.max_profile_duration.0,
            profile_bytes: config.profile_bytes(Mode::Daemon),
            profiles: Arc::new(Semaphore::new(max_profiles)),
            left_out: metrics::register(registry, left_out)?,
        })
    }

    /// The routes that show no function names.
    pub fn probes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .with_state(self)
    }

    pub fn router(self: Arc<Self>, address: SocketAddr, token_file: Option<&Path>) -> Router {
        let mut private = Router::new()
            .route("/debug/pprof", get(profiles))
            .route("/debug/pprof/", get(profiles))
            .route("/debug/pprof/{event}", get(profile))
            .route("/debug/maps", get(maps))
            .with_state(self.clone())
            .merge(page::router(self.clone()));
        if let Some(file) = token_file {
            private = private.route_layer(from_fn_with_state(Arc::from(file), token::require));
        } else if address.ip().to_canonical().is_loopback() {
            // A browser gives a token only to the name that it got it for, so a token is enough.
            private = private.route_layer(from_fn(host::require_local));
        }
        private.merge(self.probes())
    }

    fn engine(&self) -> Result<Arc<dyn Engine>, Refusal> {
        let engine = self.engine.get().cloned();
        engine.ok_or_else(|| Refusal::unavailable("the profiler is starting"))
    }

    /// The sampled event that has this name, in any of its spellings.
    pub fn event(&self, name: &str) -> Result<&Event, Refusal> {
        let not_found = |why: String| Refusal(StatusCode::NOT_FOUND, printable(&why).into_owned());
        let name = name.parse::<EventChoice>().map_err(not_found)?.resolve(1).name();
        let event = self.events.iter().find(|event| event.name() == name);
        event.ok_or_else(|| not_found(format!("{name} is not being sampled; add it to `events`")))
    }

    /// As in Go's own handler, anything but a positive whole number means the default.
    fn duration(&self, seconds: Option<&String>) -> Result<Duration, Refusal> {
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

async fn scrape(State(site): State<Arc<Site>>) -> Result<Response, Refusal> {
    let text = metrics::render(&site.registry)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

async fn readiness(State(site): State<Arc<Site>>) -> Result<&'static str, Refusal> {
    match site.engine()?.is_sampling() {
        true => Ok("ok\n"),
        false => Err(Refusal::unavailable("not every CPU is being sampled")),
    }
}

async fn profiles(State(site): State<Arc<Site>>) -> String {
    let line =
        |event: &Event| format!("/debug/pprof/{}?seconds=30\t{}\n", event.name(), event.title());
    site.events.iter().map(line).collect()
}

async fn profile(
    State(site): State<Arc<Site>>,
    extract::Path(name): extract::Path<String>,
    Query(parameters): Parameters,
) -> Result<Response, Refusal> {
    let event = site.event(match name.as_str() {
        "profile" => parameters.get("event").map_or("cpu", String::as_str),
        name => name,
    })?;
    let duration = site.duration(parameters.get("seconds"))?;
    let engine = site.engine()?;
    let turn = site.profiles.clone().try_acquire_owned().map_err(|_| {
        let why = "too many profiles are being taken (http.max_concurrent_profiles); try later";
        Refusal(StatusCode::TOO_MANY_REQUESTS, why.to_owned())
    })?;
    let mut merger = Merger::new(event.clone(), site.profile_bytes);
    let capture = site.feed.capture(&*engine, event, duration, &mut merger);
    let Ok(Ok(left_out)) = timeout(duration + PROFILE_GRACE, capture).await else {
        return Err(Refusal::unavailable("the agent is overloaded; try later"));
    };
    site.left_out.inc_by(left_out);
    let encoded = spawn_blocking(move || {
        let _turn = turn;
        pprof::encode(&merger.finish())
    });
    let disposition = r#"attachment; filename="profile.pb.gz""#;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, disposition),
    ];
    Ok((headers, encoded.await??).into_response())
}

async fn maps(
    State(site): State<Arc<Site>>,
    Query(parameters): Parameters,
) -> Result<String, Refusal> {
    let Some(pid) = parameters.get("pid").and_then(|pid| pid.parse().ok()) else {
        let why = "name a process, as in /debug/maps?pid=1";
        return Err(Refusal::bad_request(why));
    };
    let engine = site.engine()?;
    match spawn_blocking(move || engine.code_of(Pid(pid))).await? {
        Some(code) => Ok(code.iter().map(maps_line).collect()),
        None => {
            let why = format!("process {pid} is not known");
            Err(Refusal(StatusCode::NOT_FOUND, why))
        }
    }
}

fn maps_line(mapping: &Mapping) -> String {
    format!(
        "{:08x}-{:08x} {:08x} {} {}\n",
        mapping.range.start.0,
        mapping.range.end.0,
        mapping.offset.0,
        mapping.file.inode.number,
        printable(&mapping.file.path.to_string_lossy())
    )
}
