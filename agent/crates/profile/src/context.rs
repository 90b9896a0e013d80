//! When a sample was taken, and what its application says that it was working on.

use std::num::NonZeroU64;

use crate::id::Id;

/// Nearly every sample may have its own. So whatever holds samples lets this go before any stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Context {
    /// In Unix nanoseconds. For a wait, its beginning.
    pub time: Option<u64>,
    pub span: Option<Span>,
    pub labels: Option<Id<Labels>>,
}

/// The request that a thread was working on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// Zero if the application does not say.
    pub trace_id: u128,
    pub span_id: NonZeroU64,
}

/// An application's own keys and values, in the order of their keys.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Labels(Box<[(String, String)]>);

impl Context {
    pub const NONE: Self = Self { time: None, span: None, labels: None };

    pub fn labels(&self) -> &[(String, String)] {
        self.labels.as_deref().map_or(&[], |labels| &labels.0)
    }
}

impl Span {
    pub fn new(trace_id: u128, span_id: u64) -> Option<Self> {
        Some(Self { trace_id, span_id: NonZeroU64::new(span_id)? })
    }

    /// Takes a span out of labels that give it in hexadecimal, as Grafana's tracing libraries do.
    pub fn take_from(labels: &mut Vec<(String, String)>) -> Option<Self> {
        let id = |key: &str, digits: usize| {
            let (_, text) = labels.iter().find(|(name, _)| name == key)?;
            let is_hex = text.len() == digits && text.bytes().all(|it| it.is_ascii_hexdigit());
            u128::from_str_radix(text, 16).ok().filter(|_| is_hex)
        };
        let span = Self::new(id("trace_id", 32).unwrap_or(0), id("span_id", 16)? as u64)?;
        labels.retain(|(key, _)| key != "span_id" && (key != "trace_id" || span.trace_id == 0));
        Some(span)
    }

    pub fn span_hex(self) -> String {
        format!("{:016x}", self.span_id)
    }

    pub fn trace_hex(self) -> Option<String> {
        (self.trace_id != 0).then(|| format!("{:032x}", self.trace_id))
    }
}

impl Labels {
    /// Of two values for one key, the first stays. `None` if no label has both a key and a value.
    pub fn new(mut pairs: Vec<(String, String)>) -> Option<Self> {
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|later, first| later.0 == first.0);
        pairs.retain(|(key, value)| !key.is_empty() && !value.is_empty());
        (!pairs.is_empty()).then(|| Self(pairs.into()))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let texts = self.0.iter().map(|(key, value)| key.capacity() + value.capacity() + 32);
        size_of_val(&*self.0) + texts.sum::<usize>()
    }
}
