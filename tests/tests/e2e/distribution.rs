//! Whole stacks in the programs that people run: stripped, optimised, with no frame pointers.

use std::fs;

use anyhow::{Result, ensure};
use cairn_tests::pace::{eventually, scaled};
use cairn_tests::profile::Profile;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

fn record(command: &[&str]) -> Result<Profile> {
    Ok(Sandbox::new()?.record(command)?.profile)
}

const PERL: &str = r#"
    my %seen;
    while ((times)[0] < 1.2) {
        $seen{$_}++ for sort map { sprintf("%x", $_ * 7919) =~ s/(\d+)/<$1>/gr } 1 .. 5000;
    }"#;

const PYTHON: &str = "
import json, re, time
while time.process_time() < 1.2:
    text = json.dumps([{'n': n, 's': str(n * 7919)} for n in range(3000)])
    sorted(re.findall(r'[0-9]+', text), key=int), json.loads(text)
";

const CPP: &str = r#"
    #include <map>
    #include <string>
    #include <vector>
    #include <algorithm>
    #include <sstream>
    #include <unordered_map>
    template <int N> std::string work(std::vector<std::string> words) {
        std::sort(words.begin(), words.end(), [](auto &a, auto &b) { return a[N] < b[N]; });
        std::map<std::string, std::unordered_map<int, char[N]>> counts;
        std::ostringstream out;
        for (auto &word : words) out << counts[word][N];
        return out.str();
    }
    std::string all(std::vector<std::string> w) { return work<1>(w) + work<2>(w) + work<3>(w); }"#;

#[test]
fn perl() -> Result<()> {
    record(&["/usr/bin/perl", "-e", PERL])?.ensure_whole(99)
}

#[test]
fn python() -> Result<()> {
    record(&["/usr/bin/python3", "-c", PYTHON])?.ensure_whole(99)
}

#[test]
fn xz() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut content = fs::read("/usr/bin/python3")?;
    content.truncate(scaled(4 << 20).try_into()?);
    let input = sandbox.write("input", content)?;
    sandbox.record(&["/usr/bin/xz", "--threads=1", &input])?.profile.ensure_whole(99)
}

#[test]
fn a_release_rust_program() -> Result<()> {
    record(&[&Workload::new("sorter.rs").build()?, "1200"])?.ensure_whole(99)
}

#[test]
fn redis_server() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""];
    let recorder = sandbox.start_recording(&server)?;
    eventually(|| sandbox.run(&["redis-cli", "-s", "socket", "ping"]))?;
    let requests = scaled(100_000).to_string();
    let load = ["-n", &requests, "-P", "8", "-r", "10000", "-t", "set,get,zadd,lrange_100"];
    sandbox.run(&[&["redis-benchmark", "-q", "-s", "socket"], &load[..]].concat())?;
    sandbox.run(&["redis-cli", "-s", "socket", "shutdown"])?;
    recorder.finish()?.profile.ensure_whole(99)
}

#[test]
fn a_cpp_compile() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let source = sandbox.write("input.cpp", CPP)?;
    let profile = sandbox.record(&["g++", "-O2", "-c", &source])?.profile;
    ensure!(profile.of_process("cc1plus").count() > 0, "{profile}");
    profile.ensure_whole(98)
}

#[test]
fn openssl_speed() -> Result<()> {
    let speed = ["/usr/bin/openssl", "speed", "-seconds", "1", "-bytes", "8192"];
    record(&[&speed[..], &["sha256", "aes-128-cbc", "rsa2048"]].concat())?.ensure_whole(98)
}
