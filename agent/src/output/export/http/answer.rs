//! What a server, or a gateway in front of it, says to a request.

use std::time::{Duration, SystemTime};

use cairn_profile::text::{printable, shortened};
use http_body_util::{BodyExt, Limited};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Body, Response, StatusCode};

use crate::output::export::outcome::{Failure, Outcome};

/// Pyroscope has a sentence for each profile that it refuses.
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_QUOTE_BYTES: usize = 300;

pub struct Answer {
    pub status: StatusCode,
    /// With the trailers.
    headers: HeaderMap,
    /// Empty if it is too long, or has broken off. The status stands even then.
    pub body: Vec<u8>,
    /// These are removed from any quotation.
    secrets: Vec<String>,
}

impl Answer {
    pub async fn read(response: Response, secrets: Vec<String>) -> Self {
        let (status, mut headers) = (response.status(), response.headers().clone());
        let body = Limited::new(Body::from(response), MAX_BODY_BYTES).collect().await;
        let body = body.unwrap_or_default();
        headers.extend(body.trailers().cloned().unwrap_or_default());
        Self { status, headers, body: body.to_bytes().into(), secrets }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A part of the answer, made fit for the log.
    pub fn quote(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "[secret]");
        let text = self.secrets.iter().fold(text.to_owned(), hide);
        shortened(&printable(text.trim()), MAX_QUOTE_BYTES).into_owned()
    }

    /// `explanation` may be empty.
    pub fn failure(&self, outcome: Outcome, explanation: &str) -> Failure {
        let retry_after = self.header(RETRY_AFTER.as_str());
        Failure {
            retry_after: retry_after.and_then(|text| wait(text, SystemTime::now())),
            ..outcome.answered(self.status, explanation)
        }
    }
}

fn wait(retry_after: &str, now: SystemTime) -> Option<Duration> {
    match retry_after.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => {
            let time = httpdate::parse_http_date(retry_after).ok()?;
            time.duration_since(now).ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let seconds = |text| wait(text, SystemTime::UNIX_EPOCH).map(|wait| wait.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Thu, 01 Jan 1970 00:02:00 GMT"), Some(120));
        assert_eq!(seconds("-1"), None);
    }
}
