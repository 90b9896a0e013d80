//! The daemon around an engine whose samples the test chooses.

mod page;

use std::net::SocketAddr;
use std::time::Duration;

use cairn_profile::fixtures::{batch, sample};
use cairn_profile::pprof::messages;
use cairn_profile::units::{Address, FileOffset, Pid};
use cairn_profile::{Round, Sample};
use flate2::read::GzDecoder;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::*;
use crate::metrics::fixtures::Scrape;
use crate::profiler::Mapping;
use crate::profiler::model::{Inode, MappedFile};

const AMPLE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Scripted {
    deliver: Option<Deliver>,
    pending: Vec<Sample>,
    rounds: u64,
    /// As when an earlier round waits for a file: no round ends.
    is_held_up: bool,
}

impl Engine for Arc<Mutex<Scripted>> {
    fn round(&self) -> Round {
        Round(self.lock().rounds)
    }

    fn cut(&self) -> Round {
        let mut engine = self.lock();
        if engine.is_held_up {
            return Round(engine.rounds);
        }
        let batch = batch(engine.rounds, std::mem::take(&mut engine.pending));
        engine.deliver.as_mut().unwrap()(batch);
        engine.rounds += 1;
        Round(engine.rounds - 1)
    }

    fn is_sampling(&self) -> bool {
        true
    }

    fn code_of(&self, pid: Pid) -> Option<Vec<Mapping>> {
        let mapping = Mapping {
            range: Address(0x40_1000)..Address(0x40_2000),
            offset: FileOffset(0x1000),
            file: Arc::new(MappedFile {
                path: "/bin/a\nb".into(),
                inode: Inode { device_major: 0, device_minor: 0, number: 42, generation: None },
                seen_at: Default::default(),
            }),
        };
        (pid == Pid(7)).then(|| vec![mapping])
    }

    fn set_ignored(&self, _: u64, _: bool) {}

    fn follow_heaps(&self, _: std::collections::HashSet<Pid>, _: Vec<Pid>) -> Option<Vec<String>> {
        Some(Vec::new())
    }

    fn lost_probes(&self, _: Vec<Pid>) -> Vec<String> {
        Vec::new()
    }

    fn stop(&self) {
        self.cut();
        self.lock().deliver = None;
    }
}

struct Daemon {
    address: SocketAddr,
    engine: Arc<Mutex<Scripted>>,
    /// The engine does not finish starting while this is held.
    gate: Option<oneshot::Sender<()>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Daemon {
    async fn starting(config: &str) -> Self {
        let config = Config::from_text(config);
        let config = Config { frequency: "100".parse().ok(), ..config };
        let listener = server::bind(([127, 0, 0, 1], 0).into(), "--listen").unwrap();
        let engine = Arc::<Mutex<Scripted>>::default();
        let (gate, opened) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let scripted = engine.clone();
        let start = move |_, _, deliver| {
            opened.blocking_recv().unwrap_err();
            scripted.lock().deliver = Some(deliver);
            Ok(scripted)
        };
        let stopped = async { stopped.await.unwrap_or_default() };
        Self {
            address: listener.local_addr().unwrap(),
            task: tokio::spawn(async move {
                serve(&config, None, listener, None, start, stopped).await
            }),
            engine,
            gate: Some(gate),
            stop,
        }
    }

    async fn ready(mut self) -> Self {
        self.gate = None;
        until(async || self.get("/readyz").await.0 == 200).await;
        self
    }

    fn take(&self, function: &str, count: u64) {
        let sample = sample("app", &[function], count);
        self.engine.lock().pending.push(sample);
    }

    async fn fetch(&self, path: &str) -> (u16, Vec<u8>) {
        let (head, body) = self.exchange(path, "host: localhost").await;
        (head[9..12].parse().unwrap(), body)
    }

    /// Returns the answer's head and body.
    async fn exchange(&self, path: &str, headers: &str) -> (String, Vec<u8>) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\n{headers}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = Vec::new();
        stream.read_to_end(&mut response).await.unwrap();
        let head = response.windows(4).position(|w| w == b"\r\n\r\n").unwrap();
        let body = response.split_off(head + 4);
        (String::from_utf8(response).unwrap(), body)
    }

    async fn get(&self, path: &str) -> (u16, String) {
        let (status, body) = self.fetch(path).await;
        (status, String::from_utf8(body).unwrap())
    }

    async fn scrape(&self) -> Scrape {
        Scrape(self.get("/metrics").await.1)
    }
}

