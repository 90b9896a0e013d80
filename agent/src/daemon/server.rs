//! Serves connections, with a limit on their number and on how slow a client may be.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use cairn_profile::text::cause;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, Opts, Registry};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::config::Http;
use crate::metrics::register;

const MAX_HEAD_BYTES: usize = 64 << 10;
/// A connection that finds the kernel's queue full is tried again only after a second.
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// When all connections are in use, a client has this long to ask, or to take its answer.
const TIME_TO_ASK: Duration = Duration::from_millis(50);
const TIME_TO_READ: Duration = Duration::from_millis(200);
const CROWDED_POLL: Duration = Duration::from_millis(5);

/// What a connection is waiting for, and the time after which a new client may replace it.
/// Connections that wait for a request are replaced first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Waiting {
    Request(Instant),
    Reader(Instant),
    Agent,
}

struct Connection {
    task: JoinHandle<()>,
    waiting: Arc<Mutex<Waiting>>,
}

/// A socket that has the address, and does not listen yet.
pub fn bound_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).map(|()| socket)
}

pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    bound_socket(address).and_then(|socket| socket.listen(BACKLOG)).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => "stop what is listening there, or choose another port",
            io::ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "choose one of this host's addresses",
        };
        let cause = cause(&error);
        anyhow!("cannot listen on {address}: {cause}; {advice} with {flag}")
    })
}

#[derive(Clone)]
pub struct Server {
    limits: Http,
    failures: IntCounterVec,
}

impl Server {
    pub fn new(limits: Http, registry: &Registry) -> prometheus::Result<Self> {
        let options = Opts::new(
            "cairn_http_connection_failures_total",
            "Connections to the daemon that ended without a whole answer.",
        );
        let failures = register(registry, IntCounterVec::new(options, &["reason"])?)?;
        for reason in ["accept", "broken", "slow"] {
            failures.with_label_values(&[reason]);
        }
        Ok(Self { limits, failures })
    }

    /// At the limit, a new client takes the place of the slowest. So probes and scrapes get through,
    /// whatever other clients do.
    pub async fn serve(self, listener: TcpListener, router: Router) {
        let (server, mut open) = (Arc::new(self), Vec::new());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                server.failures.with_label_values(&["accept"]).inc();
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while !server.make_room(&mut open) {
                sleep(CROWDED_POLL).await;
            }
            let waiting = Arc::new(Mutex::new(Waiting::Request(Instant::now() + TIME_TO_ASK)));
            let (server, router, state) = (server.clone(), router.clone(), waiting.clone());
            let task = tokio::spawn(async move {
                if let Err(reason) = server.answer(stream, router, &state).await {
                    server.failures.with_label_values(&[reason]).inc();
                }
            });
            open.push(Connection { task, waiting });
        }
    }

    /// Returns whether there is room for one more connection.
    fn make_room(&self, open: &mut Vec<Connection>) -> bool {
        open.retain(|connection| !connection.task.is_finished());
        if open.len() < self.limits.max_connections.0 as usize {
            return true;
        }
        match open.iter().map(|connection| *connection.waiting.lock()).zip(0..).min() {
            Some((Waiting::Request(until) | Waiting::Reader(until), slowest))
                if until <= Instant::now() =>
            {
                open.swap_remove(slowest).task.abort();
                self.failures.with_label_values(&["slow"]).inc();
                true
            }
            _ => false,
        }
    }

    /// A connection carries one request, so it has one deadline to ask and one to read the answer.
    async fn answer(
        &self,
        stream: TcpStream,
        router: Router,
        waiting: &Mutex<Waiting>,
    ) -> Result<(), &'static str> {
        let timeout = self.limits.client_timeout.0;
        let routes = TowerToHyperService::new(router);
        let answered = Notify::new();
        let service = service_fn(|request| async {
            *waiting.lock() = Waiting::Agent;
            let response = routes.call(request).await;
            *waiting.lock() = Waiting::Reader(Instant::now() + TIME_TO_READ);
            answered.notify_one();
            response
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(timeout)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        let unread = async {
            answered.notified().await;
            sleep(timeout).await;
        };
        tokio::select! {
            served = connection => served.map_err(|e| if e.is_timeout() { "slow" } else { "broken" }),
            () = unread => Err("slow"),
        }
    }
}
