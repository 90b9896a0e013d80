//! Holds the files that the agent has opened, and answers questions about them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::rc::Rc;

use cairn_ebpf::unwind::Rule;
use cairn_profile::units::FileOffset;

use super::archive::{self, Archive};
use super::channel::{Channel, MAX_MESSAGE_BYTES};
use super::image::{Detect, Image};
use super::protocol::{Key, Request, Rows, Symbol, Symbols};
use super::symbolizer::Symbolizer;
use crate::chunk::{Chunk, ChunkIndex};
use crate::formats::{publishers, rows};
use crate::heap;
use crate::procfs::Resident;

/// How far the pages of files, and the heap, may grow before they are given back.
const FILE_SLACK_BYTES: u64 = 1 << 20;
const HEAP_SLACK_BYTES: u64 = 384 << 10;

/// A file that the agent has opened.
pub struct Opened {
    pub whole: Symbolizer,
    archive: Option<Archive>,
    /// Whether it has been read since its pages were last given back.
    is_touched: bool,
}

pub fn serve(agent: &Channel, detect: Detect, mut memory: Memory) -> io::Result<()> {
    let mut files: HashMap<Key, Opened> = HashMap::new();
    heap::keep_until_trimmed();
    loop {
        let (request, mut descriptors) = agent.receive_with_descriptors(None)?;
        let image = descriptors.pop().and_then(|file| Image::map(file).ok());
        match request {
            Request::Open(key) => {
                let file = image.map(|image| Opened::new(image, detect));
                agent.send(&file.as_ref().map(|file| file.whole.image().summary()), &[])?;
                files.extend(file.map(|file| (key, file)));
            }
            Request::Attach(key, proof) => {
                let file = &mut touch(&mut files, key)?.whole;
                let image = image.map(Rc::new);
                let taken = image.as_ref().map(|it| file.attach(it, proof).then(|| it.summary()));
                agent.send(&taken, &[])?;
            }
            Request::Rows(key, index) => {
                let chunk = touch(&mut files, key)?.chunk(index);
                agent.send(&chunk.as_ref().map(Rows::new), &[])?;
            }
            Request::Name { key, offsets, lines } => {
                agent.send(&touch(&mut files, key)?.symbols(&offsets, lines), &[])?;
            }
            Request::Publishers(key) => {
                let image = touch(&mut files, key)?.whole.image();
                agent.send(&publishers::find(image.bytes()), &[])?;
            }
            Request::Sites(key, wanted) => {
                agent.send(&touch(&mut files, key)?.whole.probe_sites(&wanted), &[])?;
            }
            Request::Close(keys) => {
                files.retain(|key, _| !keys.contains(key));
                agent.send(&(), &[])?;
                memory.heap_at_rest = 0;
            }
        }
        memory.give_back(&mut files);
    }
}

fn touch(files: &mut HashMap<Key, Opened>, key: Key) -> io::Result<&mut Opened> {
    let file = files.get_mut(&key).ok_or(ErrorKind::NotFound)?;
    file.is_touched = true;
    Ok(file)
}

impl Opened {
    pub fn new(mut image: Image, detect: Detect) -> Self {
        if image.summary().is_elf {
            image.detect_runtime(detect);
        } else if archive::is_archive(&image) {
            image.mark_as_archive();
        }
        let archive = image.summary().is_archive.then(Archive::default);
        Self { whole: Symbolizer::new(image), archive, is_touched: true }
    }

    pub fn chunk(&mut self, index: ChunkIndex) -> Option<Chunk> {
        let image = self.whole.image();
        match &mut self.archive {
            Some(archive) => Some(archive.chunk(image, index)),
            None if image.summary().is_elf => match self.whole.bundle_at(index.offsets().end) {
                // A small program's own code may share a chunk with its first assembly.
                Some(bundle) if !image.rows()?.has_code_from(index.offsets().start) => {
                    rows::assembly_chunk(
                        bundle.assemblies_in(image.bytes(), index.offsets()),
                        index,
                    )
                }
                _ => Some(image.rows()?.chunk(image.bytes(), index)),
            },
            None if image.summary().is_assembly => {
                rows::assembly_chunk([(FileOffset(0), image.bytes())], index)
            }
            None => Some(Chunk::uniform(Rule::FramePointer)),
        }
    }

    pub fn symbols(&mut self, offsets: &[FileOffset], lines: bool) -> Symbols {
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

/// Keeps the process's resident memory near what it needs at rest.
pub struct Memory {
    statm: File,
    maps: File,
    files_at_rest: u64,
    heap_at_rest: u64,
}

impl Memory {
    pub fn new() -> io::Result<Self> {
        let (statm, maps) = (File::open("/proc/self/statm")?, File::open("/proc/self/maps")?);
        Ok(Self { statm, maps, files_at_rest: 0, heap_at_rest: 0 })
    }

    /// Gives back what has grown beyond its slack.
    fn give_back(&mut self, files: &mut HashMap<Key, Opened>) {
        let measure = || Resident::read(&self.statm).unwrap_or_default();
        let now = measure();
        if now.of_files() > self.files_at_rest + FILE_SLACK_BYTES {
            for file in files.values_mut().filter(|file| file.is_touched) {
                file.whole.release_pages();
                file.is_touched = false;
            }
            // blazesym maps files too. Finding all mappings costs far more, and is seldom needed.
            if measure().of_files() > self.files_at_rest + FILE_SLACK_BYTES / 2 {
                heap::release_files(&self.maps);
                self.files_at_rest = measure().of_files();
            }
        }
        if now.anonymous > self.heap_at_rest + HEAP_SLACK_BYTES {
            heap::trim();
            self.heap_at_rest = measure().anonymous;
        }
    }
}
