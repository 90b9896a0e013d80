//! The three formats in which CPython has recorded the line of each instruction.

/// `position` is in bytes for 3.9, and in units of two bytes from 3.10.
pub fn find(minor_version: u32, table: &[u8], first_line: u32, position: u32) -> Option<u32> {
    let (line, position) = (i64::from(first_line), u64::from(position));
    let line = match minor_version {
        ..=9 => by_starts(table, line, position),
        10 => by_lengths(table, line, 2 * position),
        _ => by_locations(table, line, position),
    };
    u32::try_from(line?).ok().filter(|&line| line > 0)
}

/// Pairs of how far on the next line starts, and by how much the line changes there.
fn by_starts(table: &[u8], mut line: i64, position: u64) -> Option<i64> {
    let mut start = 0;
    for &[bytes, change] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > position {
            return Some(line);
        }
        line += i64::from(change as i8);
    }
    // The last line runs to the end, unless the table was cut.
    (table.len() < cairn_ebpf::runtimes::python::LINE_TABLE_BYTES).then_some(line)
}

/// Pairs of a stretch's length, and of how its line differs from the last.
fn by_lengths(table: &[u8], mut line: i64, position: u64) -> Option<i64> {
    const NO_LINE: i8 = -128;
    let mut end = 0;
    for &[bytes, change] in table.as_chunks().0 {
        let change = Some(change as i8).filter(|&change| change != NO_LINE);
        line += i64::from(change.unwrap_or(0));
        end += u64::from(bytes);
        if end > position {
            return change.map(|_| line);
        }
    }
    None
}

/// Entries of varying length. Only the first byte of each has its top bit set, with four bits for
/// the entry's form and three for the units that it covers.
fn by_locations(table: &[u8], mut line: i64, position: u64) -> Option<i64> {
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (first, rest) = entry.split_first()?;
        let change = match first >> 3 & 15 {
            15 => None,
            13 | 14 => Some(signed_number(rest)?),
            form @ 10..=12 => Some(i64::from(form) - 10),
            _ => Some(0),
        };
        line += change.unwrap_or(0);
        end += u64::from(first & 7) + 1;
        if end > position {
            return change.map(|_| line);
        }
    }
    None
}

/// Six bits in each byte, lowest first, with the next bit set if more follow. The sign is lowest.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let length = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)? + 1;
    let bits =
        bytes[..length].iter().rev().fold(0, |bits, byte| bits << 6 | i64::from(byte & 0x3f));
    Some(if bits & 1 == 1 { -(bits >> 1) } else { bits >> 1 })
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    for minor_version in 9..=11 {
        for (first_line, position) in [(0, 0), (1, 40), (u32::MAX, u32::MAX)] {
            find(minor_version, bytes, first_line, position);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn no_table_gives_line_zero_or_a_panic(
            minor in 9..12_u32, table in vec(any::<u8>(), 0..200), first: u32, position in 0..400_u32,
        ) {
            prop_assert_ne!(super::find(minor, &table, first, position), Some(0));
        }
    }
}
