//! Delivery at a full node's size, and through a long outage.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cairn_tests::colours::dozer;
use cairn_tests::daemon::Daemon;
use cairn_tests::receiver::{Behaviour, Receiver, Setup, Storage};
use cairn_tests::sandbox::Sandbox;

const INTERVAL: Duration = Duration::from_secs(15);

fn flushing() -> Result<Receiver> {
    Receiver::with(Setup { storage: Storage::V2, ..Setup::default() })
}

#[test]
#[ignore = "takes over a minute"]
fn two_thousand_services_are_delivered_within_each_interval() -> Result<()> {
    let (sandbox, receivers) = (Sandbox::new()?, [flushing()?, flushing()?]);
    let config = format!(
        "frequency: 1999\npyroscope: [url: '{}']\notlp: [url: '{}']\n\
         relabel_configs: [{{source_labels: [__process_pid__], target_label: service_name}}]",
        receivers[0].url(),
        receivers[1].url()
    );
    let crowd = r#"for _ in $(seq 2000); do "$0" 1 5000 700 >/dev/null & done; wait"#;
    let _crowd = sandbox.spawn(&["sh", "-c", crowd, &dozer("red").build()?])?;
    let daemon = Daemon::configured(&sandbox, &config)?;
    let (start, mut last_empty, mut longest) = (Instant::now(), Instant::now(), Duration::ZERO);
    while start.elapsed() < 5 * INTERVAL {
        thread::sleep(Duration::from_millis(100));
        match daemon.metrics()?.count("cairn_export_queue_bytes")? {
            0 => last_empty = Instant::now(),
            _ => longest = longest.max(last_empty.elapsed()),
        }
    }
    eprintln!("the queues took at most {longest:.1?} to empty");
    ensure!(longest < INTERVAL);
    let metrics = daemon.metrics()?;
    for reason in ["queue_full", "rejected"] {
        ensure!(
            metrics.count(&format!(r#"cairn_samples_dropped_total{{reason="{reason}"}}"#))? == 0
        );
    }
    for receiver in &receivers {
        let mut services = BTreeMap::<_, BTreeSet<_>>::new();
        for stored in receiver.stored()? {
            let second = stored.profile.time_nanos / 1_000_000_000;
            services.entry(second).or_default().insert(stored.labels["service_name"].clone());
        }
        let counts = Vec::from_iter(services.values().map(BTreeSet::len));
        eprintln!(
            "{} requests, with these services in each interval: {counts:?}",
            receiver.requests()
        );
        ensure!(counts.iter().filter(|&&count| count >= 2000).count() >= 3);
    }
    Ok(())
}

#[test]
#[ignore = "takes eleven minutes"]
fn ten_minutes_without_a_server_lose_and_double_nothing_and_delay_no_other() -> Result<()> {
    let (sandbox, receivers) =
        (Sandbox::new()?, [flushing()?, flushing()?, flushing()?, flushing()?]);
    let [push_down, push_up, otlp_down, otlp_up] = &receivers;
    let urls = receivers.each_ref().map(Receiver::url);
    let config = format!(
        "pyroscope: [url: '{}', url: '{}']\notlp: [url: '{}', url: '{}']\nshutdown_timeout: 60s",
        urls[0], urls[1], urls[2], urls[3]
    );
    let _workload = sandbox.spawn(&[&dozer("red").build()?, "4", "1000", "20000"])?;
    let daemon = Daemon::configured(&sandbox, &config)?;
    let count = |receiver: &Receiver| anyhow::Ok(receiver.profile()?.count());
    for behaviour in [Behaviour::Fail(503), Behaviour::Reset, Behaviour::Hang, Behaviour::Fail(429)]
    {
        [push_down, otlp_down].iter().for_each(|receiver| receiver.behave(behaviour));
        for _ in 0..5 {
            let before = [count(push_up)?, count(otlp_up)?];
            thread::sleep(2 * INTERVAL);
            ensure!(
                count(push_up)? > before[0] && count(otlp_up)? > before[1],
                "a sound server waits"
            );
        }
    }
    ensure!(count(push_down)? + count(otlp_down)? == 0);
    [push_down, otlp_down].iter().for_each(|receiver| receiver.behave(Behaviour::Accept));
    let accounts = daemon.metrics()?.accounts()?;
    daemon.stop()?;
    let expected = count(push_up)?;
    eprintln!("{expected} samples; {accounts:?}");
    ensure!(accounts.dropped == 0 && expected >= accounts.taken);
    for receiver in &receivers {
        ensure!(count(receiver)? == expected && receiver.stored()?.iter().all(|it| it.copies == 1));
    }
    Ok(())
}
