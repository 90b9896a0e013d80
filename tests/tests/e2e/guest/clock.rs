//! The wall clock steps.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use rustix::time::{ClockId, clock_settime};

use super::Guest;

const STEP: Duration = Duration::from_secs(120);

#[test]
#[ignore = "sets the clock, so it needs a guest"]
fn durations_stay_right_and_no_profile_hides_another() -> Result<()> {
    let (_guest, sandbox, receiver) = (Guest::new()?, Sandbox::new()?, Receiver::start()?);
    let set = |time: SystemTime| -> Result<()> {
        let time = time.duration_since(SystemTime::UNIX_EPOCH)?.try_into()?;
        Ok(clock_settime(ClockId::Realtime, time)?)
    };
    let workload = sandbox.spawn(&[&actor("red").build()?, "spin", "999000"])?;
    let began = Instant::now();
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    daemon.profile(2)?;
    set(SystemTime::now() - STEP)?;
    let behind = daemon.profile(2);
    set(SystemTime::now() + STEP)?;
    behind?.of_process("red").ensure_runs("red")?;
    daemon.profile(2)?;
    drop(workload);

    let accounts = daemon.settled_metrics()?.accounts()?;
    ensure!(accounts.dropped == 0, "{accounts:?}");
    daemon.stop()?;
    let mut stored = receiver.stored()?;
    ensure!(stored.iter().map(|it| it.profile.count()).sum::<u64>() >= accounts.exported);
    stored.retain(|it| it.labels["service_name"] == "red");
    let covered: Duration = stored.iter().map(|it| it.profile.duration).sum();
    ensure!((Duration::from_secs(6)..began.elapsed()).contains(&covered), "{covered:?}");
    Ok(())
}
