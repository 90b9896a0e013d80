//! The manual pages and shell completions, as the packaged binary prints them.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::tree::{Tree, entries};
use crate::command::Checked;

/// Where Debian's shells look, below `share`.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/cairn"),
    ("fish", "fish/vendor_completions.d/cairn.fish"),
    ("zsh", "zsh/vendor-completions/_cairn"),
];

/// Adds them below `prefix/share`.
pub fn add(binary: &Path, tree: &Tree, prefix: &str) -> Result<()> {
    for (shell, name) in COMPLETIONS {
        let script = Command::new(binary).args(["completions", shell]).read()?;
        tree.write(format!("{prefix}/share/{name}"), script + "\n")?;
    }
    let pages = TempDir::with_prefix("cairn-man-")?;
    Command::new(binary).args(["man", "--output-dir"]).arg(pages.path()).run()?;
    Command::new("gzip").args(["--best", "--no-name"]).args(entries(pages.path())?).run()?;
    tree.copy(pages.path(), format!("{prefix}/share/man/man1"))
}
