//! What waits in a queue, whatever its format.

use std::sync::Arc;

use flate2::{Compress, Compression, FlushCompress, Status};

/// Encoded samples. They never change, so a retry sends the same bytes.
pub trait Payload: Send + Sync + 'static {
    fn samples(&self) -> u64;

    fn memory_bytes(&self) -> usize;

    /// What it takes of a server's rate limit, which counts bytes before compression.
    fn charged_bytes(&self) -> usize;
}

/// The payloads of one request.
pub type Request<P> = Vec<Arc<P>>;

pub fn samples<P: Payload>(payloads: &[Arc<P>]) -> u64 {
    payloads.iter().map(|payload| payload.samples()).sum()
}

#[derive(Debug)]
pub struct Encoded<P> {
    pub payloads: Vec<Arc<P>>,
    /// Samples that are in no payload.
    pub unencodable: u64,
}

impl<P> Default for Encoded<P> {
    fn default() -> Self {
        Self { payloads: Vec::new(), unencodable: 0 }
    }
}

/// Setting a compressor up costs more than a usual profile does, so one serves a whole interval.
pub struct Compressor(Compress);

impl Compressor {
    pub fn new() -> Self {
        Self(Compress::new_gzip(Compression::new(2), 15))
    }

    pub fn gzip(&mut self, bytes: &[u8]) -> Option<Box<[u8]>> {
        // Bytes that do not compress grow by less than this.
        let mut gzip = Vec::with_capacity(bytes.len() + bytes.len() / 4 + 64);
        self.0.reset();
        let status = self.0.compress_vec(bytes, &mut gzip, FlushCompress::Finish).ok()?;
        (status == Status::StreamEnd).then(|| gzip.into())
    }
}
