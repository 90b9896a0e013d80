use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mount::{UnmountFlags, unmount};

use super::*;

/// Two programs of one size and one build ID, with different names at one offset.
fn twins(shop: &Workshop) -> (PathBuf, FileOffset) {
    shop.build("twin", "-Wl,--build-id=0x0123456789abcdef -DWORK=play");
    let path = shop.build("app", "-Wl,--build-id=0x0123456789abcdef");
    let offset = shop.offset("app", "work");
    assert_eq!(offset, shop.offset("twin", "play"));
    (path, offset)
}

#[test]
fn a_deleted_program_whose_main_thread_has_left_is_named() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let path = shop.build("app", "");
    let offset = shop.offset("app", "work");
    let running = Running::start(&path, &["leave"]);
    let pid = running.pid();
    eventually(|| fs::read(format!("/proc/{pid}/maps")).unwrap().is_empty());
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let mut tids = tasks.map(|task| task.unwrap().file_name().to_str().unwrap().parse().unwrap());
    let mut seen = sighting_in(tids.find(|&tid| tid != pid).unwrap(), "/app");
    seen.1.pid = Pid(pid);
    thread::sleep(Duration::from_millis(15));
    fs::remove_file(&path).unwrap();
    let file = bench.find(&seen).unwrap();
    drop(running);
    assert_eq!(bench.function(&file, offset).unwrap(), "work");
    assert_eq!(bench.metric(r#"outcome="mapping""#), 1.0);
}

#[test]
fn an_open_file_is_found_after_its_process_and_its_path_have_gone() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let path = shop.build("app", "");
    let (seen, offset) = (sighting(&path), shop.offset("app", "work"));
    let first = bench.find(&seen).unwrap();
    fs::remove_file(&path).unwrap();
    let second = bench.find(&seen).unwrap();
    assert_eq!(first.id(), second.id());
    assert_eq!(bench.function(&second, offset).unwrap(), "work");
}

#[test]
fn a_range_that_holds_another_file_lends_no_name() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let (path, offset) = twins(&shop);
    let running = Running::start(&shop.path("twin"), &[]);
    let seen = (sighting(&path).0, sighting_in(running.pid(), "/twin").1);
    let file = bench.find(&seen).unwrap();
    assert_eq!(bench.function(&file, offset).unwrap(), "work");
    let twin = bench.open(&shop.path("twin"));
    assert_eq!(bench.function(&twin, offset).unwrap(), "play");
}

#[test]
fn a_file_that_was_replaced_before_it_was_found_is_refused() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let (path, _) = twins(&shop);
    for replace in ["cp twin app", "cp -p twin app", "cp --remove-destination twin app"] {
        let seen = sighting(&path);
        shop.run(replace);
        assert!(bench.find(&seen).is_none(), "{replace}");
    }
    assert_eq!(bench.metric(r#"outcome="mismatch""#), 3.0);
}

#[test]
fn another_generation_of_the_inode_is_refused() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    enter_private_mounts();
    shop.run("mkdir disk");
    shop.run("truncate -s 4M image");
    shop.run("mkfs.ext4 -q image");
    shop.run("mount -o loop image disk");
    let (mapped, context) = sighting(&shop.build("disk/app", ""));
    let listing = shop.run("lsattr -v disk/app");
    let generation: u64 = listing.split_whitespace().next().unwrap().parse().unwrap();
    for (claimed, is_found) in [(generation ^ 1, false), (generation, true)] {
        let mut mapped = MappedFile::clone(&mapped);
        mapped.inode.generation = Some(claimed);
        assert_eq!(bench.find(&(mapped.into(), context.clone())).is_some(), is_found);
    }
    shop.run("umount -l disk");
}

