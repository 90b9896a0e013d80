//! The page at `/`, and the routes that read the history.

mod assets;
mod choice;
mod graph;
mod quality;
mod rebuild;
mod sides;
#[cfg(test)]
mod tests;
mod tree;
mod view;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use cairn_profile::encode::{pprof, svg};
use cairn_profile::{Event, Profile};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::history::Snapshot;
use super::refusal::Refusal;
use super::routes::Site;
use choice::{Choice, Period};

/// How long a request waits for the newest samples before it does without.
const GRACE: Duration = Duration::from_secs(3);
/// Requests that are waiting, being answered or being sent.
pub const MAX_REQUESTS: usize = 8;

type Parameters = HashMap<String, String>;

struct Reader {
    site: Arc<Site>,
    admitted: Arc<Semaphore>,
    /// The history is read for one request at a time.
    turn: Arc<Semaphore>,
}

/// Counts as a request until the client has taken it.
struct Answer {
    bytes: Vec<u8>,
    _admission: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn router(site: Arc<Site>) -> Router {
    let permits = |number| Arc::new(Semaphore::new(number));
    Router::new()
        .route("/page/view.json", get(view))
        .route("/page/profile.pb.gz", get(download))
        .route("/flamegraph.svg", get(drawing))
        .with_state(Arc::new(Reader { site, admitted: permits(MAX_REQUESTS), turn: permits(1) }))
        .merge(assets::router())
        .route_layer(map_response(assets::protect))
}

impl Reader {
    /// Runs `encode` on another thread.
    async fn read(
        &self,
        parameters: &Parameters,
        default: Period,
        encode: impl FnOnce(&Site, &Snapshot, &Choice) -> io::Result<Vec<u8>> + Send + 'static,
    ) -> Result<Bytes, Refusal> {
        let site = self.site.clone();
        let choice = Choice::parse(parameters, default)?;
        let event = match parameters.get("event") {
            Some(name) => self.site.event(name)?,
            None => self.default_event()?,
        };
        let _admission = self.admitted.clone().try_acquire_owned().map_err(|_| {
            let why = "too many requests are reading the history; try later";
            Refusal(StatusCode::TOO_MANY_REQUESTS, why.to_owned())
        })?;
        if let (Some(engine), Period::Last { .. }) = (site.engine.get(), &choice.period)
            && timeout(GRACE, site.feed.catch_up(&**engine, event)).await.is_err()
        {
            tracing::debug!("reading the history without the newest samples");
        }
        let turn = self.turn.clone().acquire_owned().await?;
        let snapshot = site.feed.history().snapshot(event);
        let snapshot = snapshot.ok_or_else(|| Refusal::unavailable("the event has no history"))?;
        let encoded = spawn_blocking(move || {
            let _turn = turn;
            encode(&site, &snapshot, &choice)
        });
        Ok(Bytes::from_owner(Answer { bytes: encoded.await??, _admission }))
    }

    fn default_event(&self) -> Result<&Event, Refusal> {
        self.site.event("cpu").or_else(|refusal| self.site.events.first().ok_or(refusal))
    }
}

fn profile(site: &Site, snapshot: &Snapshot, choice: &Choice) -> Profile {
    let (profile, left_out) = rebuild::profile(snapshot, choice, site.profile_bytes);
    site.left_out.inc_by(left_out);
    profile
}

async fn view(
    State(reader): State<Arc<Reader>>,
    Query(parameters): Query<Parameters>,
) -> Result<Response, Refusal> {
    let json = reader.read(&parameters, Period::ALL, |site, snapshot, choice| {
        Ok(view::encode(snapshot, choice, &site.events)?)
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], json.await?).into_response())
}

async fn download(
    State(reader): State<Arc<Reader>>,
    Query(parameters): Query<Parameters>,
) -> Result<Response, Refusal> {
    let pprof = reader.read(&parameters, Period::ALL, |site, snapshot, choice| {
        pprof::encode(&profile(site, snapshot, choice))
    });
    // Without a name here, a browser takes the one that the page suggests.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok((headers, pprof.await?).into_response())
}

async fn drawing(
    State(reader): State<Arc<Reader>>,
    Query(parameters): Query<Parameters>,
) -> Result<Response, Refusal> {
    let svg = reader.read(&parameters, Period::Last { seconds: 60 }, |site, snapshot, choice| {
        let profile = profile(site, snapshot, choice);
        svg::encode(&profile.event, &profile.samples, profile.duration)
    });
    let headers = [
        (header::CONTENT_TYPE, "image/svg+xml"),
        (header::CONTENT_SECURITY_POLICY, assets::SVG_POLICY),
    ];
    Ok((headers, svg.await?).into_response())
}
