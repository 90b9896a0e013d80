//! Cuts an interval's profile into pieces that a Pyroscope server with default limits accepts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cairn_profile::encode::pprof::{self, Options};
use cairn_profile::{self as profile, Event, LabelSet, Profile, Sample};
use foldhash::HashMap;

use crate::output::label;

/// Tried in turn on a stack that is too large by itself. The server's own limit is 65,535.
const STRING_BYTES: [usize; 3] = [16 << 10, 512, 64];

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub stacks: usize,
    /// Before compression.
    pub bytes: usize,
}

impl Bounds {
    /// Half of the server's burst, which all nodes share: a larger profile would seldom get in.
    pub const PYROSCOPE: Self = Self { stacks: 16_000, bytes: 1 << 20 };
}

/// One pprof for one label set. It never changes, so a retry sends the same bytes.
#[derive(Debug)]
pub struct Request {
    pub labels: LabelSet,
    pub event: Event,
    /// Distinct for each request: the server keeps one profile for each label set and time.
    pub start: SystemTime,
    pub gzip: Box<[u8]>,
    pub uncompressed_bytes: usize,
    pub samples: u64,
}

#[derive(Debug, Default)]
pub struct Encoded {
    pub requests: Vec<Arc<Request>>,
    /// Samples that are in no request.
    pub unencodable: u64,
}

pub fn pack(mut profile: Profile, bounds: Bounds) -> Encoded {
    let samples = std::mem::take(&mut profile.samples);
    let options = Options { process_labels: false, ..Options::of(&profile) };
    let mut by_process = HashMap::<_, Vec<_>>::default();
    for sample in samples {
        let process = sample.process.clone();
        by_process.entry(process).or_default().push(sample);
    }
    let mut by_labels = BTreeMap::<_, Vec<_>>::new();
    for (process, samples) in by_process {
        let labels = label::of(&process);
        by_labels.entry(labels).or_default().extend(samples);
    }
    let mut encoded = Encoded::default();
    for (labels, samples) in &by_labels {
        for samples in samples.chunks(bounds.stacks) {
            encoded.add(labels, samples, options, bounds.bytes);
        }
    }
    encoded
}

impl Encoded {
    fn add(
        &mut self,
        labels: &LabelSet,
        samples: &[Sample],
        options: Options<'_>,
        max_bytes: usize,
    ) {
        let start = options.start + Duration::from_nanos(self.requests.len() as u64);
        let attempts = if samples.len() > 1 { 1 } else { usize::MAX };
        let encodings = STRING_BYTES.into_iter().map(|max_string_bytes| {
            let options = Options { start, max_string_bytes, ..options };
            pprof::uncompressed(samples, options)
        });
        let fitting = encodings.take(attempts).find(|b| b.len() <= max_bytes);
        match fitting.map(|bytes| (pprof::gzip(&bytes), bytes.len())) {
            Some((Ok(gzip), uncompressed_bytes)) => self.requests.push(Arc::new(Request {
                labels: labels.clone(),
                event: options.event.clone(),
                start,
                gzip: gzip.into(),
                uncompressed_bytes,
                samples: profile::count(samples),
            })),
            None if samples.len() > 1 => {
                for half in samples.chunks(samples.len().div_ceil(2)) {
                    self.add(labels, half, options, max_bytes);
                }
            }
            _ => self.unencodable += profile::count(samples),
        }
    }
}
