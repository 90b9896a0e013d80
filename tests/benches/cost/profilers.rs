//! Starts and stops each profiler, and reads its profile.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::Footprint;
use cairn_tests::pace::{patience, within};
use cairn_tests::process::Process;
use cairn_tests::profile::{Frame, Mapping, Profile, Sample, wire};
use cairn_tests::receiver::Receiver;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use prost::Message;
use rustix::process::Signal;

use crate::opentelemetry::{self, Agent};
use crate::relay::Relay;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profiler {
    Cairn,
    /// Cairn with this line in its configuration.
    CairnWith(&'static str),
    /// Cairn as it was released.
    Released,
    Perf,
    Lightswitch,
    OpenTelemetry,
}

pub enum Running {
    Daemon(Daemon, Receiver, Relay),
    OpenTelemetry(Agent),
    /// It writes one profile when it is interrupted.
    Once(Profiler, Process),
}

impl Profiler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cairn => "Cairn",
            Self::CairnWith(setting) => setting,
            Self::Released => "Cairn at 68a21c4",
            Self::Perf => "perf",
            Self::Lightswitch => "lightswitch",
            Self::OpenTelemetry => "OpenTelemetry",
        }
    }

    fn program(self) -> Result<String> {
        let named = |variable| env::var(variable).context(format!("{variable} is not set"));
        match self {
            Self::Cairn | Self::CairnWith(_) => cairn(),
            Self::Released => named("CAIRN_TEST_RELEASED"),
            Self::Perf => Ok("perf".into()),
            Self::Lightswitch => named("CAIRN_TEST_LIGHTSWITCH"),
            Self::OpenTelemetry => named(opentelemetry::VARIABLE),
        }
    }

    /// Returns once it samples the process `pid` and its children.
    pub fn start(
        self,
        sandbox: &Sandbox,
        cgroup: &Cgroup,
        frequency: u32,
        is_continuous: bool,
        pid: &str,
    ) -> Result<Running> {
        let program = self.program()?;
        let line = match self {
            Self::Cairn | Self::CairnWith(_) | Self::Released if is_continuous => {
                let receiver = Receiver::start()?;
                let relay = Relay::to(receiver.url().trim_start_matches("http://"))?;
                let mut config =
                    format!("frequency: {frequency}\npyroscope: [url: 'http://{}']", relay.address);
                if let Self::CairnWith(setting) = self {
                    config += &format!("\n{setting}");
                }
                let daemon = Daemon::metered_binary(&program, sandbox, cgroup, &config)?;
                return Ok(Running::Daemon(daemon, receiver, relay));
            }
            Self::OpenTelemetry => {
                return Agent::start(&program, sandbox, cgroup, frequency)
                    .map(Running::OpenTelemetry);
            }
            Self::Cairn | Self::CairnWith(_) | Self::Released => {
                format!("{program} record -F {frequency} -p {pid} -o profile.pb.gz")
            }
            Self::Perf => format!(
                "{program} record --quiet --no-buildid-cache -e cpu-clock -F {frequency} --call-graph dwarf -p {pid}"
            ),
            Self::Lightswitch => {
                let is_guest = fs::read_to_string("/proc/cmdline")?.contains("cairn.guest");
                ensure!(is_guest, "lightswitch profiles the whole machine, so it needs a guest");
                let mounts = "mount -t debugfs none /sys/kernel/debug
                    mount -t tracefs none /sys/kernel/tracing";
                sandbox.run(&["sh", "-ec", mounts])?;
                format!(
                    "{program} --sample-freq {frequency} --profile-format pprof --cache-dir-base ."
                )
            }
        };
        let process = sandbox.spawn(&cgroup.around(&Vec::from_iter(line.split(' '))))?;
        let has_rings = || {
            let footprint = Footprint::of(cgroup)?;
            ensure!(
                footprint.perf_rings > 0 || !footprint.links.is_empty(),
                "{}",
                process.stderr()?
            );
            Ok(())
        };
        within(patience(), has_rings)?;
        thread::sleep(Duration::from_millis(300));
        Ok(Running::Once(self, process))
    }
}

