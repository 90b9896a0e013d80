//! The node's pods, and those that were deleted not long ago.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::path::Owner;
use super::pod::{Container, Pod};

/// Many times what a kubelet runs. Beyond it, deleted and finished pods go first.
const MAX_PODS: usize = 4096;
/// For each pod, earlier runs included.
const MAX_CONTAINERS: usize = 64;

struct Entry {
    pod: Arc<Pod>,
    containers: Vec<Container>,
    deleted: Option<Instant>,
}

pub struct Pods {
    by_cgroup_uid: HashMap<String, Entry>,
    retention: Duration,
}

impl Pods {
    pub fn new(retention: Duration) -> Self {
        Self { by_cgroup_uid: HashMap::new(), retention }
    }

    pub fn count(&self) -> usize {
        self.by_cgroup_uid.len()
    }

    pub fn update(&mut self, pod: Pod, deleted: Option<Instant>) {
        let mut containers = pod.containers();
        if let Some(before) = self.by_cgroup_uid.remove(pod.cgroup_uid()) {
            for container in before.containers {
                let is_listed = containers.iter().any(|other| other.id == container.id);
                if !is_listed && containers.len() < MAX_CONTAINERS {
                    containers.push(container);
                }
            }
        }
        if self.count() >= MAX_PODS {
            self.evict();
        }
        let uid = pod.cgroup_uid().to_owned();
        let pod = Arc::new(pod);
        self.by_cgroup_uid.insert(uid, Entry { pod, containers, deleted });
    }

    /// Takes a whole list: any pod that it lacks has been deleted.
    pub fn replace(&mut self, pods: Vec<Pod>, now: Instant) {
        for entry in self.by_cgroup_uid.values_mut() {
            entry.deleted.get_or_insert(now);
        }
        pods.into_iter().for_each(|pod| self.update(pod, None));
    }

    pub fn expire(&mut self, now: Instant) {
        self.by_cgroup_uid
            .retain(|_, entry| entry.deleted.is_none_or(|time| now - time < self.retention));
    }

    /// A pod's sandbox is in no status, so it has a pod and no container.
    pub fn find(&self, owner: &Owner) -> Option<(Arc<Pod>, Option<Container>)> {
        let container_in = |entry: &Entry| {
            let id = owner.container.as_ref()?;
            entry.containers.iter().find(|c| c.bare_id() == id).cloned()
        };
        let by_uid = owner.pod.as_ref().and_then(|uid| self.by_cgroup_uid.get(uid));
        let entry = by_uid.or_else(|| {
            let mut entries = self.by_cgroup_uid.values();
            entries.find(|entry| container_in(entry).is_some())
        })?;
        Some((entry.pod.clone(), container_in(entry)))
    }

    fn evict(&mut self) {
        let idlest = self.by_cgroup_uid.iter().min_by_key(|(_, entry)| {
            let running = entry.pod.status.phase == "Running";
            (entry.deleted.is_none(), entry.deleted, running)
        });
        if let Some(uid) = idlest.map(|(uid, _)| uid.clone()) {
            self.by_cgroup_uid.remove(&uid);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::output::discovery::fixtures::{container_id, pod, uid};

    const RETENTION: Duration = Duration::from_secs(60);

    fn parsed(pod: Value) -> Pod {
        serde_json::from_value(pod).unwrap()
    }

    fn names(pods: &Pods, pod: &str, container: u32) -> Option<String> {
        let owner = Owner::of(&format!("/pod{pod}/{}", container_id(container)));
        let (pod, container) = pods.find(&owner)?;
        let container = container.map(|container| container.name);
        Some(format!("{}/{}", pod.metadata.name, container.unwrap_or_default()))
    }

    #[test]
    fn a_pod_that_a_list_lacks_is_kept_for_a_while() {
        let (mut pods, now) = (Pods::new(RETENTION), Instant::now());
        pods.replace(vec![parsed(pod(1)), parsed(pod(2))], now);
        pods.replace(vec![parsed(pod(2))], now);
        pods.expire(now + RETENTION / 2);
        assert_eq!(names(&pods, &uid(1), 1).unwrap(), "web-1/app");
        pods.expire(now + RETENTION);
        assert_eq!(names(&pods, &uid(1), 1), None);
        assert_eq!(names(&pods, &uid(2), 2).unwrap(), "web-2/app");
    }

    #[test]
    fn earlier_runs_of_a_container_are_known_and_a_sandbox_is_no_container() {
        let mut pods = Pods::new(RETENTION);
        pods.update(parsed(pod(1)), None);
        let mut restarted = pod(1);
        restarted["status"] = pod(2)["status"].take();
        pods.update(parsed(restarted), None);
        let found = [1, 2, 3].map(|container| names(&pods, &uid(1), container).unwrap());
        assert_eq!(found, ["web-1/app", "web-1/app", "web-1/"]);
        assert_eq!(names(&pods, "-unknown", 2).unwrap(), "web-1/app");
    }

    #[test]
    fn only_a_mirror_pod_is_found_by_its_hash() {
        let (mut pods, hash) = (Pods::new(RETENTION), "ab".repeat(16));
        let mut mirror = pod(1);
        mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": hash});
        pods.update(parsed(mirror.clone()), None);
        assert_eq!(names(&pods, &hash, 9), None);
        mirror["metadata"]["ownerReferences"][0]["kind"] = json!("Node");
        pods.update(parsed(mirror), None);
        assert_eq!(names(&pods, &hash, 9).unwrap(), "web-1/");
    }
}
