//! The frames of Erlang, from emulators that have no flags for a profiler.

use std::env;

use anyhow::{Result, ensure};
use cairn_tests::pace::step_time;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions::with_each;
use cairn_tests::workload::SOURCES;

use crate::scripts::{ensure_no_name_is_lent, is_interpreted};
use crate::vms::Place;

pub const OTHERS: &str = "CAIRN_TEST_ERLANGS";
/// Idle schedulers would otherwise spin for a while.
pub const FLAGS: &str = "-noshell +sbwt none +sbwtdcpu none +sbwtdio none";

/// A shell command.
fn command(sandbox: &Sandbox, erl: &str, step: &str) -> Result<String> {
    sandbox.run(&["erlc", "-Werror", &format!("{SOURCES}/spinner.erl")])?;
    Ok(format!("exec {erl} {FLAGS} -pa {} -run spinner main {step}", sandbox.path("")))
}

fn record(erl: &str, step: &str, config: &str) -> Result<(Profile, Vec<Place>)> {
    let sandbox = Sandbox::new()?;
    let command = command(&sandbox, erl, &format!("{step} {}", step_time(600)))?;
    let arguments = [
        "--config",
        &sandbox.write("cairn.yaml", config)?,
        "-F",
        "997",
        "--",
        "sh",
        "-c",
        &command,
    ];
    let recording = sandbox.start_recorder(&arguments)?.finish()?;
    Ok((recording.profile.of_process("busy"), Place::reported(&recording.stdout)))
}

/// Whether these are its outermost frames.
fn has_places(sample: &Sample, expected: &[Place]) -> bool {
    let own = sample.frames.iter().filter(|it| is_interpreted(it));
    let own = own.skip_while(|it| it.function != expected[0].function);
    let own = own.map(|it| (&it.function, &it.source, it.line));
    own.eq(expected.iter().map(|it| (&it.function, &it.source, it.line)))
        && is_interpreted(&sample.frames[sample.frames.len() - 1])
}

#[test]
fn stacks_are_those_of_its_backtrace_in_erlang_and_in_built_in_functions() -> Result<()> {
    with_each("erl", OTHERS, |erl| {
        let (profile, expected) = record(erl, "chain", "")?;
        ensure!(expected.len() == 53, "{expected:?}");
        let is_right = |sample: &Sample| has_places(sample, &expected);
        let in_c = profile.count_of(|it| is_right(it) && !is_interpreted(&it.frames[0]));
        let in_erlang = profile
            .count_of(|it| is_right(it) && it.passes(&["spinner:spin/2", "spinner:count/1"]));
        ensure!(in_c > 0 && in_erlang > 0, "{expected:?}\n{profile}");
        // A process that only computes is scheduled anew many times each millisecond.
        profile.only(|it| it.root() != "erts_schedule").ensure_share(erl, 85, is_right)
    })
}

#[test]
fn shared_code_counts_for_the_function_that_has_called_it() -> Result<()> {
    with_each("erl", OTHERS, |erl| {
        let profile = record(erl, "seek", "")?.0.only(|it| it.has("spinner:seek/3"));
        // The module's last function, which this step never calls, has jumps to shared code behind it.
        ensure!(!profile.frames().any(|it| it.function.starts_with("spinner:report")), "{profile}");
        profile.ensure_share(erl, 85, |it| it.has_chain(&["spinner:seek/3", "spinner:look_up/2"]))
    })
}

#[test]
#[ignore = "needs Elixir; run `cargo xtask versions`"]
fn elixir_has_the_names_of_its_own_backtrace() -> Result<()> {
    let (elixir, script) = (env::var("CAIRN_TEST_ELIXIR")?, format!("{SOURCES}/spinner.exs"));
    let recording = Sandbox::new()?.record(&[&elixir, "--erl", FLAGS, &script])?;
    let expected = Place::reported(&recording.stdout);
    ensure!(expected.len() == 4 && expected[2].function.starts_with("Enum."), "{expected:?}");
    let profile = recording.profile.of_process("busy").only(|it| it.root() != "erts_schedule");
    profile.ensure_share("as its backtrace", 85, |it| has_places(it, &expected))
}

#[test]
fn a_module_that_is_replaced_lends_no_names() -> Result<()> {
    let sandbox = Sandbox::new()?;
    ensure_no_name_is_lent(&command(&sandbox, "erl", "collect $0")?, "spinner:call", "passing:gen")
}

#[test]
fn it_can_be_turned_off() -> Result<()> {
    let (profile, _) = record("erl", "chain", "runtimes: {erlang: false}")?;
    ensure!(profile.count() > 0 && !profile.frames().any(is_interpreted), "{profile}");
    Ok(())
}
