//! Pods as an API server sends them.

use serde_json::{Value, json};

pub fn container_id(number: u32) -> String {
    format!("{number:08x}").repeat(8)
}

pub fn uid(number: u32) -> String {
    format!("{number:08x}-b29f-11e7-9350-020968147796")
}

pub fn pod(number: u32) -> Value {
    json!({
        "metadata": {
            "name": format!("web-{number}"),
            "namespace": "shop",
            "uid": uid(number),
            "resourceVersion": number.to_string(),
            "creationTimestamp": null,
            "labels": {"app.kubernetes.io/name": "web"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": true}],
        },
        "spec": {"nodeName": "n1", "containers": [{"name": "app", "image": "web:1"}]},
        "status": {
            "phase": "Running",
            "podIP": "10.0.0.1",
            "conditions": [{"type": "Ready", "status": "True", "lastProbeTime": null}],
            "containerStatuses": [{
                "name": "app",
                "containerID": format!("containerd://{}", container_id(number)),
                "lastState": {},
            }],
        },
    })
}
