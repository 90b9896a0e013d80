//! The numbers of assemblies, in their several encodings.

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}

/// What is left to read.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Little-endian, of up to four bytes.
    pub fn fixed(&mut self, bytes: usize) -> Option<u32> {
        Some(self.bytes(bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte)))
    }

    /// Up to a zero.
    pub fn text(&mut self) -> Option<&'a str> {
        let length = self.0.iter().take(4096).position(|&byte| byte == 0)?;
        str::from_utf8(&self.bytes(length + 1)?[..length]).ok()
    }

    /// ECMA-335's: big-endian, with its length in the top bits. Also gives how many bits it has.
    fn compressed_bits(&mut self) -> Option<(u32, u32)> {
        let (bytes, bits) =
            *[(1, 7), (2, 14), (4, 29)].get(self.0.first()?.leading_ones() as usize)?;
        let number = self.bytes(bytes)?.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
        Some((number & ((1 << bits) - 1), bits))
    }

    pub fn compressed(&mut self) -> Option<u32> {
        self.compressed_bits().map(|(number, _)| number)
    }

    /// With its sign rotated into the lowest bit.
    pub fn compressed_signed(&mut self) -> Option<i32> {
        let (number, bits) = self.compressed_bits()?;
        Some((number >> 1) as i32 - ((number & 1) << (bits - 1)) as i32)
    }

    /// Precompiled code's: little-endian, with its length in the low bits. Also gives how many bits it has.
    fn native_bits(&mut self) -> Option<(u32, u32)> {
        match self.0.first()?.trailing_ones() + 1 {
            bytes @ ..=4 => Some((self.fixed(bytes as usize)? >> bytes, 7 * bytes)),
            _ => Some((self.bytes(1).and_then(|_| self.fixed(4))?, 32)),
        }
    }

    pub fn native(&mut self) -> Option<u32> {
        self.native_bits().map(|(number, _)| number)
    }

    pub fn native_signed(&mut self) -> Option<i32> {
        let (number, bits) = self.native_bits()?;
        Some(((number << (32 - bits)) as i32) >> (32 - bits))
    }
}

#[cfg(test)]
mod tests {
    use super::Reader;

    /// The examples of ECMA-335, II.23.2.
    #[test]
    fn compressed_numbers_are_those_of_the_standard() {
        for (bytes, number) in
            [(&[0x7f][..], 0x7f), (&[0xae, 0x57], 0x2e57), (&[0xc0, 0, 0x40, 0], 0x4000)]
        {
            assert_eq!(Reader(bytes).compressed(), Some(number));
        }
        for (bytes, number) in [
            (&[0x06][..], 3),
            (&[0x7b], -3),
            (&[0x80, 0x01], -8192),
            (&[0xc0, 0, 0, 1], -268_435_456),
        ] {
            assert_eq!(Reader(bytes).compressed_signed(), Some(number));
        }
    }
}
