//! OpenTelemetry's standard variables for an exporter. No error here shows a header's value.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use percent_encoding::percent_decode_str;

use super::endpoint::{Endpoint, Header, Protocol, Secret, Tls};
use super::values::{Consistent, Count, HOUR_MS, Span};

const GENERAL: &str = "OTEL_EXPORTER_OTLP_";
const OF_PROFILES: &str = "OTEL_EXPORTER_OTLP_PROFILES_";

/// Gives a variable's value by its name.
pub struct OtelVariables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl OtelVariables<'_> {
    /// The receiver that the variables name by themselves.
    pub fn endpoint(&self) -> Result<Option<Endpoint>> {
        let is_off = self.0("OTEL_PROFILES_EXPORTER").is_some_and(|it| it.trim() == "none");
        let Some((name, url)) = self.find("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        let mut endpoint = self.around(&name, &url).map_err(|error| {
            anyhow!("{error}; if it is not meant for Cairn, set OTEL_PROFILES_EXPORTER=none")
        })?;
        endpoint.has_whole_path = name.starts_with(OF_PROFILES) && !endpoint.is_grpc();
        Ok(Some(endpoint))
    }

    /// The receiver at a URL, which has come from `origin`.
    pub fn around(&self, origin: &str, url: &str) -> Result<Endpoint> {
        let protocol = self.read("PROTOCOL", str::parse)?.unwrap_or(Protocol::Http);
        let is_insecure = self.find("INSECURE").is_some_and(|it| it.1.eq_ignore_ascii_case("true"));
        let scheme = match protocol == Protocol::Grpc && !url.contains("://") {
            true if is_insecure => "http://",
            true => "https://",
            false => "",
        };
        let blame = |error| anyhow!("{origin}: {error}");
        let mut endpoint = Endpoint::at(format!("{scheme}{url}").parse().map_err(blame)?);
        endpoint.protocol = Some(protocol);
        endpoint.compression = self.read("COMPRESSION", str::parse)?;
        endpoint.headers = self.read("HEADERS", headers)?.unwrap_or_default();
        let timeout = self.read("TIMEOUT", str::parse::<Count<10, { HOUR_MS as u32 }>>)?;
        endpoint.timeout = timeout.map(|it| Span(std::time::Duration::from_millis(it.0.into())));
        if endpoint.url.0.scheme() == "https" {
            let [ca_file, cert_file, key_file] =
                ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"]
                    .map(|ending| self.find(ending).map(|(_, path)| PathBuf::from(path)));
            endpoint.tls = Tls { ca_file, cert_file, key_file };
        }
        endpoint.check().map_err(|error| anyhow!("{origin} and {GENERAL}*: {error}"))?;
        Ok(endpoint)
    }

    /// The name and the value. The signal's own variable comes first, and an empty one is unset.
    fn find(&self, ending: &str) -> Option<(String, String)> {
        [OF_PROFILES, GENERAL].into_iter().find_map(|start| {
            let name = format!("{start}{ending}");
            let value = self.0(&name)?.trim().to_owned();
            (!value.is_empty()).then_some((name, value))
        })
    }

    fn read<T>(&self, ending: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        let parsed = |(name, value): (String, String)| {
            parse(&value).map_err(|error| anyhow!("{name}: {error}"))
        };
        self.find(ending).map(parsed).transpose()
    }
}

fn headers(list: &str) -> Result<BTreeMap<Header, Secret>, String> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=').ok_or("expected NAME=VALUE between commas")?;
        Ok((name.trim().parse()?, percent_decode_str(value).decode_utf8_lossy().parse()?))
    };
    list.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Compression;

    /// `_` at a name's start stands for what all of an exporter's variables begin with.
    fn endpoint(pairs: &[(&str, &str)]) -> Result<Option<Endpoint>> {
        let value_of = |wanted: &str| {
            let wanted = wanted.replace(GENERAL, "_");
            pairs.iter().find(|(name, _)| *name == wanted).map(|(_, value)| (*value).to_owned())
        };
        OtelVariables(&value_of).endpoint()
    }

    #[test]
    fn the_variables_describe_a_receiver_and_the_signals_own_come_first() {
        let found = endpoint(&[
            ("_ENDPOINT", "http://general"),
            ("_PROFILES_ENDPOINT", "https://own/path"),
            ("_PROFILES_HEADERS", ""),
            ("_HEADERS", "Authorization=Basic%20YQ==, x-team = red,"),
            ("_TIMEOUT", "2500"),
            ("_COMPRESSION", "none"),
            ("_CERTIFICATE", "/ca.pem"),
        ]);
        let found = found.unwrap().unwrap();
        assert_eq!((found.url.0.as_str(), found.has_whole_path), ("https://own/path", true));
        let headers = Vec::from_iter(found.headers.iter().map(|(k, v)| (&*k.0, v.expose())));
        assert_eq!(headers, [("authorization", "Basic YQ=="), ("x-team", "red")]);
        assert_eq!(found.timeout().as_millis(), 2500);
        assert_eq!(found.compression, Some(Compression::None));
        assert_eq!(found.tls.ca_file, Some("/ca.pem".into()));
    }

    #[test]
    fn a_grpc_endpoint_without_a_scheme_has_tls_unless_it_is_insecure() {
        let url = |insecure| {
            let pairs =
                [("_ENDPOINT", "host:4317"), ("_PROTOCOL", "grpc"), ("_INSECURE", insecure)];
            endpoint(&pairs).unwrap().unwrap().url.0.to_string()
        };
        assert_eq!(["", "TRUE"].map(url), ["https://host:4317/", "http://host:4317/"]);
    }

    #[test]
    fn without_an_endpoint_the_others_are_not_read() {
        assert!(endpoint(&[("_PROTOCOL", "smoke")]).unwrap().is_none());
        let off = [("_ENDPOINT", "nonsense"), ("OTEL_PROFILES_EXPORTER", "none")];
        assert!(endpoint(&off).unwrap().is_none());
    }

    #[test]
    fn a_bad_variable_is_named_and_a_secret_is_not() {
        for (name, value) in
            [("_PROTOCOL", "http/json"), ("_TIMEOUT", "1s"), ("_HEADERS", "hunter2")]
        {
            let error = endpoint(&[("_ENDPOINT", "http://a"), (name, value)]).unwrap_err();
            let error = error.to_string();
            assert!(error.contains(&format!("OTLP{name}: expected")), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
