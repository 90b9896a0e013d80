//! Reads the configuration again, on SIGHUP and when its file changes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use prometheus::{IntCounterVec, IntGauge, Opts, Registry};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{error, info, warn};

use super::trigger::Trigger;
use crate::config::{self, Config};
use crate::metrics::register;

/// The least time between two readings of the file, unless SIGHUP asks for one.
const PAUSE: Duration = Duration::from_secs(1);

/// A secret may be mounted later than the file that names it.
const RETRY: Duration = Duration::from_secs(3);

/// Where the configuration came from.
pub struct Source {
    pub file: PathBuf,
    /// Applies the flags and the environment.
    pub overrides: Box<dyn Fn(Config) -> anyhow::Result<Config> + Send + Sync>,
}

impl Source {
    fn read(&self) -> anyhow::Result<Vec<u8>> {
        // A pipe would now be empty, which is a valid configuration.
        let is_special = self.file.exists() && !self.file.is_file();
        ensure!(!is_special, "{} is not a regular file", self.file.display());
        config::read(&self.file)
    }
}

enum Update {
    Asked(anyhow::Result<Config>),
    Noticed(anyhow::Result<Config>),
}

pub struct Reloader {
    updates: mpsc::Receiver<Update>,
    in_effect: Config,
    /// What the file said when it was last applied, keys that need a restart included.
    last_read: Option<Config>,
    /// A valid configuration that could not be applied, and when to try it again.
    postponed: Option<(Config, Instant)>,
    reloads: IntCounterVec,
    successful: IntGauge,
}

impl Reloader {
    pub fn start(
        config: &Config,
        source: Option<Source>,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let reloads =
            Opts::new("cairn_config_reloads_total", "Attempts to reload the configuration.");
        let reloads = register(registry, IntCounterVec::new(reloads, &["outcome"])?)?;
        for outcome in ["success", "failure"] {
            reloads.with_label_values(&[outcome]);
        }
        let successful = IntGauge::new(
            "cairn_config_last_reload_successful",
            "0 while the file is bad and an earlier configuration is in effect.",
        )?;
        successful.set(1);
        let hangups = signal(SignalKind::hangup()).context("cannot listen for signals")?;
        let (sender, updates) = mpsc::channel(1);
        match source.filter(|source| source.file.is_file()) {
            Some(source) => drop(tokio::spawn(watch(Arc::new(source), hangups, sender))),
            None => drop(tokio::spawn(decline(hangups))),
        }
        Ok(Self {
            updates,
            in_effect: config.clone(),
            last_read: Some(config.clone()),
            postponed: None,
            reloads,
            successful: register(registry, successful)?,
        })
    }

    /// The next configuration to apply. Nothing is lost if the wait is abandoned.
    pub async fn next(&mut self) -> Option<Config> {
        loop {
            let update = match &self.postponed {
                Some((config, due)) => match timeout_at(*due, self.updates.recv()).await {
                    Ok(update) => update,
                    Err(_) => return Some(config.clone()),
                },
                None => self.updates.recv().await,
            };
            self.postponed = None;
            match update? {
                Update::Noticed(Ok(config)) if self.last_read.as_ref() == Some(&config) => {}
                Update::Noticed(Ok(config)) | Update::Asked(Ok(config)) => return Some(config),
                Update::Noticed(Err(error)) | Update::Asked(Err(error)) => self.failed(&error),
            }
        }
    }

    pub fn applied(&mut self, config: Config) {
        self.in_effect.labels.clone_from(&config.labels);
        self.in_effect.relabel_configs.clone_from(&config.relabel_configs);
        self.in_effect.pyroscope.clone_from(&config.pyroscope);
        self.in_effect.otlp.clone_from(&config.otlp);
        info!("reloaded the configuration");
        if self.in_effect != config {
            warn!(
                "only labels, relabel_configs, pyroscope and otlp are reloaded; restart for the other changes"
            );
        }
        (self.last_read, self.postponed) = (Some(config), None);
        self.reloads.with_label_values(&["success"]).inc();
        self.successful.set(1);
    }

    pub fn postpone(&mut self, config: Config, error: &anyhow::Error) {
        if self.postponed.replace((config, Instant::now() + RETRY)).is_none() {
            self.failed(error);
        }
    }

    fn failed(&mut self, error: &anyhow::Error) {
        error!("cannot reload: {error:#}; keeping the configuration that is in effect");
        self.last_read = None;
        self.reloads.with_label_values(&["failure"]).inc();
        self.successful.set(0);
    }
}

async fn watch(source: Arc<Source>, mut hangups: Signal, updates: mpsc::Sender<Update>) {
    let (mut previous, mut handled) = (None, None);
    let (mut trigger, mut is_steady) = (Trigger::new(&source.file), false);
    loop {
        let changed = async {
            if is_steady {
                trigger.wait().await;
            }
            sleep(PAUSE).await;
        };
        let asked = tokio::select! {
            _ = hangups.recv() => true,
            () = changed => false,
        };
        let reader = source.clone();
        let reading = spawn_blocking(move || {
            trigger.arm();
            (reader.read(), trigger)
        });
        let Ok((read, armed)) = reading.await else { return };
        trigger = armed;
        let contents = Some(read.as_ref().ok().cloned());
        // A file that is written in place is empty or incomplete for a moment, and may still parse.
        // So wait until two readings agree.
        is_steady = std::mem::replace(&mut previous, contents.clone()) == contents;
        // A file that stays empty is more likely a failed write than a wish to drop every server.
        let is_empty = read.as_ref().is_ok_and(|bytes| bytes.is_empty());
        if asked || (is_steady && !is_empty && contents != handled) {
            handled = contents;
            let config = read
                .and_then(|bytes| config::interpret(&source.file, &bytes))
                .and_then(&source.overrides);
            let update = if asked { Update::Asked } else { Update::Noticed };
            if updates.send(update(config)).await.is_err() {
                return;
            }
        }
    }
}

async fn decline(mut hangups: Signal) {
    while hangups.recv().await.is_some() {
        warn!("there is nothing to reload: --config names no regular file");
    }
}
