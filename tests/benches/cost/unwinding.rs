//! Records real programs at 997 Hz, and prints how whole their stacks are and what that cost.

use std::fs;

use anyhow::{Context, Result};
use cairn_tests::record::Recording;
use cairn_tests::sandbox::Sandbox;

use crate::meter::time_bpf_programs;
use crate::works::PYTHON;

const PERL: &str = r#"
    while ((times)[0] < 5) {
        $seen{$_}++ for sort map { sprintf("%x", $_ * 7919) =~ s/(\d+)/<$1>/gr } 1 .. 5000;
    }"#;

const CPP: &str = r#"
    #include <bits/stdc++.h>
    template <int N> std::string work(std::vector<std::string> words) {
        std::sort(words.begin(), words.end(), [](auto &a, auto &b) { return a[N] < b[N]; });
        std::map<std::string, std::unordered_map<int, char[N + 1]>> counts;
        std::ostringstream out;
        for (auto &word : words) out << counts[word][N] << std::regex_match(word, std::regex("a*"));
        if constexpr (N > 0) out << work<N - 1>(words);
        return out.str();
    }
    std::string all(std::vector<std::string> words) { return work<24>(words); }"#;

/// Each name, with a shell command that finds the inputs above in its working directory.
const WORKLOADS: [(&str, &str); 6] = [
    ("python3, native frames", "/usr/bin/python3 input.py 10"),
    ("python3", "/usr/bin/python3 input.py 10"),
    ("cc1plus", "g++ -O2 -c input.cpp"),
    ("perl", "/usr/bin/perl input.pl"),
    ("xz", "/usr/bin/xz -9e --threads=1 --stdout /usr/bin/python3 /usr/bin/perl >/dev/null"),
    (
        "openssl",
        "/usr/bin/openssl speed -seconds 1 -bytes 8192 sha256 aes-128-cbc rsa2048 ecdsap256",
    ),
];

pub fn run() -> Result<()> {
    let _timing = time_bpf_programs()?;
    crate::heading(&[
        "Workload",
        "Samples",
        "Mean frames",
        "Whole",
        "Cut at 1,000 frames",
        "Cold",
        "BPF a sample",
        "Rows held",
    ]);
    for (name, command) in WORKLOADS {
        println!("| {name} | {} |", measure(name, command)?.join(" | "));
    }
    Ok(())
}

fn measure(name: &str, command: &str) -> Result<[String; 7]> {
    let sandbox = Sandbox::new()?;
    for (name, text) in [("input.py", PYTHON), ("input.pl", PERL), ("input.cpp", CPP)] {
        sandbox.write(name, text)?;
    }

    let config = format!("runtimes: {{python: {}}}", !name.contains("native"));
    let config = sandbox.write("cairn.yaml", config)?;
    let (Recording { profile, metrics, .. }, sampler) = record_timed(&sandbox, &config, command)?;

    let taken = metrics.sum("cairn_samples_taken_total")?;
    let with_stacks = profile.only(|sample| !sample.is_between_programs());
    let whole = with_stacks.count_of(with_stacks.wholeness()?) as f64 / with_stacks.count() as f64;
    let too_deep = metrics.sum("cairn_truncated_samples_total{reason=\"depth\"}")?;
    let depths = profile.samples.iter().map(|sample| sample.count * sample.frames.len() as u64);
    let frames: u64 = depths.sum();
    Ok([
        taken.to_string(),
        format!("{:.0}", frames as f64 / taken),
        format!("{:.2}%", 100.0 * whole),
        format!("{:.2}%", 100.0 * too_deep / taken),
        format!("{:.1}%", 100.0 * metrics.sum("cairn_cold_samples_total")? / taken),
        format!("{sampler:.1} µs"),
        format!("{:.0} KiB", metrics.sum("cairn_unwind_rows_bytes")? / 1024.0),
    ])
}

/// Records a shell command at 997 Hz, and gives the sampler's microseconds for each sample.
pub fn record_timed(sandbox: &Sandbox, config: &str, command: &str) -> Result<(Recording, f64)> {
    // The shell's parent is Cairn, whose descriptors carry its programs' statistics.
    let descriptors = sandbox.path("descriptors");
    let script = format!("{command} && {{ cat /proc/$PPID/fdinfo/* >{descriptors} || true; }}");
    let arguments = ["--config", config, "-F", "997", "--", "sh", "-c", &script];
    let recording = sandbox.start_recorder(&arguments)?.finish()?;
    let taken = recording.metrics.sum("cairn_samples_taken_total")?;
    Ok((recording, sampler_nanoseconds(&fs::read_to_string(descriptors)?)? / taken / 1000.0))
}

/// All of the sampler's time, including what it spent finding that a task is no target.
fn sampler_nanoseconds(descriptors: &str) -> Result<f64> {
    const PERF_EVENT_PROGRAM: &str = "prog_type:\t7\n";
    let (_, sampler) =
        descriptors.split_once(PERF_EVENT_PROGRAM).context("Cairn holds no sampler")?;
    let time = sampler.lines().find_map(|line| line.strip_prefix("run_time_ns:"));
    Ok(time.context("the kernel shows no run time")?.trim().parse()?)
}
