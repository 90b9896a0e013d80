//! The copy of a cold sample's stack.

use cairn_ebpf::sampling::ColdHeader;
use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::{Registers, Rule, Step, Truncation, step};
use foldhash::HashMap;

/// The rest of a cold sample: the next frame's registers, and the stack from there up.
///
/// These are the workload's data, so the type has no `Debug`, and nothing keeps it.
pub struct StackCopy {
    pub registers: Registers,
    pieces: Vec<Piece>,
}

/// What one record has of a stack.
struct Piece {
    start: u64,
    /// Bit `n` is set if the `n`th page that the piece touches could not be read.
    missing_pages: u64,
    bytes: Box<[u8]>,
}

/// For each CPU, the time of the sample that it is sending, and the pieces that have come.
#[derive(Default)]
pub struct StackPieces(HashMap<u32, (u64, Vec<Piece>)>);

impl StackPieces {
    /// Takes a record of the cold ring, and returns the whole copy if that was a sample's last.
    pub fn add(&mut self, header: &ColdHeader, bytes: &[u8]) -> Option<StackCopy> {
        let (time, pieces) = self.0.entry(header.cpu).or_default();
        // The ring had no room for the last record of the sample before.
        if std::mem::replace(time, header.sample.time) != header.sample.time {
            pieces.clear();
        }
        let ColdHeader { registers, stack_start: start, missing_pages, .. } = *header;
        pieces.push(Piece { start, missing_pages, bytes: bytes.into() });
        (header.piece == 0).then(|| StackCopy { registers, pieces: std::mem::take(pieces) })
    }
}

impl StackCopy {
    /// Moves to the caller, as the sampler would have.
    pub fn step(&mut self, rule: Rule) -> Result<Step, Truncation> {
        let mut beyond_copy = false;
        let result = step(&rule.pack(), &mut self.registers, |address| {
            let word = self.pieces.iter().find_map(|piece| piece.read(address));
            beyond_copy |= word.is_none() && !self.pieces.iter().any(|it| it.is_missing(address));
            word
        });
        result.map_err(|reason| match reason {
            Truncation::UnreadableStack if beyond_copy => Truncation::StackCopy,
            reason => reason,
        })
    }

    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.bytes.len()).sum()
    }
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
