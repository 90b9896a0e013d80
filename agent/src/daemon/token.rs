//! Guards the routes that show what workloads run.

use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tokio::task::spawn_blocking;

use crate::config::Secret;

const NO_PROMPT: &str = "x-cairn-no-prompt";

/// The file is read for each request, so that the token can rotate.
pub async fn require(State(file): State<Arc<Path>>, request: Request, next: Next) -> Response {
    let Ok(Ok(token)) = spawn_blocking(move || Secret::read(&file)).await else {
        let why = "the agent cannot read a token from its token_file\n";
        return (StatusCode::SERVICE_UNAVAILABLE, why).into_response();
    };
    let offered = offered(request.headers()).unwrap_or_default();
    if offered.ct_eq(token.expose().as_bytes()).into() {
        return next.run(request).await;
    }
    let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Cairn""#)];
    let why = "send the token as `Authorization: Bearer TOKEN`, or as the password of any user\n";
    // A challenge has the browser ask for a password, which the page's refreshing must not bring about.
    let challenge = (!request.headers().contains_key(NO_PROMPT)).then_some(challenge);
    (StatusCode::UNAUTHORIZED, challenge, why).into_response()
}

/// Browsers and `go tool pprof` can send a password, but no bearer token.
fn offered(headers: &HeaderMap) -> Option<Vec<u8>> {
    let authorization = headers.get(header::AUTHORIZATION)?.as_bytes();
    let (scheme, value) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
            pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}
