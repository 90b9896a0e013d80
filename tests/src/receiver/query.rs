//! Two methods of `querier.v1`: how to call them, and the stand-in's answers.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;

use super::Stored;
use crate::http;
use crate::profile::{Profile, wire};

pub const PATH: &str = "/querier.v1.QuerierService/";
const HOUR_MS: i64 = 3_600_000;

#[derive(Message)]
struct SelectMergeProfile {
    #[prost(string, tag = "1")]
    profile_type: String,
    #[prost(string, tag = "2")]
    selector: String,
    #[prost(int64, tag = "3")]
    start: i64,
    #[prost(int64, tag = "4")]
    end: i64,
}

#[derive(Message)]
struct SelectMergeSpanProfile {
    #[prost(string, tag = "1")]
    profile_type: String,
    #[prost(string, tag = "2")]
    selector: String,
    #[prost(string, repeated, tag = "3")]
    spans: Vec<String>,
    #[prost(int64, tag = "4")]
    start: i64,
    #[prost(int64, tag = "5")]
    end: i64,
}

#[derive(Message)]
struct SpanProfile {
    #[prost(message, optional, tag = "1")]
    flame_graph: Option<FlameGraph>,
}

#[derive(Message)]
pub struct FlameGraph {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
    #[prost(uint64, tag = "3")]
    pub total: u64,
}

/// Asks a server about the last hour. A selector's labels are matched by equality.
pub struct Querier<'a> {
    pub url: &'a str,
    pub tenant: &'a str,
}

impl Querier<'_> {
    pub fn profile(&self, profile_type: &str, labels: &[(&str, &str)]) -> Result<Profile> {
        let (profile_type, selector, (start, end)) =
            (profile_type.into(), selector(labels), range()?);
        let request = SelectMergeProfile { profile_type, selector, start, end };
        let merged = wire::Profile::decode(&*self.call("SelectMergeProfile", &request)?)?;
        if merged.sample.is_empty() { Ok(Profile::default()) } else { Profile::resolve(&merged) }
    }

    pub fn span(
        &self,
        profile_type: &str,
        labels: &[(&str, &str)],
        id: &str,
    ) -> Result<FlameGraph> {
        let (profile_type, selector, (start, end)) =
            (profile_type.into(), selector(labels), range()?);
        let request =
            SelectMergeSpanProfile { profile_type, selector, spans: vec![id.into()], start, end };
        let answer = self.call("SelectMergeSpanProfile", &request)?;
        SpanProfile::decode(&*answer)?.flame_graph.context("no flame graph")
    }

    fn call(&self, method: &str, request: &impl Message) -> Result<Vec<u8>> {
        let response = http::client()?
            .post(format!("{}{PATH}{method}", self.url))
            .header("content-type", "application/proto")
            .header("x-scope-orgid", self.tenant)
            .body(request.encode_to_vec())
            .send()?;
        ensure!(response.status() == 200, "{method}: {}", response.text()?);
        Ok(response.bytes()?.into())
    }
}

fn selector(labels: &[(&str, &str)]) -> String {
    let matchers = Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value:?}")));
    format!("{{{}}}", matchers.join(","))
}

fn range() -> Result<(i64, i64)> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
    Ok((now - HOUR_MS, now + 60_000))
}

pub(super) fn answer(method: &str, body: &[u8], stored: &[&Stored]) -> Result<Vec<u8>> {
    match method {
        "SelectMergeProfile" => {
            let query = SelectMergeProfile::decode(body)?;
            Ok(pprof(&select(stored, &query.profile_type, &query.selector)).encode_to_vec())
        }
        "SelectMergeSpanProfile" => {
            let query = SelectMergeSpanProfile::decode(body)?;
            let profile = select(stored, &query.profile_type, &query.selector)
                .only(|sample| query.spans.iter().any(|id| id == sample.label("span_id")));
            let names = profile.frames().map(|frame| frame.function.clone()).collect();
            let flame_graph = Some(FlameGraph { names, total: profile.weight_of(|_| true) });
            Ok(SpanProfile { flame_graph }.encode_to_vec())
        }
        _ => bail!("the stand-in has no method {method}"),
    }
}

/// A profile counts as often as it was stored, as it does until it is compacted.
fn select(stored: &[&Stored], profile_type: &str, selector: &str) -> Profile {
    let matchers = selector.trim_matches(['{', '}']).split(',').filter_map(|it| it.split_once('='));
    let mut merged = Profile::default();
    for Stored { labels, profile, copies, .. } in stored {
        let period = profile.period_type.as_deref().unwrap_or("/");
        let id =
            |kind: &String| format!("{}:{kind}:{period}", labels["__name__"]).replace('/', ":");
        let Some(column) = profile.sample_types.iter().position(|it| id(it) == profile_type) else {
            continue;
        };
        for mut sample in profile.samples.clone() {
            sample.labels.extend(labels.clone());
            sample.weight = sample.values[column] * copies;
            if matchers.clone().all(|(name, value)| sample.label(name) == value.trim_matches('"')) {
                merged.samples.push(sample);
            }
        }
    }
    merged
}

/// With a function and a location for every frame.
fn pprof(profile: &Profile) -> wire::Profile {
    let mut pprof = wire::Profile {
        string_table: vec![Vec::new()],
        sample_type: vec![wire::ValueType::default()],
        ..Default::default()
    };
    for sample in &profile.samples {
        let mut location_id = Vec::new();
        for frame in &sample.frames {
            let id = pprof.string_table.len() as u64;
            pprof.string_table.push(frame.function.clone().into());
            pprof.function.push(wire::Function { id, name: id as i64, ..Default::default() });
            let line = vec![wire::Line { function_id: id, line: 0 }];
            pprof.location.push(wire::Location { id, line, ..Default::default() });
            location_id.push(id);
        }
        pprof.sample.push(wire::Sample {
            location_id,
            value: vec![sample.weight as i64],
            label: vec![],
        });
    }
    pprof
}
