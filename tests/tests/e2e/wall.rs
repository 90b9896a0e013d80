//! Wall time, the threads that end waits, and the waits of idle pools.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use cairn_tests::pace::{ensure_near, ensure_share};
use cairn_tests::process::reported;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::sandbox::Sandbox;

use crate::threads::program;

fn microseconds(profile: &Profile, wanted: impl Fn(&Sample) -> bool) -> u64 {
    profile.weight_of(wanted) / 1000
}

#[test]
fn wall_time_adds_up_to_each_threads_lifetime() -> Result<()> {
    let recording =
        Sandbox::new()?.record_event("wall/freq=997/", &[&program()?, "live", "3000"])?;
    ensure!(recording.profile.sample_types == ["samples/count", "wall/nanoseconds"]);
    for (name, state, function) in
        [("busy", "running", "step_0"), ("dozing", "waiting", "nap"), ("asleep", "waiting", "nap")]
    {
        let own = recording.profile.only(|sample| sample.label("thread") == name);
        let (all, lifetime) = (microseconds(&own, |_| true), reported(&recording.stdout, name)?);
        ensure_near(name, all, lifetime, 3)?;
        ensure_share(
            state,
            microseconds(&own, |it| it.label("thread_state") == state && it.has(function)),
            all,
            30,
        )?;
        let blocked = own.only(|it| it.label("thread_state") == "waiting" && it.has("step_0"));
        ensure!(blocked.weight_of(|_| true) == 0, "{name} waits while it spins:\n{blocked}");
    }
    Ok(())
}

/// Only a kernel that withholds some switches from `sched_switch` can fail this.
#[test]
fn the_end_of_every_wait_is_seen() -> Result<()> {
    let recording =
        Sandbox::new()?.record_event("wall/freq=997/", &[&program()?, "live", "5000"])?;
    let missed = recording.metrics.count("cairn_unfollowed_total")?;
    ensure!(missed == 0, "{missed} waits were not followed to their ends");
    Ok(())
}

#[test]
fn a_thread_that_sleeps_through_the_recording_has_its_time_too() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let workload = sandbox.spawn(&[&program()?, "live", "99000"])?;
    thread::sleep(Duration::from_millis(100));
    let flags = ["-e", "wall", "-F", "997", "-d", "2s", "-p", workload.pid()];
    let profile = sandbox.start_recorder(&flags)?.finish()?.profile;
    for name in ["busy", "dozing", "asleep", "threads"] {
        let own = microseconds(&profile, |sample| sample.label("thread") == name);
        ensure_near(name, own, profile.duration.as_micros() as u64, 3)?;
    }
    let marked = profile.only(|sample| sample.label("thread") == "asleep");
    ensure!(
        marked.samples.iter().all(|it| it.root() == "[waiting since before the recording]"),
        "{marked}"
    );
    Ok(())
}

#[test]
fn a_wait_for_a_lock_shows_its_holder_and_an_idle_pool_can_be_hidden() -> Result<()> {
    // The wait outlasts a round.
    let flags = ["-e", "off-cpu", "--wakers", "--hide-idle", "--", &program()?, "lock", "1600"];
    let recording = Sandbox::new()?.start_recorder(&flags)?.finish()?;
    let profile = &recording.profile;
    let held = microseconds(profile, |it| {
        it.passes(&["need_the_lock", "[woken by holder]", "hold_the_lock"])
    });
    ensure_near("waiting for the holder", held, 1_500_000, 10)?;
    let naps = profile.only(|sample| sample.has("nap"));
    ensure!(
        !naps.frames().any(|it| it.function.starts_with("[woken")),
        "a timer has no stack:\n{naps}"
    );
    ensure_near("napping", microseconds(&naps, |_| true), 1_700_000, 10)?;
    ensure!(
        microseconds(profile, |sample| sample.label("thread") == "pool") < 100_000,
        "{profile}"
    );
    ensure!(profile.count() == recording.metrics.count("cairn_samples_taken_total")?);

    let shown = Sandbox::new()?.record_event("off-cpu", &[&program()?, "lock", "300"])?.profile;
    ensure_near("idle", microseconds(&shown, |sample| sample.has("await_work")), 300_000, 20)
}
