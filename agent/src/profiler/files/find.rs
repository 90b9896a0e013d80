//! Finds the file behind a mapping, whose process may have changed or gone.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use cairn_worker::procfs::parse_range;
use cairn_worker::protocol::Links;

use super::content::Freshness;
use super::metrics::count;
use super::opener::Opener;
use super::parse::{ParseJob, Question};
use super::pins::Origin;
use super::pool::{Holding, Job, LANES, Lane, Pool};
use super::process::Failure;
use super::roots::pin;
use super::stamp::{Stamp, WallTime};
use super::verify::{Claim, Route, is_memfd};
use super::{File, Reply, SearchContext, Shared, vdso};
use crate::profiler::model::MappedFile;

/// Cold samples wait for a search, so a slow path lookup is soon given up.
pub const LOOKUP_DEADLINE: Duration = Duration::from_secs(2);
/// How many pieces of a split mapping are tried.
const MAX_PIECES: usize = 8;

pub struct FindJob {
    pub mapped: Arc<MappedFile>,
    pub context: SearchContext,
    /// Takes the file, in place of the usual reply.
    pub waiter: Option<Sender<Option<File>>>,
}

impl Job for FindJob {
    type Outcome = Option<File>;
    const THREAD_NAME: &str = "cairn-find";
    const HELD_UP: Duration = Duration::from_millis(100);

    fn kind(&self) -> &'static str {
        "find"
    }

    fn target(&self) -> u32 {
        self.context.pid.0
    }

    fn finish(&self, shared: &Shared, outcome: Option<Self::Outcome>) {
        match (&self.waiter, outcome.flatten()) {
            (Some(waiter), file) => _ = waiter.send(file),
            (None, file) => (shared.reply)(Reply::Found { mapped: Arc::clone(&self.mapped), file }),
        }
    }
}

pub struct Finder {
    shared: Arc<Shared>,
    opener: Opener,
    parsers: Arc<Pool<ParseJob>>,
    /// `map_files` waits for the process's memory lock, which a hung mount can keep for ever. The
    /// last lane does without, so that one lane is always left.
    uses_map_files: bool,
    vdso: Option<File>,
}

impl Finder {
    pub fn new(shared: &Arc<Shared>, parsers: &Arc<Pool<ParseJob>>, lane: usize) -> Self {
        let deadline = LOOKUP_DEADLINE.min(shared.settings.worker_deadline);
        Self {
            shared: Arc::clone(shared),
            opener: Opener::new(shared, deadline),
            parsers: Arc::clone(parsers),
            uses_map_files: lane + 1 < LANES,
            vdso: None,
        }
    }

    fn vdso(&mut self) -> Option<File> {
        if self.vdso.is_none() {
            let copy = vdso::copy().ok()?;
            let stamp = Stamp::of(&copy)?;
            self.vdso = self.shared.pins.hold(copy, stamp, Origin::default());
        }
        self.vdso.clone()
    }
}

impl Lane<FindJob> for Finder {
    fn run(&mut self, job: &FindJob) -> Option<File> {
        let (outcome, file) = if job.mapped.path == Path::new(vdso::PATH) {
            self.vdso().map_or(("missing", None), |file| ("vdso", Some(file)))
        } else {
            Search::new(&self.shared, job).run(&mut self.opener, self.uses_map_files)
        };
        count(&self.shared.metrics.finds, outcome);
        // The first request for unwind rules does this for a new content.
        if let Some(file) = &file
            && file.0.scope.get().is_none()
            && file.0.content.summary().is_some()
        {
            self.parsers.submit(ParseJob { file: file.clone(), question: Question::DebugFiles });
        }
        file
    }

    fn tidy(&mut self) -> Holding {
        self.opener.tidy()
    }
}

struct Search<'a> {
    shared: &'a Shared,
    path: &'a Path,
    at: &'a SearchContext,
    claim: Claim,
    /// Why nothing has been found so far.
    miss: &'static str,
    has_hung: bool,
}

impl<'a> Search<'a> {
    fn new(shared: &'a Shared, job: &'a FindJob) -> Self {
        Self {
            shared,
            path: &job.mapped.path,
            at: &job.context,
            claim: Claim {
                inode: job.mapped.inode,
                seen_at: WallTime::of(job.mapped.seen_at),
                sampled_at: WallTime::of(job.context.sampled_at),
                now: WallTime::now(),
            },
            miss: "missing",
            has_hung: false,
        }
    }

