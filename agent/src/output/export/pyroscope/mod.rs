//! Pushes profiles to a Pyroscope server. It answers only after its next flush, so many profiles
//! share a request.

pub mod messages;

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use prost::Message;
use reqwest::StatusCode;
use serde::Deserialize;

use super::http::{Answer, Client};
use super::outcome::{CHECK_CREDENTIALS, Extent, Failure, Outcome, Sent};
use super::payload::Request;
use super::piece::Piece;
use super::sender::Sink;
use super::servers::Server;
use crate::config::Endpoint;
use messages::{LabelPair, PushRequest, RawProfileSeries, RawSample};

const PUSH_PATH: &str = "/push.v1.PusherService/Push";
const HEADERS: [(&str, &str); 2] =
    [("content-type", "application/proto"), ("connect-protocol-version", "1")];

pub struct Pyroscope(Arc<Client>);

impl Server for Pyroscope {
    fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        Client::new(endpoint, PUSH_PATH).map(Self)
    }
}

impl Sink for Pyroscope {
    type Payload = Piece;

    const WIDTH: usize = 8;
    /// As many as the server handles side by side.
    const PAYLOADS_IN_A_REQUEST: usize = 256;
    const IS_RATE_LIMITED: bool = true;

    async fn send(self: Arc<Self>, request: Request<Piece>) -> Sent {
        let ids = Vec::from_iter(request.iter().map(|piece| id(piece)));
        let body = move || {
            let series = request.iter().map(|piece| series(piece)).collect();
            Ok(PushRequest { series }.encode_to_vec())
        };
        judge(&self.0.post(HEADERS.into(), body).await?, &ids)
    }
}

/// Pyroscope objects to an empty push only once it has let the client in.
pub async fn probe(endpoint: &Endpoint) -> Sent {
    let Pyroscope(client) = Pyroscope::new(endpoint).map_err(Failure::of_files)?;
    let answer = client.post(HEADERS.into(), || Ok(Vec::new())).await?;
    let misses_profiles = answer.status == StatusCode::BAD_REQUEST
        && String::from_utf8_lossy(&answer.body).contains("no profiles");
    if misses_profiles { Ok(()) } else { judge(&answer, &[]) }
}

/// The server quotes this if it refuses the piece. None is a part of another.
fn id(piece: &Piece) -> String {
    let start = piece.start.duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("cairn-{:016x}", start.as_nanos())
}

fn series(piece: &Piece) -> RawProfileSeries {
    let profile_name = piece.event.profile_name();
    // Without this, the v1 storage takes allocations for totals since the process began, as Go's are.
    let delta = piece.event.is_heap().then_some(("__delta__", "false"));
    let labels = [("__name__", profile_name.as_str())].into_iter().chain(delta);
    let labels = labels.chain(piece.labels.pairs());
    RawProfileSeries {
        labels: labels.map(|(k, v)| LabelPair { name: k.into(), value: v.into() }).collect(),
        samples: vec![RawSample { raw_profile: piece.gzip.to_vec(), id: id(piece) }],
    }
}

fn judge(answer: &Answer, ids: &[String]) -> Sent {
    let outcome = outcome(answer.status);
    let explanation = match answer.status.as_u16() {
        _ if outcome == Outcome::Accepted => return Ok(()),
        // Pyroscope says here which limit was broken. Other answers may be a gateway's page
        // that repeats credentials, so they are not quoted.
        400 | 429 => answer.quote(&String::from_utf8_lossy(&answer.body)),
        401 | 403 => CHECK_CREDENTIALS.to_owned(),
        300..=399 | 404 | 405 => "check that the URL is the server's base URL".to_owned(),
        _ => String::new(),
    };
    Err(Failure { extent: extent(answer, ids), ..answer.failure(outcome, &explanation) })
}

/// The server stores each profile that its message does not quote. Only the IDs are looked for,
/// since the words around them are no interface.
fn extent(answer: &Answer, ids: &[String]) -> Extent {
    #[derive(Default, Deserialize)]
    struct Refusal {
        message: String,
    }
    let Refusal { message } = serde_json::from_slice(&answer.body).unwrap_or_default();
    let named = Vec::from_iter((0..ids.len()).filter(|&at| message.contains(&ids[at])));
    match answer.status.as_u16() {
        _ if !named.is_empty() => Extent::Named(named),
        400 | 413 | 500 => Extent::Unknown,
        _ => Extent::All,
    }
}

fn outcome(status: StatusCode) -> Outcome {
    match status.as_u16() {
        200..=299 => Outcome::Accepted,
        401 | 403 | 407 => Outcome::Unauthorized,
        408 => Outcome::Timeout,
        429 => Outcome::Throttled,
        501 | 505 => Outcome::Rejected,
        409 | 500..=599 => Outcome::ServerError,
        _ => Outcome::Rejected,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_statuses_that_can_pass_are_retried() {
        let retried = |code| outcome(StatusCode::from_u16(code).unwrap()).is_temporary();
        assert!([408, 409, 429, 500, 502, 503, 504].into_iter().all(retried));
        let fixed = [200, 301, 400, 401, 403, 404, 413, 415, 501];
        assert!(!fixed.into_iter().any(retried));
    }
}
