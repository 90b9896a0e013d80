//! CPython's own frames.

use std::fs;

use anyhow::{Context, Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{eventually, frequency, step_time};
use cairn_tests::profile::{Frame, Profile, Sample};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions;
use cairn_tests::workload::{SOURCES, Workload};
use rustix::process::Signal;

/// It is stripped, and not position-independent.
const DEBIAN: &str = "/usr/bin/python3";
const LOOP: &str = "_PyEval_EvalFrameDefault";

fn others() -> Vec<String> {
    versions::others("CAIRN_TEST_PYTHONS")
}

fn oldest_debians_and_newest() -> Vec<String> {
    let others = others();
    [others.first(), Some(&DEBIAN.to_owned()), others.last()]
        .into_iter()
        .flatten()
        .cloned()
        .collect()
}

fn script() -> String {
    format!("{SOURCES}/script.py")
}

/// Leaves out the interpreter's start and end, at which the script gives the process other names.
fn record(python: &[&str], step: &[&str]) -> Result<Profile> {
    let recording = Sandbox::new()?.record(&[python, &[&script()], step].concat())?;
    ensure!(recording.metrics.accounts()?.dropped == 0);
    Ok(recording.profile.of_process("busy"))
}

/// The script's own functions, root first.
fn chain(sample: &Sample) -> Vec<&str> {
    let own = sample.frames.iter().rev().filter(|frame| frame.source.ends_with("/script.py"));
    own.map(|frame| frame.function.as_str()).collect()
}

fn ensure_chain(python: &[&str], has_qualified_names: bool) -> Result<()> {
    let profile = record(python, &["chain", "1"])?;
    let class = if has_qualified_names { "Ordered." } else { "" };
    let (new, key) = (format!("{class}__init__"), format!("{class}größe"));
    let expected = ["<module>", "chain", "outer", "inner", "produce", &new, &key, "spin"];
    let is_whole = |it: &Sample| chain(it) == expected && it.root() == "_start" && !it.has(LOOP);
    profile.ensure_share(python[0], 95, is_whole)?;

    // Each frame is on the line that makes its call.
    let source = fs::read_to_string(script())?;
    let calls =
        ["globals()", "asyncio.run(", "await inner(", "list(", "yield Ord", "sorted(", " spin("];
    profile.only(is_whole).ensure_share("lines", 99, |sample| {
        let own = sample.frames.iter().rev().filter(|frame| frame.source == script());
        let lines = own.map(|frame| source.lines().nth((frame.line as usize).wrapping_sub(1)));
        lines.zip(calls).all(|(line, call)| line.is_some_and(|line| line.contains(call)))
    })
}

#[test]
fn debians_python_has_its_whole_call_chain() -> Result<()> {
    ensure_chain(&[DEBIAN], true)
}

#[test]
fn so_has_every_other_version() -> Result<()> {
    others().iter().try_for_each(|python| {
        ensure_chain(&[python], !python.contains("-3.9/") && !python.contains("-3.10/"))
    })
}

#[test]
fn so_has_an_interpreter_in_a_library() -> Result<()> {
    let ask = "import sysconfig; print(sysconfig.get_config_var('INSTSONAME'))";
    let library = Sandbox::new()?.run(&[DEBIAN, "-c", ask])?;
    ensure_chain(&[&Workload::new("embed.c").build()?, library.trim()], true)
}

#[test]
fn native_code_shows_under_its_python_caller_with_or_without_the_gil() -> Result<()> {
    for python in oldest_debians_and_newest() {
        let profile = record(&[&python], &["threads", "1"])?;
        let in_zlib = profile.only(|sample| sample.has("deflate"));
        in_zlib.ensure_share("zlib", 99, |sample| {
            let root = sample.frames.last().map(|frame| frame.file_name());
            root == Some("libc.so.6") && sample.passes(&["squeeze", "deflate"])
        })?;
        ensure!(in_zlib.count_of(|sample| sample.has("spin") || sample.has("threads")) == 0);
        profile.ensure_share("either", 95, |it| matches!(chain(it)[..], ["spin"] | ["squeeze"]))?;
    }
    Ok(())
}

#[test]
fn forked_workers_are_named_from_their_first_sample() -> Result<()> {
    let profile = record(&[DEBIAN], &["workers", "0.4"])?;
    let parent =
        profile.samples.iter().find(|sample| chain(sample) == ["<module>", "workers", "spin"]);
    let parent = parent.context("no sample of the parent")?.label("pid");
    let workers = profile.only(|sample| sample.label("pid") != parent);
    workers.ensure_share("workers", 98, |sample| sample.has("workers"))
}

#[test]
fn a_freed_function_does_not_lend_its_name() -> Result<()> {
    for python in oldest_debians_and_newest() {
        let profile = record(&[&python], &["churn", "1.2"])?;
        let runs = |sample: &Sample, caller: &str, colour: &str| {
            let is_made = |frame: &&Frame| frame.function == format!("made_{colour}");
            let made = sample.frames.iter().find(is_made);
            sample.has(&format!("call_{caller}"))
                && made.is_some_and(|it| it.source == format!("{colour}.py"))
        };
        let is_right = |sample: &Sample| runs(sample, "red", "red") || runs(sample, "tan", "tan");
        let wrong = profile.only(|it| (it.has("made_red") || it.has("made_tan")) && !is_right(it));
        ensure!(wrong.count() == 0, "{wrong}");
        profile.ensure_share("right", 90, is_right)?;
    }
    Ok(())
}

#[test]
fn a_subinterpreter_does_not_pass_for_its_host() -> Result<()> {
    let script = r#"
import time
try: import _xxsubinterpreters as interpreters
except ImportError: import _interpreters as interpreters
inner = "import time\ndef inner(end):\n while time.thread_time() < end: sum(range(2000))\ninner(time.thread_time() + 0.5)"
def host():
    other = interpreters.create()
    open("/proc/self/comm", "w").write("busy")
    interpreters.run_string(other, inner)
    open("/proc/self/comm", "w").write("done")
time.sleep(0.3)
host()"#;
    let profile = Sandbox::new()?.record(&[DEBIAN, "-c", script])?.profile.of_process("busy");
    profile.ensure_share("both or neither", 95, |it| it.has("inner") == it.has("host"))
}

#[test]
fn a_deep_recursion_is_whole_or_says_that_it_was_cut() -> Result<()> {
    let depth = |sample: &Sample| chain(sample).iter().filter(|&&name| name == "descend").count();
    let profile = record(&[DEBIAN], &["deep", "0.5", "950"])?;
    profile
        .ensure_share("whole", 90, |sample| depth(sample) == 951 && sample.root() == "_start")?;
    let profile = record(&[DEBIAN], &["deep", "0.5", "1500"])?;
    profile.ensure_share("cut", 90, |sample| {
        sample.has("spin") && sample.frames.len() == 1000 && sample.root() == "[truncated: depth]"
    })
}

fn old_python() -> Workload {
    Workload::new("old_python.c").flags(&[&format!("-DMILLISECONDS={}", step_time(300))])
}

#[test]
fn an_unknown_version_has_native_frames_a_counter_and_a_line_in_check() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let old = old_python().named("python3.7").flags(&["-rdynamic"]).build()?;
    let recording = sandbox.record(&[&old])?;
    recording.profile.ensure_share("native", 90, |sample| sample.has_chain(&["main", LOOP]))?;
    let fallbacks = r#"cairn_interpreter_fallbacks_total{reason="unsupported"}"#;
    ensure!(recording.metrics.count(fallbacks)? == 1);
    ensure!(
        recording.stderr.contains("\nCairn cannot read Python before 3.9"),
        "{}",
        recording.stderr
    );

    let mut process = sandbox.spawn(&[&old, "pause"])?;
    process.await_pause()?;
    let mut check = sandbox.spawn(&[&cairn()?, "check"])?;
    check.wait()?;
    let report = check.stdout()?;
    ensure!(report.contains(&format!("process {} runs Python 3.7", process.pid())), "{report}");
    Ok(())
}

