//! What each runtime's frames cost, and what they cost on a node that has none.

use std::time::Instant;

use anyhow::Result;
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::mebibytes;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;
use cairn_tests::{dotnet, versions};

use crate::contest;
use crate::meter::{Meter, time_bpf_programs};
use crate::profilers::Profiler;
use crate::spread::spread;
use crate::unwinding::record_timed;
use crate::works::NODE;

const ALL_OFF: &str = "runtimes: {python: false, dotnet: false, erlang: false, java: false, node: false, perl: false, php: false, ruby: false}";
const ONLY_PYTHON: &str = "runtimes: {dotnet: false, erlang: false, java: false, node: false, perl: false, php: false, ruby: false}";

/// A chain of different functions, since a recursion's function is read only once.
struct Chain {
    name: &'static str,
    depth: usize,
    file: &'static str,
    /// A function `fN` that calls `fM`.
    link: &'static str,
    /// Has the `LINKS`, and a last function `fN` that spins for three seconds.
    program: &'static str,
    command: &'static str,
}

const JAVA: Chain = Chain {
    name: "Java, interpreted",
    depth: 60,
    file: "A.java",
    link: "static long fN(long time) { return fM(time) + 1; }",
    program: "class A { LINKS
        static long fN(long time) {
            long sum = 0, end = System.nanoTime() + time;
            while (time > 0 && System.nanoTime() < end) for (int n = 0; n < 99999; n++) sum = sum * 31 + n;
            return sum;
        }
        public static void main(String[] words) { for (int n = 0; n < 20000; n++) f1(0); f1(3000000000L); } }",
    command: "java -Xint A",
};

const DOTNET: Chain = Chain {
    name: ".NET",
    depth: 30,
    file: "a.cs",
    link: "[MethodImpl(MethodImplOptions.NoInlining)] static long fN() => fM() + 1;",
    program: "using System.Runtime.CompilerServices; class A { LINKS
        static long fN() {
            long sum = 0, end = System.Environment.TickCount64 + 3000;
            while (System.Environment.TickCount64 < end) for (int n = 0; n < 99999; n++) sum = sum * 31 + n;
            return sum;
        }
        static void Main() => f1(); }",
    command: "dotnet a.exe",
};

const CHAINS: [Chain; 9] = [
    Chain {
        name: "Python",
        depth: 30,
        file: "a.py",
        link: "def fN(): fM()",
        program: "import time\nLINKS\ndef fN():\n while time.process_time() < 3: sum(range(2000))\nf1()",
        command: "/usr/bin/python3 a.py",
    },
    DOTNET,
    Chain {
        name: "Erlang",
        depth: 30,
        file: "a.erl",
        link: "fN() -> fM() + 1.",
        program: "-module(a). -export([f1/0]).\nLINKS\nfN() -> spin(2000000000).
            spin(0) -> 0; spin(N) -> spin(N - 1).",
        command: "erl -noshell -s a f1 -s erlang halt",
    },
    Chain {
        name: "Perl",
        depth: 30,
        file: "a.pl",
        link: "sub fN { fM() + 1 }",
        program: "LINKS sub fN { while ((times)[0] < 3) { $sum += $_ for 1 .. 9999 } } f1();",
        command: "perl a.pl",
    },
    Chain {
        name: "PHP",
        depth: 30,
        file: "a.php",
        link: "function fN() { return fM() + 1; }",
        program: "<?php LINKS function fN() {
            for ($end = microtime(true) + 3; microtime(true) < $end; ) for ($n = 0; $n < 9999; $n++);
        } f1();",
        command: "php a.php",
    },
    Chain {
        name: "Ruby",
        depth: 30,
        file: "a.rb",
        link: "def fN = fM + 1",
        program: "LINKS\ndef fN(n = 0) = (n += 1 while n < 100_000_000; n)\nf1",
        command: "ruby a.rb",
    },
    JAVA,
    Chain { name: "Java, compiled, no inlining", command: "java -XX:-Inline A", ..JAVA },
    Chain {
        name: "Node.js",
        depth: 30,
        file: "a.js",
        link: "function fN() { return fM() + 1; }",
        program: "LINKS function fN() {
            for (let sum = 0, end = Date.now() + 3000; Date.now() < end; ) for (let n = 0; n < 1e5; n++) sum = sum * 31 + n | 0;
        } f1();",
        command: "node a.js",
    },
];

