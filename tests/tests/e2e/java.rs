//! HotSpot's frames, from JVMs that have no flags for a profiler.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cairn_tests::pace::{frequency, high_frequency, rates_hold, step_time};
use cairn_tests::process::{Process, reported};
use cairn_tests::profile::{Frame, Profile, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions::{self, with_each, with_some};
use cairn_tests::workload::Workload;

use crate::vms::{Place, ensure_equal};

const JAVA: &str = "java";
pub const OTHERS: &str = "CAIRN_TEST_JAVAS";

/// With each, whether it inlines.
const TIERS: [(&str, bool); 3] =
    [("-Xint", false), ("-XX:TieredStopAtLevel=1", true), ("-XX:-TieredCompilation", true)];

fn classes() -> Result<String> {
    Workload::new("Spinner.java").build()
}

pub fn spinner(java: &[&str], step: &[&str]) -> Result<Vec<String>> {
    let classes = classes()?;
    let words = [java, &["-cp", &classes, "Spinner"], step].concat();
    Ok(words.into_iter().map(String::from).collect())
}

/// Leaves out the JVM's start and end, at which the program gives the process other names.
fn record(java: &[&str], step: &[&str]) -> Result<Profile> {
    let recording = Sandbox::new()?.record(&spinner(java, step)?)?;
    ensure!(recording.metrics.accounts()?.dropped == 0);
    Ok(recording.profile.of_process("busy"))
}

/// Those in the JVM's own threads are not.
pub fn is_in_java(sample: &Sample) -> bool {
    !sample.reaches_its_threads_start() || sample.frames.iter().any(is_method)
}

pub fn is_method(frame: &Frame) -> bool {
    frame.source.ends_with(".java") || frame.function.contains("$$Lambda.")
}

fn native_methods() -> Result<String> {
    let time = format!("-DMILLISECONDS={}", step_time(300));
    Workload::new("spinner_jni.c").flags(&["-shared", "-fPIC", &time]).build()
}

/// The main thread's, from lines such as `at app.Shop.sell(app@1.0/Shop.java:12)`.
fn parse_jstack(dump: &str) -> Vec<Place> {
    let thread = dump.lines().skip_while(|line| !line.starts_with("\"main\""));
    let place = |line: &str| {
        let (method, source) = line.strip_prefix("\tat ")?.strip_suffix(')')?.split_once('(')?;
        let (file, line) = source.rsplit('/').next()?.split_once(':').unwrap_or_default();
        let function = match method.split_once("$$Lambda") {
            Some((class, rest)) => format!("{class}$$Lambda.{}", rest.rsplit('.').next()?),
            // jstack garbles this name in some locales, and in Java 8 where it decodes it in two pieces.
            None if method.starts_with("Spinner.gr") => "Spinner.größe".to_owned(),
            None => method.to_owned(),
        };
        Some(Place { function, source: file.to_owned(), line: line.parse().unwrap_or(0) })
    };
    thread.take_while(|line| !line.is_empty()).filter_map(place).collect()
}

/// Returns once the JVM spins at the end of a chain of calls.
fn start_chain(sandbox: &Sandbox, java: &[&str], depth: usize) -> Result<Process> {
    let words = spinner(java, &["chain", "0", &depth.to_string()])?;
    let mut jvm = sandbox.spawn(&Vec::from_iter(words.iter().map(String::as_str)))?;
    jvm.await_pause()?;
    Ok(jvm)
}

fn record_running(sandbox: &Sandbox, jvm: &Process, milliseconds: u32) -> Result<Profile> {
    let (frequency, time) = (frequency().to_string(), format!("{}ms", step_time(milliseconds)));
    let arguments = ["-F", &frequency, "-d", &time, "-p", jvm.pid()];
    Ok(sandbox.start_recorder(&arguments)?.finish()?.profile)
}

/// The JVM starts before Cairn does.
fn ensure_as_jstack(java: &str, (tier, inlines): (&str, bool), depth: usize) -> Result<()> {
    let sandbox = Sandbox::new()?;
    // A leaf that is inlined has no frame in Cairn's stacks, and none but the leaf has a loop.
    let flags = [java, tier, "-Xbatch", "-XX:CompileCommand=dontinline,Spinner::spin"];
    let jvm = start_chain(&sandbox, &flags, depth)?;
    let profile = record_running(&sandbox, &jvm, 1000)?;
    let jstack = Path::new(java).with_file_name("jstack").display().to_string();
    let expected = parse_jstack(&sandbox.run(&[&jstack, jvm.pid()])?);
    ensure!(expected.len() == depth + 8, "{expected:?}");

    // The first samples come before Cairn has read the VM.
    let profile = profile.only(|it| it.frames.iter().any(is_method));
    let is_inlined = |sample: &Sample| sample.frames.iter().any(|it| is_method(it) && it.inlined);
    ensure!((profile.count_of(is_inlined) > 0) == inlines, "{tier}:\n{profile}");
    ensure_equal(tier, &profile, is_method, &expected)
}

#[test]
fn stacks_are_those_of_jstack_under_each_compiler() -> Result<()> {
    with_each(JAVA, OTHERS, |java| {
        TIERS.into_iter().try_for_each(|tier| ensure_as_jstack(java, tier, 500))
    })
}

/// Common names, such as `main`, lie in the JDK's archive of classes, which is a mapped file.
#[test]
fn stacks_stay_whole_when_the_kernel_takes_idle_pages_back() -> Result<()> {
    with_some(JAVA, OTHERS, |java| {
        let sandbox = Sandbox::new()?;
        // No compiler is then left running, which would touch the pages again.
        let jvm = start_chain(&sandbox, &[java, "-XX:-TieredCompilation", "-Xbatch"], 5)?;
        thread::sleep(Duration::from_millis(step_time(300).into()));
        jvm.page_out_files()?;
        let profile = record_running(&sandbox, &jvm, 1000)?.only(|it| it.has("Spinner.spin"));
        profile.ensure_share("whole", 80, |it| {
            it.reaches_its_threads_start() && it.has("Spinner.main")
        })
    })
}

#[test]
fn java_and_c_call_each_other_in_their_true_order() -> Result<()> {
    // Until the C code's rules are loaded, it stops the scout. On a busy machine that takes 150 ms.
    let (library, time) = (native_methods()?, step_time(2000).to_string());
    with_some(JAVA, OTHERS, |java| {
        let profile = record(&[java], &["jni", &time, &library])?.only(is_in_java);
        let to_c = ["Spinner.main", "Spinner.throughC", "Java_Spinner_throughC"];
        let in_c = |it: &Sample| it.has_chain(&[&to_c[..], &["spin_in_c"]].concat());
        let back = |it: &Sample| {
            it.has_chain(&to_c) && it.passes(&[to_c[2], "Spinner.small", "Spinner.spin"])
        };
        ensure!(profile.count_of(in_c) > 0 && profile.count_of(back) > 0, "{profile}");
        profile.ensure_share("either", 90, |it| {
            it.reaches_its_threads_start() && (in_c(it) || back(it))
        })
    })
}

#[test]
fn stubs_and_intrinsics_have_their_callers() -> Result<()> {
    with_each(JAVA, OTHERS, |java| {
        let profile = record(&[java], &["intrinsics", &step_time(2000).to_string()])?;
        let profile = profile.only(is_in_java);
        ensure!(profile.frames().any(|it| it.function.starts_with("Stub")), "{profile}");
        profile.ensure_share("whole", 93, |it| {
            it.reaches_its_threads_start() && it.passes(&["Spinner.main", "Spinner.intrinsics"])
        })
    })
}

#[test]
fn a_virtual_thread_shows_its_mounted_frames() -> Result<()> {
    for java in versions::others(OTHERS).iter().rev().take(2) {
        let profile = record(&[java], &["virtual", "800"])?.only(is_in_java);
        profile.ensure_share(java, 90, |it| {
            let is_sound =
                it.reaches_its_threads_start() || it.root() == "[truncated: virtual_thread]";
            it.has("Spinner.mounted") && is_sound
        })?;
    }
    Ok(())
}

#[test]
fn unloaded_classes_and_swept_code_lend_no_names() -> Result<()> {
    with_some(JAVA, OTHERS, |java| {
        let is_long = java == JAVA && rates_hold();
        let time = if is_long { 10_000 } else { step_time(1500) }.to_string();
        let words = spinner(&[java, "-XX:ReservedCodeCacheSize=3m"], &["unload", &time])?;
        let recording = Sandbox::new()?.record_at(high_frequency(), &words)?;
        let unloaded = reported(&recording.stdout, "unloaded")?;
        ensure!(!rates_hold() || unloaded > 20, "{unloaded} classes were unloaded");
        ensure!(!is_long || recording.profile.count() > 50_000, "{}", recording.profile.count());
        recording.profile.ensure_callers_match("Spinner.call", "Spinner$Gen")
    })
}

#[test]
fn a_jvm_that_lives_for_two_seconds_in_a_container_is_named() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let classes = classes()?;
    // The checkout may be where only root can look.
    let script = format!(
        "cd {classes}; mount -t tmpfs none /mnt; cp * /mnt
        exec setpriv --reuid=1234 --regid=1234 --clear-groups java -cp /mnt Spinner intrinsics {}",
        step_time(1800)
    );
    let words = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", &script];
    let profile = sandbox.record(&words)?.profile;
    let is_named = |it: &Sample| it.has("Spinner.main") && !it.has("[unknown]");
    profile.ensure_share("named", 60, is_named)?;
    profile.ensure_share("whole", 90, Sample::reaches_its_threads_start)?;
    let is_compiler =
        |it: &Sample| it.frames.iter().any(|it| it.function.starts_with("CompileBroker::"));
    ensure!(profile.count_of(is_compiler) > 0, "{profile}");
    Ok(())
}

