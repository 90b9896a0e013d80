//! OpenTelemetry's eBPF profiler, exporting to the Collector's receiver.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::pace::eventually;
use cairn_tests::process::Process;
use cairn_tests::profile::{Frame, Mapping, Profile, Sample};
use cairn_tests::sandbox::Sandbox;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::profiles::v1development::ProfilesDictionary;
use prost::Message;
use rustix::process::Signal;

use crate::relay::Relay;

/// Names its program.
pub const VARIABLE: &str = "CAIRN_TEST_OTEL_PROFILER";

pub struct Agent {
    process: Process,
    _receiver: Process,
    relay: Relay,
}

impl Agent {
    /// It reports as often as Cairn does, and keeps the stacks that it could not finish, as Cairn does.
    pub fn start(
        program: &str,
        sandbox: &Sandbox,
        cgroup: &Cgroup,
        frequency: u32,
    ) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let receiver = env::var("CAIRN_TEST_OTLP_RECEIVER").context("run `cargo xtask bench`")?;
        let receiver = sandbox.spawn(&[&receiver, "grpc", &address, "received"])?;
        eventually(|| Ok(TcpStream::connect(&address)?))?;
        let relay = Relay::to(&address)?;

        sandbox.run(&["mount", "-t", "tracefs", "none", "/sys/kernel/tracing"])?;
        let line = format!(
            "{program} -collection-agent={} -disable-tls -samples-per-second={frequency} \
             -reporter-interval=15s -send-error-frames",
            relay.address
        );
        let mut process = sandbox.spawn(&cgroup.around(&Vec::from_iter(line.split(' '))))?;
        let log = process.await_output(|process| {
            let log = process.stderr()? + &process.stdout()?;
            Ok(log.contains("tracer loaded").then_some(log))
        })?;
        ensure!(
            log.contains("PID namespace translation enabled"),
            "{program} would profile the whole machine; use a build with PIDNamespaceTranslation"
        );
        Ok(Self { process, _receiver: receiver, relay })
    }

    /// Also returns the bytes that it has sent.
    pub fn finish(mut self, sandbox: &Sandbox) -> Result<(Profile, u64)> {
        self.process.signal(Signal::TERM)?;
        self.process.wait()?;
        let mut samples = Vec::new();
        for entry in fs::read_dir(sandbox.path("received"))? {
            samples.extend(decode(&fs::read(entry?.path())?)?);
        }
        Ok((Profile { samples, ..Profile::default() }, self.relay.bytes()))
    }
}

/// Only processes, functions and files, since the harness's reader holds a request to Pyroscope's rules.
fn decode(request: &[u8]) -> Result<Vec<Sample>> {
    let request = ExportProfilesServiceRequest::decode(request)?;
    let (tables, mut samples) = (request.dictionary.context("no dictionary")?, Vec::new());
    let string = |index: i32| tables.string_table[index as usize].as_str();
    for resource in &request.resource_profiles {
        let mut attributes = resource.resource.iter().flat_map(|it| &it.attributes);
        let name = attributes.find(|it| string(it.key_strindex) == "process.executable.name");
        let process = match name.and_then(|it| it.value.as_ref()?.value.as_ref()) {
            Some(&Value::StringValueStrindex(index)) => string(index),
            _ => "",
        };
        let profiles = resource.scope_profiles.iter().flat_map(|it| &it.profiles);
        for sample in profiles.flat_map(|it| &it.samples) {
            let locations = &tables.stack_table[sample.stack_index as usize].location_indices;
            samples.push(Sample {
                frames: locations.iter().map(|&index| frame(&tables, index)).collect(),
                count: sample.timestamps_unix_nano.len() as u64,
                labels: [("process".to_owned(), process.to_owned())].into(),
                ..Sample::default()
            });
        }
    }
    Ok(samples)
}

fn frame(tables: &ProfilesDictionary, location: i32) -> Frame {
    let string = |index: i32| tables.string_table[index as usize].clone();
    let location = &tables.location_table[location as usize];
    let function =
        location.lines.first().map(|it| &tables.function_table[it.function_index as usize]);
    let function = function.map(|it| string(it.name_strindex)).filter(|name| !name.is_empty());
    let path = string(tables.mapping_table[location.mapping_index as usize].filename_strindex);
    let path = if path == "vmlinux" { "[kernel]".to_owned() } else { path };
    Frame {
        function: function.unwrap_or("[unknown]".to_owned()),
        mapping: Some(Arc::new(Mapping { path, build_id: String::new() })),
        ..Frame::default()
    }
}
