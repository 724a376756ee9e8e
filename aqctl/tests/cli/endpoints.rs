//! An HTTP server and an SMTP server on loopback, which leave each answer to the test.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const RETRY: Duration = Duration::from_millis(10);

/// A request or an e-mail that waits for its answer.
pub(crate) struct Arrival {
    /// The request line, or the envelope's commands.
    pub(crate) opening: String,
    pub(crate) headers: HashMap<String, String>,
    pub(crate) body: String,
    stream: TcpStream,
}

impl Arrival {
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// Asks the official library of Standard Webhooks.
    pub(crate) fn is_signed_with(&self, key: &str) -> bool {
        let headers = (&self.headers).try_into().unwrap();
        let receiver = standardwebhooks::Webhook::new(key).unwrap();
        receiver.verify(self.body.as_bytes(), &headers).is_ok()
    }

    /// `status` may go on with further header lines.
    pub(crate) fn answer_http(mut self, status: &str) {
        write!(self.stream, "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
            .unwrap();
    }

    /// The notifications that an e-mail has in full.
    pub(crate) fn json_lines(&self) -> Vec<serde_json::Value> {
        self.body.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub(crate) fn answer_smtp(mut self, reply: &str) {
        write!(self.stream, "{reply}\r\n").unwrap();
    }
}

type Speaker = fn(TcpStream, &mpsc::Sender<Arrival>) -> io::Result<()>;

/// It listens until it is dropped.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    arrivals: mpsc::Receiver<Arrival>,
    is_closed: Arc<AtomicBool>,
    accepting: Option<JoinHandle<()>>,
}

impl Server {
    pub(crate) fn http(address: SocketAddr) -> Self {
        Self::start(address, speak_http)
    }

    pub(crate) fn smtp(address: SocketAddr) -> Self {
        Self::start(address, speak_smtp)
    }

    /// Below the ports that the system hands out, so that it stays free while a server is down.
    pub(crate) fn free_address() -> SocketAddr {
        // Counted, since another test's port looks free too while its server is down.
        static TAKEN: AtomicU32 = AtomicU32::new(0);
        let next = || std::process::id() * 50 + TAKEN.fetch_add(1, Ordering::Relaxed);
        let port = || 30_000 + u16::try_from(next() % 2700).unwrap();
        let bind =
            |_| TcpListener::bind(("127.0.0.1", port())).and_then(|bound| bound.local_addr()).ok();
        (0..20).find_map(bind).unwrap()
    }

    fn start(address: SocketAddr, speak: Speaker) -> Self {
        // A process that another test is just starting has a copy of the last listener for a moment.
        let bind = |_| TcpListener::bind(address).inspect_err(|_| thread::sleep(RETRY)).ok();
        let (listener, (sender, arrivals)) = ((0..1000).find_map(bind).unwrap(), mpsc::channel());
        let is_closed = Arc::new(AtomicBool::new(false));
        let closed = is_closed.clone();
        let accepting = thread::spawn(move || {
            for stream in
                listener.incoming().flatten().take_while(|_| !closed.load(Ordering::SeqCst))
            {
                let sender = sender.clone();
                thread::spawn(move || speak(stream, &sender));
            }
        });
        Self { address, arrivals, is_closed, accepting: Some(accepting) }
    }

    #[track_caller]
    pub(crate) fn next(&self) -> Arrival {
        self.arrivals.recv_timeout(Duration::from_secs(60)).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        TcpStream::connect(self.address).ok();
        self.accepting.take().map(JoinHandle::join);
    }
}

/// Puts TLS before a server, and gives the port and the certificate, which is for 127.0.0.1.
pub(crate) fn behind_tls(server: &Server) -> (u16, String) {
    start_tls(server, false)
}

/// As [`behind_tls`], for an SMTP server that takes nothing before STARTTLS.
pub(crate) fn behind_starttls(server: &Server) -> (u16, String) {
    start_tls(server, true)
}

fn start_tls(server: &Server, is_asked_for: bool) -> (u16, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let (listener, inner) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.address);
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        for stream in listener.incoming().flatten() {
            let passing = async {
                let inner = TcpStream::connect(inner)?;
                if is_asked_for {
                    offer_starttls(&stream, &inner)?;
                }
                stream.set_nonblocking(true)?;
                inner.set_nonblocking(true)?;
                let mut outer = acceptor.accept(tokio::net::TcpStream::from_std(stream)?).await?;
                let mut inner = tokio::net::TcpStream::from_std(inner)?;
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await
            };
            runtime.block_on(passing).ok();
        }
    });
    (port, made.cert.pem())
}

fn offer_starttls(mut client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    write!(client, "{}\r\n", line(&mut BufReader::new(server))?)?;
    let mut commands = BufReader::new(client);
    assert!(line(&mut commands)?.starts_with("EHLO"));
    client.write_all(b"250-ok\r\n250-AUTH PLAIN\r\n250 STARTTLS\r\n")?;
    assert_eq!(line(&mut commands)?, "STARTTLS");
    client.write_all(b"220 go on\r\n")
}

fn line(reader: &mut impl BufRead) -> io::Result<String> {
    reader.lines().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
}

fn headers(reader: &mut impl BufRead) -> io::Result<HashMap<String, String>> {
    let mut headers = HashMap::new();
    while let Some((name, value)) = line(reader)?.split_once(':') {
        headers.insert(name.to_ascii_lowercase(), value.trim().to_owned());
    }
    Ok(headers)
}

fn speak_http(stream: TcpStream, arrivals: &mpsc::Sender<Arrival>) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let (opening, headers, mut body) = (line(&mut reader)?, headers(&mut reader)?, String::new());
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut body)?;
    arrivals
        .send(Arrival { opening, headers, body, stream })
        .map_err(|_| io::ErrorKind::BrokenPipe.into())
}

fn speak_smtp(mut stream: TcpStream, arrivals: &mpsc::Sender<Arrival>) -> io::Result<()> {
    let (mut reader, mut envelope) = (BufReader::new(stream.try_clone()?), String::new());
    stream.write_all(b"220 localhost\r\n")?;
    loop {
        match line(&mut reader)?.as_str() {
            "QUIT" => return stream.write_all(b"221 bye\r\n"),
            "DATA" => {
                stream.write_all(b"354 go on\r\n")?;
                let headers = headers(&mut reader)?;
                let lines =
                    std::iter::from_fn(|| line(&mut reader).ok().filter(|line| line != "."));
                // Undoes the line breaks of quoted-printable.
                let body = lines.collect::<Vec<_>>().join("\n").replace("=\n", "");
                let (opening, stream) = (std::mem::take(&mut envelope), stream.try_clone()?);
                arrivals.send(Arrival { opening, headers, body, stream }).ok();
            }
            hello if hello.starts_with("EHLO") => {
                stream.write_all(b"250-ok\r\n250 AUTH PLAIN\r\n")?
            }
            command => {
                envelope += command;
                let code = if command.starts_with("AUTH") { 235 } else { 250 };
                write!(stream, "{code} ok\r\n")?;
            }
        }
    }
}
