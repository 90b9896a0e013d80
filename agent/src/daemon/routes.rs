//! What the daemon answers over HTTP.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::extract::{self, Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use prometheus::{IntCounter, Registry};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::engine::Engine;
use super::feed::Feed;
use super::token;
use crate::config::{Config, EventChoice, Mode};
use crate::encode::{pprof, svg};
use crate::metrics;
use crate::profile::{Event, Merger};
use crate::profiler::CodeMapping;
use crate::text::printable;
use crate::units::Pid;

const DEFAULT_PROFILE: Duration = Duration::from_secs(30);
/// How long a profile waits for its last samples to be named.
const PROFILE_GRACE: Duration = Duration::from_secs(60);
/// How long the page waits for the newest samples before it does without.
const PAGE_GRACE: Duration = Duration::from_secs(3);

const EMPTY_PAGE: &str = r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta http-equiv="refresh" content="2"><title>Cairn</title>
<body style="font-family: sans-serif; text-align: center; margin-top: 4em">
<h1>No samples yet</h1>
<p>Cairn is starting, or nothing that it profiles has used a CPU in the last minute.
This page reloads itself until there is a flame graph to show.</p>
<p><a href="metrics">Metrics</a></p>
"#;

pub struct Site {
    /// Set once the profiler has started.
    pub engine: OnceLock<Arc<dyn Engine>>,
    feed: Arc<Feed>,
    registry: Registry,
    events: Vec<Event>,
    max_duration: Duration,
    profile_bytes: u64,
    profiles: Arc<Semaphore>,
    /// Pages are drawn one at a time.
    drawing: Arc<Semaphore>,
    left_out: IntCounter,
}

type Parameters = Query<HashMap<String, String>>;

/// An error as plain text, which the header lets `go tool pprof` show.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, [("x-go-pprof", "1")], self.1 + "\n").into_response()
    }
}

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

fn unavailable(why: impl Display) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
}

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
            profile_bytes: config.limits.profile_bytes(Mode::Daemon),
            profiles: Arc::new(Semaphore::new(max_profiles)),
            drawing: Arc::new(Semaphore::new(1)),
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

    pub fn router(self: Arc<Self>, token_file: Option<&Path>) -> Router {
        let mut private = Router::new()
            .route("/", get(page))
            .route("/debug/pprof", get(profiles))
            .route("/debug/pprof/", get(profiles))
            .route("/debug/pprof/{event}", get(profile))
            .route("/debug/maps", get(maps))
            .with_state(self.clone());
        if let Some(file) = token_file {
            private = private.route_layer(from_fn_with_state(Arc::from(file), token::require));
        }
        private.merge(self.probes())
    }

    fn engine(&self) -> Result<Arc<dyn Engine>, Refusal> {
        let engine = self.engine.get().cloned();
        engine.ok_or_else(|| unavailable("the profiler is starting"))
    }

    /// The sampled event that has this name, in any of its spellings.
    fn event(&self, name: &str) -> Result<&Event, Refusal> {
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
                Err(Refusal(StatusCode::BAD_REQUEST, why))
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
        false => Err(unavailable("not every CPU is being sampled")),
    }
}

async fn page(State(site): State<Arc<Site>>) -> Result<Response, Refusal> {
    let turn = site.drawing.clone().acquire_owned().await?;
    if let Some(engine) = site.engine.get()
        && timeout(PAGE_GRACE, site.feed.catch_up(&**engine, &site.events[0])).await.is_err()
    {
        tracing::debug!("drawing the page without the newest samples");
    }
    let mut batches = site.feed.history().batches();
    batches.retain(|batch| batch.event == site.events[0]);
    let fresh = [(header::CACHE_CONTROL, "no-store")];
    if batches.iter().all(|batch| batch.samples.is_empty()) {
        return Ok((fresh, Html(EMPTY_PAGE)).into_response());
    }
    let drawn = spawn_blocking(move || {
        let _turn = turn;
        let duration = batches.iter().map(|batch| batch.duration).sum();
        svg::encode(&site.events[0], batches.iter().flat_map(|batch| &batch.samples), duration)
    });
    let kind = [(header::CONTENT_TYPE, "image/svg+xml")];
    Ok((fresh, kind, drawn.await??).into_response())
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
        return Err(unavailable("the agent is overloaded; try later"));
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
        return Err(Refusal(StatusCode::BAD_REQUEST, why.to_owned()));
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

fn maps_line(mapping: &CodeMapping) -> String {
    format!(
        "{:08x}-{:08x} {:08x} {} {}\n",
        mapping.range.start.0,
        mapping.range.end.0,
        mapping.offset.0,
        mapping.inode,
        printable(&mapping.path.to_string_lossy())
    )
}
