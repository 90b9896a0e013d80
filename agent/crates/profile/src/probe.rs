//! A place in a program or in the kernel, each pass of which is an occurrence of an event.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A `path` is absolute, or the name of a file that the target has mapped, such as `libc`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Probe {
    /// `symbol` may have an offset after it, or be an address.
    Function {
        path: String,
        symbol: String,
    },
    Usdt {
        path: String,
        provider: String,
        name: String,
    },
    Kernel {
        symbol: String,
    },
}

impl Probe {
    /// `None` in the kernel.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Function { path, .. } | Self::Usdt { path, .. } => Some(path),
            Self::Kernel { .. } => None,
        }
    }

    /// Words and underscores, with no directories.
    pub fn identifier(&self) -> String {
        const MAX_BYTES: usize = 100;
        let path = self.path().unwrap_or_default();
        let directory = &path[..path.rfind('/').map_or(0, |at| at + 1)];
        let name = self.to_string().replacen(directory, "", 1);
        let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let mut identifier = Vec::from_iter(words).join("_");
        identifier.truncate(MAX_BYTES);
        identifier
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function { path, symbol } => write!(f, "uprobe:{path}:{symbol}"),
            Self::Usdt { path, provider, name } => write!(f, "usdt:{path}:{provider}:{name}"),
            Self::Kernel { symbol } => write!(f, "kprobe:{symbol}"),
        }
    }
}
