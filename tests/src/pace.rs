//! Everything that depends on how fast the machine is.
//!
//! With `CAIRN_TEST_EMULATED` set, tests hold names and accounts as always. Shares and totals get
//! wider bounds, rates are not checked, and waits are longer.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

pub fn rates_hold() -> bool {
    env::var_os("CAIRN_TEST_EMULATED").is_none()
}

/// The tests' usual frequency. At 997 Hz an emulated machine would do little but take samples.
pub fn frequency() -> u32 {
    if rates_hold() { 997 } else { 251 }
}

/// For the tests that need many samples. An emulated machine gets the usual frequency.
pub fn high_frequency() -> u32 {
    if rates_hold() { 9973 } else { frequency() }
}

/// A workload's time, which is `factor` times as long under emulation.
pub fn lengthened(time: u32, factor: u32) -> u32 {
    if rates_hold() { time } else { factor * time }
}

/// How many milliseconds a runtime's workload runs. Under emulation, Cairn takes seconds to read a
/// runtime's file.
pub fn step_time(milliseconds: u32) -> u32 {
    lengthened(milliseconds, 20)
}

/// How long anything may take before its test fails.
pub fn patience() -> Duration {
    Duration::from_secs(if rates_hold() { 60 } else { 240 })
}

/// A count of steps, of which an emulated machine takes a tenth. Work that is measured by a CPU
/// clock needs no scaling.
pub fn scaled(steps: u64) -> u64 {
    if rates_hold() { steps } else { steps / 10 }
}

/// Repeats `attempt` until it succeeds. When patience ends, its last error is the result.
pub fn eventually<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
    within(patience() / 3, attempt)
}

pub fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < limit => {
                thread::sleep((start.elapsed() / 10).clamp(POLL, 20 * POLL));
            }
            outcome => return outcome.with_context(|| format!("still so after {limit:?}")),
        }
    }
}

const POLL: Duration = Duration::from_millis(5);

/// Requires `part` to be over `percent` of `whole`. Under emulation, where starting a program and
/// taking a sample weigh far more, half of that share will do.
pub fn ensure_share(what: &str, part: u64, whole: u64, percent: u64) -> Result<()> {
    let floor = if rates_hold() { percent as f64 } else { percent as f64 / 2.0 };
    let share = 100.0 * part as f64 / whole as f64;
    let finding = format!("{what}: {part} of {whole} ({share:.1}%)");
    eprintln!("{finding}, for a floor of {floor}%");
    ensure!(share > floor, "{finding}, not over {floor}%");
    Ok(())
}

/// Requires `found` to be within `percent` of `expected`, and under emulation within a factor of two.
pub fn ensure_near(what: &str, found: u64, expected: u64, percent: u64) -> Result<()> {
    let finding = format!("{what}: {found}, of {expected}");
    eprintln!("{finding}");
    ensure!(found > 0, "{finding}");
    let is_near = found.abs_diff(expected) * 100 <= expected * percent;
    ensure!(!rates_hold() || is_near, "{finding}, not within {percent}%");
    ensure!((expected / 2..=expected * 2).contains(&found), "{finding}, not within a factor of 2");
    Ok(())
}

/// Compares profiled time with a CPU clock.
///
/// The sampler's timer runs on while a hypervisor has taken the CPU away, and a task's CPU clock
/// does not. So profiled time may exceed the clock by what was stolen in the meantime.
pub struct ClockCheck {
    stolen_before: Duration,
}

impl ClockCheck {
    pub fn start() -> Result<Self> {
        let stolen_before = stolen()?;
        Ok(Self { stolen_before })
    }

    pub fn ensure_within_4_percent(
        &self,
        what: &str,
        profiled: Duration,
        clock: Duration,
    ) -> Result<()> {
        self.ensure_at_most(what, profiled, clock.mul_f64(1.04))?;
        let microseconds = |time: Duration| time.as_micros() as u64;
        ensure_share(what, microseconds(profiled), microseconds(clock), 96)
    }

    pub fn ensure_at_most(&self, what: &str, profiled: Duration, most: Duration) -> Result<()> {
        let stolen = stolen()? - self.stolen_before;
        let finding =
            format!("{what}: {profiled:.3?}, of at most {most:.3?} and {stolen:?} stolen");
        eprintln!("{finding}");
        ensure!(!rates_hold() || profiled <= most + stolen, "{finding}");
        Ok(())
    }
}

fn stolen() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().nth(8).context("no steal time")?;
    Ok(Duration::from_millis(ticks.parse::<u64>()? * 10))
}
