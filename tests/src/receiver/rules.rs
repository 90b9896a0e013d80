//! What Pyroscope refuses, and with which status.

use std::fmt::Display;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use prost::Message;

use super::push::{LabelPair, PushRequest};
use super::{Labels, RateLimit, Request, Response, Stored};
use crate::profile::{Profile, decompress, wire};

pub const PATH: &str = "/push.v1.PusherService/Push";

const MIB: usize = 1 << 20;
const MAX_REQUEST_BYTES: usize = 256 * MIB;
const MAX_PROFILE_BYTES: usize = 4 * MIB;
const MAX_SAMPLES: usize = 16_000;
const MAX_SAMPLE_LABELS: usize = 100;
const MAX_SERIES_LABELS: usize = 30;
const MAX_LABEL_NAME_BYTES: usize = 1024;
const MAX_LABEL_VALUE_BYTES: usize = 2048;
const MAX_DEPTH: usize = 1000;
const MAX_STRING_BYTES: usize = 65_535;
const MAX_AGE: Duration = Duration::from_secs(3600);
const MAX_LEAD: Duration = Duration::from_secs(600);

pub struct Refusal {
    pub status: u16,
    pub message: String,
    /// Whether the same bytes would be refused at any time.
    pub is_final: bool,
}

impl Refusal {
    pub fn new(status: u16, message: impl Display) -> Self {
        Self { status, message: format!("{message:#}"), is_final: true }
    }

    pub fn response(&self) -> Response {
        let code = match self.status {
            400 => "invalid_argument",
            401 => "unauthenticated",
            403 => "permission_denied",
            404 => "not_found",
            409 => "aborted",
            429 => "resource_exhausted",
            503 => "unavailable",
            504 => "deadline_exceeded",
            _ => "unknown",
        };
        let body = serde_json::json!({ "code": code, "message": self.message });
        Response::Answer {
            status: self.status,
            content_type: "application/json",
            body: body.to_string().into(),
        }
    }
}

fn require(condition: bool, status: u16, otherwise: &str) -> Result<(), Refusal> {
    condition.then_some(()).ok_or_else(|| Refusal::new(status, otherwise))
}

/// One profile of a request.
pub struct Pushed {
    pub id: String,
    labels: Vec<LabelPair>,
    raw: Vec<u8>,
    plain: Vec<u8>,
}

pub fn unpack(request: &Request) -> Result<Vec<Pushed>, Refusal> {
    require(request.path == PATH, 404, "no such route")?;
    require(request.method == "POST", 405, "not a POST")?;
    let is_proto = request.header("content-type") == Some("application/proto");
    require(is_proto, 415, "not application/proto")?;
    require(request.header("content-length").is_some(), 411, "no Content-Length")?;
    let body = match request.header("content-encoding") {
        Some("gzip") => decompress(&request.body).map_err(|error| Refusal::new(400, error))?,
        _ => request.body.clone(),
    };
    require(body.len() <= MAX_REQUEST_BYTES, 429, "the message is too large")?;
    let message = PushRequest::decode(&*body).map_err(|error| Refusal::new(400, error))?;

    let mut profiles = Vec::new();
    for series in message.series {
        for sample in series.samples {
            profiles.push(Pushed {
                labels: series.labels.clone(),
                plain: decompress(&sample.raw_profile).map_err(|error| Refusal::new(500, error))?,
                raw: sample.raw_profile,
                id: sample.id,
            });
        }
    }
    require(!profiles.is_empty(), 400, "no profiles")?;
    let total: usize = profiles.iter().map(|profile| profile.plain.len()).sum();
    require(total <= MAX_REQUEST_BYTES, 400, "the profiles are too large")?;
    Ok(profiles)
}

pub fn admit(pushed: Pushed, limiter: &mut Limiter) -> Result<Stored, Refusal> {
    require(pushed.plain.len() <= MAX_PROFILE_BYTES, 400, "the profile is too large")?;
    let message =
        wire::Profile::decode(&*pushed.plain).map_err(|error| Refusal::new(500, error))?;
    let label_bytes = pushed.labels.iter().map(|pair| pair.name.len() + pair.value.len());
    let charged_bytes = pushed.plain.len() + label_bytes.sum::<usize>();
    limiter.charge(charged_bytes)?;

    let labels = series_labels(pushed.labels)?;
    let mut profile = Profile::resolve(&message).map_err(|error| Refusal::new(400, error))?;
    check_profile(&message, &labels)?;
    let hyphen = profile.sample_types.iter().any(|kind| kind.contains(['-', ':']));
    require(!hyphen, 400, "a sample type has a hyphen or a colon")?;
    profile.time_nanos = checked_time(profile.time_nanos)?;
    Ok(Stored { labels, profile, charged_bytes, copies: 1, digest: super::digest(&pushed.raw) })
}

