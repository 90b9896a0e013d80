//! The files of a package, gathered in a temporary folder.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::command::Checked;
use crate::paths;

pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Result<Self> {
        Ok(Self(TempDir::with_prefix("cairn-dist-")?))
    }

    /// The folder, with modes that do not depend on the user's umask.
    pub fn finished(&self) -> Result<&Path> {
        let mut chmod = Command::new("chmod");
        chmod.args(["-R", "u=rwX,go=rX"]).arg(self.0.path()).run()?;
        Ok(self.0.path())
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.place(name)?, content)?)
    }

    /// Copies a file or a whole folder, through symbolic links.
    pub fn copy(&self, source: impl AsRef<Path>, name: impl AsRef<Path>) -> Result<()> {
        let (source, name) = (source.as_ref(), name.as_ref());
        if source.is_dir() {
            return (entries(source)?.iter())
                .try_for_each(|entry| self.copy(entry, name.join(entry.strip_prefix(source)?)));
        }
        fs::copy(source, self.place(name)?)
            .with_context(|| format!("cannot copy {}", source.display()))?;
        Ok(())
    }

    pub fn copy_executable(&self, source: impl AsRef<Path>, name: &str) -> Result<()> {
        self.copy(source, name)?;
        let executable = fs::Permissions::from_mode(0o755);
        Ok(fs::set_permissions(self.place(name)?, executable)?)
    }

    /// Copies a dynamically linked program, with its loader and libraries at their own paths.
    pub fn copy_with_libraries(&self, program: &Path, name: &str) -> Result<()> {
        self.copy_executable(program, name)?;
        let mut ldd = Command::new("ldd");
        let needs = ldd.arg(program).env_remove("LD_LIBRARY_PATH").read()?;
        (needs.split_whitespace())
            .filter_map(|word| word.strip_prefix('/'))
            .try_for_each(|library| self.copy(format!("/{library}"), library))
    }

    /// Writes a tar file, compressed as its name says. Equal trees give equal bytes.
    pub fn pack(&self, file: &Path) -> Result<()> {
        let root = self.finished()?;
        Command::new("tar")
            .args(["--create", "--auto-compress", "--sort=name"])
            .args(["--owner=0", "--group=0", "--numeric-owner"])
            .arg(format!("--mtime=@{}", source_date()?))
            .args([Path::new("--file"), file, Path::new("--directory"), root])
            .args(entries(root)?.iter().filter_map(|entry| entry.file_name()))
            .run()
    }

    fn place(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(path)
    }
}

/// What a folder holds, in the order of the names.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|all| all.map(|one| Ok(one?.path())).collect());
    let mut entries: Vec<_> = entries.with_context(|| format!("cannot list {folder:?}"))?;
    entries.sort();
    Ok(entries)
}

/// The time of every packaged file, in seconds since 1970.
pub fn source_date() -> Result<String> {
    env::var("SOURCE_DATE_EPOCH").or_else(|_| {
        Command::new("git")
            .args(["log", "-1", "--format=%ct"])
            .current_dir(paths::workspace())
            .read()
            .context("cannot date the release; outside a Git checkout, set SOURCE_DATE_EPOCH")
    })
}