#[test]
fn it_can_be_turned_off() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = sandbox.write("off.yaml", "runtimes: {python: false}")?;
    let arguments = ["--config", &config, "--", DEBIAN, &script(), "spin", "0.5"];
    let profile = sandbox.start_recorder(&arguments)?.finish()?.profile;
    ensure!(profile.count_of(|it| it.has(LOOP)) > 0 && profile.count_of(|it| it.has("spin")) == 0);
    Ok(())
}

#[test]
fn functions_of_one_name_in_two_files_stay_apart() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for module in ["north", "south"] {
        sandbox.write(
            &format!("{module}.py"),
            "def work():\n    return sum(n for n in range(3000000))\n",
        )?;
    }
    let program = "import north, south; north.work(); south.work()";
    let frequency = frequency().to_string();
    sandbox.run(&[
        &cairn()?,
        "record",
        "-F",
        &frequency,
        "-o",
        "out.folded",
        "--",
        DEBIAN,
        "-B",
        "-c",
        program,
    ])?;
    let folded = sandbox.read(&sandbox.path("out.folded"))?;
    ensure!(
        folded.contains(";work (north.py);") && folded.contains(";work (south.py);"),
        "{folded}"
    );
    Ok(())
}

#[test]
fn an_unknown_version_in_a_library_is_pointed_out_on_the_page_and_in_check() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let flags = ["-shared", "-fPIC", "-Dmain=Py_BytesMain", "-Wno-return-type"];
    let library = old_python().named("libpython3.7m.so.1.0").flags(&flags).build()?;
    let daemon = Daemon::start(&sandbox, &[])?;
    let mut host = sandbox.spawn(&[&Workload::new("embed.c").build()?, &library, "pause"])?;
    host.await_pause()?;
    ensure!(daemon.text("/page/view.json")?.contains("Cairn cannot read Python before 3.9"));
    let mut check = sandbox.spawn(&[&cairn()?, "check"])?;
    check.wait()?;
    ensure!(check.stdout()?.contains(&format!("process {} runs Python 3.7m", host.pid())));
    Ok(())
}

