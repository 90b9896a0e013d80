//! A strict reader of OTLP profiles, which names them as Pyroscope does.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::AnyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::profiles::v1development::{self as otlp, ProfilesDictionary};
use prost::Message;

use super::Labels;
use crate::profile::{Frame, Mapping, Profile, Sample, decompress};

pub const PATH: &str = "/v1development/profiles";

/// Each profile of a request, with its resource's attributes, `service_name` and `__name__`.
/// Pyroscope needs attributes' texts inline, but the Collector moves them into the string table.
pub fn decode(body: &[u8], is_from_collector: bool) -> Result<Vec<(Labels, Profile)>> {
    let request = ExportProfilesServiceRequest::decode(&*decompress(body)?)?;
    let tables = Tables::new(request.dictionary.context("no dictionary")?)?;
    ensure!(!request.resource_profiles.is_empty(), "missing resource profiles");
    let mut profiles = Vec::new();
    for resource in &request.resource_profiles {
        let attributes = resource.resource.iter().flat_map(|resource| &resource.attributes);
        let labels = distinct(attributes.map(|it| {
            let value = it.value.as_ref().and_then(|it| it.value.as_ref());
            match value.filter(|_| is_from_collector) {
                Some(&Value::StringValueStrindex(index)) => {
                    Ok((tables.string(it.key_strindex)?, tables.string(index)?))
                }
                _ => Ok((it.key.clone(), text(&it.value)?)),
            }
        }))?;
        for profile in resource.scope_profiles.iter().flat_map(|scope| &scope.profiles) {
            let (name, profile) = tables.profile(profile)?;
            let service = labels.get("service.name").context("no service.name")?.clone();
            let added = [("__name__".into(), name), ("service_name".into(), service)];
            profiles.push((labels.clone().into_iter().chain(added).collect(), profile));
        }
    }
    Ok(profiles)
}

fn text(value: &Option<AnyValue>) -> Result<String> {
    match value.as_ref().and_then(|it| it.value.as_ref()) {
        Some(Value::StringValue(text)) => Ok(text.clone()),
        Some(Value::BoolValue(flag)) => Ok(flag.to_string()),
        other => bail!("a value that is not inline text: {other:?}"),
    }
}

fn distinct(pairs: impl Iterator<Item = Result<(String, String)>>) -> Result<Labels> {
    let pairs = pairs.collect::<Result<Vec<_>>>()?;
    let labels = Labels::from_iter(pairs.clone());
    ensure!(labels.len() == pairs.len(), "a key is repeated in {pairs:?}");
    Ok(labels)
}

fn at<T>(table: &[T], index: i32) -> Result<&T> {
    table.get(usize::try_from(index)?).context("an index is out of range")
}

fn starts_empty<T: Default + PartialEq>(table: &[T]) -> bool {
    table.first() == Some(&T::default())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

struct Tables(ProfilesDictionary);

impl Tables {
    fn new(tables: ProfilesDictionary) -> Result<Self> {
        let link = at(&tables.link_table, 0)?;
        ensure!(
            starts_empty(&tables.mapping_table)
                && starts_empty(&tables.location_table)
                && starts_empty(&tables.function_table)
                && starts_empty(&tables.string_table)
                && starts_empty(&tables.stack_table)
                && at(&tables.attribute_table, 0)?.key_strindex == 0
                && link.trace_id.iter().chain(&link.span_id).all(|&byte| byte == 0),
            "a table's first entry is not empty"
        );
        Ok(Self(tables))
    }

    fn string(&self, index: i32) -> Result<String> {
        at(&self.0.string_table, index).cloned()
    }

    fn attributes(&self, indices: &[i32]) -> Result<Labels> {
        distinct(indices.iter().map(|&index| {
            let attribute = at(&self.0.attribute_table, index)?;
            Ok((self.string(attribute.key_strindex)?, text(&attribute.value)?))
        }))
    }

    fn profile(&self, profile: &otlp::Profile) -> Result<(String, Profile)> {
        let name_and_unit = |kind: Option<otlp::ValueType>| {
            let kind = kind.context("no sample type or no period type")?;
            anyhow::Ok((self.string(kind.type_strindex)?, self.string(kind.unit_strindex)?))
        };
        let ((kind, unit), (period, period_unit)) =
            (name_and_unit(profile.sample_type)?, name_and_unit(profile.period_type)?);
        let (name, sample_type, factor) = match (&*kind, &*period) {
            ("samples", "cpu") => ("process_cpu", "cpu/nanoseconds".into(), profile.period),
            ("off_cpu", "") => ("off_cpu", format!("{kind}/{unit}"), 1),
            _ if period.is_empty() || profile.period == 0 => bail!("{kind} would have no name"),
            _ => (&*period, format!("{kind}/{unit}"), 1),
        };
        let samples = profile.samples.iter().map(|it| self.sample(it, factor.try_into()?));
        let profile = Profile {
            samples: samples.collect::<Result<_>>()?,
            sample_types: vec![sample_type],
            period_type: (!period.is_empty()).then(|| format!("{period}/{period_unit}")),
            period: profile.period.try_into()?,
            time_nanos: profile.time_unix_nano.try_into()?,
            duration: Duration::from_nanos(profile.duration_nano),
            main_file: None,
        };
        Ok((name.to_owned(), profile))
    }

    fn sample(&self, sample: &otlp::Sample, factor: u64) -> Result<Sample> {
        let [value] = sample.values[..] else { bail!("a sample has no single value") };
        let mut labels = self.attributes(&sample.attribute_indices)?;
        if sample.link_index != 0 {
            let otlp::Link { trace_id, span_id } = at(&self.0.link_table, sample.link_index)?;
            ensure!((trace_id.len(), span_id.len()) == (16, 8), "an ID has the wrong length");
            labels.extend([("trace_id".into(), hex(trace_id)), ("span_id".into(), hex(span_id))]);
        }
        let mut frames = Vec::new();
        for &index in &at(&self.0.stack_table, sample.stack_index)?.location_indices {
            self.add_frames(at(&self.0.location_table, index)?, &mut frames)?;
        }
        let (count, weight) = (value.try_into()?, u64::try_from(value)? * factor);
        Ok(Sample { frames, count, weight, values: vec![weight], labels })
    }

    fn add_frames(&self, location: &otlp::Location, frames: &mut Vec<Frame>) -> Result<()> {
        let found = at(&self.0.mapping_table, location.mapping_index)?;
        let (range, has_mapping) =
            (found.memory_start..found.memory_limit, location.mapping_index != 0);
        ensure!(
            !has_mapping || range.contains(&location.address),
            "an address is outside its mapping"
        );
        let build_id =
            self.attributes(&found.attribute_indices)?.remove("process.executable.build_id.gnu");
        let path = self.string(found.filename_strindex)?;
        let mapping = Arc::new(Mapping { path, build_id: build_id.unwrap_or_default() });
        let kind = self.attributes(&location.attribute_indices)?.remove("profile.frame.type");
        ensure!(!location.lines.is_empty(), "a location has no line");
        for (index, line) in location.lines.iter().enumerate() {
            let function = at(&self.0.function_table, line.function_index)?;
            frames.push(Frame {
                function: self.string(function.name_strindex)?,
                source: self.string(function.filename_strindex)?,
                line: line.line,
                inlined: index + 1 < location.lines.len(),
                mapping: has_mapping.then(|| Arc::clone(&mapping)),
                offset: location.address - range.start + found.file_offset,
                kind: kind.clone().context("a location has no frame type")?,
            });
        }
        Ok(())
    }
}
