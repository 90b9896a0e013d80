//! Generated code, named from perf maps and jitdumps.

use anyhow::{Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{eventually, frequency, high_frequency, lengthened, rates_hold};
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::receiver::Receiver;
use cairn_tests::record::{Recording, cairn};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{FRAME_POINTERS, Workload};

const NODE: &str = "function hotLoop() {
    let sum = 0;
    for (let n = 0; n < 3e6; n++) sum = (sum * 31 + n) % 1000003;
    return sum;
}
process.title = 'busy';
for (const end = Date.now() + 2000; Date.now() < end; ) hotLoop();
process.title = 'done';";

const JAVA: &str = r#"public class Hot {
    static long spin(long sum) {
        for (int n = 0; n < 100000; n++) sum = (sum * 31 + n) % 1000003;
        return sum;
    }
    public static void main(String[] words) throws Exception {
        long sum = 0;
        java.nio.file.Files.writeString(java.nio.file.Path.of("/proc/self/comm"), "busy");
        for (long end = System.nanoTime() + 2000000000L; System.nanoTime() < end; ) sum = spin(sum);
        java.nio.file.Files.writeString(java.nio.file.Path.of("/proc/self/comm"), "done" + sum);
    }
}"#;

/// Runs a script in PID and mount namespaces of its own, where `/tmp` is empty and `$0` is the
/// test's JIT. The last command has the PID 1.
fn contained(script: &str) -> Result<Vec<String>> {
    // Under emulation, Cairn may take a second to find the file.
    let slowdown = format!("-DSLOWDOWN={}", lengthened(1, 5));
    let jit = Workload::new("jit.c").flags(FRAME_POINTERS).flags(&[&slowdown]).build()?;
    // The checkout may be under /tmp.
    let script =
        format!("exec 9<{jit}; mount -t tmpfs none /tmp; cat <&9 >$0; chmod +x $0; {script}");
    let words = [
        "unshare",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-ec",
        &script,
        "/tmp/jit",
    ];
    Ok(words.map(String::from).into())
}

fn record(script: &str) -> Result<Recording> {
    Sandbox::new()?.record(&contained(script)?)
}

/// Where Cairn reads a VM, that wins over its files.
const FILES_ONLY: &str = "runtimes: {java: false, node: false}";

fn record_by_files(sandbox: &Sandbox, command: &[impl AsRef<str>]) -> Result<Recording> {
    let (config, frequency) = (sandbox.write("files.yaml", FILES_ONLY)?, frequency().to_string());
    let mut arguments = vec!["--config", &config, "-F", &frequency, "--"];
    arguments.extend(command.iter().map(AsRef::as_ref));
    sandbox.start_recorder(&arguments)?.finish()
}

fn is_under_its_caller(sample: &Sample) -> bool {
    let runs = |colour| sample.has_chain(&[&format!("call_{colour}"), &format!("made_{colour}")]);
    runs("red") || runs("green")
}

fn ensure_named(profile: &Profile, percent: u64) -> Result<()> {
    let own = profile.only(|sample| sample.has("call_red") || sample.has("call_green"));
    let is_wrong = |sample: &Sample| {
        (sample.has("made_red") || sample.has("made_green")) && !is_under_its_caller(sample)
    };
    ensure!(own.count_of(is_wrong) == 0, "{}", own.only(is_wrong));
    own.ensure_share("right", percent, |it| is_under_its_caller(it) && it.root() == "_start")
}

#[test]
fn a_jitdump_names_a_reused_address_by_time() -> Result<()> {
    ensure_named(&record("exec $0 dump 3 1000")?.profile, 90)
}

#[test]
fn code_in_a_memfd_that_is_mapped_twice_is_named_and_not_parsed_in_a_loop() -> Result<()> {
    let Recording { profile, metrics, .. } = record("exec $0 dump 2 700 twice")?;
    ensure!(metrics.count("cairn_file_failures_total")? < 3);
    ensure_named(&profile, 90)
}

#[test]
fn the_daemon_leaves_unnamed_what_a_perf_map_cannot_date() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    sandbox.run(&Vec::from_iter(contained("exec $0 map 3 1000")?.iter().map(String::as_str)))?;
    daemon.stop()?;
    ensure_named(&receiver.profile()?, 60)
}

