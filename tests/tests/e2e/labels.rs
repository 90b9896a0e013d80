//! Labels from real cgroups and a stand-in for the API server, and targets that rules drop.

use std::fs;
use std::sync::{Mutex, mpsc};

use anyhow::{Result, ensure};
use cairn_tests::browser::Browser;
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::eventually;
use cairn_tests::receiver::{Receiver, Response, Server};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use rustix::process::Signal;
use serde_json::{Value, json};

const RELABELLED: &str = r#"cairn_samples_dropped_total{reason="relabel"}"#;

fn container_id(number: u32) -> String {
    format!("{number:08x}").repeat(8)
}

fn uid(number: u32) -> String {
    format!("{number:08x}-b29f-11e7-9350-020968147796")
}

/// As the systemd driver names them. The container's comes first, to be removed first.
fn cgroups_of(number: u32, parent: &Cgroup) -> Result<(Cgroup, Cgroup)> {
    let pod = parent.child(&format!("kubepods-pod{}.slice", uid(number).replace('-', "_")))?;
    Ok((pod.child(&format!("cri-containerd-{}.scope", container_id(number)))?, pod))
}

fn pod(number: u32, container: &str, profile: &str) -> Value {
    let id = format!("containerd://{}", container_id(number));
    json!({
        "metadata": {
            "name": format!("pod-{number}"), "namespace": "shop", "uid": uid(number),
            "resourceVersion": "2", "labels": {"profile": profile},
        },
        "status": {"containerStatuses": [{"name": container, "containerID": id}]},
    })
}

/// Each list, and each watch, waits for the test to give it its answer.
struct Api {
    server: Server,
    lists: mpsc::Sender<Value>,
    watches: mpsc::Sender<String>,
}

impl Api {
    fn start() -> Result<Self> {
        let (lists, listed) = mpsc::channel::<Value>();
        let (watches, watched) = mpsc::channel();
        let (listed, watched) = (Mutex::new(listed), Mutex::new(watched));
        let server = Server::start(move |request| {
            let path = &request.path;
            let body = if !path.starts_with("/api/v1/pods?") || !path.contains("spec.nodeName%3Dn1")
            {
                None
            } else if path.contains("watch=true") {
                watched.lock().ok().and_then(|events| events.recv().ok())
            } else {
                let items = listed.lock().ok().and_then(|lists| lists.recv().ok());
                items.map(|items| {
                    json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string()
                })
            };
            body.map_or(Response::Reset, |body| Response::Answer {
                status: 200,
                content_type: "application/json",
                body: body.into_bytes(),
            })
        })?;
        Ok(Self { server, lists, watches })
    }

    fn announce(&self, events: &[(&str, Value)]) -> Result<()> {
        let line =
            |(kind, object): &(_, _)| format!("{}\n", json!({"type": kind, "object": object}));
        Ok(self.watches.send(events.iter().map(line).collect())?)
    }
}

fn daemon(
    sandbox: &Sandbox,
    api: &str,
    receiver: &Receiver,
    wait: &str,
    more: &str,
) -> Result<Daemon> {
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": api}}],
    });
    let config = format!(
        "frequency: 997\nkubernetes: {{enabled: true, metadata_wait: {wait}}}\npyroscope: [url: '{}']\n{more}",
        receiver.url()
    );
    let mut command = Daemon::command(sandbox, &config)?;
    command.env("KUBECONFIG", sandbox.write("kubeconfig", kubeconfig.to_string())?);
    command.env("CAIRN_NODE_NAME", "n1");
    Daemon::from_command(sandbox, command)
}

fn await_service(receiver: &Receiver, service: &str, function: &str) -> Result<()> {
    eventually(|| {
        let count = receiver.service(service)?.count_of(|sample| sample.has(function));
        ensure!(count > 0, "{service} has no sample in {function}");
        Ok(())
    })
}

/// Waits until the rules have dropped samples, and then for two seconds in which they drop none.
fn await_unsampled(daemon: &Daemon) -> Result<()> {
    eventually(|| {
        let before = daemon.metrics()?.count(RELABELLED)?;
        ensure!(before > 0, "nothing has been dropped");
        daemon.profile(2)?;
        let more = daemon.metrics()?.count(RELABELLED)? - before;
        ensure!(more == 0, "{more} more samples were taken only to be dropped");
        Ok(())
    })
}

