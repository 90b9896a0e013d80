//! Logs go to stderr, as text or as JSON.

use std::io::Write;
use std::sync::OnceLock;

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::{SubscriberInitExt, TryInitError};

use crate::config::{Log, LogFormat, LogLevel};
use crate::console::say;
use crate::log_queue;

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn init(log: Log) -> Result<(), TryInitError> {
    let writer = log_queue::writer();
    init_with(log, move || writer.clone())
}

/// `writer` stands in for stderr.
pub fn init_with<W: Write>(
    log: Log,
    writer: impl Fn() -> W + Send + Sync + 'static,
) -> Result<(), TryInitError> {
    FORMAT.get_or_init(|| log.format);
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // Libraries print URLs and headers at their verbose levels, and two of them repeat a message on
    // each retry.
    let targets = Targets::new()
        .with_target("cairn", level)
        .with_target("rustls", LevelFilter::OFF)
        .with_target("kube_client", LevelFilter::OFF)
        .with_default(level.min(Level::WARN));
    let lines = tracing_subscriber::fmt()
        .with_writer(writer)
        .log_internal_errors(false)
        .with_max_level(level)
        .with_target(false);
    match log.format {
        LogFormat::Text => lines.finish().with(targets).try_init(),
        LogFormat::Json => {
            let lines = lines.json().flatten_event(true);
            lines.finish().with(targets).try_init()
        }
    }
}

/// Reports the error that ends Cairn. If the log is not set up yet, `intended` gives its settings.
pub fn fatal(error: &anyhow::Error, intended: impl FnOnce() -> Log) {
    let is_json = match FORMAT.get() {
        Some(&format) => format == LogFormat::Json,
        None => {
            let log = intended();
            log.format == LogFormat::Json && init(log).is_ok()
        }
    };
    match is_json {
        true => tracing::error!("{error:#}"),
        false if log_queue::is_started() => {
            _ = log_queue::writer().write_all(format!("cairn: {error:#}\n").as_bytes())
        }
        false => say(format!("cairn: {error:#}")),
    }
}
