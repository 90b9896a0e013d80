//! The sample types of the events that have more than a count and a weight.

use crate::event::{Event, Unit};
use crate::sample::Sample;

#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    pub unit: Unit,
    pub value: fn(&Sample) -> u64,
}

const MMAP: [Column; 4] = [
    Column { name: "calls", unit: Unit::Count, value: |it| it.count },
    Column { name: "mapped", unit: Unit::Bytes, value: |it| it.traffic().added },
    Column { name: "unmapped", unit: Unit::Bytes, value: |it| it.traffic().removed },
    Column { name: "still_mapped", unit: Unit::Bytes, value: |it| it.weight },
];

/// Those of Go's heap profiles, which Pyroscope and Grafana know.
pub(crate) const HEAP: [Column; 4] = [
    Column { name: "alloc_objects", unit: Unit::Count, value: |it| it.traffic().objects_added },
    Column { name: "alloc_space", unit: Unit::Bytes, value: |it| it.traffic().added },
    Column { name: "inuse_objects", unit: Unit::Count, value: |it| it.traffic().objects },
    Column { name: "inuse_space", unit: Unit::Bytes, value: |it| it.weight },
];

pub(crate) fn is_of_heap(name: &str) -> bool {
    HEAP.iter().any(|column| column.name == name)
}

/// The weight comes last.
pub fn of(event: &Event) -> Option<&'static [Column]> {
    match event {
        Event::Mmap => Some(&MMAP),
        Event::Heap { .. } => Some(&HEAP),
        _ => None,
    }
}
