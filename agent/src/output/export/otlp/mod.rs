//! Exports profiles to an OTLP receiver, over HTTP or gRPC.

mod answer;
mod encode;
mod grpc;
mod resource;
mod tables;

use std::io::Read;
use std::sync::Arc;

use flate2::read::GzDecoder;

use super::http::Client;
use super::outcome::{Failure, Outcome, Sent};
use super::payload::Request;
use super::sender::Sink;
use super::servers::Server;
use crate::config::{Compression, Endpoint};
pub use encode::{Export, pack};

const HTTP_PATH: &str = "/v1development/profiles";

/// The layout of the messages, which has changed although their package's name has not.
const VERSION: (&str, &str) = ("otlp-profiles-development-version", "1");

pub struct Otlp(Arc<Client>);

impl Server for Otlp {
    fn new(endpoint: &Endpoint) -> anyhow::Result<Self> {
        Client::new(endpoint, if endpoint.is_grpc() { grpc::PATH } else { HTTP_PATH }).map(Self)
    }
}

impl Sink for Otlp {
    type Payload = Export;

    const WIDTH: usize = 8;
    const IS_RATE_LIMITED: bool = true;

    async fn send(self: Arc<Self>, request: Request<Export>) -> Sent {
        for export in request {
            self.export(export).await?;
        }
        Ok(())
    }
}

impl Otlp {
    async fn export(&self, export: Arc<Export>) -> Sent {
        let is_grpc = self.0.endpoint.is_grpc();
        let is_gzip = self.0.endpoint.compression != Some(Compression::None);
        let mut headers = vec![VERSION];
        if is_grpc {
            headers.extend([("content-type", "application/grpc"), ("te", "trailers")]);
            headers.extend(is_gzip.then_some(("grpc-encoding", "gzip")));
            headers.push(("grpc-accept-encoding", "gzip"));
        } else {
            headers.push(("content-type", "application/x-protobuf"));
            headers.extend(is_gzip.then_some(("content-encoding", "gzip")));
        }
        let sent = Arc::clone(&export);
        let body = move || {
            let message = if is_gzip { sent.gzip.to_vec() } else { gunzip(&sent.gzip)? };
            Ok(if is_grpc { grpc::frame(&message, is_gzip) } else { message })
        };
        let answer = self.0.post(headers, body).await?;
        let response = if is_grpc { grpc::response(&answer)? } else { answer::response(&answer)? };
        answer::judge(&answer, &response, &export)
    }
}

pub async fn probe(endpoint: &Endpoint) -> Sent {
    let server = Otlp::new(endpoint).map_err(Failure::of_files)?;
    let empty = Export::empty().ok_or_else(|| Outcome::FileError.because("cannot compress"))?;
    server.export(empty.into()).await
}

/// No message that Cairn sends or expects is longer.
const MAX_MESSAGE_BYTES: u64 = 4 << 20;

fn gunzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    GzDecoder::new(bytes).take(MAX_MESSAGE_BYTES).read_to_end(&mut plain)?;
    Ok(plain)
}
