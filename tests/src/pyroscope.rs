//! A Pyroscope server for the conformance tests: the real one that a variable names, or the stand-in.

use std::env;
use std::net::TcpListener;

use anyhow::{Context, Result};

use crate::http;
use crate::pace::{patience, within};
use crate::process::Process;
use crate::receiver::{Behaviour, Querier, Receiver, Setup, Storage};
use crate::sandbox::Sandbox;

/// Without these, it listens on every interface, reports its usage and profiles itself.
const PRIVATE: &str =
    "-usage-stats.enabled=false -self-profiling.disable-push=true -tracing.enabled=false";
const ADDRESSES: &str = "server.http-listen-address server.grpc-listen-address memberlist.bind-addr \
    memberlist.advertise-addr distributor.ring.instance-addr overrides-exporter.ring.instance-addr \
    query-frontend.instance-addr segment-writer.lifecycler.addr ingester.lifecycler.addr \
    compactor.ring.instance-addr query-scheduler.ring.instance-addr \
    store-gateway.sharding-ring.instance-addr";

pub enum Pyroscope {
    StandIn(Receiver),
    Real { url: String, words: Vec<String>, home: Sandbox, process: Option<Process> },
}

impl Pyroscope {
    pub fn stand_in(setup: Setup) -> Result<Self> {
        Receiver::with(setup).map(Self::StandIn)
    }

    pub fn real(setup: Setup) -> Result<Self> {
        let program =
            env::var("CAIRN_TEST_PYROSCOPE").context("CAIRN_TEST_PYROSCOPE is not set")?;
        let listeners = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0")?.local_addr());
        let ports = listeners.into_iter().map(|it| Ok(it?.port())).collect::<Result<Vec<_>>>()?;
        let (web, grpc, gossip, raft) =
            (ports[0], ports[1], ports[2], format!("127.0.0.1:{}", ports[3]));
        let storage = match setup.storage {
            Storage::V1 => "v1 -write-path=ingester -ingester.min-ready-duration=0s",
            Storage::V2 => {
                "v2 -segment-writer.min-ready-duration=0s -metastore.min-ready-duration=0s"
            }
        };
        let mebibytes = |bytes: usize| bytes as f64 / f64::from(1 << 20);
        let flags = format!(
            "{PRIVATE} -architecture.storage={storage} -auth.multitenancy-enabled={} \
             -distributor.ingestion-rate-limit-mb={} -distributor.ingestion-burst-size-mb={} \
             -server.http-listen-port={web} -server.grpc-listen-port={grpc} \
             -metastore.address=127.0.0.1:{grpc} -query-backend.address=127.0.0.1:{grpc} \
             -memberlist.bind-port={gossip} -memberlist.advertise-port={gossip} \
             -metastore.raft.bind-address={raft} -metastore.raft.advertise-address={raft} \
             -metastore.raft.server-id={raft}",
            setup.has_tenants,
            mebibytes(setup.rate_limit.bytes_per_second),
            mebibytes(setup.rate_limit.burst_bytes),
        );
        let addresses = ADDRESSES.split(' ').map(|flag| format!("-{flag}=127.0.0.1"));
        let words =
            [program].into_iter().chain(flags.split(' ').map(String::from)).chain(addresses);
        let (url, home) = (format!("http://127.0.0.1:{web}"), Sandbox::new()?);
        let mut server = Self::Real { url, words: words.collect(), home, process: None };
        server.start().map(|()| server)
    }

    pub fn url(&self) -> &str {
        match self {
            Self::StandIn(receiver) => receiver.url(),
            Self::Real { url, .. } => url,
        }
    }

    pub fn querier<'a>(&'a self, tenant: &'a str) -> Querier<'a> {
        Querier { url: self.url(), tenant }
    }

    /// It keeps what it has stored.
    pub fn stop(&mut self) -> Result<()> {
        match self {
            Self::StandIn(receiver) => receiver.behave(Behaviour::Reset),
            Self::Real { process, .. } => {
                let mut process = process.take().context("it is not running")?;
                process.signal(rustix::process::Signal::TERM)?;
                process.wait()?;
            }
        }
        Ok(())
    }

    pub fn start(&mut self) -> Result<()> {
        match self {
            Self::StandIn(receiver) => receiver.behave(Behaviour::Accept),
            Self::Real { url, words, home, process } => {
                *process = Some(home.spawn(&Vec::from_iter(words.iter().map(String::as_str)))?);
                within(4 * patience(), || http::get(&format!("{url}/ready")))?;
            }
        }
        Ok(())
    }
}
