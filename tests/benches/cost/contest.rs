//! The same work with no profiler and with each, in interleaved rounds.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use cairn_tests::footprint::mebibytes;
use cairn_tests::sandbox::Sandbox;

use crate::meter::{Meter, Reading, time_bpf_programs};
use crate::profilers::{Profiler, Running, named_and_whole};
use crate::spread::{median, spread};
use crate::works::{BUILD, NODE, PROFILE, Work};

const ROUNDS: usize = 3;
const ON_THE_HOST: [Option<Profiler>; 3] = [None, Some(Profiler::Cairn), Some(Profiler::Perf)];

pub fn node() -> Result<()> {
    run(&NODE, &ON_THE_HOST)
}

pub fn build() -> Result<()> {
    run(&BUILD, &ON_THE_HOST)
}

pub fn profile() -> Result<()> {
    run(&PROFILE, &ON_THE_HOST)
}

pub fn lightswitch() -> Result<()> {
    run(&NODE, &[Some(Profiler::Cairn), Some(Profiler::Lightswitch)])
}

#[derive(Default)]
struct Outcome {
    pieces_a_second: f64,
    cost: Reading,
    /// The time to which `cost` belongs.
    seconds: f64,
    samples: u64,
    named_and_whole: [f64; 2],
}

fn run(work: &Work, profilers: &[Option<Profiler>]) -> Result<()> {
    let _timing = time_bpf_programs()?;
    let mut outcomes = Vec::from_iter(profilers.iter().map(|_| Vec::new()));
    for index in crate::interleaved(ROUNDS, profilers.len()) {
        outcomes[index].push(measure(work, profilers[index])?);
    }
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
    for (profiler, outcomes) in profilers.iter().zip(&outcomes) {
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
            median(each(&|it| it.samples as f64)),
            median(each(&|it| it.named_and_whole[0])),
            median(each(&|it| it.named_and_whole[1])),
        );
    }
    Ok(())
}

fn measure(work: &Work, profiler: Option<Profiler>) -> Result<Outcome> {
    let (meter, sandbox) = (Meter::start()?, Sandbox::new()?);
    let script = format!("echo paused; read -r line\n{}", (work.prepare)(&sandbox)?);
    let mut worker = sandbox.spawn(&["sh", &sandbox.write("work.sh", script)?])?;
    worker.await_pause()?;
    let start = |profiler: Profiler| profiler.start(&sandbox, &meter.cgroup, work, worker.pid());
    let running = profiler.map(start).transpose()?;
    worker.resume()?;
    let began = Instant::now();

    thread::sleep(work.warm_up);
    let pieces = || worker.stdout().map(|text| text.lines().count() as f64);
    let (pieces_before, cost_before) = (pieces()?, meter.read()?);
    thread::sleep(work.window);
    let mut outcome = Outcome {
        pieces_a_second: (pieces()? - pieces_before) / work.window.as_secs_f64(),
        cost: meter.read()?.since(&cost_before),
        seconds: work.window.as_secs_f64(),
        ..Outcome::default()
    };
    let Some(running) = running else { return Ok(outcome) };

    // One that names its frames only at its end pays for its whole run then.
    let (pays_at_the_end, seconds) = (matches!(running, Running::Once(..)), began.elapsed());
    let profile = running.finish(&sandbox, &meter.cgroup)?;
    ensure!(profile.count() > 0, "the profile of {profiler:?} is empty");
    if pays_at_the_end {
        (outcome.cost, outcome.seconds) = (meter.read()?, seconds.as_secs_f64());
    }
    Ok(Outcome { samples: profile.count(), named_and_whole: named_and_whole(&profile), ..outcome })
}
