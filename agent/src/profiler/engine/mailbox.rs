//! What the engine waits for: messages from other threads, and rings that want reading.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use cairn_ebpf::sampling::{Count, CountKey};
use cairn_profile::Round;
use cairn_profile::units::Pid;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use crate::profiler::files::{File, Reply};
use crate::profiler::model::Mapping;
use crate::profiler::track::Taken;

/// Nearly all are replies, so the requests that are under way bound their number.
pub enum Message {
    Cut(Round),
    Stop,
    CodeOf(Pid, Sender<Option<Vec<Mapping>>>),
    Files(Reply),
    /// The mapping of an interpreter or a VM that may not have been sampled yet.
    Interpreter((Pid, File, Mapping)),
    Snapshot(Taken),
    /// The counts of the round that has ended.
    Drained(Vec<(CountKey, Count)>),
    /// A batch has been named and delivered.
    Delivered,
}

/// What there is to read. The rings are all read on each turn, so they need not be told apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wakeup {
    Rings,
    Hotplug,
}

pub struct Mailbox {
    epoll: OwnedFd,
    messages: Receiver<Message>,
    post: MailSender,
}

#[derive(Clone)]
pub struct MailSender {
    messages: Sender<Message>,
    wakeup: Arc<OwnedFd>,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let mailbox = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            messages,
            post: MailSender { messages: sender, wakeup },
        };
        mailbox.watch(&mailbox.post.wakeup, Wakeup::Rings)?;
        Ok(mailbox)
    }

    pub fn post(&self) -> MailSender {
        self.post.clone()
    }

    /// Wakes the engine each time that the kernel signals `source`, until that is closed.
    pub fn watch(&self, source: impl AsFd, wakeup: Wakeup) -> io::Result<()> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(&self.epoll, source, epoll::EventData::new_u64(wakeup as u64), flags)?)
    }

    /// Returns whether CPUs may have come or gone.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut events = [MaybeUninit::uninit(); 32];
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // The only error is an interruption, which is as good as a wake-up.
        epoll::wait(&self.epoll, &mut events, timeout.as_ref()).is_ok_and(|(events, _)| {
            events.iter().any(|event| event.data.u64() == Wakeup::Hotplug as u64)
        })
    }

    pub fn take(&self) -> Vec<Message> {
        self.messages.try_iter().collect()
    }
}

impl MailSender {
    /// Does nothing once the engine has stopped.
    pub fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            // The counter is never read, and cannot fill.
            let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
        }
    }

    pub fn wrapping<T: 'static>(
        &self,
        wrap: fn(T) -> Message,
    ) -> impl Fn(T) + Clone + Send + Sync + use<T> {
        let post = self.clone();
        move |value| post.send(wrap(value))
    }
}
