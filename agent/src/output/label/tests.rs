use std::sync::Arc;

use cairn_profile::fixtures::process;
use serde_json::json;

use super::*;
use crate::output::discovery::fixtures::{container_id, pod};
use crate::output::discovery::{Cgroup, Pod};

fn outside(path: &str) -> Place {
    Place { cgroup: Arc::new(Cgroup::at(path)), ..Place::default() }
}

fn in_pod(pod: Pod) -> Place {
    Place {
        container: pod.containers().pop(),
        pod: Some(Arc::new(pod)),
        ..outside(&format!("/kubepods/{}", container_id(1)))
    }
}

fn web() -> Place {
    in_pod(serde_json::from_value(pod(1)).unwrap())
}

fn judge(config: &str, place: &Place) -> Verdict {
    let config = Config::from_text(&format!("kubernetes: {{node: n1}}\n{config}"));
    Policy::new(&config).judge(&process(7, "nginx"), None, place)
}

fn labels(config: &str, place: &Place) -> String {
    match judge(config, place) {
        Verdict::Keep(set) => {
            Vec::from_iter(set.pairs().map(|(k, v)| format!("{k}={v}"))).join(" ")
        }
        dropped => format!("{dropped:?}"),
    }
}

#[test]
fn a_service_is_named_after_its_executable_or_else_its_process() {
    let service = |name, executable: Option<&str>, kernel_thread| {
        let process = Process {
            executable: executable.map(str::to_owned),
            kernel_thread,
            ..process(1, name)
        };
        of(&process).service_name().to_owned()
    };
    assert_eq!(service("w", Some("/usr/bin/nginx"), false), "nginx");
    assert_eq!(service("w", Some("/bin/old (deleted)"), false), "old");
    assert_eq!(service("a/b", None, false), "a/b");
    assert_eq!(service("kworker/0:1", None, true), "kernel");
    assert_eq!(service("", None, false), "unknown");
}

#[test]
fn each_kind_of_place_has_its_default_labels() {
    assert_eq!(
        labels("labels: {shard: 3}", &web()),
        "container=app namespace=shop node=n1 pod=web-1 shard=3 service_name=shop/app"
    );
    let sandbox = Place { container: None, ..web() };
    assert_eq!(labels("", &sandbox), "namespace=shop node=n1 pod=web-1 service_name=shop/nginx");
    let id = container_id(1);
    assert_eq!(
        labels("", &outside(&format!("/docker/{id}"))),
        format!("container_id={id} node=n1 service_name={}", &id[..12])
    );
    assert_eq!(
        labels("", &outside("/system.slice/db@main.service")),
        "node=n1 systemd_unit=db@main.service service_name=db"
    );
    assert_eq!(labels("", &outside("/session-1.scope")), "node=n1 service_name=nginx");

    let mut annotated = pod(1);
    annotated["metadata"]["annotations"] = json!({"pyroscope.io/service_name": "till"});
    let annotated = in_pod(serde_json::from_value(annotated).unwrap());
    assert!(labels("", &annotated).ends_with("service_name=till"));
}

#[test]
fn actions_do_what_they_do_in_prometheus() {
    let cases = [
        ("{source_labels: [a, none, b], target_label: x}", "x=Foo;;baz"),
        (
            "{source_labels: [a], regex: 'F(?P<o>.)(.)', target_label: 'x$2', replacement: '${o}!'}",
            "xo=o!",
        ),
        ("{source_labels: [a], regex: oo, target_label: x, replacement: unanchored}", ""),
        ("{target_label: x, replacement: 1}, {target_label: x, replacement: ''}", ""),
        ("{action: lowercase, source_labels: [a], target_label: x}", "x=foo"),
        ("{action: Uppercase, source_labels: [a], target_label: x}", "x=FOO"),
        ("{action: hashmod, source_labels: [b], modulus: 1000, target_label: x}", "x=976"),
        (
            "{action: labelmap, regex: __meta_kubernetes_pod_label_(.+), replacement: x_$1}",
            "x_app_kubernetes_io_name=web",
        ),
        ("{target_label: x, replacement: 1}, {action: labeldrop, regex: x}", ""),
        (
            "{source_labels: [__meta_kubernetes_pod_controller_kind, __meta_kubernetes_pod_container_image, \
             __meta_kubernetes_pod_ready, __meta_kubernetes_pod_ip, __meta_process_exe, __process_pid__], \
             separator: ',', target_label: x}",
            "x=ReplicaSet,web:1,true,10.0.0.1,/bin/nginx,7",
        ),
    ];
    for (rules, expected) in cases {
        let config = format!(
            "labels: {{a: Foo, b: baz}}\nrelabel_configs: [{rules}, {{action: labelkeep, regex: x.*}}]"
        );
        let expected = format!("{expected} service_name=shop/app");
        assert_eq!(labels(&config, &web()), expected.trim(), "{rules}");
    }
}

