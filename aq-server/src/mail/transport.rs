//! The SMTP URL. lettre ignores what it does not know in one, and logs in without TLS if it is let.

use std::net::IpAddr;

use aq_core::{Error, Result};
use lettre::{AsyncSmtpTransport, Tokio1Executor};
use reqwest::Url;

const NOT_VALID: &str = "is not valid; it is smtp://HOST or smtps://USER:PASSWORD@HOST";

pub(super) fn from_url(url: &str) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
    let refused = |fault: &str| Error::invalid(format!("the SMTP URL {fault}"));
    check(url).map_err(|fault| refused(&fault))?;
    // The library's own error may quote a part of the URL.
    let builder = AsyncSmtpTransport::<Tokio1Executor>::from_url(url);
    builder.map(|builder| builder.build()).map_err(|_| refused(NOT_VALID))
}

fn check(url: &str) -> Result<(), String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "smtp" | "smtps"));
    let url = url.filter(Url::has_host).ok_or(NOT_VALID)?;
    // What was meant as a password would be sent as the client's name, or quoted as a parameter's.
    let is_stray = |part: &str| part.contains('@');
    if is_stray(url.path()) || url.query().is_some_and(is_stray) || url.fragment().is_some() {
        return Err("has a stray @ or #; write / ? # @ in a password as %2F %3F %23 %40".into());
    }
    let mut is_encrypted = url.scheme() == "smtps";
    for (index, (name, value)) in url.query_pairs().enumerate() {
        match (&*name, &*value) {
            ("tls", _) if index > 0 => return Err("has the parameter tls twice".into()),
            ("tls", "required") => is_encrypted = true,
            ("tls", "opportunistic") if !is_encrypted => {}
            ("tls", _) => return Err("has a bad value for tls; write tls=required".into()),
            _ => {
                return Err(format!(
                    "has the unknown parameter {name:?}; for STARTTLS write tls=required"
                ));
            }
        }
    }
    match (url.username().is_empty(), url.password()) {
        (true, None) => Ok(()),
        (false, Some(_)) if is_encrypted || url.host_str().is_some_and(is_loopback) => Ok(()),
        (false, Some(_)) => Err("has a login, which would cross the network openly; \
                                 use smtps://, or add ?tls=required for STARTTLS"
            .into()),
        _ => Err("must have both a user and a password, or neither".into()),
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn a_login_needs_tls_beyond_loopback() {
        for url in [
            "smtps://aq:s3cret@mail.invalid",
            "smtp://aq:s3cret@mail.invalid:587?tls=required",
            "smtp://aq:s3cret@localhost",
            "smtp://aq:s3cret@127.0.0.1:2525/client.invalid",
            "smtp://mail.invalid",
            "smtp://mail.invalid?tls=opportunistic",
        ] {
            assert_eq!(check(url), Ok(()), "{url}");
        }
        for (url, cause) in [
            ("smtp://aq:s3cret@mail.invalid", "openly"),
            ("smtp://aq:s3cret@localhost.invalid", "openly"),
            ("smtp://aq:s3cret@192.0.2.1?tls=opportunistic", "openly"),
            ("smtp://aq:s3cret@localhost?starttls=required", "unknown parameter \"starttls\""),
            ("smtps://mail.invalid?tls=required&ca=s3cret", "unknown parameter \"ca\""),
            ("smtp://aq:s3cret@mail.invalid?tls=opportunistic&tls=required", "twice"),
            ("smtp://mail.invalid?tls=true", "write tls=required"),
            ("smtps://aq@mail.invalid", "both a user and a password"),
            ("smtp://aq:1/s3cret@mail.invalid", "stray"),
            ("smtp://aq:1?s3cret@mail.invalid", "stray"),
            ("http://aq:s3cret@mail.invalid", "not valid"),
        ] {
            let fault = check(url).expect_err(url);
            assert!(fault.contains(cause) && !fault.contains("s3cret"), "{url}: {fault}");
        }
    }
}
