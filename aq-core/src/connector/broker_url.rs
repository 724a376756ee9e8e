//! What the URLs of AQ's own brokers have in common.

use aq_model::opaque_debug;
use aq_store::one_url_per_host;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::secret::Secret;

/// The parts of `SCHEME[s]://[USER[:PASSWORD]@]HOST[:PORT][,HOST[:PORT]]…[/PATH][?PARAMETERS]`.
pub struct BrokerUrl {
    /// Each host, with its port if one is given. There is at least one.
    pub hosts: Vec<(Host, Option<u16>)>,
    /// Whether the scheme has the added `s`.
    pub uses_tls: bool,
    /// The user, decoded.
    pub user: Option<String>,
    /// The parameter `password`, or else what follows the user.
    pub password: Option<Secret>,
    /// The parameter `ca`.
    pub ca_file: Option<String>,
    /// The path, decoded and without its first slash.
    pub path: Option<String>,
    /// Whether there is a fragment, or `/` or `@` in the path, as an unescaped password can cause.
    pub has_stray_delimiter: bool,
    /// The other parameters, in order.
    pub parameters: Vec<(String, String)>,
}

opaque_debug!(BrokerUrl);

impl BrokerUrl {
    /// An error is the rest of a sentence that starts with "the URL". It quotes no part of the URL,
    /// since any may be a mistyped password.
    pub fn parse(url: &str, scheme: &str) -> Result<Self, String> {
        let each: Result<Vec<Url>, _> = one_url_per_host(url).iter().map(|it| it.parse()).collect();
        let each = each.map_err(|error| format!("is not valid: {error}"))?;
        let url = &each[0];
        let uses_tls = match url.scheme().strip_prefix(scheme) {
            Some("") => false,
            Some("s") => true,
            _ => return Err(format!("must start with {scheme}:// or {scheme}s://")),
        };
        let host = |url: &Url| Some((url.host()?.to_owned(), url.port()));
        let path = url.path().strip_prefix('/').unwrap_or_default();
        let mut parts = Self {
            hosts: each.iter().map(host).collect::<Option<_>>().ok_or("has no host")?,
            uses_tls,
            user: decoded(url.username())?,
            password: decoded(url.password().unwrap_or_default())?.map(Secret::text),
            ca_file: None,
            path: decoded(path)?,
            has_stray_delimiter: path.contains(['/', '@']) || url.fragment().is_some(),
            parameters: Vec::new(),
        };
        for (name, value) in url.query_pairs().into_owned() {
            match &*name {
                "password" => parts.password = Some(Secret::text(value)),
                "ca" if uses_tls => parts.ca_file = Some(value),
                "ca" => return Err(format!("names a CA, but only {scheme}s:// uses TLS")),
                _ => parts.parameters.push((name, value)),
            }
        }
        Ok(parts)
    }
}

fn decoded(text: &str) -> Result<Option<String>, &'static str> {
    let text = percent_decode_str(text).decode_utf8();
    let text = text.map_err(|_| "has a user, password or path that is not UTF-8")?;
    Ok(Some(text.into_owned()).filter(|text| !text.is_empty()))
}
