//! Parsers for the files that workloads map. They do no I/O and trust nothing that they read.

pub mod assembly;
pub mod elf;
#[cfg(test)]
pub mod fixtures;
pub mod go;
pub mod probes;
pub mod publishers;
pub mod rows;
pub mod symbols;
pub mod thread_locals;

/// Searches `len` rising addresses for the last that is at most `address`. Gives zero if none is.
fn last_at_or_before(len: usize, address: u64, get: impl Fn(usize) -> Option<u64>) -> usize {
    let (mut low, mut high) = (0, len);
    while high - low > 1 {
        let middle = low.midpoint(high);
        if get(middle).is_some_and(|found| found <= address) {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}