#[test]
fn a_whole_cgroup_is_dropped_only_if_no_fact_of_the_process_had_a_say() {
    let verdict = |rules, place: &Place| judge(&format!("relabel_configs: [{rules}]"), place);
    for rules in [
        "{action: drop, source_labels: [namespace], regex: shop}",
        "{action: keep, source_labels: [service_name], regex: shop}",
        "{action: dropequal, source_labels: [pod], target_label: __meta_kubernetes_pod_name}",
        "{action: keepequal, source_labels: [pod], target_label: node}",
    ] {
        assert_eq!(verdict(rules, &web()), Verdict::DropPlace, "{rules}");
        let opposite = match rules.contains("drop") {
            true => rules.replace("drop", "keep"),
            false => rules.replace("keep", "drop"),
        };
        let kept = judge(&format!("relabel_configs: [{opposite}]"), &web());
        assert!(matches!(kept, Verdict::Keep(_)), "{opposite}");
    }
    for rules in [
        "{action: drop, source_labels: [__meta_process_comm], regex: nginx}",
        "{action: drop, source_labels: [service_name], regex: nginx}",
        "{action: keepequal, source_labels: [node], target_label: __process_pid__}",
        "{action: labelmap, regex: __meta_process_(.*)}, {action: keep, source_labels: [exe], regex: x}",
    ] {
        assert_eq!(verdict(rules, &outside("/")), Verdict::DropProcess, "{rules}");
    }
}

#[test]
fn a_meta_label_that_nothing_sets_is_pointed_out() {
    let config = Config::from_text(
        "relabel_configs:
        - {source_labels: [__meta_process_exe, __meta_kubernetes_pod_label_app], target_label: __meta_mine}
        - {source_labels: [__meta_mine, __meta_process_uid, __meta_docker_container_name], action: keep}",
    );
    let expected =
        "rule 2 of relabel_configs reads __meta_docker_container_name, which Cairn never sets";
    assert_eq!(unknown_labels(&config), [expected]);
}

#[test]
fn details_are_read_only_for_a_rule_that_names_them_and_a_drop_waits_for_them() {
    let policy = |rules| Policy::new(&Config::from_text(&format!("relabel_configs: [{rules}]")));
    assert_eq!(policy("{action: labelmap, regex: __meta_process_(.*)}").wanted_details(), []);
    let named = policy("{action: labelmap, regex: '__meta_process_(uid|cwd)'}");
    assert_eq!(named.wanted_details(), [Detail::Cwd, Detail::Uid]);

    let policy = policy("{action: keep, source_labels: [__meta_process_username], regex: www}");
    let verdict = |name: Option<&str>| {
        let details = name.map(|name| vec![(Detail::Username, name.to_owned())]);
        policy.judge(&process(7, "nginx"), details.as_ref(), &web())
    };
    assert_eq!([None, Some("root")].map(verdict), [Verdict::DropForNow, Verdict::DropProcess]);
    assert!(matches!(verdict(Some("www")), Verdict::Keep(_)));
}

#[test]
fn the_manuals_rules_give_alloys_series() {
    let guide = include_str!("../../../../docs/alloy.md");
    let rules = guide.split("```").nth(1).unwrap().trim_start_matches("yaml");
    assert!(labels(rules, &web()).ends_with("service_name=ebpf/shop/app"));
    assert_eq!(judge(rules, &outside("/system.slice/db.service")), Verdict::DropPlace);
    let mut annotated = pod(1);
    annotated["metadata"]["annotations"] = json!({"pyroscope.io/service_name": "till"});
    let annotated = in_pod(serde_json::from_value(annotated).unwrap());
    assert!(labels(rules, &annotated).ends_with("service_name=till"));
}
