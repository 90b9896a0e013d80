use std::fs;
use std::sync::Arc;
use std::time::Duration;

use cairn_profile::fixtures::{batch, profile, sample};
use prometheus::Registry;
use prost::Message;

use super::mock::Answer::{Close, Hang, Status};
use super::mock::{Authority, Mock};
use crate::config::Config;
use crate::metrics::fixtures::Scrape;
use crate::output::accounts::Accounts;
use crate::output::export::Exporter;
use crate::output::export::outcome::{Outcome, Sent};
use crate::output::export::piece::{Bounds, pack};
use crate::output::export::pyroscope::Pyroscope;
use crate::output::export::pyroscope::messages::PushRequest;
use crate::output::export::sender::Sink;
use crate::output::export::servers::Server;

const AMPLE: Duration = Duration::from_secs(30);

fn server(keys: &str) -> Arc<Pyroscope> {
    let config = Config::from_text(&format!("pyroscope: [{{{keys}}}]"));
    Arc::new(Pyroscope::new(&config.pyroscope[0]).unwrap())
}

async fn push(server: &Arc<Pyroscope>) -> Sent {
    let encoded = pack(profile(vec![sample("app", &["f"], 5)]), Bounds::PYROSCOPE);
    server.clone().send(encoded.payloads).await
}

/// An exporter that has been given one profile of five samples.
async fn exporting(endpoints: &str) -> (Exporter, Registry) {
    let config = Config::from_text(&format!("pyroscope: [{endpoints}]"));
    let registry = Registry::new();
    let accounts = Accounts::new(&registry).unwrap();
    let exporter = Exporter::start(&config, &accounts, &registry).unwrap();
    let samples = vec![sample("app", &["f"], 5)];
    accounts.enter(&batch(0, samples.clone()));
    exporter.export(profile(samples)).await;
    (exporter, registry)
}

#[tokio::test]
async fn a_push_has_the_servers_path_headers_and_labels() {
    let mut mock = Mock::start(&[], None);
    let keys = "tenant: t1, headers: {X-Team: red}, basic_auth: {username: me, password: 1234}";
    let server = server(&format!("url: http://{}/base/, {keys}", mock.address));
    push(&server).await.unwrap();
    let request = mock.next().await;
    assert_eq!(request.line, "POST /base/push.v1.PusherService/Push HTTP/1.1");
    let names = ["content-type", "x-scope-orgid", "x-team", "authorization"];
    assert_eq!(
        names.map(|name| &request.headers[name]),
        ["application/proto", "t1", "red", "Basic bWU6MTIzNA=="]
    );
    let series = &PushRequest::decode(&*request.body).unwrap().series[0];
    let labels = Vec::from_iter(series.labels.iter().map(|l| (&*l.name, &*l.value)));
    assert_eq!(labels, [("__name__", "process_cpu"), ("service_name", "app")]);
}

#[tokio::test]
async fn a_token_file_can_rotate_or_be_missing_for_a_while() {
    let mut mock = Mock::start(&[], None);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "first\n").unwrap();
    let (address, path) = (mock.address, file.path().display());
    let server = server(&format!("url: http://{address}, bearer_token_file: {path}"));
    push(&server).await.unwrap();
    assert_eq!(mock.next().await.headers["authorization"], "Bearer first");
    fs::remove_file(&file).unwrap();
    assert_eq!(push(&server).await.unwrap_err().outcome, Outcome::FileError);
    fs::write(&file, "second\r\n").unwrap();
    push(&server).await.unwrap();
    assert_eq!(mock.next().await.headers["authorization"], "Bearer second");
}

