//! The kernel's description of a mapped file.

use std::path::PathBuf;

use cairn_profile::units::Timestamp;

/// What the kernel said about the file behind one mapping. It does not identify the file for
/// certain, so any file that is found by it must be verified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedFile {
    /// As the kernel wrote it, without ` (deleted)`: relative to the process's root in a perf
    /// record, and to the agent's or the mount namespace's in `/proc`. The vDSO is `[vdso]`.
    pub path: PathBuf,
    pub inode: Inode,
    /// A time at which the file was mapped.
    pub seen_at: Timestamp,
}

/// On overlayfs these are the numbers of the overlay's inode or of the layer's, depending on the
/// kernel, and `stat` may agree with neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode {
    pub device_major: u32,
    pub device_minor: u32,
    pub number: u64,
    /// Perf records have it, and `/proc` does not.
    pub generation: Option<u64>,
}
