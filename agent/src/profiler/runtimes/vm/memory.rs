//! Reads a process's memory for a VM's decoders. Every byte of it is the workload's to choose.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

/// Small reads fetch this much, since a system call costs more than many bytes. It divides a page.
const LINE_BYTES: usize = 512;
/// What one frame, or one VM's tables, may take. Reads beyond that fail.
const MAX_LINES: usize = 4096;
const MAX_READS: u32 = 1 << 20;

/// Fills a buffer from an address, and returns whether it could.
type Source<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

/// A view of a process's memory for one job. What it has read once stays as it was.
pub struct Memory<'a> {
    source: Source<'a>,
    lines: HashMap<u64, Option<Box<[u8; LINE_BYTES]>>>,
    reads: u32,
    pub allowance: &'a Allowance,
}

impl<'a> Memory<'a> {
    pub fn new(source: Source<'a>, allowance: &'a Allowance) -> Self {
        Self { source, lines: HashMap::default(), reads: 0, allowance }
    }

    /// Makes the next reads see the memory as it is by then.
    pub fn refresh(&mut self) {
        self.lines.clear();
    }

    /// For what is large, and is read once.
    pub fn read_directly(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        (self.source)(address, bytes).then_some(())
    }

    /// From `address` to the end of its line.
    fn line(&mut self, address: u64) -> Option<&[u8]> {
        let (within, source) = (address as usize % LINE_BYTES, self.source);
        let start = address - within as u64;
        self.reads = self.reads.saturating_add(1);
        if self.lines.len() >= MAX_LINES || self.reads > MAX_READS || start == 0 {
            return None;
        }
        let line = self.lines.entry(start).or_insert_with(|| {
            let mut line = Box::new([0; LINE_BYTES]);
            source(start, &mut *line).then_some(line)
        });
        Some(&line.as_ref()?[within..])
    }

    fn fill(&mut self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let line = self.line(address)?;
            let (now, later) = bytes.split_at_mut(line.len().min(bytes.len()));
            now.copy_from_slice(&line[..now.len()]);
            (address, bytes) = (address.wrapping_add(now.len() as u64), later);
        }
        Some(())
    }

    /// The value at an offset in an object.
    pub fn get<T: bytemuck::Pod>(&mut self, object: u64, offset: impl Into<u64>) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(object.wrapping_add(offset.into()), bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    /// `None` for a null pointer too.
    pub fn pointer(&mut self, object: u64, offset: impl Into<u64>) -> Option<u64> {
        self.get(object, offset).filter(|&pointer| pointer != 0)
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= MAX_LINES * LINE_BYTES).then_some(length)?];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// The bytes from `address` on, for as long as they can be read.
    pub fn stream(&mut self, address: u64) -> impl Iterator<Item = u8> {
        (0_u64..).map_while(move |offset| self.get(address, offset))
    }

    /// The start of a C string.
    pub fn c_string(&mut self, address: u64) -> Option<String> {
        let bytes = Vec::from_iter(self.stream(address).take(128).take_while(|&byte| byte != 0));
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// What `read` gives, if the sampled object is there before and after. A check afterwards alone would
/// pass if another object had taken its place, and an equal one had come back.
pub fn while_unchanged<T>(
    memory: &mut Memory,
    is_there: impl Fn(&mut Memory) -> bool,
    read: impl FnOnce(&mut Memory) -> Option<T>,
) -> Option<T> {
    is_there(memory).then_some(())?;
    let value = read(memory)?;
    memory.refresh();
    is_there(memory).then_some(value)
}

impl cairn_ebpf::runtimes::Memory for Memory<'_> {
    fn word(&mut self, address: u64) -> u64 {
        self.get(address, 0_u64).unwrap_or(0)
    }

    fn piece(&mut self, address: u64, bytes: u64) -> [u64; 4] {
        let mut words = [0; 4];
        let wanted = &mut bytemuck::bytes_of_mut(&mut words)[..bytes.min(32) as usize];
        self.fill(address, wanted).map_or([0; 4], |()| words)
    }
}

/// The bytes that are left for what all VMs' decoders keep between frames.
#[derive(Clone)]
pub struct Allowance(Arc<AtomicUsize>);

/// Bytes of an [`Allowance`], which go back when this is dropped.
pub struct Lease(Allowance, usize);

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(bytes.into()))
    }

    pub fn lease(&self, bytes: usize) -> Option<Lease> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).ok()?;
        Some(Lease(self.clone(), bytes))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.0.fetch_add(self.1, Relaxed);
    }
}

/// Runs `decode` on a memory that has `bytes` over and over.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8], decode: impl FnOnce(&mut Memory)) {
    let source = |address: u64, into: &mut [u8]| {
        let start = address.checked_rem(bytes.len() as u64).unwrap_or(0) as usize;
        into.iter_mut().zip(bytes.iter().cycle().skip(start)).for_each(|(to, from)| *to = *from);
        !bytes.is_empty()
    };
    // Tables never end in such a memory, so with all its reads each input would take a long time.
    let (reads, allowance) = (MAX_READS - (1 << 14), Allowance::new(1 << 20));
    decode(&mut Memory { reads, ..Memory::new(&source, &allowance) });
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn an_object_that_gives_way_or_comes_back_at_any_read_lends_no_name() {
        const SAMPLED: u8 = 1;
        const OTHER: u8 = 2;
        let (identity, name) = (4096, 8192);
        let read = |first: u8, then: u8, reads_until_then: usize| {
            let reads = Cell::new(0);
            let source = |_, bytes: &mut [u8]| {
                let is_early = reads.replace(reads.get() + 1) < reads_until_then;
                bytes.fill(if is_early { first } else { then });
                true
            };
            while_unchanged(
                &mut Memory::new(&source, &Allowance::new(0)),
                |memory| memory.get(identity, 0_u64) == Some(SAMPLED),
                |memory| memory.get::<u8>(name, 0_u64),
            )
        };
        assert_eq!(read(SAMPLED, SAMPLED, 0), Some(SAMPLED));
        for reads in 0..4 {
            assert_ne!(read(SAMPLED, OTHER, reads), Some(OTHER));
            assert_ne!(read(OTHER, SAMPLED, reads), Some(OTHER));
        }
    }
}
