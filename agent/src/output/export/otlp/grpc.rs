//! One unary call of gRPC, which is a POST with a framed body, and a status in its trailers.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;
use prost::Message;

use super::answer::{self, NO_PROFILES, Status};
use super::gunzip;
use crate::output::export::http::Answer;
use crate::output::export::outcome::{CHECK_CREDENTIALS, Failure, Outcome};

pub const PATH: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";

/// By their numbers.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// `google.rpc.RetryInfo`.
#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    delay: Option<Delay>,
}

/// `google.protobuf.Duration`.
#[derive(Message)]
struct Delay {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}

pub fn frame(message: &[u8], is_compressed: bool) -> Vec<u8> {
    [&[is_compressed.into()][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The encoded response, if the call has succeeded.
pub fn response(answer: &Answer) -> Result<Vec<u8>, Failure> {
    let Some(number) = answer.header("grpc-status") else {
        // A proxy has answered, or the answer has broken off.
        answer::response(answer)?;
        return Err(Outcome::ConnectionError.because("the answer has no gRPC status"));
    };
    let code = number.parse().ok().and_then(|number: usize| CODES.get(number));
    let (code, retry_after) = (*code.unwrap_or(&"UNKNOWN"), retry_after(answer));
    let outcome = match code {
        "OK" => return Ok(unframe(&answer.body).unwrap_or_default()),
        "CANCELLED" | "ABORTED" | "OUT_OF_RANGE" | "UNAVAILABLE" | "DATA_LOSS" => {
            Outcome::ServerError
        }
        "DEADLINE_EXCEEDED" => Outcome::Timeout,
        "RESOURCE_EXHAUSTED" if retry_after.is_some() => Outcome::Throttled,
        "PERMISSION_DENIED" | "UNAUTHENTICATED" => Outcome::Unauthorized,
        _ => Outcome::Rejected,
    };
    let message = percent_decode_str(answer.header("grpc-message").unwrap_or_default());
    let explanation = match code {
        "UNIMPLEMENTED" => NO_PROFILES.to_owned(),
        _ if outcome == Outcome::Unauthorized => CHECK_CREDENTIALS.to_owned(),
        _ => answer::explain(answer, &message.decode_utf8_lossy()),
    };
    Err(Failure { retry_after, ..outcome.answered(code, &explanation) })
}

fn unframe(body: &[u8]) -> Option<Vec<u8>> {
    let ([is_compressed, ..], message) = body.split_first_chunk::<5>()?;
    if *is_compressed == 0 { Some(message.into()) } else { gunzip(message).ok() }
}

fn retry_after(answer: &Answer) -> Option<Duration> {
    let details = answer.header("grpc-status-details-bin")?.trim_end_matches('=');
    let status = Status::decode(&*STANDARD_NO_PAD.decode(details).ok()?).ok()?;
    let detail = status.details.iter().find(|it| it.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let Delay { seconds, nanos } =
        RetryInfo::decode(&*detail.value).ok()?.delay.unwrap_or_default();
    Some(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos.into())))
}
