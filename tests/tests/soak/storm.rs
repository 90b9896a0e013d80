//! Everything at once, for half an hour.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::{actor, dozer, swap, variants};
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::{Footprint, mebibytes};
use cairn_tests::http;
use cairn_tests::pace::within;
use cairn_tests::profile::Profile;
use cairn_tests::receiver::{Behaviour, Receiver};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{NO_FRAME_POINTERS, Workload};

use crate::applications;

const BINARIES: usize = 5000;
/// How long a receiver keeps to one behaviour.
const TURN: Duration = Duration::from_secs(2);
const MEMORY_PERIOD: Duration = Duration::from_millis(100);
/// Hash tables keep the size that a storm has given them.
const TABLE_GROWTH_BYTES: u64 = 4 << 20;

/// Each loop stops at its first failure, and then leaves a file.
fn script(sandbox: &Sandbox) -> Result<String> {
    let (spawn, shuffle) = (Workload::new("spawn.c").build()?, Workload::new("shuffle.c").build()?);
    let programs = [actor("red").build()?, actor("green").build()?];
    let (binaries, both) = (variants(sandbox, &programs, BINARIES)?.join(" "), programs.join(" "));
    let churn = swap("dlopen-beside-thread", 200, NO_FRAME_POINTERS)?.join(" ");
    let tower = Workload::new("tower.c").build()?;
    let file = sandbox.write("file", [0; 4096])?;
    let loops = [
        format!("{spawn} plain {BINARIES} 2 {binaries} && sleep 40"),
        format!("seq 4 | xargs -P4 -I. {spawn} plain 1000 0 {both} && sleep 20"),
        format!("{churn} && sleep 10"),
        format!("(sleep 50; echo) | {shuffle} many 60000 {file} {file} fixed"),
        format!("{tower} 100000 100 && sleep 60"),
    ];
    let looping = |body| format!("(while {body}; do :; done >/dev/null; touch failed) &\n");
    Ok(String::from_iter(loops.into_iter().chain(applications::loops(sandbox)?).map(looping))
        + "wait")
}

fn behaviour(random: &mut fastrand::Rng) -> Behaviour {
    use Behaviour::{Accept, Fail, Hang, Reset, StoreThenFail};
    // OTLP forbids a retry after 500.
    let failures = [Fail(503), Fail(429), Fail(502), Reset, Hang, StoreThenFail(503)];
    random.choice(failures).filter(|_| random.bool()).unwrap_or(Accept)
}

