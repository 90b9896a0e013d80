//! The chart and the image on a real kubelet and containerd. Run by `cargo xtask vm cluster`.

mod cluster;

use std::net::TcpListener;
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cairn_tests::http;
use cairn_tests::metrics::Metrics;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::receiver::Receiver;
use serde_json::{Value, json};

use self::cluster::{
    Background, DEPLOY, FILES, TIMEOUT, agent, apply, await_rollout, eventually, helm, kubectl,
};

const NAMESPACE: &str = "shop";

type Step = fn(&Test) -> Result<()>;

/// Each begins where the one before it ended.
const STEPS: [(&str, Step); 9] = [
    ("helm install becomes ready", Test::install),
    ("pods arrive with labels and names", Test::pods),
    ("a two-second Job arrives", Test::job),
    ("Prometheus scrapes the agent", Test::scrape),
    ("other pods see metrics alone", Test::exposure),
    ("new labels need no restart", Test::reload),
    ("a rolling restart flushes", Test::restart),
    ("a prepared node needs no SYS_ADMIN", Test::least_privilege),
    ("deleted pods go", Test::delete),
];

#[test]
#[ignore = "needs the cluster of `cargo xtask vm cluster`"]
fn the_chart_profiles_a_node() -> Result<()> {
    let port = env::var("CAIRN_TEST_RECEIVER_PORT").context("run `cargo xtask vm cluster`")?;
    let test = Test {
        receiver: Receiver::start_on(port.parse()?)?,
        server: format!("pyroscope.url=http://pyroscope.monitoring:{port}"),
    };
    for (claim, step) in STEPS {
        let start = Instant::now();
        if let Err(error) = step(&test) {
            for evidence in [
                "get pods --all-namespaces",
                "get events --all-namespaces --field-selector=type=Warning",
                "-n cairn logs daemonset/cairn --tail=100",
            ] {
                eprintln!("{}", kubectl(evidence).unwrap_or_else(|why| why.to_string()));
            }
            return Err(error.context(format!("not so: {claim}")));
        }
        eprintln!("{claim} ({:.0?})", start.elapsed());
    }
    Ok(())
}

struct Test {
    receiver: Receiver,
    /// The chart's setting for the receiver. The node resolves every name to this machine.
    server: String,
}

impl Test {
    fn install(&self) -> Result<()> {
        let read = |file: String| fs::read_to_string(file);
        // The plain manifest must pass admission too.
        apply("cairn", &read(format!("{DEPLOY}/helm/namespace.yaml"))?)?;
        let manifest = format!("--filename={DEPLOY}/kubernetes.yaml");
        kubectl(&format!("apply --dry-run=server {manifest}"))?;

        kubectl(&format!("create namespace {NAMESPACE}"))?;
        let pods = read(format!("{FILES}/pods.yaml"))?;
        eventually(|| apply(NAMESPACE, &pods))?;
        helm("install", &[&self.server])?;
        agent().map(drop)
    }

    fn pods(&self) -> Result<()> {
        let ready = "wait --for=condition=Ready pods --all";
        kubectl(&format!("-n {NAMESPACE} {ready} {TIMEOUT}"))?;
        self.await_work("web", "web-1", "shop/web", "first")?;
        self.await_work("distroless", "distroless-1", "checkout", "first")
    }

    fn job(&self) -> Result<()> {
        run_job("brief")?;
        self.await_work("job", "brief-", "shop/job", "first")
    }

    fn scrape(&self) -> Result<()> {
        let (_forwarder, target) = agent()?.forward(7421)?;
        let folder = tempfile::tempdir()?;
        let config = json!({
            "global": {"scrape_interval": "5s"},
            "rule_files": [format!("{DEPLOY}/prometheus/alerts.yaml")],
            "scrape_configs": [{"job_name": "cairn", "static_configs": [{"targets": [target]}]}],
        });
        fs::write(folder.path().join("config.yaml"), config.to_string())?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let _prometheus = Background(
            Command::new("prometheus")
                .args(["--config.file=config.yaml", "--storage.tsdb.path=data"])
                .args(["--log.level=error", &format!("--web.listen-address={address}")])
                .current_dir(&folder)
                .spawn()?,
        );
        let query = "cairn_profiled_cpu_seconds_total{service_name='shop/web'}>0";
        eventually(|| {
            let answer = http::get(&format!("http://{address}/api/v1/query?query={query}"))?;
            let answer: Value = serde_json::from_str(&answer.text()?)?;
            ensure!(answer["data"]["result"][0].is_object(), "{answer}");
            Ok(())
        })
    }

