//! The page at `/`, and the routes that read the history.

mod assets;
mod choice;
mod graph;
mod quality;
mod services;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use cairn_profile::pprof::{self, Options};
use cairn_profile::{Event, svg};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::history::{Gap, Millis, Snapshot};
use super::refusal::Refusal;
use super::site::Site;
use choice::{Choice, Period};

/// How long a request waits for the newest samples before it does without.
const GRACE: Duration = Duration::from_secs(3);
/// The most requests at once, whether they are waiting, being encoded or being sent.
pub const MAX_REQUESTS: usize = 8;
/// The memory that merging, sorting and walking take for each of the history's samples.
const WORK_BYTES: u64 = 512;

type Parameters = HashMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// It has all of the timeline and the newest samples, even for a range that is gone.
    View,
    Download,
    Drawing,
}

struct Reader {
    site: Arc<Site>,
    admitted: Arc<Semaphore>,
    /// The history is read for one request at a time.
    turn: Arc<Semaphore>,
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
    /// Runs `encode` on another thread. Headers say which time the answer really covers, since the
    /// history cannot tell apart the moments within a slot, and why it lacks any of the range.
    async fn read(
        &self,
        parameters: &Parameters,
        route: Route,
        encode: impl FnOnce(&Snapshot, &Choice, &mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<Response, Refusal> {
        let site = self.site.clone();
        let choice = Choice::parse(
            parameters,
            if route == Route::Drawing { Period::Last { seconds: 60 } } else { Period::ALL },
        )?;
        let event = match parameters.get("event") {
            Some(name) => self.site.event(name)?,
            None => self.default_event()?,
        };
        let admission = self.admitted.clone().try_acquire_owned().map_err(|_| {
            let why = "too many requests are reading the history; try later";
            Refusal(StatusCode::TOO_MANY_REQUESTS, why.to_owned())
        })?;
        let snapshot = || {
            site.feed
                .history()
                .snapshot(event)
                .ok_or_else(|| Refusal::unavailable("the event has no history"))
        };
        let reaches_the_open_round = |snapshot: Snapshot| {
            route == Route::View || choice.range(&snapshot).end > snapshot.end()
        };
        if let Some(engine) = site.engine.get()
            && reaches_the_open_round(snapshot()?)
            && timeout(GRACE, site.feed.catch_up(&**engine, event)).await.is_err()
        {
            tracing::debug!("reading the history without the newest samples");
        }
        let turn = self.turn.clone().acquire_owned().await?;
        let snapshot = snapshot()?;
        let gap = choice.gap(&snapshot);
        let status = match &gap {
            Some(Gap { is_whole: true, why }) if route != Route::View => {
                return Err(Refusal(StatusCode::GONE, why.clone()));
            }
            Some(Gap { is_whole: true, .. }) => StatusCode::GONE,
            _ => StatusCode::OK,
        };
        let slots = snapshot.slots_in(&choice.range(&snapshot));
        let time = |time: Option<Millis>| time.unwrap_or_default().0.to_string();
        let covered = [
            ("x-cairn-from", time(slots.first().map(|slot| slot.from()))),
            ("x-cairn-to", time(slots.last().map(|slot| slot.to()))),
        ];
        let samples: usize = snapshot.slots.iter().map(|slot| slot.samples.len()).sum();
        let mut work = site.allowance.lease();
        // Most samples of a long history repeat others, and so need no work.
        work.cover((samples as u64 * WORK_BYTES).min(site.allowance.bytes / 2))?;
        let encoded = spawn_blocking(move || {
            let _held = (turn, work);
            site.allowance.answer(admission, |out| encode(&snapshot, &choice, out))
        });
        Ok((status, covered, gap.map(|gap| [("x-cairn-missing", gap.why)]), encoded.await??)
            .into_response())
    }

    fn default_event(&self) -> Result<&Event, Refusal> {
        self.site.event("cpu").or_else(|refusal| self.site.events.first().ok_or(refusal))
    }
}

async fn view(
    State(reader): State<Arc<Reader>>,
    Query(parameters): Query<Parameters>,
) -> Result<Response, Refusal> {
    let (events, deaths) = (reader.site.events.clone(), reader.site.feed.deaths.lock().recent());
    let json = reader.read(&parameters, Route::View, move |snapshot, choice, out| {
        view::write(snapshot, choice, (&events, &deaths), out)
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], json.await?).into_response())
}

async fn download(
    State(reader): State<Arc<Reader>>,
    Query(parameters): Query<Parameters>,
) -> Result<Response, Refusal> {
    let pprof = reader.read(&parameters, Route::Download, |snapshot, choice, out| {
        let (profile, comment) = (choice.profile(snapshot), remarks(snapshot, choice));
        pprof::write_with(&profile, Options { comment: &comment, ..Options::of(&profile) }, out)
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
    let svg = reader.read(&parameters, Route::Drawing, |snapshot, choice, out| {
        svg::write_with(&choice.profile(snapshot), &remarks(snapshot, choice), out)
    });
    let headers = [
        (header::CONTENT_TYPE, "image/svg+xml"),
        (header::CONTENT_SECURITY_POLICY, assets::SVG_POLICY),
    ];
    Ok((headers, svg.await?).into_response())
}

/// What whoever opens a saved profile should know of it.
fn remarks(snapshot: &Snapshot, choice: &Choice) -> String {
    let service = choice.service.as_ref().and_then(|name| services::remark(snapshot, name));
    Vec::from_iter(choice.gap(snapshot).map(|gap| gap.why).into_iter().chain(service)).join("; ")
}
