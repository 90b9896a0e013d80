//! What each protocol sends for a sample, on the usual node.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::Result;
use cairn_tests::daemon::Daemon;
use cairn_tests::receiver::{Response, Server};
use cairn_tests::sandbox::Sandbox;

use crate::works::NODE;

pub fn run() -> Result<()> {
    let (sandbox, totals) = (Sandbox::new()?, Arc::<[AtomicUsize; 2]>::default());
    let counted = Arc::clone(&totals);
    let server = Server::start(move |request| {
        counted[usize::from(!request.path.contains("push"))].fetch_add(request.body.len(), Relaxed);
        Response::Answer { status: 200, content_type: "application/proto", body: Vec::new() }
    })?;
    let _work = sandbox.spawn(&["sh", "-c", &(NODE.prepare)(&sandbox)?])?;
    let entry = |name| format!("{name}: [{{url: '{}', name: {name}}}]", server.url);
    let daemon = Daemon::configured(&sandbox, &[entry("pyroscope"), entry("otlp")].join("\n"))?;
    let rows = [("pyroscope", "Pyroscope's push"), ("otlp", "OTLP")];
    let so_far = || loop {
        let (bytes, metrics) = (totals.each_ref().map(|it| it.load(Relaxed)), daemon.metrics()?);
        if metrics.count("cairn_export_queue_bytes")? == 0 {
            let samples = |(name, _)| {
                metrics.count(&format!(r#"cairn_samples_exported_total{{destination="{name}"}}"#))
            };
            return anyhow::Ok((bytes, [samples(rows[0])?, samples(rows[1])?]));
        }
    };
    thread::sleep(NODE.warm_up);
    let before = so_far()?;
    thread::sleep(NODE.window);
    let after = so_far()?;
    crate::heading(&["Protocol", "Samples", "Bytes for each"]);
    for (at, (_, title)) in rows.iter().enumerate() {
        let (bytes, samples) = (after.0[at] - before.0[at], after.1[at] - before.1[at]);
        println!("| {title} | {samples} | {:.0} |", bytes as f64 / samples as f64);
    }
    Ok(())
}
