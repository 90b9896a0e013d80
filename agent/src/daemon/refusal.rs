//! An HTTP error, with its reason.

use std::fmt::Display;
use std::io;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

/// An error as plain text, which the header lets `go tool pprof` show.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(why: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub fn overloaded() -> Self {
        Self::unavailable("the agent is overloaded; try later")
    }

    pub fn unavailable(why: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, [("x-go-pprof", "1")], self.1 + "\n").into_response()
    }
}

impl<E: std::error::Error + 'static> From<E> for Refusal {
    fn from(error: E) -> Self {
        let of_io = (&error as &dyn std::error::Error).downcast_ref::<io::Error>();
        match of_io.map(io::Error::kind) {
            Some(io::ErrorKind::QuotaExceeded) => {
                Self(StatusCode::TOO_MANY_REQUESTS, error.to_string())
            }
            _ => Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        }
    }
}
