//! A file that a command writes, or its standard output.

use std::fmt;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{anyhow, bail};
use cairn_profile::text::cause;
use rustix::fs::Access;
use tempfile::NamedTempFile;

use crate::console::has_room;

/// Writes a file's content, as often as it is asked to. The content is never all in memory.
type Content<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// Pauses for a pipe that has taken nothing since the given time, or gives it up with an error.
pub type Patience<'a> = &'a dyn Fn(Instant) -> io::Result<()>;

/// A path that could be written when the command began, or `-`.
pub struct Output(PathBuf);

impl Output {
    pub fn is_stdout(path: &Path) -> bool {
        path.as_os_str() == "-"
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Leaves no trace, and an existing file as it is.
    pub fn check(path: &Path) -> anyhow::Result<Self> {
        let output = Self(path.to_owned());
        let writable = if Self::is_stdout(path) {
            Ok(())
        } else if path.is_dir() || path.to_string_lossy().ends_with('/') {
            Err(io::ErrorKind::IsADirectory.into())
        } else if output.is_indirect() {
            rustix::fs::access(path, Access::WRITE_OK).map_err(io::Error::from)
        } else {
            output.replacement().map(drop)
        };
        match writable {
            Ok(()) => Ok(output),
            Err(error) => bail!(
                "cannot write {}: {}; choose a file in a directory that exists and is writable",
                path.display(),
                cause(&error)
            ),
        }
    }

    /// Returns the size. If the path cannot be written after all, the content is kept in the
    /// temporary directory.
    pub fn write(&self, content: Content<'_>, patience: Patience<'_>) -> anyhow::Result<u64> {
        self.replace(content, patience).map_err(|error| {
            let failure = format!("cannot write {self}: {}", cause(&error));
            match self.rescue(content) {
                Ok(path) => anyhow!("{failure}; it is saved as {} instead", path.display()),
                Err(second) => anyhow!("{failure}; saving it elsewhere failed too: {second}"),
            }
        })
    }

    /// A link, a device or a pipe is written through: renaming would put a file in its place.
    fn is_indirect(&self) -> bool {
        fs::symlink_metadata(&self.0).is_ok_and(|metadata| !metadata.is_file())
    }

    fn is_pipe(&self) -> bool {
        fs::metadata(&self.0).is_ok_and(|metadata| metadata.file_type().is_fifo())
    }

    fn replacement(&self) -> io::Result<NamedTempFile> {
        let permissions = match fs::metadata(&self.0) {
            Ok(existing) => existing.permissions(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Permissions::from_mode(0o666),
            Err(error) => return Err(error),
        };
        tempfile::Builder::new()
            .prefix(".cairn-")
            .permissions(permissions)
            .tempfile_in(self.0.parent().unwrap_or(Path::new(".")))
    }

    fn replace(&self, content: Content<'_>, patience: Patience<'_>) -> io::Result<u64> {
        if Self::is_stdout(&self.0) {
            return match fill(&io::stdout().as_fd().try_clone_to_owned()?.into(), content, patience)
            {
                // Its reader has had all that it wants.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(0),
                outcome => outcome,
            };
        }
        if self.is_indirect() {
            let mut options = File::options();
            options.write(true).create(true).truncate(true).custom_flags(libc::O_NONBLOCK);
            let lacks_reader =
                |error: &io::Error| error.raw_os_error() == Some(libc::ENXIO) && self.is_pipe();
            return fill(
                &retry(|| options.open(&self.0), lacks_reader, patience)?,
                content,
                patience,
            );
        }
        let file = self.replacement()?;
        let bytes = fill(file.as_file(), content, patience)?;
        file.as_file().sync_all()?;
        file.persist(&self.0)?;
        Ok(bytes)
    }

    fn rescue(&self, content: Content<'_>) -> io::Result<PathBuf> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        let file =
            tempfile::Builder::new().prefix("cairn-").suffix(&format!("-{name}")).tempfile()?;
        fill(file.as_file(), content, &endless_patience)?;
        Ok(file.keep()?.1)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if Self::is_stdout(&self.0) {
            f.write_str("the standard output")
        } else {
            self.0.display().fmt(f)
        }
    }
}

/// Returns how many bytes it wrote, which a pipe could not be asked afterwards.
fn fill(file: &File, content: Content<'_>, patience: Patience<'_>) -> io::Result<u64> {
    let mut out = BufWriter::new(Counted { file, bytes: 0, patience });
    content(&mut out)?;
    Ok(out.into_inner().map_err(io::IntoInnerError::into_error)?.bytes)
}

struct Counted<'a> {
    file: &'a File,
    bytes: u64,
    patience: Patience<'a>,
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A pipe that others share cannot be made non-blocking. If it has room, it takes this much.
        let bytes = &bytes[..bytes.len().min(libc::PIPE_BUF)];
        retry(
            || match has_room(self.file) {
                true => self.file.write(bytes),
                false => Err(io::ErrorKind::WouldBlock.into()),
            },
            |error| error.kind() == io::ErrorKind::WouldBlock,
            self.patience,
        )
        .inspect(|&written| self.bytes += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn retry<T>(
    mut attempt: impl FnMut() -> io::Result<T>,
    is_stalled: impl Fn(&io::Error) -> bool,
    patience: Patience<'_>,
) -> io::Result<T> {
    let since = Instant::now();
    loop {
        match attempt() {
            Err(error) if is_stalled(&error) => patience(since)?,
            outcome => return outcome,
        }
    }
}

/// For a command that any signal ends by itself.
pub fn endless_patience(_since: Instant) -> io::Result<()> {
    std::thread::sleep(std::time::Duration::from_millis(5));
    Ok(())
}