pub fn run() -> Result<()> {
    let _timing = time_bpf_programs()?;
    crate::heading(&["Runtime", "Its frames", "Mean frames in all", "BPF a sample"]);
    CHAINS.iter().try_for_each(time_sampler)?;
    let (one, five) = (peak_beside_jvms(1)?, peak_beside_jvms(5)?);
    println!("\nEach further busy JVM takes {:.1} MiB.", (five - one) / 4.0);
    beside_none()
}

/// The usual node, which has only Python, with the other runtimes on and off.
pub fn unused() -> Result<()> {
    contest::run(&NODE, &[Some(Profiler::Cairn), Some(Profiler::CairnWith(ONLY_PYTHON))]).map(drop)
}

fn time_sampler(chain: &Chain) -> Result<()> {
    let number = |text: &str, n: usize| {
        text.replace("fN", &format!("f{n}")).replace("fM", &format!("f{}", n + 1))
    };
    let links = Vec::from_iter((1..chain.depth).map(|n| number(chain.link, n))).join("\n");
    let sandbox = Sandbox::new()?;
    sandbox.write(chain.file, number(chain.program, chain.depth).replace("LINKS", &links))?;
    let mut command = chain.command.to_owned();
    match chain.file.rsplit('.').next() {
        Some("java") => _ = sandbox.run(&["javac", chain.file])?,
        Some("erl") => _ = sandbox.run(&["erlc", chain.file])?,
        Some("cs") => {
            let Some(sdk) = versions::others(dotnet::SDK).pop() else { return Ok(()) };
            sandbox.run(&[&dotnet::compiler(&sdk, &sdk)[..], &[chain.file]].concat())?;
            dotnet::write_settings(&sandbox, "a")?;
            command = command.replace("dotnet", &format!("{} {sdk}", dotnet::NO_ICU));
        }
        _ => {}
    }
    let (recording, time) = record_timed(&sandbox, &sandbox.write("cairn.yaml", "")?, &command)?;
    let profile = recording.profile;
    let frames: u64 = profile.samples.iter().map(|it| it.count * it.frames.len() as u64).sum();
    println!("| {} | {} | {} | {time:.1} µs |", chain.name, chain.depth, frames / profile.count());
    Ok(())
}

/// The daemon's peak mebibytes, while each JVM keeps loading, compiling and unloading classes.
fn peak_beside_jvms(count: usize) -> Result<f64> {
    let (meter, sandbox) = (Meter::start()?, Sandbox::new()?);
    let jvm = format!("java -cp {} Spinner unload 12000 &", Workload::new("Spinner.java").build()?);
    // Each is sampled as often as if it had two CPUs to itself.
    let config = format!("{{frequency: {}, interval: 5s}}", 19 * count);
    let daemon = Daemon::metered(&sandbox, &meter.cgroup, &config)?;
    sandbox.run(&["sh", "-c", &format!("{} wait", jvm.repeat(count))])?;
    daemon.stop()?;
    Ok(mebibytes(meter.read()?.peak.bytes()))
}

/// With all runtimes off and on, while none runs.
fn beside_none() -> Result<()> {
    let (mut starts, mut samplers) = ([vec![], vec![]], [vec![], vec![]]);
    for index in crate::interleaved(5, 2) {
        let (sandbox, config) = (Sandbox::new()?, [ALL_OFF, ""][index]);
        let began = Instant::now();
        let daemon = Daemon::configured(&sandbox, config)?;
        starts[index].push(began.elapsed().as_secs_f64());
        daemon.stop()?;
        let command = "/usr/bin/openssl speed -seconds 1 -bytes 8192 sha256";
        samplers[index].push(record_timed(&sandbox, &sandbox.path("cairn.yaml"), command)?.1);
    }
    println!();
    crate::heading(&["Runtimes", "Seconds until ready", "BPF a native sample, µs"]);
    for ((name, starts), samplers) in ["Off", "On"].into_iter().zip(starts).zip(samplers) {
        println!("| {name} | {} | {} |", spread(starts, 2), spread(samplers, 1));
    }
    Ok(())
}
