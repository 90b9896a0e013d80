//! What times, threads and spans cost the daemon.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use cairn_tests::daemon::Daemon;
use cairn_tests::footprint::{Footprint, mebibytes};
use cairn_tests::receiver::{Response, Server};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::contest;
use crate::meter::Meter;
use crate::profilers::Profiler::{Cairn, CairnWith};
use crate::works::NODE;

const SPANS: u64 = 1_000_000;

pub fn run() -> Result<()> {
    let others =
        ["context: {timeline: false}", "context: {threads: true, traces: true}"].map(CairnWith);
    contest::run(&NODE, &Vec::from_iter([Cairn].into_iter().chain(others).map(Some))).map(drop)
}

/// Every sample has a span that no other has.
pub fn flood() -> Result<()> {
    let (meter, sandbox) = (Meter::start()?, Sandbox::new()?);
    let server = Server::start(|_| Response::Answer {
        status: 200,
        content_type: "application/proto",
        body: Vec::new(),
    })?;
    let config = format!(
        "{{frequency: 9973, context: {{traces: true}}, pyroscope: [url: '{}']}}",
        server.url
    );
    let daemon = Daemon::metered(&sandbox, &meter.cgroup, &config)?;
    let program = Workload::new("publisher.c").flags(&["-rdynamic"]).build()?;
    let _workloads = [(); 2].map(|()| sandbox.spawn(&[&program, "flood", "999000"]));
    crate::heading(&["Spans so far", "Peak MiB since the last row", "Samples dropped"]);
    for fifth in 1..=5 {
        let mut peak = 0;
        while daemon.metrics()?.count("cairn_samples_taken_total")? < SPANS / 5 * fifth {
            peak = peak.max(Footprint::of(&meter.cgroup)?.bytes());
            thread::sleep(Duration::from_millis(100));
        }
        let dropped = daemon.metrics()?.accounts()?.dropped;
        println!("| {} | {:.1} | {dropped} |", SPANS / 5 * fifth, mebibytes(peak));
    }
    Ok(())
}
