//! The servers that a URL names, in libpq's form with several hosts.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aq_model::{Error, ErrorKind, Result};
use aq_store::one_url_per_host;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use tokio_util::sync::DropGuard;
use url::Url;

use crate::parameters;
use crate::tls::{TUNNEL, Tls};

#[derive(Clone, Default)]
pub(crate) struct Addresses {
    /// Never empty.
    pub(crate) all: Vec<PgConnectOptions>,
    /// Whether the primary must be looked for among them.
    pub(crate) wants_primary: bool,
    /// How long one may stay silent when it is first reached, or asked what it is.
    pub(crate) connect_timeout: Option<Duration>,
    /// Keeps open the tunnels that `all` lead through, if they need any.
    pub(crate) tunnels: Vec<Arc<DropGuard>>,
}

impl Addresses {
    pub(crate) fn one(options: PgConnectOptions) -> Self {
        Self { all: vec![options], ..Self::default() }
    }

    /// Also gives the parameters that start with `aq_`.
    pub(crate) fn parse(url: &str) -> Result<(Self, Vec<(String, String)>)> {
        let urls = one_url_per_host(url).into_iter().map(|url| url.parse().map_err(bad_url));
        let urls: Vec<Url> = urls.collect::<Result<_>>()?;
        let has_several = urls.len() > 1;
        urls.iter().try_for_each(|url| check_host(url, has_several))?;
        if has_several && std::env::var_os("PGHOSTADDR").is_some() {
            return Err(bad_url("PGHOSTADDR would take the place of all its hosts; unset it"));
        }
        let mut addresses = Self { wants_primary: has_several, ..Self::default() };
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        let given = parameters::of(&urls[0])?;
        let tls = Tls::new(&given)?;
        for (name, value) in given {
            match name.as_str() {
                "target_session_attrs" if matches!(&*value, "read-write" | "primary") => {
                    addresses.wants_primary = true;
                }
                "target_session_attrs" => {
                    return Err(bad_url(
                        "target_session_attrs must be read-write or primary, since AQ writes",
                    ));
                }
                "connect_timeout" => {
                    addresses.connect_timeout =
                        Some(Duration::from_secs(positive(&name, &value)?.into()));
                }
                "host" | "hostaddr" | "port" if has_several || is_list(&value) => {
                    return Err(bad_url(format!(
                        "the parameter {name} cannot go with several hosts; \
                         write them as postgres://USER@FIRST:PORT,SECOND:PORT/DATABASE"
                    )));
                }
                _ if name.starts_with("aq_") => ours.push((name, value)),
                _ if parameters::is_for_sqlx(&name) => theirs.push((name, value)),
                _ => {}
            }
        }
        for mut url in urls {
            url.query_pairs_mut().clear().extend_pairs(&theirs);
            let options = PgConnectOptions::from_url(&url).map_err(bad_url)?;
            // Poolers refuse this start-up parameter, and AQ reads no floats.
            let (options, tunnel) = tls.apply(options.extra_float_digits(None))?;
            addresses.all.push(options);
            addresses.tunnels.extend(tunnel.map(Arc::new));
        }
        Ok((addresses, ours))
    }
}

/// The URL with another server in the place of all of its own.
pub(crate) fn with_server(url: &str, host: &str, port: u16) -> Result<String> {
    const OF_A_SERVER: [&str; 5] =
        ["host", "hostaddr", "port", "target_session_attrs", "aq_listen_url"];
    let mut url: Url = one_url_per_host(url).swap_remove(0).parse().map_err(bad_url)?;
    let kept = Vec::from_iter(
        url.query_pairs().into_owned().filter(|(name, _)| !OF_A_SERVER.contains(&name.as_str())),
    );
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    url.set_host(Some(&host)).map_err(bad_url)?;
    url.set_port(Some(port)).map_err(|()| bad_url("it cannot have a port"))?;
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish();
    url.set_query(
        Some(&query.replace('+', "%20")).filter(|query| !query.is_empty()).map(String::as_str),
    );
    Ok(url.into())
}

fn is_list(hosts: &str) -> bool {
    hosts.contains(',') && !hosts.starts_with('/')
}

fn check_host(url: &Url, has_several: bool) -> Result<()> {
    // What was meant as a password would be looked up, and shown, as a host.
    let is_in_a_name = url.query_pairs().any(|(name, _)| name.contains('@'));
    if url.path().contains('@') || url.fragment().is_some() || is_in_a_name {
        Err(bad_url("it has a stray @ or #; write / ? # @ in a password as %2F %3F %23 %40"))
    } else if has_several && url.host_str().is_none_or(str::is_empty) {
        Err(bad_url("its list of hosts has an empty host"))
    } else {
        Ok(())
    }
}

/// The folder of the server's own Unix socket. A tunnel's socket says nothing of where the server is.
pub(crate) fn server_socket(options: &PgConnectOptions) -> Option<&PathBuf> {
    options.get_socket().filter(|folder| !folder.to_string_lossy().contains(TUNNEL))
}

/// Names a server in an error.
pub(crate) fn label(options: &PgConnectOptions) -> String {
    match server_socket(options) {
        Some(folder) => format!("{}:{}", folder.display(), options.get_port()),
        None => format!("{}:{}", options.get_host(), options.get_port()),
    }
}

pub(crate) fn positive(name: &str, value: &str) -> Result<u32> {
    value.parse().ok().filter(|n| (1..=1 << 20).contains(n)).ok_or_else(|| bad_value(name))
}

pub(crate) fn bad_value(name: &str) -> Error {
    bad_url(format!("the value of {name} is not valid"))
}

pub(crate) fn bad_url(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("bad PostgreSQL URL: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::{Addresses, label};

    #[test]
    fn each_host_has_its_own_port_and_shares_the_rest() {
        let url = "postgres://shop:a,b@one:1,[::1]:2,%2Frun:3/till?application_name=a+b&aq_x=1";
        let (addresses, ours) = Addresses::parse(url).expect("it is valid");
        assert_eq!(Vec::from_iter(addresses.all.iter().map(label)), ["one:1", "[::1]:2", "/run:3"]);
        for options in &addresses.all {
            let shared =
                (options.get_username(), options.get_database(), options.get_application_name());
            assert_eq!(shared, ("shop", Some("till"), Some("a b")));
        }
        assert_eq!(ours, [("aq_x".to_owned(), "1".to_owned())]);
    }
}
