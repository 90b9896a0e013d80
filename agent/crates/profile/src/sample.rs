//! A sample: a stack, the attributes that say whose it is, and values.

use std::ops::AddAssign;
use std::sync::Arc;

use cairn_ebpf::sampling::Tag;
use cairn_ebpf::unwind::Truncation;

use crate::context::Context;
use crate::event::Event;
use crate::id::{Id, Text};
use crate::labels::LabelSet;
use crate::stack::Stack;
use crate::units::{Pid, Tid};

/// All the times that one stack was seen with one set of attributes.
#[derive(Clone, Debug)]
pub struct Sample {
    /// It has from 1 to 1,000 frames. The root of a truncated stack is its marker.
    pub stack: Id<Stack>,
    pub attributes: Id<Attributes>,
    /// How often the stack was sampled. Zero if the weight belongs to a sample from an earlier
    /// batch, as for a long wait.
    pub count: u64,
    /// In the event's unit.
    pub weight: u64,
    /// Out of line, since most samples have none of it.
    extra: Option<Box<Extra>>,
}

#[derive(Clone, Debug, Default)]
struct Extra {
    traffic: Option<Box<Traffic>>,
    context: Context,
}

/// What tells apart the samples of one stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attributes {
    pub process: Id<Process>,
    pub thread: Option<Thread>,
    pub tag: Option<Tag>,
    pub truncation: Option<Truncation>,
    /// An interpreter in the stack whose own frames cannot be read, such as `Lua 4`.
    pub unread_runtime: Option<Text>,
}

impl Attributes {
    pub fn of(process: Id<Process>) -> Self {
        Self { process, thread: None, tag: None, truncation: None, unread_runtime: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    /// Zero where all threads of one name are taken together.
    pub tid: Tid,
    /// What it was called when it was sampled.
    pub name: Text,
}

/// For [`Event::Mmap`] and [`Event::Heap`], what a stack's calls did, in bytes unless it says
/// otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub added: u64,
    pub removed: u64,
    /// Of the sample's count, the calls that could only unmap.
    pub unmapping_calls: u64,
    /// The part of the weight that belongs to a process which has exited, and so is final.
    pub left_at_exit: u64,
    /// The heap's blocks in `added`, in the weight, and in `left_at_exit`.
    pub objects_added: u64,
    pub objects: u64,
    pub objects_left_at_exit: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        for (sum, more) in [
            (&mut self.added, more.added),
            (&mut self.removed, more.removed),
            (&mut self.unmapping_calls, more.unmapping_calls),
            (&mut self.left_at_exit, more.left_at_exit),
            (&mut self.objects_added, more.objects_added),
            (&mut self.objects, more.objects),
            (&mut self.objects_left_at_exit, more.objects_left_at_exit),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

impl Sample {
    pub fn new(stack: Id<Stack>, attributes: Id<Attributes>, count: u64, weight: u64) -> Self {
        Self { stack, attributes, count, weight, extra: None }
    }

    /// The same stack, attributes and context, with no values.
    pub fn blank(&self) -> Self {
        Self::new(self.stack.clone(), self.attributes.clone(), 0, 0).within(self.context().clone())
    }

    #[must_use]
    pub fn within(mut self, context: Context) -> Self {
        self.set_context(context);
        self
    }

    pub fn set_context(&mut self, context: Context) {
        let traffic = self.extra.take().and_then(|extra| extra.traffic);
        let is_needed = context != Context::NONE || traffic.is_some();
        self.extra = is_needed.then(|| Box::new(Extra { traffic, context }));
    }

    pub fn context(&self) -> &Context {
        self.extra.as_deref().map_or(&Context::NONE, |extra| &extra.context)
    }

    pub fn process(&self) -> &Id<Process> {
        &self.attributes.process
    }

    pub fn traffic(&self) -> Traffic {
        self.extra.as_ref().and_then(|extra| extra.traffic.as_deref().copied()).unwrap_or_default()
    }

    pub fn add_traffic(&mut self, traffic: Traffic) {
        if traffic != Traffic::default() {
            **self.extra.get_or_insert_default().traffic.get_or_insert_default() += traffic;
        }
    }

    /// Adds another sample's values.
    pub fn add(&mut self, more: &Self) {
        self.count += more.count;
        self.weight = self.weight.saturating_add(more.weight);
        self.add_traffic(more.traffic());
    }

    /// The weight that still counts once a later batch has come. A gauge's next batch states the
    /// weight of every living process anew.
    pub fn lasting_weight(&self, event: &Event) -> u64 {
        if event.is_gauge() { self.traffic().left_at_exit } else { self.weight }
    }

    /// Keeps only that, since a later batch has come.
    pub fn outdate(&mut self, event: &Event) {
        self.weight = self.lasting_weight(event);
        if let Some(traffic) = self.extra.as_mut().and_then(|extra| extra.traffic.as_mut()) {
            traffic.objects = traffic.objects_left_at_exit;
        }
    }

    pub fn is_blank(&self) -> bool {
        self.count == 0 && self.weight == 0 && self.traffic() == Traffic::default()
    }

    /// Without the dictionary's entries.
    pub(crate) fn own_bytes(&self) -> u64 {
        let bytes = |it: &Extra| size_of_val(it) + it.traffic.as_deref().map_or(0, size_of_val);
        (size_of::<Self>() + self.extra.as_deref().map_or(0, bytes)) as u64
    }
}

/// How many times the sampler ran for these entries.
pub fn count(samples: &[Sample]) -> u64 {
    samples.iter().map(|sample| sample.count).sum()
}

/// Who was running. The text is valid UTF-8, but is otherwise as the workload chose it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: Pid,
    /// The main thread's `comm`.
    pub name: String,
    /// The path of the executable in the process's own root, where it is known.
    pub executable: Option<String>,
    pub kernel_thread: bool,
    pub cgroups: Cgroups,
    /// The sampler's hash of its PID, birth, program, name and cgroups.
    pub identity: u64,
    /// What its interpreter was told to run, once the daemon has looked.
    pub script: Option<String>,
    /// The name of its service, if its tracer publishes one.
    pub service: Option<String>,
    /// Once the daemon has labelled it.
    pub labels: Option<Arc<LabelSet>>,
}

impl Process {
    /// One of which nothing else is known. To a reader of pprof, a PID of zero is none.
    pub fn named(pid: Pid, name: &str) -> Self {
        let (executable, kernel_thread, cgroups, identity, script, service, labels) =
            Default::default();
        Self {
            pid,
            name: name.into(),
            executable,
            kernel_thread,
            cgroups,
            identity,
            script,
            service,
            labels,
        }
    }

    pub(crate) fn text_bytes(&self) -> usize {
        /// Two strings, and their share of a tree's node.
        const LABEL_BYTES: usize = 96;
        let pairs = self.labels.iter().flat_map(|labels| labels.pairs());
        let labels: usize = pairs.map(|(name, value)| LABEL_BYTES + name.len() + value.len()).sum();
        let texts = [&self.name]
            .into_iter()
            .chain(&self.executable)
            .chain(&self.script)
            .chain(&self.service);
        texts.map(String::len).sum::<usize>() + labels
    }
}

/// The IDs of a task's cgroups, which are their directories' inode numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cgroups {
    /// In the v2 hierarchy.
    pub unified: u64,
    /// In whichever hierarchy has the `pids` controller.
    pub pids: u64,
}

impl Cgroups {
    /// What the sampler knows the tasks in these cgroups by.
    pub fn key(self) -> u64 {
        cairn_ebpf::sampling::cgroups_key(self.unified, self.pids)
    }
}
