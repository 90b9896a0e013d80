//! Keeps a web site from reading a loopback listener by pointing its own name at 127.0.0.1.

use std::net::{Ipv4Addr, Ipv6Addr};

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::refusal::Refusal;

/// A request without a `Host` is not from a browser.
pub async fn require_local(request: Request, next: Next) -> Response {
    let hosts = request.headers().get_all(header::HOST);
    if hosts.iter().all(|host| host.to_str().is_ok_and(is_beyond_dns)) {
        return next.run(request).await;
    }
    let why = "this address answers only to `localhost` and to IP addresses; to reach it by \
               another name, as through a proxy, set token_file";
    Refusal(StatusCode::FORBIDDEN, why.to_owned()).into_response()
}

/// Whether `host` is resolved without DNS, so that no web site can point it at this machine.
fn is_beyond_dns(host: &str) -> bool {
    let port = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|b| b.is_ascii_digit()));
    let name = port.map_or(host, |(name, _)| name).to_ascii_lowercase();
    if let Some(address) = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return address.parse::<Ipv6Addr>().is_ok();
    }
    let domain = name.strip_suffix('.').unwrap_or(&name).rsplit('.').next();
    // Go's clients send no name for an address such as `:7420`.
    name.is_empty() || domain == Some("localhost") || name.parse::<Ipv4Addr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_and_addresses_pass() {
        for host in
            ["localhost", "LocalHost.:80", "a.localhost:1", "10.0.0.1:7", "[::1]", "[::1]:7"]
        {
            assert!(is_beyond_dns(host), "{host}");
        }
        for host in ["a.example", "localhost.example:80", "127.0.0.1.example", "alocalhost", "[a]"]
        {
            assert!(!is_beyond_dns(host), "{host}");
        }
    }
}
