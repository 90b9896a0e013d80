//! Cuts an interval's profile into pieces that a Pyroscope server with default limits accepts.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cairn_profile::pprof::{self, Options};
use cairn_profile::{self as profile, Event, LabelSet, Profile, Sample};
use flate2::{Compress, Compression, FlushCompress, Status};
use foldhash::HashMap;

use crate::output::label;

/// Tried in turn on a stack that is too large by itself. The server's own limit is 65,535.
const STRING_BYTES: [usize; 3] = [16 << 10, 512, 64];

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub stacks: usize,
    /// Before compression.
    pub bytes: usize,
    /// The labels that samples may have, which count towards those of a series.
    pub sample_labels: usize,
    /// Before v2.1, the server makes a series of each `trace_id`.
    pub trace_ids: bool,
}

impl Bounds {
    /// Half of the server's burst, which all nodes share: a larger profile would seldom get in.
    pub const PYROSCOPE: Self =
        Self { stacks: 16_000, bytes: 1 << 20, sample_labels: 0, trace_ids: false };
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

/// Setting a compressor up costs more than a usual profile does, so one serves all label sets.
struct Packer {
    event: Event,
    compressor: Compress,
    /// As long as a profile may be.
    buffer: Vec<u8>,
    encoded: Encoded,
}

pub fn pack(mut profile: Profile, bounds: Bounds) -> Encoded {
    let samples = std::mem::take(&mut profile.samples);
    let options =
        Options { process_labels: false, trace_ids: bounds.trace_ids, ..Options::of(&profile) };
    let mut by_process = HashMap::<_, Vec<_>>::default();
    for sample in samples {
        by_process.entry(sample.process().clone()).or_default().push(sample);
    }
    let mut by_labels = BTreeMap::<_, Vec<_>>::new();
    for (process, samples) in by_process {
        by_labels
            .entry(label::of(&process).leaving_room(bounds.sample_labels))
            .or_default()
            .extend(samples);
    }
    let mut packer = Packer {
        event: profile.event.clone(),
        compressor: Compress::new_gzip(Compression::new(2), 15),
        buffer: vec![0; bounds.bytes],
        encoded: Encoded::default(),
    };
    for (labels, samples) in &by_labels {
        samples.chunks(bounds.stacks).for_each(|samples| packer.add(labels, samples, options));
    }
    packer.encoded
}

impl Packer {
    fn add(&mut self, labels: &LabelSet, samples: &[Sample], options: Options<'_>) {
        let start = options.start + Duration::from_nanos(self.encoded.requests.len() as u64);
        let attempts = if samples.len() > 1 { 1 } else { usize::MAX };
        let fitting = STRING_BYTES.into_iter().take(attempts).find_map(|max_string_bytes| {
            self.encode(samples, Options { start, max_string_bytes, ..options })
        });
        match fitting {
            Some((gzip, uncompressed_bytes)) => self.encoded.requests.push(Arc::new(Request {
                labels: labels.clone(),
                event: self.event.clone(),
                start,
                gzip,
                uncompressed_bytes,
                samples: profile::count(samples),
            })),
            None if samples.len() > 1 => {
                for half in samples.chunks(samples.len().div_ceil(2)) {
                    self.add(labels, half, options);
                }
            }
            None => self.encoded.unencodable += profile::count(samples),
        }
    }

    /// The pprof, and its length before compression. `None` if that is too long.
    fn encode(&mut self, samples: &[Sample], options: Options<'_>) -> Option<(Box<[u8]>, usize)> {
        let mut out = io::Cursor::new(&mut self.buffer[..]);
        pprof::write_uncompressed(&[(&self.event, samples)], options, &mut out).ok()?;
        let length = out.position() as usize;
        // Bytes that do not compress grow by less than this.
        let mut gzip = Vec::with_capacity(length + length / 4 + 64);
        self.compressor.reset();
        let status =
            self.compressor.compress_vec(&self.buffer[..length], &mut gzip, FlushCompress::Finish);
        (status.ok()? == Status::StreamEnd).then(|| (gzip.into(), length))
    }
}
