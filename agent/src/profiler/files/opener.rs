//! The agent's side of the opener, which is started when it is needed.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_profile::units::FileOffset;
use cairn_worker::Role;
use cairn_worker::protocol::{Links, OpenerRequest, Request};
use rustix::fs::{Mode, ResolveFlags, openat2};
use rustix::io::Errno;
use serde::de::DeserializeOwned;

use super::Shared;
use super::pool::Holding;
use super::process::{Failure, Operation, Process};
use super::stamp::{Device, Stamp};

const IDLE: Duration = Duration::from_secs(10);

pub struct Opener {
    shared: Arc<Shared>,
    process: Option<Process>,
    /// Once a request has needed it, every later process may write.
    may_write: bool,
    deadline: Duration,
    max_idle: Duration,
    used_at: Instant,
}

impl Opener {
    pub fn new(shared: &Arc<Shared>, deadline: Duration) -> Self {
        let (shared, used_at) = (Arc::clone(shared), Instant::now());
        Self { shared, process: None, may_write: false, deadline, max_idle: IDLE, used_at }
    }

    #[must_use]
    pub fn with_max_idle(self, max_idle: Duration) -> Self {
        Self { max_idle, ..self }
    }

    /// Pins `path` under `root`. The agent itself only consults the kernel's cache of paths, and
    /// the file system of its own root, without which it could not run anyway.
    pub fn locate(
        &mut self,
        root: &OwnedFd,
        path: &Path,
        links: Links,
        device: Device,
    ) -> Result<Option<OwnedFd>, Failure> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let open = |limit| openat2(root, path, links.flags(), Mode::empty(), resolve | limit);
        let found = open(ResolveFlags::CACHED).or_else(|error| match error {
            Errno::AGAIN if self.shared.roots.is_on_own_device(root) => open(ResolveFlags::NO_XDEV),
            _ => Err(error),
        });
        match found {
            Err(Errno::AGAIN | Errno::XDEV) => {
                let request = OpenerRequest::Locate(path.into(), links);
                let mut ask =
                    || self.ask::<bool>(&request, &[root.as_fd()], Operation::LookUpOn(device));
                let (_, mut found) = match ask() {
                    Err(Failure::Killed) => ask(),
                    other => other,
                }?;
                Ok(found.pop())
            }
            result => Ok(result.ok()),
        }
    }

    /// Has `pinned` opened and sent to `parser` with `request`. False if it cannot be opened.
    pub fn forward(
        &mut self,
        request: Request,
        pinned: BorrowedFd,
        parser: &Process,
        device: Device,
    ) -> Result<bool, Failure> {
        let descriptors = [pinned, parser.channel.as_fd()];
        Ok(self.ask(&OpenerRequest::Forward(request), &descriptors, Operation::Read(device))?.0)
    }

    /// Some of the bytes from `offset` on. `None` if the file cannot be read.
    pub fn read(
        &mut self,
        pinned: &OwnedFd,
        offset: FileOffset,
        device: Device,
    ) -> Option<Vec<u8>> {
        self.ask(&OpenerRequest::Read(offset), &[pinned.as_fd()], Operation::Read(device)).ok()?.0
    }

    /// Makes a request that writes to `subject`. If it works, returns the descriptors of the reply.
    pub fn act(&mut self, request: &OpenerRequest, subject: &OwnedFd) -> Option<Vec<OwnedFd>> {
        if !std::mem::replace(&mut self.may_write, true) {
            self.process = None;
        }
        let operation = Operation::LookUpOn(Stamp::of(subject)?.device);
        let (worked, descriptors): (bool, _) =
            self.ask(request, &[subject.as_fd()], operation).ok()?;
        worked.then_some(descriptors)
    }

    pub fn tidy(&mut self) -> Holding {
        self.process.take_if(|_| self.used_at.elapsed() > self.max_idle);
        self.process.as_mut().map_or(Holding::Nothing, Process::tidy)
    }

    fn ask<R: DeserializeOwned>(
        &mut self,
        request: &OpenerRequest,
        descriptors: &[BorrowedFd],
        operation: Operation,
    ) -> Result<(R, Vec<OwnedFd>), Failure> {
        if self.shared.stuck.is_on(operation) {
            return Err(Failure::Hung);
        }
        let process = match self.process.take() {
            Some(process) => process,
            None => Process::start(&self.shared, Role::Opener { may_write: self.may_write })?,
        };
        self.used_at = Instant::now();
        let (channel, deadline) = (&process.channel, self.used_at.checked_add(self.deadline));
        let sent = channel.send(request, descriptors);
        match sent.and_then(|()| channel.receive_with_descriptors(deadline)) {
            Ok(reply) => {
                self.process = Some(process);
                Ok(reply)
            }
            Err(error) => Err(process.fail(&error, Some(operation))),
        }
    }
}
