//! Which thread a sample is of, when it was taken, and for which request.
//!
//! The sampler counts stacks without any of that, and sends it as one record for each sample. When a
//! round has been symbolized, each record takes its sample out of its stack's count. So whatever
//! becomes of a record, no sample is lost with it.

mod declaration;
mod examiner;
mod publishers;
mod record;
mod settings;
mod split;
#[cfg(test)]
mod tests;

pub use declaration::Declarations;
pub use publishers::PublishingProcesses;
pub use record::ContextRecord;
pub use settings::{LabelKeys, Settings};
pub use split::Splitter;

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    declaration::Declaration::from_open_telemetry(bytes);
    declaration::Declaration::from_elastic(bytes);
    ContextRecord::decode(bytes).map(|record| record.labels(&["key".to_owned()]));
}