#[test]
fn time_off_the_cpu_has_java_frames() -> Result<()> {
    let words = spinner(&[JAVA], &["doze", &step_time(800).to_string()])?;
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let profile = Sandbox::new()?.record_event("off-cpu", &words)?.profile.of_process("busy");
    profile.only(is_in_java).ensure_share("asleep", 80, |it| {
        it.passes(&["Spinner.main", "Spinner.doze", "java.lang.Thread.sleep", "schedule"])
    })
}

#[test]
fn no_frame_appears_twice_beside_a_perf_map() -> Result<()> {
    let flags = [
        JAVA,
        "-XX:+PreserveFramePointer",
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:+DumpPerfMapAtExit",
    ];
    let words = format!("{} -cp . Spinner intrinsics {}", flags.join(" "), step_time(2000));
    let script = format!(
        "cd {}; mount -t tmpfs none /tmp; cp *.class /tmp; cd /tmp; exec {words}",
        classes()?
    );
    let profile = Sandbox::new()?.record(&["unshare", "--mount", "sh", "-ec", &script])?.profile;
    profile.of_process("busy").only(is_in_java).ensure_share("once", 93, |sample| {
        sample.frames.iter().filter(|it| it.function.contains("Spinner.intrinsics")).count() == 1
    })
}

#[test]
fn a_stack_that_the_program_scrambles_is_cut_and_counted() -> Result<()> {
    let flags = [JAVA, "-XX:+UnlockDiagnosticVMOptions", "-XX:GuaranteedSafepointInterval=0"];
    let words = spinner(&flags, &["scramble", "1000", &native_methods()?])?;
    let recording = Sandbox::new()?.record(&words)?;
    let accounts = recording.metrics.accounts()?;
    ensure!(accounts.dropped == 0 && accounts.exported == recording.profile.count());
    let cut = recording.metrics.count(r#"cairn_truncated_samples_total{reason="vm_frame"}"#)?;
    ensure!(cut > 0, "{}", recording.profile);
    // No other method has been on this stack.
    let is_stranger = |it: &Frame| is_method(it) && !it.function.starts_with("Spinner.");
    let scrambled = recording.profile.only(|it| it.has("Java_Spinner_scrambleOwnStack"));
    let stranger = scrambled.frames().find(|it| is_stranger(it));
    stranger.is_none().then_some(()).with_context(|| format!("{stranger:?}"))
}
