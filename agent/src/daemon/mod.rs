//! `cairn run`: profiles until it is told to stop, serves HTTP, and exports each interval.

mod allowance;
mod census;
mod collector;
mod deaths;
mod engine;
mod feed;
mod heap_targets;
mod history;
mod host;
mod inspector;
mod labeller;
mod page;
mod refusal;
mod reload;
mod routes;
mod series;
mod server;
mod site;
#[cfg(test)]
mod tests;
mod token;
mod trigger;
mod usage;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use cairn_profile::Dictionary;
use prometheus::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use crate::config::{Config, Mode, Secret};
use crate::metrics;
use crate::output::discovery::Discovery;
use crate::output::label::Policy;
use crate::profiler::{Profiler, Scope, Settings};
use collector::{Collector, Deliver};
use engine::Engine;
use feed::Feed;
use history::History;
use labeller::Labeller;
use reload::Reloader;
pub use reload::Source;
use server::Server;
pub use server::bound_socket;
use site::Site;

/// Calls `once_bound` when it has its ports, which can take a privilege, and has started no thread.
pub fn run(
    config: &Config,
    source: Option<Source>,
    once_bound: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (first, second) = (stop_signals(1)?, stop_signals(2)?);
        let listener = server::bind(config.listen.0, "--listen")?;
        let probes = config.metrics_listen.map(|it| server::bind(it.0, "--metrics-listen"));
        let probes = probes.transpose()?;
        once_bound()?;
        let start = |settings, registry: Registry, deliver| {
            Ok(Profiler::start(settings, &registry, deliver)?)
        };
        tokio::select! {
            outcome = serve(config, source, listener, probes, start, first) => outcome,
            () = second => anyhow::bail!("stopped by a second signal, before the flush had ended"),
        }
    });
    // A thread may be stuck on a file system or a name server.
    runtime.shutdown_background();
    outcome
}

/// Ends once SIGINT or SIGTERM has arrived `count` times.
fn stop_signals(count: usize) -> anyhow::Result<impl Future<Output = ()>> {
    /// `timeout` signals its child and then its group, so one request can arrive twice.
    const SAME_REQUEST: Duration = Duration::from_millis(250);
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    Ok(async move {
        let mut requests: Vec<Instant> = Vec::new();
        while requests.len() < count {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if requests.last().is_none_or(|last| last.elapsed() > SAME_REQUEST) {
                requests.push(Instant::now());
            }
        }
    })
}

async fn serve<E: Engine + 'static>(
    config: &Config,
    source: Option<Source>,
    listener: TcpListener,
    probes: Option<TcpListener>,
    start: impl FnOnce(Settings, Registry, Deliver) -> anyhow::Result<E> + Send + 'static,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let registry = metrics::registry()?;
    if let Some(mismatch) = config.budget(Mode::Daemon).mismatch() {
        warn!("{}; {}", mismatch.detail, mismatch.remedy);
    }
    let mut reloader = Reloader::start(config, source, &registry)?;
    let dictionary = Dictionary::default();
    let history = History::new(config.events(), config.history_bytes(), &dictionary, &registry)?;
    let feed = Arc::new(Feed::new(history));
    if let Some(file) = &config.token_file {
        Secret::read(file).context("token_file")?;
    }
    let discovery = Discovery::start(config, &registry).await?;
    let new_cgroups = Some(discovery.new_cgroups());
    let labeller = Labeller::new(
        discovery,
        Policy::new(config),
        &config.context,
        dictionary.clone(),
        &registry,
    )?;
    let new_processes = Some(labeller.inspector.new_processes());
    let scope = config.cgroup.clone().map_or(Scope::All, Scope::Cgroup);
    let settings = Settings {
        new_cgroups,
        new_processes,
        context: config.context.settings(&config.events()),
        dictionary,
        ..config.profiler(Mode::Daemon, scope, config.events())
    };
    let (mut collector, deliver) =
        Collector::new(config, labeller, feed.clone(), settings.monitor.clone(), &registry)?;
    let site = Arc::new(Site::new(config, feed, &registry)?);
    let server = Server::new(config.http, &registry)?;
    let address = listener.local_addr()?;
    let router = routes::router(site.clone(), address, config.token_file.as_deref());
    tokio::spawn(server.clone().serve(listener, router));
    info!("listening on http://{address}");
    if let Some(listener) = probes {
        info!("metrics and probes are also on {}", listener.local_addr()?);
        tokio::spawn(server.serve(listener, routes::probes(site.clone())));
    }

    let mut stop = pin!(stop);
    let running = tokio::select! {
        running = engine::start(move || start(settings, registry, deliver)) => running?,
        () = &mut stop => return Ok(()),
    };
    site.engine.get_or_init(|| running.engine.clone());
    let events = Vec::from_iter(config.events().iter().map(|event| event.name())).join(", ");
    info!("sampling {events}; the flame graph is at http://{address}/");

    let interval = config.interval(Mode::Daemon);
    let outcome = collector.run(&running, interval, &mut reloader, &site.heap_targets, stop).await;
    info!("stopping");
    collector.finish(running, config.shutdown_timeout.0).await;
    outcome
}
