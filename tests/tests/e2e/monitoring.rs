//! The alerts and the dashboard in `deploy/`, against what the agent serves.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::eventually;
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use serde_json::{Value, json};

const ALERTS: &str = include_str!("../../../deploy/prometheus/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/grafana/dashboard.json");

#[test]
fn the_agent_serves_every_metric_that_the_alerts_and_the_dashboard_name() -> Result<()> {
    let named: BTreeSet<_> = [ALERTS, DASHBOARD]
        .iter()
        .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
        .filter(|word| word.starts_with("cairn_") || word.starts_with("process_"))
        .collect();
    ensure!(named.contains("cairn_samples_dropped_total"));

    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let _workload = sandbox.spawn(&[&actor("red").build()?, "spin", "99000"])?;
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    eventually(|| {
        let metrics = daemon.metrics()?;
        named.iter().try_for_each(|name| metrics.sum(name).map(drop))
    })
}

#[test]
fn prometheus_parses_every_query_of_the_dashboard() -> Result<()> {
    let dashboard: Value = serde_json::from_str(&DASHBOARD.replace("$__rate_interval", "1m"))?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let rules: Vec<_> = (list(&dashboard["panels"]).iter())
        .flat_map(|panel| list(&panel["targets"]))
        .map(|target| json!({"record": "query", "expr": target["expr"]}))
        .collect();
    ensure!(rules.len() == DASHBOARD.matches("\"expr\"").count());

    let sandbox = Sandbox::new()?;
    let groups = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    let file = sandbox.write("rules.yaml", groups.to_string())?;
    sandbox.run(&["promtool", "check", "rules", "--lint=none", &file])?;
    Ok(())
}