impl Running {
    /// Whatever a profile with names takes runs in the cgroup. Also returns the bytes sent or written.
    pub fn finish(self, sandbox: &Sandbox, cgroup: &Cgroup) -> Result<(Profile, u64)> {
        let (profiler, mut process) = match self {
            Self::Daemon(daemon, receiver, relay) => {
                daemon.stop()?;
                let bytes: usize = receiver.stored()?.iter().map(|it| it.charged_bytes).sum();
                let profile = receiver.profile()?;
                eprintln!("pushed {bytes} bytes, uncompressed, for {} samples", profile.count());
                return Ok((profile, relay.bytes()));
            }
            Self::OpenTelemetry(agent) => return agent.finish(sandbox),
            Self::Once(profiler, process) => (profiler, process),
        };
        process.signal(Signal::INT)?;
        process.wait()?;
        let file = sandbox.path(match profiler {
            Profiler::Lightswitch => "profile.pb",
            Profiler::Perf => "perf.data",
            _ => "profile.pb.gz",
        });
        let profile = match profiler {
            Profiler::Lightswitch => lightswitchs_profile(&fs::read(&file)?),
            Profiler::Perf => {
                let script =
                    "perf script -i perf.data --fields=pid,ip,sym,dso --no-inline --max-stack=1000";
                let script = sandbox.run(&cgroup.around(&Vec::from_iter(script.split(' '))))?;
                Ok(perfs_profile(
                    &script,
                    &sandbox.run(&["sh", "-c", "cd /proc; grep -s . */comm || :"])?,
                ))
            }
            _ => Profile::read(&file),
        };
        let profile = profile.with_context(|| process.stderr().unwrap_or_default())?;
        Ok((profile, fs::metadata(file)?.len()))
    }
}

/// `processes` has a line `PID/comm:NAME` for each.
fn perfs_profile(script: &str, processes: &str) -> Profile {
    let names: HashMap<_, _> = processes.lines().filter_map(|it| it.split_once("/comm:")).collect();
    let frame = |line: &str| {
        let (address, rest) = line.trim().split_once(' ')?;
        let (function, path) = rest.strip_suffix(')')?.rsplit_once(" (")?;
        let offset = u64::from_str_radix(address, 16).ok()?;
        let mapping = Some(Arc::new(Mapping { path: path.into(), build_id: String::new() }));
        Some(Frame { function: function.into(), offset, mapping, ..Frame::default() })
    };
    let sample = |text: &str| {
        let process = text.split_whitespace().next().and_then(|pid| names.get(pid));
        Sample {
            frames: text.lines().skip(1).filter_map(frame).collect(),
            count: 1,
            labels: process.map(|&name| ("process".into(), name.into())).into_iter().collect(),
            ..Sample::default()
        }
    };
    Profile { samples: script.split_terminator("\n\n").map(sample).collect(), ..Profile::default() }
}

/// Only its functions, since the harness holds a whole profile to rules that it need not keep.
fn lightswitchs_profile(bytes: &[u8]) -> Result<Profile> {
    let profile = wire::Profile::decode(bytes)?;
    let names: HashMap<_, _> = profile.function.iter().map(|it| (it.id, it.name)).collect();
    let lines: HashMap<_, _> = profile.location.iter().map(|it| (it.id, it.line.last())).collect();
    let frame = |location: &u64| {
        let name = || {
            let name = names.get(&lines.get(location)?.as_ref()?.function_id)?;
            profile.string_table.get(*name as usize).map(|name| String::from_utf8_lossy(name))
        };
        Frame { function: name().unwrap_or("[unknown]".into()).into(), ..Frame::default() }
    };
    let sample = |sample: &wire::Sample| Sample {
        frames: sample.location_id.iter().map(frame).collect(),
        count: sample.value.first().map_or(0, |&count| count as u64),
        ..Sample::default()
    };
    Ok(Profile { samples: profile.sample.iter().map(sample).collect(), ..Profile::default() })
}

/// Percentages of the samples: with a name for the leaf, and reaching their thread's start.
pub fn named_and_whole(profile: &Profile) -> [f64; 2] {
    let is_start = |frame: &Frame| {
        ["__libc_start_", "start_thread", "_dl_start", "runtime.goexit", "runtime.mstart"]
            .iter()
            .any(|it| frame.function.starts_with(it))
    };
    // Where the C library has no names, its start is known by its place: it has the two outermost
    // frames of a thread, and the two within a program's `_start`.
    let has_unnamed_start = |sample: &Sample| {
        let is_its = |frame: &Frame| frame.file_name() == "libc.so.6" && !frame.is_named();
        let mut roots = sample.frames.windows(2).rev().take(2);
        let is_cut = sample.frames.last().is_some_and(|root| root.path().is_empty());
        !is_cut && roots.any(|pair| pair.iter().all(is_its))
    };
    let is_named = |frame: &Frame| frame.is_named() && !frame.function.starts_with('<');
    let named = profile.count_of(|sample| sample.frames.first().is_some_and(is_named));
    let whole =
        profile.count_of(|sample| sample.frames.iter().any(is_start) || has_unnamed_start(sample));
    [named, whole].map(|part| 100.0 * part as f64 / profile.count() as f64)
}
