//! Learns what each interpreter was told to run, so that the page can tell them apart.

use std::fs::{self, File};
use std::io::Read;
use std::num::NonZeroUsize;
use std::time::Duration;

use cairn_profile::text::shortened;
use cairn_profile::{Batch, Id, Process};
use foldhash::HashSet;
use lru::LruCache;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use crate::profiler::runtimes;

const MAX_PROCESSES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_LINE_BYTES: u64 = 128 << 10;
/// Reading a command line waits for its process's memory.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Scripts {
    /// By each process's identity.
    known: LruCache<u64, Option<String>>,
    /// No other reading begins until this one has ended.
    reading: Option<JoinHandle<Vec<(u64, Option<String>)>>>,
}

impl Scripts {
    pub fn new() -> Self {
        Self { known: LruCache::sparse(MAX_PROCESSES), reading: None }
    }

    /// Waits, for a bounded time, for the scripts of the batch's new interpreters.
    pub async fn learn(&mut self, batch: &Batch) {
        let processes = HashSet::from_iter(batch.samples.iter().map(|sample| sample.process()));
        let is_new = |it: &&Id<Process>| {
            self.known.get(&it.identity).is_none() && runtimes::options_of(program(it)).is_some()
        };
        let new = Vec::from_iter(processes.into_iter().filter(is_new).cloned());
        if self.reading.is_none() && !new.is_empty() {
            self.reading = Some(spawn_blocking(move || {
                new.iter().map(|it| (it.identity, script(it))).collect()
            }));
        }
        if let Some(reading) = &mut self.reading
            && let Ok(read) = timeout(PATIENCE, reading).await
        {
            self.reading = None;
            read.into_iter()
                .flatten()
                .for_each(|(identity, script)| _ = self.known.put(identity, script));
        }
    }

    pub fn of(&self, process: &Process) -> Option<String> {
        self.known.peek(&process.identity)?.clone()
    }
}

fn program(process: &Process) -> &str {
    process.executable.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

fn script(process: &Process) -> Option<String> {
    let (folder, mut line) = (format!("/proc/{}", process.pid), Vec::new());
    File::open(format!("{folder}/cmdline"))
        .ok()?
        .take(MAX_LINE_BYTES)
        .read_to_end(&mut line)
        .ok()?;
    // It may have loaded another program since its sample.
    let now = fs::read_link(format!("{folder}/exe")).ok()?;
    now.file_name()?.to_str()?.starts_with(program(process)).then_some(())?;
    let line = String::from_utf8_lossy(&line);
    let script = runtimes::options_of(program(process))?
        .script(&Vec::from_iter(line.split('\0').skip(1)))?;
    Some(shortened(&script, 128).into())
}
