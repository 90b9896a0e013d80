//! What a guest does between its boot and its command.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::guest::{GUEST_ADDRESS, Guest, Share};
use super::kernel::Unpacked;
use super::tools;
use crate::arch::Arch;
use crate::command::quote;

/// What it takes to reach the host's files, the other modules among them.
const BOOT_MODULES: [&str; 4] = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/busybox";

/// Writes the archive into `folder`, and returns its path.
pub fn build(
    guest: &Guest,
    kernel: &Unpacked,
    shares: &[Share],
    command: &Command,
    folder: &Path,
) -> Result<PathBuf> {
    let (root, busybox) = (folder.join("initramfs"), tools::busybox(guest.arch)?);
    let mut names = String::from("init\nmain\n");
    let mut add = |source: &Path, name: &Path| -> Result<()> {
        let mut parents: Vec<_> = name.ancestors().skip(1).collect();
        parents.pop();
        for parent in parents.iter().rev() {
            fs::create_dir_all(root.join(parent))?;
            names += &format!("{}\n", parent.display());
        }
        fs::copy(source, root.join(name))?;
        names += &format!("{}\n", name.display());
        Ok(())
    };
    add(&busybox, Path::new("busybox/busybox"))?;
    let modules = Path::new("lib/modules").join(&kernel.release);
    for file in kernel.files_of(&BOOT_MODULES)? {
        add(&kernel.modules.join(&file), &modules.join(&file))?;
    }
    for (name, steps) in
        [("init", make_root(kernel, shares)), ("main", run_command(guest, command))]
    {
        let script = format!("#!/busybox/busybox sh\nset -e\n{}\n", steps.join("\n"));
        fs::write(root.join(name), script)?;
        fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o755))?;
    }

    let (list, archive) = (folder.join("names"), folder.join("initramfs.cpio"));
    fs::write(&list, names)?;
    let status = Command::new(tools::busybox(Arch::HOST)?)
        .args(["cpio", "-o", "-H", "newc"])
        .current_dir(root)
        .stdin(File::open(list)?)
        .stdout(File::create(&archive)?)
        .status()?;
    ensure!(status.success(), "cpio ended with {status}");
    Ok(archive)
}

/// The root is a tmpfs of its own, because containers cannot pivot away from an initramfs.
fn make_root(kernel: &Unpacked, shares: &[Share]) -> Vec<String> {
    let mut steps = vec![
        "/busybox/busybox mkdir /proc /new".into(),
        "/busybox/busybox mount -t proc proc /proc".into(),
        "/busybox/busybox --install -s /busybox".into(),
        "export PATH=/busybox".into(),
        format!("modprobe -a {}", BOOT_MODULES.join(" ")),
        "mount -t tmpfs -o mode=755 root /new".into(),
        "cp -a /busybox /main /new".into(),
        "cd /new".into(),
        "mkdir -p dev mnt proc sys root run/etc run/work lib/modules var/lib var/log".into(),
        "mkdir -m 1777 tmp var/tmp".into(),
    ];
    for (tag, share) in shares.iter().enumerate() {
        let point = quote(format!("/new{}", share.point.display()));
        let mode = if share.writable { "cache=mmap" } else { "ro,cache=loose" };
        steps.push(format!("mkdir -p {point}"));
        steps.push(format!(
            "mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,{mode} share{tag} {point}"
        ));
    }
    steps.extend([
        "mount -t overlay -o lowerdir=etc,upperdir=run/etc,workdir=run/work etc etc".into(),
        "ln -s usr/bin usr/sbin usr/lib32 usr/lib64 .".into(),
        "ln -s ../run var".into(),
        "cd lib".into(),
        "for entry in ../usr/lib/*; do [ -e ${entry##*/} ] || ln -s $entry .; done".into(),
        format!("ln -s {} modules", quote(&kernel.modules)),
        "exec switch_root /new /main".into(),
    ]);
    steps
}

/// The command writes to the second serial port, and its status goes to the third.
fn run_command(guest: &Guest, command: &Command) -> Vec<String> {
    let mut steps = Vec::from(
        [
            "mount -t proc proc /proc",
            "mount -t sysfs sys /sys",
            "mount -t cgroup2 cgroup2 /sys/fs/cgroup",
            "mount -t devtmpfs dev /dev",
            "mkdir /dev/pts /dev/shm",
            "mount -t devpts devpts /dev/pts",
            "ln -s /proc/self/fd /dev/fd",
            "echo /busybox/modprobe >/proc/sys/kernel/modprobe",
            "hostname guest",
            "ip link set lo up",
            "stty -F /dev/ttyS1 -opost",
        ]
        .map(String::from),
    );
    steps.extend((guest.modules.iter()).map(|module| format!("modprobe {}", quote(module))));
    if !guest.forwards.is_empty() {
        steps.extend([
            "modprobe virtio_net".into(),
            format!("ip address add {GUEST_ADDRESS}/24 dev eth0"),
            "ip link set eth0 up".into(),
            "ip route add default via 10.0.2.2".into(),
        ]);
    }
    if let Some(disk) = &guest.disk {
        let point = quote(disk.mount_point);
        steps.push("modprobe -a virtio_blk crc32c_generic ext4".into());
        steps.push(format!("mkdir -p {point}"));
        steps.push(format!("mount -t ext4 /dev/vda {point}"));
    }
    if let Some(folder) = command.get_current_dir() {
        steps.push(format!("cd {}", quote(folder)));
    }
    let variables = (command.get_envs())
        .filter_map(|(name, value)| Some(format!("{}={}", name.display(), value?.display())));
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let words: Vec<_> = variables.map(quote).chain(words.map(quote)).collect();
    steps.extend([
        "set +e".into(),
        format!(
            "/usr/bin/env -i HOME=/root PATH={PATH} {} </dev/null >/dev/ttyS1 2>&1",
            words.join(" ")
        ),
        "echo $? >/dev/ttyS2".into(),
        // Setting a port's mode waits until its output has left.
        "stty -F /dev/ttyS1 opost".into(),
        "poweroff -f".into(),
    ]);
    steps
}
