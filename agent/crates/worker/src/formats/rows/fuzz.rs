//! Entry points for fuzzing. On x86-64 they reach arm64's rules too.

use super::RowSource;
use super::aarch64::Aarch64;
use super::architecture::Architecture;
use super::spans::Spans;
#[cfg(target_arch = "x86_64")]
use super::x86_64::X86_64;

/// Takes the bytes for code that has no tables.
pub fn code(code: &[u8]) {
    infer::<Aarch64>(code);
    #[cfg(target_arch = "x86_64")]
    infer::<X86_64>(code);
}

/// Takes the bytes for an ELF file, and compiles rules at a few places in its code.
pub fn tables(data: &[u8]) {
    compile::<Aarch64>(data);
    #[cfg(target_arch = "x86_64")]
    compile::<X86_64>(data);
}

fn infer<A: Architecture>(code: &[u8]) {
    let mut spans = Spans::new(0x1000..0x1000 + code.len() as u64);
    A::infer(code, 0x1000, 0, &mut spans);
    assert_eq!(spans.gaps(), []);
}

fn compile<A: Architecture>(data: &[u8]) {
    const PLACES: u64 = 8;
    const BYTES: u64 = 512;
    let Ok(source) = RowSource::parse_for::<A>(data) else { return };
    let Some(segment) = source.layout.code().next() else { return };
    let (start, end) = (segment.addresses.start, segment.addresses.end);
    for place in 0..PLACES {
        let from = start + (end - start) / PLACES * place;
        source.rules::<A>(data, segment, from..from + BYTES.min(end - from));
    }
}