#[test]
fn a_name_ends_with_its_mapping_and_with_its_program() -> Result<()> {
    for (format, how) in
        [("map", "unmapped"), ("dump", "unmapped"), ("map", "replaced"), ("map", "exec")]
    {
        let profile = record(&format!("exec $0 {format} 2 700 {how}"))?.profile;
        ensure_named(&profile.only(|it| it.has("call_red")), 90)?;
        let later = profile.only(|it| it.has("call_green"));
        ensure!(
            later.count() > 0 && later.count_of(|it| it.has("made_red")) == 0,
            "{format} {how}: {later}"
        );
    }
    Ok(())
}

#[test]
fn new_code_in_a_new_mapping_at_the_old_address_has_its_own_name() -> Result<()> {
    ensure_named(&record("exec $0 map 3 1000 remapped")?.profile, 75)
}

/// The kernel's clock for files falls behind while a hypervisor holds up one of the CPUs.
#[test]
fn it_has_its_own_name_too_if_the_files_time_is_from_before_the_unmapping() -> Result<()> {
    ensure_named(&record("exec $0 map 3 1000 lagging")?.profile, 75)
}

#[test]
fn a_map_in_a_directory_that_another_container_has_names_nothing() -> Result<()> {
    let script = "unshare --pid --fork sh -c 'echo 70000000 100 made_green >/tmp/perf-1.map; exec sleep 99' &
        until [ -s /tmp/perf-1.map ]; do sleep 0.01; done
        unshare --pid --fork sh -c 'sleep 0.05; echo 70000000 100 made_green >>/tmp/perf-1.map; exec /tmp/jit none 1 2400'";
    let (words, least) = (contained(script)?, if rates_hold() { 20_000 } else { 0 });
    let Recording { profile, metrics, stderr, .. } =
        Sandbox::new()?.record_at(high_frequency(), &words)?;
    ensure!(
        profile.count_of(|it| it.has("call_red")) > least
            && profile.count_of(|it| it.has("made_green")) == 0
    );
    ensure!(metrics.count(r#"cairn_jit_file_failures_total{reason="shared_directory"}"#)? == 1);
    ensure!(stderr.contains("another container can write"), "{stderr}");
    Ok(())
}

#[test]
fn names_that_found_no_room_come_back_when_there_is_room() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let daemon =
        Daemon::configured(&sandbox, "interval: 500ms\nfrequency: 997\nlimits: {jit_names: 1MiB}")?;
    // Each has 0.53 MiB of names, after the one that counts.
    let start = || {
        let ballast = "until [ -s /tmp/perf-1.map ]; do sleep 0.01; done; seq -f '%.0f0 10 ballast' 2100 >>/tmp/perf-1.map";
        let words = contained(&format!("({ballast}) & exec $0 map 1 999000"))?;
        sandbox.spawn(&Vec::from_iter(words.iter().map(String::as_str)))
    };
    let is_named = |it: &Sample| it.has("made_red");
    let first = start()?;
    eventually(|| ensure_named(&daemon.profile(1)?, 90))?;
    let _second = start()?;
    eventually(|| {
        daemon
            .profile(1)?
            .only(|it| it.has("call_red"))
            .ensure_share("full", 40, |it| !is_named(it))
    })?;
    drop(first);
    eventually(|| ensure_named(&daemon.profile(1)?, 90))
}

#[test]
fn what_v8_has_put_in_the_place_of_a_collected_function_does_not_get_its_name() -> Result<()> {
    let source = "function churn() {
        for (let n = 0; n < 400; n++) {
            const f = eval(`(function gone${n}(k) { let x = ${n}; while (k--) x = (x * 7 + k) | 0; return x; })`);
            for (let call = 0; call < 300; call++) f(300);
        }
    }
    churn();
    for (let round = 0; round < 12; round++) gc();
    process.title = 'busy';
    const text = 'ab cd ef '.repeat(9000);
    for (let n = 0, end = Date.now() + 1500; Date.now() < end; n++) {
        const pattern = new RegExp(`([a-f]+) ([a-f]+) x${n}`);
        for (let call = 0; call < 5; call++) pattern.test(text);
    }";
    let script = format!(
        "cd /tmp; cat >a.js <<'END'\n{source}\nEND\nexec node --expose-gc --perf-basic-prof-only-functions a.js"
    );
    for recording in [record(&script)?, record_by_files(&Sandbox::new()?, &contained(&script)?)?] {
        let profile = recording.profile.of_process("busy");
        let dead =
            profile.only(|it| it.frames.iter().any(|frame| frame.function.starts_with("gone")));
        ensure!(profile.count() > 0 && dead.count() == 0, "{dead}");
    }
    Ok(())
}

