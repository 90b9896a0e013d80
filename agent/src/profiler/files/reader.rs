//! The agent's side of one parser: the process, and which files are open in it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cairn_worker::Role;
use cairn_worker::protocol::{Key, Request, Summary};
use serde::de::DeserializeOwned;

use super::content::{Feature, Freshness};
use super::opener::Opener;
use super::pins::Pin;
use super::pool::Holding;
use super::process::{Failure, Operation, Process};
use super::stamp::Device;
use super::{File, Shared, WorkerMemory};
use crate::budget::Detail;

const MAX_LOADED: usize = 64;
/// Long enough that a file is not parsed anew for each profile.
const IDLE: Duration = Duration::from_secs(40);
/// A spare lane's parser ends much sooner, because each process costs a megabyte.
const SPARE_IDLE: Duration = Duration::from_secs(2);

/// A failure, and what the file is to lose by it.
pub type Fault = (Feature, Failure);

struct Loaded {
    pin: Weak<Pin>,
    revision: u32,
    used_at: Instant,
    has_sought_debug_file: bool,
}

pub struct Reader {
    pub shared: Arc<Shared>,
    pub opener: Opener,
    parser: Option<Process>,
    /// Whether the last parser got less than its share of memory.
    is_cramped: bool,
    pub has_read_lines: bool,
    loaded: HashMap<Key, Loaded>,
    used_at: Instant,
    max_idle: Duration,
}

impl Reader {
    pub fn new(shared: &Arc<Shared>, lane: usize) -> Self {
        let max_idle = if lane == 0 { IDLE } else { SPARE_IDLE };
        Self {
            shared: Arc::clone(shared),
            opener: Opener::new(shared, shared.settings.worker_deadline).with_max_idle(max_idle),
            parser: None,
            is_cramped: false,
            has_read_lines: false,
            max_idle,
            loaded: HashMap::new(),
            used_at: Instant::now(),
        }
    }

    pub fn has_parser(&self) -> bool {
        self.parser.is_some()
    }

    /// True the first time after the parser has opened the file.
    pub fn needs_debug_files(&mut self, key: Key) -> bool {
        let loaded = self.loaded.get_mut(&key);
        loaded.is_some_and(|it| !std::mem::replace(&mut it.has_sought_debug_file, true))
    }

    /// Runs `work` with the file open in the parser, and charges a failure to the file.
    ///
    /// A parser that was killed, or that `was_used` by other files and perhaps filled, says nothing about
    /// this file. Then a new parser gets a second attempt.
    pub fn with_file<T>(
        &mut self,
        file: &File,
        key: Key,
        was_used: bool,
        mut work: impl FnMut(&mut Self, Key) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let shared = Arc::clone(&self.shared);
        let is_changed = || file.0.freshness(&shared.metrics) == Freshness::Changed;
        let mut attempt = || {
            self.load(file, key).map_err(|failure| (Feature::Open, failure))?;
            let result = work(self, key);
            if result.is_err() && is_changed() {
                return Err((Feature::Open, Failure::Changed));
            }
            let value = result?;
            // The file must be the same after the answer as it was before.
            self.load(file, key).map_err(|failure| (Feature::Open, failure))?;
            Ok(value)
        };
        match attempt() {
            Err((_, Failure::Killed)) => attempt(),
            Err((_, Failure::Crashed | Failure::Protocol)) if was_used => attempt(),
            result => result,
        }
        .inspect_err(|&fault| self.charge(file, fault))
    }

    pub fn charge(&self, File(pin): &File, (feature, failure): Fault) {
        let is_for_room = failure == Failure::Crashed && self.is_cramped;
        let failure = if is_for_room { Failure::Killed } else { failure };
        pin.content.lose(feature, failure, &self.shared.metrics);
        if matches!(failure, Failure::Deadline | Failure::Hung) && feature != Feature::Lines {
            self.shared.report_hang(&pin.origin.path);
        }
        if (is_for_room || failure == Failure::Crashed)
            && matches!(feature, Feature::Symbols | Feature::Rows)
        {
            tracing::warn!(
                "a parser died on {:?}, so its stacks may be short or unnamed; if the file is \
                 large, raise memory_budget",
                pin.origin.path
            );
        }
    }

    /// `check` turns the reply into what the caller wants, or refuses it.
    pub fn ask<R: DeserializeOwned, T>(
        &mut self,
        request: &Request,
        check: impl FnOnce(R) -> Option<T>,
    ) -> Result<T, Failure> {
        let sent = self.parser.as_ref().ok_or(Failure::NoWorker)?.channel.send(request, &[]);
        self.receive(sent, None, check)
    }