    fn exposure(&self) -> Result<()> {
        let agent = agent()?;
        let from_a_pod = |rest: &str| {
            let wget = format!("busybox wget -qO- http://{}:{rest}", agent.address);
            kubectl(&format!("-n {NAMESPACE} exec web-1 -- {wget}"))
        };
        let metrics = Metrics::parse(&from_a_pod("7421/metrics")?)?;
        let accounts = metrics.accounts()?;
        let by_rule = metrics.count(r#"cairn_samples_dropped_total{reason="relabel"}"#)?;
        ensure!(accounts.exported > 0, "{accounts:?}");
        ensure!(accounts.dropped == by_rule, "{accounts:?}, {by_rule} by rule");
        for (rest, refusal) in
            [("7421/", "404"), ("7421/debug/pprof/profile?seconds=1", "404"), ("7420/", "refused")]
        {
            let error = from_a_pod(rest).err().context(format!("{rest} is open"))?;
            ensure!(error.to_string().contains(refusal), "{error}");
        }

        let (_forwarder, address) = agent.forward(7420)?;
        let url = format!("http://{address}/debug/pprof/profile?seconds=5");
        // A busy guest may not run the workload in one such window.
        eventually(|| {
            let profile = Profile::decode(&http::get(&url)?.bytes()?)?;
            ensure!(profile.count_of(|sample| sample.has("web_work")) > 0);
            Ok(())
        })
    }

    fn reload(&self) -> Result<()> {
        let before = agent()?;
        helm("upgrade", &[&self.server, "config.labels.cluster=second"])?;
        self.await_work("web", "web-1", "shop/web", "second")?;
        ensure!(agent()? == before);
        Ok(())
    }

    /// No interval ends in time, so the Job's samples can only leave with the agent.
    fn restart(&self) -> Result<()> {
        let settings = ["config.interval=30m", "config.labels.cluster=third"];
        helm("upgrade", &[&self.server, settings[0], settings[1]])?;
        let before = agent()?;
        run_job("last")?;
        kubectl("-n cairn rollout restart daemonset/cairn")?;
        await_rollout()?;
        ensure!(agent()? != before);
        self.ensure_work("job", "last-", "shop/job", "third")
    }

    fn least_privilege(&self) -> Result<()> {
        let prepare = "echo 2 >/proc/sys/kernel/perf_event_paranoid && \
            busybox nsenter -t 1 -m /busybox/mount -t tracefs tracefs /sys/kernel/tracing";
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "prepare"},
            "spec": {"hostPID": true, "restartPolicy": "Never", "containers": [{
                "name": "prepare", "image": "web:test", "securityContext": {"privileged": true},
                "command": ["busybox", "sh", "-c", prepare],
            }]},
        });
        apply(NAMESPACE, &pod.to_string())?;
        let done = "wait --for=jsonpath={.status.phase}=Succeeded pod/prepare";
        kubectl(&format!("-n {NAMESPACE} {done} {TIMEOUT}"))?;

        let settings = ["sysAdmin=false", "config.labels.cluster=fourth"];
        helm("upgrade", &[&self.server, settings[0], settings[1]])?;
        run_job("least")?;
        self.await_work("job", "least-", "shop/job", "fourth")?;
        self.await_work("distroless", "distroless-1", "checkout", "fourth")
    }

    fn delete(&self) -> Result<()> {
        // Or else its absence from the profiles would prove nothing.
        kubectl(&format!("-n {NAMESPACE} wait --for=condition=Ready pod/dropped-1"))?;
        kubectl(&format!("-n {NAMESPACE} delete pods --all --timeout=2m"))?;
        agent()?;
        kubectl("-n cairn delete daemonset/cairn --cascade=foreground --timeout=2m")?;

        let dropped = (self.receiver.profile()?)
            .only(|sample| sample.has("dropped_work") || sample.label("pod") == "dropped-1");
        ensure!(dropped.count() == 0, "{:#?}", dropped.samples.first());
        Ok(())
    }

    fn await_work(&self, container: &str, pod: &str, service: &str, cluster: &str) -> Result<()> {
        eventually(|| self.ensure_work(container, pod, service, cluster))
    }

    /// Requires whole stacks of the container's own function, and these labels on all of them.
    fn ensure_work(&self, container: &str, pod: &str, service: &str, cluster: &str) -> Result<()> {
        let function = format!("{container}_work");
        let all = (self.receiver.profile()?).only(|sample| sample.label("cluster") == cluster);
        let is_labelled = |sample: &Sample| {
            sample.label("service_name") == service
                && sample.label("namespace") == NAMESPACE
                && sample.label("pod").starts_with(pod)
                && sample.label("container") == container
                && sample.label("node") == "localhost"
        };
        let stray = all.only(|sample| sample.has(&function) && !is_labelled(sample));
        let labels = stray.samples.first().map(|sample| &sample.labels);
        ensure!(labels.is_none(), "{function} has the labels {labels:?}");

        let own = all.only(is_labelled);
        let whole = own
            .count_of(|sample| sample.has_chain(&["main", &function]) && sample.root() == "_start");
        ensure!(whole > 0, "no whole stack of {function} in:\n{own}");
        eprintln!("  {function}: {whole} of {} samples", own.count());
        Ok(())
    }
}

/// Returns once the Job has spun for two seconds, and it and its pod are gone.
fn run_job(name: &str) -> Result<()> {
    let job = json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
        "spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "job", "image": "job:test", "args": ["2"]}],
        }}},
    });
    apply(NAMESPACE, &job.to_string())?;
    let gone = format!("-n {NAMESPACE} wait --for=delete job/{name} {TIMEOUT}");
    kubectl(&gone).map(drop)
}