fn series_labels(pairs: Vec<LabelPair>) -> Result<Labels, Refusal> {
    let mut labels = Labels::new();
    for LabelPair { name, value } in pairs {
        require(name != "service_name" || !value.is_empty(), 400, "service_name is empty")?;
        require(labels.insert(name, value).is_none(), 400, "a label is repeated")?;
    }
    labels.retain(|_, value| !value.is_empty());
    require(labels.contains_key("__name__"), 400, "no __name__")?;
    labels.entry("service_name".into()).or_insert_with(|| "unknown_service".into());
    check_labels(&labels)?;
    Ok(labels)
}

fn check_labels(labels: &Labels) -> Result<(), Refusal> {
    require(labels.len() <= MAX_SERIES_LABELS, 400, "too many labels")?;
    for (name, value) in labels {
        let legal = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric());
        require(legal, 400, "a label's name is not a legacy one")?;
        require(name.len() <= MAX_LABEL_NAME_BYTES, 400, "a label's name is too long")?;
        require(value.len() <= MAX_LABEL_VALUE_BYTES, 400, "a label's value is too long")?;
    }
    Ok(())
}

/// For a profile whose references all resolve.
fn check_profile(profile: &wire::Profile, series: &Labels) -> Result<(), Refusal> {
    require(profile.sample.len() <= MAX_SAMPLES, 400, "too many samples")?;
    require(profile.period_type.is_some(), 400, "without a period type, Go's generics lose it")?;
    let long = profile.string_table.iter().any(|text| text.len() > MAX_STRING_BYTES);
    require(!long, 400, "a string would lose its head")?;
    let text = |index: i64| String::from_utf8_lossy(&profile.string_table[index as usize]).into();
    for sample in &profile.sample {
        require(sample.location_id.len() <= MAX_DEPTH, 400, "a stack would lose its leaf end")?;
        require(sample.value.iter().any(|&value| value != 0), 400, "a sample is all zeros")?;
        require(sample.label.len() <= MAX_SAMPLE_LABELS, 400, "a sample has too many labels")?;
        // A sample's string labels become labels of its series.
        let own = sample.label.iter().filter(|label| label.text != 0);
        let mut labels: Labels = own.map(|label| (text(label.key), text(label.text))).collect();
        labels.extend(series.clone());
        check_labels(&labels)?;
    }
    Ok(())
}

/// For a profile from OTLP, to whose labels the server adds two more.
pub fn check_converted(series: &Labels, profile: &Profile) -> Result<(), Refusal> {
    require(profile.samples.len() <= MAX_SAMPLES, 400, "too many samples")?;
    for sample in &profile.samples {
        let own = sample.labels.keys().filter(|key| !["span_id", "trace_id"].contains(&&***key));
        require(series.len() + own.count() + 2 <= MAX_SERIES_LABELS, 400, "too many labels")?;
    }
    checked_time(profile.time_nanos).map(drop)
}

fn checked_time(time_nanos: i64) -> Result<i64, Refusal> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    if time_nanos == 0 {
        return Ok(now.as_nanos() as i64);
    }
    let time = Duration::from_nanos(time_nanos.max(0) as u64);
    require(time + MAX_AGE >= now, 400, "the profile is too old")?;
    require(time <= now + MAX_LEAD, 400, "the profile is from the future")?;
    Ok(time_nanos)
}

/// The tenant's token bucket.
pub struct Limiter {
    limit: RateLimit,
    bytes: usize,
    filled: Instant,
}

impl Limiter {
    pub fn new(limit: RateLimit) -> Self {
        Self { limit, bytes: limit.burst_bytes, filled: Instant::now() }
    }

    pub fn charge(&mut self, bytes: usize) -> Result<(), Refusal> {
        require(bytes <= self.limit.burst_bytes, 429, "the profile is over the burst")?;
        let earned = self.filled.elapsed().as_secs_f64() * self.limit.bytes_per_second as f64;
        self.bytes = self.limit.burst_bytes.min(self.bytes + earned as usize);
        self.filled = Instant::now();
        self.bytes = self.bytes.checked_sub(bytes).ok_or_else(|| Refusal {
            is_final: false,
            ..Refusal::new(429, "over the rate limit")
        })?;
        Ok(())
    }
}
