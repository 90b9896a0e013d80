//! The same work with no profiler and with each, in interleaved rounds.

use std::time::Instant;
use std::{env, thread};

use anyhow::{Result, ensure};
use cairn_tests::footprint::mebibytes;
use cairn_tests::profile::Profile;
use cairn_tests::sandbox::Sandbox;

use crate::meter::{Meter, Reading, time_bpf_programs};
use crate::profilers::{Profiler, Running, named_and_whole};
use crate::spread::{median, ratios, spread};
use crate::works::{BUILD, NODE, PROFILE, Work};

const ROUNDS: usize = 3;

/// By their names in `cargo xtask bench --profilers`.
const ON_THE_HOST: [(&str, Option<Profiler>); 4] = [
    ("none", None),
    ("cairn", Some(Profiler::Cairn)),
    ("released", Some(Profiler::Released)),
    ("perf", Some(Profiler::Perf)),
];

pub fn node() -> Result<()> {
    run(&NODE, &chosen()).map(drop)
}

pub fn build() -> Result<()> {
    run(&BUILD, &chosen()).map(drop)
}

pub fn profile() -> Result<()> {
    run(&PROFILE, &chosen()).map(drop)
}

pub fn lightswitch() -> Result<()> {
    run(&NODE, &[Some(Profiler::Cairn), Some(Profiler::Lightswitch)]).map(drop)
}

pub fn chosen() -> Vec<Option<Profiler>> {
    let names = env::var("CAIRN_TEST_PROFILERS").ok();
    let is_chosen = |name| names.as_ref().is_none_or(|names| names.split(',').any(|it| it == name));
    ON_THE_HOST.iter().filter(|(name, _)| is_chosen(*name)).map(|&(_, it)| it).collect()
}

#[derive(Default)]
pub struct Outcome {
    pieces_a_second: f64,
    cost: Reading,
    /// The time to which `cost` belongs.
    seconds: f64,
    pub profile: Profile,
    /// What the profiler has sent, or else written.
    pub bytes: u64,
    named_and_whole: [f64; 2],
}

/// Prints the tables, and returns each profiler's rounds.
pub fn run(work: &Work, profilers: &[Option<Profiler>]) -> Result<Vec<Vec<Outcome>>> {
    let _timing = time_bpf_programs()?;
    let mut outcomes = Vec::from_iter(profilers.iter().map(|_| Vec::new()));
    for index in crate::interleaved(ROUNDS, profilers.len()) {
        outcomes[index].push(measure(work, profilers[index])?);
    }
    print_costs(profilers, &outcomes)?;
    print_ratios(work, profilers, &outcomes);
    Ok(outcomes)
}

fn print_costs(profilers: &[Option<Profiler>], outcomes: &[Vec<Outcome>]) -> Result<()> {
    crate::heading(&[
        "Profiler",
        "Pieces of work a second",
        "CPU, % of the node",
        "Of it in BPF",
        "Peak MiB",
        "Of it in the kernel",
        "Samples",
        "Named",
        "Whole",
    ]);
    let cpus = thread::available_parallelism()?.get() as f64;
    for (profiler, outcomes) in profilers.iter().zip(outcomes) {
        let each = |figure: &dyn Fn(&Outcome) -> f64| Vec::from_iter(outcomes.iter().map(figure));
        let pace = spread(each(&|it| it.pieces_a_second), 2);
        let Some(profiler) = profiler else {
            println!("| None | {pace} | | | | | | | |");
            continue;
        };
        println!(
            "| {} | {pace} | {} | {:.0}% | {} | {:.1} | {} | {:.1}% | {:.1}% |",
            profiler.name(),
            spread(each(&|it| 100.0 * it.cost.seconds() / it.seconds / cpus), 3),
            median(each(&|it| 100.0 * it.cost.bpf.as_secs_f64() / it.cost.seconds())),
            spread(each(&|it| mebibytes(it.cost.peak.bytes())), 1),
            median(each(&|it| mebibytes(it.cost.peak.in_the_kernel()))),
            median(each(&|it| it.profile.count() as f64)),
            median(each(&|it| it.named_and_whole[0])),
            median(each(&|it| it.named_and_whole[1])),
        );
    }
    Ok(())
}

/// Cairn's figures over each other profiler's in the same round, beside the work's targets.
fn print_ratios(work: &Work, profilers: &[Option<Profiler>], outcomes: &[Vec<Outcome>]) {
    let mut measured = Vec::from_iter(
        profilers.iter().zip(outcomes).filter_map(|(&profiler, rounds)| Some((profiler?, rounds))),
    );
    let cairn = measured.iter().position(|&(profiler, _)| profiler == Profiler::Cairn);
    let Some((_, ours)) = cairn.map(|at| measured.remove(at)) else { return };
    println!();
    crate::heading(&["Cairn over", "CPU time", "Peak memory", "Named", "Whole", "Target"]);
    for (other, theirs) in measured {
        let ratio = |figure: fn(&Outcome) -> f64| {
            let [ours, theirs] = [ours, theirs].map(|it| Vec::from_iter(it.iter().map(figure)));
            spread(ratios(&ours, &theirs), 3)
        };
        println!(
            "| {} | {} | {} | {} | {} | {} |",
            other.name(),
            ratio(|it| it.cost.seconds() / it.seconds),
            ratio(|it| it.cost.peak.bytes() as f64),
            ratio(|it| it.named_and_whole[0]),
            ratio(|it| it.named_and_whole[1]),
            if other == work.rival { work.target } else { "" },
        );
    }
}

fn measure(work: &Work, profiler: Option<Profiler>) -> Result<Outcome> {
    let (meter, sandbox) = (Meter::start()?, Sandbox::new()?);
    let script = format!("echo paused; read -r line\n{}", (work.prepare)(&sandbox)?);
    let mut worker = sandbox.spawn(&["sh", &sandbox.write("work.sh", script)?])?;
    worker.await_pause()?;
    let start = |profiler: Profiler| {
        profiler.start(&sandbox, &meter.cgroup, work.frequency, work.is_continuous, worker.pid())
    };
    let running = profiler.map(start).transpose()?;
    let mut cost_before = meter.read()?;
    worker.resume()?;
    let began = Instant::now();

    if !work.warm_up.is_zero() {
        thread::sleep(work.warm_up);
        cost_before = meter.read()?;
    }
    let pieces = || worker.stdout().map(|text| text.lines().count() as f64);
    let pieces_before = pieces()?;
    thread::sleep(work.window);
    let mut outcome = Outcome {
        pieces_a_second: (pieces()? - pieces_before) / work.window.as_secs_f64(),
        cost: meter.read()?.since(&cost_before),
        seconds: work.window.as_secs_f64(),
        ..Outcome::default()
    };
    let Some(running) = running else { return Ok(outcome) };

    // A profiler that names its frames only when it stops is charged for its whole run.
    let (pays_at_the_end, seconds) = (matches!(running, Running::Once(..)), began.elapsed());
    let (profile, bytes) = running.finish(&sandbox, &meter.cgroup)?;
    ensure!(profile.count() > 0, "the profile of {profiler:?} is empty");
    if pays_at_the_end {
        (outcome.cost, outcome.seconds) = (meter.read()?, seconds.as_secs_f64());
    }
    Ok(Outcome { named_and_whole: named_and_whole(&profile), profile, bytes, ..outcome })
}
