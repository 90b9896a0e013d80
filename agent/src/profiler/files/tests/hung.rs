//! A FUSE server that takes one kind of request and never answers it.

use std::ffi::CString;
use std::fs;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::*;

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const FLUSH: u32 = 25;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;

/// Every name in it is one file of 4 KiB. Dropping it fails the requests that still wait.
struct HangingMount {
    path: PathBuf,
    hangs: Arc<AtomicBool>,
}

impl HangingMount {
    fn new(path: PathBuf, hang_on: u32) -> Self {
        let mut options = fs::File::options();
        let options = options.read(true).write(true);
        let options = std::os::unix::fs::OpenOptionsExt::custom_flags(options, libc::O_NONBLOCK);
        let mut device = options.open("/dev/fuse").unwrap();
        let fd = device.as_raw_fd();
        let data = format!("fd={fd},rootmode=40000,user_id=0,group_id=0,allow_other");
        let data = CString::new(data).unwrap();
        fs::create_dir(&path).unwrap();
        mount("hung", &path, "fuse", MountFlags::empty(), &*data).unwrap();
        let hangs = Arc::new(AtomicBool::new(false));
        let state = Arc::downgrade(&hangs);
        thread::spawn(move || {
            let mut request = vec![0; 1 << 16];
            while let Some(hangs) = state.upgrade() {
                if device.read(&mut request).is_err() {
                    thread::sleep(Duration::from_millis(1));
                    continue;
                }
                let opcode = u32::from_le_bytes(request[4..8].try_into().unwrap());
                let is_hanging = opcode == hang_on && hangs.load(Relaxed);
                if !is_hanging && ![FORGET, INTERRUPT, BATCH_FORGET].contains(&opcode) {
                    let body = answer(opcode, request[16]);
                    let error = if body.is_none() { -libc::ENOSYS } else { 0 };
                    let body = body.unwrap_or_default();
                    let head = [16 + 4 * body.len() as i32, error];
                    let (head, body) = (bytemuck::cast_slice(&head), bytemuck::cast_slice(&body));
                    device.write_all(&[head, &request[8..16], body].concat()).unwrap();
                }
            }
        });
        Self { path, hangs }
    }
}

impl Drop for HangingMount {
    fn drop(&mut self) {
        unmount(&self.path, UnmountFlags::DETACH).unwrap();
    }
}

/// The structures of protocol 7.31, as 32-bit words. Nothing may be cached.
fn answer(opcode: u32, node: u8) -> Option<Vec<u32>> {
    let attributes = |node: u8| {
        let mode = if node == 1 { 0o040_755 } else { 0o100_755 };
        let mut words = [0; 22];
        (words[0], words[2], words[15], words[16]) = (node.into(), 4096, mode, 1);
        words
    };
    Some(match opcode {
        INIT => [&[7, 31][..], &[0; 14]].concat(),
        LOOKUP => [&[2][..], &[0; 9], &attributes(2)].concat(),
        GETATTR => [&[0; 4][..], &attributes(node)].concat(),
        OPEN => vec![0; 4],
        READ => vec![0; 1024],
        FLUSH => Vec::new(),
        _ => return None,
    })
}

/// The files that have a line in the log.
fn reported_hangs(bench: &Bench) -> Vec<PathBuf> {
    bench.files.0.shared.hangs.lock().iter().map(|(path, ())| path.clone()).collect()
}

fn impatient() -> Bench {
    Bench::with(Settings { worker_deadline: Duration::from_secs(2), ..settings() })
}

#[test]
fn a_file_that_hangs_costs_only_itself() {
    let shop = Workshop::new();
    let healthy = shop.build("app", "");
    enter_private_mounts();
    for opcode in [OPEN, READ, FLUSH] {
        let bench = impatient();
        let mount = HangingMount::new(shop.path(&opcode.to_string()), opcode);
        let (hung, healthy) = (bench.open(&mount.path.join("app")), bench.open(&healthy));
        mount.hangs.store(true, Relaxed);
        bench.files.load_rows(&hung, ChunkIndex(0));
        bench.files.load_rows(&hung, ChunkIndex(1));
        assert_ne!(bench.rows(&healthy), unreadable(), "{opcode}");
        for _ in 0..2 {
            assert_eq!(bench.next_rows(), (hung.id(), unreadable()));
        }
        assert_eq!(bench.function(&hung, FileOffset(0)), None);
        assert_eq!(bench.function(&healthy, shop.offset("app", "work")).unwrap(), "work");
        assert_eq!(bench.metric("cairn_file_failures_total"), 1.0);
        assert_eq!(reported_hangs(&bench), [mount.path.join("app")]);
        drop((hung, mount));
        eventually(|| bench.metric("cairn_workers_stuck") == 0.0);
    }
}

#[test]
fn a_lookup_that_hangs_holds_a_worker_and_no_thread() {
    let (shop, bench) = (Workshop::new(), impatient());
    enter_private_mounts();
    let mount = HangingMount::new(shop.path("mount"), LOOKUP);
    let (mapped, mut context) = sighting(&mount.path.join("app"));
    let healthy = sighting(&shop.path("program.c"));
    context.pid = Pid(GONE + 1);
    mount.hangs.store(true, Relaxed);
    bench.files.find(Arc::clone(&mapped), context.clone());
    assert!(bench.find(&healthy).is_some());
    let reply = bench.replies.recv_timeout(LONG).unwrap();
    assert!(matches!(reply, Reply::Found { file: None, .. }));
    assert_eq!(bench.metric("cairn_file_requests_abandoned_total"), 0.0);
    eventually(|| bench.metric("cairn_workers_stuck") == 1.0);
    assert!(bench.find(&(mapped, context)).is_none());
    assert_eq!(reported_hangs(&bench), [mount.path.join("app")]);
    assert_eq!(bench.metric("cairn_worker_restarts_total"), 1.0);
    drop(mount);
    eventually(|| bench.metric("cairn_workers_stuck") == 0.0);
}
