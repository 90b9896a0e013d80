//! An HTTP/1.1 server on loopback that can also hang and reset, which HTTP libraries cannot.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;

pub struct Request {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

pub enum Response {
    Answer { status: u16, content_type: &'static str, body: Vec<u8> },
    Hang,
    Reset,
}

/// Stops accepting when dropped.
pub struct Server {
    pub url: String,
    listener: TcpListener,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Result<Self> {
        Self::start_on(0, answer)
    }

    pub fn start_on(
        port: u16,
        answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port))?;
        let url = format!("http://{}", listener.local_addr()?);
        let (accepting, answer) = (listener.try_clone()?, Arc::new(answer));
        thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                let answer = Arc::clone(&answer);
                thread::spawn(move || {
                    if let Err(error) = serve(&stream, &*answer) {
                        eprintln!("a connection to the test's server ended: {error}");
                    }
                });
            }
        });
        Ok(Self { url, listener })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both) {
            eprintln!("cannot stop the test's server: {error}");
        }
    }
}

fn serve(mut stream: &TcpStream, answer: &impl Fn(&Request) -> Response) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    while let Some(request) = read_request(&mut reader)? {
        match answer(&request) {
            Response::Answer { status, content_type, body } => {
                let head = format!(
                    "HTTP/1.1 {status} \r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                stream.write_all(&[head.into_bytes(), body].concat())?;
            }
            Response::Hang => {
                io::copy(&mut reader, &mut io::sink())?;
                stream.shutdown(Shutdown::Both)?;
            }
            Response::Reset => {
                rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO))?;
                break;
            }
        }
    }
    Ok(())
}

fn read_request(reader: &mut impl BufRead) -> Result<Option<Request>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Ok(None);
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head)?;
    let header = |header: &httparse::Header| {
        let value = String::from_utf8_lossy(header.value).into_owned();
        (header.name.to_lowercase(), value)
    };
    let mut request = Request {
        method: parsed.method.unwrap_or_default().into(),
        path: parsed.path.unwrap_or_default().into(),
        headers: parsed.headers.iter().map(header).collect(),
        body: Vec::new(),
    };
    let length = request.header("content-length").unwrap_or("0").parse()?;
    reader.take(length).read_to_end(&mut request.body)?;
    Ok(Some(request))
}
