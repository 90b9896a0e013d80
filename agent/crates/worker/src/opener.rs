//! Looks up paths, and opens, reads and closes files.
//!
//! On FUSE each of these can wait beyond the reach of `SIGKILL`. In a thread of the agent that
//! would keep the whole agent from exiting.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use cairn_profile::units::FileOffset;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::channel::Channel;
use super::protocol::{MAX_READ_BYTES, OpenerRequest, Request};

pub fn serve(agent: &Channel) -> io::Result<()> {
    loop {
        let (request, descriptors) = agent.receive_with_descriptors(None)?;
        let mut descriptors = descriptors.into_iter();
        let mut next = || descriptors.next().ok_or(ErrorKind::InvalidData);
        match request {
            OpenerRequest::Locate(path, links) => {
                let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
                match fs::openat2(next()?, &path, links.flags(), Mode::empty(), resolve) {
                    Ok(found) => agent.send(&true, &[found.as_fd()])?,
                    Err(_) => agent.send(&false, &[])?,
                }
            }
            OpenerRequest::Read(offset) => agent.send(&read(&next()?, offset).ok(), &[])?,
            OpenerRequest::Forward(request) => {
                let opened = forward(&request, next()?, &Channel::from(next()?))?;
                agent.send(&opened, &[])?;
            }
            OpenerRequest::Create(name) => {
                let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                agent.send(&fs::openat(next()?, &name, flags, Mode::empty()).is_ok(), &[])?;
            }
            OpenerRequest::Remove(name) => {
                agent.send(&fs::unlinkat(next()?, &name, AtFlags::empty()).is_ok(), &[])?;
            }
            OpenerRequest::Connect => match connect(&next()?) {
                Ok(connection) => agent.send(&true, &[connection.as_fd()])?,
                Err(_) => agent.send(&false, &[])?,
            },
        }
    }
}

/// The file is closed again on return, so that a close that hangs is blamed on this request.
fn forward(request: &Request, pinned: OwnedFd, parser: &Channel) -> io::Result<bool> {
    let Ok(file) = open_for_reading(&pinned) else {
        return Ok(false);
    };
    // If the parser has died, the agent finds out when it waits for the parser's reply.
    match parser.send(request, &[file.as_fd()]) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(true),
    }
}

fn read(pinned: &OwnedFd, offset: FileOffset) -> rustix::io::Result<Vec<u8>> {
    let mut bytes = vec![0; MAX_READ_BYTES];
    let length = rustix::io::pread(open_for_reading(pinned)?, &mut bytes[..], offset.0)?;
    bytes.truncate(length);
    Ok(bytes)
}

fn connect(pinned: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", pinned.as_raw_fd()))?)?;
    Ok(socket)
}

/// Opening a device or a FIFO has effects, as has opening some of the empty files in `/proc`.
fn open_for_reading(pinned: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    let status = fs::fstat(pinned)?;
    if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile || status.st_size == 0 {
        return Err(Errno::INVAL);
    }
    let path = format!("/proc/self/fd/{}", pinned.as_raw_fd());
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    fs::open(path, flags, Mode::empty())
}