#[test]
fn a_file_that_changes_after_it_was_found_loses_its_names() {
    let shop = Workshop::new();
    for change in ["truncate -s 100 app", "cp twin app", "cp -p twin app"] {
        let bench = Bench::new();
        let (path, offset) = twins(&shop);
        shop.run("touch -r app twin");
        let file = bench.open(&path);
        assert_eq!(bench.function(&file, offset).unwrap(), "work");
        shop.run(change);
        assert_eq!(bench.function(&file, FileOffset(offset.0 + 1)), None, "{change:?}");
        assert_eq!(bench.function(&file, offset), None);
        assert_eq!(bench.rows(&file), unreadable());
        assert_eq!(bench.metric("cairn_file_failures_total"), 1.0);
        assert_ne!(bench.open(&path).id(), file.id());
    }
}

#[test]
fn a_file_that_is_renamed_keeps_its_names() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let file = bench.open(&shop.build("app", ""));
    assert_ne!(bench.rows(&file), unreadable());
    shop.run("mv app app.old");
    assert_eq!(bench.function(&file, shop.offset("app.old", "work")).unwrap(), "work");
}

#[test]
fn code_in_a_memfd_is_found_in_a_range_that_has_changed() {
    let bench = Bench::new();
    let mut memfd = fs::File::from(memfd_create("jit-code", MemfdFlags::CLOEXEC).unwrap());
    memfd.write_all(&[0xc3; 8192]).unwrap();
    // SAFETY: nothing else has this file, and the mapping is never read.
    let _code = unsafe { memmap2::MmapOptions::new().map_exec(memfd.as_raw_fd()) }.unwrap();
    let mut seen = sighting_in(std::process::id(), "memfd:jit-code");
    seen.1.range.end.0 -= 4096;
    let file = bench.find(&seen).unwrap();
    memfd.write_all(&[0xc3]).unwrap();
    assert_eq!(bench.rows(&file), Chunk::uniform(Rule::FramePointer));
}

#[test]
fn the_vdso_has_rows_and_names() {
    let bench = Bench::new();
    let seen = sighting_in(std::process::id(), "[vdso]");
    // SAFETY: both names end in a zero byte, and the vDSO is loaded already.
    let address = unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(vdso, c"__vdso_time".as_ptr()) as u64
    };
    let file = bench.find(&seen).unwrap();
    let offset = FileOffset(address - seen.1.range.start.0);
    assert_eq!(bench.function(&file, offset).unwrap(), "__vdso_time");
    assert_ne!(bench.rows(&file), unreadable());
}

#[test]
fn a_file_on_overlayfs_is_found_through_a_neighbour_and_then_let_go() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    enter_private_mounts();
    shop.run("mkdir lower top merged");
    shop.run("mount -t tmpfs none lower");
    shop.run("mount -t tmpfs none top");
    shop.run("mkdir top/upper top/work");
    shop.build("lower/app", "");
    let neighbour = Running::start(&shop.build("neighbour", ""), &[]);
    shop.run("mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work x merged");
    let running = Running::start(&shop.path("merged/app"), &[]);
    let seen = sighting_in(running.pid(), "merged/app");
    let while_running = bench.find(&seen).unwrap().id();
    drop(running);
    eventually(|| bench.metric("cairn_files_open") == 0.0);

    let file = bench.find(&seen).unwrap();
    assert_eq!(file.id(), while_running);
    assert_ne!(bench.rows(&file), unreadable());
    assert_eq!(bench.function(&file, shop.offset("lower/app", "work")).unwrap(), "work");
    let unmounted = || unmount(shop.path("merged"), UnmountFlags::empty()).is_ok();
    assert!(!unmounted());
    drop((file, neighbour));
    eventually(unmounted);
    shop.run("umount -l lower top");
}

#[test]
fn only_so_many_files_are_open() {
    let shop = Workshop::new();
    let bench = Bench::with(Settings { max_open_files: 1, linger: LONG, ..settings() });
    let first = bench.open(&shop.path("program.c"));
    let second = sighting(&shop.path("templates.cc"));
    assert!(bench.find(&second).is_none());
    assert_eq!(bench.metric(r#"outcome="limit""#), 1.0);
    drop(first);
    assert!(bench.find(&second).is_some());
}

#[test]
fn a_fifo_is_not_a_file() {
    let shop = Workshop::new();
    shop.run("mkfifo pipe");
    assert!(Bench::new().find(&sighting(&shop.path("pipe"))).is_none());
}
