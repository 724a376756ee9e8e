use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use aq_core::notify::{Endpoint, Notification, Notifier};
use aq_core::{Error, ErrorKind, Result, Secret};
use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url, redirect};

use crate::delivery_id;
use crate::signing::Keys;

const KIND: &str = "webhook";

/// An endpoint that gets each notification as a POST of JSON, signed by the Standard Webhooks
/// specification.
///
/// `key` is `whsec_` and then Base64. During a rotation it is several, between white space, and each
/// signs. Any other text, alone or after those, is one key as it is.
pub fn webhook(url: &str, key: Secret) -> Result<Endpoint> {
    let parsed = Url::parse(url)
        .map_err(|error| Error::invalid(format!("the webhook's URL is not valid: {error}")))?;
    if !matches!(parsed.scheme(), "http" | "https") {
        return Err(Error::invalid("a webhook's URL must start with http:// or https://"));
    }
    Ok(Endpoint::new(KIND, parsed).with_secret(key))
}

/// Serves the endpoints of [`webhook`]. It follows no redirect and uses no proxy.
#[derive(Debug)]
pub struct Webhooks {
    /// By time limit, since a client has one limit for connecting.
    clients: Mutex<HashMap<Duration, Client>>,
}

impl Webhooks {
    /// It trusts the system's certificate authorities.
    pub fn new() -> Result<Self> {
        Ok(Self { clients: Mutex::default() })
    }

    fn client(&self, time_limit: Duration) -> Result<Client> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&time_limit) {
            return Ok(client.clone());
        }
        // Connecting gives up first, so that a host which is down is told from a slow handler.
        let builder = Client::builder().connect_timeout(time_limit / 2).user_agent("aq");
        let client =
            builder.redirect(redirect::Policy::none()).no_proxy().build().map_err(failed)?;
        clients.insert(time_limit, client.clone());
        Ok(client)
    }
}

#[async_trait]
impl Notifier for Webhooks {
    fn kind(&self) -> &str {
        KIND
    }

    async fn send(&self, to: &Endpoint, notification: &Notification) -> Result<()> {
        let secret =
            to.secret().ok_or_else(|| Error::invalid("the webhook has no key to sign with"))?;
        // The endpoint is not to be probed with other messages for a fault on this side.
        let keys = (secret.reveal().await.and_then(|secret| Keys::parse(&secret)))
            .map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string()))?;
        let (id, body) = (delivery_id([notification]), notification.to_json());
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
        // No header holds any text of a message's.
        let request = self
            .client(to.time_limit())?
            .post(to.address())
            .header("content-type", "application/json")
            .header("webhook-signature", keys.sign(&id, &timestamp, &body))
            .header("webhook-id", id)
            .header("webhook-timestamp", timestamp);
        let answer = request.body(body).send().await.map_err(failed)?;
        let kind = match answer.status() {
            status if status.is_success() => return Ok(()),
            StatusCode::TOO_MANY_REQUESTS => ErrorKind::FlowControl,
            // Any status can be about one message: a firewall's 403, or the 502 of a crash.
            _ => ErrorKind::HandlerFailed,
        };
        let error = Error::new(kind, format!("the webhook answered {}", answer.status()));
        Err(retry_after(answer.headers(), SystemTime::now())
            .into_iter()
            .fold(error, Error::with_retry_after))
    }
}

/// A date counts from the answer's own `Date`, since the two machines' clocks may differ.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let asked = text(RETRY_AFTER).filter(|asked| !asked.is_empty())?;
    if asked.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(asked.parse().unwrap_or(u64::MAX)));
    }
    let date = |text| httpdate::parse_http_date(text).ok();
    Some(date(asked)?.duration_since(text(DATE).and_then(date).unwrap_or(now)).unwrap_or_default())
}

/// The URL is left out, since it may hold a token.
fn failed(error: reqwest::Error) -> Error {
    let was_not_sent = error.is_connect() || error.is_builder();
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    if was_not_sent {
        Error::new(ErrorKind::Unavailable, format!("the webhook cannot be reached: {cause}"))
    } else {
        Error::new(ErrorKind::HandlerFailed, format!("the webhook gave no answer: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_else_ignored() {
        // Sun, 06 Nov 1994 08:49:37 GMT
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_777);
        for (value, seconds) in [
            ("120", Some(120)),
            ("99999999999999999999999", Some(u64::MAX)),
            ("Sun, 06 Nov 1994 08:50:37 GMT", Some(60)),
            ("Sunday, 06-Nov-94 08:50:37 GMT", Some(60)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            ("-1", None),
            ("", None),
            ("soon", None),
        ] {
            let value = reqwest::header::HeaderValue::from_static(value);
            let headers = HeaderMap::from_iter([(RETRY_AFTER, value)]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{headers:?}");
        }
    }
}
