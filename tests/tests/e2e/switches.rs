//! Code that switches or moves stacks gets its own callers, and never those of another stack.

use anyhow::{Result, ensure};
use cairn_tests::pace::{high_frequency, rates_hold};
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

/// Over 20,000 samples, unless the machine is emulated.
fn record(program: &str, scene: &str) -> Result<Profile> {
    let profile = Sandbox::new()?.record_at(high_frequency(), &[program, scene, "2400"])?.profile;
    ensure!(!rates_hold() || profile.count() > 20_000, "only {} samples", profile.count());
    Ok(profile)
}

fn ensure_none(profile: &Profile, is_wrong: impl Fn(&Sample) -> bool) -> Result<()> {
    let wrong = profile.only(is_wrong);
    ensure!(wrong.count() == 0, "these have invented callers:\n{wrong}");
    Ok(())
}

fn is_truncated(sample: &Sample) -> bool {
    sample.root().starts_with("[truncated: ")
}

#[test]
fn c_keeps_its_go_callers_after_a_callback_has_moved_their_stack() -> Result<()> {
    let program = Workload::new("gopher.go").with_source("gopher_callback.go").build()?;
    let profile = record(&program, "callback")?.only(|sample| sample.has("c_traverse"));
    let is_whole = |sample: &Sample| {
        sample.root() == "runtime.goexit"
            && sample.passes(&["main.traverse", "runtime.cgocall", "c_traverse"])
    };
    ensure_none(&profile, |it| it.has("main.squat") || !is_whole(it) && !is_truncated(it))?;
    profile.ensure_share("whole", 97, is_whole)
}

#[cfg(target_arch = "x86_64")]
mod fibers {
    use cairn_tests::workload::FRAME_POINTERS;

    use super::*;

    /// Holds every sample in the coroutines and their switches against the stacks that there are.
    /// `base` is what lies beneath a coroutine's function.
    fn check(scene: &str, base: &[&str]) -> Result<Profile> {
        // Binding a symbol at its first call would add the dynamic linker's frames.
        let program =
            Workload::new("fibers.c").flags(FRAME_POINTERS).flags(&["-Wl,-z,now"]).build()?;
        let switches = ["swapcontext", "__swapcontext", "switch_bare", "switch_described"];
        let profile = record(&program, scene)?.only(|sample| {
            ["fiber", "work", "resume"].iter().chain(&switches).any(|name| sample.has(name))
        });
        ensure_none(&profile, |sample| {
            // Root first. A stub or generated code has no name.
            let frames = sample.user_frames().rev().map(|it| it.function.as_str());
            let names = Vec::from_iter(frames.filter(|it| !it.starts_with("[truncated: ")));
            let names = Vec::from_iter(names.into_iter().map(|name| match name {
                _ if switches.contains(&name) || name.contains("+0x") || name.contains("@plt") => {
                    "switch"
                }
                _ => name,
            }));
            let from_main = names.iter().position(|&name| name == "main");
            let stacks = [
                [base, &["fiber", "work"]].concat(),
                [base, &["fiber", "resume", "switch"]].concat(),
                vec!["main", "schedule", "resume", "switch"],
            ];
            let names = &names[from_main.unwrap_or(0)..];
            !stacks.iter().any(|stack| match is_truncated(sample) {
                true => stack.windows(names.len()).any(|part| part == names),
                false => stack.starts_with(names),
            })
        })?;
        Ok(profile.only(|sample| sample.has("work")))
    }

    fn check_whole(scene: &str, base: &[&str]) -> Result<()> {
        check(scene, base)?.ensure_share("whole", 99, |sample| !is_truncated(sample))
    }

    #[test]
    fn made_by_makecontext() -> Result<()> {
        check_whole("ucontext", &["__start_context"])
    }

    #[test]
    fn with_no_return_address() -> Result<()> {
        check_whole("null", &[])
    }

    #[test]
    fn that_return_into_the_start_of_a_function() -> Result<()> {
        check_whole("planted", &["after_fiber"])
    }

    #[test]
    fn started_by_a_trampoline_with_no_table() -> Result<()> {
        check_whole("trampoline", &["trampoline"])
    }

    #[test]
    fn started_by_generated_code_are_marked() -> Result<()> {
        check("generated", &["[unknown]"])?.ensure_share("marked", 99, is_truncated)
    }
}
