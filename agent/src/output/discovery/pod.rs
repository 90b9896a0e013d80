//! The parts of a pod that labels are made from, as the API server sends them.

use std::collections::BTreeMap;

use serde::Deserialize;

/// On a static pod's mirror: the hash that stands in its cgroups in place of the UID.
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub name: String,
    pub controller: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
    ephemeral_containers: Vec<ContainerSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct ContainerSpec {
    name: String,
    image: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    id: String,
    last_state: LastState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct LastState {
    terminated: Terminated,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: String,
}

/// One run of one of a pod's containers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    /// With its runtime, as in `containerd://ID`.
    pub id: String,
    pub name: String,
    pub image: String,
    pub init: bool,
}

impl Container {
    pub fn bare_id(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }
}

impl Pod {
    /// What its cgroups call it.
    pub fn cgroup_uid(&self) -> &str {
        let Metadata { annotations, uid, .. } = &self.metadata;
        // The kubelet makes the node the owner of a mirror pod. Trusting the annotation alone would
        // let one pod pose as another.
        let is_mirror = self.controller().is_some_and(|owner| owner.kind == "Node");
        annotations.get(MIRROR).filter(|_| is_mirror).unwrap_or(uid)
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.metadata.owner_references.iter().find(|owner| owner.controller)
    }

    /// `true`, `false` or `unknown`.
    pub fn readiness(&self) -> String {
        let ready = self.status.conditions.iter().find(|c| c.r#type == "Ready");
        ready.map_or("unknown", |ready| &ready.status).to_lowercase()
    }

    /// The current and the previous run of each container.
    pub fn containers(&self) -> Vec<Container> {
        let Self { spec, status, .. } = self;
        let kinds = [
            (&status.container_statuses, &spec.containers, false),
            (&status.init_container_statuses, &spec.init_containers, true),
            (&status.ephemeral_container_statuses, &spec.ephemeral_containers, false),
        ];
        let mut containers = Vec::new();
        for (statuses, specs, init) in kinds {
            for ContainerStatus { name, id, last_state } in statuses {
                let spec = specs.iter().find(|spec| spec.name == *name);
                let ids = [id, &last_state.terminated.id].into_iter();
                containers.extend(ids.filter(|id| !id.is_empty()).map(|id| Container {
                    id: id.clone(),
                    name: name.clone(),
                    image: spec.map(|spec| spec.image.clone()).unwrap_or_default(),
                    init,
                }));
            }
        }
        containers
    }
}
