//! Logs go to stderr, as text or as JSON.

use std::io;

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::{SubscriberInitExt, TryInitError};

use crate::config::{Log, LogFormat, LogLevel};

pub fn init(log: Log) -> Result<(), TryInitError> {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // Libraries print URLs and headers when they chat, and two repeat themselves on each retry.
    let targets = Targets::new()
        .with_target("cairn", level)
        .with_target("rustls", LevelFilter::OFF)
        .with_target("kube_client", LevelFilter::OFF)
        .with_default(level.min(Level::WARN));
    let lines = tracing_subscriber::fmt()
        .with_writer(io::stderr)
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
