//! Reads what a server, or a gateway in front of it, says to a push.

use std::time::{Duration, SystemTime};

use cairn_profile::text::{printable, shortened};
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};

use crate::output::export::outcome::{Failure, Outcome};
use crate::output::export::sender::Sent;

const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_QUOTE_BYTES: usize = 300;

pub struct Answer {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: Vec<u8>,
    /// Secrets, which are removed from any quotation of the body.
    secrets: Vec<String>,
}

impl Answer {
    pub async fn read(mut response: Response, secrets: Vec<String>) -> Self {
        let status = response.status();
        let retry_after = response.headers().get(RETRY_AFTER);
        let retry_after = retry_after.and_then(|v| wait(v.to_str().ok()?, SystemTime::now()));
        // The status stands even if the body breaks off. Reading it frees the connection for reuse.
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        Self { status, retry_after, body, secrets }
    }

    /// Whether this is Pyroscope's objection to an empty push.
    pub fn misses_profiles(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST
            && String::from_utf8_lossy(&self.body).contains("no profiles")
    }

    pub fn judge(self) -> Sent {
        let Self { status, retry_after, body, secrets } = self;
        let outcome = outcome(status);
        let explanation = match status.as_u16() {
            _ if outcome == Outcome::Accepted => return Ok(()),
            // Pyroscope says here which limit was broken. Other answers may be a gateway's page
            // that repeats credentials, so they are not quoted.
            400 | 429 => quote(&body, &secrets),
            401 | 403 => "check the credentials and the tenant".to_owned(),
            300..=399 | 404 | 405 => "check that the URL is the server's base URL".to_owned(),
            _ => String::new(),
        };
        let detail = match explanation.is_empty() {
            true => format!("the server answered {status}"),
            false => format!("the server answered {status} ({explanation})"),
        };
        Err(Failure { retry_after, ..outcome.because(detail) })
    }
}

pub fn unanswered(error: reqwest::Error) -> Failure {
    if error.is_timeout() {
        return Outcome::Timeout.because("the server did not answer in time");
    }
    let error = anyhow::Error::from(error.without_url());
    Outcome::ConnectionError.because(printable(&error.root_cause().to_string()))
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

fn wait(retry_after: &str, now: SystemTime) -> Option<Duration> {
    match retry_after.trim().parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => {
            let time = httpdate::parse_http_date(retry_after).ok()?;
            time.duration_since(now).ok()
        }
    }
}

fn quote(body: &[u8], secrets: &[String]) -> String {
    let mut text = String::from_utf8_lossy(body).into_owned();
    for secret in secrets {
        text = text.replace(secret, "[secret]");
    }
    shortened(&printable(text.trim()), MAX_QUOTE_BYTES).into_owned()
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

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let seconds = |text| wait(text, SystemTime::UNIX_EPOCH).map(|wait| wait.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Thu, 01 Jan 1970 00:02:00 GMT"), Some(120));
        assert_eq!(seconds("-1"), None);
    }
}
