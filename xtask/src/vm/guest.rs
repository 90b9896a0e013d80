//! A virtual machine under software emulation that runs one command.
//!
//! Its root is a tmpfs with the host's `/usr` and `/etc`, so the host's programs run in it.
//! A guest of another architecture has those of a small Debian system.
//! Writes to `/etc` stay in the guest. BusyBox's programs are in `/busybox`, last on `PATH`.
//! It has cgroup v2, loads modules on demand, and has no tracefs mounted.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::kernel::Kernel;
use super::{initramfs, tools};
use crate::arch::Arch;
use crate::command::{Checked, quote};

/// The guest's own address, on `eth0`.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
/// Where the guest finds the ports of [`Forward::ToHost`] and [`Forward::Program`].
pub const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 100);

pub struct Guest {
    pub arch: Arch,
    pub kernel: Kernel,
    pub cpus: u32,
    pub memory_mebibytes: u32,
    pub kernel_arguments: Vec<&'static str>,
    /// Loaded before the command starts.
    pub modules: Vec<&'static str>,
    pub shares: Vec<Share>,
    /// The only ways in and out. With none, the guest has no network card.
    pub forwards: Vec<Forward>,
    pub disk: Option<ScratchDisk>,
    /// A file for the command's output, in place of the standard output.
    pub output: Option<PathBuf>,
}

/// A folder of the host.
#[derive(Clone)]
pub struct Share {
    pub path: PathBuf,
    /// Where the guest has it.
    pub point: PathBuf,
    /// The guest caches a read-only share, and misses changes that the host makes later.
    pub writable: bool,
}

impl Share {
    /// At the same absolute path in the guest.
    pub fn read_only(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { point: path.clone(), path, writable: false }
    }
}

/// A TCP port. The host's end is on its loopback address.
pub enum Forward {
    ToHost {
        port: u16,
    },
    ToGuest {
        host_port: u16,
        guest_port: u16,
    },
    /// Each connection starts a program on the host, and becomes its standard streams.
    Program {
        port: u16,
        words: Vec<String>,
    },
}

/// An empty ext4 file system that ends with the guest.
pub struct ScratchDisk {
    pub mount_point: &'static str,
    pub gibibytes: u64,
}

impl Guest {
    pub fn new(arch: Arch, kernel: Kernel) -> Self {
        Self {
            arch,
            kernel,
            cpus: 2,
            memory_mebibytes: 2048,
            kernel_arguments: Vec::new(),
            modules: Vec::new(),
            shares: Vec::new(),
            forwards: Vec::new(),
            disk: None,
            output: None,
        }
    }

    /// Boots, and runs `command` as root with its arguments, its folder and the variables set on it.
    pub fn start(&self, command: &Command) -> Result<Running> {
        let kernel = self.kernel.fetch(self.arch)?;
        let folder = TempDir::with_prefix("cairn-guest-")?;
        let file = |name| folder.path().join(name);

        let root = if self.arch == Arch::HOST { "/".into() } else { tools::system(self.arch)? };
        let system = |name| Share { path: root.join(name), ..Share::read_only(format!("/{name}")) };
        let mut shares = vec![system("usr"), system("etc"), Share::read_only(&kernel.modules)];
        shares.extend(self.shares.iter().cloned());
        // A folder is mounted before those inside it.
        shares.sort_by(|one, other| one.point.cmp(&other.point));
        let initramfs = initramfs::build(self, &kernel, &shares, command, folder.path())?;

        let mut qemu = tools::qemu(self.arch)?;
        let (machine, arguments) = machine(self.arch);
        qemu.args(["-nodefaults", "-no-reboot", "-display", "none"])
            .args(["-accel", tools::accelerator(self.arch)?])
            .args(machine.split(' '))
            .args(["-smp", &self.cpus.to_string()])
            .args(["-m", &self.memory_mebibytes.to_string()])
            .args([Path::new("-kernel"), &kernel.image])
            .args([Path::new("-initrd"), &initramfs])
            .arg("-append")
            .arg([&[KERNEL_ARGUMENTS, arguments], &*self.kernel_arguments].concat().join(" "))
            .args(["-serial", &format!("file:{}", file("console").display())])
            .args(["-chardev", "stdio,id=output"])
            .args(["-chardev", &format!("file,id=status,path={}", escape(file("status")))]);
        for (tag, share) in shares.iter().enumerate() {
            qemu.arg("-virtfs").arg(format!(
                "local,path={},mount_tag=share{tag},security_model=none,multidevs=remap{}",
                escape(&share.path),
                if share.writable { "" } else { ",readonly=on" },
            ));
        }
        if !self.forwards.is_empty() {
            qemu.args(["-netdev", &self.network()?]);
            qemu.args(["-device", "virtio-net-pci,netdev=net,romfile="]);
        }
        if let Some(disk) = &self.disk {
            format_disk(&file("disk"), disk.gibibytes)?;
            let image = escape(file("disk"));
            let drive = format!("file={image},format=raw,if=virtio,cache=unsafe");
            qemu.args(["-drive", &drive]);
        }
        if let Some(path) = &self.output {
            qemu.stdout(File::create(path)?);
        }
        let qemu = qemu.stdin(Stdio::null()).spawn();
        let qemu = qemu.context("cannot start QEMU")?;
        Ok(Running { qemu, folder })
    }