async fn until(condition: impl AsyncFn() -> bool) {
    let met = async {
        while !condition().await {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(AMPLE, met).await.unwrap();
}

fn samples_in(gzip: &[u8]) -> i64 {
    let mut bytes = Vec::new();
    std::io::copy(&mut GzDecoder::new(gzip), &mut bytes).unwrap();
    let pprof = messages::Profile::decode(&*bytes).unwrap();
    pprof.sample.iter().map(|sample| sample.value[0]).sum()
}

#[tokio::test]
async fn a_starting_daemon_is_alive_but_not_ready() {
    let daemon = Daemon::starting("").await;
    assert_eq!(daemon.get("/healthz").await.0, 200);
    assert_eq!(daemon.get("/readyz").await.0, 503);
    assert_eq!(daemon.get("/debug/pprof/profile").await.0, 503);
    assert!(daemon.get("/flamegraph.svg").await.1.contains("No samples"));
    assert!(daemon.get("/page/view.json").await.1.contains(r#""slots":[]"#));
    daemon.ready().await;
}

#[tokio::test]
async fn the_page_is_fresh_and_is_the_destination_of_last_resort() {
    let daemon = Daemon::starting("interval: 30m").await.ready().await;
    daemon.take("just_now", 3);
    assert!(daemon.get("/flamegraph.svg").await.1.contains("just_now (3 samples"));
    assert_eq!(daemon.scrape().await.balance("page"), [3, 0, 0]);
}

#[tokio::test]
async fn maps_are_in_the_style_of_proc() {
    let daemon = Daemon::starting("").await.ready().await;
    let line = "00401000-00402000 00001000 42 /bin/a\\nb\n".to_owned();
    assert_eq!(daemon.get("/debug/maps?pid=7").await, (200, line));
    assert_eq!(daemon.get("/debug/maps?pid=8").await.0, 404);
    assert_eq!(daemon.get("/debug/maps?pid=x").await.0, 400);
}

#[tokio::test]
async fn readers_share_samples_within_bounds_and_a_stop_flushes_them_all() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display();
    let config = format!("interval: 30m\noutput_dir: {path}\nhttp: {{max_concurrent_profiles: 2}}");
    let daemon = Daemon::starting(&config).await.ready().await;
    let url = "/debug/pprof/profile?seconds=2";
    daemon.take("before", 1);
    let meanwhile = async {
        until(async || daemon.engine.lock().rounds >= 2).await;
        daemon.take("during", 10);
        daemon.get(url).await.0
    };
    let (first, second, third) = tokio::join!(daemon.fetch(url), daemon.fetch(url), meanwhile);
    assert_eq!((samples_in(&first.1), samples_in(&second.1)), (10, 10));
    assert_eq!(third, 429);
    assert_eq!(daemon.get("/debug/pprof/profile?seconds=301").await.0, 400);
    let [exported, queued, _] = daemon.scrape().await.balance("directory");
    assert_eq!(exported + queued, 11);

    daemon.take("after", 100);
    daemon.stop.send(()).unwrap();
    daemon.task.await.unwrap().unwrap();
    let files = std::fs::read_dir(&directory).unwrap();
    let files = files.map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
    assert_eq!(files.map(|gzip| samples_in(&gzip)).sum::<i64>(), 111);
}

#[tokio::test]
async fn a_profile_has_its_whole_time_although_its_start_is_held_up() {
    let daemon = Daemon::starting("interval: 30m").await.ready().await;
    daemon.engine.lock().is_held_up = true;
    let meanwhile = async {
        sleep(Duration::from_millis(2500)).await;
        daemon.take("before", 1);
        daemon.engine.lock().is_held_up = false;
        daemon.engine.cut();
        daemon.take("during", 10);
    };
    let (answer, ()) = tokio::join!(daemon.fetch("/debug/pprof/profile?seconds=2"), meanwhile);
    assert_eq!(samples_in(&answer.1), 10);
}

#[tokio::test]
async fn each_interval_is_exported() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display();
    let config = format!("interval: 100ms\noutput_dir: {path}");
    let daemon = Daemon::starting(&config).await.ready().await;
    for total in [4, 8] {
        daemon.take("f", 4);
        until(async || daemon.scrape().await.balance("directory") == [total, 0, 0]).await;
    }
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 2);
}

#[tokio::test]
async fn a_silent_client_loses_its_connection_to_the_next() {
    let daemon = Daemon::starting("http: {max_connections: 1, client_timeout: 500ms}").await;
    let _silent = TcpStream::connect(daemon.address).await.unwrap();
    let scrape = timeout(AMPLE, daemon.scrape()).await.unwrap();
    let slow = scrape.sum("cairn_http_connection_failures_total", "slow");
    assert_eq!(slow, 1.0);
}

#[tokio::test]
async fn silent_clients_give_way_to_a_probe_long_before_their_deadline() {
    let daemon = Daemon::starting("http: {max_connections: 8, client_timeout: 1h}").await;
    let mut silent = Vec::new();
    for _ in 0..200 {
        // This blocks the daemon too, so the kernel's queue alone must take the burst.
        silent.push(std::net::TcpStream::connect_timeout(&daemon.address, AMPLE).unwrap());
    }
    assert_eq!(timeout(AMPLE, daemon.get("/healthz")).await.unwrap().0, 200);
}

#[tokio::test]
async fn profiles_share_one_allowance_and_cost_delivery_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let config =
        format!("memory_budget: 48MiB\ninterval: 30m\noutput_dir: {}", directory.path().display());
    let daemon = Arc::new(Daemon::starting(&config).await.ready().await);
    let mut readers = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let daemon = daemon.clone();
        readers.spawn(async move { daemon.fetch("/debug/pprof/profile?seconds=3").await });
    }
    until(async || daemon.engine.lock().rounds >= 8).await;
    for round in 0..20 {
        (0..500).for_each(|number| daemon.take(&format!("f{round}_{number:0150}"), 1));
        // This ends the round, and waits for it.
        daemon.get("/page/view.json?last=1").await;
    }
    let answers = readers.join_all().await;
    let refused = Vec::from_iter(answers.iter().filter(|(status, _)| *status != 200));
    assert!((1..8).contains(&refused.len()), "{}", refused.len());
    assert!(
        refused
            .iter()
            .all(|(status, why)| *status == 429 && why.starts_with(b"the memory for requests"))
    );
    let [exported, queued, dropped] = daemon.scrape().await.balance("directory");
    assert_eq!((exported + queued, dropped), (10_000, 0));
}