#[test]
fn a_map_that_cannot_be_trusted_costs_a_counter_and_nothing_else() -> Result<()> {
    let lie = "echo 70000000 100 made_green >";
    for (reason, make) in [
        ("too_large", format!("{lie}$map; truncate -s 1G $map")),
        ("not_regular", "mkfifo $map".to_owned()),
        ("not_regular", format!("{lie}/tmp/other; ln -s other $map")),
        ("wrong_owner", format!("{lie}$map; chown 1234 $map")),
        ("wrong_owner", format!("{lie}$map; chmod 666 $map")),
        ("stale", format!("{lie}$map; touch -d '1 minute ago' $map")),
    ] {
        let Recording { profile, metrics, .. } =
            record(&format!("map=/tmp/perf-1.map; {make}; exec $0 none 1 400"))?;
        let failures =
            metrics.count(&format!("cairn_jit_file_failures_total{{reason=\"{reason}\"}}"))?;
        ensure!(failures == 1 && metrics.accounts()?.dropped == 0, "{make}: {failures} failures");
        let is_unknown = |it: &Sample| it.has_chain(&["main", "call_red", "[unknown]"]);
        profile.only(|it| it.has("call_red")).ensure_share(reason, 95, is_unknown)?;
    }
    Ok(())
}

#[test]
fn a_map_that_keeps_growing_is_followed_up_to_the_limit() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = "interval: 1s\nfrequency: 997\nlimits: {jit_names: 1MiB}";
    let daemon = Daemon::configured(&sandbox, config)?;
    let grow = "read -r line; seq -f '%.0f0 10 ballast' 50000 >>/tmp/perf-1.map";
    let script = format!("exec 8<&0; ({grow}) <&8 & exec $0 map 1 999000");
    let mut jit = sandbox.spawn(&Vec::from_iter(contained(&script)?.iter().map(String::as_str)))?;
    eventually(|| ensure_named(&daemon.profile(1)?, 90))?;
    jit.send("\n")?;
    eventually(|| {
        ensure!(daemon.process.stderr()?.contains("raise limits.jit_names"), "it is not logged");
        let failures = r#"cairn_jit_file_failures_total{reason="no_room"}"#;
        ensure!(daemon.metrics()?.count(failures)? == 1, "it is still read");
        Ok(())
    })?;
    let is_unknown = |it: &Sample| it.has_chain(&["main", "call_red", "[unknown]"]);
    daemon.profile(1)?.only(|it| it.has("call_red")).ensure_share("unnamed", 95, is_unknown)
}

#[test]
fn node_is_named_with_each_flag() -> Result<()> {
    for flag in ["--perf-basic-prof", "--perf-basic-prof-only-functions", "--perf-prof"] {
        let script = format!("cd /tmp; cat >a.js <<'END'\n{NODE}\nEND\nexec node {flag} a.js");
        let profile = record_by_files(&Sandbox::new()?, &contained(&script)?)?.profile;
        profile.of_process("busy").ensure_share(flag, 90, |sample| {
            let hot = sample.frames.iter().find(|frame| frame.function == "hotLoop");
            hot.is_some_and(|it| (&*it.source, it.line) == ("/tmp/a.js", 1))
                && sample.root() == "_start"
        })?;
    }
    Ok(())
}

/// An exit wakes Cairn, which then checks functions in memory that has just been unmapped.
#[test]
fn nodes_last_samples_are_named_from_an_incomplete_map_whenever_it_ends() -> Result<()> {
    let run = |time| {
        format!("node --perf-basic-prof-only-functions -e \"{}\" &", NODE.replace("2000", time))
    };
    let script = format!("cd /tmp\n{}\nwait", ["1800", "2050", "2300", "2550"].map(run).join("\n"));
    let profile = record_by_files(&Sandbox::new()?, &contained(&script)?)?.profile;
    let main_threads = profile.of_process("busy").only(|sample| !sample.has("start_thread"));
    main_threads.ensure_share("named", 96, |sample| sample.has("hotLoop"))
}

