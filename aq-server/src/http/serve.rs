//! The server's own listener, with TLS and with limits on connections.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower_layer::Layer;

use super::HttpApi;
use super::stall::StallGuard;
use super::stop::Stop;

/// How long requests that are under way may go on after a shutdown.
const GRACE: Duration = Duration::from_secs(10);
const LONGEST_HEAD: usize = 128 << 10;

#[derive(Clone)]
struct Server {
    router: Router,
    tls: Option<TlsAcceptor>,
    idle_timeout: Duration,
    stop: Stop,
    is_full: watch::Receiver<bool>,
}

impl HttpApi {
    /// Serves HTTP/1.1, over TLS if that is given, until the [shutdown](Self::shutdown_on).
    pub async fn serve(self, listener: TcpListener, tls: Option<Arc<ServerConfig>>) {
        let (stop, limits) = (self.stop.clone(), self.limits.clone());
        let (tls, idle_timeout) = (tls.map(TlsAcceptor::from), limits.patience);
        let (fullness, is_full) = watch::channel(false);
        let server = Server { router: self.into_router(), tls, idle_timeout, stop, is_full };
        let mut connections = JoinSet::new();
        loop {
            let has_room = connections.len() < limits.connections as usize;
            fullness.send_if_modified(|is_full| std::mem::replace(is_full, !has_room) == has_room);
            tokio::select! {
                () = server.stop.comes() => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if has_room => match accepted {
                    Ok((socket, peer)) => drop(connections.spawn(server.clone().greet(socket, peer))),
                    Err(error) => {
                        tracing::warn!(%error, "could not accept an HTTP connection");
                        sleep(Duration::from_millis(200)).await;
                    }
                },
            }
        }
        drop(listener);
        timeout(GRACE, async { while connections.join_next().await.is_some() {} }).await.ok();
        connections.shutdown().await;
    }
}

impl Server {
    async fn greet(self, socket: TcpStream, peer: SocketAddr) {
        socket.set_nodelay(true).ok();
        let socket = StallGuard::new(socket, self.idle_timeout);
        let Some(tls) = &self.tls else { return self.converse(socket, peer).await };
        let handshake = self.stop.cuts_short(timeout(self.idle_timeout, tls.accept(socket)));
        if let Some(Ok(Ok(secured))) = handshake.await {
            self.converse(secured, peer).await;
        }
    }

    /// When the peer closes the connection, its request is dropped; so a long poll ends.
    async fn converse(mut self, socket: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr) {
        let service = TowerToHyperService::new(Extension(ConnectInfo(peer)).layer(self.router));
        let first_request = Notify::new();
        let service = service_fn(|request| {
            first_request.notify_one();
            service.call(request)
        });
        // A full server keeps no connection alive, but each gets its first answer.
        let crowded_out = async {
            first_request.notified().await;
            self.is_full.wait_for(|is_full| *is_full).await.ok();
        };
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.idle_timeout)
            .max_buf_size(LONGEST_HEAD);
        let mut connection = pin!(http.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = self.stop.comes() => {}
            () = crowded_out => {}
        }
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}