    fn network(&self) -> Result<String> {
        let busybox = escape(tools::busybox(Arch::HOST)?);
        let rules = self.forwards.iter().map(|forward| match forward {
            // QEMU's own forwarding carries one connection only, so each gets a process.
            Forward::ToHost { port } => {
                format!(",guestfwd=tcp:{HOST_ADDRESS}:{port}-cmd:'{busybox}' nc 127.0.0.1 {port}")
            }
            Forward::Program { port, words } => {
                let line = Vec::from_iter(words.iter().map(quote)).join(" ");
                format!(",guestfwd=tcp:{HOST_ADDRESS}:{port}-cmd:{}", escape(line))
            }
            Forward::ToGuest { host_port, guest_port } => {
                format!(",hostfwd=tcp:127.0.0.1:{host_port}-{GUEST_ADDRESS}:{guest_port}")
            }
        });
        let rules: String = rules.collect();
        Ok(format!("user,id=net,restrict=on,ipv6=off{rules}"))
    }
}

const KERNEL_ARGUMENTS: &str = "loglevel=5 panic=-1 mitigations=off cryptomgr.notests";

/// QEMU's options for a machine whose `ttyS1` is `output` and whose `ttyS2` is `status`, and its
/// kernel's arguments. Neither has wide vectors, which are slow to emulate.
fn machine(arch: Arch) -> (&'static str, &'static str) {
    match arch {
        Arch::Amd64 => (
            "-cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt \
             -device isa-serial,index=1,chardev=output -device isa-serial,index=2,chardev=status",
            // A busy host makes the emulated clocks look broken.
            "console=ttyS0 no_timer_check tsc=reliable",
        ),
        Arch::Arm64 => (
            "-machine virt,gic-version=3 -cpu max,pauth-impdef=on,sve=off,sme=off,lpa2=off \
             -device pci-serial-4x,chardev2=output,chardev3=status",
            "console=ttyAMA0",
        ),
    }
}

/// A value in one of QEMU's lists of options.
fn escape(value: impl AsRef<OsStr>) -> String {
    value.as_ref().to_string_lossy().replace(',', ",,")
}

/// A guest that has been started. Dropping it ends the guest, and so does its thread's end.
pub struct Running {
    qemu: Child,
    folder: TempDir,
}

impl Running {
    /// The command's exit status, once it has ended. A guest that ends without one is an error.
    pub fn status(&mut self) -> Result<Option<u8>> {
        let Some(end) = self.qemu.try_wait()? else {
            return Ok(None);
        };
        ensure!(end.success(), "QEMU ended with {end}");
        let status = fs::read_to_string(self.folder.path().join("status"))?;
        let status = status.trim().parse().ok().with_context(|| {
            let console = self.console();
            format!("the guest stopped before its command ended; its console:\n{console}")
        })?;
        Ok(Some(status))
    }

    pub fn wait(&mut self, limit: Duration) -> Result<u8> {
        let start = Instant::now();
        loop {
            if let Some(status) = self.status()? {
                return Ok(status);
            }
            ensure!(
                start.elapsed() < limit,
                "the guest still runs after {limit:?}; its console:\n{}",
                self.console()
            );
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// The kernel's warnings and errors so far, and those of the start-up.
    pub fn console(&self) -> String {
        match fs::read(self.folder.path().join("console")) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
            Err(error) => format!("cannot read it: {error}"),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(error) = self.qemu.kill().and_then(|()| self.qemu.wait()) {
            eprintln!("cannot end QEMU: {error}");
        }
    }
}

/// Makes an empty ext4 image that takes room only as it fills.
fn format_disk(image: &Path, gibibytes: u64) -> Result<()> {
    File::create(image)?.set_len(gibibytes << 30)?;
    Command::new("/sbin/mkfs.ext4").args(["-q", "-O", "^has_journal"]).arg(image).run()
}
