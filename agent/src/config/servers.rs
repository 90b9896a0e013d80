//! The lists `pyroscope` and `otlp`.

use std::collections::HashSet;

use serde::{Deserializer, de};

use super::endpoint::{Endpoint, Protocol};
use super::values;

/// The `destination` of the samples that go to `output_dir`.
pub const DIRECTORY_DESTINATION: &str = "directory";

pub fn pyroscope<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Endpoint>, D::Error> {
    let endpoints: Vec<Endpoint> = values::consistent(from)?;
    if endpoints.iter().any(|it| it.protocol.is_some() || it.compression.is_some()) {
        return Err(de::Error::custom(
            "expected protocol and compression only in entries of `otlp`",
        ));
    }
    check_names(&endpoints).map_err(de::Error::custom)?;
    Ok(endpoints)
}

pub fn otlp<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Endpoint>, D::Error> {
    let mut endpoints: Vec<Endpoint> = values::consistent(from)?;
    endpoints.iter_mut().for_each(|it| _ = it.protocol.get_or_insert(Protocol::Http));
    check_names(&endpoints).map_err(de::Error::custom)?;
    Ok(endpoints)
}

/// Names must be unique, or two destinations would share their metrics.
pub fn check_names<'a>(endpoints: impl IntoIterator<Item = &'a Endpoint>) -> Result<(), String> {
    let mut taken = HashSet::from([DIRECTORY_DESTINATION.to_owned()]);
    let mut names = endpoints.into_iter().map(Endpoint::name);
    match names.find(|name| !taken.insert(name.clone())) {
        Some(name) => Err(format!(
            "two destinations are called {name:?}; give each entry of `pyroscope` and `otlp` its \
             own `name`"
        )),
        None => Ok(()),
    }
}
