//! Separate debug files, and DWARF's files, lines and inlined calls.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::elf::Elf;
use cairn_tests::pace::{eventually, lengthened, rates_hold};
use cairn_tests::profile::Profile;
use cairn_tests::receiver::{Response, Server};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

/// Leaves `red`, stripped, and `red.debug` in the sandbox's folder, and returns the build ID.
fn split_red(sandbox: &Sandbox) -> Result<String> {
    let full = actor("red").flags(&["-g", "-static", "-Wl,--build-id"]).build()?;
    sandbox.run(&["objcopy", "--only-keep-debug", &full, "red.debug"])?;
    sandbox.run(&["strip", "-o", "red", &full])?;
    Ok(Elf::read(&full)?.build_id)
}

fn by_build_id(root: &str, build_id: &str) -> String {
    format!("{root}/.build-id/{}/{}.debug", &build_id[..2], &build_id[2..])
}

/// Runs `root/red` with `root` as its root.
fn record_in_root(sandbox: &Sandbox) -> Result<Profile> {
    sandbox.copy("red", "root/red")?;
    let script = "mount --bind root root; cd root; mkdir old; pivot_root . old; exec /red spin 500";
    Ok(sandbox.record(&["unshare", "--mount", "sh", "-ec", script])?.profile.of_process("red"))
}

#[test]
fn by_build_id_in_the_workloads_root() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let build_id = split_red(&sandbox)?;
    sandbox.copy("red.debug", &by_build_id("root/usr/lib/debug", &build_id))?;
    record_in_root(&sandbox)?.ensure_runs("red")
}

#[test]
fn by_build_id_in_the_hosts_root() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let build_id = split_red(&sandbox)?;
    sandbox.copy("red.debug", &by_build_id("layer/debug", &build_id))?;
    // The sandbox's /usr/lib is the host's, as far as the agent can tell.
    sandbox.run(&[
        "mount",
        "-t",
        "overlay",
        "-o",
        "lowerdir=layer:/usr/lib",
        "none",
        "/usr/lib",
    ])?;
    record_in_root(&sandbox)?.ensure_runs("red")
}

#[test]
fn by_debuglink_in_the_workloads_root() -> Result<()> {
    let sandbox = Sandbox::new()?;
    split_red(&sandbox)?;
    sandbox.run(&["objcopy", "--add-gnu-debuglink=red.debug", "red"])?;
    sandbox.copy("red.debug", "root/.debug/red.debug")?;
    record_in_root(&sandbox)?.ensure_runs("red")
}

#[test]
fn a_debuglink_to_another_builds_file_is_not_followed() -> Result<()> {
    let sandbox = Sandbox::new()?;
    split_red(&sandbox)?;
    sandbox.run(&["objcopy", "--add-gnu-debuglink=red.debug", "red"])?;
    let green = actor("green").flags(&["-g", "-static"]).build()?;
    sandbox.run(&["objcopy", "--only-keep-debug", &green, "red.debug"])?;
    let profile = sandbox.record(&["./red", "spin", "300"])?.profile;
    profile.ensure_no_wrong_name()?;
    profile.ensure_share("unnamed", 90, |sample| {
        sample.user_frames().next().is_some_and(|leaf| leaf.function.starts_with("red+0x"))
    })
}

#[test]
fn minidebuginfo() -> Result<()> {
    let sandbox = Sandbox::new()?;
    split_red(&sandbox)?;
    let script = "objcopy --strip-debug red.debug mini; rm red.debug; xz mini
        objcopy --add-section .gnu_debugdata=mini.xz red";
    sandbox.run(&["sh", "-ec", script])?;
    sandbox.record(&["./red", "spin", "300"])?.profile.ensure_runs("red")
}

#[test]
fn debuginfod_is_asked_once() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let route = format!("/buildid/{}/debuginfo", split_red(&sandbox)?);
    let debug_file = fs::read(sandbox.path("red.debug"))?;
    fs::remove_file(sandbox.path("red.debug"))?;
    let downloads = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&downloads);
    let server = Server::start(move |request| {
        let (mut status, mut body) = (404, Vec::new());
        if request.path == route {
            counter.fetch_add(1, Ordering::Relaxed);
            (status, body) = (200, debug_file.clone());
        }
        Response::Answer { status, content_type: "application/octet-stream", body }
    })?;
    let (url, cache) = (&server.url, sandbox.path("cache"));
    let config = format!("symbols: {{debuginfod: {{urls: ['{url}'], cache_dir: '{cache}'}}}}");
    let config = sandbox.write("cairn.yaml", config)?;
    let _workload = sandbox.spawn(&["./red", "spin", "999000"])?;
    for _ in ["from the server", "from the cache"] {
        let daemon = Daemon::start(&sandbox, &["--config", &config])?;
        eventually(|| daemon.profile(1)?.of_process("red").ensure_runs("red"))?;
        daemon.stop()?;
    }
    ensure!(downloads.load(Ordering::Relaxed) == 1, "{downloads:?} downloads");
    Ok(())
}

