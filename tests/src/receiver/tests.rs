use std::io::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flate2::write::GzEncoder;
use prost::Message;
use reqwest::blocking::RequestBuilder;

use super::push::{LabelPair, PushRequest, RawProfileSeries, RawSample};
use super::{Behaviour, Receiver, rules};
use crate::http;
use crate::profile::wire;

const LABELS: &[(&str, &str)] = &[("__name__", "process_cpu"), ("service_name", "shop")];
const MINUTE_NANOS: i64 = 60_000_000_000;

fn profile() -> wire::Profile {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    wire::Profile {
        string_table: ["", "samples", "count", "main"].map(Vec::from).into(),
        sample_type: vec![wire::ValueType { kind: 1, unit: 2 }],
        function: vec![wire::Function { id: 1, name: 3, ..Default::default() }],
        location: vec![wire::Location {
            id: 1,
            line: vec![wire::Line { function_id: 1, line: 0 }],
            ..Default::default()
        }],
        sample: vec![wire::Sample { location_id: vec![1], value: vec![5], label: vec![] }],
        period_type: Some(wire::ValueType::default()),
        time_nanos: now.as_nanos() as i64,
        ..Default::default()
    }
}

fn padded(kibibytes: usize) -> wire::Profile {
    let mut profile = profile();
    profile.string_table.extend(vec![vec![b'x'; 1024]; kibibytes]);
    profile
}

fn body(labels: &[(&str, &str)], profiles: &[Vec<u8>]) -> Vec<u8> {
    let pair = |&(name, value): &(&str, &str)| LabelPair { name: name.into(), value: value.into() };
    let sample = |raw: &Vec<u8>| RawSample { raw_profile: raw.clone(), id: String::new() };
    let series = vec![RawProfileSeries {
        labels: labels.iter().map(pair).collect(),
        samples: profiles.iter().map(sample).collect(),
    }];
    PushRequest { series }.encode_to_vec()
}

fn post(receiver: &Receiver, path: &str, content_type: &str, body: Vec<u8>) -> RequestBuilder {
    let request = http::client().unwrap().post(format!("{}{path}", receiver.url()));
    request.header("Content-Type", content_type).body(body)
}

fn request(receiver: &Receiver, body: Vec<u8>) -> RequestBuilder {
    post(receiver, rules::PATH, "application/proto", body)
}

fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

