use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

/// Lays a record out as `perf_event_open(2)` describes it, with the time at its end.
fn record(kind: u32, misc: u32, fields: &[&[u8]], time: u64) -> Vec<u8> {
    let mut body = fields.concat();
    body.resize(body.len().next_multiple_of(8), 0);
    let size = (8 + body.len() + 8) as u16;
    [
        &kind.to_ne_bytes()[..],
        &(misc as u16).to_ne_bytes(),
        &size.to_ne_bytes(),
        &body,
        &time.to_ne_bytes(),
    ]
    .concat()
}

fn mmap(misc: u32, inode: u64, name: &[u8]) -> Vec<u8> {
    let (process, place) = ([7_u32, 8], [0x1000_u64, 0x2000, 0x3000]);
    let (device, identity, access) = ([259_u32, 2], [inode, 99], [5_u32, 2]);
    let fields: [&[u8]; 7] = [
        bytemuck::bytes_of(&process),
        bytemuck::bytes_of(&place),
        bytemuck::bytes_of(&device),
        bytemuck::bytes_of(&identity),
        bytemuck::bytes_of(&access),
        name,
        b"\0",
    ];
    record(abi::PERF_RECORD_MMAP2, misc, &fields, 42)
}

fn change(record: &[u8]) -> Option<Change> {
    match decode(record).unwrap().content {
        Content::Process(Record { time: Timestamp(42), pid: Pid(7), change }) => Some(change),
        Content::Nothing => None,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_files_code_is_mapped_and_all_else_only_covers() {
    let Some(Change::Space(SpaceChange::Mapped(mapping))) =
        change(&mmap(0, 917, b"/lib/a.so (deleted)"))
    else {
        panic!("not a mapping");
    };
    let range = Address(0x1000)..Address(0x3000);
    assert_eq!((&mapping.range, mapping.offset), (&range, FileOffset(0x3000)));
    assert_eq!(mapping.file.path.to_str(), Some("/lib/a.so"));
    assert_eq!(
        mapping.file.inode,
        Inode { device_major: 259, device_minor: 2, number: 917, generation: Some(99) }
    );

    let covered = Some(Change::Space(SpaceChange::Covered(range)));
    assert_eq!(change(&mmap(0, 0, b"//anon")), covered);
    assert_eq!(change(&mmap(abi::PERF_RECORD_MISC_MMAP_DATA, 917, b"/lib/a.so")), covered);
}

#[test]
fn only_an_exec_and_a_new_process_change_an_address_space() {
    let comm = |misc| {
        record(abi::PERF_RECORD_COMM, misc, &[bytemuck::bytes_of(&[7_u32, 7]), b"name\0"], 42)
    };
    assert_eq!(change(&comm(abi::PERF_RECORD_MISC_COMM_EXEC)), Some(Change::Exec));
    assert_eq!(change(&comm(0)), None);

    let fork = |tid: u32| {
        record(abi::PERF_RECORD_FORK, 0, &[bytemuck::bytes_of(&[7, 3, tid, 4]), &[0; 8]], 42)
    };
    assert_eq!(change(&fork(7)), Some(Change::Forked { parent: Pid(3) }));
    assert_eq!(change(&fork(8)), None);
}

#[test]
fn the_longest_record_is_allowed_for() {
    let lost = record(abi::PERF_RECORD_LOST, 0, &[bytemuck::bytes_of(&[1_u64, 5])], 42);
    assert_eq!(decode(&lost).unwrap().content, Content::Lost { records: 5 });
    assert_eq!(mmap(0, 1, &[b'x'; 4095]).len() + lost.len(), LONGEST_WRITE);
}

proptest! {
    #![proptest_config(crate::testing::seeded(128))]

    #[test]
    fn records_are_the_same_wherever_the_ring_wraps(names in vec(vec(1..=255_u8, 0..60), 0..8)) {
        let written: Vec<_> = names.iter().map(|name| mmap(0, 1, name)).collect();
        let bytes = written.concat();
        for wrap in (0..=bytes.len()).step_by(8) {
            let (first, second) = bytes.split_at(wrap);
            let read: Vec<_> = records(first, second).map(Cow::into_owned).collect();
            prop_assert_eq!(&read, &written, "wrapped at {}", wrap);
        }
    }

    #[test]
    fn damaged_bytes_yield_no_more_than_they_hold(
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..12),
        wrap in any::<prop::sample::Index>(),
    ) {
        let mut bytes = [mmap(0, 1, b"/a"), mmap(0, 2, b"/b"), mmap(0, 3, b"/c")].concat();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        let (first, second) = bytes.split_at(wrap.index(bytes.len()));
        let read: usize = records(first, second).inspect(|record| drop(decode(record))).map(|record| record.len()).sum();
        prop_assert!(read <= bytes.len());
    }
}
