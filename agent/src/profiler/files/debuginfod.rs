//! Downloads debug files in the background, into a directory of bounded size.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use lru::LruCache;
use parking_lot::{Condvar, Mutex};
use reqwest::StatusCode;
use reqwest::blocking::Client;

use super::Debuginfod;
use super::metrics::{Metrics, count};

const MAX_QUEUED: usize = 256;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server may have to unpack a package before its first byte.
const READ_TIMEOUT: Duration = Duration::from_secs(90);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(900);
const RETRY_FAILED: Duration = Duration::from_secs(300);
const RETRY_MISSING: Duration = Duration::from_secs(3600);
const SUFFIX: &str = ".debug";
const PARTIAL_PREFIX: &str = ".cairn-partial-";

#[derive(Clone, Copy)]
enum Status {
    Pending { since: Instant },
    Missed { until: Instant },
}

#[derive(Debug, thiserror::Error)]
enum Miss {
    #[error("no server has it")]
    NotFound,
    #[error("it is larger than the cache")]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] reqwest::Error),
}

struct Store {
    settings: Debuginfod,
    metrics: Metrics,
    statuses: Mutex<LruCache<String, Status>>,
    settled: Condvar,
}

/// Build IDs are in hexadecimal throughout.
pub struct Downloads {
    store: Arc<Store>,
    queue: SyncSender<String>,
}

impl Downloads {
    pub fn start(settings: Debuginfod, metrics: &Metrics) -> io::Result<Self> {
        let store = Arc::new(Store {
            settings,
            metrics: metrics.clone(),
            statuses: Mutex::new(LruCache::sparse(REMEMBERED)),
            settled: Condvar::new(),
        });
        let directory = &store.settings.cache_dir;
        let usable = fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
        usable.and_then(|_| store.make_room(0)).map_err(|error| {
            let message = format!(
                "cannot keep debug files in {}: {error}; choose a directory that Cairn can write to",
                directory.display()
            );
            io::Error::new(error.kind(), message)
        })?;
        let (queue, queued) = sync_channel(MAX_QUEUED);
        let downloader = Arc::clone(&store);
        let thread = thread::Builder::new().name("cairn-download".to_owned());
        thread.spawn(move || downloader.serve(&queued))?;
        Ok(Self { store, queue })
    }

    /// The debug file if it is in the cache. If not, its download is started, unless it just failed.
    pub fn get(&self, build_id: &str) -> Option<OwnedFd> {
        let mut statuses = self.store.statuses.lock();
        let now = Instant::now();
        match statuses.get(build_id) {
            Some(Status::Pending { .. }) => return None,
            Some(&Status::Missed { until }) if now < until => return None,
            _ => {}
        }
        if let Ok(file) = fs::File::open(self.store.path(build_id)) {
            if let Err(error) = file.set_modified(SystemTime::now()) {
                tracing::debug!("cannot mark the debug file {build_id} as used: {error}");
            }
            return Some(file.into());
        }
        match self.queue.try_send(build_id.to_owned()) {
            Ok(()) => drop(statuses.put(build_id.to_owned(), Status::Pending { since: now })),
            Err(_) => count(&self.store.metrics.downloads, "queue_full"),
        }
        None
    }

    /// Whether the debug file is there, after a short wait if it was asked for only just now.
    pub fn await_briefly(&self, build_id: &str) -> bool {
        let mut statuses = self.store.statuses.lock();
        while let Some(&Status::Pending { since }) = statuses.peek(build_id)
            && !self
                .store
                .settled
                .wait_until(&mut statuses, since + self.store.settings.grace)
                .timed_out()
        {}
        drop(statuses);
        self.get(build_id).is_some()
    }

    /// Removes a file that turned out not to be the debug file.
    pub fn reject(&self, build_id: &str) {
        count(&self.store.metrics.downloads, "rejected");
        self.store.settle(build_id, Some(RETRY_MISSING));
        let removed = fs::remove_file(self.store.path(build_id));
        if let Err(error) = removed.and_then(|()| self.store.make_room(0)) {
            tracing::warn!("cannot remove the wrong debug file {build_id} from the cache: {error}");
        }
    }
}

impl Store {
    fn path(&self, build_id: &str) -> PathBuf {
        self.settings.cache_dir.join(format!("{build_id}{SUFFIX}"))
    }

