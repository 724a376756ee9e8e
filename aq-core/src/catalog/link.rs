//! The definition of a link to another database or a broker, and its secrets.

use aq_model::{Error, Missing, Result, name, opaque_debug};
use aq_store::{Catalog, DefinitionRecord, Unknown, one_url_per_host};
use serde::{Deserialize, Serialize};
use url::{Position, Url, form_urlencoded};

use super::categories::LINKS;
use crate::config::Config;
use crate::connector::registry::{Connectors, scheme_in};
use crate::connector::{AddressKind, Remote};
use crate::secret::{Secret, SecretSource};

/// The parameters that say where a link leads and what protects it. Any other may hold a secret.
const PUBLIC_PARAMETERS: &str = "host hostaddr port dbname user mode target_session_attrs aq_pooler \
    ca sasl ssl requiressl sslmode ssl-mode sslrootcert ssl-root-cert ssl-ca sslcrl sslcert ssl-cert \
    sslkey ssl-key channel_binding gssencmode require_auth";

/// Describes a named connection to another database or to a broker, for propagation.
#[derive(Clone)]
#[must_use]
pub struct Link {
    pub(crate) name: String,
    pub(crate) url: String,
    password: Option<Secret>,
    pub(crate) names_password: bool,
}

impl Link {
    /// `url` is as for `connect`, or has the scheme of a [connector](crate::connector). It must be
    /// good on the machine of each runner. A password in it is stored with the link.
    pub fn new(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self { name: name.into(), url: url.into(), password: None, names_password: false }
    }

    /// Where a runner finds the password, each time that it connects.
    pub fn password(mut self, password: Secret) -> Self {
        (self.password, self.names_password) = (Some(password), true);
        self
    }

    /// Has no password, unless its URL has one. A link that exists otherwise keeps the one that it has.
    pub fn without_password(mut self) -> Self {
        (self.password, self.names_password) = (None, true);
        self
    }
}