#[test]
#[ignore = "takes half an hour"]
fn memory_and_descriptors_stay_flat_and_a_quiet_service_stays_whole() -> Result<()> {
    let minutes = env::var("CAIRN_TEST_SOAK_MINUTES").map_or(Ok(30), |text| text.parse())?;
    let (cgroup, load, sandbox) = (Cgroup::new()?, Cgroup::new()?, Sandbox::new()?);
    let script = sandbox.write("storm.sh", script(&sandbox)?)?;
    let mut audits = [Audit::start()?, Audit::start()?];
    let [push, otlp] = audits.each_ref().map(|it| it.receiver.url());
    let destinations = format!("pyroscope: [url: '{push}']\notlp: [url: '{otlp}']");
    let config = format!("frequency: 99\n{destinations}\n{}", applications::SETTINGS);
    let daemon = Daemon::metered(&sandbox, &cgroup, &config)?;
    let service = sandbox.spawn(&[&dozer("blue").build()?, "1", "50", "5000"])?;
    thread::sleep(TURN);
    let before = Holdings::of(&daemon, &cgroup)?;
    let _storm = sandbox.spawn(&load.around(&["sh", &script]))?;

    let end = Instant::now() + Duration::from_secs(60 * minutes);
    let is_late = &|| Instant::now() + Duration::from_secs(15 * minutes) > end;
    let budget = daemon.metrics()?.count("cairn_memory_budget_bytes")?;
    let (is_over, late_answers) = (&AtomicBool::new(false), &AtomicU64::new(0));
    // On a thread of its own, so that a slow scrape leaves no gap in the samples of memory.
    let footprints = thread::scope(|scope| {
        let (storming, stormed) = mpsc::channel();
        let (cgroup, mut random) = (&cgroup, fastrand::Rng::with_seed(7));
        let sampler = scope.spawn(move || sample_memory(cgroup, budget, &stormed));
        let routes = [
            "/flamegraph.svg?last=900",
            "/page/view.json",
            "/page/profile.pb.gz",
            "/debug/pprof/profile?seconds=20",
        ];
        for url in routes.iter().cycle().take(16).map(|route| daemon.url(route)) {
            // A refusal is an answer too. What counts is the memory.
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    let is_answered = http::request(&url).is_ok_and(|it| it.bytes().is_ok());
                    late_answers.fetch_add((is_answered && is_late()).into(), Relaxed);
                    thread::sleep(5 * TURN);
                }
            });
        }
        let mut outcome = Ok(());
        while outcome.is_ok() && Instant::now() < end && !sampler.is_finished() {
            audits.iter().for_each(|it| it.receiver.behave(behaviour(&mut random)));
            thread::sleep(TURN);
            let update = |audit: &mut Audit| audit.update(is_late());
            outcome = daemon.metrics().and_then(|_| audits.iter_mut().try_for_each(update));
        }
        is_over.store(true, Relaxed);
        drop(storming);
        outcome.and(sampler.join().map_err(|_| anyhow!("the sampler of memory panicked"))?)
    })?;
    ensure!(!std::fs::exists(sandbox.path("failed"))?, "a part of the storm has failed");
    ensure!(late_answers.load(Relaxed) > 0, "the routes no longer answer");
    std::fs::write(format!("{}/cgroup.kill", load.path), "1")?;
    drop(service);

    audits.iter().for_each(|it| it.receiver.behave(Behaviour::Accept));
    let metrics = within(Duration::from_secs(120), || {
        let metrics = daemon.metrics()?;
        ensure!(metrics.count("cairn_samples_queued")? == 0, "samples are queued");
        Ok(metrics)
    })?;
    let accounts = metrics.accounts()?;
    audits.iter_mut().try_for_each(|it| it.update(true))?;
    let received = audits.each_ref().map(|it| it.samples);
    eprintln!("{accounts:?}, and {:.1?} of CPU time", cgroup.cpu_time()?);
    let is_a_drop = |line: &&str| line.contains("_dropped_total{") && !line.ends_with(" 0");
    daemon.text("/metrics")?.lines().filter(is_a_drop).for_each(|line| eprintln!("{line}"));
    let flatness =
        ensure_flat(&footprints, budget).and(Holdings::ensure_back_to(&before, &daemon, &cgroup));
    daemon.stop()?;
    ensure!(accounts.dropped * 100 < accounts.taken, "{accounts:?}");
    for (mut audit, before_the_stop) in audits.into_iter().zip(received) {
        audit.update(true)?;
        ensure!((accounts.exported..=audit.samples).contains(&before_the_stop));
        audit.quiet_service.ensure_whole(95)?;
        audit.applications.ensure_complete(&sandbox)?;
        audit.applications.ensure_no_decline(&audit.last_quarter)?;
    }
    flatness
}

/// Checks samples as they arrive, since those of hours would not fit in memory.
struct Audit {
    receiver: Receiver,
    samples: u64,
    quiet_service: Profile,
    applications: applications::Tally,
    last_quarter: applications::Tally,
}

impl Audit {
    fn start() -> Result<Self> {
        let (samples, quiet_service, applications, last_quarter) = Default::default();
        Ok(Self {
            receiver: Receiver::start()?,
            samples,
            quiet_service,
            applications,
            last_quarter,
        })
    }

    fn update(&mut self, is_late: bool) -> Result<()> {
        let received = self.receiver.take_profile()?;
        self.samples += received.count();
        let quiet = received.only(|it| it.label("service_name") == "blue");
        self.quiet_service.samples.extend(quiet.samples);
        received.ensure_no_wrong_name()?;
        self.applications.add(&received)?;
        if is_late { self.last_quarter.add(&received) } else { Ok(()) }
    }
}

