//! A file's functions and instructions, on either architecture.

use std::ops::Range;

use cairn_ebpf::probe::Role;
use cairn_profile::units::FileOffset;
use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use object::{Architecture, Object, ObjectSymbol};

use super::instruction::Instruction;
use super::{aarch64, x86_64};
use crate::formats::symbols::Symbols;
use crate::protocol::Site;

pub struct Function<'a> {
    /// Mangled, and without a version.
    pub name: &'a [u8],
    /// Empty if its symbol has no size.
    pub addresses: Range<u64>,
    /// Whether this only chooses the real function when the program is loaded.
    pub is_resolver: bool,
}

pub struct Code<'a> {
    pub symbols: &'a Symbols<'a>,
    debug: Option<&'a Symbols<'a>>,
    function_around: &'a dyn Fn(FileOffset) -> Option<Range<FileOffset>>,
}

impl<'a> Code<'a> {
    pub fn new(
        symbols: &'a Symbols<'a>,
        debug: Option<&'a Symbols<'a>>,
        function_around: &'a dyn Fn(FileOffset) -> Option<Range<FileOffset>>,
    ) -> Self {
        Self { symbols, debug, function_around }
    }

    /// Those of all symbol tables, so most come more than once.
    pub fn functions(&self) -> impl Iterator<Item = Function<'a>> {
        let (file, debug) = (&self.symbols.file, self.debug.into_iter());
        let all = file.dynamic_symbols().chain(file.symbols());
        all.chain(debug.flat_map(|it| it.file.symbols())).filter_map(|symbol| {
            let kind = symbol.elf_symbol().st_type();
            let is_function = matches!(kind, STT_FUNC | STT_GNU_IFUNC) && !symbol.is_undefined();
            Some(Function {
                name: is_function
                    .then(|| symbol.name_bytes().ok()?.split(|&it| it == b'@').next())??,
                addresses: symbol.address()..symbol.address().checked_add(symbol.size())?,
                is_resolver: kind == STT_GNU_IFUNC,
            })
        })
    }

    /// The addresses of the function that holds `address`, by the unwind rules.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let offset = self.offset_of(address)?;
        let Range { start, end } = (self.function_around)(offset)?;
        Some(address.checked_sub(offset.0.checked_sub(start.0)?)?..address + (end.0 - offset.0))
    }

    pub fn is_x86_64(&self) -> bool {
        self.symbols.file.architecture() == Architecture::X86_64
    }

    /// `None` if there is no code there, or no instruction.
    pub fn decode(&self, address: u64) -> Option<Instruction> {
        self.offset_of(address)?;
        let bytes = self.symbols.elf.layout.bytes_from(self.symbols.elf.data, address);
        match self.symbols.file.architecture() {
            Architecture::X86_64 => x86_64::decode(bytes, address),
            Architecture::Aarch64 => aarch64::decode(bytes, address),
            _ => None,
        }
    }

    /// The instructions from `start` on, each with its address.
    pub fn instructions(&self, start: u64) -> impl Iterator<Item = (u64, Instruction)> {
        let at = |address| Some((address, self.decode(address)?));
        std::iter::successors(at(start), move |(address, last)| at(address + last.bytes))
    }

    pub fn site(&self, address: u64, role: Role) -> Option<Site> {
        Some(Site {
            offset: self.offset_of(address)?,
            role: role as u8,
            is_emulated: self.decode(address)?.is_emulated,
            semaphore: None,
        })
    }

    fn offset_of(&self, address: u64) -> Option<FileOffset> {
        let segment = self.symbols.elf.layout.segment_at(address).filter(|it| it.executable)?;
        Some(segment.offset_of(address))
    }
}
