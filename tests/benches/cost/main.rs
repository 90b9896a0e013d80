//! `cargo xtask bench`. Each section prints one of the tables in `docs/performance.md`.

mod calls;
mod contest;
mod context;
mod events;
mod heap;
mod meter;
mod mixed;
mod opentelemetry;
mod profilers;
mod relay;
mod runtimes;
mod scale;
mod spread;
mod unwinding;
mod wire;
mod works;

use std::env;

use anyhow::{Result, ensure};

type Section = fn() -> Result<()>;

const SECTIONS: [(&str, Section); 16] = [
    ("node", contest::node),
    ("mixed", mixed::run),
    ("build", contest::build),
    ("profile", contest::profile),
    ("calls", calls::run),
    ("start", scale::start),
    ("scale", scale::run),
    ("unwinding", unwinding::run),
    ("runtimes", runtimes::run),
    ("unused-runtimes", runtimes::unused),
    ("events", events::run),
    ("heap", heap::run),
    ("context", context::run),
    ("spans", context::flood),
    ("wire", wire::run),
    ("lightswitch", contest::lightswitch),
];

fn main() -> Result<()> {
    let wanted = Vec::from_iter(env::args().skip(1).filter(|word| !word.starts_with('-')));
    for name in &wanted {
        ensure!(SECTIONS.iter().any(|(known, _)| known == name), "there is no section {name}");
    }
    for (name, run) in SECTIONS {
        if wanted.iter().any(|wanted| wanted == name) {
            println!("\n## {name}\n");
            run()?;
        }
    }
    Ok(())
}

/// The first two lines of a table.
fn heading(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// `0..count` in each round, starting one later each time, so that drift favours none.
/// `cargo xtask bench --rounds` overrides the usual number of rounds.
fn interleaved(usual_rounds: usize, count: usize) -> impl Iterator<Item = usize> {
    let chosen = env::var("CAIRN_TEST_ROUNDS").ok().and_then(|rounds| rounds.parse().ok());
    let rounds = chosen.unwrap_or(usual_rounds);
    (0..rounds).flat_map(move |round| (0..count).map(move |index| (index + round) % count))
}
