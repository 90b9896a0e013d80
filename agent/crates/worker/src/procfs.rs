//! Reads `/proc/PID/maps` and `/proc/PID/statm`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use cairn_profile::units::{Address, AddressRange, FileOffset};

/// One line of `/proc/PID/maps`.
pub struct MapsLine<'a> {
    pub range: AddressRange,
    /// Such as `r-xp`.
    pub permissions: &'a str,
    pub offset: FileOffset,
    /// Major and minor.
    pub device: (u32, u32),
    pub inode: u64,
    /// A path, a name such as `[vdso]`, or nothing.
    pub name: &'a [u8],
}

impl<'a> MapsLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let (range, permissions, offset) = (parse_range(next()?)?, next()?, hex(next()?)?);
        let (major, minor) = next()?.split_once(':')?;
        Some(Self {
            range,
            permissions,
            offset: FileOffset(offset),
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: next()?.parse().ok()?,
            name: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    }
}

/// Calls `each` with the lines of the `maps` file in a process's or a thread's `directory`.
pub fn read_maps(
    directory: impl AsRef<Path>,
    each: impl FnMut(MapsLine<'_>) -> ControlFlow<()>,
) -> io::Result<()> {
    read_open_maps(&File::open(directory.as_ref().join("maps"))?, each)
}

/// Likewise for a `maps` file that is open already, from its present position on.
pub fn read_open_maps(
    maps: &File,
    mut each: impl FnMut(MapsLine<'_>) -> ControlFlow<()>,
) -> io::Result<()> {
    for line in BufReader::new(maps).split(b'\n') {
        if MapsLine::parse(&line?).is_some_and(|line| each(line).is_break()) {
            break;
        }
    }
    Ok(())
}

/// Parses `7f00-7f80`, as `/proc` writes a range.
pub fn parse_range(text: &str) -> Option<AddressRange> {
    let (start, end) = text.split_once('-')?;
    Some(Address(hex(start)?)..Address(hex(end)?))
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

/// The size of all of a process's mappings.
pub fn mapped_bytes(pid: u32) -> Option<u64> {
    let statm = std::fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    Some(statm.split(' ').next()?.parse::<u64>().ok()? * rustix::param::page_size() as u64)
}

/// A process's resident bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resident {
    pub all: u64,
    /// Without the pages of files, which the kernel can take back.
    pub anonymous: u64,
}

impl Resident {
    pub fn of_files(self) -> u64 {
        self.all - self.anonymous
    }

    pub fn of(pid: u32) -> Option<Self> {
        Self::read(&File::open(format!("/proc/{pid}/statm")).ok()?)
    }

    /// Reads a `statm` file that is open already, which is far cheaper than opening it.
    pub fn read(statm: &File) -> Option<Self> {
        let mut text = [0; 128];
        let length = statm.read_at(&mut text, 0).ok()?;
        let text = str::from_utf8(&text[..length]).ok()?;
        let page = rustix::param::page_size() as u64;
        let bytes = |field| Some(text.split(' ').nth(field)?.parse::<u64>().ok()? * page);
        Some(Self { all: bytes(1)?, anonymous: bytes(1)?.saturating_sub(bytes(2)?) })
    }
}
