//! A server that puts AQ's queues before AMQP 1.0 clients.
//!
//! A connection is one task, which moves bytes (`wire`) and acts on the protocol's events
//! (`dispatch`). Each session that sends has a task that stores in order (`intake`), and each
//! consumer one that claims and settles (`outlet`).

mod acks;
mod attach;
mod client;
mod conditions;
mod dispatch;
mod handshakes;
mod intake;
mod login;
mod outlet;
mod settlement;
mod storing;
mod supply;
mod terminus;
mod transaction;
mod transaction_table;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use aq_core::ext::opaque_debug;
use aq_core::{Aq, Authenticator, Error, ErrorKind, Result};
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::protocol::Limits;
use handshakes::Handshakes;

/// Serves the queues and topics of a database to AMQP 1.0 clients, such as Qpid JMS.
///
/// It keeps nothing of its own, so several can serve one database.
///
/// ```
/// # use aq_core::{Aq, MemoryStore};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> aq_core::Result<()> {
/// # let aq = Aq::new(MemoryStore::new()).await?;
/// # let shutdown = async {};
/// let listener = aq_amqp::Listener::bind(&aq, "127.0.0.1:0").await?.max_connections(100);
/// println!("listening on {}, with the token {}", listener.local_addr(), listener.token());
/// listener.run_until(shutdown).await;
/// # Ok(()) }
/// ```
#[must_use = "a listener accepts nothing until it is run"]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    server: Server,
}

/// What all of a listener's connections share.
struct Server {
    aq: Aq,
    authenticator: Authenticator,
    tls: Option<TlsAcceptor>,
    creates_destinations: bool,
    limits: Limits,
    transaction_bytes: usize,
    most_connections: usize,
    connection_permits: Arc<Semaphore>,
    handshakes: Handshakes,
    stop: CancellationToken,
}

opaque_debug!(Listener(address));

impl Listener {
    /// Opens the socket. With port 0, [`local_addr`](Self::local_addr) tells which was chosen.
    pub async fn bind<C: ?Sized>(aq: &Aq<C>, address: impl ToSocketAddrs) -> Result<Self> {
        let failed = |error: std::io::Error| {
            let kind = match error.kind() {
                std::io::ErrorKind::AddrInUse => ErrorKind::InUse,
                std::io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
                _ => ErrorKind::InvalidInput,
            };
            Error::new(kind, format!("cannot listen for AMQP: {error}")).with_source(error)
        };
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        let limits = Limits {
            message_bytes: aq.limits().body_bytes.saturating_add(aq.limits().property_bytes),
            sessions: 1024,
            links: 1024,
            handshake: Duration::from_secs(10),
            idle: Duration::from_secs(60),
        };
        let server = Server {
            aq: aq.erased(),
            authenticator: Authenticator::new(aq),
            tls: None,
            creates_destinations: false,
            limits,
            transaction_bytes: 256 << 20,
            most_connections: 0,
            connection_permits: Arc::new(Semaphore::new(0)),
            handshakes: Handshakes::new(),
            stop: CancellationToken::new(),
        };
        let address = socket.local_addr().map_err(failed)?;
        Ok(Self { socket, address, server }.max_connections(1000))
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The password for any user name [until the database has a user](Authenticator::token).
    pub fn token(&self) -> &str {
        self.server.authenticator.token()
    }

    /// Decides who is let in. By default that is the database's users or, until there is one,
    /// whoever has the [token](Self::token).
    pub fn authenticator(mut self, authenticator: Authenticator) -> Self {
        self.server.authenticator = authenticator;
        self
    }

    /// Speaks TLS from the first byte, as `amqps://` clients expect.
    pub fn tls(mut self, config: Arc<ServerConfig>) -> Self {
        self.server.tls = Some(config.into());
        self
    }

    /// Creates a queue or topic that does not exist when it is first used, instead of refusing.
    pub fn auto_create(mut self) -> Self {
        self.server.creates_destinations = true;
        self
    }

    /// The number of open connections: 1,000 by default.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.server.most_connections = count;
        self.server.connection_permits =
            Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        self
    }

    /// The number of one connection's sessions, at least 1: 1,024 by default.
    pub fn max_sessions(mut self, count: u16) -> Self {
        self.server.limits.sessions = count.max(1);
        self
    }

    /// The number of one connection's links: 1,024 by default.
    pub fn max_links(mut self, count: usize) -> Self {
        self.server.limits.links = count;
        self
    }

    /// The size of a message as it is sent. By default it is what the client's
    /// [`Limits`](aq_core::Limits) allow for a body and its properties: 65 MiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.server.limits.message_bytes = bytes;
        self
    }

    /// The size of all of one connection's open transactions: 256 MiB by default. Each send and
    /// acknowledgement counts 1 KiB, and a send its message too.
    pub fn max_transaction_bytes(mut self, bytes: usize) -> Self {
        self.server.transaction_bytes = bytes;
        self
    }

    /// The time that a client has for TLS, and again to log in and open: 10 s by default.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        self.server.limits.handshake = timeout;
        self
    }

    /// How long a client may be silent: 60 s by default. It is asked for heartbeats in half that.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.server.limits.idle = timeout;
        self
    }

    /// Serves until `stop` is ready. It then delivers no more, gives clients about a second to
    /// settle, stores what it has taken in, hands back the unsettled messages and closes each
    /// connection. If this future is dropped, that goes on in the background.
    pub async fn run_until(self, stop: impl Future) {
        let (Self { socket, server, .. }, connections) = (self, TaskTracker::new());
        let (stopping, server) = (server.stop.clone().drop_guard(), Arc::new(server));
        tokio::select! {
            _ = stop => {}
            () = accept(socket, server, &connections) => {}
        }
        drop(stopping);
        connections.close();
        connections.wait().await;
    }
}

async fn accept(socket: TcpListener, server: Arc<Server>, connections: &TaskTracker) {
    loop {
        match socket.accept().await {
            Ok((stream, from)) => {
                let Some(handshake) = server.handshakes.enter().await else { return };
                connections.spawn(serve(server.clone(), stream, from, handshake));
            }
            Err(error) => {
                // Most likely the process has no descriptor left, which will pass.
                tracing::warn!(%error, "could not accept an AMQP connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve(
    server: Arc<Server>,
    stream: TcpStream,
    from: SocketAddr,
    handshake: OwnedSemaphorePermit,
) {
    // It fails only on a socket that is broken, which the first read tells too.
    stream.set_nodelay(true).ok();
    let Some(tls) = &server.tls else {
        return dispatch::serve(server, stream, from, handshake).await;
    };
    let securing = tokio::time::timeout(server.limits.handshake, tls.accept(stream));
    let secured = server.stop.run_until_cancelled(server.handshakes.wait_for(securing)).await;
    match secured.and_then(std::result::Result::ok) {
        Some(Ok(Ok(stream))) => Box::pin(dispatch::serve(server, stream, from, handshake)).await,
        Some(Ok(Err(error))) => tracing::debug!(%error, %from, "a TLS handshake failed"),
        Some(Err(_)) | None => {}
    }
}
