//! What a mapping call asks for, and what came of it.

use cairn_ebpf::mapping::{MREMAP_DONTUNMAP, MappingRecord, SystemCall};
use cairn_profile::units::{Address, AddressRange};

/// A call that has begun.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub kind: SystemCall,
    pub arguments: [u64; 6],
}

/// What a call that succeeded has done. Either range may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    pub removed: AddressRange,
    /// It replaces whatever was there.
    pub added: AddressRange,
}

const NOTHING: AddressRange = Address(0)..Address(0);

impl Call {
    pub fn of(entry: &MappingRecord) -> Self {
        Self { kind: entry.call(), arguments: entry.arguments }
    }

    /// The pages that its first two arguments name.
    pub fn range(&self) -> AddressRange {
        pages(self.arguments[0], self.arguments[1])
    }

    /// What it will have removed if it succeeds.
    pub fn removes(&self) -> AddressRange {
        let [address, second, _, flags, ..] = self.arguments;
        match self.kind {
            SystemCall::Munmap => self.range(),
            SystemCall::Mremap if flags & MREMAP_DONTUNMAP == 0 => self.range(),
            SystemCall::Brk if address < second => page_end(address)..page_end(second),
            _ => NOTHING,
        }
    }

    pub fn can_only_remove(&self) -> bool {
        let [address, second, ..] = self.arguments;
        self.kind == SystemCall::Munmap || self.kind == SystemCall::Brk && address < second
    }

    /// `None` if it failed.
    pub fn effect(&self, result: u64) -> Option<Effect> {
        let [address, second, third, ..] = self.arguments;
        let added = match self.kind {
            _ if (-4095..0).contains(&(result as i64)) => return None,
            SystemCall::Brk if result != address => return None,
            SystemCall::Brk if address > second => page_end(second)..page_end(address),
            SystemCall::Mmap => pages(result, second),
            SystemCall::Mremap => pages(result, third),
            _ => NOTHING,
        };
        Some(Effect { removed: self.removes(), added })
    }
}

fn pages(start: u64, length: u64) -> AddressRange {
    Address(start)..page_end(start.saturating_add(length)).max(Address(start))
}

pub(super) fn page_end(address: u64) -> Address {
    let within_page = rustix::param::page_size() as u64 - 1;
    Address(address.saturating_add(within_page) & !within_page)
}