#[test]
fn a_job_that_is_gone_before_the_api_server_tells_of_it_is_labelled() -> Result<()> {
    let parent = Cgroup::new()?;
    let (web, job) = (cgroups_of(1, &parent)?, cgroups_of(2, &parent)?);
    let (sandbox, receiver, api) = (Sandbox::new()?, Receiver::start()?, Api::start()?);
    api.lists.send(json!([pod(1, "web", "yes")]))?;
    let more = "interval: 500ms\nlabels: {cluster: eu}";
    let daemon = daemon(&sandbox, &api.server.url, &receiver, "60s", more)?;
    sandbox.run(&web.0.around(&[&actor("red").build()?, "spin", "200"]))?;
    sandbox.run(&job.0.around(&[&actor("blue").build()?, "spin", "1200"]))?;
    drop(job);
    api.announce(&[("ADDED", pod(2, "job", "yes")), ("DELETED", pod(2, "job", "yes"))])?;
    await_service(&receiver, "shop/job", "blue_work")?;
    daemon.stop()?;

    for (function, pod, container) in [("red_work", "pod-1", "web"), ("blue_work", "pod-2", "job")]
    {
        let expected = json!({
            "__name__": "process_cpu", "service_name": format!("shop/{container}"), "cluster": "eu",
            "namespace": "shop", "pod": pod, "container": container, "node": "n1",
        });
        let mut stored = receiver.stored()?;
        stored.retain(|stored| stored.profile.count_of(|sample| sample.has(function)) > 0);
        ensure!(!stored.is_empty(), "{function} is in no profile");
        for stored in stored {
            ensure!(json!(stored.labels) == expected, "{:?}", stored.labels);
        }
    }
    Ok(())
}

#[test]
fn with_the_api_server_away_cgroups_that_are_gone_still_name_containers_and_services() -> Result<()>
{
    let parent = Cgroup::new()?;
    let (container, service) = (cgroups_of(1, &parent)?, parent.child("shop.service")?);
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let api = Server::start(|_| Response::Reset)?;
    let daemon = daemon(&sandbox, &api.url, &receiver, "1s", "interval: 30m")?;
    sandbox.run(&container.0.around(&[&actor("red").build()?, "spin", "500"]))?;
    sandbox.run(&service.around(&[&actor("blue").build()?, "spin", "500"]))?;
    drop((container, service));
    let metrics = daemon.metrics()?;
    ensure!(metrics.count("cairn_kubernetes_failures_total")? > 0);
    ensure!(metrics.count("cairn_kubernetes_connected")? == 0);
    daemon.stop()?;
    await_service(&receiver, &container_id(1)[..12], "red_work")?;
    await_service(&receiver, "shop", "blue_work")
}

#[test]
fn a_dropped_pod_is_not_sampled_until_a_new_list_shows_that_it_has_changed() -> Result<()> {
    let parent = Cgroup::new()?;
    let cgroups = cgroups_of(1, &parent)?;
    let (sandbox, receiver, api) = (Sandbox::new()?, Receiver::start()?, Api::start()?);
    api.lists.send(json!([pod(1, "web", "no")]))?;
    let rule = "{action: drop, source_labels: [__meta_kubernetes_pod_label_profile], regex: 'no'}";
    let more = format!("interval: 200ms\nrelabel_configs: [{rule}]");
    let daemon = daemon(&sandbox, &api.server.url, &receiver, "60s", &more)?;
    let red = actor("red").build()?;
    // Each process is new, so only a drop of the whole cgroup spares them.
    let script = r#"while "$0" spin 50; do :; done"#;
    let _workload = sandbox.spawn(&cgroups.0.around(&["sh", "-c", script, &red]))?;
    await_unsampled(&daemon)?;
    ensure!(receiver.profile()?.count_of(|sample| sample.has("red_work")) == 0);

    api.lists.send(json!([pod(1, "web", "yes")]))?;
    let gone = json!({"status": "Failure", "message": "too old", "reason": "Expired", "code": 410});
    api.announce(&[("ERROR", gone)])?;
    await_service(&receiver, "shop/web", "red_work")?;
    daemon.stop()
}

#[test]
fn a_dropped_process_is_not_sampled_until_it_execs_or_the_rule_goes() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let base = format!("interval: 200ms\nfrequency: 997\npyroscope: [url: '{}']\n", receiver.url());
    let rule =
        "relabel_configs: [{action: drop, source_labels: [__meta_process_exe], regex: .*/red}]";
    let daemon = Daemon::configured(&sandbox, &format!("{base}{rule}"))?;
    let red = actor("red").build()?;
    // With the same name, only the exec tells the second program from the first.
    let blue = sandbox.copy(&actor("blue").build()?, "blue")?;
    let link = sandbox.path("red");
    std::os::unix::fs::symlink(blue, &link)?;
    let _steady = sandbox.spawn(&[&red, "spin", "999000"])?;
    let mut changing =
        sandbox.spawn(&[&red, "spin", "300", "pause", "exec", &link, "spin", "300"])?;
    changing.await_pause()?;
    await_unsampled(&daemon)?;
    changing.resume()?;
    await_service(&receiver, "blue", "blue_work")?;
    ensure!(receiver.service("red")?.count_of(|sample| sample.has("red_work")) == 0);

    sandbox.write("cairn.yaml", base)?;
    daemon.process.signal(Signal::HUP)?;
    await_service(&receiver, "red", "red_work")?;
    daemon.stop()
}

