//! A set of labels as a resource, with the names of OpenTelemetry's conventions.

use cairn_profile::LabelSet;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;

/// How many more labels Pyroscope makes of a resource than of the same labels in a push.
pub const ADDED_LABELS: usize = 4;

pub fn of(labels: &LabelSet) -> Resource {
    let is_pod = labels.pairs().any(|(name, _)| name == "pod");
    let mut attributes = Vec::new();
    for (name, value) in labels.pairs() {
        let keys: &[&str] = match (name, is_pod) {
            ("service_name", _) => &["service.name"],
            ("container_id", _) => &["container.id"],
            ("node", false) => &["host.name"],
            ("node", true) => &["host.name", "k8s.node.name"],
            ("namespace", true) => &["k8s.namespace.name"],
            ("pod", true) => &["k8s.pod.name"],
            ("container", true) => &["k8s.container.name"],
            _ => &[name],
        };
        attributes.extend(keys.iter().map(|&key| KeyValue {
            key: key.to_owned(),
            value: Some(AnyValue { value: Some(Value::StringValue(value.to_owned())) }),
            key_strindex: 0,
        }));
    }
    Resource { attributes, ..Resource::default() }
}
