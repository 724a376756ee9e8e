//! The HTTP server of `aqctl serve`.

use std::net::Ipv4Addr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use aq::server::http::{HttpApi, HttpLimits};
use clap::Args;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::App;
use super::serve_access::Access;
use crate::exit::{Exit, Outcome};
use crate::{diagnostics, values};

#[derive(Args)]
#[command(next_help_heading = "HTTP")]
pub(super) struct Http {
    /// Serve the console, the HTTP API and the metrics on HOST:PORT, or on a PORT of this machine alone
    #[arg(long, value_name = "ADDR", group = "servers")]
    http: Option<String>,
    /// A name under which the server is reached; once one is given, other names are refused
    #[arg(long, value_name = "NAME", requires = "http")]
    http_host: Vec<String>,
    /// The size of a request's body [default: 16777216]
    #[arg(long, value_name = "BYTES", requires = "http")]
    http_max_body_bytes: Option<NonZeroUsize>,
    /// The requests that one address may make in a second [default: 5000]
    #[arg(long, value_name = "N", requires = "http")]
    http_max_rate: Option<NonZeroU32>,
    /// The number of open connections [default: 900]
    #[arg(long, value_name = "N", requires = "http")]
    http_max_connections: Option<NonZeroU32>,
    /// The number of dequeues that wait at once [default: 512]
    #[arg(long, value_name = "N", requires = "http")]
    http_max_long_polls: Option<u32>,
    /// How long a client may stall [default: 30s]
    #[arg(long, value_name = "D", value_parser = values::duration, requires = "http")]
    http_idle_timeout: Option<Duration>,
}

impl Http {
    /// Opens the socket, if one is asked for, and says where it is.
    pub(super) async fn bind(self, app: &App, access: &Access) -> Outcome<Option<HttpServer>> {
        let Some(address) = &self.http else { return Ok(None) };
        let mut limits = HttpLimits::default();
        limits.body_bytes = self.http_max_body_bytes.map_or(limits.body_bytes, usize::from);
        limits.requests_per_second =
            self.http_max_rate.map_or(limits.requests_per_second, u32::from);
        limits.connections = self.http_max_connections.map_or(limits.connections, u32::from);
        limits.long_polls = self.http_max_long_polls.unwrap_or(limits.long_polls);
        limits.patience = self.http_idle_timeout.unwrap_or(limits.patience);
        if limits.patience.is_zero() || limits.patience > Duration::from_secs(86_400) {
            return Err(Exit::failed("--http-idle-timeout must be more than 0, and at most a day"));
        }
        let api = HttpApi::new(&app.aq).authenticator(access.authenticator.clone()).limits(limits);
        let api = self.http_host.iter().fold(api, HttpApi::host);
        let server = HttpServer::bind(api, address, access.tls.clone()).await?;
        app.out.write(format!("http listening on {}\n", server.url)).await?;
        Ok(Some(server))
    }
}

/// A server whose socket is open.
pub(super) struct HttpServer {
    api: HttpApi,
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    /// Such as `http://127.0.0.1:8080`.
    url: String,
}

impl HttpServer {
    /// `address` is HOST:PORT, or a PORT of this machine alone. Port 0 is any that is free.
    pub(super) async fn bind(
        api: HttpApi,
        address: &str,
        tls: Option<Arc<ServerConfig>>,
    ) -> Outcome<Self> {
        let listener = match address.parse::<u16>() {
            Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await,
            Err(_) => TcpListener::bind(address).await,
        };
        let (bound, listener) = (listener
            .and_then(|listener| Ok((listener.local_addr()?, listener))))
        .map_err(|error| Exit::failed(format!("cannot listen on {address}: {error}")))?;
        if tls.is_none() && !bound.ip().is_loopback() {
            diagnostics::note(
                "warning: without --tls-cert, HTTP passwords cross the network openly",
            );
        }
        let url = format!("{}://{bound}", if tls.is_some() { "https" } else { "http" });
        Ok(Self { api, listener, tls, url })
    }

    /// The console's address with a random token, in the fragment, which a browser never sends.
    pub(super) fn console_link(&self) -> String {
        let url = self.url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:");
        format!("{url}/console/#token={}", self.api.token())
    }

    pub(super) async fn run_until(self, stop: CancellationToken) {
        self.api.shutdown_on(stop.cancelled_owned()).serve(self.listener, self.tls).await;
    }
}
