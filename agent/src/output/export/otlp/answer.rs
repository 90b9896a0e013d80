//! What a receiver's answer means, by OTLP's rules.

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use prost::Message;

use super::encode::Export;
use crate::output::export::http::Answer;
use crate::output::export::outcome::{CHECK_CREDENTIALS, Extent, Failure, Outcome, Sent};

pub const NO_PROFILES: &str = "check the URL and the protocol; a Collector also needs a profiles \
    pipeline and --feature-gates=service.profilesSupport";

/// `google.rpc.Status`.
#[derive(Message)]
pub struct Status {
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    pub details: Vec<Detail>,
}

/// `google.protobuf.Any`.
#[derive(Message)]
pub struct Detail {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

/// The encoded response, if the HTTP status is one of success.
pub fn response(answer: &Answer) -> Result<Vec<u8>, Failure> {
    let outcome = match answer.status.as_u16() {
        200..=299 => return Ok(answer.body.clone()),
        401 | 403 | 407 => Outcome::Unauthorized,
        429 => Outcome::Throttled,
        502..=504 => Outcome::ServerError,
        _ => Outcome::Rejected,
    };
    // Pyroscope answers in plain text.
    let message = || match answer.header("content-type") {
        Some("application/x-protobuf") => Status::decode(&*answer.body).unwrap_or_default().message,
        _ => String::from_utf8_lossy(&answer.body).into_owned(),
    };
    let explanation = match answer.status.as_u16() {
        400 | 429 => explain(answer, &message()),
        401 | 403 => CHECK_CREDENTIALS.to_owned(),
        300..=399 | 404 | 405 | 415 => NO_PROFILES.to_owned(),
        _ => String::new(),
    };
    Err(answer.failure(outcome, &explanation))
}

pub fn explain(answer: &Answer, message: &str) -> String {
    let (quote, message) = (answer.quote(message), message.to_lowercase());
    match message.contains("development") && message.contains("version") {
        true => format!(
            "{quote}; Cairn sends development version 1 of OTLP profiles, and a receiver reads \
             only one, so use releases of the two that agree"
        ),
        false => quote,
    }
}

/// A receiver says how many profiles it has rejected, but not which. They are never sent again, and
/// the accounts lose their share of the samples.
pub fn judge(answer: &Answer, response: &[u8], export: &Export) -> Sent {
    let response = ExportProfilesServiceResponse::decode(response).unwrap_or_default();
    let Some(partial) = response.partial_success else { return Ok(()) };
    let why = answer.quote(&partial.error_message);
    let rejected = u64::try_from(partial.rejected_profiles).unwrap_or(0).min(export.profiles);
    if rejected == 0 {
        tracing::debug!("a receiver has accepted all profiles, and says: {why}");
        return Ok(());
    }
    let all = export.profiles;
    Err(Failure {
        extent: Extent::Samples((export.samples * rejected).div_ceil(all)),
        ..Outcome::Rejected.because(format!("the server rejected {rejected} of {all} ({why})"))
    })
}
