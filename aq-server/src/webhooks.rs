use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use aq_core::notify::{Endpoint, Notification, Notifier};
use aq_core::{Error, ErrorKind, Result, Secret};
use async_trait::async_trait;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, Url, redirect};
use sha2::Sha256;

use crate::{check_tls_provider, invalid};

const KIND: &str = "webhook";

/// An endpoint that gets each notification as a POST of JSON, signed with `key`.
pub fn webhook(url: &str, key: Secret) -> Result<Endpoint> {
    let parsed = Url::parse(url)
        .map_err(|error| invalid(format!("the webhook's URL is not valid: {error}")))?;
    if !matches!(parsed.scheme(), "http" | "https") {
        return Err(invalid("a webhook's URL must start with http:// or https://"));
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
    /// Fails if the program has installed no provider for rustls.
    pub fn new() -> Result<Self> {
        check_tls_provider().map(|()| Self { clients: Mutex::default() })
    }

    fn client(&self, time_limit: Duration) -> Result<Client> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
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
        let key = to
            .secret()
            .ok_or_else(|| invalid("the webhook has no key to sign with"))?
            .reveal()
            .await?;
        let body = notification.to_json();
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
        // No header holds any text of a message's.
        let request = self
            .client(to.time_limit())?
            .post(to.address())
            .header("content-type", "application/json")
            .header("aq-signature", signature(&key, &timestamp, &body)?)
            .header("aq-timestamp", timestamp);
        let status = request.body(body).send().await.map_err(failed)?.status();
        let kind = match status.as_u16() {
            200..=299 => return Ok(()),
            // These say nothing about the message.
            300..=399 | 401 | 403..=405 | 407 | 408 | 410 | 429 | 502..=504 => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::HandlerFailed,
        };
        Err(Error::new(kind, format!("the webhook answered {status}")))
    }
}

fn signature(key: &str, timestamp: &str, body: &str) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes())
        .map_err(|_| invalid("the webhook's key is not valid"))?;
    let mac = mac.chain_update(timestamp).chain_update(".").chain_update(body);
    let mut signature = "sha256=".to_owned();
    for byte in mac.finalize().into_bytes() {
        write!(signature, "{byte:02x}").ok();
    }
    Ok(signature)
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
    /// From `printf 1700000000.{} | openssl dgst -sha256 -hmac key`.
    #[test]
    fn the_signature_is_that_of_openssl() {
        assert_eq!(
            super::signature("key", "1700000000", "{}").ok().as_deref(),
            Some("sha256=9d713ed406bb7076d4123f0dc2c39d2df5c654ed4b0cd56b52c8b4c940bd63ae")
        );
    }
}
