//! Reads from a cgroup's path which pod, container or service it belongs to.

/// The owner of a cgroup. It may be named at any depth of the path, because a cgroup namespace or a
/// nested node moves the root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// A pod's UID, or a static pod's hash.
    pub pod: Option<String>,
    /// 64 hexadecimal digits.
    pub container: Option<String>,
    /// A systemd service outside any pod or container, such as `nginx.service`.
    pub unit: Option<String>,
}

impl Owner {
    /// The innermost pod and container count.
    pub fn of(path: &str) -> Self {
        let mut owner = Self::default();
        for part in path.split(['/', ':']) {
            if let Some(uid) = pod_uid(part) {
                (owner.pod, owner.container) = (Some(uid), None);
            } else if let Some(id) = container_id(part) {
                owner.container = Some(id.to_owned());
            } else if part.ends_with(".service") {
                owner.unit = Some(part.to_owned());
            } else if part.ends_with(".scope") {
                owner.unit = None;
            }
        }
        if owner.is_contained() {
            owner.unit = None;
        }
        owner
    }

    pub fn is_contained(&self) -> bool {
        self.pod.is_some() || self.container.is_some()
    }

    /// Higher for a more specific owner.
    pub fn detail(&self) -> impl Ord + use<> {
        [&self.pod, &self.container, &self.unit].map(Option::is_some)
    }
}

fn pod_uid(part: &str) -> Option<String> {
    let (before, uid) = part.trim_end_matches(".slice").rsplit_once("pod")?;
    let uid = uid.replace('_', "-");
    let starts_a_word = before.is_empty() || before.ends_with('-');
    (starts_a_word && is_hex(&uid.replace('-', ""), 32)).then_some(uid)
}

fn container_id(part: &str) -> Option<&str> {
    let name = part.trim_end_matches(".scope");
    let (runtime, id) = name.rsplit_once('-').unwrap_or(("", name));
    (is_hex(id, 64) && !runtime.ends_with("conmon")).then_some(id)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "2c48913c-b29f-11e7-9350-020968147796";

    fn owner(path: &str) -> Owner {
        let path = path
            .replace("U_ID", &UID.replace('-', "_"))
            .replace("UID", UID)
            .replace("CID", &"c1".repeat(32))
            .replace("NODE", &"0d".repeat(32));
        Owner::of(&path)
    }

    #[test]
    fn every_layout_gives_its_pod_and_container() {
        let expected =
            Owner { pod: Some(UID.to_owned()), container: Some("c1".repeat(32)), unit: None };
        for path in [
            "/kubepods/burstable/podUID/CID",
            "/kubepods/podUID/CID/init",
            "/kubepods/besteffort/podUID/crio-CID",
            "/kubepods.slice/kubepods-podU_ID.slice/docker-CID.scope",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/crio-CID.scope/container",
            "/system.slice/containerd.service/kubepods-burstable-podU_ID.slice:cri-containerd:CID",
            "/system.slice/docker-NODE.scope/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice/cri-containerd-CID.scope",
            "/../../../burstable/podUID/CID",
            "/kubepods/podUID/CID/system.slice/inner.service",
        ] {
            assert_eq!(owner(path), expected, "{path}");
        }
    }

    #[test]
    fn a_monitor_is_no_container_and_a_static_pod_has_a_hash() {
        let monitor = owner("/docker/NODE/kubepods-podU_ID.slice/crio-conmon-CID.scope");
        assert_eq!((monitor.pod.unwrap(), monitor.container), (UID.into(), None));
        let hash = "ab".repeat(16);
        assert_eq!(owner(&format!("/kubepods/pod{hash}/CID")).pod, Some(hash));
    }

    #[test]
    fn outside_kubernetes_there_are_containers_and_services() {
        for path in ["/docker/CID", "/system.slice/docker-CID.scope"] {
            let found = owner(path);
            assert_eq!((found.pod, found.container), (None, Some("c1".repeat(32))));
        }
        let unit = owner("/system.slice/nginx.service/workers").unit;
        assert_eq!(unit.unwrap(), "nginx.service");
        for path in [
            "/",
            "/kubepods",
            "/user.slice/user-0.slice/session-4.scope",
            "/user.slice/user@0.service/app.slice/vte-spawn-1.scope",
        ] {
            assert_eq!(owner(path), Owner::default(), "{path}");
        }
    }
}
