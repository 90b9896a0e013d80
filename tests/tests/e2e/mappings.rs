//! The `mmap` event.

use anyhow::{Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{eventually, scaled};
use cairn_tests::page_bytes;
use cairn_tests::process::reported;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::record::Recording;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

const MIB: u64 = 1 << 20;

fn mapper() -> Result<String> {
    Workload::new("mapper.c").build()
}

fn record(sandbox: &Sandbox, steps: &[&str]) -> Result<Recording> {
    let recording = sandbox.record_event("mmap", &[&[mapper()?.as_str()], steps].concat())?;
    let accounts = recording.metrics.accounts()?;
    ensure!(accounts.exported == recording.profile.count() && accounts.dropped == 0);
    ensure!(recording.metrics.count("cairn_unfollowed_total")? == 0);
    Ok(recording)
}

/// Calls, and bytes mapped, unmapped and still mapped.
fn under(caller: &str, profile: &Profile) -> [u64; 4] {
    totals(&profile.only(|sample| sample.has(caller)))
}

fn totals(profile: &Profile) -> [u64; 4] {
    [0, 1, 2, 3].map(|index| profile.samples.iter().map(|sample| sample.values[index]).sum())
}

#[test]
fn what_is_kept_and_what_is_returned_show_exactly() -> Result<()> {
    let Recording { profile, stderr, .. } = record(&Sandbox::new()?, &["pieces"])?;
    let types = ["calls/count", "mapped/bytes", "unmapped/bytes", "still_mapped/bytes"];
    ensure!(profile.sample_types == types);
    ensure!(under("keep", &profile) == [64, 64 * MIB, 0, 64 * MIB], "{profile}");
    ensure!(under("churn", &profile) == [192, 256 * MIB, 256 * MIB, 0], "{profile}");
    profile.ensure_share("whole", 99, profile.wholeness()?)?;
    ensure!(stderr.contains("64.0 MiB  map\n"), "{stderr}");
    Ok(())
}

#[test]
fn bytes_still_mapped_are_the_growth_of_proc_maps() -> Result<()> {
    let is_of_shuffle = |it: &Sample| it.has("shuffle") || it.root().starts_with("[truncated");
    for seed in ["1", "2"] {
        let Recording { profile, stdout, .. } = record(&Sandbox::new()?, &["random", seed])?;
        let ([_, mapped, unmapped, still], growth) =
            (totals(&profile.only(is_of_shuffle)), reported(&stdout, "growth")?);
        ensure!(still == growth && mapped - unmapped == growth, "{still} bytes, of {growth}");
    }
    Ok(())
}

#[test]
fn mappings_are_labelled_by_what_they_hold() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let file = sandbox.write("file", vec![0; 4 * page_bytes() as usize])?;
    let profile = record(&sandbox, &["tour", &file])?.profile;
    for (label, pages) in [("code", [2, 1, 1]), ("file", [3, 1, 2]), ("anonymous", [705, 5, 700])] {
        let found = under("tour", &profile.only(|sample| sample.label("mapping") == label));
        ensure!(found[1..] == pages.map(|pages| pages * page_bytes()), "{label}: {found:?}");
    }
    Ok(())
}

#[test]
fn threads_that_reuse_one_anothers_addresses_lose_nothing() -> Result<()> {
    let pages = scaled(4000);
    let profile = record(&Sandbox::new()?, &["threads", &pages.to_string()])?.profile;
    let expected =
        [2 * pages + 100, (pages + 100) * page_bytes(), pages * page_bytes(), 100 * page_bytes()];
    // A burst like this may outrun the budget for cold samples.
    let found =
        totals(&profile.only(|it| it.has("compete") || it.root().starts_with("[truncated")));
    ensure!(found == expected.map(|each| 4 * each), "{found:?}");
    Ok(())
}

#[test]
fn lost_records_are_counted_and_never_look_like_a_leak() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = sandbox.write("small.yaml", "limits: {event_ring: 4KiB}")?;
    let arguments = ["--config", &config, "-e", "mmap", "--", &mapper()?, "pieces", "pieces"];
    let Recording { profile, metrics, stderr, .. } =
        sandbox.start_recorder(&arguments)?.finish()?;
    ensure!(metrics.count("cairn_unfollowed_total{kind=\"mapping\"}")? > 0);
    ensure!(stderr.contains("limits.event_ring"), "{stderr}");
    ensure!(under("churn", &profile)[3] == 0 && metrics.accounts()?.exported == profile.count());
    Ok(())
}

#[test]
fn the_daemon_has_each_services_mapped_bytes_until_it_exits() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let daemon = Daemon::start(&sandbox, &["-e", "mmap"])?;
    let mut workload = sandbox.spawn(&[&mapper()?, "pause", "pieces", "pause"])?;
    let names = ["mapped_bytes", "mmap_calls_total", "munmap_calls_total", "munmap_bytes_total"];
    let read = || {
        // Its answer comes once all that went before has been counted.
        daemon.text("/debug/pprof/mmap?seconds=1")?;
        let metrics = daemon.metrics()?;
        let value =
            |name| metrics.count(&format!("cairn_profiled_{name}{{service_name=\"mapper\"}}"));
        names.into_iter().map(value).collect::<Result<Vec<_>>>()
    };
    workload.await_pause()?;
    let before = read()?;
    workload.resume()?;
    workload.await_pause()?;
    let more = Vec::from_iter(read()?.iter().zip(before).map(|(after, before)| after - before));
    ensure!(more == [64 * MIB, 128, 128, 256 * MIB], "{more:?}");
    workload.resume()?;
    workload.finish()?;
    eventually(|| {
        ensure!(read()?[0] == 0, "its mappings outlive it");
        Ok(())
    })
}
