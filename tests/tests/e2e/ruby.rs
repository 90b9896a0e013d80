//! The frames of Ruby.

use std::path::Path;

use anyhow::Result;
use cairn_tests::profile::Profile;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions::{self, with_each, with_some};

use crate::scripts::{Language, ensure_no_name_is_lent, is_interpreted};
use crate::vms::ensure_equal;

pub const RUBY: Language =
    Language { program: "ruby", others: "CAIRN_TEST_RUBIES", script: "spinner.rb" };

/// Before 3.4, Ruby's own backtraces have no classes.
fn without_classes(mut profile: Profile) -> Profile {
    for frame in profile.samples.iter_mut().flat_map(|sample| &mut sample.frames) {
        for class in ["Kernel#", "Object#", "Sizes#", "Stairs#", "Stairs."] {
            frame.function = frame.function.replace(class, "");
        }
    }
    profile
}

fn ensure_as_backtrace(ruby: &[&str]) -> Result<()> {
    let (mut profile, expected) = RUBY.record_chain(ruby)?;
    if expected[0].function == "spin" {
        profile = without_classes(profile);
    }
    ensure_equal(&ruby.join(" "), &profile, is_interpreted, &expected)?;
    let order = ["ruby_run_node", "<main>", "catch", "rb_catch_obj", "block in outer"];
    without_classes(profile).ensure_share("in order", 85, |it| it.passes(&order))
}

#[test]
fn stacks_are_those_of_its_backtrace_with_and_without_yjit() -> Result<()> {
    with_each(RUBY.program, RUBY.others, |ruby| {
        ensure_as_backtrace(&[ruby])?;
        ensure_as_backtrace(&[ruby, "--yjit"])
    })
}

#[test]
fn so_they_are_in_a_stripped_build() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for ruby in versions::others(RUBY.others).iter().rev().take(3) {
        let library = Path::new(ruby).with_file_name("../lib/libruby.so").display().to_string();
        // It finds its own files by where the library is.
        let script = "mount --bind \"$0\" \"$1\"; shift; exec \"$@\"";
        let stripped = sandbox.new_path("libruby.so");
        sandbox.run(&["strip", &library, "-o", &stripped])?;
        ensure_as_backtrace(&["sh", "-ec", script, &stripped, &library, ruby])?;
    }
    Ok(())
}

#[test]
fn threads_and_fibers_have_their_own_frames() -> Result<()> {
    with_some(RUBY.program, RUBY.others, |ruby| {
        [("threads", "in_thread"), ("fiber", "in_fiber")].into_iter().try_for_each(
            |(step, caller)| {
                without_classes(RUBY.record(&[ruby], step, &[])?.profile).ensure_share(
                    step,
                    85,
                    |it| {
                        it.passes(&[caller, "spin"])
                            && !it.has("<main>")
                            && !it.root().starts_with("[truncated")
                    },
                )
            },
        )
    })
}

#[test]
fn collected_and_moved_methods_lend_no_names() -> Result<()> {
    ensure_no_name_is_lent(&format!("ruby {} collect $0", RUBY.script()), "call", "gen")?;
    let Some(newest) = versions::others(RUBY.others).pop() else { return Ok(()) };
    ensure_no_name_is_lent(
        &format!("{newest} --yjit {} collect $0", RUBY.script()),
        "Object#call",
        "Object#gen",
    )
}

#[test]
fn time_off_the_cpu_has_its_frames() -> Result<()> {
    RUBY.ensure_waits_have_frames("sleep")
}

#[test]
fn a_short_process_in_a_container_is_named() -> Result<()> {
    RUBY.ensure_a_short_process_is_named("spin")
}

#[test]
fn a_deep_recursion_is_whole_or_says_that_it_was_cut() -> Result<()> {
    let script = "def spin = (10000.times {} while Process.times.utime < ARGV[1].to_f)
        def descend(n) = n > 0 ? descend(n - 1) : spin
        descend(ARGV[0].to_i)";
    RUBY.ensure_deep_stacks_are_whole_or_cut("-e", script)
}

#[test]
fn it_can_be_turned_off() -> Result<()> {
    RUBY.ensure_it_can_be_turned_off()
}
