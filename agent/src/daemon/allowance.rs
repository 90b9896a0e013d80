//! The memory that all HTTP requests share. A request is refused when that memory is used up, so
//! clients can neither take the agent over its budget nor cause samples to be dropped.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Bytes;

/// A lease grows in steps of this size, so that few writes need to ask.
const STEP: u64 = 64 << 10;
const SPENT: &str =
    "the memory for requests is spent; try later, ask for a shorter time, or raise memory_budget";

#[derive(Clone)]
pub struct Allowance {
    pub bytes: u64,
    left: Arc<AtomicU64>,
}

/// One request's part of the allowance, which goes back when this is dropped.
pub struct Lease {
    left: Arc<AtomicU64>,
    bytes: u64,
}

/// A body, which keeps its lease until the client has taken it.
struct Answer<T> {
    body: Vec<u8>,
    lease: Lease,
    _held: T,
}

impl Allowance {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, left: Arc::new(bytes.into()) }
    }

    pub fn lease(&self) -> Lease {
        Lease { left: Arc::clone(&self.left), bytes: 0 }
    }

    /// The body that `write` makes. `held` lives until the client has taken it.
    pub fn answer(
        &self,
        held: impl Send + 'static,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Bytes> {
        let mut answer = Answer { body: Vec::new(), lease: self.lease(), _held: held };
        write(&mut answer).map(|()| Bytes::from_owner(answer))
    }
}

impl Lease {
    /// Grows the lease to at least `bytes`. The error's kind is `QuotaExceeded`.
    pub fn cover(&mut self, bytes: u64) -> io::Result<()> {
        if bytes > self.bytes {
            let more = (bytes - self.bytes).next_multiple_of(STEP);
            let taken = self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(more));
            taken.map_err(|_| io::Error::new(io::ErrorKind::QuotaExceeded, SPENT))?;
            self.bytes += more;
        }
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.left.fetch_add(self.bytes, Relaxed);
    }
}

impl<T> Write for Answer<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.lease.cover((self.body.len() + bytes.len()) as u64)?;
        self.body.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T> AsRef<[u8]> for Answer<T> {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_holds_its_memory_until_it_is_taken() {
        let allowance = Allowance::new(4 * STEP);
        let answer = || allowance.answer((), |out| out.write_all(&[7; 3 * STEP as usize]));
        let first = answer().unwrap();
        assert_eq!(answer().unwrap_err().kind(), io::ErrorKind::QuotaExceeded);
        drop(first);
        assert_eq!(answer().unwrap().len() as u64, 3 * STEP);
    }
}