opaque_debug!(Link { name });

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LinkRecord {
    pub(crate) url: String,
    pub(crate) address: String,
    password: Option<SecretSource>,
    /// Tells a client that does not know the scheme that it is no database's. AQ's own schemes need no
    /// such mark.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_foreign_broker: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl LinkRecord {
    /// `old` is the link that it replaces, whose scheme is good even if this client does not know it.
    pub(crate) fn of(link: Link, old: Option<&Self>, config: &Config) -> Result<Self> {
        let Link { url, password, .. } = link;
        let connectors = &config.connectors;
        let is_foreign_broker =
            match old.filter(|old| old.is_foreign_broker && old.scheme() == scheme_in(&url)) {
                Some(_) => true,
                None => config
                    .check_link_scheme(&url)
                    .map(|()| connectors.knows(&url) && !connectors.is_built_in(&url))?,
            };
        name::check_text("URL", &url)?;
        let mut each = parse(&url)?;
        let parsed = &each[0];
        let password = password.map(|secret| secret.0);
        let has_own = password_in(parsed).is_some();
        let takes_one = parsed.scheme() != "sqlite";
        let has_stray = parsed.path().contains('@')
            || parsed.fragment().is_some()
            || parsed.query_pairs().any(|(name, _)| name.contains('@'));
        let fault = match &password {
            _ if parsed.scheme() == "memory" => "names a store that nobody else could read",
            // What was meant as a password would be shown as part of the address.
            _ if takes_one && has_stray => {
                "has a stray @ or #; write / ? # @ in a password as %2F %3F %23 %40"
            }
            Some(_) if has_own => "has a password, and another is given beside it",
            Some(_) if !takes_one => "is for SQLite, which takes no password",
            _ => "",
        };
        if !fault.is_empty() {
            return Err(Error::invalid(format!("the link's URL {fault}")));
        }
        password.iter().try_for_each(SecretSource::check)?;
        connectors.checking(&url).map(|connector| connector.check_url(&url)).transpose()?;
        for parsed in &mut each {
            parsed.set_query(None);
            parsed.set_password(None).ok();
        }
        let hosts: Vec<_> =
            each.iter().map(|url| &url[Position::BeforeHost..Position::AfterPort]).collect();
        let (before, after) = (&each[0][..Position::BeforeHost], &each[0][Position::AfterPort..]);
        let address = format!("{before}{}{after}", hosts.join(","));
        Ok(Self { address, url, password, is_foreign_broker, unknown: Unknown::default() })
    }

    /// Takes over the password of `old`, if this has none and is for the same user at the same servers.
    pub(crate) fn keep_password_of(&mut self, old: &Self) -> Result<()> {
        let (each, old_each) = (parse(&self.url)?, parse(&old.url)?);
        let (url, old_url) = (&each[0], &old_each[0]);
        let server = |url: &Url| {
            let pairs = url.query_pairs().into_owned();
            let elsewhere =
                pairs.filter(|(name, _)| matches!(&**name, "host" | "hostaddr" | "port"));
            let place = url[Position::BeforeHost..Position::AfterPort].to_owned();
            (url.scheme().to_owned(), place, Vec::from_iter(elsewhere))
        };
        let is_known = |new| old_each.iter().any(|old| server(old) == server(new));
        let is_same_login = each.iter().all(is_known) && user_in(url) == user_in(old_url);
        if is_same_login && url.scheme() != "sqlite" && password_in(url).is_none() {
            let in_url =
                || password_in(old_url).filter(|text| !text.is_empty()).map(SecretSource::Text);
            self.password = old.password.clone().or_else(in_url);
        }
        Ok(())
    }

    pub(crate) fn named<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a DefinitionRecord> {
        let missing = || Error::from(Missing::Link(name.into())).with_advice("add it first");
        catalog.find_definition(LINKS, name).ok_or_else(missing)
    }

    /// The name of a password's variable or file is no secret, and stays.
    pub(crate) fn without_secrets(self) -> Self {
        let query = self.url.trim_end().split_once('?').map_or("", |(_, query)| query);
        let is_public = |pair: &&str| {
            // A key's PEM text may stand in the place of a file's name.
            PUBLIC_PARAMETERS.split(' ').any(|name| pair.split('=').next() == Some(name))
                && !form_urlencoded::parse(pair.as_bytes()).any(|(_, v)| v.contains("PRIVATE KEY"))
        };
        let url = match Vec::from_iter(query.split('&').filter(is_public)).join("&") {
            public if public.is_empty() => self.address.clone(),
            public => format!("{}?{public}", self.address),
        };
        let password = self.password.filter(|source| !matches!(source, SecretSource::Text(_)));
        Self { url, password, unknown: Unknown::default(), ..self }
    }

    pub(crate) fn scheme(&self) -> Option<String> {
        scheme_in(&self.url)
    }

    pub(crate) fn is_broker(&self, connectors: &Connectors) -> bool {
        self.is_foreign_broker || connectors.knows(&self.url)
    }

    /// Checks an address at the link's broker. Without the connector it cannot say what that names.
    pub(crate) fn check_address(
        &self,
        config: &Config,
        address: &str,
    ) -> Result<Option<AddressKind>> {
        name::check_text("address", address)?;
        if address.is_empty() {
            return Err(Error::invalid("the address at the broker is empty"));
        }
        config
            .connectors
            .checking(&self.url)
            .map(|connector| connector.address(address))
            .transpose()
    }

    pub(crate) async fn remote(&self, config: &Config, address: &str) -> Result<Remote> {
        let url = self.reveal().await?;
        let first = &parse(&url)?[0];
        let (user, password) = (user_in(first), password_in(first));
        let user = Some(user).filter(|user| !user.is_empty());
        let password = password.filter(|password| !password.is_empty());
        Ok(Remote {
            url,
            user,
            password,
            address: address.to_owned(),
            time_limit: config.time_limit(),
        })
    }

    /// The URL with its password.
    pub(crate) async fn reveal(&self) -> Result<String> {
        let Some(source) = self.password.clone() else { return Ok(self.url.clone()) };
        let password = Secret(source).reveal().await?;
        let encoded: String = form_urlencoded::byte_serialize(password.as_bytes()).collect();
        let url = self.url.trim_end();
        Ok(format!("{url}{}password={encoded}", if url.contains('?') { '&' } else { '?' }))
    }
}

/// Gives one URL for each host, of which a server or a broker may have several.
fn parse(url: &str) -> Result<Vec<Url>> {
    let is_a_file = Url::parse(url).is_ok_and(|url| url.scheme() == "sqlite");
    let each = if is_a_file { vec![url.to_owned()] } else { one_url_per_host(url) };
    let invalid = |error| Error::invalid(format!("the link's URL is not valid: {error}"));
    each.iter().map(|url| Url::parse(url).map_err(invalid)).collect()
}

fn user_in(url: &Url) -> String {
    parameter(url, "user").unwrap_or_else(|| percent_decoded(url.username()))
}

fn password_in(url: &Url) -> Option<String> {
    parameter(url, "password").or_else(|| url.password().map(percent_decoded))
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().filter(|(key, _)| key == name).last().map(|(_, value)| value.into_owned())
}

/// Decodes a part of a URL in which, unlike in a parameter, `+` and `&` stand for themselves.
fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}
