//! The frames of Perl.

use std::env;

use anyhow::{Result, ensure};
use cairn_tests::pace::step_time;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions::with_each;

use crate::scripts::{Language, ensure_no_name_is_lent, is_interpreted};
use crate::vms::ensure_equal;

pub const PERL: Language =
    Language { program: "perl", others: "CAIRN_TEST_PERLS", script: "spinner.pl" };

fn ensure_as_caller(perl: &str) -> Result<()> {
    let (profile, expected) = PERL.record_chain(&[perl])?;
    ensure_equal(perl, &profile, is_interpreted, &expected)?;
    let order = ["perl_run", "(main)", "main::__ANON__", "Perl_call_sv", "Stairs::TIESCALAR"];
    profile.ensure_share("in order", 85, |it| it.passes(&order))
}

fn ensure_freed_subs_lend_no_names(perl: &str) -> Result<()> {
    ensure_no_name_is_lent(
        &format!("{perl} {} collect $0", PERL.script()),
        "main::call",
        "main::gen",
    )
}

#[test]
fn stacks_are_those_of_caller_among_the_native_frames() -> Result<()> {
    with_each(PERL.program, PERL.others, ensure_as_caller)
}

#[test]
#[ignore = "needs CAIRN_TEST_UNTHREADED_PERL"]
fn an_unthreaded_build_is_read_as_any_other() -> Result<()> {
    let perl = env::var("CAIRN_TEST_UNTHREADED_PERL")?;
    let threads = Sandbox::new()?.run(&[&perl, "-V:useithreads"])?;
    ensure!(threads.contains("undef"), "{perl} has threads");
    ensure_as_caller(&perl)?;
    ensure_freed_subs_lend_no_names(&perl)
}

#[test]
fn threads_have_their_own_frames() -> Result<()> {
    let profile = PERL.record(&[PERL.program], "threads", &[])?.profile;
    profile.ensure_share("in a thread", 85, |it| {
        it.is_of_started_thread()
            && it.passes(&["main::in_thread", "main::spin"])
            && !it.has("main::threads")
    })
}

#[test]
fn freed_subs_lend_no_names() -> Result<()> {
    ensure_freed_subs_lend_no_names(PERL.program)
}

#[test]
fn time_off_the_cpu_has_its_frames() -> Result<()> {
    PERL.ensure_waits_have_frames("main::doze")
}

#[test]
fn a_short_process_in_a_container_is_named() -> Result<()> {
    PERL.ensure_a_short_process_is_named("main::spin")
}

#[test]
fn a_deep_recursion_is_whole_or_says_that_it_was_cut() -> Result<()> {
    let script = "sub descend { if ($_[0]) { descend($_[0] - 1) } else { while ((times)[0] < $ARGV[1]) { 1 for 1..10000 } } }
        descend($ARGV[0])";
    PERL.ensure_deep_stacks_are_whole_or_cut("-e", script)
}

#[test]
fn it_can_be_turned_off() -> Result<()> {
    PERL.ensure_it_can_be_turned_off()
}

#[test]
fn names_that_perl_keeps_in_latin_1_stay_apart() -> Result<()> {
    let script = r"use utf8; sub café { 1 while (times)[0] < $_[0] } sub cafè { 1 while (times)[0] < $_[0] }
        sub 語 { café($_[0] / 2); cafè($_[0]) } 語($ARGV[0] / 1000)";
    let profile =
        Sandbox::new()?.record(&["perl", "-e", script, &step_time(800).to_string()])?.profile;
    ["main::café", "main::cafè"]
        .iter()
        .try_for_each(|name| profile.ensure_share(name, 20, |it| it.passes(&["main::語", name])))
}
