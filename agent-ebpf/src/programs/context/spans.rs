//! Reads the span that a tracer has published for the current thread.

use cairn_ebpf::context::MAX_LABEL_BYTES;
use cairn_ebpf::runtimes::Memory;

use super::{Context, labels, value_of};
use crate::helpers::{UserMemory, copy_from_user};

const IDS_BYTES: u64 = 24;

/// The record has the two IDs, a byte that is 1 while it is valid, flags, the length of the
/// attributes in two bytes, and the attributes.
#[inline(always)]
pub fn read_open_telemetry(context: &mut Context) {
    let record = value_of(&context.publishers.open_telemetry);
    if record == 0 {
        return;
    }
    let state = UserMemory.word(record.wrapping_add(IDS_BYTES - 4)) >> 32;
    if state as u8 != 1 {
        return;
    }
    copy_from_user(&mut context.header.span, IDS_BYTES, record);
    // A later attribute overrides an earlier one, so a part of them could be wrong.
    let length = state >> 16;
    if length > MAX_LABEL_BYTES as u64 {
        context.header.omitted_labels = 1;
    } else if labels::copy::<MAX_LABEL_BYTES>(context, 0, length, record.wrapping_add(28)) {
        context.header.attribute_bytes = length as u16;
    }
}

/// The record has a version in two bytes, a byte that is 1 while it is valid, one that is 1 within
/// a trace, flags, and the two IDs.
#[inline(always)]
pub fn read_elastic(context: &mut Context) {
    let record = value_of(&context.publishers.elastic);
    if record != 0 && (UserMemory.word(record) >> 16) as u16 == 0x0101 {
        copy_from_user(&mut context.header.span, IDS_BYTES, record.wrapping_add(5));
    }
}
