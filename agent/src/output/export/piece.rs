//! Cuts an interval's profile into pprofs that a Pyroscope server with default limits accepts.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cairn_profile::pprof::{self, Options};
use cairn_profile::{self as profile, Event, LabelSet, Profile, Sample};

use super::payload::{Compressor, Encoded, Payload};
use super::series::{self, MAX_STACKS, PIECE_SPACING};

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
        Self { stacks: MAX_STACKS, bytes: 1 << 20, sample_labels: 0, trace_ids: false };
}

/// One pprof for one label set.
#[derive(Debug)]
pub struct Piece {
    pub labels: LabelSet,
    pub event: Event,
    /// No two of an interval's pieces have the same, since it names their files.
    pub start: SystemTime,
    pub gzip: Box<[u8]>,
    pub uncompressed_bytes: usize,
    pub samples: u64,
}

impl Piece {
    fn label_bytes(&self) -> usize {
        self.labels.pairs().map(|(name, value)| name.len() + value.len()).sum()
    }
}

impl Payload for Piece {
    fn samples(&self) -> u64 {
        self.samples
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.label_bytes() + self.gzip.len()
    }

    fn charged_bytes(&self) -> usize {
        self.uncompressed_bytes + self.label_bytes()
    }
}

struct Packer {
    event: Event,
    compressor: Compressor,
    /// As long as a profile may be.
    buffer: Vec<u8>,
    /// How many pieces the current label set has.
    pieces: u32,
    encoded: Encoded<Piece>,
}

pub fn pack(mut profile: Profile, bounds: Bounds) -> Encoded<Piece> {
    let samples = std::mem::take(&mut profile.samples);
    let options =
        Options { process_labels: false, trace_ids: bounds.trace_ids, ..Options::of(&profile) };
    let mut packer = Packer {
        event: profile.event.clone(),
        compressor: Compressor::new(),
        buffer: vec![0; bounds.bytes],
        pieces: 0,
        encoded: Encoded::default(),
    };
    for (labels, samples) in &series::split(samples, bounds.sample_labels) {
        packer.pieces = 0;
        samples.chunks(bounds.stacks).for_each(|samples| packer.add(labels, samples, options));
    }
    packer.encoded
}

impl Packer {
    fn add(&mut self, labels: &LabelSet, samples: &[Sample], options: Options<'_>) {
        let serial = Duration::from_nanos(self.encoded.payloads.len() as u64);
        let start = options.start + PIECE_SPACING * self.pieces + serial;
        let attempts = if samples.len() > 1 { 1 } else { usize::MAX };
        let fitting = STRING_BYTES.into_iter().take(attempts).find_map(|max_string_bytes| {
            self.encode(samples, Options { start, max_string_bytes, ..options })
        });
        match fitting {
            Some((gzip, uncompressed_bytes)) => {
                self.pieces += 1;
                self.encoded.payloads.push(Arc::new(Piece {
                    labels: labels.clone(),
                    event: self.event.clone(),
                    start,
                    gzip,
                    uncompressed_bytes,
                    samples: profile::count(samples),
                }));
            }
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
        Some((self.compressor.gzip(&self.buffer[..length])?, length))
    }
}