fn push(receiver: &Receiver, profile: &wire::Profile) -> u16 {
    status(request(receiver, body(LABELS, &[profile.encode_to_vec()])))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn stores_plain_and_compressed_profiles() {
    let receiver = Receiver::start().unwrap();
    assert_eq!(push(&receiver, &profile()), 200);
    let compressed = gzip(&body(&LABELS[..1], &[gzip(&profile().encode_to_vec())]));
    assert_eq!(status(request(&receiver, compressed).header("Content-Encoding", "gzip")), 200);
    assert_eq!(receiver.service("shop").unwrap().count(), 5);
    assert_eq!(receiver.service("unknown_service").unwrap().count(), 5);
}

#[test]
fn refuses_bad_transport() {
    let receiver = Receiver::start().unwrap();
    let good = || body(LABELS, &[profile().encode_to_vec()]);
    assert_eq!(status(post(&receiver, "/push", "application/proto", good())), 404);
    assert_eq!(status(post(&receiver, rules::PATH, "application/x-protobuf", good())), 415);
    assert_eq!(status(request(&receiver, body(LABELS, &[]))), 400);
    for garbage in [&b"\x1f\x8bnot gzip"[..], b"\xff\xff"] {
        assert_eq!(status(request(&receiver, body(LABELS, &[garbage.into()]))), 500);
    }
    assert!(receiver.stored().is_err());
}

#[test]
fn refuses_bad_labels() {
    let receiver = Receiver::start().unwrap();
    let with = |labels: &[(&str, &str)]| {
        status(request(&receiver, body(labels, &[profile().encode_to_vec()])))
    };
    let plus = |name, value| with(&[LABELS, &[(name, value)]].concat());
    assert_eq!(with(&LABELS[1..]), 400);
    assert_eq!(with(&[LABELS[0], ("service_name", "")]), 400);
    assert_eq!(plus("service_name", "twice"), 400);
    assert_eq!(plus("a.b", "c"), 400);
    let long = "x".repeat(2049);
    assert_eq!(plus(&long[..1024], &long[..2048]), 200);
    assert_eq!(plus(&long[..1025], "c"), 400);
    assert_eq!(plus("a", &long), 400);
    let many: Vec<_> = (1..=29).map(|length| (&long[..length], "c")).collect();
    assert_eq!(with(&[LABELS, &many[..28]].concat()), 200);
    assert_eq!(with(&[LABELS, &many].concat()), 400);
}

#[test]
fn refuses_bad_profiles() {
    let damages: [fn(&mut wire::Profile); 16] = [
        |profile| profile.period_type = None,
        |profile| profile.sample_type.clear(),
        |profile| profile.sample[0].value.push(1),
        |profile| profile.sample[0].value[0] = -1,
        |profile| profile.sample[0].location_id = vec![1; 1001],
        |profile| profile.sample = vec![profile.sample[0].clone(); 16_001],
        |profile| profile.location[0].id = 0,
        |profile| profile.location[0].line.clear(),
        |profile| profile.location[0].mapping_id = 7,
        |profile| profile.function[0].name = 4,
        |profile| profile.string_table[0] = "x".into(),
        |profile| profile.string_table[1] = "off-cpu".into(),
        |profile| profile.string_table[3] = vec![0xff],
        |profile| profile.string_table[3] = vec![b'x'; 65_536],
        |profile| profile.time_nanos -= 61 * MINUTE_NANOS,
        |profile| profile.time_nanos += 11 * MINUTE_NANOS,
    ];
    let receiver = Receiver::start().unwrap();
    for (index, damage) in damages.iter().enumerate() {
        let mut damaged = profile();
        damage(&mut damaged);
        assert_eq!(push(&receiver, &damaged), 400, "damage {index}");
    }
    let mut largest = profile();
    largest.sample = vec![largest.sample[0].clone(); 16_000];
    largest.sample[0].location_id = vec![1; 1000];
    assert_eq!(push(&receiver, &largest), 200);
}

#[test]
fn limits_size_and_rate() {
    let receiver = Receiver::start().unwrap();
    let two = [padded(1900).encode_to_vec(), padded(1900).encode_to_vec()];
    assert_eq!(status(request(&receiver, body(LABELS, &two))), 429);
    assert_eq!(receiver.stored().unwrap().len(), 1, "the first of the two is kept");
    assert_eq!(push(&receiver, &padded(4200)), 400);
    assert_eq!(push(&Receiver::start().unwrap(), &padded(2100)), 429);
}

#[test]
fn keeps_one_profile_for_each_label_set_and_time() {
    let receiver = Receiver::start().unwrap();
    let mut profile = profile();
    receiver.script([Behaviour::StoreThenFail(503)]);
    assert_eq!(push(&receiver, &profile), 503);
    assert_eq!(receiver.profile().unwrap().count(), 5);
    assert_eq!(push(&receiver, &profile), 200);
    assert_eq!(receiver.profile().unwrap().count(), 5);
    profile.sample[0].value[0] = 6;
    assert_eq!(push(&receiver, &profile), 200);
    assert!(receiver.profile().is_err());
}

#[test]
fn fails_as_scripted() {
    let receiver = Receiver::start().unwrap();
    let good = || request(&receiver, body(LABELS, &[profile().encode_to_vec()]));
    receiver.script([Behaviour::Fail(429), Behaviour::Reset, Behaviour::Hang]);
    receiver.behave(Behaviour::Fail(503));
    assert!(good().send().unwrap().text().unwrap().contains("resource_exhausted"));
    assert!(!good().send().unwrap_err().is_timeout());
    assert!(good().timeout(Duration::from_secs(1)).send().unwrap_err().is_timeout());
    assert_eq!(status(good()), 503);
    assert_eq!(receiver.requests(), 4);
    assert!(receiver.stored().unwrap().is_empty());
}
