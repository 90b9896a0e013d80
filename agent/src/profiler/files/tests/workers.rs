use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::{Signal, kill_process};

use super::*;

/// The one child of this process that maps `path`.
fn parser_of(path: &Path) -> Option<i32> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let lists = tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    let children: String = lists.collect();
    children.split_whitespace().map(|pid| pid.parse().unwrap()).find(|pid| {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap_or_default();
        maps.contains(path.to_str().unwrap())
    })
}

fn signal(pid: i32, signal: Signal) {
    kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
}

#[test]
fn the_parser_is_confined_and_ends_with_the_stage() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let path = shop.build("app", "");
    let _inheritable = rustix::io::dup(fs::File::open(shop.path("program.c")).unwrap()).unwrap();
    let file = bench.open(&path);
    bench.rows(&file);
    let pid = parser_of(&path).unwrap();
    let status =
        ["status", "limits"].map(|f| fs::read_to_string(format!("/proc/{pid}/{f}")).unwrap());
    let status = status.concat().split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "Uid: 65534 65534 65534 65534",
        "CapPrm: 0000000000000000 CapEff: 0000000000000000 CapBnd: 0000000000000000",
        "NoNewPrivs: 1 Seccomp: 2",
        "Max data size 268435456 268435456",
        "Max core file size 0 0",
        &format!("NSpgid: {pid} "),
    ] {
        assert!(status.contains(expected), "{expected} in {status}");
    }
    eventually(|| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        descriptors.flat_map(|descriptor| fs::read_link(descriptor.path())).all(|target| {
            let is_socket = target.to_str().unwrap().starts_with("socket:");
            is_socket
                || target.ends_with("statm")
                || target.ends_with("maps")
                || target == path
                || target == Path::new("/dev/null")
        })
    });
    eventually(|| bench.metric("cairn_worker_resident_memory_bytes") > 0.0);
    drop(bench);
    eventually(|| !Path::new(&format!("/proc/{pid}")).exists());
}

#[test]
fn a_parser_that_is_killed_costs_no_file_anything() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let path = shop.build("app", "-g");
    let (file, start) = (bench.open(&path), shop.offset("app", "work").0);
    for round in 0..3 {
        assert!(bench.has_line(&file, FileOffset(start + round)));
        signal(parser_of(&path).unwrap(), Signal::KILL);
    }
    assert_eq!(bench.metric(r#"restarts_total{reason="killed"}"#), 2.0);
    assert_eq!(bench.metric("cairn_file_failures_total"), 0.0);
}

#[test]
fn late_names_lose_their_lines_and_do_not_hold_up_rows() {
    let shop = Workshop::new();
    let bench = Bench::with(Settings { worker_deadline: Duration::from_secs(3), ..settings() });
    let path = shop.build("app", "-g");
    let (file, main) = (bench.open(&path), shop.offset("app", "main"));
    assert!(bench.has_line(&file, shop.offset("app", "work")));
    signal(parser_of(&path).unwrap(), Signal::STOP);
    let (files, same) = (bench.files.clone(), file.clone());
    let naming = thread::spawn(move || files.name(&same, &[main]).symbols);
    // Lets the request for names reach the stopped parser first.
    thread::sleep(Duration::from_millis(300));
    assert_ne!(bench.rows(&file), unreadable());
    assert!(!naming.is_finished());
    let plain = Symbol::Named(vec![cairn_profile::Line::function("main")]);
    assert_eq!(naming.join().unwrap(), [plain]);
    assert_eq!(bench.metric(r#"failures_total{reason="deadline"}"#), 1.0);
}

fn with_huge_dwarf(shop: &Workshop) -> PathBuf {
    let path = shop.build("huge", "-g");
    shop.run("truncate -s 32M zeros");
    shop.run("objcopy --update-section .debug_str=zeros huge");
    shop.run("objcopy --compress-debug-sections=zstd huge");
    path
}

#[test]
fn dwarf_beyond_the_memory_limit_costs_only_its_own_lines() {
    let shop = Workshop::new();
    let bench =
        Bench::with(Settings { worker_memory: WorkerMemory::Fixed(16 << 20), ..settings() });
    let (small, huge) =
        (bench.open(&shop.build("small", "-g")), bench.open(&with_huge_dwarf(&shop)));
    let start = shop.offset("huge", "work").0;
    for offset in (start..start + 5).map(FileOffset) {
        assert_eq!(bench.function(&huge, offset).unwrap(), "work");
        assert!(!bench.has_line(&huge, offset));
        assert!(bench.has_line(&small, offset));
    }
    assert_eq!(bench.metric("cairn_file_failures_total"), 1.0);
    assert!(bench.metric("cairn_worker_restarts_total") <= 1.0);
}

#[test]
fn a_parser_that_the_budget_has_cramped_condemns_no_file() {
    let (shop, monitor) = (Workshop::new(), Arc::new(MemoryMonitor::new(0)));
    let worker_memory = WorkerMemory::WithinBudget(256 << 20);
    let bench = Bench::with(Settings { worker_memory, monitor, ..settings() });
    assert!(!bench.has_line(&bench.open(&with_huge_dwarf(&shop)), shop.offset("huge", "work")));
    assert_eq!(bench.metric(r#"failures_total{reason="killed"}"#), 1.0);
    assert_eq!(bench.metric("cairn_file_failures_total"), 1.0);
}

#[test]
fn lines_return_to_cached_names_when_they_are_no_longer_shed() {
    let (shop, monitor) = (Workshop::new(), Arc::new(MemoryMonitor::new(100)));
    let bench = Bench::with(Settings { monitor: Arc::clone(&monitor), ..settings() });
    let (file, work) = (bench.open(&shop.build("app", "-g")), shop.offset("app", "work"));
    let now = Instant::now();
    monitor.judge(100, now);
    assert!(!bench.has_line(&file, work));
    monitor.judge(0, now);
    monitor.judge(0, now + Duration::from_secs(60));
    assert!(bench.has_line(&file, work));
}

#[test]
fn a_damaged_file_is_counted_once() {
    let (shop, bench) = (Workshop::new(), Bench::new());
    let path = shop.build("app", "");
    shop.run("truncate -s 40 app");
    let file = bench.open(&path);
    for offset in [1, 2].map(FileOffset) {
        assert_eq!(bench.rows(&file), unreadable());
        assert_eq!(bench.function(&file, offset), None);
    }
    assert_eq!(bench.metric(r#"reason="damaged""#), 1.0);
}

#[test]
fn promtool_accepts_the_metrics() {
    let families = Bench::new().registry.gather();
    let text = prometheus::TextEncoder::new().encode_to_string(&families).unwrap();
    let mut promtool = Command::new("promtool");
    let mut promtool = promtool.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}
