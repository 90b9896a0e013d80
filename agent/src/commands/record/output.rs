//! The files that a recording writes.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use cairn_profile::Profile;
use cairn_profile::encode::{folded, pprof, svg};
use cairn_profile::text::cause;
use rustix::fs::Access;
use tempfile::NamedTempFile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Pprof,
    Folded,
    Svg,
}

impl Format {
    pub fn of(path: &Path) -> anyhow::Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let formats = [
            (".pb.gz", Self::Pprof),
            (".pprof", Self::Pprof),
            (".folded", Self::Folded),
            (".svg", Self::Svg),
        ];
        match formats.iter().find(|(ending, _)| name.ends_with(ending)) {
            Some(&(_, format)) => Ok(format),
            None => bail!(
                "cannot tell the format of {}; end its name in .pb.gz, .folded or .svg",
                path.display()
            ),
        }
    }

    pub fn encode(self, profile: &Profile) -> io::Result<Vec<u8>> {
        match self {
            Self::Pprof => pprof::encode(profile),
            Self::Folded => Ok(folded::encode(&profile.event, &profile.samples)),
            Self::Svg => svg::encode(&profile.event, &profile.samples, profile.duration),
        }
    }
}

/// A path that could be written when the recording began.
pub struct Output(PathBuf);

impl Output {
    /// Leaves no trace, and an existing file as it is.
    pub fn check(path: &Path) -> anyhow::Result<Self> {
        let output = Self(path.to_owned());
        let writable = if path.is_dir() || path.to_string_lossy().ends_with('/') {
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

    /// If the path cannot be written after all, the bytes are kept in the temporary directory.
    pub fn write(&self, bytes: &[u8]) -> anyhow::Result<()> {
        self.replace(bytes).map_err(|error| {
            let failure = format!("cannot write {}: {}", self.0.display(), cause(&error));
            match self.rescue(bytes) {
                Ok(path) => anyhow!("{failure}; it is saved as {} instead", path.display()),
                Err(second) => anyhow!("{failure}; saving it elsewhere failed too: {second}"),
            }
        })
    }

    /// A link, a device or a pipe is written through: renaming would put a file in its place.
    fn is_indirect(&self) -> bool {
        fs::symlink_metadata(&self.0).is_ok_and(|metadata| !metadata.is_file())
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

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        if self.is_indirect() {
            return fs::write(&self.0, bytes);
        }
        let mut file = self.replacement()?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&self.0)?;
        Ok(())
    }

    fn rescue(&self, bytes: &[u8]) -> io::Result<PathBuf> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        let mut file =
            tempfile::Builder::new().prefix("cairn-").suffix(&format!("-{name}")).tempfile()?;
        file.write_all(bytes)?;
        Ok(file.keep()?.1)
    }
}
