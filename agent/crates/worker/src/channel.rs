//! Messages with descriptors over a Unix stream socket: a 32-bit length, then postcard.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(2));

pub struct Channel(UnixStream);

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let frame = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(ErrorKind::InvalidInput.into());
        }
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let slices = [IoSlice::new(rest)];
            let sent =
                retry_on_intr(|| sendmsg(&self.0, &slices, &mut control, SendFlags::NOSIGNAL))?;
            control.clear();
            rest = &rest[sent..];
        }
        Ok(())
    }

    /// Receives from a peer that is not trusted. The kernel discards any descriptors.
    pub fn receive<T: DeserializeOwned>(&self, deadline: Option<Instant>) -> io::Result<T> {
        let mut length = [0; 4];
        self.fill(&mut length, deadline)?;
        self.body(length, deadline)
    }

    pub fn receive_with_descriptors<T: DeserializeOwned>(
        &self,
        deadline: Option<Instant>,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = self.before(deadline, || {
            let slices = &mut [IoSliceMut::new(&mut length)];
            Ok(recvmsg(&self.0, slices, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes)
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        self.fill(&mut length[received..], deadline)?;
        Ok((self.body(length, deadline)?, descriptors))
    }

    fn body<T: DeserializeOwned>(
        &self,
        length: [u8; 4],
        deadline: Option<Instant>,
    ) -> io::Result<T> {
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length];
        self.fill(&mut body, deadline)?;
        match postcard::take_from_bytes(&body) {
            Ok((message, [])) => Ok(message),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    fn fill(&self, mut buffer: &mut [u8], deadline: Option<Instant>) -> io::Result<()> {
        while !buffer.is_empty() {
            let read = self.before(deadline, || (&self.0).read(buffer))?;
            buffer = &mut buffer[read..];
        }
        Ok(())
    }

    /// Repeats `read` until it gives a byte or more.
    fn before(
        &self,
        deadline: Option<Instant>,
        mut read: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            if let Some(deadline) = deadline {
                let left = deadline.saturating_duration_since(Instant::now());
                if left.is_zero() {
                    return Err(ErrorKind::TimedOut.into());
                }
                self.0.set_read_timeout(Some(left))?;
            }
            match read() {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(e) if matches!(e.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                result => return result,
            }
        }
    }
}
