//! `cairn maps`: each change to the targets' address spaces, as it happens.

mod change;
mod order;
mod print;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use cairn_profile::Tag;
use cairn_profile::units::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::commands::target::{Target, Wake, Watch};
use crate::config::{Config, Mode};
use crate::profiler::kernel::MappingStream;
use crate::profiler::track;
pub use change::Kind;
use change::{Change, Record};
use order::Order;
use print::Printer;

const TICK: Duration = Duration::from_millis(25);
/// A pipe keeps a write of this size in one piece.
const PIPE_BUF: usize = 4096;

#[derive(Debug)]
pub struct Request {
    pub target: Target,
    pub filter: Filter,
    pub json: bool,
    pub duration: Option<Duration>,
    pub output: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Filter {
    /// All, if it is empty.
    pub kinds: Vec<Kind>,
    /// Only code, or only data.
    pub is_code: Option<bool>,
}

impl Filter {
    /// A range whose contents are not known passes for either.
    fn passes(&self, change: &Change) -> bool {
        let is_code = change.contents.map(|contents| contents == Tag::Code);
        (self.kinds.is_empty() || self.kinds.contains(&change.kind))
            && self.is_code.zip(is_code).is_none_or(|(wanted, found)| wanted == found)
            && change.pid.0 != std::process::id()
    }
}

/// Must run on the main thread, before any other thread exists.
pub fn maps(config: &Config, request: &Request) -> anyhow::Result<ExitCode> {
    let mut watch = Watch::prepare(&request.target)?;
    let limits = config.limits.over(config.budget(Mode::Record).limits(&[]));
    let mut stream = MappingStream::open(&watch.scope, &limits)?;
    for &root in watch.scope.roots() {
        track::follow_descendants(root, &stream.followed)?;
    }
    let out = match &request.output {
        Some(path) => {
            File::create(path).with_context(|| format!("cannot write {}", path.display()))
        }
        None => io::stdout().as_fd().try_clone_to_owned().map(File::from).context("no output"),
    };
    let out = BufWriter::with_capacity(PIPE_BUF, out?);
    stream.set_running(true);
    let outcome =
        Printer::begin(out, request.json).and_then(|mut printer| match watch.launch()? {
            None => follow(&mut stream, &watch, request, &mut printer).map(|()| None),
            failure => Ok(failure),
        });
    drop(stream);
    match outcome {
        Ok(Some(failure)) => Ok(failure),
        Ok(None) => Ok(watch.finish()?),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(watch.abandon()?),
        Err(error) => Err(error).context("cannot write the changes"),
    }
}

fn follow(
    stream: &mut MappingStream,
    watch: &Watch,
    request: &Request,
    printer: &mut Printer<BufWriter<File>>,
) -> io::Result<()> {
    let (start, mut order, mut sleep) = (Instant::now(), Order::default(), TICK);
    loop {
        let is_last = watch.wait(sleep)? != Wake::TimedOut
            || request.duration.is_some_and(|duration| start.elapsed() >= duration);
        stream.set_running(!is_last);
        let (now, lost) = (Timestamp::now(), stream.losses.take());
        let bytes = stream
            .ring
            .read(|bytes| Record::decode(bytes).into_iter().for_each(|it| order.add(it)));
        sleep = if bytes > stream.ring.capacity() / 8 { Duration::ZERO } else { TICK };
        let changes = if is_last { order.release_all() } else { order.release(now) };
        for change in changes.iter().filter(|change| request.filter.passes(change)) {
            printer.change(change)?;
        }
        if lost.records > 0 {
            order.forget_calls(|change| lost.may_concern(change.pid));
            printer.loss(lost.records)?;
        }
        printer.out.flush()?;
        if is_last {
            return Ok(());
        }
        ensure_open(printer.out.get_ref())?;
        if let Some(Err(error)) = stream.cgroup.as_mut().map(|cgroup| cgroup.follow()) {
            tracing::debug!("waiting for the cgroup to return: {error}");
        }
    }
}

/// Notices a closed pipe even while there is nothing to write.
fn ensure_open(out: &File) -> io::Result<()> {
    let closed = poll(&mut [PollFd::new(out, PollFlags::empty())], Some(&Timespec::default()));
    if closed == Ok(1) { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}