/// Takes a footprint ten times a second until `storm` is closed. Fails at the first that is more
/// than 5% over the budget.
fn sample_memory(
    cgroup: &Cgroup,
    budget: u64,
    storm: &mpsc::Receiver<()>,
) -> Result<Vec<Footprint>> {
    let (began, mut footprints) = (Instant::now(), Vec::new());
    loop {
        let footprint = Footprint::of(cgroup)?;
        let (held, most) = (mebibytes(footprint.bytes()), mebibytes(budget));
        ensure!(held <= most * 1.05, "after {:.1?}: {held:.1} MiB, of {most:.1}", began.elapsed());
        footprints.push(footprint);
        let next = began + MEMORY_PERIOD * footprints.len() as u32;
        let pause = next.saturating_duration_since(Instant::now());
        if storm.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
            return Ok(footprints);
        }
    }
}

/// What a leak would add to. Unlike resident memory, it is the same after a weak storm and a strong one.
#[derive(Debug)]
struct Holdings {
    descriptors: usize,
    /// Of the heap, without the page's history and the names, which have limits of their own.
    bytes: u64,
}

impl Holdings {
    fn of(daemon: &Daemon, cgroup: &Cgroup) -> Result<Self> {
        let metrics = daemon.metrics()?;
        let mut bytes = metrics.count("cairn_memory_allocated_bytes")?;
        for kept in ["cairn_history_bytes", "cairn_dictionary_bytes", "cairn_name_cache_bytes"] {
            bytes = bytes.saturating_sub(metrics.count(kept)?);
        }
        Ok(Self { descriptors: Footprint::of(cgroup)?.descriptors, bytes })
    }

    fn ensure_back_to(before: &Self, daemon: &Daemon, cgroup: &Cgroup) -> Result<()> {
        within(Duration::from_secs(180), || {
            let now = Self::of(daemon, cgroup)?;
            let finding = format!("{now:?} after the storm, and {before:?} before it");
            let most = before.bytes + TABLE_GROWTH_BYTES;
            ensure!(now.descriptors <= before.descriptors && now.bytes <= most, finding);
            eprintln!("{finding}");
            Ok(())
        })
    }
}

/// The page's history grows for the first 15 minutes, so the last two quarters are compared.
fn ensure_flat(footprints: &[Footprint], budget: u64) -> Result<()> {
    let by_quarter = |figure: fn(&Footprint) -> u64, percentile: usize| {
        let quarters = footprints.chunks(footprints.len().div_ceil(4));
        Vec::from_iter(quarters.map(|quarter| {
            let mut figures = Vec::from_iter(quarter.iter().map(figure));
            *figures.select_nth_unstable((quarter.len() - 1) * percentile / 100).1
        }))
    };
    let (bytes, medians) = (by_quarter(Footprint::bytes, 100), by_quarter(Footprint::bytes, 50));
    let descriptors = by_quarter(|held| held.descriptors as u64, 100);
    let shown = |all: &[u64]| Vec::from_iter(all.iter().map(|&bytes| mebibytes(bytes).round()));
    eprintln!("peaks by quarter: {:?} MiB, and {descriptors:?} descriptors", shown(&bytes));
    eprintln!("medians by quarter: {:?} MiB", shown(&medians));
    // The 5% are for peaks between two of the agent's own checks, not for memory that it keeps.
    let is_over = |turn: &[Footprint]| turn.iter().all(|held| held.bytes() >= budget);
    ensure!(!footprints.windows(20).any(is_over), "it stays over its budget for two seconds");
    ensure!(bytes[3] * 100 < bytes[2] * 110, "memory grows");
    ensure!(
        descriptors[3] * 100 < descriptors[..3].iter().max().unwrap_or(&0) * 110,
        "descriptors grow"
    );
    Ok(())
}
