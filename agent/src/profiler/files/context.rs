//! What a sample says of the process in which a file is to be found.

use cairn_profile::units::{AddressRange, Pid, Tid, Timestamp};

/// Where to look for a mapped file. Any of it may have ended or changed since the sample.
#[derive(Clone, Debug)]
pub struct SearchContext {
    pub pid: Pid,
    /// The thread that was sampled, which may have outlived the main one.
    pub tid: Tid,
    pub sampled_at: Timestamp,
    /// The process that forked it, whose root is often the same.
    pub parent: Option<Pid>,
    /// The inode number of the process's mount namespace.
    pub mount_namespace: u32,
    /// The mapping's addresses. The kernel may have split it, or merged it with a neighbour.
    pub range: AddressRange,
}
