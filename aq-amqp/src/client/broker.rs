//! Where a broker is, and how to reach it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aq_core::ext::{BrokerUrl, opaque_debug};
use aq_core::{Error, ErrorKind, Result, Secret};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::Greeting;
use super::errors::{invalid, unavailable};

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// One of the places where a broker may be.
#[derive(Clone)]
pub(super) struct Host {
    name: String,
    port: u16,
}

/// As an error names it.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "broker {}:{}", self.name, self.port)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

/// An outside AMQP 1.0 broker: where it is, and how to log in.
///
/// ```no_run
/// use aq_amqp::Broker;
/// use aq_core::{MessageConsumer, MessageProducer, Wait};
/// use aq_jms::Queue;
///
/// # async fn example() -> aq_core::Result<()> {
/// let broker = Broker::new("amqp://shop:secret@broker.example")?;
/// broker.producer(Queue::new("orders")).await?.send("one lamp".into()).await?;
///
/// let mut orders = broker.consumer(Queue::new("orders")).await?;
/// if let Some(order) = orders.receive(Wait::No).await? {
///     order.ack().await?;
/// }
/// orders.close().await
/// # }
/// ```
#[derive(Clone)]
pub struct Broker {
    /// There is at least one.
    pub(super) hosts: Vec<Host>,
    virtual_host: Option<String>,
    uses_tls: bool,
    ca_file: Option<PathBuf>,
    user: Option<String>,
    password: Option<Secret>,
    pub(super) timeout: Duration,
    /// Whether its producers and consumers serve a bridge.
    pub(crate) is_bridge: bool,
}

impl Broker {
    /// Reads `amqp://[USER[:PASSWORD]@]HOST[:PORT][/VHOST]`, or the same with `amqps` for TLS.
    /// `VHOST` is a virtual host of RabbitMQ. Nothing is connected yet.
    ///
    /// There may be several hosts, as in `amqp://a:5672,b:5672`. They are tried in turn.
    ///
    /// With TLS the system's certificate authorities are trusted, or with `?ca=FILE` only those in
    /// that PEM file.
    pub fn new(url: &str) -> Result<Self> {
        let fault = |fault: &str| invalid(format!("the broker's URL {fault}"));
        let url = BrokerUrl::parse(url, "amqp").map_err(|why| fault(&why))?;
        if url.has_stray_delimiter {
            return Err(fault(
                "has a stray / @ or #; write / ? # @ in a password or a virtual host as \
                 %2F %3F %23 %40",
            ));
        } else if !url.parameters.is_empty() {
            return Err(fault("has an unknown parameter; there are ca and password"));
        }
        let default_port = if url.uses_tls { 5671 } else { 5672 };
        let host = |(host, port): (url::Host, Option<u16>)| {
            let name = match host {
                url::Host::Ipv6(address) => address.to_string(),
                host => host.to_string(),
            };
            Host { name, port: port.unwrap_or(default_port) }
        };
        Ok(Self {
            hosts: url.hosts.into_iter().map(host).collect(),
            virtual_host: url.path,
            uses_tls: url.uses_tls,
            ca_file: url.ca_file.map(PathBuf::from),
            user: url.user,
            password: url.password,
            timeout: Duration::from_secs(30),
            is_bridge: false,
        })
    }

    /// Where the password is found at each connection, in place of one in the URL.
    #[must_use]
    pub fn password(mut self, password: Secret) -> Self {
        self.password = Some(password);
        self
    }

    /// How long a call waits for a broker that is unreachable, silent or full: 30 s by default,
    /// and from 0.1 s to a day.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.clamp(Duration::from_millis(100), Duration::from_secs(86_400));
        self
    }

    /// What to say to a host. The password is read anew each time.
    pub(super) async fn greeting(&self, host: &Host) -> Result<Greeting> {
        let login = match (&self.user, &self.password) {
            (None, None) => None,
            (Some(user), Some(password)) => Some((user.clone(), password.reveal().await?)),
            _ => return Err(invalid("a login takes both a user and a password")),
        };
        let (host, virtual_host) = (host.name.clone(), self.virtual_host.clone());
        Ok(Greeting {
            host,
            virtual_host,
            login,
            idle: allowed_silence(self.timeout),
            ..Greeting::default()
        })
    }

    pub(super) async fn dial(&self, host: &Host) -> Result<Box<dyn Stream>> {
        let tls = if self.uses_tls { Some(self.tls().await?) } else { None };
        let socket = TcpStream::connect((&*host.name, host.port)).await.map_err(unavailable)?;
        socket.set_nodelay(true).map_err(unavailable)?;
        let Some(tls) = tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(host.name.clone()).map_err(invalid)?;
        let stream = tls.connect(name, socket).await.map_err(|error| {
            let is_refusal = error.kind() == std::io::ErrorKind::InvalidData;
            let kind =
                if is_refusal { ErrorKind::PermissionDenied } else { ErrorKind::Unavailable };
            Error::new(kind, format!("TLS failed: {error}"))
        })?;
        Ok(Box::new(stream))
    }

    /// The authorities are read for each connection, so that a renewed file is noticed.
    async fn tls(&self) -> Result<TlsConnector> {
        #[allow(deprecated, reason = "sqlx uses ring too, and one provider is enough to build")]
        let ring = || Arc::new(rustls::crypto::ring::default_provider());
        let provider = CryptoProvider::get_default().cloned().unwrap_or_else(ring);
        let file = self.ca_file.clone();
        let roots =
            tokio::task::spawn_blocking(|| read_roots(file)).await.map_err(unavailable)??;
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(invalid)?;
        Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
    }
}

/// How long a broker with nothing to say may be silent. It is asked for a heartbeat in half that time,
/// and RabbitMQ refuses a connection that asks for one in less than a second.
pub(super) fn allowed_silence(timeout: Duration) -> Duration {
    timeout.max(Duration::from_secs(2))
}

fn read_roots(file: Option<PathBuf>) -> Result<RootCertStore> {
    let certificates = match &file {
        None => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| invalid(format!("cannot read the CA file {file:?}: {error}")))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        let place = file.map_or("this system".to_owned(), |file| format!("the CA file {file:?}"));
        return Err(invalid(format!("{place} has no certificate to trust")));
    }
    Ok(roots)
}

opaque_debug!(Broker { hosts });
