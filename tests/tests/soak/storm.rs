//! Everything at once, for half an hour.

use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::{actor, dozer, swap, variants};
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::{Footprint, mebibytes};
use cairn_tests::pace::within;
use cairn_tests::receiver::{Behaviour, Receiver};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{NO_FRAME_POINTERS, Workload};

const BINARIES: usize = 5000;
const LOOK: Duration = Duration::from_secs(2);

/// Each loop stops at its first failure, and then leaves a file.
fn script(sandbox: &Sandbox) -> Result<String> {
    let (spawn, shuffle) = (Workload::new("spawn.c").build()?, Workload::new("shuffle.c").build()?);
    let programs = [actor("red").build()?, actor("green").build()?];
    let (binaries, both) = (variants(sandbox, &programs, BINARIES)?.join(" "), programs.join(" "));
    let churn = swap("dlopen-beside-thread", 200, NO_FRAME_POINTERS)?.join(" ");
    let file = sandbox.write("file", [0; 4096])?;
    let loops = [
        format!("{spawn} plain {BINARIES} 2 {binaries} && sleep 40"),
        format!("seq 4 | xargs -P4 -I. {spawn} plain 1000 0 {both} && sleep 20"),
        format!("{churn} && sleep 10"),
        format!("(sleep 50; echo) | {shuffle} many 60000 {file} {file} fixed"),
    ];
    let looping = |body| format!("(while {body}; do :; done >/dev/null; touch failed) &\n");
    Ok(String::from_iter(loops.map(looping)) + "wait")
}

fn behaviour(random: &mut fastrand::Rng) -> Behaviour {
    use Behaviour::{Accept, Fail, Hang, Reset, StoreThenFail};
    let failures = [Fail(503), Fail(429), Fail(500), Reset, Hang, StoreThenFail(503)];
    random.choice(failures).filter(|_| random.bool()).unwrap_or(Accept)
}

#[test]
#[ignore = "takes half an hour"]
fn memory_and_descriptors_stay_flat_and_a_quiet_service_stays_whole() -> Result<()> {
    let minutes = env::var("CAIRN_TEST_SOAK_MINUTES").map_or(Ok(30), |text| text.parse())?;
    let (cgroup, load, sandbox) = (Cgroup::new()?, Cgroup::new()?, Sandbox::new()?);
    let (receiver, script) = (Receiver::start()?, sandbox.write("storm.sh", script(&sandbox)?)?);
    let config = format!("frequency: 99\npyroscope: [url: '{}']", receiver.url());
    let daemon = Daemon::metered(&sandbox, &cgroup, &config)?;
    let service = sandbox.spawn(&[&dozer("blue").build()?, "1", "50", "5000"])?;
    let _storm = sandbox.spawn(&load.around(&["sh", &script]))?;

    let (began, mut random, mut looks) = (Instant::now(), fastrand::Rng::with_seed(7), Vec::new());
    while began.elapsed() < Duration::from_secs(60 * minutes) {
        receiver.behave(behaviour(&mut random));
        thread::sleep(LOOK);
        daemon.metrics()?;
        looks.push(Footprint::of(&cgroup)?);
    }
    ensure!(!std::fs::exists(sandbox.path("failed"))?, "a part of the storm has failed");
    std::fs::write(format!("{}/cgroup.kill", load.path), "1")?;
    drop(service);

    receiver.behave(Behaviour::Accept);
    let metrics = within(Duration::from_secs(120), || {
        let metrics = daemon.metrics()?;
        ensure!(metrics.accounts()?.queued == 0, "samples are queued");
        Ok(metrics)
    })?;
    let accounts = metrics.accounts()?;
    let received = receiver.profile()?;
    eprintln!("{accounts:?}, and {:.1?} of CPU time", cgroup.cpu_time()?);
    daemon.stop()?;
    let flatness = ensure_flat(&looks, metrics.count("cairn_memory_budget_bytes")?);
    ensure!((accounts.exported..=receiver.profile()?.count()).contains(&received.count()));
    ensure!(accounts.dropped * 100 < accounts.taken, "{accounts:?}");
    received.ensure_no_wrong_name()?;
    receiver.service("blue")?.ensure_whole(95)?;
    flatness
}

/// The page's history grows for the first 15 minutes, so the last two quarters are compared.
fn ensure_flat(looks: &[Footprint], budget: u64) -> Result<()> {
    let peaks = |figure: fn(&Footprint) -> u64| {
        let quarters = looks.chunks(looks.len().div_ceil(4));
        Vec::from_iter(quarters.filter_map(|quarter| quarter.iter().map(figure).max()))
    };
    let (bytes, descriptors) = (peaks(Footprint::bytes), peaks(|held| held.descriptors as u64));
    let memory = Vec::from_iter(bytes.iter().map(|&bytes| mebibytes(bytes).round()));
    eprintln!("peaks by quarter: {memory:?} MiB, and {descriptors:?} descriptors");
    ensure!(bytes.iter().all(|&peak| peak < budget), "it is over its budget");
    ensure!(bytes[3] * 100 < bytes[2] * 110, "memory grows");
    ensure!(
        descriptors[3] * 100 < descriptors[..3].iter().max().unwrap_or(&0) * 110,
        "descriptors grow"
    );
    Ok(())
}
