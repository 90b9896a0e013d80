//! Decodes Cairn's own tracking records.

use cairn_ebpf::tracking::{ChangeKind, ChangeRecord, Span};
use cairn_profile::units::{Address, Pid, Tid, Timestamp};

use super::calls::page_end;
use crate::profiler::model::{Change, Record, SpaceChange};

/// The record, and its type as the metrics call it.
pub fn decode(bytes: &[u8]) -> Option<(&'static str, Record)> {
    let record: ChangeRecord = bytemuck::try_pod_read_unaligned(bytes).ok()?;
    let range = |span: Span| Address(span.start)..Address(span.end);
    let (thread, first, second) = (Tid(record.tid), range(record.first), range(record.second));
    let space = |name, change| (name, Change::Space(change));
    let (name, change) = match ChangeKind::from_code(record.kind)? {
        ChangeKind::Began => {
            space("unmap", SpaceChange::Began { thread, target: first, destination: second })
        }
        ChangeKind::Leaving => space("remap_source", SpaceChange::Leaving { thread, range: first }),
        ChangeKind::Moved => space("remap", SpaceChange::Moved { thread, from: first, to: second }),
        ChangeKind::Survived => {
            space("unmap_survivor", SpaceChange::Survived { thread, range: first })
        }
        ChangeKind::Finished => space("unmap_end", SpaceChange::Finished { thread, certain: true }),
        ChangeKind::FinishedInDoubt => {
            space("unmap_end", SpaceChange::Finished { thread, certain: false })
        }
        ChangeKind::ForkedInDoubt => space("fork_race", SpaceChange::Doubted),
        ChangeKind::Executed => space(
            "exec",
            SpaceChange::Loaded { end_of_code: page_end(first.end.0), end_of_entry: second.end },
        ),
        ChangeKind::Vacated => space("unmap_any_code", SpaceChange::Vacated([first, second])),
        ChangeKind::Nudge => return None,
        ChangeKind::Shared => ("vfork", Change::Shared),
        ChangeKind::Ended => ("process_end", Change::Ended),
    };
    Some((name, Record { time: Timestamp(record.time), pid: Pid(record.pid), change }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_code_ends_with_its_last_page() {
        let page = rustix::param::page_size() as u64;
        let (first, second) = (Span { start: 0, end: page + 1 }, Span { start: 0, end: 9 * page });
        let kind = ChangeKind::Executed as u64;
        let record = ChangeRecord { time: 1, kind, pid: 2, tid: 2, first, second };
        let loaded =
            SpaceChange::Loaded { end_of_code: Address(2 * page), end_of_entry: Address(9 * page) };
        assert_eq!(decode(bytemuck::bytes_of(&record)).unwrap().1.change, Change::Space(loaded));
    }
}
