use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use cairn_profile::fixtures::{profile, sample, samples, seeded};
use cairn_profile::{Sample, count};
use flate2::read::GzDecoder;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::body::Bytes;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use proptest::prelude::*;
use prost::Message;
use tokio::net::TcpListener;

use super::mock::Answer::Status;
use super::mock::Mock;
use crate::config::Config;
use crate::output::export::otlp::{Otlp, pack};
use crate::output::export::outcome::{Extent, Outcome, Sent};
use crate::output::export::sender::Sink;
use crate::output::export::servers::Server;

/// Reads the requests back, and returns how many there are.
fn check(samples: Vec<Sample>) -> usize {
    let mut expected = BTreeMap::<_, i64>::new();
    for sample in samples.iter().filter(|sample| sample.count > 0) {
        let leaf = sample.stack.functions_leaf_first().next().unwrap();
        let key = (sample.stack.leaf_first().count(), format!("{:.20}", &*leaf.name));
        *expected.entry(key).or_default() += sample.count as i64;
    }
    let taken = count(&samples);
    let (encoded, mut found) = (pack(&profile(samples), 0), BTreeMap::new());
    for export in &encoded.payloads {
        let mut bytes = Vec::new();
        GzDecoder::new(&*export.gzip).read_to_end(&mut bytes).unwrap();
        assert!(bytes.len() < 2 << 20);
        let request = ExportProfilesServiceRequest::decode(&*bytes).unwrap();
        let tables = request.dictionary.unwrap();
        let scopes = request.resource_profiles.iter().flat_map(|it| &it.scope_profiles);
        for sample in scopes.flat_map(|it| &it.profiles).flat_map(|it| &it.samples) {
            let stack = &tables.stack_table[sample.stack_index as usize].location_indices;
            let leaf = tables.location_table[stack[0] as usize].lines[0].function_index;
            let name = tables.function_table[leaf as usize].name_strindex;
            let key = (stack.len(), format!("{:.20}", tables.string_table[name as usize]));
            *found.entry(key).or_default() += sample.values[0];
        }
    }
    assert_eq!(found, expected);
    assert_eq!(encoded.payloads.iter().map(|export| export.samples).sum::<u64>(), taken);
    encoded.payloads.len()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_sample_keeps_its_stack(samples in samples()) {
        check(samples);
    }
}

#[test]
fn requests_stay_small_whatever_the_profile() {
    let stacks = (0..20_000).map(|n| sample("app", &[&format!("{n:05}_{n:060}"), "main"], 1));
    assert!(check(stacks.collect()) >= 4);
    assert_eq!(check((0..600).map(|n| sample(&format!("app{n}"), &["f"], 1)).collect()), 3);
    let names = Vec::from_iter((0..300).map(|n| format!("{n}{}", "é".repeat(40_000))));
    assert_eq!(check(vec![sample("app", &names, 1)]), 1);
}

/// Sends two profiles, with ten samples between them.
async fn export(keys: &str) -> Sent {
    let server = Otlp::new(&Config::from_text(&format!("otlp: [{{{keys}}}]")).otlp[0]).unwrap();
    let samples = vec![sample("a", &["f"], 5), sample("b", &["f"], 5)];
    Arc::new(server).send(pack(&profile(samples), 0).payloads).await
}

#[tokio::test]
async fn over_http_only_the_statuses_that_otlp_names_are_retried() {
    let statuses = ["429 X", "502 X", "503 X", "504 X", "400 X", "408 X", "413 X", "500 X"];
    let mut mock = Mock::start(&statuses.map(Status), None);
    let keys = format!("url: http://{}/base, compression: none", mock.address);
    for (position, status) in statuses.iter().enumerate() {
        assert_eq!(
            export(&keys).await.unwrap_err().outcome.is_temporary(),
            position < 4,
            "{status}"
        );
    }
    let request = mock.next().await;
    assert_eq!(request.line, "POST /base/v1development/profiles HTTP/1.1");
    assert_eq!(request.headers["otlp-profiles-development-version"], "1");
    let message = ExportProfilesServiceRequest::decode(&*request.body).unwrap();
    assert_eq!(message.resource_profiles.len(), 2);
}

/// Exports to a gRPC server that answers with this body and these trailers.
async fn call(body: &'static [u8], trailers: &[(&'static str, &str)]) -> Sent {
    let trailers = trailers.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
    let trailers = HeaderMap::from_iter(trailers);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let keys = format!("url: http://{}, protocol: grpc", listener.local_addr().unwrap());
    let answer = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        assert!(request.uri().path().ends_with("v1development.ProfilesService/Export"));
        let body = Full::new(Bytes::from(body))
            .with_trailers(std::future::ready(Some(Ok(trailers.clone()))));
        async move {
            let framed = request.into_body().collect().await.unwrap().to_bytes();
            assert_eq!(framed[..5], [&[1][..], &(framed.len() as u32 - 5).to_be_bytes()].concat());
            Ok::<_, Infallible>(hyper::Response::new(body))
        }
    });
    tokio::spawn(async move {
        let stream = TokioIo::new(listener.accept().await.unwrap().0);
        http2::Builder::new(TokioExecutor::new()).serve_connection(stream, answer).await
    });
    export(&keys).await
}

#[tokio::test]
async fn over_grpc_the_trailers_decide() {
    call(&[0; 5], &[("grpc-status", "0")]).await.unwrap();
    for (code, outcome) in [
        ("14", Outcome::ServerError),
        ("4", Outcome::Timeout),
        ("8", Outcome::Rejected),
        ("16", Outcome::Unauthorized),
        ("99", Outcome::Rejected),
    ] {
        assert_eq!(
            call(&[], &[("grpc-status", code)]).await.unwrap_err().outcome,
            outcome,
            "{code}"
        );
    }
    assert!(call(&[0; 5], &[]).await.unwrap_err().outcome.is_temporary());

    let in_seven_seconds =
        b"\x1a\x30\x0a\x28type.googleapis.com/google.rpc.RetryInfo\x12\x04\x0a\x02\x08\x07";
    let details = STANDARD_NO_PAD.encode(in_seven_seconds);
    let trailers = [("grpc-status", "8"), ("grpc-status-details-bin", &details)];
    let throttled = call(&[], &trailers).await.unwrap_err();
    assert_eq!(
        (throttled.outcome, throttled.retry_after.unwrap().as_secs()),
        (Outcome::Throttled, 7)
    );

    let trailers = [("grpc-status", "3"), ("grpc-message", "bad%20development%20version")];
    let detail = call(&[], &trailers).await.unwrap_err().detail;
    assert!(detail.contains("bad development version; Cairn sends"), "{detail}");
}

#[tokio::test]
async fn a_partial_success_costs_its_share_and_is_not_retried() {
    let one_rejected = b"\0\0\0\0\x04\x0a\x02\x08\x01";
    let failure = call(one_rejected, &[("grpc-status", "0")]).await.unwrap_err();
    assert!(matches!(failure.extent, Extent::Samples(5)) && !failure.outcome.is_temporary());
}
