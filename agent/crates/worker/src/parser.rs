//! Holds the files that the agent has opened, and answers questions about them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cairn_ebpf::unwind::Rule;
use cairn_profile::units::FileOffset;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;

use super::archive::{self, Archive};
use super::channel::{Channel, MAX_MESSAGE_BYTES};
use super::image::{Detect, Image};
use super::opener::open_for_reading;
use super::protocol::{Key, Request, Rows, Symbol, Symbols};
use super::symbolizer::Symbolizer;
use crate::chunk::{Chunk, ChunkIndex};
use crate::heap;
use crate::procfs::Resident;

/// Requests for rows come in bursts that use the same pages, so those stay until a pause.
const PAUSE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const SLACK_BYTES: u64 = 384 << 10;
const SLACK_BYTES_IN_A_BURST: u64 = 6 << 20;

/// A file that the agent has opened.
struct Opened {
    whole: Symbolizer,
    archive: Option<Archive>,
}

pub fn serve(agent: &Channel, detect: Detect) -> io::Result<()> {
    let mut files: HashMap<Key, Opened> = HashMap::new();
    let mut memory = Memory::new()?;
    heap::keep_until_trimmed();
    loop {
        if poll(&mut [PollFd::new(agent, PollFlags::IN)], Some(&PAUSE)) == Ok(0) {
            memory.give_back(SLACK_BYTES);
        }
        let (request, mut descriptors) = agent.receive_with_descriptors(None)?;
        let image = descriptors.pop().and_then(|file| Image::map(readable(file)?).ok());
        match request {
            Request::Open(key) => {
                let file = image.map(|image| Opened::new(image, detect));
                agent.send(&file.as_ref().map(|file| file.whole.image().summary()), &[])?;
                files.extend(file.map(|file| (key, file)));
                memory.give_back(SLACK_BYTES_IN_A_BURST);
            }
            Request::Attach(key, proof) => {
                let file = &mut files.get_mut(&key).ok_or(ErrorKind::NotFound)?.whole;
                let image = image.map(Rc::new);
                let taken = image.as_ref().map(|it| file.attach(it, proof).then(|| it.summary()));
                agent.send(&taken, &[])?;
            }
            Request::Rows(key, index) => {
                let file = files.get_mut(&key).ok_or(ErrorKind::NotFound)?;
                agent.send(&file.chunk(index).as_ref().map(Rows::new), &[])?;
                memory.give_back(SLACK_BYTES_IN_A_BURST);
            }
            Request::Name { key, offsets, lines } => {
                let file = files.get_mut(&key).ok_or(ErrorKind::NotFound)?;
                memory.give_back(SLACK_BYTES);
                agent.send(&file.symbols(&offsets, lines), &[])?;
            }
            Request::Close(keys) => {
                files.retain(|key, _| !keys.contains(key));
                agent.send(&(), &[])?;
                memory.at_rest = Resident::default();
            }
        }
    }
}

impl Opened {
    fn new(mut image: Image, detect: Detect) -> Self {
        if image.summary().is_elf {
            image.detect_runtime(detect);
        } else if archive::is_archive(&image) {
            image.mark_as_archive();
        }
        let archive = image.summary().is_archive.then(Archive::default);
        Self { whole: Symbolizer::new(image), archive }
    }

    fn chunk(&mut self, index: ChunkIndex) -> Option<Chunk> {
        let image = self.whole.image();
        match &mut self.archive {
            Some(archive) => Some(archive.chunk(image, index)),
            None if image.summary().is_elf => Some(image.rows()?.chunk(image.bytes(), index)),
            None => Some(Chunk::uniform(Rule::FramePointer)),
        }
    }

    fn symbols(&mut self, offsets: &[FileOffset], lines: bool) -> Symbols {
        let (mut symbols, mut bytes, mut needs) = (Vec::new(), 0, None);
        let mut take = |symbol: Symbol| {
            bytes += size_of_val(&symbol) + symbol.heap_bytes();
            symbols.push(symbol);
            bytes < MAX_MESSAGE_BYTES / 2
        };
        if let Some(archive) = &mut self.archive {
            offsets.iter().all(|&offset| take(archive.name(self.whole.image(), offset, lines)));
            archive.rest();
        } else {
            needs = self.whole.name(offsets, lines, take).err();
            self.whole.rest();
        }
        Symbols { symbols, needs, damaged: self.whole.is_damaged() }
    }
}

/// Opens a file that came as an `O_PATH` descriptor.
fn readable(file: OwnedFd) -> Option<OwnedFd> {
    if !rustix::fs::fcntl_getfl(&file).ok()?.contains(OFlags::PATH) {
        return Some(file);
    }
    let file = open_for_reading(&file).ok()?;
    // If closing the file hangs, as it can on FUSE, let it hang in the request about this file.
    drop(file.try_clone());
    Some(file)
}

/// Keeps the process's resident memory near what it needs at rest.
struct Memory {
    statm: File,
    at_rest: Resident,
}

impl Memory {
    fn new() -> io::Result<Self> {
        Ok(Self { statm: File::open("/proc/self/statm")?, at_rest: Resident::default() })
    }

    /// Gives back the pages of files and the free heap, if either has grown by over `slack`.
    fn give_back(&mut self, slack: u64) {
        let measure = || Resident::read(&self.statm).unwrap_or_default();
        let (now, before) = (measure(), self.at_rest);
        if now.of_files() > before.of_files() + slack || now.anonymous > before.anonymous + slack {
            heap::release_files();
            heap::trim();
            self.at_rest = measure();
        }
    }
}
