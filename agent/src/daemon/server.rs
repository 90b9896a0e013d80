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
use prometheus::{IntCounterVec, Opts, Registry};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;

use crate::config::Http;
use crate::metrics::register;

const MAX_HEAD_BYTES: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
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

    /// Clients beyond the limit wait in the kernel's backlog.
    pub async fn serve(self, listener: TcpListener, router: Router) {
        let slots = Arc::new(Semaphore::new(self.limits.max_connections.0 as usize));
        let server = Arc::new(self);
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                server.failures.with_label_values(&["accept"]).inc();
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let (server, router) = (server.clone(), router.clone());
            tokio::spawn(async move {
                if let Err(reason) = server.answer(stream, router).await {
                    server.failures.with_label_values(&[reason]).inc();
                }
                drop(slot);
            });
        }
    }

    /// A connection carries one request, so it has one deadline to ask and one to read the answer.
    async fn answer(&self, stream: TcpStream, router: Router) -> Result<(), &'static str> {
        let timeout = self.limits.client_timeout.0;
        let routes = TowerToHyperService::new(router);
        let answered = Notify::new();
        let service = service_fn(|request| async {
            let response = routes.call(request).await;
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
