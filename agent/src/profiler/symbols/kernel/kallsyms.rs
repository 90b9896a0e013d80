//! Reads `/proc/kallsyms`, which gives each symbol's start but not its size.

use std::io::{self, BufRead};

use cairn_profile::units::KernelAddress;

use super::functions::{Functions, FunctionsBuilder};

/// Several times what the largest kernels have.
const MAX_SYMBOLS: usize = 1 << 20;

/// The kernel allocates the code of a module, or a page of trampolines, in whole pages.
pub const PAGE_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error(
        "/proc/kallsyms hides its addresses; grant CAP_SYSLOG and set kernel.kptr_restrict to 1 \
         or less"
    )]
    Hidden,
    #[error("/proc/kallsyms has no _stext and _etext")]
    NoText,
    #[error("cannot read /proc/kallsyms: {0}")]
    Unreadable(#[from] io::Error),
}

pub struct Listing {
    pub core: Option<Functions>,
    /// The code outside the core, in order of address.
    pub loaded: Vec<LoadedSymbol>,
}

pub struct LoadedSymbol {
    pub start: KernelAddress,
    pub name: String,
    /// A module's name, `bpf`, or another of the kernel's generators of code.
    pub owner: String,
}

impl Listing {
    pub fn read(mut kallsyms: impl BufRead, with_core: bool) -> Result<Self, ListingError> {
        let mut core = FunctionsBuilder::default();
        let mut loaded = Vec::new();
        let (mut start, mut end) = (None, None);
        let mut line = Vec::new();
        for _ in 0..MAX_SYMBOLS {
            line.clear();
            if kallsyms.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let Some((address, name, owner)) = parse_code_symbol(&line) else {
                continue;
            };
            match name {
                "_stext" if address.0 == 0 => return Err(ListingError::Hidden),
                "_stext" => start = Some(address),
                "_etext" => end = Some(address),
                _ => {}
            }
            match owner {
                Some(owner) => loaded.push(LoadedSymbol {
                    start: address,
                    name: name.to_owned(),
                    owner: owner.to_owned(),
                }),
                None if with_core => core.push(address, name),
                None => {}
            }
        }
        let (start, end) = start.zip(end).ok_or(ListingError::NoText)?;
        loaded.sort_by_key(|symbol| symbol.start);
        let core = with_core.then(|| core.finish(start..end));
        Ok(Self { core, loaded })
    }
}

/// Parses `ADDRESS TYPE NAME`, which a tab and `[OWNER]` may follow.
fn parse_code_symbol(line: &[u8]) -> Option<(KernelAddress, &str, Option<&str>)> {
    let (mut address, mut rest) = (0_u64, line);
    while let [digit @ (b'0'..=b'9' | b'a'..=b'f'), after @ ..] = rest {
        (address, rest) = (address << 4 | u64::from((digit & 15) + 9 * (digit >> 6)), after);
    }
    let [b' ', kind, b' ', rest @ ..] = rest else { return None };
    // On arm64 the end of the code has the type of the data after it.
    if !b"tTwW".contains(kind) && rest != b"_etext\n" {
        return None;
    }
    let rest = str::from_utf8(rest.trim_ascii_end()).ok().filter(|rest| !rest.is_empty())?;
    let owned = rest.strip_suffix(']').and_then(|rest| rest.split_once("\t["));
    let (name, owner) = owned.map_or((rest, None), |(name, owner)| (name, Some(owner)));
    Some((KernelAddress(address), name, owner))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_may_end_at_a_data_symbol() {
        let listing = Listing::read(&b"1000 T _stext\n1000 t first\n2000 D _etext\n"[..], true);
        assert_eq!(listing.unwrap().core.unwrap().name(KernelAddress(0x1fff)).unwrap(), "first");
    }
}
