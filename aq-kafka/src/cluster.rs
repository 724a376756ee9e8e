//! Where a cluster is, and how to log in.

use std::fmt::Display;
use std::time::Duration;

use aq_core::ext::{BrokerUrl, opaque_debug};
use aq_core::{Error, ErrorKind, Result, Secret};
use krafka::auth::{AuthConfig, TlsConfig};
use krafka::{Kafka, KrafkaError};

use crate::errors::translate;

/// How long a cluster may be silent, unless less is asked for.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A Kafka cluster: where it is, and how to log in.
///
/// ```no_run
/// use aq_core::{MessageConsumer, MessageProducer, Wait};
/// use aq_kafka::Cluster;
///
/// # async fn example() -> aq_core::Result<()> {
/// let kafka = Cluster::new("kafka://broker.example:9092")?;
/// kafka.producer("orders").await?.send("one lamp".into()).await?;
///
/// let mut orders = kafka.consumer("orders", "shipping").await?;
/// if let Some(order) = orders.receive(Wait::No).await? {
///     order.ack().await?;
/// }
/// orders.close().await
/// # }
/// ```
#[derive(Clone)]
pub struct Cluster {
    /// `HOST:PORT` of each bootstrap server, with commas between.
    pub(crate) servers: String,
    uses_tls: bool,
    ca_file: Option<String>,
    user: Option<String>,
    password: Option<Secret>,
    mechanism: fn(String, String) -> AuthConfig,
    pub(crate) timeout: Duration,
}

opaque_debug!(Cluster { servers });

impl Cluster {
    /// Reads `kafka://[USER[:PASSWORD]@]HOST[:PORT][,HOST[:PORT]]…`, or the same with `kafkas` for
    /// TLS. Nothing is connected yet.
    ///
    /// A user logs in by SASL PLAIN, or with `?sasl=scram-sha-256` or `scram-sha-512` by SCRAM. With
    /// TLS the system's certificate authorities are trusted, or with `?ca=FILE` only those in that
    /// PEM file.
    pub fn new(url: &str) -> Result<Self> {
        let url = BrokerUrl::parse(url, "kafka").map_err(fault)?;
        if url.path.is_some() || url.has_stray_delimiter {
            return Err(fault(
                "has a path, but a topic is named apart from it; write / ? # @ in a password as \
                 %2F %3F %23 %40",
            ));
        }
        let servers =
            url.hosts.iter().map(|(host, port)| format!("{host}:{}", port.unwrap_or(9092)));
        let mut cluster = Self {
            servers: Vec::from_iter(servers).join(","),
            uses_tls: url.uses_tls,
            ca_file: url.ca_file,
            user: url.user,
            password: url.password,
            mechanism: AuthConfig::sasl_plain,
            timeout: DEFAULT_TIMEOUT,
        };
        url.parameters.iter().try_for_each(|(name, value)| cluster.set(name, value))?;
        Ok(cluster)
    }

    fn set(&mut self, parameter: &str, value: &str) -> Result<()> {
        match (parameter, &*value.to_ascii_lowercase()) {
            ("sasl", _) if self.user.is_none() => return Err(fault("has sasl, but no user")),
            ("sasl", "plain") => self.mechanism = AuthConfig::sasl_plain,
            ("sasl", "scram-sha-256") => self.mechanism = AuthConfig::sasl_scram_sha256,
            ("sasl", "scram-sha-512") => self.mechanism = AuthConfig::sasl_scram_sha512,
            ("sasl", _) => return Err(fault("needs sasl=plain, scram-sha-256 or scram-sha-512")),
            _ => return Err(fault("has an unknown parameter; there are ca, password and sasl")),
        }
        Ok(())
    }

    /// Where the password is found when a producer or a consumer is opened, in place of one in the URL.
    #[must_use]
    pub fn password(mut self, password: Secret) -> Self {
        self.password = Some(password);
        self
    }

    /// How long the cluster may be silent before a call fails: 30 s by default, and from 1 s to an hour.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub(crate) async fn connect(&self) -> Result<Kafka> {
        if !(1..=3600).contains(&self.timeout.as_secs()) {
            return Err(Error::invalid("the timeout for Kafka must be from 1 s to an hour"));
        }
        let connecting = Kafka::builder(&self.servers)
            .client_id("aq")
            .security(self.security().await?)
            // Half, so that a request which times out can be tried once more.
            .request_timeout(self.timeout / 2)
            .connect_timeout(self.timeout / 2)
            .metadata_max_age(DEFAULT_TIMEOUT)
            .connect();
        let silent =
            || Error::new(ErrorKind::Unavailable, format!("no answer in {:?}", self.timeout));
        let connected = match tokio::time::timeout(self.timeout, connecting).await {
            Ok(Err(KrafkaError::Config { message })) => Err(Error::invalid(message)),
            Ok(connected) => connected.map_err(translate),
            Err(_) => Err(silent()),
        };
        connected.map_err(|error| {
            let error = error.context(format!("cannot connect to Kafka at {}", self.servers));
            // A listener that expects TLS or a login just hangs up on a client without.
            match (error.kind(), self.uses_tls && self.user.is_some()) {
                (ErrorKind::Unavailable, false) => {
                    error.with_advice("check the address, and whether it needs kafkas:// or a user")
                }
                _ => error,
            }
        })
    }

    async fn security(&self) -> Result<AuthConfig> {
        let login = match (&self.user, &self.password) {
            (Some(user), Some(password)) => {
                (self.mechanism)(user.clone(), password.reveal().await?)
            }
            (None, None) => AuthConfig::plaintext(),
            (Some(_), None) => return Err(fault("has a user, but no password is given")),
            (None, Some(_)) => return Err(fault("has no user for the password")),
        };
        Ok(match &self.ca_file {
            Some(file) => login.with_tls(TlsConfig::new().with_ca_cert(file)),
            None if self.uses_tls => login.with_tls(TlsConfig::new().with_native_roots()),
            None => login,
        })
    }
}

/// No part of the URL is quoted, since any may be a mistyped password.
fn fault(fault: impl Display) -> Error {
    Error::invalid(format!("Kafka's URL {fault}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_lists_its_servers() -> Result<()> {
        let cluster = Cluster::new("kafkas://a%40b:c,d@one,[::1]:2/?sasl=SCRAM-SHA-512&ca=f")?;
        assert_eq!(cluster.servers, "one:9092,[::1]:2");
        assert_eq!(cluster.user.as_deref(), Some("a@b"));
        assert_eq!(cluster.password, Some(Secret::text("c,d")));
        Ok(())
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for (url, cause) in [
            ("amqp://u:hush@one", "kafka://"),
            ("kafka://u:hush@one/orders", "has a path"),
            ("kafka://u:hush@one:port", "port"),
            ("kafka://one,", "no host"),
            ("kafka:one", "no host"),
            ("kafka://u:hush@one?ca=f", "only kafkas://"),
            ("kafka://u:hush@one?sasl=gssapi", "scram-sha-256"),
            ("kafka://one?sasl=plain", "no user"),
            ("kafka://u@one?hush", "unknown parameter"),
        ] {
            let error = Cluster::new(url).expect_err(url).to_string();
            assert!(error.contains(cause) && !error.contains("hush"), "{url}: {error}");
        }
    }
}
