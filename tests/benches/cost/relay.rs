//! Passes TCP connections on, and counts the bytes that the clients send.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

pub struct Relay {
    pub address: SocketAddr,
    sent: Arc<AtomicU64>,
}

impl Relay {
    pub fn to(server: &str) -> io::Result<Self> {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0")?, server.to_owned());
        let relay = Self { address: listener.local_addr()?, sent: Arc::default() };
        let sent = Arc::clone(&relay.sent);
        // A connection that fails is the client's to retry.
        thread::spawn(move || listener.incoming().for_each(|it| _ = join(it, &server, &sent)));
        Ok(relay)
    }

    pub fn bytes(&self) -> u64 {
        self.sent.load(Relaxed)
    }
}

fn join(client: io::Result<TcpStream>, server: &str, sent: &Arc<AtomicU64>) -> io::Result<()> {
    let (client, server) = (client?, TcpStream::connect(server)?);
    let up = (client.try_clone()?, server.try_clone()?, Arc::clone(sent));
    for (from, to, count) in [up, (server, client, Arc::default())] {
        thread::spawn(move || copy(from, to, &count));
    }
    Ok(())
}

fn copy(mut from: TcpStream, mut to: TcpStream, count: &AtomicU64) -> io::Result<()> {
    let mut buffer = [0; 1 << 14];
    while let Ok(bytes @ 1..) = from.read(&mut buffer) {
        count.fetch_add(bytes as u64, Relaxed);
        to.write_all(&buffer[..bytes])?;
    }
    to.shutdown(Shutdown::Write)
}
