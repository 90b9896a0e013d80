//! Learns from `/proc` what a sample does not say of its process: the details that rules ask for,
//! and an interpreter's script, by which the page tells it from others.

use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use cairn_profile::text::shortened;
use cairn_profile::units::Pid;
use cairn_profile::{Batch, Process};
use foldhash::HashSet;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::timeout;

use crate::output::label::{Detail, Details};
use crate::profiler::runtimes;

const WAITING_PROCESSES: usize = 4096;
const MAX_FILE_BYTES: u64 = 128 << 10;
/// For the findings on all processes, without details and with them.
const MAX_BYTES: [usize; 2] = [256 << 10, 4 << 20];
/// Reading a command line waits for its process's memory.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Findings {
    /// The name of the executable when they were read. Empty if the process had ended.
    program: String,
    pub script: Option<String>,
    pub details: Details,
}

impl Findings {
    fn bytes(&self) -> usize {
        let texts = self.script.iter().chain(self.details.iter().map(|(_, value)| value));
        192 + texts.map(|text| 48 + text.len()).sum::<usize>()
    }
}

struct Known {
    wanted: Vec<Detail>,
    /// By each process's identity. A process keeps its first findings, and so its series.
    findings: LruCache<u64, Arc<Findings>>,
    bytes: usize,
}

impl Known {
    fn new(wanted: Vec<Detail>) -> Self {
        Self { wanted, findings: LruCache::unbounded(), bytes: 0 }
    }

    fn keep(&mut self, identity: u64, findings: Findings) {
        self.bytes += findings.bytes();
        self.bytes -= self.findings.put(identity, findings.into()).map_or(0, |old| old.bytes());
        while self.bytes > MAX_BYTES[usize::from(!self.wanted.is_empty())]
            && let Some((_, oldest)) = self.findings.pop_lru()
        {
            self.bytes -= oldest.bytes();
        }
    }
}

pub struct Inspector {
    shared: Arc<(Mutex<Known>, Notify)>,
    new_processes: Sender<(Pid, u64)>,
}

impl Inspector {
    pub fn start(wanted: Vec<Detail>) -> io::Result<Self> {
        let shared = Arc::new((Mutex::new(Known::new(wanted)), Notify::new()));
        let (new_processes, reported) = mpsc::channel(WAITING_PROCESSES);
        let own = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("cairn-inspect".to_owned());
        thread.spawn(move || run(&own.0, &own.1, reported))?;
        Ok(Self { shared, new_processes })
    }

    /// Takes processes, each with its identity, to look at while they still exist.
    pub fn new_processes(&self) -> Sender<(Pid, u64)> {
        self.new_processes.clone()
    }

    pub fn want(&self, wanted: Vec<Detail>) {
        let mut known = self.shared.0.lock();
        if wanted != known.wanted {
            *known = Known::new(wanted);
        }
    }

    /// Waits, for a bounded time, for the findings that the batch still lacks.
    pub async fn learn(&self, batch: &Batch) {
        let (known, learned) = &*self.shared;
        let wants_all = !known.lock().wanted.is_empty();
        let processes = HashSet::from_iter(batch.samples.iter().map(|sample| sample.process()));
        let mut missing = Vec::from_iter(processes.into_iter().filter(|it| {
            (wants_all || runtimes::options_of(program(it)).is_some())
                && known.lock().findings.get(&it.identity).is_none()
                && self.new_processes.try_send((it.pid, it.identity)).is_ok()
        }));
        let all_learned = async {
            loop {
                let news = learned.notified();
                missing.retain(|it| !known.lock().findings.contains(&it.identity));
                if missing.is_empty() {
                    return;
                }
                news.await;
            }
        };
        // Rules drop no process for good while it has no findings.
        let _ = timeout(PATIENCE, all_learned).await;
    }

    /// They are empty if the process had ended, or had loaded another program, when it was read.
    pub fn of(&self, process: &Process) -> Option<Arc<Findings>> {
        let findings = Arc::clone(self.shared.0.lock().findings.peek(&process.identity)?);
        Some(if findings.program.starts_with(program(process)) { findings } else { Arc::default() })
    }
}

fn program(process: &Process) -> &str {
    let path = process.executable.as_deref().unwrap_or_default();
    path.rsplit('/').next().unwrap_or_default()
}

fn run(known: &Mutex<Known>, learned: &Notify, mut reported: Receiver<(Pid, u64)>) {
    while let Some((pid, identity)) = reported.blocking_recv() {
        if known.lock().findings.contains(&identity) {
            continue;
        }
        let wanted = known.lock().wanted.clone();
        let findings = inspect(pid, &wanted);
        if let Some(mut known) = Some(known.lock()).filter(|known| known.wanted == wanted) {
            known.keep(identity, findings);
        }
        learned.notify_waiters();
    }
}

fn inspect(pid: Pid, wanted: &[Detail]) -> Findings {
    let link = |name: &str| fs::read_link(format!("/proc/{pid}/{name}")).ok();
    let arguments = || read(&format!("/proc/{pid}/cmdline"));
    let uid = || {
        let status = read(&format!("/proc/{pid}/status"))?;
        let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        uids.split_whitespace().next().map(str::to_owned)
    };
    let value = |detail: Detail| match detail {
        Detail::CommandLine => {
            Some(Vec::from_iter(arguments()?.split('\0').filter(|it| !it.is_empty())).join(" "))
        }
        Detail::Cwd => Some(link("cwd")?.to_string_lossy().into_owned()),
        Detail::Uid => uid(),
        Detail::Username => user_name(&uid()?),
    };
    let details = wanted.iter().filter_map(|&detail| Some((detail, value(detail)?))).collect();
    let executable = link("exe").unwrap_or_default();
    let program = executable.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let script = runtimes::options_of(&program).and_then(|options| {
        let script = options.script(&Vec::from_iter(arguments()?.split('\0').skip(1)))?;
        Some(shortened(&script, 128).into())
    });
    Findings { program, script, details }
}

fn user_name(uid: &str) -> Option<String> {
    let users = read("/etc/passwd")?;
    let entry = users.lines().find(|line| line.split(':').nth(2) == Some(uid))?;
    entry.split(':').next().map(str::to_owned)
}

fn read(path: &str) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