    /// The cheapest ways first.
    fn run(mut self, opener: &mut Opener, map_files: bool) -> (&'static str, Option<File>) {
        let via = |outcome, file: Option<File>| file.map(|file| (outcome, Some(file)));
        via("mapping", map_files.then(|| self.by_range()).flatten())
            .or_else(|| via("path", self.by_path(opener)))
            .or_else(|| via("executable", self.as_executable()))
            .or_else(|| via("open", self.among_open_files()))
            .or_else(|| via("mapping", map_files.then(|| self.by_overlap()).flatten()))
            .unwrap_or_else(|| {
                if self.has_hung {
                    self.shared.report_hang(self.path);
                }
                (self.miss, None)
            })
    }

    /// The sampled thread first: the main thread's entries are empty once it has left.
    fn tasks(&self) -> impl Iterator<Item = u32> + use<> {
        let (tid, pid) = (self.at.tid.0, self.at.pid.0);
        [tid].into_iter().chain((pid != tid).then_some(pid))
    }

    fn by_range(&mut self) -> Option<File> {
        let (start, end) = (self.at.range.start.0, self.at.range.end.0);
        let link = |task| pin(&format!("/proc/{task}/map_files/{start:x}-{end:x}")).ok();
        let file = self.tasks().find_map(link)?;
        let stamp = Stamp::of(&file)?;
        let admitted = self.claim.admits(&stamp, Route::Mapped)
            || (self.claim.admits_copied_up(&stamp) && self.has_claimed_path(&file));
        self.hold_if(admitted, file, stamp)
    }

    fn has_claimed_path(&self, file: &OwnedFd) -> bool {
        let link = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        link.is_ok_and(|path| path == self.path)
    }

    fn by_path(&mut self, opener: &mut Opener) -> Option<File> {
        if is_memfd(self.path) {
            return None;
        }
        let device = self.claim.device();
        for root in self.shared.roots.around(self.at) {
            // A lookup that hangs under one root would most likely hang under the next.
            let file = opener.locate(&root.directory, self.path, Links::Follow, device);
            self.has_hung = matches!(file, Err(Failure::Deadline | Failure::Hung));
            let file = file.ok()?;
            if let Some(file) = file.and_then(|file| self.consider(file, root.route)) {
                return Some(file);
            }
        }
        None
    }

    fn as_executable(&mut self) -> Option<File> {
        let file = self.tasks().find_map(|task| pin(&format!("/proc/{task}/exe")).ok())?;
        let stamp = Stamp::of(&file)?;
        self.claim.admits(&stamp, Route::Mapped).then_some(())?;
        self.hold_if(true, file, stamp)
    }

    /// An open file's inode number cannot have been recycled, whatever became of its path.
    fn among_open_files(&mut self) -> Option<File> {
        let candidates = self.shared.pins.with_inode(self.claim.inode.number);
        let mut matching = candidates.into_iter().filter(|(File(pin), stamp)| {
            let first_seen = pin.origin.context.as_ref();
            let route = match pin.origin.path == self.path {
                true => Route::Home,
                false => Route::Abroad,
            };
            first_seen.is_some_and(|at| at.mount_namespace == self.at.mount_namespace)
                && self.claim.admits(stamp, route)
                && match pin.freshness(&self.shared.metrics) {
                    Freshness::Same => true,
                    Freshness::Touched(now) => now.links != stamp.links,
                    Freshness::Changed => false,
                }
        });
        matching.next().map(|(file, _)| file)
    }

    /// For a mapping that was split or merged. Listing costs as much as the process has mappings.
    fn by_overlap(&mut self) -> Option<File> {
        let wanted = &self.at.range;
        self.tasks().find_map(|task| {
            let directory = format!("/proc/{task}/map_files");
            let entries = std::fs::read_dir(&directory).ok()?.map_while(Result::ok);
            entries
                .filter_map(|entry| entry.file_name().into_string().ok())
                .filter_map(|name| Some((parse_range(&name)?, name)))
                .take_while(|(range, _)| range.start < wanted.end)
                .filter(|(range, _)| range.end > wanted.start)
                .take(MAX_PIECES)
                .filter_map(|(_, name)| pin(&format!("{directory}/{name}")).ok())
                .find_map(|file| self.consider(file, Route::Mapped))
        })
    }

    fn consider(&mut self, file: OwnedFd, route: Route) -> Option<File> {
        let stamp = Stamp::of(&file)?;
        self.hold_if(self.claim.admits(&stamp, route), file, stamp)
    }

    fn hold_if(&mut self, admitted: bool, file: OwnedFd, stamp: Stamp) -> Option<File> {
        if !admitted {
            if self.miss == "missing" {
                self.miss = "mismatch";
            }
            return None;
        }
        self.miss = "limit";
        let (tenant, root) = self.shared.roots.tenant(self.at, stamp.mount);
        let (path, context) = (self.path.to_owned(), Some(self.at.clone()));
        self.shared.pins.hold(file, stamp, Origin { path, tenant, context, root })
    }
}
