//! What is profiled. Each work is a shell script that runs for ever, and prints a line for each
//! piece that it has done.

use std::time::Duration;

use anyhow::Result;
use cairn_tests::colours::{dozer, swap, variants};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::services;
use cairn_tests::workload::NO_FRAME_POINTERS;

use crate::profilers::Profiler;

/// Takes the seconds of CPU time that it is to use.
pub const PYTHON: &str = "
import ast, collections, difflib, inspect, json, re, sys, time, zlib
while time.process_time() < float(sys.argv[1]):
    for module in (ast, collections, difflib, inspect):
        source = inspect.getsource(module)
        tree = ast.parse(source)
        compile(tree, 'source', 'exec'), ast.dump(tree), zlib.compress(source.encode())
        json.loads(json.dumps(collections.Counter(re.findall(r'[a-z_]+', source)).most_common()))
        print(flush=True)
";

const CPP: &str = r#"
    #include <algorithm>
    #include <map>
    #include <sstream>
    #include <vector>
    std::string tally(std::vector<std::string> words) {
        std::sort(words.begin(), words.end());
        std::map<std::string, int> counts;
        std::ostringstream out;
        for (auto &word : words) out << ++counts[word];
        return out.str();
    }"#;

pub struct Work {
    /// Writes its files, and returns its script.
    pub prepare: fn(&Sandbox) -> Result<String>,
    pub frequency: u32,
    /// Whether Cairn runs as a daemon, and not as `cairn record`.
    pub is_continuous: bool,
    /// How long the work runs before the cost is counted.
    pub warm_up: Duration,
    pub window: Duration,
    /// The profiler that Cairn is held to on this work, and the ratios that it should reach.
    pub rival: Profiler,
    pub target: &'static str,
}

pub const NODE: Work = Work {
    prepare: node,
    frequency: 19,
    is_continuous: true,
    warm_up: Duration::from_secs(15),
    window: Duration::from_secs(30),
    rival: Profiler::Released,
    target: "CPU time and memory at most 0.5; named and whole at least 1",
};

pub const MIXED: Work = Work {
    prepare: mixed,
    warm_up: Duration::from_secs(30),
    rival: Profiler::OpenTelemetry,
    target: "CPU time at most 0.333; memory at most 0.25; whole at least 1",
    ..NODE
};

/// Counted from the first compiler's start, since reading a new compiler is a part of the cost.
pub const BUILD: Work =
    Work { prepare: build, warm_up: Duration::ZERO, target: "CPU time at most 0.6", ..NODE };

pub const PROFILE: Work = Work {
    prepare: python,
    frequency: 997,
    is_continuous: false,
    warm_up: Duration::ZERO,
    window: Duration::from_secs(10),
    rival: Profiler::Perf,
    target: "CPU time at most 0.333; memory at most 0.5",
};

/// A script that starts processes which each work for 0.2 ms in five seconds.
pub fn crowd(sandbox: &Sandbox, processes: usize, binaries: usize) -> Result<String> {
    let programs = variants(sandbox, &[dozer("red").build()?], binaries)?;
    let lines = programs.iter().cycle().take(processes);
    Ok(String::from_iter(lines.map(|program| format!("{program} 1 5000 200 >/dev/null &\n"))))
}

const REDIS: &str = "redis-server --port 0 --unixsocket socket --save '' >/dev/null &
    until redis-cli -s socket ping >/dev/null 2>&1; do sleep 0.1; done
    redis-benchmark -q -l -s socket -P 4 -t set,get,incr,sadd,zadd >/dev/null &";

fn node(sandbox: &Sandbox) -> Result<String> {
    Ok(format!("{}{REDIS}\n{}", crowd(sandbox, 497, 197)?, python(sandbox)?))
}

/// Its piece of work is a round of short jobs.
fn mixed(sandbox: &Sandbox) -> Result<String> {
    let services = String::from_iter(services::commands(3600)?.map(|it| it + " &\n"));
    let swap = swap("dlopen-beside-thread", 20, NO_FRAME_POINTERS)?.join(" ");
    let jobs = format!("ls -l /usr/bin | sort -k5n | gzip | sha256sum && {swap}");
    let jobs = format!("while ({jobs}) >/dev/null; do echo; sleep 0.2; done");
    Ok(format!("{}{services}{REDIS}\n{jobs}", crowd(sandbox, 300, 100)?))
}

fn build(sandbox: &Sandbox) -> Result<String> {
    sandbox.write("unit.cpp", CPP)?;
    let job = "while g++ -O2 -c unit.cpp -o $job.o; do echo; done";
    Ok(format!("for job in $(seq $(nproc)); do {job} & done; wait"))
}

fn python(sandbox: &Sandbox) -> Result<String> {
    sandbox.write("service.py", PYTHON)?;
    Ok("/usr/bin/python3 service.py inf".into())
}
