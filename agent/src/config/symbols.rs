//! The `symbols` section.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::HttpUrl;
use super::values::{Count, GIB, HOUR_MS, KIB, MIB, Size, Span, TIB};
use crate::budget::{Budget, MemoryMonitor, Part};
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
        linger: Duration,
        budget: Budget,
        monitor: Arc<MemoryMonitor>,
    ) -> files::Settings {
        let servers = &self.debuginfod;
        let base = |url: &HttpUrl| url.0.as_str().trim_end_matches('/').to_owned();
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
            debuginfod: (!servers.urls.is_empty()).then(|| files::Debuginfod {
                urls: servers.urls.iter().map(base).collect(),
                cache_dir: servers.cache_dir.clone(),
                cache_bytes: servers.cache_size.0,
            }),
        }
    }
}
