//! What a process says of itself as a whole: its service, and how to read its threads' attributes.

use std::num::NonZeroUsize;
use std::sync::Arc;

use cairn_profile::text::shortened;
use lru::LruCache;
use parking_lot::Mutex;
use prost::Message;

const MAX_DECLARATIONS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_TEXT_BYTES: usize = 255;
/// For all of a process's keys together.
const MAX_KEY_BYTES: usize = 2048;
const THREAD_SCHEMAS: [&str; 2] = ["tlsdesc_v1_dev", "tls_v1"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Declaration {
    pub service: Option<String>,
    /// A thread's attribute has a position in this list for its key.
    pub attribute_keys: Vec<String>,
    /// Whether its threads' records have a layout that the sampler does not know.
    pub has_foreign_schema: bool,
}

/// The fields of OpenTelemetry's `ProcessContext`, and of the messages in it, that Cairn reads.
#[derive(Message)]
struct ProcessContext {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(message, optional, tag = "5")]
    array: Option<ArrayValue>,
}

#[derive(Message)]
struct ArrayValue {
    #[prost(message, repeated, tag = "1")]
    values: Vec<AnyValue>,
}

impl Declaration {
    pub fn from_open_telemetry(payload: &[u8]) -> Option<Self> {
        let ProcessContext { resource, attributes } = ProcessContext::decode(payload).ok()?;
        let all = || resource.iter().flat_map(|it| &it.attributes).chain(&attributes);
        let value = |key: &str| all().find(|it| it.key == key)?.value.as_ref();
        let keys = value("threadlocal.attribute_key_map").and_then(|it| it.array.as_ref());
        let mut bytes = 0;
        let keys = keys.iter().flat_map(|array| &array.values).take_while(|key| {
            bytes += size_of::<String>() + key.text.len();
            bytes <= MAX_KEY_BYTES
        });
        let schema = value("threadlocal.schema_version");
        Some(Self {
            service: value("service.name").and_then(|name| service(&name.text)),
            attribute_keys: keys.map(|key| key.text.clone()).collect(),
            has_foreign_schema: schema.is_some_and(|it| !THREAD_SCHEMAS.contains(&&*it.text)),
        })
    }

    /// Elastic's storage begins with a version in two bytes, and the name's length in four.
    pub fn from_elastic(storage: &[u8]) -> Option<Self> {
        let (length, rest) = storage.get(2..)?.split_first_chunk()?;
        let name = rest.get(..u32::from_ne_bytes(*length) as usize)?;
        Some(Self { service: service(&String::from_utf8_lossy(name)), ..Self::default() })
    }
}

/// OpenTelemetry's libraries make a name up for a service that has none.
fn service(name: &str) -> Option<String> {
    let is_real = !name.is_empty() && !name.starts_with("unknown_service");
    is_real.then(|| shortened(name, MAX_TEXT_BYTES).into())
}

type ByNumber = LruCache<u32, Arc<Declaration>>;

/// The declarations that the sampler's records refer to by number. No number is used twice.
#[derive(Clone)]
pub struct Declarations(Arc<Mutex<(u32, ByNumber)>>);

impl Default for Declarations {
    fn default() -> Self {
        Self(Arc::new(Mutex::new((0, LruCache::sparse(MAX_DECLARATIONS)))))
    }
}

impl Declarations {
    /// Zero for one that says nothing.
    pub(super) fn number(&self, declaration: &Declaration) -> u32 {
        if declaration.service.is_none() && declaration.attribute_keys.is_empty() {
            return 0;
        }
        let (last, known) = &mut *self.0.lock();
        let number = known.iter().find(|(_, it)| ***it == *declaration).map(|(&number, _)| number);
        number.unwrap_or_else(|| {
            *last = last.wrapping_add(1);
            known.put(*last, Arc::new(declaration.clone()));
            *last
        })
    }

    pub(super) fn get(&self, number: u32) -> Option<Arc<Declaration>> {
        (number != 0).then(|| self.0.lock().1.get(&number).cloned())?
    }
}
