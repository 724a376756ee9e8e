use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aq_core::ext::opaque_debug;
use aq_core::{Error, ErrorKind, Result, Secret};
use aq_jms::Destination;
use percent_encoding::percent_decode_str;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use super::connection::Connection;
use super::errors::{invalid, silent, unavailable};
use super::link::Link;
use super::terminus::{Durable, Terminus};
use super::wire::Stream;
use super::{BrokerProducer, OpenConsumer, rabbitmq};
use crate::mapping::Product;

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
    pub(super) host: String,
    port: u16,
    pub(super) virtual_host: Option<String>,
    uses_tls: bool,
    ca_file: Option<PathBuf>,
    user: Option<String>,
    password: Option<Secret>,
    pub(super) timeout: Duration,
    /// A bridge does not reconnect, because its runner does that and shows each failure.
    pub(super) is_bridge: bool,
}

impl Broker {
    /// Reads `amqp://[USER[:PASSWORD]@]HOST[:PORT][/VHOST]`, or the same with `amqps` for TLS.
    /// `VHOST` is a virtual host of RabbitMQ. Nothing is connected yet.
    ///
    /// With TLS the system's certificate authorities are trusted, or with `?ca=FILE` only those in
    /// that PEM file.
    pub fn new(url: &str) -> Result<Self> {
        // No part of the URL is quoted, since any may be a mistyped password.
        let fault = |fault: &dyn fmt::Display| invalid(format!("the broker's URL {fault}"));
        let url = Url::parse(url).map_err(|error| fault(&format_args!("is not valid: {error}")))?;
        let uses_tls = match url.scheme() {
            "amqp" => false,
            "amqps" => true,
            _ => return Err(fault(&"must start with amqp:// or amqps://")),
        };
        let path = url.path().strip_prefix('/').unwrap_or_default();
        if path.contains(['/', '@']) || url.fragment().is_some() {
            let text = "has a stray / @ or #; write / ? # @ in a password or a virtual host as \
                        %2F %3F %23 %40";
            return Err(fault(&text));
        }
        let host = match url.host().ok_or_else(|| fault(&"has no host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let decoded = |text| match percent_decode_str(text).decode_utf8() {
            Ok(text) => Ok(Some(text.into_owned()).filter(|text| !text.is_empty())),
            Err(_) => Err(fault(&"has a user, password or virtual host that is not UTF-8")),
        };
        let mut broker = Self {
            host,
            port: url.port().unwrap_or(if uses_tls { 5671 } else { 5672 }),
            virtual_host: decoded(path)?,
            uses_tls,
            ca_file: None,
            user: decoded(url.username())?,
            password: decoded(url.password().unwrap_or_default())?.map(Secret::text),
            timeout: Duration::from_secs(30),
            is_bridge: false,
        };
        for (name, value) in url.query_pairs() {
            match &*name {
                "password" => broker.password = Some(Secret::text(value)),
                "ca" if uses_tls => broker.ca_file = Some(value.into_owned().into()),
                "ca" => return Err(fault(&"names a CA, but only amqps:// uses TLS")),
                _ => return Err(fault(&"has an unknown parameter; there are ca and password")),
            }
        }
        Ok(broker)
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

    /// Connects a producer to a [`Queue`](aq_jms::Queue) or [`Topic`](aq_jms::Topic) there.
    pub async fn producer(&self, to: impl Into<Destination>) -> Result<BrokerProducer> {
        BrokerProducer::open(self.clone(), Terminus::target(&to.into())).await
    }

    /// Connects a consumer, when it is awaited.
    pub fn consumer(&self, from: impl Into<Destination>) -> OpenConsumer {
        OpenConsumer::new(self.clone(), Terminus::source(&from.into()))
    }

    /// Deletes a [durable](OpenConsumer::durable) subscription with its messages.
    pub async fn unsubscribe(&self, client_id: &str, name: &str) -> Result<()> {
        let durable = Durable { client_id: client_id.to_owned(), name: name.to_owned() };
        let terminus = Terminus::subscription(durable.clone());
        self.with_timeout(async {
            let mut connection = Connection::open(self, &terminus).await?;
            if connection.product == Product::RabbitMq {
                rabbitmq::unsubscribe(&mut connection.wire, &durable).await?;
                return connection.close().await;
            }
            Link::attach(connection, &terminus, &terminus.address).await?.close(true).await
        })
        .await
    }

    /// Limits an exchange with the broker to the timeout, and names the broker in its error.
    pub(super) async fn with_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = tokio::time::timeout(self.timeout, work).await;
        done.unwrap_or_else(|_| Err(silent(self.timeout))).map_err(|error| self.name_in(error))
    }

    /// The user and the password, unless the login is anonymous.
    pub(super) async fn login(&self) -> Result<Option<(&str, String)>> {
        match (&self.user, &self.password) {
            (None, None) => Ok(None),
            (Some(user), Some(password)) => Ok(Some((user, password.reveal().await?))),
            _ => Err(invalid("a login takes both a user and a password")),
        }
    }

    pub(super) async fn dial(&self) -> Result<Box<dyn Stream>> {
        let tls = if self.uses_tls { Some(self.tls().await?) } else { None };
        let socket = TcpStream::connect((&*self.host, self.port)).await.map_err(unavailable)?;
        socket.set_nodelay(true).map_err(unavailable)?;
        let Some(tls) = tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(self.host.clone()).map_err(invalid)?;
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

    /// Says which broker an error is about.
    pub(super) fn name_in(&self, error: Error) -> Error {
        error.context(format_args!("broker {}:{}", self.host, self.port))
    }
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

opaque_debug!(Broker { host, port });
