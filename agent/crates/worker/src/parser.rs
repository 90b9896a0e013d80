//! Holds the files that the agent has opened, and answers questions about them.

use std::collections::HashMap;
use std::io::{self, ErrorKind};

use cairn_ebpf::unwind::Rule;
use cairn_profile::units::FileOffset;

use super::channel::{Channel, MAX_MESSAGE_BYTES};
use super::image::{Detect, Image};
use super::protocol::{Key, Request, Rows, Symbols};
use super::symbolizer::Symbolizer;
use crate::chunk::{Chunk, ChunkIndex};
use crate::heap;
use crate::procfs::Resident;

/// The pages of files that may stay mapped between two requests.
const MAPPED_BYTES: u64 = 2 << 20;

pub fn serve(agent: &Channel, detect: Detect) -> io::Result<()> {
    let mut files: HashMap<Key, Symbolizer> = HashMap::new();
    let mapped = || Resident::of(std::process::id()).unwrap_or_default().of_files();
    let mut at_rest = mapped();
    loop {
        if mapped() > at_rest + MAPPED_BYTES {
            heap::release_files();
            heap::trim();
            at_rest = mapped();
        }
        let (request, mut descriptors) = agent.receive_with_descriptors(None)?;
        let mut image = descriptors.pop().and_then(|file| Image::map(file).ok());
        match request {
            Request::Open(key) => {
                image.iter_mut().for_each(|image| image.detect_runtime(detect));
                let summary = image.as_ref().map(|image| image.summary().clone());
                files.extend(image.map(|image| (key, Symbolizer::new(image))));
                agent.send(&summary, &[])?;
            }
            Request::Attach(key, proof) => {
                let file = files.get_mut(&key).ok_or(ErrorKind::NotFound)?;
                agent.send(&image.is_some_and(|debug| file.attach(debug, proof)), &[])?;
            }
            Request::Rows(key, index) => {
                let file = files.get(&key).ok_or(ErrorKind::NotFound)?;
                agent.send(&chunk(file.image(), index).as_ref().map(Rows::new), &[])?;
            }
            Request::Name { key, offsets, lines } => {
                let file = files.get(&key).ok_or(ErrorKind::NotFound)?;
                agent.send(&symbols(file, &offsets, lines), &[])?;
            }
            Request::Close(key) => {
                files.remove(&key);
                heap::trim();
                agent.send(&(), &[])?;
            }
        }
    }
}

fn chunk(image: &Image, index: ChunkIndex) -> Option<Chunk> {
    if !image.summary().is_elf {
        return Some(Chunk::uniform(Rule::FramePointer));
    }
    Some(image.rows()?.chunk(image.bytes(), index))
}

fn symbols(file: &Symbolizer, offsets: &[FileOffset], lines: bool) -> Symbols {
    let mut bytes = 0;
    let symbols = file
        .name(offsets, lines)
        .take_while(|symbol| {
            let fits = bytes < MAX_MESSAGE_BYTES / 2;
            bytes += size_of_val(symbol) + symbol.heap_bytes();
            fits
        })
        .collect();
    Symbols { symbols, damaged: file.is_damaged() }
}
