//! The tables that lead from a place in code to a character of its script.

/// A character of a script, and the inlined call that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    pub fn character(self) -> Option<u32> {
        const IS_EXTERNAL: u64 = 1;
        let from_one = (self.0 >> 1) as u32 & ((1 << 30) - 1);
        from_one.checked_sub(1).filter(|_| self.0 & IS_EXTERNAL == 0)
    }

    /// An index among the code's inlined calls.
    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Seven bits from each byte, the lowest first.
pub fn number(bytes: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.next()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// The position of the code at `offset`. Each entry has the distances from the one before, in the
/// code and in the script.
pub fn find(table: &[u8], has_flags: bool, offset: u32) -> Option<Position> {
    let mut bytes = table.iter().copied();
    // A function's entry counts as the offset -1.
    let (mut code, mut position) = (-1_i64, 0_u64);
    let entries = std::iter::from_fn(|| {
        // The sign of the first is a flag too, and costs a negative number one.
        code = code.saturating_add((number(&mut bytes)? >> if has_flags { 2 } else { 1 }) as i64);
        let zigzag = number(&mut bytes)?;
        position = position.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        Some((code, Position(position)))
    });
    entries.take_while(|&(code, _)| code <= offset.into()).last().map(|entry| entry.1)
}

/// The offset of the bytecode from which the baseline compiler has made its code at `offset`.
///
/// The table has the length of the prologue, and then that of each bytecode's code.
pub fn baseline_bytecode(table: &[u8], bytecode: &[u8], sizes: &[u8], offset: u32) -> Option<u32> {
    let mut lengths = table.iter().copied();
    let (mut end, mut at) = (number(&mut lengths)?, 0);
    if u64::from(offset) < end {
        return None;
    }
    loop {
        end = end.checked_add(number(&mut lengths)?)?;
        if u64::from(offset) < end {
            return at.try_into().ok();
        }
        // The first four bytecodes are prefixes, for operands of two bytes and of four by turns.
        let (prefix, scale) = match *bytecode.get(at)? {
            first @ 0..4 => (1, 1 + usize::from(first) % 2),
            _ => (0, 0),
        };
        let sizes = sizes.chunks_exact((sizes.len() / 3).max(1)).nth(scale)?;
        at += prefix + usize::from(*sizes.get(usize::from(*bytecode.get(at + prefix)?))?);
    }
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let (first, second) = bytes.split_at(bytes.len() / 2);
    for has_flags in [false, true] {
        find(bytes, has_flags, u32::MAX).map(|it| (it.character(), it.inlining()));
    }
    baseline_bytecode(first, second, bytes, 900);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of what Node.js 24 and 26 make of one function, which begins at its script's
    /// character 85.
    #[test]
    fn both_forms_of_a_table_say_the_same() {
        let signed: &[u8] = &[0x19, 0xd8, 0x02, 0xad, 0x01, 0x30, 0x11, 0x14];
        let flagged: &[u8] = &[0x32, 0xd8, 0x02, 0xda, 0x02, 0x30, 0x22, 0x14];
        for (table, has_flags) in [(signed, false), (flagged, true)] {
            let character = |offset| find(table, has_flags, offset).and_then(Position::character);
            let found = [10, 11, 96, 97, 105].map(character);
            assert_eq!(found, [None, Some(85), Some(85), Some(97), Some(102)]);
        }
    }

    #[test]
    fn a_prefix_widens_the_bytecode_after_it() {
        // The bytecode 4 takes 2, 3 or 5 bytes.
        let sizes = [1, 1, 1, 1, 2, 1, 1, 1, 1, 3, 1, 1, 1, 1, 5];
        let bytecode = [4, 9, 1, 4, 9, 9, 9, 9, 4, 9];
        let find = |offset| baseline_bytecode(&[10, 5, 5, 5], &bytecode, &sizes, offset);
        assert_eq!([9, 10, 15, 20, 25].map(find), [None, Some(0), Some(2), Some(8), None]);
    }
}
