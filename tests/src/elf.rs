//! What binutils says about a file.

use std::collections::HashMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::profile::{Profile, Sample};

pub struct Elf {
    entry: u64,
    segments: Vec<Segment>,
    /// Empty if it has none.
    pub build_id: String,
}

struct Segment {
    offset: u64,
    address: u64,
    size: u64,
    is_code: bool,
}

impl Elf {
    pub fn read(path: &str) -> Result<Self> {
        let output = Command::new("readelf")
            .args(["--wide", "--segments", "--notes", path])
            .env("LC_ALL", "C")
            .output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let after = |label| text.split_once(label)?.1.split_whitespace().next();
        let mut segments = Vec::new();
        for line in text.lines() {
            let fields = Vec::from_iter(line.split_whitespace());
            if let ["LOAD", offset, address, _, size, _, flags @ .., _] = &fields[..] {
                segments.push(Segment {
                    offset: hex(offset)?,
                    address: hex(address)?,
                    size: hex(size)?,
                    is_code: flags.concat().contains('E'),
                });
            }
        }
        Ok(Self {
            entry: hex(after("Entry point").with_context(|| format!("{path} is not ELF"))?)?,
            build_id: after("Build ID:").unwrap_or_default().to_owned(),
            segments,
        })
    }

    /// The link-time address of a file offset in code.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let mut code = self.segments.iter().filter(|segment| segment.is_code);
        let segment = code.find(|one| (one.offset..one.offset + one.size).contains(&offset))?;
        Some(offset - segment.offset + segment.address)
    }

    pub fn code_segments(&self) -> usize {
        self.segments.iter().filter(|one| one.is_code).count()
    }

    /// Whether the offset is in the few instructions at the entry point.
    fn is_entry(&self, offset: u64) -> bool {
        let address = self.address_of(offset);
        address.is_some_and(|address| (self.entry..self.entry + 64).contains(&address))
    }
}

pub fn hex(text: &str) -> Result<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16)
        .with_context(|| format!("{text:?} is not hexadecimal"))
}

impl Profile {
    /// Requires that over `percent` of the stacks are whole.
    pub fn ensure_whole(&self, percent: u64) -> Result<()> {
        self.ensure_share("whole", percent, self.wholeness()?)
    }

    /// Tells whether a stack is rooted in the entry point of a program or of the dynamic linker.
    /// It goes by the root's address, so the file may be stripped.
    pub fn wholeness(&self) -> Result<impl Fn(&Sample) -> bool> {
        let mut files = HashMap::new();
        for root in self.samples.iter().filter_map(|sample| sample.frames.last()) {
            if root.path().starts_with('/') && !files.contains_key(root.path()) {
                files.insert(root.path(), Elf::read(root.path())?);
            }
        }
        ensure!(!files.is_empty(), "no stack is rooted in a file:\n{self}");
        Ok(move |sample: &Sample| {
            sample.frames.last().is_some_and(|root| {
                files.get(root.path()).is_some_and(|file| file.is_entry(root.offset))
            })
        })
    }
}
