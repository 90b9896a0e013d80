//! A loopback server that answers from a script, and certificates for it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

#[derive(Clone, Copy)]
pub enum Answer {
    /// The status and any headers. The body repeats the request's headers.
    Status(&'static str),
    Close,
    Hang,
}

pub struct Request {
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub time: Instant,
}

pub struct Mock {
    pub address: SocketAddr,
    requests: UnboundedReceiver<Request>,
}

impl Mock {
    /// Answers 200 once the script has run out.
    pub fn start(script: &[Answer], tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (seen, requests) = unbounded_channel();
        let answers = Vec::from(script).into_iter();
        let answers = answers.chain(std::iter::repeat(Answer::Status("200 OK")));
        thread::spawn(move || {
            for (stream, answer) in listener.incoming().flatten().zip(answers) {
                let (seen, tls) = (seen.clone(), tls.clone());
                thread::spawn(move || match tls.map(|c| ServerConnection::new(c).unwrap()) {
                    Some(tls) => serve(StreamOwned::new(tls, stream), answer, &seen),
                    None => serve(stream, answer, &seen),
                });
            }
        });
        Self { address, requests }
    }

    pub async fn next(&mut self) -> Request {
        let request = tokio::time::timeout(Duration::from_secs(30), self.requests.recv());
        request.await.unwrap().unwrap()
    }
}

fn serve(
    stream: impl Read + Write,
    answer: Answer,
    seen: &UnboundedSender<Request>,
) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let mut lines = (&mut reader).lines().map_while(Result::ok);
    let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let pair = |line: String| line.split_once(": ").map(|(k, v)| (k.into(), v.into()));
    let headers: HashMap<String, String> = lines.map_while(pair).collect();
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    reader.read_exact(&mut body)?;
    let echo = format!("{headers:?}");
    let request = Request { line, headers, body, time: Instant::now() };
    seen.send(request).map_err(|_| io::ErrorKind::BrokenPipe)?;
    match answer {
        Answer::Status(status) => {
            let head = format!("connection: close\r\ncontent-length: {}", echo.len());
            let response = format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{echo}");
            reader.get_mut().write_all(response.as_bytes())
        }
        Answer::Close => Ok(()),
        Answer::Hang => io::copy(&mut reader, &mut io::sink()).map(drop),
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    /// A server that demands a client certificate from this authority.
    pub fn server(&self) -> Arc<ServerConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "the provider that the agent uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let (certificate, key) = self.issue();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap());
        let config = config.with_single_cert(vec![certificate.der().clone()], key.into());
        config.unwrap().into()
    }
}
