//! The copy of a cold sample's stack.

use cairn_ebpf::runtimes::{CodeKind, JitFrames, ScoutedFrame, VmFrame};
use cairn_ebpf::sampling::{ColdHeader, SCOUTED_PIECE};
use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::{Registers, Rule, Step, Truncation, step};
use foldhash::HashMap;

/// The rest of a cold sample: the next frame's registers, and the stack from there up.
///
/// These are the workload's data, so the type has no `Debug`, and nothing keeps it.
pub struct StackCopy {
    pub registers: Registers,
    /// In the order of their addresses.
    pieces: Vec<Piece>,
    /// `None` unless the sampler knew of a VM in the process.
    scouted: Option<Vec<ScoutedFrame>>,
    /// The note after the last that was used. The walk mostly needs that one next.
    next_note: usize,
}

/// What one record has of a stack.
struct Piece {
    start: u64,
    /// Bit `n` is set if the `n`th page that the piece touches could not be read.
    missing_pages: u64,
    bytes: Box<[u8]>,
}

/// By the index of the scratch that they were sent from.
#[derive(Default)]
pub struct StackPieces(HashMap<u32, Partial>);

/// What has come of the sample that is being sent.
#[derive(Default)]
struct Partial {
    time: u64,
    pieces: Vec<Piece>,
    scouted: Option<Vec<ScoutedFrame>>,
}

impl StackPieces {
    /// Takes a record of the cold ring, and returns the whole copy if that was a sample's last.
    pub fn add(&mut self, header: &ColdHeader, bytes: &[u8]) -> Option<StackCopy> {
        let Partial { time, pieces, scouted } = self.0.entry(header.scratch).or_default();
        // The ring had no room for the last record of the sample before.
        if std::mem::replace(time, header.sample.time) != header.sample.time {
            pieces.clear();
            *scouted = None;
        }
        if header.piece == SCOUTED_PIECE {
            let notes = bytes.chunks_exact(size_of::<ScoutedFrame>());
            *scouted = Some(notes.map(bytemuck::pod_read_unaligned).collect());
            return None;
        }
        let ColdHeader { registers, stack_start: start, missing_pages, .. } = *header;
        pieces.push(Piece { start, missing_pages, bytes: bytes.into() });
        (header.piece == 0).then(|| {
            // The first piece comes last.
            pieces.rotate_right(1);
            StackCopy {
                registers,
                pieces: std::mem::take(pieces),
                scouted: scouted.take(),
                next_note: 0,
            }
        })
    }
}

impl StackCopy {
    /// Moves to the caller, as the sampler would have.
    pub fn step(&mut self, rule: Rule) -> Result<Step, Truncation> {
        let mut beyond_copy = false;
        let result = step(&rule.pack(), &mut self.registers, |address| {
            let piece = piece_at(&self.pieces, address);
            let word = piece.and_then(|piece| piece.read(address));
            beyond_copy |= word.is_none() && !piece.is_some_and(|it| it.is_missing(address));
            word
        });
        result.map_err(|reason| match reason {
            Truncation::UnreadableStack if beyond_copy => Truncation::StackCopy,
            reason => reason,
        })
    }

    /// Moves to the caller if the current frame is that of an interpreter's JIT, and returns whether it is.
    pub fn leave_jit_frame(&mut self, jit: &JitFrames, rule: Rule) -> bool {
        let mut registers = self.registers;
        let read = |address| piece_at(&self.pieces, address)?.read(address);
        let has_left = jit.step(&rule.pack(), &mut registers, read);
        if has_left {
            self.registers = registers;
        }
        has_left
    }

    pub fn has_vm(&self) -> bool {
        self.scouted.is_some()
    }

    /// What the sampler has made of the current frame, if it took it for a VM's code of this kind.
    /// Moves to the caller, and returns whether the sampler has found that.
    pub fn step_as_scouted(&mut self, kind: CodeKind) -> Option<(VmFrame, bool)> {
        let notes = self.scouted.as_deref()?;
        let position = |note: &ScoutedFrame| [note.ip, note.sp, note.fp];
        let mut likeliest_first = (self.next_note..notes.len()).chain(0..self.next_note);
        let at = likeliest_first
            .find(|&at| notes[at].is(kind) && self.registers.is_at(position(&notes[at])))?;
        self.next_note = at + 1;
        let caller = notes.get(at + 1).inspect(|caller| self.registers.resume_at(position(caller)));
        Some((notes[at].frame(), caller.is_some()))
    }

    pub fn bytes(&self) -> usize {
        let scouted = self.scouted.as_deref().map_or(0, size_of_val);
        scouted + self.pieces.iter().map(|piece| piece.bytes.len()).sum::<usize>()
    }
}

/// The only one that may hold `address`.
fn piece_at(pieces: &[Piece], address: u64) -> Option<&Piece> {
    pieces[..pieces.partition_point(|piece| piece.start <= address)].last()
}

impl Piece {
    fn read(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.start)?).ok()?;
        let word = self.bytes.get(at..)?.first_chunk()?;
        (!self.is_missing(address)).then(|| u64::from_ne_bytes(*word))
    }

    fn is_missing(&self, address: u64) -> bool {
        let page = (address / PAGE_BYTES).wrapping_sub(self.start / PAGE_BYTES);
        page < 64 && self.missing_pages >> page & 1 == 1
    }
}
