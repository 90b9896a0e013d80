//! A strict pprof decoder: whatever pprof refuses, or Pyroscope would drop in silence, is an error.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use prost::Message;

use super::{Frame, Mapping, Profile, Sample, wire};

/// The bytes themselves, unless they are gzip.
pub fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    if !bytes.starts_with(b"\x1f\x8b") {
        return Ok(bytes.to_vec());
    }
    let mut plain = Vec::new();
    MultiGzDecoder::new(bytes).read_to_end(&mut plain)?;
    Ok(plain)
}

impl Profile {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::resolve(&wire::Profile::decode(&*decompress(bytes)?)?)
    }

    pub fn read(path: &str) -> Result<Self> {
        Self::decode(&std::fs::read(path).with_context(|| format!("cannot read {path}"))?)
    }

    pub fn resolve(profile: &wire::Profile) -> Result<Self> {
        let strings = Strings::new(profile)?;
        let locations = locations(profile, &strings)?;
        let type_name = |kind: &wire::ValueType| -> Result<String> {
            Ok(format!("{}/{}", strings.get(kind.kind)?, strings.get(kind.unit)?))
        };
        let sample_types: Vec<_> =
            profile.sample_type.iter().map(type_name).collect::<Result<_>>()?;
        ensure!(!sample_types.is_empty(), "no sample types");

        let mut samples = Vec::new();
        for sample in &profile.sample {
            ensure!(sample.value.len() == sample_types.len(), "not one value per type");
            let mut frames = Vec::new();
            for id in &sample.location_id {
                frames.extend_from_slice(locations.get(id).context("dangling location")?);
            }
            let value = |at: usize| u64::try_from(sample.value[at]).context("negative value");
            samples.push(Sample {
                frames,
                count: value(0)?,
                weight: value(sample_types.len() - 1)?,
                values: (0..sample_types.len()).map(value).collect::<Result<_>>()?,
                labels: labels(sample, &strings)?,
            });
        }
        let main = profile.mapping.first();
        Ok(Self {
            samples,
            sample_types,
            period_type: profile
                .period_type
                .as_ref()
                .filter(|it| it.kind != 0)
                .map(type_name)
                .transpose()?,
            period: profile.period.try_into()?,
            time_nanos: profile.time_nanos,
            duration: Duration::from_nanos(profile.duration_nanos.try_into()?),
            main_file: main.map(|main| strings.get(main.filename)).transpose()?,
        })
    }
}

struct Strings<'a>(Vec<&'a str>);

impl<'a> Strings<'a> {
    fn new(profile: &'a wire::Profile) -> Result<Self> {
        let strings = profile.string_table.iter().map(|text| str::from_utf8(text));
        let strings: Vec<_> = strings.collect::<Result<_, _>>()?;
        ensure!(strings.first() == Some(&""), "string 0 is not empty");
        Ok(Self(strings))
    }

    fn get(&self, index: i64) -> Result<String> {
        let text = self.0.get(usize::try_from(index)?);
        Ok((*text.context("string index out of range")?).to_owned())
    }
}

fn by_id<T>(table: &[T], id: impl Fn(&T) -> u64) -> Result<HashMap<u64, &T>> {
    let map: HashMap<_, _> = table.iter().map(|entry| (id(entry), entry)).collect();
    ensure!(!map.contains_key(&0), "an ID is 0");
    ensure!(map.len() == table.len(), "an ID is repeated");
    Ok(map)
}

/// Each location's frames, innermost first.
fn locations(profile: &wire::Profile, strings: &Strings) -> Result<HashMap<u64, Vec<Frame>>> {
    let functions = by_id(&profile.function, |function| function.id)?;
    let mappings = by_id(&profile.mapping, |mapping| mapping.id)?;
    let mut locations = HashMap::new();
    for (id, location) in by_id(&profile.location, |location| location.id)? {
        ensure!(!location.line.is_empty(), "a location has no line");
        let (mut mapping, mut offset) = (None, 0);
        if location.mapping_id != 0 {
            let found = mappings.get(&location.mapping_id).context("dangling mapping")?;
            ensure!(found.has_functions, "a mapping asks to be symbolized");
            let range = found.memory_start..found.memory_limit;
            ensure!(
                location.address == 0 || range.contains(&location.address),
                "{:#x} is outside its mapping",
                location.address
            );
            offset = location.address.wrapping_sub(range.start).wrapping_add(found.file_offset);
            mapping = Some(Arc::new(Mapping {
                path: strings.get(found.filename)?,
                build_id: strings.get(found.build_id)?,
            }));
        }
        let mut frames = Vec::new();
        for (index, line) in location.line.iter().enumerate() {
            let function = functions.get(&line.function_id).context("dangling function")?;
            strings.get(function.system_name)?;
            frames.push(Frame {
                function: strings.get(function.name)?,
                source: strings.get(function.filename)?,
                line: line.line,
                inlined: index + 1 < location.line.len(),
                mapping: mapping.clone(),
                offset,
                kind: String::new(),
            });
        }
        locations.insert(id, frames);
    }
    Ok(locations)
}

fn labels(sample: &wire::Sample, strings: &Strings) -> Result<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for label in &sample.label {
        let value = match label.text {
            0 => label.number.to_string(),
            text => strings.get(text)?,
        };
        let repeated = labels.insert(strings.get(label.key)?, value);
        ensure!(repeated.is_none(), "a sample has one label twice");
    }
    Ok(labels)
}