#[tokio::test]
async fn tls_needs_the_right_authority_and_client_certificate_and_follows_their_files() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let mock = Mock::start(&[], Some(ours.server()));
    let directory = tempfile::tempdir().unwrap();
    let write = |trusted: &Authority, issuer: &Authority| {
        let (certificate, key) = issuer.issue();
        fs::write(directory.path().join("ca"), trusted.pem()).unwrap();
        fs::write(directory.path().join("cert"), certificate.pem()).unwrap();
        fs::write(directory.path().join("key"), key.serialize_pem()).unwrap();
    };
    write(&theirs, &ours);
    let at = directory.path().display();
    let tls = format!("{{ca_file: {at}/ca, cert_file: {at}/cert, key_file: {at}/key}}");
    let server = server(&format!("url: https://{}, tls: {tls}", mock.address));
    let untrusted = push(&server).await.unwrap_err();
    assert!(untrusted.detail.contains("certificate"), "{untrusted:?}");
    write(&ours, &theirs);
    assert!(push(&server).await.unwrap_err().outcome.is_temporary());
    write(&ours, &ours);
    push(&server).await.unwrap();
}

#[tokio::test]
async fn a_proxy_carries_the_push() {
    let (mut proxy, target) = (Mock::start(&[], None), Mock::start(&[], None));
    let (url, via) = (format!("http://{}", target.address), proxy.address);
    let server = server(&format!("url: {url}, proxy_url: 'http://me:1234@{via}'"));
    push(&server).await.unwrap();
    let request = proxy.next().await;
    assert!(request.line.starts_with(&format!("POST {url}/push.")));
    assert_eq!(request.headers["proxy-authorization"], "Basic bWU6MTIzNA==");
}

#[tokio::test]
async fn a_server_that_repeats_secrets_does_not_get_them_logged() {
    let mock = Mock::start(&[Status("400 Bad Request")], None);
    let url = format!("'http://me:1234@{}'", mock.address);
    let server = server(&format!("url: {url}, headers: {{X-Key: hunter2}}"));
    let detail = push(&server).await.unwrap_err().detail;
    assert!(detail.contains("Basic [secret]"), "{detail}");
    assert!(!detail.contains("hunter2") && !detail.contains("bWU6"));
}

#[tokio::test]
async fn the_same_bytes_are_retried_until_they_are_accepted() {
    let throttle = Status("429 Too Many Requests\r\nretry-after: 1");
    let mut mock = Mock::start(&[Status("503 Unavailable"), Close, throttle, Hang], None);
    let keys = "name: server, min_backoff: 1ms, timeout: 1s";
    let (exporter, registry) =
        exporting(&format!("{{url: http://{}, {keys}}}", mock.address)).await;
    let mut requests = Vec::new();
    for _ in 0..4 {
        requests.push(mock.next().await);
    }
    assert_eq!(Scrape::of(&registry).balance("server"), [0, 5, 0]);
    exporter.flush(AMPLE).await;
    requests.push(mock.next().await);
    assert!(requests.iter().all(|r| r.body == requests[0].body));
    assert!(requests[3].time - requests[2].time >= Duration::from_secs(1));
    let scrape = Scrape::of(&registry);
    assert_eq!(scrape.balance("server"), [5, 0, 0]);
    let outcomes = ["server_error", "connection_error", "throttled", "timeout"];
    let requests = outcomes.map(|outcome| scrape.sum("cairn_export_requests_total", outcome));
    assert_eq!(requests, [1.0; 4]);
    assert_eq!(scrape.sum("cairn_export_queue_bytes", ""), 0.0);
}

#[tokio::test]
async fn each_destination_has_its_own_fate_and_a_flush_ends() {
    let scripts = [Hang, Status("400 Bad Request"), Status("200 OK")];
    let mocks = scripts.map(|answer| Mock::start(&[answer], None));
    let names = mocks.each_ref().map(|mock| mock.address.to_string());
    let endpoints = names.each_ref().map(|name| format!("url: http://{name}"));
    let (exporter, registry) = exporting(&endpoints.join(", ")).await;
    exporter.flush(Duration::from_secs(2)).await;
    let balances = names.map(|name| Scrape::of(&registry).balance(&name));
    assert_eq!(balances, [[0, 5, 0], [0, 0, 5], [5, 0, 0]]);
}
