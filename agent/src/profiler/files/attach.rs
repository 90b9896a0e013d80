//! Marks and sockets in a process's own `/tmp`. Only the opener touches them.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use cairn_profile::units::Pid;
use cairn_worker::protocol::{Links, OpenerRequest};

use super::{FileFollower, Owner, Refusal};

impl FileFollower {
    /// Makes a new, empty file, and returns whether it could.
    pub fn mark(&mut self, owner: &Owner, name: &str) -> bool {
        self.unmark(owner, name);
        self.in_tmp(owner, &OpenerRequest::Create(name.into())).is_some()
    }

    pub fn unmark(&mut self, owner: &Owner, name: &str) {
        self.in_tmp(owner, &OpenerRequest::Remove(name.into()));
    }

    /// A connection that does not block, to a socket on which the process itself listens.
    pub fn connect(&mut self, owner: &Owner, name: &str) -> Result<UnixStream, Refusal> {
        let pinned = self.pin(&owner.root, &Path::new("/tmp").join(name), Links::Keep)?;
        let socket = self.0.act(&OpenerRequest::Connect, &pinned).and_then(|mut it| it.pop());
        let socket = socket.ok_or(Refusal::Unreadable)?;
        if listener(&socket) == owner.pid { Ok(socket.into()) } else { Err(Refusal::WrongOwner) }
    }

    fn in_tmp(&mut self, owner: &Owner, request: &OpenerRequest) -> Option<Vec<OwnedFd>> {
        let directory = self.pin(&owner.root, Path::new("/tmp"), Links::Follow).ok()?;
        self.0.act(request, &directory)
    }
}

/// Zero for a process outside the agent's namespace, which rustix's call cannot return.
fn listener(socket: &OwnedFd) -> Pid {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (answer, mut length) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as u32);
    // SAFETY: the kernel writes at most `length` bytes, and none if it fails.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            answer,
            &mut length,
        )
    };
    Pid(peer.pid as u32)
}
