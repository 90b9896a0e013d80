//! Where one build of the runtime keeps what Cairn reads. Runs in a parser.

use cairn_ebpf::runtimes::dotnet::Clr;
use memchr::memmem;
use object::ObjectSymbol;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::profiler::runtimes::vm::Memory;
use cairn_worker::formats::symbols::Symbols;

/// A module has a lock before its name, which is longer on arm64.
const LOCK: u16 = if cfg!(target_arch = "aarch64") { 8 } else { 0 };

#[derive(Serialize, Deserialize)]
pub struct Build {
    /// From the address of the file's code, less its offset: to that of the file, and to the table of
    /// the globals that debuggers read. The ranges of code are its first.
    to_file: u64,
    to_globals: u64,
    major_version: u16,
    token_bits: u16,
    module_name: u16,
    dynamic_name: u16,
    module_base: u16,
}

impl Build {
    /// The error is the name of a build that cannot be read.
    pub fn detect(symbols: &Symbols) -> Option<Result<Self, String>> {
        symbols.exported("coreclr_initialize").or_else(|| symbols.exported("DotNetRuntimeInfo"))?;
        let find = |start: &[u8], end: u8| {
            let data = symbols.elf.data;
            data.get(memmem::find(data, start)?..)?.split(|&byte| byte == end).next()
        };
        let version =
            find(b"@(#)Version ", b'.').and_then(|it| str::from_utf8(&it[12..]).ok()?.parse().ok());
        let Some(major_version) = version else {
            return Some(Err("a .NET of unknown version".to_owned()));
        };
        let build = || {
            // From .NET 9, the runtime describes its own structures. Earlier ones publish no headers.
            let (token_bits, module_name, dynamic_name, module_base) = match major_version {
                6 => (14, 8, 24, 0),
                7 => (13, 0x100 + LOCK, 24, 0),
                8 => (12, 0x108 + LOCK, 24, 0),
                9 | 10 => {
                    let described: Value =
                        serde_json::from_slice(find(br#"{"version":0,"#, 0)?).ok()?;
                    let field =
                        |kind, name| u16::try_from(described["types"][kind][name].as_u64()?).ok();
                    (
                        12,
                        field("Module", "Path")?.checked_sub(8)?,
                        field("DynamicMethodDesc", "MethodName")?,
                        field("Module", "Base")?,
                    )
                }
                _ => return None,
            };
            let code = symbols.elf.layout.code().next()?;
            let to_file = code.offset.wrapping_sub(code.addresses.start);
            let to_globals = to_file.wrapping_add(symbols.any("g_dacTable")?.address());
            Some(Self {
                to_file,
                to_globals,
                major_version,
                token_bits,
                module_name,
                dynamic_name,
                module_base,
            })
        };
        Some(build().ok_or_else(|| format!(".NET {major_version}")))
    }

    /// `None` until the runtime has filled in its table.
    pub fn clr(&self, bias: u64, memory: &mut Memory) -> Option<Clr> {
        let &Self { major_version, token_bits, module_name, dynamic_name, .. } = self;
        let first = memory.pointer(bias, self.to_globals)?;
        let ranges = match major_version {
            6 => bias.wrapping_add(self.to_file).wrapping_add(u64::from(first as u32)),
            _ => first,
        };
        let module_base = self.module_base.into();
        Some(Clr { ranges, major_version, token_bits, module_name, dynamic_name, module_base })
    }
}
