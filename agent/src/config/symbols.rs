//! The `symbols` section.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::HttpUrl;
use super::values::{Count, GIB, HOUR_MS, KIB, MIB, Size, Span, TIB};
use crate::budget::{Budget, MemoryMonitor, Mode, Part};
use crate::profiler::files;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
pub struct Symbols {
    lines: bool,
    open_files: Count<1, { 1 << 20 }>,
    cache_size: Option<Size<KIB, TIB>>,
    worker_memory: Option<Size<{ 16 * MIB }, TIB>>,
    worker_deadline: Span<10, HOUR_MS>,
    debuginfod: Debuginfod,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
struct Debuginfod {
    urls: Vec<HttpUrl>,
    cache_dir: PathBuf,
    cache_size: Size<KIB, TIB>,
}

impl Default for Symbols {
    fn default() -> Self {
        Self {
            lines: true,
            open_files: Count(4096),
            cache_size: None,
            worker_memory: None,
            worker_deadline: Span(Duration::from_secs(10)),
            debuginfod: Debuginfod::default(),
        }
    }
}

impl Default for Debuginfod {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            cache_dir: "/var/cache/cairn/debuginfod".into(),
            cache_size: Size(GIB),
        }
    }
}

impl Symbols {
    pub(super) fn files(
        &self,
        mode: Mode,
        linger: Duration,
        budget: Budget,
        monitor: Arc<MemoryMonitor>,
    ) -> files::Settings {
        let debuginfod = self.debuginfod.settings(mode);
        files::Settings {
            linger,
            max_open_files: self.open_files.0 as usize,
            name_cache_bytes: self.cache_size.map_or(budget.share(Part::Names), |size| size.0),
            worker_memory: match self.worker_memory {
                Some(size) => files::WorkerMemory::Fixed(size.0),
                None => files::WorkerMemory::WithinBudget(budget.share(Part::Parser)),
            },
            monitor,
            worker_deadline: self.worker_deadline.0,
            lines: self.lines,
            debuginfod,
        }
    }
}

impl Debuginfod {
    /// A command that a person runs follows `DEBUGINFOD_URLS`, as GDB and perf do. The daemon does
    /// not, since it would tell the servers what every workload on the node runs.
    fn settings(&self, mode: Mode) -> Option<files::Debuginfod> {
        let (mut urls, mut cache_dir) = (self.urls.clone(), self.cache_dir.clone());
        if urls.is_empty() && mode == Mode::Record {
            let listed = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
            urls.extend(listed.split_whitespace().filter_map(|url| url.parse().ok()));
            cache_dir = user_cache().unwrap_or(cache_dir);
        }
        let base = |url: &HttpUrl| url.0.as_str().trim_end_matches('/').to_owned();
        (!urls.is_empty()).then(|| files::Debuginfod {
            urls: urls.iter().map(base).collect(),
            cache_dir,
            cache_bytes: self.cache_size.0,
            // A recording is named only once.
            grace: Duration::from_secs(if mode == Mode::Record { 6 } else { 2 }),
        })
    }
}

/// Root keeps to the default folder, because under `sudo` its `HOME` may be another user's.
fn user_cache() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let home = variable("HOME").filter(|_| !rustix::process::geteuid().is_root());
    let cache = variable("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")))?;
    Some(cache.join("cairn/debuginfod"))
}
