//! The tables and heaps of ECMA-335, as an assembly and a portable PDB both have them.

use super::reader::{Reader, word};

const TYPES: usize = 0x02;
const METHODS: usize = 0x06;
const NESTED_TYPES: usize = 0x29;
pub const DOCUMENTS: usize = 0x30;
pub const METHOD_LINES: usize = 0x31;

const MAX_NESTING: usize = 16;

#[derive(Clone, Copy)]
enum Column {
    Fixed(usize),
    /// An index in the heap of strings, of GUIDs or of blobs.
    Heap(u8),
    /// A row of one of these tables, with a tag of so many bits to say which.
    Row(u32, &'static [u8]),
}

use Column::{Fixed, Heap, Row};

const U16: Column = Fixed(2);
const U32: Column = Fixed(4);
const STRING: Column = Heap(1);
const GUID: Column = Heap(2);
const BLOB: Column = Heap(4);
const TYPE: Column = Row(0, &[0x02]);
const FIELD: Column = Row(0, &[0x04]);
const METHOD: Column = Row(0, &[0x06]);
const PARAMETER: Column = Row(0, &[0x08]);
const EVENT: Column = Row(0, &[0x14]);
const PROPERTY: Column = Row(0, &[0x17]);
const ASSEMBLY: Column = Row(0, &[0x23]);
const ANY_TYPE: Column = Row(2, &[0x02, 0x01, 0x1b]);
const ANY_METHOD: Column = Row(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Row(2, &[0x26, 0x23, 0x27]);
const HAS_ATTRIBUTE: Column = Row(
    5,
    b"\x06\x04\x01\x02\x08\x09\x0a\x00\x0e\x17\x14\x11\x1a\x1b\x20\x23\x26\x27\x28\x2a\x2c\x2b",
);

/// A table begins where the one before ends, so this has all that come before one that is read.
fn columns(table: usize) -> &'static [Column] {
    match table {
        0x00 => &[U16, STRING, GUID, GUID, GUID],
        0x01 => &[Row(2, &[0x00, 0x1a, 0x23, 0x01]), STRING, STRING],
        TYPES => &[U32, STRING, STRING, ANY_TYPE, FIELD, METHOD],
        0x04 => &[U16, STRING, BLOB],
        METHODS => &[U32, U16, U16, STRING, BLOB, PARAMETER],
        0x08 => &[U16, U16, STRING],
        0x09 => &[TYPE, ANY_TYPE],
        0x0a => &[Row(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), STRING, BLOB],
        0x0b => &[U16, Row(2, &[0x04, 0x08, 0x17]), BLOB],
        0x0c => &[HAS_ATTRIBUTE, Row(3, &[0x06, 0x0a]), BLOB],
        0x0d => &[Row(1, &[0x04, 0x08]), BLOB],
        0x0e => &[U16, Row(2, &[0x02, 0x06, 0x20]), BLOB],
        0x0f => &[U16, U32, TYPE],
        0x10 | 0x1d => &[U32, FIELD],
        0x11 | 0x1b => &[BLOB],
        0x12 => &[TYPE, EVENT],
        0x14 => &[U16, STRING, ANY_TYPE],
        0x15 => &[TYPE, PROPERTY],
        0x17 => &[U16, STRING, BLOB],
        0x18 => &[U16, METHOD, Row(1, &[0x14, 0x17])],
        0x19 => &[TYPE, ANY_METHOD, ANY_METHOD],
        0x1a => &[STRING],
        0x1c => &[U16, Row(1, &[0x04, 0x06]), STRING, Row(0, &[0x1a])],
        0x20 => &[U32, U32, U32, U32, BLOB, STRING, STRING],
        0x21 => &[U32],
        0x22 => &[U32, U32, U32],
        0x23 => &[U32, U32, U32, BLOB, STRING, STRING, BLOB],
        0x24 => &[U32, ASSEMBLY],
        0x25 => &[U32, U32, U32, ASSEMBLY],
        0x26 => &[U32, STRING, BLOB],
        0x27 => &[U32, U32, STRING, STRING, IMPLEMENTATION],
        0x28 => &[U32, U32, STRING, IMPLEMENTATION],
        NESTED_TYPES => &[TYPE, TYPE],
        DOCUMENTS => &[BLOB, GUID, BLOB, GUID],
        METHOD_LINES => &[Row(0, &[0x30]), BLOB],
        _ => &[],
    }
}

pub struct Metadata<'a> {
    pub pdb: &'a [u8],
    strings: &'a [u8],
    blobs: &'a [u8],
    /// A bit for each heap whose indexes have four bytes.
    wide_heaps: u8,
    rows: [u32; 64],
    tables: [&'a [u8]; METHOD_LINES + 1],
}

impl<'a> Metadata<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let stream = |wanted: &str| {
            let mut headers =
                Reader(bytes.strip_prefix(b"BSJB")?.get(12 + word(bytes, 12)? as usize..)?);
            for _ in 0..(headers.fixed(4)? >> 16).min(16) {
                let (offset, length, name) =
                    (headers.fixed(4)?, headers.fixed(4)?, headers.text()?);
                headers.bytes(3 - name.len() % 4)?;
                if name == wanted {
                    return bytes.get(offset as usize..)?.get(..length as usize);
                }
            }
            None
        };
        let mut rest = Reader(stream("#~")?);
        let header: &[u8; 24] = rest.bytes(24)?.first_chunk()?;
        let present = u64::from_le_bytes(*header[8..].first_chunk()?);
        let [pdb, strings, blobs] =
            ["#Pdb", "#Strings", "#Blob"].map(|it| stream(it).unwrap_or_default());
        let mut metadata =
            Self { pdb, strings, blobs, wide_heaps: header[6], rows: [0; 64], tables: [&[]; _] };
        for table in (0..64).filter(|table| present >> table & 1 == 1) {
            metadata.rows[table] = rest.fixed(4)?;
        }
        for table in 0..metadata.tables.len() {
            // A table of unknown columns hides those behind it.
            if metadata.rows[table] != 0 && columns(table).is_empty() {
                break;
            }
            metadata.tables[table] =
                rest.bytes(metadata.rows[table] as usize * metadata.bytes_of(columns(table)))?;
        }
        Some(metadata)
    }

    fn bytes_of(&self, columns: &[Column]) -> usize {
        let bytes = |column: &Column| match *column {
            Fixed(bytes) => bytes,
            Heap(bit) if self.wide_heaps & bit != 0 => 4,
            Row(tag, tables)
                if tables.iter().any(|&it| self.rows[usize::from(it)] >> (16 - tag) != 0) =>
            {
                4
            }
            _ => 2,
        };
        columns.iter().map(bytes).sum()
    }

    /// Rows count from one.
    pub fn cell(&self, table: usize, row: u32, column: usize) -> Option<u32> {
        let columns = columns(table);
        let at = row.checked_sub(1)? as usize * self.bytes_of(columns)
            + self.bytes_of(&columns[..column]);
        Reader(self.tables[table].get(at..)?).fixed(self.bytes_of(&columns[column..=column]))
    }

    fn string(&self, table: usize, row: u32, column: usize) -> Option<&'a str> {
        Reader(self.strings.get(self.cell(table, row, column)? as usize..)?).text()
    }

    pub fn blob(&self, index: u32) -> Option<&'a [u8]> {
        let mut blob = Reader(self.blobs.get(index as usize..)?);
        blob.compressed().and_then(|length| blob.bytes(length as usize))
    }

    /// The last row whose cell is at most `value`, in a table that is sorted by this column.
    fn last_row(&self, table: usize, column: usize, value: u32) -> Option<u32> {
        let mut row = 0;
        for bit in (0..24).rev() {
            if self.cell(table, row | 1 << bit, column).is_some_and(|cell| cell <= value) {
                row |= 1 << bit;
            }
        }
        (row != 0).then_some(row)
    }

    /// As reflection has it: `Namespace.Outer+Inner.Method`.
    pub fn method_name(&self, row: u32) -> Option<String> {
        let mut owner = self.last_row(TYPES, 5, row)?;
        let mut name =
            format!("{}.{}", self.string(TYPES, owner, 1)?, self.string(METHODS, row, 3)?);
        for _ in 0..MAX_NESTING {
            let nesting = self.last_row(NESTED_TYPES, 0, owner);
            let Some(nesting) = nesting.filter(|&it| self.cell(NESTED_TYPES, it, 0) == Some(owner))
            else {
                break;
            };
            owner = self.cell(NESTED_TYPES, nesting, 1)?;
            name = format!("{}+{name}", self.string(TYPES, owner, 1)?);
        }
        Some(match self.string(TYPES, owner, 2)? {
            "" => name,
            namespace => format!("{namespace}.{name}"),
        })
    }
}