    fn serve(&self, queued: &Receiver<String>) {
        for build_id in queued {
            let result = self.fetch(&build_id);
            let (outcome, retry) = match &result {
                Ok(()) => ("downloaded", None),
                Err(Miss::NotFound) => ("not_found", Some(RETRY_MISSING)),
                Err(Miss::TooLarge) => ("too_large", Some(RETRY_MISSING * 24)),
                Err(Miss::Io(_) | Miss::Http(_)) => ("failed", Some(RETRY_FAILED)),
            };
            if let Err(miss) = result {
                tracing::debug!("cannot download the debug file {build_id}: {miss}");
            }
            count(&self.metrics.downloads, outcome);
            self.settle(&build_id, retry);
        }
    }

    fn settle(&self, build_id: &str, retry: Option<Duration>) {
        let mut statuses = self.statuses.lock();
        match retry.map(|pause| Instant::now() + pause) {
            Some(until) => statuses.put(build_id.to_owned(), Status::Missed { until }),
            None => statuses.pop(build_id),
        };
        self.settled.notify_all();
    }

    fn fetch(&self, build_id: &str) -> Result<(), Miss> {
        // This fails only if the provider has been installed already.
        #[expect(deprecated, reason = "ring builds with only a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .user_agent(concat!("cairn/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(READ_TIMEOUT)
            .build()?;
        let mut worst = Miss::NotFound;
        for server in &self.settings.urls {
            match self.download(&client, server.trim_end_matches('/'), build_id) {
                Ok(()) => return Ok(()),
                Err(Miss::NotFound) => {}
                Err(miss) => worst = miss,
            }
        }
        Err(worst)
    }

    fn download(&self, client: &Client, server: &str, build_id: &str) -> Result<(), Miss> {
        let started = Instant::now();
        let response = client.get(format!("{server}/buildid/{build_id}/debuginfo")).send();
        let response = response.map_err(reqwest::Error::without_url)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Err(Miss::NotFound);
        }
        let mut response = response.error_for_status().map_err(reqwest::Error::without_url)?;
        let limit = self.settings.cache_bytes;
        if response.content_length().is_some_and(|length| length > limit) {
            return Err(Miss::TooLarge);
        }
        let mut file = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .tempfile_in(&self.settings.cache_dir)?;
        let (mut size, mut room, mut block) = (0, 0, vec![0; 64 << 10]);
        while let read @ 1.. = response.read(&mut block)? {
            size += read as u64;
            if size > limit {
                return Err(Miss::TooLarge);
            }
            if started.elapsed() > DOWNLOAD_TIMEOUT {
                return Err(io::Error::from(io::ErrorKind::TimedOut).into());
            }
            if size > room {
                room = self.make_room(size)?;
            }
            io::Write::write_all(&mut file, &block[..read])?;
        }
        // The parser is not the file's owner.
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_data()?;
        file.persist(self.path(build_id)).map_err(|failed| failed.error)?;
        self.make_room(0)?;
        Ok(())
    }

    /// Removes the files that were used longest ago until `wanted` bytes more would fit, and
    /// returns how many would. Files with other names than Cairn gives are left alone.
    fn make_room(&self, wanted: u64) -> io::Result<u64> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.settings.cache_dir)? {
            let entry = entry?;
            let name = entry.file_name();
            let name = name.to_string_lossy();
            let is_hex = |stem: &str| stem.bytes().all(|byte| byte.is_ascii_hexdigit());
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            let used_at = metadata.modified()?;
            if name.strip_suffix(SUFFIX).is_some_and(is_hex) {
                files.push((used_at, metadata.len(), entry.path()));
            } else if name.starts_with(PARTIAL_PREFIX)
                && used_at.elapsed().is_ok_and(|age| age > READ_TIMEOUT * 2)
            {
                fs::remove_file(entry.path())?;
            }
        }
        files.sort();
        let mut used: u64 = files.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in files {
            if used + wanted > self.settings.cache_bytes {
                fs::remove_file(path)?;
                used -= size;
            }
        }
        self.metrics.download_cache_bytes.set(used as i64);
        Ok(self.settings.cache_bytes.saturating_sub(used))
    }
}
