//! Keeps pieces as files, and deletes the oldest to stay under a size.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use cairn_profile::Event;
use cairn_profile::text::cause;
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use super::outcome::{Outcome, Sent};
use super::payload::Request;
use super::piece::Piece;
use super::sender::Sink;

const PREFIX: &str = "cairn-";
const SUFFIX: &str = ".pb.gz";
/// A 9 stands for any digit.
const TIME_PATTERN: &str = "99999999T999999.999999999Z-";
const BLOCK_BYTES: u64 = 4096;

pub struct Directory {
    path: PathBuf,
    max_bytes: u64,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Names and sizes, oldest first.
    files: VecDeque<(String, u64)>,
    bytes: u64,
}

impl Directory {
    /// Creates the directory if need be, and adopts the profiles of earlier runs.
    pub fn open(path: &Path, max_bytes: u64) -> anyhow::Result<Self> {
        let contents = new_file(path).and_then(|_| scan(path)).map_err(|error| {
            anyhow!(
                "cannot keep profiles in {}: {}; choose a writable directory",
                path.display(),
                cause(&error)
            )
        })?;
        Ok(Self { path: path.to_owned(), max_bytes, contents: Mutex::new(contents) })
    }

    fn store(&self, piece: &Piece) -> io::Result<()> {
        let bytes = on_disk(piece.gzip.len() as u64);
        let mut contents = self.contents.lock();
        while contents.bytes + bytes > self.max_bytes
            && let Some((name, size)) = contents.files.front().cloned()
        {
            match fs::remove_file(self.path.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => contents.bytes -= size,
            }
            contents.files.pop_front();
        }
        let name = file_name(piece);
        let mut file = new_file(&self.path)?;
        file.write_all(&piece.gzip)?;
        file.persist(self.path.join(&name))?;
        contents.files.push_back((name, bytes));
        contents.bytes += bytes;
        Ok(())
    }
}

impl Sink for Directory {
    type Payload = Piece;

    const WIDTH: usize = 1;
    const IS_RATE_LIMITED: bool = false;

    async fn send(self: Arc<Self>, pieces: Request<Piece>) -> Sent {
        if pieces.iter().any(|piece| on_disk(piece.gzip.len() as u64) > self.max_bytes) {
            return Err(Outcome::Rejected.because("it is larger than output_dir_size"));
        }
        let store = move || pieces.iter().try_for_each(|piece| self.store(piece));
        let stored = tokio::task::spawn_blocking(store).await;
        stored
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| Outcome::FileError.because(error.to_string()))
    }
}

fn on_disk(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

fn new_file(directory: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(directory)?;
    tempfile::Builder::new()
        .prefix(".cairn-")
        .permissions(Permissions::from_mode(0o640))
        .tempfile_in(directory)
}

fn scan(directory: &Path) -> io::Result<Contents> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_str().filter(|name| is_ours(name))
            && entry.file_type()?.is_file()
        {
            files.push((name.to_owned(), on_disk(entry.metadata()?.len())));
        }
    }
    files.sort_unstable();
    Ok(Contents { bytes: files.iter().map(|(_, size)| size).sum(), files: files.into() })
}

/// Names sort by time.
fn file_name(piece: &Piece) -> String {
    let time = humantime::format_rfc3339_nanos(piece.start.max(std::time::UNIX_EPOCH));
    let time = time.to_string().replace(['-', ':'], "");
    let safe = |c: char| match c.is_ascii_alphanumeric() || "-.".contains(c) {
        true => c,
        false => '_',
    };
    let service = piece.labels.service_name().chars().take(100).map(safe);
    // A service's name cannot have this character here, so two events never share a file name.
    let event = match &piece.event {
        Event::Cpu { .. } => String::new(),
        other => format!("+{}", other.profile_name()),
    };
    format!("{PREFIX}{time}-{}{event}{SUFFIX}", String::from_iter(service))
}

/// Only such files are ever deleted.
fn is_ours(name: &str) -> bool {
    let shape = name.strip_prefix(PREFIX).unwrap_or_default();
    let shape = shape.replace(|c: char| c.is_ascii_digit(), "9");
    shape.starts_with(TIME_PATTERN) && shape.ends_with(SUFFIX)
}
