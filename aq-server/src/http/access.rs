//! Who is let in: the checks that come before any route's own.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use aq_core::ext::{Throttle, network_of};
use aq_core::{Authenticator, Error, ErrorKind, Identity};
use axum::extract::ConnectInfo;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::HttpLimits;
use super::error::{Answer, Problem};

pub(super) struct Gate {
    pub(super) authenticator: Authenticator,
    hosts: Vec<String>,
    requests: Throttle,
    requests_per_second: u32,
}

impl Gate {
    pub(super) fn new(
        authenticator: Authenticator,
        hosts: Vec<String>,
        limits: &HttpLimits,
    ) -> Self {
        Self {
            authenticator: authenticator.failed_logins_per_minute(limits.failed_logins_per_minute),
            hosts,
            requests: Throttle::new(Duration::from_secs(1)),
            requests_per_second: limits.requests_per_second,
        }
    }

    pub(super) fn check_rate(&self, request: &Parts) -> Answer<()> {
        let refusal = || Problem::too_many("this address makes too many requests; slow down");
        let network = network_of(peer(request));
        self.requests.take(network, self.requests_per_second).then_some(()).ok_or_else(refusal)
    }

    pub(super) async fn admit(&self, request: &Parts) -> Answer<Identity> {
        let host = host(request).ok_or_else(|| Problem::invalid("the request names no host"))?;
        self.check_origin(request, &host)?;
        let login = request.headers.get(header::AUTHORIZATION);
        let check_host = || match self.is_own(host.host()) {
            true => Ok(()),
            false => Err(forbidden(format!("this server has not been given the name {host}"))),
        };
        if !self.hosts.is_empty() {
            check_host()?;
        }
        let identity = match login {
            Some(login) => self.log_in(request, login.as_bytes()).await?,
            None => self.authenticator.anonymous(peer(request)).await.map_err(unauthenticated)?,
        };
        // Any web page can have its own name resolve to this machine, but it has no password.
        if identity.is_anonymous() {
            check_host()?;
        }
        Ok(identity)
    }

    async fn log_in(&self, request: &Parts, header: &[u8]) -> Answer<Identity> {
        let malformed = Error::new(ErrorKind::PermissionDenied, "the login is not HTTP Basic");
        let (name, password) = basic_login(header).ok_or_else(|| unauthenticated(malformed))?;
        let authenticator = self.authenticator.for_peer(peer(request));
        authenticator.log_in(&name, &password).await.map_err(unauthenticated)
    }

    /// A browser adds a login that it remembers to the requests of any site.
    fn check_origin(&self, request: &Parts, host: &Authority) -> Answer<()> {
        let is_ours = |origin: &[u8]| {
            let (_, authority) = str::from_utf8(origin).ok()?.split_once("://")?;
            Some(authority.eq_ignore_ascii_case(host.as_str()) || self.is_named(authority))
        };
        let is_allowed = match request.headers.get("sec-fetch-site") {
            Some(site) => site == "same-origin" || site == "none",
            None => (request.headers.get(header::ORIGIN))
                .is_none_or(|origin| is_ours(origin.as_bytes()) == Some(true)),
        };
        let refusal = || forbidden("a page of another site cannot use this server");
        is_allowed.then_some(()).ok_or_else(refusal)
    }

    fn is_own(&self, host: &str) -> bool {
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_address || host.eq_ignore_ascii_case("localhost") || self.is_named(host)
    }

    fn is_named(&self, host: &str) -> bool {
        self.hosts.iter().any(|own| own.eq_ignore_ascii_case(host))
    }
}

/// 0.0.0.0 if the application's server does not say.
fn peer(request: &Parts) -> IpAddr {
    let peer = request.extensions.get::<ConnectInfo<SocketAddr>>();
    peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical())
}

fn host(request: &Parts) -> Option<Authority> {
    match request.headers.get(header::HOST) {
        Some(host) => host.as_bytes().try_into().ok(),
        None => request.uri.authority().cloned(),
    }
}

fn basic_login(header: &[u8]) -> Option<(String, String)> {
    let (scheme, encoded) = str::from_utf8(header).ok()?.split_once(' ')?;
    let login = String::from_utf8(BASE64.decode(encoded.trim()).ok()?).ok()?;
    let (name, password) = login.split_once(':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| (name.to_owned(), password.to_owned()))
}

fn forbidden(cause: impl Into<String>) -> Problem {
    Problem::of(ErrorKind::PermissionDenied, cause)
}

/// The peer is a stranger still, so it is not told what the database said.
fn unauthenticated(error: Error) -> Problem {
    if error.kind() == ErrorKind::FlowControl {
        return Problem::too_many(error.to_string());
    } else if error.kind() == ErrorKind::PermissionDenied {
        return Problem::new(StatusCode::UNAUTHORIZED, "unauthenticated", error.to_string());
    }
    tracing::warn!(%error, "could not read the users");
    Problem::of(ErrorKind::Unavailable, "the database cannot be read")
}
