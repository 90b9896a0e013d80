use cairn_ebpf::setup::PAGE_BYTES;
use cairn_ebpf::unwind::{Registers, Rule, Step, Truncation, step};

/// The rest of a cold sample: the next frame's registers, and the stack from there up.
///
/// These are the workload's data, so the type has no `Debug`, and nothing keeps it.
pub struct StackCopy {
    pub registers: Registers,
    pub start: u64,
    /// Bit `n` is set if the `n`th page that the copy touches could not be read.
    pub missing_pages: u64,
    pub bytes: Box<[u8]>,
}

impl StackCopy {
    /// Moves to the caller, as the sampler would have.
    pub fn step(&mut self, rule: Rule) -> Result<Step, Truncation> {
        let mut registers = self.registers;
        let mut beyond_copy = false;
        let result = step(rule, &mut registers, |address| {
            let word = self.read(address);
            beyond_copy |= word.is_none() && !self.is_missing(address);
            word
        });
        self.registers = registers;
        result.map_err(|reason| match reason {
            Truncation::UnreadableStack if beyond_copy => Truncation::StackCopy,
            reason => reason,
        })
    }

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