#[test]
fn an_interpreter_that_is_linked_in_and_exports_nothing_has_its_frames() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let source = sandbox.write("host.c", "int Py_BytesMain(int, char **); int main(int n, char **words) { return Py_BytesMain(n, words); }")?;
    let (host, archive) = (
        sandbox.path("host"),
        "import sysconfig; print(*map(sysconfig.get_config_var, ['LIBPL', 'LIBRARY']), sep='/')",
    );
    let archive = sandbox.run(&[DEBIAN, "-c", archive])?;
    sandbox.run(&[
        "cc",
        "-no-pie",
        "-o",
        &host,
        &source,
        archive.trim(),
        "-lm",
        "-lz",
        "-lexpat",
    ])?;
    let program = "def work():\n    return sum(n for n in range(20000000))\nwork()";
    let profile = sandbox.record(&[&host, "-S", "-c", program])?.profile;
    profile.ensure_share("in work", 80, |sample| sample.has_chain(&["<module>", "work"]))
}

#[test]
fn trampolines_for_perf_change_nothing_in_a_stack() -> Result<()> {
    let has_them = |python: &&String| ["3.12", "3.13", "3.14"].iter().any(|it| python.contains(it));
    for python in others().iter().filter(has_them) {
        // Its perf map goes to a folder that ends with it.
        let script = format!(
            "exec 9<{}; mount -t tmpfs none /tmp; cat <&9 >/tmp/script.py; exec {python} -Xperf /tmp/script.py chain 1",
            script()
        );
        let recording = Sandbox::new()?.record(&["unshare", "--mount", "sh", "-ec", &script])?;
        recording.profile.of_process("busy").ensure_share(python, 95, |sample| {
            let is_doubled = sample
                .frames
                .iter()
                .any(|it| it.function.starts_with("py::") || it.function == "[unknown]");
            chain(sample).starts_with(&["<module>", "chain", "outer", "inner"])
                && sample.root() == "_start"
                && !is_doubled
        })?;
    }
    Ok(())
}

#[test]
fn a_function_whose_name_cannot_be_read_is_counted() -> Result<()> {
    // A subclass of `str` keeps its characters elsewhere.
    let program = "class Name(str): pass
def work(): return sum(range(20000000))
work.__code__ = work.__code__.replace(co_name=Name('odd'), co_qualname=Name('odd'))
work()";
    let recording = Sandbox::new()?.record(&[DEBIAN, "-c", program])?;
    let unnamed = recording.profile.count_of(|it| it.has_chain(&["<module>", "[unknown]"]));
    let counted = recording.metrics.count("cairn_interpreter_unnamed_samples_total")?;
    ensure!(unnamed > 0 && counted >= unnamed, "{unnamed} samples, and {counted} counted");
    Ok(())
}

#[test]
fn an_interpreter_is_found_though_its_code_has_changed_since_each_sample() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let daemon = Daemon::configured(&sandbox, "interval: 1s\nfrequency: 99")?;
    let script = "import mmap, sys, time
code = open(sys.executable, 'rb')
while time.process_time() < 0.3: pass
mapped = mmap.mmap(code.fileno(), 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC)
print('paused', flush=True)
input()";
    daemon.process.signal(Signal::STOP)?;
    let mut python = sandbox.spawn(&[DEBIAN, "-c", script])?;
    python.await_pause()?;
    daemon.process.signal(Signal::CONT)?;
    eventually(|| {
        let found = daemon.metrics()?.count("cairn_interpreter_processes")?;
        ensure!(found == 1, "{found} interpreters");
        Ok(())
    })
}

#[test]
fn an_interpreter_whose_end_went_unheard_is_forgotten() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = "interval: 1s\nfrequency: 499\nlimits: {change_ring: 4KiB}";
    let daemon = Daemon::configured(&sandbox, config)?;
    let await_interpreters = |expected| {
        eventually(|| {
            let found = daemon.metrics()?.count("cairn_interpreter_processes")?;
            ensure!(found == expected, "{found} interpreters, and not {expected}");
            Ok(())
        })
    };
    let python = sandbox.spawn(&[DEBIAN, "-c", "while True: pass"])?;
    await_interpreters(1)?;
    daemon.process.signal(Signal::STOP)?;
    sandbox.run(&["sh", "-c", "for n in $(seq 100); do /bin/true; done"])?;
    drop(python);
    daemon.process.signal(Signal::CONT)?;
    await_interpreters(0)
}