#[test]
#[ignore = "needs the pids controller in a v1 hierarchy"]
fn a_container_that_has_only_v1_cgroups_is_found() -> Result<()> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let own = own.lines().find_map(|line| line.split_once(":pids:"));
    let parent = own.map_or("", |(_, path)| path);
    let cgroup = format!("/sys/fs/cgroup/pids{parent}/{}", container_id(std::process::id()));
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let red = actor("red").build()?;
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    fs::create_dir(&cgroup)?;
    let script = r#"echo 0 >"$0/cgroup.procs" && exec "$1" spin 500"#;
    let ran = sandbox.run(&["sh", "-c", script, &cgroup, &red]);
    eventually(|| Ok(fs::remove_dir(&cgroup)?))?;
    ran?;
    daemon.stop()?;
    await_service(&receiver, &container_id(std::process::id())[..12], "red_work")
}

#[test]
fn a_rule_that_can_keep_nothing_is_pointed_out_by_check_and_in_the_log() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let rule = "{source_labels: [__meta_docker_container_name], regex: .+, action: keep}";
    let daemon = Daemon::configured(&sandbox, &format!("interval: 1s\nrelabel_configs: [{rule}]"))?;
    let _workload = sandbox.spawn(&[&actor("red").build()?, "spin", "99000"])?;
    eventually(|| {
        let log = daemon.process.stderr()?;
        ensure!(log.contains("Cairn never sets") && log.contains("drop every process"), "{log}");
        Ok(())
    })?;
    let mut check =
        sandbox.spawn(&[&cairn()?, "check", "--config", &sandbox.path("cairn.yaml")])?;
    check.wait()?;
    ensure!(check.stdout()?.contains("reads __meta_docker_container_name, which Cairn never sets"));
    Ok(())
}

#[test]
fn the_page_lists_a_pod_by_its_container_with_its_process_beside_it() -> Result<()> {
    let parent = Cgroup::new()?;
    let cgroups = cgroups_of(1, &parent)?;
    let (sandbox, api, receiver) = (Sandbox::new()?, Api::start()?, Receiver::start()?);
    api.lists.send(json!([pod(1, "web", "yes")]))?;
    let (daemon, browser) =
        (daemon(&sandbox, &api.server.url, &receiver, "5s", "")?, Browser::start()?);
    sandbox.run(&cgroups.0.around(&[&actor("red").build()?, "spin", "200"]))?;
    browser.open(&daemon.url("/"))?;
    browser.await_text("#services a[title='shop/web'] .processes", "red")
}

#[test]
fn rules_read_a_processs_command_line_user_and_directory() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let config = format!(
        "interval: 30m\nfrequency: 97\npyroscope: [url: '{}']\nrelabel_configs:\n\
         - {{action: keep, source_labels: [__meta_process_username], regex: nobody}}\n\
         - {{action: labelmap, regex: '__meta_process_(commandline|uid|cwd)'}}",
        receiver.url()
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    // Both have ended long before the interval does.
    let spinner = "while ((SECONDS < 3)); do :; done";
    let start =
        |user: &str| sandbox.spawn(&["env", "-C", "/usr", "setpriv", user, "bash", "-c", spinner]);
    for process in ["--reuid=0", "--reuid=65534"].map(start) {
        process?.finish()?;
    }
    daemon.stop()?;
    let expected = [&*format!("bash -c {spinner}"), "65534", "/usr"].map(String::from);
    receiver.service("bash")?.ensure_share("labelled", 95, |it| {
        ["commandline", "uid", "cwd"].map(|name| it.label(name).to_owned()) == expected
    })?;
    ensure!(receiver.profile()?.count_of(|it| it.label("uid") != "65534") == 0);
    Ok(())
}

#[test]
fn an_annotation_has_a_pods_heap_followed_for_as_long_as_it_is_there() -> Result<()> {
    let parent = Cgroup::new()?;
    let web = cgroups_of(1, &parent)?;
    let (sandbox, receiver, api) = (Sandbox::new()?, Receiver::start()?, Api::start()?);
    let mut annotated = pod(1, "web", "yes");
    annotated["metadata"]["annotations"] = json!({"cairn/heap": "true"});
    api.lists.send(json!([annotated]))?;
    let leaker = sandbox.spawn(&web.0.around(&[&crate::heap::leaker().build()?, "drip", "1"]))?;
    let more = "interval: 500ms\nevents: [heap/period=1/]";
    let daemon = daemon(&sandbox, &api.server.url, &receiver, "60s", more)?;
    await_service(&receiver, "shop/web", "leak")?;
    api.announce(&[("MODIFIED", pod(1, "web", "yes"))])?;
    eventually(|| {
        ensure!(!crate::heap::has_probes(&sandbox, &leaker)?, "probes are left");
        Ok(())
    })?;
    daemon.stop()
}
