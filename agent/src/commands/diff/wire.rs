//! The fields of `perftools.profiles` that a comparison reads.
//!
//! A profile is taken apart one field at a time: decoded at once, a small file could ask for
//! gigabytes.

use prost::Message;

use super::source::Corrupt;

pub const SAMPLE_TYPE: u64 = 1;
pub const SAMPLE: u64 = 2;
pub const MAPPING: u64 = 3;
pub const LOCATION: u64 = 4;
pub const FUNCTION: u64 = 5;
pub const STRING: u64 = 6;
pub const DEFAULT_SAMPLE_TYPE: u64 = 14;

/// Far beyond any real sample or location.
const MAX_ENTRY_BYTES: usize = 1 << 20;
const MALFORMED: Corrupt = Corrupt("it is cut short, or in another format");

#[derive(Clone, Copy, Message)]
pub struct ValueType {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

#[derive(Message)]
pub struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    pub location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub value: Vec<i64>,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub memory_start: u64,
    #[prost(uint64, tag = "4")]
    pub file_offset: u64,
    #[prost(uint64, tag = "5")]
    pub filename: u64,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    #[prost(message, repeated, tag = "4")]
    pub line: Vec<Line>,
}

#[derive(Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    #[prost(uint64, tag = "3")]
    pub system_name: u64,
}

pub enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Calls `visit` with the number and value of each of a message's fields.
pub fn each_field<'a>(
    mut rest: &'a [u8],
    mut visit: impl FnMut(u64, Value<'a>) -> Result<(), Corrupt>,
) -> Result<(), Corrupt> {
    // A length is a varint like any other.
    let varint = |rest: &mut &[u8]| prost::decode_length_delimiter(rest).map_err(|_| MALFORMED);
    while !rest.is_empty() {
        let key = varint(&mut rest)? as u64;
        let length = match key & 7 {
            _ if key >> 3 == 0 => return Err(MALFORMED),
            0 => {
                visit(key >> 3, Value::Number(varint(&mut rest)? as u64))?;
                continue;
            }
            1 => 8,
            2 => varint(&mut rest)?,
            5 => 4,
            _ => return Err(MALFORMED),
        };
        visit(key >> 3, Value::Bytes(rest.split_off(..length).ok_or(MALFORMED)?))?;
    }
    Ok(())
}

pub fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, Corrupt> {
    let bytes = Some(bytes).filter(|bytes| bytes.len() <= MAX_ENTRY_BYTES);
    M::decode(bytes.ok_or(Corrupt("one of its entries is larger than 1 MiB"))?)
        .map_err(|_| MALFORMED)
}
