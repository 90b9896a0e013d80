//! Decodes the records of the context ring.

use cairn_ebpf::context::ContextHeader;
use cairn_profile::Span;

pub struct ContextRecord {
    pub header: ContextHeader,
    pub body: Box<[u8]>,
}

impl ContextRecord {
    pub fn decode(record: &[u8]) -> Option<Self> {
        let (header, body) = record.split_at_checked(size_of::<ContextHeader>())?;
        Some(Self { header: bytemuck::pod_read_unaligned(header), body: body.into() })
    }

    pub fn span(&self) -> Option<Span> {
        let [high, low, span_id] = self.header.span.map(u64::from_be);
        Span::new(u128::from(high) << 64 | u128::from(low), span_id)
    }

    /// Of two for one key, the first is the one that holds. `attribute_keys` are those of its
    /// process. An attribute whose key is not among them yet is left out.
    pub fn labels(&self, attribute_keys: &[String]) -> Vec<(String, String)> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let parts = self.body.split_at_checked(self.header.attribute_bytes.into());
        let (mut attributes, mut labels) = parts.unwrap_or_default();
        let mut pairs = Vec::new();
        while let Some(&[key, length]) = attributes.split_off(..2)
            && let Some(value) = attributes.split_off(..length.into())
        {
            pairs
                .extend(attribute_keys.get(usize::from(key)).map(|key| (key.clone(), text(value))));
        }
        pairs.reverse();
        while let Some(&[key_length, length]) = labels.split_off(..2)
            && let Some(key) = labels.split_off(..key_length.into())
            && let Some(value) = labels.split_off(..length.into())
        {
            pairs.push((text(key), text(value)));
        }
        pairs
    }
}