    /// As `ask`, for a request that comes with a file. `None` if the file cannot be opened.
    ///
    /// A parser can open nothing, so the request goes by way of the opener.
    pub fn ask_about<R: DeserializeOwned>(
        &mut self,
        request: Request,
        pinned: BorrowedFd,
        device: Device,
        is_valid: impl Fn(&R) -> bool,
    ) -> Result<Option<R>, Failure> {
        let operation = Operation::Read(device);
        if self.shared.stuck.is_on(operation) {
            return Err(Failure::Hung);
        }
        let check = |reply: Option<R>| reply.as_ref().is_none_or(&is_valid).then_some(reply);
        let parser = self.parser.as_ref().ok_or(Failure::NoWorker)?;
        match self.opener.forward(request, pinned, parser, device) {
            Ok(true) => self.receive(Ok(()), Some(operation), check),
            Ok(false) => Ok(None),
            Err(failure @ (Failure::Hung | Failure::NoWorker)) => Err(failure),
            Err(failure) => {
                // The request may have reached the parser, whose reply would answer the next one.
                self.stop();
                Err(failure)
            }
        }
    }

    /// Closes the files that are gone or idle. A parser with nothing to do ends.
    pub fn close_idle(&mut self) -> Holding {
        let stale = self.loaded.iter().filter(|(_, loaded)| {
            loaded.pin.strong_count() == 0 || loaded.used_at.elapsed() > IDLE
        });
        self.close(stale.map(|(&key, _)| key).collect());
        if self.used_at.elapsed() > self.max_idle
            || self.shared.sheds(Detail::Caches)
            || (self.shared.sheds(Detail::Lines) && self.has_read_lines)
        {
            self.stop();
        }
        self.parser.as_mut().map_or(Holding::Nothing, Process::tidy).max(self.opener.tidy())
    }

    fn load(&mut self, File(pin): &File, key: Key) -> Result<(), Failure> {
        let content = &pin.content;
        let freshness = pin.freshness(&self.shared.metrics);
        self.used_at = Instant::now();
        match (freshness, self.loaded.get_mut(&key)) {
            (Freshness::Changed, _) => return Err(Failure::Changed),
            (Freshness::Same, Some(loaded)) if loaded.revision == content.revision() => {
                loaded.used_at = self.used_at;
                return Ok(());
            }
            (_, Some(_)) => self.close(vec![key]),
            (_, None) => {}
        }
        self.make_room()?;
        let (pinned, device) = (pin.descriptor.as_fd(), content.stamp.device);
        let seen = self.ask_about(Request::Open(key), pinned, device, Summary::is_valid)?;
        let seen = seen.ok_or(Failure::Unreadable)?;
        let loaded = Loaded {
            pin: Arc::downgrade(pin),
            revision: content.revision(),
            used_at: self.used_at,
            has_sought_debug_file: false,
        };
        self.loaded.insert(key, loaded);
        let is_same = content.confirm(seen, freshness, &self.shared.metrics);
        is_same.then_some(()).ok_or(Failure::Changed)
    }

    fn make_room(&mut self) -> Result<(), Failure> {
        if self.loaded.len() >= MAX_LOADED
            && let Some((&oldest, _)) = self.loaded.iter().min_by_key(|(_, file)| file.used_at)
        {
            self.close(vec![oldest]);
        }
        if self.parser.is_none() {
            let (memory_bytes, reservation) = match self.shared.settings.worker_memory {
                WorkerMemory::Fixed(bytes) => (bytes, None),
                WorkerMemory::WithinBudget(share) => {
                    let reservation = self.shared.settings.monitor.reserve(share);
                    self.is_cramped = reservation.bytes < share;
                    (reservation.bytes, Some(reservation))
                }
            };
            let mut parser = Process::start(&self.shared, Role::Parser { memory_bytes })?;
            parser.reservation = reservation;
            self.parser = Some(parser);
        }
        Ok(())
    }

    fn close(&mut self, keys: Vec<Key>) {
        self.loaded.retain(|key, _| !keys.contains(key));
        if !keys.is_empty() && self.ask(&Request::Close(keys), Some::<()>).is_err() {
            self.stop();
        }
    }

    fn stop(&mut self) {
        (self.parser, self.has_read_lines) = (None, false);
        self.loaded.clear();
    }

    fn receive<R: DeserializeOwned, T>(
        &mut self,
        sent: io::Result<()>,
        operation: Option<Operation>,
        check: impl FnOnce(R) -> Option<T>,
    ) -> Result<T, Failure> {
        let parser = self.parser.take().ok_or(Failure::NoWorker)?;
        let deadline = Instant::now().checked_add(self.shared.settings.worker_deadline);
        let reply = sent.and_then(|()| parser.channel.receive(deadline));
        match reply.and_then(|reply| check(reply).ok_or(ErrorKind::InvalidData.into())) {
            Ok(value) => {
                self.parser = Some(parser);
                Ok(value)
            }
            Err(error) => {
                self.loaded.clear();
                Err(parser.fail(&error, operation))
            }
        }
    }
}
