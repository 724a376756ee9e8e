//! The HTTP API, the web console, the metrics and the health routes. The manual is `docs/http.md`.

mod access;
mod api;
mod capped;
mod console;
mod error;
mod exchange;
mod openapi;
mod route;
mod serve;
mod stall;
mod stop;

use std::sync::Arc;
use std::time::Duration;

use aq_core::ext::opaque_debug;
use aq_core::{Aq, Authenticator};
use axum::Router;
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::response::Response;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Semaphore;

use access::Gate;
use stop::Stop;

/// Everything that AQ offers over HTTP, to [serve](Self::serve) or to mount as a
/// [router](Self::into_router).
///
/// ```no_run
/// use std::net::SocketAddr;
///
/// # async fn example(aq: aq_core::Aq) {
/// let api = aq_server::http::HttpApi::new(&aq);
/// println!("with no users, the password is {}", api.token());
/// let app = axum::Router::<()>::new().nest_service("/queues", api.into_router());
/// let service = app.into_make_service_with_connect_info::<SocketAddr>();
/// # }
/// ```
#[must_use]
pub struct HttpApi {
    aq: Aq,
    authenticator: Authenticator,
    hosts: Vec<String>,
    limits: HttpLimits,
    stop: Stop,
}

/// Bounds on what clients may ask of one server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpLimits {
    /// The size of a request's body: 16 MiB.
    pub body_bytes: usize,
    /// The requests that one address may make in a second: 5,000.
    pub requests_per_second: u32,
    /// The failed logins that one address may make for one name in a minute: 10. For all names
    /// together it has ten times as many. Servers that share an authenticator count together.
    pub failed_logins_per_minute: u32,
    /// The dequeues that may wait at once: 512.
    pub long_polls: u32,
    /// The connections that [`HttpApi::serve`] keeps at once: 900.
    pub connections: u32,
    /// How long a client may take over a request's head, and may stall anywhere else: 30 s. A body
    /// has ten times as long in all.
    pub patience: Duration,
}

impl Default for HttpLimits {
    fn default() -> Self {
        Self {
            body_bytes: 16 << 20,
            requests_per_second: 5000,
            failed_logins_per_minute: 10,
            long_polls: 512,
            connections: 900,
            patience: Duration::from_secs(30),
        }
    }
}

/// What all requests share.
struct Shared {
    aq: Aq,
    gate: Gate,
    limits: HttpLimits,
    long_polls: Semaphore,
    stop: Stop,
    openapi: Box<RawValue>,
}

impl HttpApi {
    /// Lets in the database's users or, until there is one, whoever has the [token](Self::token).
    pub fn new<C: ?Sized>(aq: &Aq<C>) -> Self {
        let ((hosts, limits), stop) = (Default::default(), Stop::on(std::future::pending::<()>()));
        Self { aq: aq.erased(), authenticator: Authenticator::new(aq), hosts, limits, stop }
    }

    /// The password for any user name [until the database has a user](Authenticator::token).
    pub fn token(&self) -> &str {
        self.authenticator.token()
    }

    /// Lets in whom this lets in: one that other servers share, or one that allows anonymous peers.
    pub fn authenticator(mut self, authenticator: Authenticator) -> Self {
        self.authenticator = authenticator;
        self
    }

    /// Adds a name under which the server is reached. Once one is given, requests must be for one
    /// of them, `localhost` or an IP address. Requests without a login always must.
    pub fn host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// Replaces the limits.
    pub fn limits(mut self, limits: HttpLimits) -> Self {
        self.limits = limits;
        self
    }

    /// Once the signal comes, long polls end empty, the server reports that it is not ready,
    /// and [`serve`](Self::serve) returns.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.stop = Stop::on(signal);
        self
    }

    /// The routes, to be mounted under any prefix. Serve them with axum's
    /// `ConnectInfo<SocketAddr>`: without it all peers share the limits of one address.
    pub fn into_router(self) -> Router {
        let Self { aq, authenticator, hosts, limits, stop } = self;
        let routes = api::routes();
        let shared = Shared {
            gate: Gate::new(authenticator, hosts, &limits),
            long_polls: Semaphore::new(limits.long_polls as usize),
            openapi: to_raw_value(&openapi::document(&routes)).unwrap_or_default(),
            aq,
            limits,
            stop,
        };
        let router = routes.into_router(&Arc::new(shared)).merge(console::router());
        router.layer(axum::middleware::map_response(with_safe_headers))
    }
}

opaque_debug!(HttpApi { limits });

/// Trusted types make the browser refuse any text that a script would turn into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

async fn with_safe_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