#[test]
fn java_is_named_from_the_map_that_it_writes_at_its_exit() -> Result<()> {
    let flags = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
    let script = format!(
        "cd /tmp; cat >Hot.java <<'END'\n{JAVA}\nEND\njavac Hot.java; exec java {flags} Hot"
    );
    let profile = record_by_files(&Sandbox::new()?, &contained(&script)?)?.profile;
    profile.of_process("busy").ensure_share("in Hot", 90, is_in_hot)
}

fn is_in_hot(sample: &Sample) -> bool {
    sample.frames.iter().any(|frame| frame.function.contains(" Hot."))
        && sample.passes(&["start_thread", "JavaMain"])
}

/// Runs `Hot` for a few seconds beside a daemon that may attach. Returns its output too.
fn java_beside_the_daemon(flags: &str) -> Result<(Profile, u64, String)> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let config = format!(
        "interval: 1s\nfrequency: 997\nruntimes: {{java: false, java_attach: true}}\npyroscope: [{{url: '{}'}}]",
        receiver.url()
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    let source = JAVA.replace("+ sum);", "+ sum); Thread.sleep(2500);");
    let source = source.replace("2000000000L", "5000000000L");
    let script = format!(
        "cd /tmp; cat >Hot.java <<'END'\n{source}\nEND\njavac -J-XX:+DisableAttachMechanism Hot.java
        setpriv --reuid=1234 --regid=1234 --clear-groups java -XX:+PreserveFramePointer {flags} Hot
        ls -A | grep attach_pid || true"
    );
    let output = sandbox.run(&Vec::from_iter(contained(&script)?.iter().map(String::as_str)))?;
    let refusals = daemon.metrics()?.count("cairn_jit_file_failures_total{reason=\"attach\"}")?;
    daemon.stop()?;
    let main_thread = receiver.service("java")?.only(|sample| sample.has("JavaMain"));
    Ok((main_thread, refusals, output))
}

#[test]
fn java_is_asked_for_its_map_while_it_runs() -> Result<()> {
    let (profile, _, output) = java_beside_the_daemon("")?;
    ensure!(output.is_empty(), "it was disturbed: {output}");
    profile.ensure_share("in Hot", 90, is_in_hot)
}

#[test]
fn java_that_forbids_it_is_left_alone() -> Result<()> {
    let (profile, refusals, output) = java_beside_the_daemon("-XX:+DisableAttachMechanism")?;
    ensure!(output.is_empty() && refusals > 0, "{refusals} refusals, and it said: {output}");
    ensure!(profile.count() > 0 && profile.count_of(is_in_hot) == 0);
    Ok(())
}

#[test]
fn node_without_its_flag_is_pointed_out_in_a_summary_and_on_the_page() -> Result<()> {
    const REMEDY: &str = "start it with --perf-basic-prof.";
    let sandbox = Sandbox::new()?;
    let daemon =
        Daemon::configured(&sandbox, &format!("interval: 1s\nfrequency: 997\n{FILES_ONLY}"))?;
    let summary = sandbox.record(&["node", "-e", NODE])?.stderr;
    ensure!(!summary.contains(REMEDY), "{summary}");
    let summary = record_by_files(&sandbox, &["node", "-e", NODE])?.stderr;
    ensure!(summary.contains(REMEDY), "{summary}");
    eventually(|| {
        let view = daemon.text("/page/view.json")?;
        ensure!(view.contains(REMEDY), "no hint");
        Ok(())
    })
}

#[test]
fn check_says_which_process_lacks_its_flag() -> Result<()> {
    let (sandbox, wait) = (Sandbox::new()?, "console.log('paused'); setTimeout(() => 0, 1e6)");
    let mut bare = sandbox.spawn(&["node", "-e", wait])?;
    bare.await_pause()?;
    for (config, is_listed) in [(FILES_ONLY, true), ("{}", false)] {
        let mut check = sandbox.spawn(&[
            &cairn()?,
            "check",
            "--config",
            &sandbox.write("check.yaml", config)?,
        ])?;
        check.wait()?;
        let report = check.stdout()?;
        ensure!(
            report.contains(&format!("process {} runs Node.js", bare.pid())) == is_listed,
            "{report}"
        );
    }
    Ok(())
}
