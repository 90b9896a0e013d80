//! The ways in which programs are linked and loaded.

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::{actor, coloured};
use cairn_tests::elf::Elf;
use cairn_tests::profile::{Frame, Profile};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{FRAME_POINTERS, NO_FRAME_POINTERS, Workload};

fn record(program: Workload) -> Result<Profile> {
    let program = program.build()?;
    Ok(Sandbox::new()?.record(&[&program, "spin", "300"])?.profile)
}

fn linked(flags: &[&str]) -> Workload {
    coloured("actor.c", "red").named("red").flags(NO_FRAME_POINTERS).flags(flags)
}

const LAYOUTS: [(&str, &[&str]); 11] = [
    ("pie", &["-fPIE", "-pie", "-fuse-ld=bfd"]),
    ("not-pie", &["-no-pie", "-fuse-ld=bfd"]),
    ("static", &["-static"]),
    ("static-pie", &["-fPIE", "-static-pie"]),
    ("gold", &["-fuse-ld=gold"]),
    ("lld", &["-fuse-ld=lld"]),
    ("lld-not-pie", &["-fuse-ld=lld", "-no-pie"]),
    ("mold", &["-fuse-ld=mold"]),
    ("no-eh-frame-hdr", &["-Wl,--no-eh-frame-hdr"]),
    ("debug-frame", &["-g", "-fno-asynchronous-unwind-tables"]),
    ("no-rules", &["-fno-omit-frame-pointer", "-fno-asynchronous-unwind-tables"]),
];

#[test]
fn every_linker_and_layout_gives_whole_named_stacks() -> Result<()> {
    let script = r#"for program; do "$program" spin 500; done"#;
    let mut command = ["sh", "-ec", script, "sh"].map(String::from).to_vec();
    for (name, flags) in LAYOUTS {
        command.push(linked(flags).named(name).build()?);
    }
    let profile = Sandbox::new()?.record(&command)?.profile;
    for (name, _) in LAYOUTS {
        let own = profile.of_process(name);
        own.ensure_runs("red").context(name)?;
        own.ensure_whole(95).context(name)?;
    }
    Ok(())
}

/// musl's own code has neither unwind rules nor frame pointers, so stacks are held up to `main`.
#[test]
fn musl() -> Result<()> {
    for flags in [&["-static"], &["-pie"]] {
        let profile = record(linked(flags).compiler("musl-gcc"))?;
        profile.ensure_runs("red")?;
        profile.ensure_share("under main", 95, |sample| sample.has("main"))?;
    }
    Ok(())
}

#[test]
fn split_code_segments() -> Result<()> {
    let flags = ["-no-pie", "-Wl,--section-start=.far=0x10000000"];
    let program = Workload::new("split.c").flags(&flags).build()?;
    ensure!(Elf::read(&program)?.code_segments() == 2);
    let profile = Sandbox::new()?.record(&[&program, "400"])?.profile;
    profile.ensure_share("in the far segment", 40, |sample| {
        sample.has_chain(&["main", "near_work", "far_work"])
    })?;
    profile.ensure_whole(95)
}

#[test]
fn code_in_a_memfd() -> Result<()> {
    let (spawn, red) = (Workload::new("spawn.c").build()?, actor("red").build()?);
    let recording = Sandbox::new()?.record(&[&spawn, "memfd", "1", "400", &red])?;
    recording.profile.ensure_runs("red")
}

#[test]
fn the_summary_says_why_a_32_bit_process_has_no_stacks() -> Result<()> {
    let summary = Sandbox::new()?.record(&[&linked(&["-m32"]).build()?, "spin", "100"])?.stderr;
    ensure!(summary.contains("32-bit processes have kernel frames only"), "{summary}");
    Ok(())
}

#[test]
fn a_32_bit_process_is_sampled_and_never_misnamed() -> Result<()> {
    let profile = record(linked(&["-m32"]).flags(FRAME_POINTERS))?;
    profile.ensure_no_wrong_name()?;
    let callers = ["red_work", "red_entry", "call_red", "take_steps", "main"];
    let fits = |(frame, expected): (&Frame, &str)| !frame.is_named() || frame.function == expected;
    let spinning = profile.only(|sample| {
        sample
            .user_frames()
            .next()
            .is_some_and(|leaf| leaf.function == "red_work" || !leaf.is_named())
    });
    let in_program = spinning.only(|sample| sample.frames[0].file_name() == "red");
    let misnamed = in_program.only(|sample| !sample.user_frames().zip(callers).all(fits));
    ensure!(misnamed.count() == 0, "{misnamed}");
    let (sampled, used) = (spinning.cpu_time().as_millis() as u64, 300);
    cairn_tests::pace::ensure_share("milliseconds sampled", sampled, used, 80)
}
