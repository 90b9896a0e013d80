//! The labels that rules start from. Names are those of Prometheus and Alloy, where they have one.

use cairn_profile::Process;

use super::details::Detail;
use super::relabel::Labels;
use crate::output::discovery::{Place, Pod};

const SERVICE_ANNOTATION: &str = "pyroscope.io/service_name";
const HEAP_ANNOTATION: &str = "cairn/heap";
/// The daemon follows the heaps of the processes for which this ends up as `true`.
pub const HEAP: &str = "__heap__";
/// As many digits of an ID as `docker ps` and `crictl ps` both show.
const SHORT_ID: usize = 12;

/// The facts that can differ between the processes of one cgroup.
pub fn of_process(process: &Process) -> [(&'static str, String); 4] {
    [
        ("__process_pid__", process.pid.0.to_string()),
        ("__meta_process_comm", process.name.clone()),
        ("__meta_process_exe", executable(process).to_owned()),
        ("__meta_process_kernel_thread", process.kernel_thread.to_string()),
    ]
}

pub fn of_place(place: &Place) -> Labels {
    let mut labels = Labels::default();
    let owner = &place.cgroup.owner;
    let container_id = owner.container.as_deref().unwrap_or_default();
    labels.set("__meta_process_cgroup_path", &place.cgroup.path);
    labels.set("__container_id__", container_id);
    labels.set("systemd_unit", owner.unit.as_deref().unwrap_or_default());
    match &place.pod {
        Some(pod) => add_pod(pod, &mut labels),
        None => labels.set("container_id", container_id),
    }
    if let Some(container) = &place.container {
        labels.set("container", &container.name);
        for (name, value) in [
            ("name", &container.name),
            ("id", &container.id),
            ("image", &container.image),
            ("init", &container.init.to_string()),
        ] {
            labels.set(&format!("__meta_kubernetes_pod_container_{name}"), value);
        }
    }
    labels
}

fn add_pod(pod: &Pod, labels: &mut Labels) {
    let metadata = &pod.metadata;
    labels.set("namespace", &metadata.namespace);
    labels.set("pod", &metadata.name);
    labels.set(HEAP, metadata.annotations.get(HEAP_ANNOTATION).cloned().unwrap_or_default());
    labels.set("__meta_kubernetes_namespace", &metadata.namespace);
    let mut set =
        |name: &str, value: &str| labels.set(&format!("__meta_kubernetes_pod_{name}"), value);
    set("name", &metadata.name);
    set("uid", &metadata.uid);
    set("node_name", &pod.spec.node_name);
    set("ip", &pod.status.pod_ip);
    set("host_ip", &pod.status.host_ip);
    set("phase", &pod.status.phase);
    set("ready", &pod.readiness());
    if let Some(controller) = pod.controller() {
        set("controller_kind", &controller.kind);
        set("controller_name", &controller.name);
    }
    for (kind, pairs) in [("label", &metadata.labels), ("annotation", &metadata.annotations)] {
        for (name, value) in pairs {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            set(&format!("{kind}_{name}"), value);
            set(&format!("{kind}present_{name}"), "true");
        }
    }
}

/// The service that a pod's owner has named.
pub fn annotated_service(place: &Place) -> Option<String> {
    let annotations = &place.pod.as_ref()?.metadata.annotations;
    annotations.get(SERVICE_ANNOTATION).filter(|name| !name.is_empty()).cloned()
}

/// The service that the processes in this place belong to by default, if there is one.
pub fn shared_service(place: &Place) -> Option<String> {
    if let Some(Pod { metadata, .. }) = place.pod.as_deref() {
        return Some(format!("{}/{}", metadata.namespace, place.container.as_ref()?.name));
    }
    let owner = &place.cgroup.owner;
    let name = match &owner.container {
        Some(id) => id.get(..SHORT_ID)?,
        None => owner.unit.as_ref()?.trim_end_matches(".service").split('@').next()?,
    };
    Some(name.to_owned())
}

/// The service of a process whose place names none.
pub fn own_service(process: &Process, pod: Option<&Pod>) -> String {
    let program = match executable(process).rsplit('/').next() {
        _ if process.kernel_thread => "kernel",
        None | Some("") => &process.name,
        Some(file_name) => file_name,
    };
    match pod {
        Some(pod) => format!("{}/{program}", pod.metadata.namespace),
        None => program.to_owned(),
    }
}

fn executable(process: &Process) -> &str {
    let path = process.executable.as_deref().unwrap_or_default();
    path.trim_end_matches(" (deleted)")
}

/// Whether Cairn can set a label of this name, which begins with `__`.
pub fn is_known(name: &str) -> bool {
    const OF_PROCESS: [&str; 4] = ["comm", "exe", "kernel_thread", "cgroup_path"];
    const OF_POD: [&str; 13] = [
        "name",
        "uid",
        "node_name",
        "ip",
        "host_ip",
        "phase",
        "ready",
        "controller_kind",
        "controller_name",
        "container_name",
        "container_id",
        "container_image",
        "container_init",
    ];
    const FAMILIES: [&str; 4] = ["label_", "labelpresent_", "annotation_", "annotationpresent_"];
    let of_pod =
        |rest: &str| OF_POD.contains(&rest) || FAMILIES.iter().any(|start| rest.starts_with(start));
    ["__process_pid__", "__container_id__", "__meta_kubernetes_namespace"].contains(&name)
        || Detail::ALL.iter().any(|detail| detail.label() == name)
        || name.strip_prefix("__meta_process_").is_some_and(|rest| OF_PROCESS.contains(&rest))
        || name.strip_prefix("__meta_kubernetes_pod_").is_some_and(of_pod)
}
