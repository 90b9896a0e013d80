use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_profile::Event;
use proptest::prelude::*;

use super::*;

const DETAILS: [Detail; 4] = [Detail::Lines, Detail::Caches, Detail::History, Detail::Queue];

fn host(cpus: u64, memory_limit: Option<u64>) -> Host {
    Host { cpus, memory_limit }
}

#[test]
fn the_budget_follows_the_cpus_and_stays_below_the_cgroups_limit() {
    let mebibytes = |wanted: Option<u64>, cpus, limit: Option<u64>| {
        let host = host(cpus, limit.map(|limit| limit * MIB));
        Budget::new(wanted.map(|wanted| wanted * MIB), Mode::Daemon, host).bytes() / MIB
    };
    assert_eq!((mebibytes(None, 2, None), mebibytes(None, 192, None)), (258, 448));
    assert_eq!((mebibytes(None, 2, Some(128)), mebibytes(Some(512), 2, Some(128))), (112, 112));
    assert_eq!(mebibytes(Some(64), 2, Some(128)), 64);
}

#[test]
fn a_budget_that_cannot_be_kept_says_why() {
    let mismatch = |wanted: Option<u64>, cpus, limit: u64| {
        let budget =
            Budget::new(wanted.map(|it| it * MIB), Mode::Daemon, host(cpus, Some(limit * MIB)));
        budget.mismatch().map(|mismatch| mismatch.detail).unwrap_or_default()
    };
    assert_eq!([mismatch(None, 2, 128), mismatch(Some(64), 2, 128)], ["", ""]);
    assert!(mismatch(None, 192, 1).ends_with("need 112.0 MiB, and its cgroup allows 1.0 MiB"));
    assert!(mismatch(Some(512), 2, 128).contains("112.0 MiB and not 512.0 MiB, as the cgroup"));
    assert!(mismatch(Some(48), 192, 512).contains("112.0 MiB and not 48.0 MiB, the least for 192"));
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn what_is_allocated_whole_leaves_most_of_the_budget(
        wanted in 32 * MIB..1 << 36,
        cpus in 1..1024_u64,
        frequency in 1..100_000_u32,
        mode in prop::sample::select(&[Mode::Daemon, Mode::Record]),
    ) {
        let budget = Budget::new(Some(wanted), mode, host(cpus, None));
        let limits = budget.limits(&[Event::Cpu { frequency }, Event::Mmap]);
        let rings = [
            limits.change_ring_bytes,
            limits.stack_ring_bytes,
            limits.cold_ring_bytes,
            limits.event_ring_bytes,
        ];
        prop_assert!(rings.iter().all(|&ring| ring.is_power_of_two() && ring >= 4096));
        prop_assert!(limits.stacks >= 1000 && limits.unwind_rows_bytes >= 64 << 10);
        let whole = rings.map(u64::from).iter().sum::<u64>()
            + cpus * (u64::from(limits.tracking_ring_bytes) - 128 * KIB)
            + u64::from(limits.unwind_rows_bytes)
            + u64::from(2 * limits.stacks + limits.processes + limits.waits) * 128;
        prop_assert!(whole <= budget.percent(30));

        let budget = budget.reserving(&[Event::Cpu { frequency }, Event::Mmap]);
        let parts = [Part::Model, Part::Names, Part::JitNames, Part::Profile, Part::History, Part::Queue, Part::Requests, Part::Parser];
        let shared: u64 = parts.map(|part| budget.share(part)).iter().sum();
        prop_assert!(shared >= budget.percent(30) && whole + shared + fixed(budget.host) <= budget.bytes());
    }
}

#[test]
fn the_tightest_limit_above_the_agent_counts_in_either_hierarchy() {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("pods/memory.max", "300\n"),
        ("pods/one/memory.max", "max\n"),
        ("pods/two/memory.high", "250\n"),
        ("other/memory.max", "1\n"),
        ("memory/memory.limit_in_bytes", "200\n"),
    ] {
        let file = root.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    let limit = |memberships| host::memory_limit(root.path(), memberships);
    assert_eq!(limit("0::/pods/one\n"), Some(300));
    assert_eq!(limit("0::/pods/two\n"), Some(250));
    assert_eq!(limit("5:pids:/other\n4:cpu,memory:/docker/a:b\n0::/\n"), Some(200));
    assert_eq!(limit("0::/\n"), None);
}

#[test]
fn detail_goes_in_order_and_returns_in_reverse_after_each_calm_minute() {
    let (monitor, start) = (MemoryMonitor::new(1000), Instant::now());
    let level_after = |(seconds, used)| {
        monitor.judge(used, start + Duration::from_secs(seconds));
        let level = DETAILS.iter().take_while(|&&detail| monitor.sheds(detail)).count();
        assert!(DETAILS[level..].iter().all(|&detail| !monitor.sheds(detail)));
        level
    };
    let rising = [(0, 900), (0, 901), (0, 950), (1, 950), (2, 800), (2, 950), (4, 950), (6, 950)];
    assert_eq!(rising.map(level_after), [0, 1, 1, 1, 1, 2, 3, 4]);
    assert_eq!(monitor.allowance(Detail::Queue, 80), 10);
    let falling = [(7, 10), (60, 800), (70, 10), (129, 10), (130, 10), (131, 10), (190, 10)];
    assert_eq!(falling.map(level_after), [4, 4, 4, 4, 3, 3, 2]);
}

#[test]
fn the_heap_is_trimmed_when_it_has_grown_and_now_and_then_when_it_has_not() {
    let at = Instant::now();
    let mut trim = monitor::Trim { at, used: 100 * MIB };
    let steps = [(104, 15), (110, 30), (50, 45), (55, 60), (50, 105), (50, 120)];
    let is_due = |(used, seconds)| trim.is_due_again(used * MIB, at + Duration::from_secs(seconds));
    assert_eq!(steps.map(is_due), [false, true, false, true, false, true]);
}

#[test]
fn parsers_together_are_promised_no_more_than_the_budget() {
    // Whatever this test's own process holds is small beside these.
    let (budget, share) = (1 << 40, 400 << 30);
    let monitor = Arc::new(MemoryMonitor::new(budget));
    let [first, second, third, fourth] = [share; 4].map(|wanted| monitor.reserve(wanted));
    assert_eq!([first.bytes, second.bytes], [share; 2]);
    assert!((200 << 30..budget - 2 * share).contains(&third.bytes), "{}", third.bytes);
    assert!(fourth.bytes < 1 << 30, "{}", fourth.bytes);
    drop(first);
    assert!(monitor.reserve(share).bytes > 390 << 30);
}

#[test]
fn rings_follow_the_rate_of_samples() {
    let cold_ring = |mode, event| {
        u64::from(Budget::new(None, mode, host(2, None)).limits(&[event]).cold_ring_bytes) / KIB
    };
    assert_eq!(cold_ring(Mode::Daemon, Event::Cpu { frequency: 19 }), 512);
    assert_eq!(cold_ring(Mode::Record, Event::Cpu { frequency: 997 }), 4096);
    assert_eq!(cold_ring(Mode::Record, Event::Cpu { frequency: 9973 }), 65_536);
    assert_eq!(cold_ring(Mode::Record, Event::Mmap), 65_536);
}
