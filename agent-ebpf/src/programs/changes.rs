//! Sends Cairn's own tracking records.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::btf_maps::RingBuf;
use aya_ebpf::helpers::generated::bpf_ringbuf_query;
use cairn_ebpf::tracking::{ChangeKind, ChangeRecord, Span};

use crate::helpers::{cpu, now, shared};
use crate::maps::{CHANGES, COUNTERS, setup};

/// The thread that a record is about, in the agent's PID namespace.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
}

impl Thread {
    #[inline(never)]
    pub fn report_spans(&self, kind: ChangeKind, first: &Span, second: &Span) {
        let Some(counters) = COUNTERS.get_ptr_mut(cpu()) else {
            return;
        };
        let record = ChangeRecord {
            time: now(),
            kind: kind as u64,
            pid: self.pid,
            tid: self.tid,
            first: *first,
            second: *second,
        };
        let wake = match kind {
            ChangeKind::Nudge => BPF_RB_FORCE_WAKEUP.into(),
            _ => wake_when_filling(&CHANGES),
        };
        match CHANGES.output(record, wake) {
            Ok(()) => shared!(counters.changes_sent).add(1),
            Err(_) => shared!(counters.changes_lost).add(1),
        };
    }

    #[inline(always)]
    pub fn report(&self, kind: ChangeKind) {
        let none = core::hint::black_box(Span::EMPTY);
        self.report_spans(kind, &none, &none);
    }

    /// For a new process or program, which may need probes at once.
    #[inline(always)]
    pub fn nudge_agent(&self) {
        if setup!(probes.wakes) == 1 {
            self.report(ChangeKind::Nudge);
        }
    }
}

/// The flag that wakes the agent only once a ring is a quarter full.
#[inline(always)]
pub fn wake_when_filling<T, const N: usize>(ring: &RingBuf<T, N>) -> u64 {
    if is_filled_to(ring, 4) { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
}

/// Whether one in so many `parts` of a ring is in use.
#[inline(always)]
pub fn is_filled_to<T, const N: usize>(ring: &RingBuf<T, N>, parts: u64) -> bool {
    let ring = core::ptr::from_ref(ring).cast_mut().cast();
    // SAFETY: `ring` is a ring buffer map.
    let (used, size) = unsafe {
        (
            bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()),
            bpf_ringbuf_query(ring, BPF_RB_RING_SIZE.into()),
        )
    };
    used >= size / parts
}