/// Holds every sampled address of the program against `addr2line -fi`.
fn check_lines(flags: &[&str]) -> Result<()> {
    let sandbox = Sandbox::new()?;
    let program = Workload::new("lines.c").flags(flags).build()?;
    let profile = sandbox.record(&[&program, "300"])?.profile;
    let mut locations = BTreeMap::new();
    for sample in &profile.samples {
        for location in sample.frames.split_inclusive(|frame| !frame.inlined) {
            if location[0].path() == program && location[0].line != 0 {
                let lines = location
                    .iter()
                    .map(|frame| format!("{}\n{}:{}\n", frame.function, frame.source, frame.line));
                locations.insert(location[0].offset, String::from_iter(lines));
            }
        }
    }
    let elf = Elf::read(&program)?;
    for (offset, found) in locations {
        let address = format!("{:#x}", elf.address_of(offset).context("not in code")?);
        let answer = sandbox.run(&["addr2line", "-fi", "-e", &program, &address])?;
        let plain =
            |line: &str| format!("{}\n", line.split(" (discriminator").next().unwrap_or(line));
        let expected = String::from_iter(answer.lines().map(plain));
        ensure!(found == expected, "at {address}:\n{found}but addr2line says:\n{expected}");
    }

    let source = fs::read_to_string(format!("{}/lines.c", cairn_tests::workload::SOURCES))?;
    let call = source.lines().position(|line| line == "  enclosing(us);").context("no call")? + 1;
    profile.ensure_share("inlined, and called from the line of the call", 50, |sample| {
        let mut frames = sample.frames.iter();
        sample.folded().contains("main;caller;enclosing;middle;innermost")
            && frames.any(|frame| frame.function == "caller" && frame.line == call as i64)
    })
}

#[test]
fn lines_and_inlined_calls_agree_with_addr2line() -> Result<()> {
    check_lines(&["-gdwarf-5"])
}

#[test]
fn lines_from_compressed_dwarf_4_agree_with_addr2line() -> Result<()> {
    check_lines(&["-gdwarf-4", "-gz=zlib", "-no-pie"])
}

#[test]
fn on_the_volume_of_a_short_process() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let source = format!("{}/lines.c", cairn_tests::workload::SOURCES);
    let script = format!(
        "mkdir mounted build volume; cd build
        gcc -O2 -g -o shared {source}; cp shared other; dwz -m common shared other
        objcopy --only-keep-debug shared shared.debug; strip shared
        objcopy --add-gnu-debuglink=shared.debug shared
        gcc -O2 -g -gsplit-dwarf -o split {source}
        mv * ../volume"
    );
    sandbox.run(&["sh", "-ec", &script])?;
    let time = lengthened(200, 5);
    let script = format!(
        r#"for program in shared split shared split; do
        unshare --mount sh -ec "mount --bind volume mounted; exec mounted/$program {time}"; done"#
    );
    let profile = sandbox.record(&["sh", "-ec", &script])?.profile;
    ["shared", "split"].into_iter().try_for_each(|program| {
        profile.of_process(program).ensure_share("with inlined calls", 80, |sample| {
            sample.folded().contains("main;caller;enclosing;middle")
        })
    })
}

#[test]
fn record_follows_debuginfod_urls_and_the_daemon_does_not() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let route = format!("/buildid/{}/debuginfo", split_red(&sandbox)?);
    let debug_file = fs::read(sandbox.path("red.debug"))?;
    fs::remove_file(sandbox.path("red.debug"))?;
    let requests = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&requests);
    let server = Server::start(move |request| {
        counter.fetch_add(1, Ordering::Relaxed);
        let (mut status, mut body) = (404, Vec::new());
        if request.path == route {
            // Longer than the recording, and than the daemon would wait. An emulated machine can take
            // that long to ask.
            std::thread::sleep(std::time::Duration::from_secs(if rates_hold() { 3 } else { 0 }));
            (status, body) = (200, debug_file.clone());
        }
        Response::Answer { status, content_type: "application/octet-stream", body }
    })?;
    let (urls, cache) = (format!("{0}/elsewhere {0}/", server.url), sandbox.path("cache"));

    let mut command = Daemon::command(&sandbox, "{}")?;
    command.env("DEBUGINFOD_URLS", &urls).env("XDG_CACHE_HOME", &cache);
    let daemon = Daemon::from_command(&sandbox, command)?;
    let workload = sandbox.spawn(&["./red", "spin", "999000"])?;
    ensure!(daemon.profile(1)?.of_process("red").count() > 0);
    daemon.stop()?;
    drop(workload);
    ensure!(requests.load(Ordering::Relaxed) == 0);

    let script = format!(
        "DEBUGINFOD_URLS='{urls}' XDG_CACHE_HOME={cache} {} record -F 499 -o red.pb.gz -- ./red spin 300",
        cairn_tests::record::cairn()?
    );
    sandbox.run(&["sh", "-ec", &script])?;
    Profile::read(&sandbox.path("red.pb.gz"))?.ensure_runs("red")
}
