//! What the daemon answers over HTTP.

use std::collections::HashMap;
use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{self, Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use cairn_profile::text::printable;
use cairn_profile::units::Pid;
use cairn_profile::{Event, Merger, pprof};

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::refusal::Refusal;
use super::site::Site;
use super::{host, page, token};

use crate::metrics;
use crate::profiler::Mapping;

/// How long a profile waits for its last samples to be symbolized.
const PROFILE_GRACE: Duration = Duration::from_secs(60);

type Parameters = Query<HashMap<String, String>>;

/// The routes that show no function names.
pub fn probes(site: Arc<Site>) -> Router {
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(site)
}

pub fn router(site: Arc<Site>, address: SocketAddr, token_file: Option<&Path>) -> Router {
    let mut private = Router::new()
        .route("/debug/pprof", get(profiles))
        .route("/debug/pprof/", get(profiles))
        .route("/debug/pprof/{event}", get(profile))
        .route("/debug/maps", get(maps))
        .with_state(site.clone())
        .merge(page::router(site.clone()));
    if let Some(file) = token_file {
        private = private.route_layer(from_fn_with_state(Arc::from(file), token::require));
    } else if address.ip().to_canonical().is_loopback() {
        // With a token, the check of the host name is not needed: a browser sends the token only to
        // the host name for which the user entered it.
        private = private.route_layer(from_fn(host::require_local));
    }
    private.merge(probes(site))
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
    let line = |event: &Event| {
        format!("/debug/pprof/{}?seconds=30\t{}\n", event.short_name(), event.title())
    };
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
    let loan = match event.is_heap() {
        true => site.heap_targets.borrow(&parameters, &engine).await?,
        false => None,
    };
    let mut merger = Merger::new(event.clone(), site.profile_bytes);
    let mut lease = site.allowance.lease();
    let capture = site.feed.capture(&*engine, event, duration, &mut merger, &mut lease);
    let captured = timeout(duration + PROFILE_GRACE, capture).await;
    site.left_out.inc_by(captured.map_err(|_| Refusal::overloaded())??);
    let asked_for = match loan {
        Some(loan) => Some(loan.end().await?),
        None => None,
    };
    let encoded = spawn_blocking(move || {
        let (_held, mut profile) = ((turn, lease), merger.finish());
        if let Some(pids) = asked_for {
            profile.samples.retain(|sample| pids.contains(&sample.process().pid));
        }
        site.allowance.answer((), |out| pprof::write(&profile, out))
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
) -> Result<Response, Refusal> {
    let Some(pid) = parameters.get("pid").and_then(|pid| pid.parse().ok()) else {
        let why = "name a process, as in /debug/maps?pid=1";
        return Err(Refusal::bad_request(why));
    };
    let engine = site.engine()?;
    let _turn = site.questions.try_acquire().map_err(|_| Refusal::overloaded())?;
    match spawn_blocking(move || engine.code_of(Pid(pid))).await? {
        Some(code) => {
            let write = |out: &mut dyn Write| {
                code.iter().try_for_each(|it| out.write_all(maps_line(it).as_bytes()))
            };
            Ok((
                [(header::CONTENT_TYPE, "text/plain; charset=utf-8")],
                site.allowance.answer((), write)?,
            )
                .into_response())
        }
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
