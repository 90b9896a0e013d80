//! The guest: containerd and a kubelet, with stand-ins for kube-proxy and the cluster's DNS.

use std::net::UdpSocket;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use serde_json::json;

use super::credentials::Credentials;
use super::{API_SERVICE, NODE_NAME, Ports};
use crate::command::Checked;
use crate::dist::tree::entries;
use crate::vm::guest::{GUEST_ADDRESS, HOST_ADDRESS};

pub const PACKAGES: [&str; 5] =
    ["apparmor", "containerd", "containernetworking-plugins", "etcd-server", "runc"];

/// On the host: writes the node's configuration into `folder`.
pub fn describe(
    folder: &Path,
    ports: &Ports,
    credentials: &Credentials,
    runtime: &Path,
    kubernetes: &Path,
) -> Result<()> {
    symlink(runtime, folder.join("runtime"))?;
    symlink(kubernetes.join("kubelet"), folder.join("kubelet"))?;
    credentials.kubeconfig(&HOST_ADDRESS.to_string(), ports.api)?;

    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "port": ports.kubelet,
        "tlsCertFile": credentials.certificate,
        "tlsPrivateKeyFile": credentials.key,
        "authentication": {"x509": {"clientCAFile": credentials.authority}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "clusterDNS": [GUEST_ADDRESS.to_string()],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "makeIPTablesUtilChains": false,
        "syncFrequency": "15s",
    });
    fs::write(folder.join("kubelet.json"), kubelet.to_string())?;

    let containerd = format!(
        "version = 2\n\
         [plugins.'io.containerd.grpc.v1.cri']\n\
         sandbox_image = 'pause:test'\n\
         cni = {{ bin_dir = '{0}/runtime/usr/lib/cni', conf_dir = '{0}/cni' }}\n",
        folder.display()
    );
    fs::write(folder.join("containerd.toml"), containerd)?;

    // Pods share the guest's own network, so they reach the host without address translation.
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{
        "type": "bridge",
        "bridge": "pods",
        "ipam": {
            "type": "host-local",
            "subnet": "10.0.2.0/24",
            "rangeStart": "10.0.2.128",
            "gateway": GUEST_ADDRESS.to_string(),
            "routes": [{"dst": "0.0.0.0/0"}],
        },
    }]});
    fs::create_dir(folder.join("cni"))?;
    fs::write(folder.join("cni/pods.conflist"), network.to_string())?;
    Ok(())
}

/// In the guest: runs until the kubelet ends.
pub fn run(folder: &Path, api_port: u16) -> Result<()> {
    env::set_current_dir(folder)?;
    let inherited = env::var("PATH")?;
    let path =
        format!("{0}/runtime/usr/bin:{0}/runtime/usr/sbin:/sbin:{inherited}", folder.display());
    let command = |line: &str| {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env("PATH", &path);
        command
    };

    let hardware_address = fs::read_to_string("/sys/class/net/eth0/address")?;
    for line in [
        "ip address flush dev eth0",
        &format!("ip link add pods address {} type bridge", hardware_address.trim()),
        "ip link set eth0 master pods",
        "ip link set pods up",
        &format!("ip address add {GUEST_ADDRESS}/24 dev pods"),
        &format!("ip address add {API_SERVICE}/32 dev lo"),
        // containerd confines pods with AppArmor only if it finds this and /sbin/apparmor_parser.
        "mount -t securityfs securityfs /sys/kernel/security",
        "rm /sbin",
        "cp -a runtime/sbin /sbin",
        "mkdir -p /etc/apparmor /etc/apparmor.d",
        "touch /etc/apparmor/parser.conf",
    ] {
        command(line).run()?;
    }
    let names = UdpSocket::bind((GUEST_ADDRESS, 53))?;
    thread::spawn(move || eprintln!("DNS has ended: {:?}", resolve_all_to_host(&names)));

    // The guest's end is theirs too.
    let _servers = [
        command(&format!("/busybox/nc -ll -p 443 -e /busybox/nc {HOST_ADDRESS} {api_port}"))
            .spawn()?,
        command("containerd --config=containerd.toml").spawn()?,
    ];
    for image in entries(folder)? {
        if image.extension().is_some_and(|ending| ending == "tar") {
            let import = "ctr --connect-timeout=5m --namespace=k8s.io images import";
            command(import).arg(image).run()?;
        }
    }
    command("./kubelet --config=kubelet.json")
        .arg(format!("--kubeconfig={HOST_ADDRESS}.kubeconfig"))
        .arg(format!("--hostname-override={NODE_NAME}"))
        .arg(format!("--node-ip={GUEST_ADDRESS}"))
        .run()
}

/// Gives the host's address for every name, and no other kind of record.
fn resolve_all_to_host(socket: &UdpSocket) -> Result<()> {
    const HEADER_BYTES: usize = 12;
    const ADDRESS_IN_INTERNET: [u8; 4] = [0, 1, 0, 1];
    let mut buffer = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut buffer)?;
        let question = (buffer.get(HEADER_BYTES..length)).context("a query is too short")?;
        let answers = u8::from(question.ends_with(&ADDRESS_IN_INTERNET));
        let flags_and_counts = [0x81, 0x80, 0, 1, 0, answers, 0, 0, 0, 0];
        let mut reply = [&buffer[..2], &flags_and_counts, question].concat();
        if answers == 1 {
            let (same_name, one_minute, four_bytes) = ([0xc0, 12], [0, 0, 0, 60], [0, 4]);
            let address = HOST_ADDRESS.octets();
            let record = [&same_name[..], &ADDRESS_IN_INTERNET, &one_minute, &four_bytes, &address];
            reply.extend(record.concat());
        }
        socket.send_to(&reply, client)?;
    }
}
