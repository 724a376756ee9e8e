//! Which parameters a URL may have. sqlx ignores those that it does not know, and most of libpq's
//! variables, though some ask for protection. AQ refuses them instead.

use aq_model::{Error, ErrorKind, Result};
use sqlx::postgres::PgSslMode::{Require, VerifyCa, VerifyFull};
use url::Url;

use crate::addresses::bad_url;

const FOR_SQLX: [&str; 11] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "statement-cache-capacity",
    "user",
];
const FOR_AQ: [&str; 5] =
    ["connect_timeout", "sslcrl", "sslmode", "sslrootcert", "target_session_attrs"];

const VERIFY: &str = "remove it, and write sslmode=verify-full to be sure of the server";
const REMOVE: &str = "remove it";
const TIMEOUT: &str = "remove it; aq_answer_timeout_ms limits the wait for a silent server";

/// A parameter, its variable, the values that describe what AQ does anyway, and what to do instead.
type Unsupported = (&'static str, Option<&'static str>, &'static [&'static str], &'static str);

#[rustfmt::skip]
const UNSUPPORTED: &[Unsupported] = &[
    ("channel_binding", Some("PGCHANNELBINDING"), &["disable", "prefer"], VERIFY),
    ("client_encoding", None, &["UTF8", "UTF-8"], REMOVE),
    ("fallback_application_name", None, &[], "write application_name instead"),
    ("gssencmode", Some("PGGSSENCMODE"), &["disable", "prefer"], VERIFY),
    ("keepalives", None, &["0"], TIMEOUT),
    ("keepalives_count", None, &[], TIMEOUT),
    ("keepalives_idle", None, &[], TIMEOUT),
    ("keepalives_interval", None, &[], TIMEOUT),
    ("load_balance_hosts", None, &["disable"], "remove it, since AQ takes the primary"),
    ("passfile", None, &[], "name the file in the variable PGPASSFILE instead"),
    ("require_auth", Some("PGREQUIREAUTH"), &[], VERIFY),
    ("requirepeer", Some("PGREQUIREPEER"), &[], "remove it, and let only the server write to the socket's folder"),
    ("service", Some("PGSERVICE"), &[], "remove it, and write the service's settings in the URL"),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), &["TLSv1.3"], "set it on the server instead"),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), &["TLSv1", "TLSv1.1", "TLSv1.2"], "set it on the server instead"),
    ("sslcertmode", Some("PGSSLCERTMODE"), &["allow"], "remove it; a certificate is sent only if sslcert names one"),
    ("sslcompression", None, &["0"], REMOVE),
    ("sslcrldir", Some("PGSSLCRLDIR"), &[], "put the lists in one file, and write sslcrl=FILE instead"),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), &["postgres"], "remove it, and keep sslmode at require or above"),
    ("sslpassword", None, &[], "remove it, and give sslkey a key that is not encrypted"),
    ("sslsni", Some("PGSSLSNI"), &["1"], "remove it; the host's name is always sent"),
    ("tcp_user_timeout", None, &["0"], TIMEOUT),
    // Those of other drivers, which hosted services put in their URLs.
    ("connection_limit", None, &[], "write aq_pool_size instead"),
    ("pgbouncer", None, &[], "write aq_pooler instead"),
    ("schema", None, &[], "remove it; AQ's tables are in the schema aq"),
    ("ssl", None, &[], "write sslmode instead"),
    ("sslaccept", None, &[], VERIFY),
];

/// The URL's parameters in their order, each under libpq's present name for it.
pub(crate) fn of(url: &Url) -> Result<Vec<(String, String)>> {
    let mut given: Vec<(String, String)> = Vec::new();
    for (written, value) in url.query_pairs() {
        let (name, value) = canonical(&written, &value);
        // JDBC's URLs have `ssl=true` beside `sslmode`, and there it takes no check away.
        let is_a_switch = name == "sslmode" && matches!(&*written, "ssl" | "requiressl");
        let earlier = given.iter().rfind(|(name, _)| name == "sslmode");
        let earlier = earlier.and_then(|(_, mode)| mode.parse().ok());
        if !(is_a_switch && matches!(earlier, Some(Require | VerifyCa | VerifyFull))) {
            given.push((name.to_owned(), value.to_owned()));
        }
    }
    given.iter().try_for_each(|(name, value)| check(name, value))?;
    for entry @ (name, variable, ..) in UNSUPPORTED {
        let Some(variable) = variable else { continue };
        let value = environment(variable).filter(|_| given.iter().all(|(other, _)| other != name));
        if let Some(fault) = value.and_then(|value| fault(entry, &value)) {
            let text = format!("the variable {variable} sets libpq's {name}, which {fault}");
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
    }
    Ok(given)
}

pub(crate) fn is_for_sqlx(name: &str) -> bool {
    FOR_SQLX.contains(&name) || name.starts_with("options[") && name.ends_with(']')
}

/// A variable's value, unless it is empty.
pub(crate) fn environment(variable: &str) -> Option<String> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// libpq and sqlx each have other spellings.
fn canonical<'a>(name: &'a str, value: &'a str) -> (&'a str, &'a str) {
    match (name, value) {
        ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
        ("requiressl", "0") => ("sslmode", "prefer"),
        ("ssl-mode", _) => ("sslmode", value),
        ("ssl-root-cert" | "ssl-ca", _) => ("sslrootcert", value),
        ("ssl-cert", _) => ("sslcert", value),
        ("ssl-key", _) => ("sslkey", value),
        _ => (name, value),
    }
}

/// No value is quoted, since it may be a secret.
fn check(name: &str, value: &str) -> Result<()> {
    if is_for_sqlx(name) || FOR_AQ.contains(&name) || name.starts_with("aq_") {
        return Ok(());
    }
    let fault = match UNSUPPORTED.iter().find(|entry| entry.0 == name) {
        Some(entry) => fault(entry, value).map(|fault| format!("the parameter {name} {fault}")),
        // The name may be the end of a password.
        None if value.is_empty() => {
            Some("it has an unknown parameter with no value; write & in a password as %26".into())
        }
        None => Some(format!("it has the unknown parameter {name:?}; {}", advice(name))),
    };
    fault.map_or(Ok(()), |fault| Err(bad_url(fault)))
}

fn fault((_, _, accepted, advice): &Unsupported, value: &str) -> Option<String> {
    match accepted {
        _ if accepted.iter().any(|known| known.eq_ignore_ascii_case(value)) => None,
        [] => Some(format!("is not supported; {advice}")),
        _ => Some(format!("is supported only as {}; {advice}", accepted.join(" or "))),
    }
}

fn advice(unknown: &str) -> String {
    let letters = |name: &str| name.replace(['_', '-', ' '], "").to_ascii_lowercase();
    let meant = FOR_SQLX.iter().chain(&FOR_AQ).find(|name| letters(name) == letters(unknown));
    meant.map_or(REMOVE.to_owned(), |name| format!("write {name} instead"))
}
