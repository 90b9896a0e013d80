//! HotSpot's compressed numbers, UNSIGNED5, and the table of lines that is made of them.

/// A number has up to five bytes. Each is worth 64 times the one before, and one of the 64 highest
/// values says that another follows.
#[derive(Clone, Copy, Debug)]
pub enum Encoding {
    WithZero,
    /// From Java 20, each byte is one more than its value.
    WithoutZero,
}

impl Encoding {
    pub fn unsigned(self, bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
        let excess = u8::from(matches!(self, Self::WithoutZero));
        let mut sum = 0_u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = bytes.next()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(excess)?) << shift);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(self, bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
        self.unsigned(bytes).map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    /// Each index in the bytecode at which a line begins, with that line.
    pub fn lines(self, mut table: impl Iterator<Item = u8>) -> impl Iterator<Item = (u32, u32)> {
        let (mut index, mut line) = (0_u32, 0_u32);
        std::iter::from_fn(move || {
            let (further, lower) = match table.next()? {
                0 => return None,
                0xff => (self.signed(&mut table)?, self.signed(&mut table)?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            (index, line) = (index.wrapping_add_signed(further), line.wrapping_add_signed(lower));
            Some((index, line))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// As section 6.1 of the Pack200 specification has it, for the coding (5, 64).
    fn encode(mut number: u32, excess: u32) -> Vec<u8> {
        let (low, mut bytes) = (192 - excess, Vec::new());
        while number >= low && bytes.len() < 4 {
            bytes.push((excess + low + (number - low) % 64) as u8);
            number = (number - low) / 64;
        }
        bytes.extend([(excess + number) as u8]);
        bytes
    }

    proptest! {
        #[test]
        fn every_number_is_read_back(number: u32, shift in 0..32) {
            for (encoding, excess) in [(Encoding::WithZero, 0), (Encoding::WithoutZero, 1)] {
                let mut bytes = encode(number >> shift, excess).into_iter();
                prop_assert_eq!(encoding.unsigned(&mut bytes), Some(number >> shift));
                prop_assert_eq!(bytes.len(), 0);
            }
        }
    }

    #[test]
    fn lines_may_go_back() {
        let table = [0xff, 0, 200, 0, 4 << 3 | 1, 0xff, 6, 3, 0, 9];
        let lines = Vec::from_iter(Encoding::WithZero.lines(table.into_iter()));
        assert_eq!(lines, [(0, 100), (4, 101), (7, 99)]);
    }
}
