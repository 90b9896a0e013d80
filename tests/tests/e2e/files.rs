//! Finding the file behind a mapping, and telling it from others.

use std::fs;

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::elf::Elf;
use cairn_tests::profile::Profile;
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

/// Records a shell script in a mount namespace of its own, with the red and green programs as
/// `$1` and `$2`.
fn record_script(script: &str, flags: &[&str]) -> Result<Profile> {
    let red = actor("red").flags(flags).build()?;
    let green = actor("green").flags(flags).build()?;
    let command = ["unshare", "--mount", "sh", "-ec", script, "sh", &red, &green];
    let profile = Sandbox::new()?.record(&command)?.profile;
    profile.ensure_no_wrong_name()?;
    Ok(profile.of_process("program"))
}

/// Each colour's process has that colour's names.
fn ensure_both_named(profile: &Profile) -> Result<()> {
    for colour in ["red", "green"] {
        profile.ensure_share(colour, 40, |sample| sample.runs(colour))?;
    }
    Ok(())
}

#[test]
fn another_mount_namespace_with_a_decoy_at_the_same_path() -> Result<()> {
    let script = r#"mkdir app; cp "$2" app/program
        mount -t tmpfs none app; cp "$1" app/program; app/program spin 400"#;
    record_script(script, &[])?.ensure_runs("red")
}

#[test]
fn a_path_longer_than_the_kernel_will_report() -> Result<()> {
    let script = r#"name=$(printf %0200d 0)
        for level in $(seq 30); do mkdir $name; cd -P $name; done
        cat "$1" >program; chmod +x program; ./program spin 1000"#;
    record_script(script, &[])?.ensure_runs("red")
}

#[test]
fn a_root_of_its_own() -> Result<()> {
    let script = r#"mkdir root; mount -t tmpfs none root; cp "$1" root/program
        cd root; mkdir old; pivot_root . old; exec /program spin 400"#;
    record_script(script, &["-static"])?.ensure_runs("red")
}

#[test]
fn processes_that_are_gone_before_the_agent_hears_of_them() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let red = actor("red").build()?;
    // Found by its path, a file must be a clock tick older than its mapping.
    let script = r#"mkdir app; mount -t tmpfs none app; cp "$0" app/red; sleep 0.05
        echo paused; read line; app/red spin 300; echo paused; read line; sleep 1"#;
    let mut recorder =
        sandbox.start_recording(&["unshare", "--mount", "sh", "-ec", script, &red])?;
    let agent = &mut recorder.process;
    agent.await_pause()?;
    agent.signal(rustix::process::Signal::STOP)?;
    agent.resume()?;
    agent.await_pause()?;
    agent.signal(rustix::process::Signal::CONT)?;
    agent.resume()?;
    recorder.finish()?.profile.of_process("red").ensure_runs("red")
}

#[test]
fn overlayfs_with_layers_on_different_file_systems() -> Result<()> {
    // The two programs are likely to have one inode number, each in its own layer.
    let script = r#"mkdir one two merged; mount -t tmpfs none one; mount -t tmpfs none two
        install -D "$1" one/red/program; install -D "$2" two/green/program
        mount -t overlay -o lowerdir=one:two,xino=off none merged
        merged/red/program spin 300; merged/green/program spin 300"#;
    ensure_both_named(&record_script(script, &[])?)
}

#[test]
fn a_binary_that_an_upgrade_replaces_while_it_runs() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let program = sandbox.copy(&actor("red").build()?, "program")?;
    let mut workload = sandbox.spawn(&[&program, "pause", "spin", "99000"])?;
    workload.resume()?;
    fs::rename(sandbox.copy(&actor("green").build()?, "new")?, &program)?;
    let recorder = sandbox.start_recorder(&["-F", "997", "-d", "1s", "-p", workload.pid()])?;
    recorder.finish()?.profile.ensure_runs("red")
}

#[test]
fn a_binary_replaced_under_the_same_inode_number() -> Result<()> {
    // With no build ID, nothing in the mapping records tells the two apart.
    let build = |colour| actor(colour).flags(&["-Wl,--build-id=none"]).build();
    let (red, green, blue) = (build("red")?, build("green")?, build("blue")?);
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    let program = sandbox.copy(&red, "program")?;
    let overwrite_and_run = |source: &str| {
        fs::write(&program, fs::read(source)?)?;
        sandbox.run(&[&program, "spin", "300"])
    };
    // Red goes once it has been named. Green goes at once, and so may stay unnamed.
    overwrite_and_run(&red)?;
    daemon.profile(1)?;
    overwrite_and_run(&green)?;
    overwrite_and_run(&blue)?;
    daemon.stop()?;
    let profile = receiver.service("program")?;
    profile.ensure_no_wrong_name()?;
    profile.ensure_share("red", 25, |sample| sample.runs("red"))?;
    profile.ensure_share("blue", 25, |sample| sample.runs("blue"))
}

#[test]
fn a_new_file_with_a_recycled_inode_number() -> Result<()> {
    // A new tmpfs often has the last one's device number, and counts its inodes from the start.
    let script = r#"mkdir app; for colour in "$1" "$2" "$1" "$2"; do
        mount -t tmpfs none app; cp "$colour" app/program; app/program spin 200; umount -l app
        done"#;
    ensure_both_named(&record_script(script, &["-Wl,--build-id=none"])?)
}

#[test]
fn two_files_with_one_build_id() -> Result<()> {
    let script = r#"install -D "$1" a/program; install -D "$2" b/program
        a/program spin 300; b/program spin 300"#;
    let flags = ["-Wl,--build-id=0x00112233445566778899aabbccddeeff00112233"];
    ensure_both_named(&record_script(script, &flags)?)
}

#[test]
fn mappings_carry_build_ids_and_the_program_comes_first() -> Result<()> {
    let frames = Workload::new("frames.c").flags(&["-Wl,--build-id"]).build()?;
    let profile = Sandbox::new()?.record(&[&frames, "qsort", "200"])?.profile;
    ensure!(profile.main_file.as_ref() == Some(&frames), "{:?}", profile.main_file);
    for name in ["frames", "libc.so.6"] {
        let frame = profile.frames().find(|frame| frame.file_name() == name);
        let mapping = frame.and_then(|frame| frame.mapping.as_ref()).context(name)?;
        let expected = Elf::read(&mapping.path)?.build_id;
        ensure!(!expected.is_empty() && mapping.build_id == expected, "{mapping:?}");
    }
    Ok(())
}
