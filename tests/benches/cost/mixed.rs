//! A node with services in seven languages, under Cairn, OpenTelemetry's profiler and perf.

use std::env;

use anyhow::Result;
use cairn_tests::profile::{Frame, Profile, Sample};
use cairn_tests::services::PROCESSES;

use crate::contest::{self, Outcome};
use crate::opentelemetry;
use crate::profilers::Profiler;
use crate::works::MIXED;

pub fn run() -> Result<()> {
    let mut profilers = contest::chosen();
    profilers.retain(|it| matches!(it, Some(Profiler::Cairn | Profiler::Perf)));
    match env::var_os(opentelemetry::VARIABLE) {
        Some(_) => profilers.push(Some(Profiler::OpenTelemetry)),
        None => eprintln!("skipped for OpenTelemetry: {} is not set", opentelemetry::VARIABLE),
    }
    let outcomes = contest::run(&MIXED, &profilers)?;
    let names = Vec::from_iter(profilers.iter().flatten().map(|it| it.name()));
    let merged = Vec::from_iter(outcomes.iter().map(|rounds| {
        let samples = rounds.iter().flat_map(|it| it.profile.samples.clone()).collect();
        Profile { samples, ..Profile::default() }
    }));
    let row = |title: &str, cell: &dyn Fn(&[Outcome], &Profile) -> String| {
        let cells = outcomes.iter().zip(&merged).map(|(rounds, all)| cell(rounds, all));
        println!("| {title} | {} |", Vec::from_iter(cells).join(" | "));
    };
    println!();
    crate::heading(&[&["In all rounds"], &names[..]].concat());
    row("Bytes a sample", &|rounds, all| {
        (rounds.iter().map(|it| it.bytes).sum::<u64>() / all.count()).to_string()
    });
    row("Samples with a wrong name", &|_, all| {
        let wrong = all.count_of(|it| it.mixes_requests() || it.has_wrong_name());
        format!("{wrong} of {}", all.count())
    });
    for (language, process) in PROCESSES {
        row(&format!("{language}: named frames; named requests"), &|_, all| {
            let own = all.only(|it| program(it).starts_with(process));
            let requests = own.count_of(Sample::names_its_request);
            let frames = [frames(&own, Frame::is_named), frames(&own, |_| true)];
            format!("{}; {}", percent(frames[0], frames[1]), percent(requests, own.count()))
        });
    }
    Ok(())
}

/// Cairn's pushes have it as the service.
fn program(sample: &Sample) -> &str {
    sample.labels.get("process").map_or(sample.label("service_name"), String::as_str)
}

fn frames(profile: &Profile, wanted: fn(&Frame) -> bool) -> u64 {
    let of = |it: &Sample| it.count * it.user_frames().filter(|frame| wanted(frame)).count() as u64;
    profile.samples.iter().map(of).sum()
}

fn percent(part: u64, all: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / all as f64)
}
