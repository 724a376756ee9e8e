use std::fmt;

use aq_core::notify::{Endpoint, Event, Notification, Notifier};
use aq_core::{Error, ErrorKind, Result};
use async_trait::async_trait;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

use crate::invalid;

const KIND: &str = "email";

/// An endpoint that gets each notification as an e-mail. It cannot take a message by push.
pub fn email(address: &str) -> Result<Endpoint> {
    mailbox(address).map(|_| Endpoint::new(KIND, address).without_push())
}

fn mailbox(address: &str) -> Result<Mailbox> {
    let bad =
        |why: &dyn fmt::Display| invalid(format!("{address:?} is not an e-mail address: {why}"));
    if address.contains(char::is_control) {
        return Err(bad(&"it has a control character"));
    }
    address.parse::<Address>().map(Mailbox::from).map_err(|error| bad(&error))
}

/// Serves the endpoints of [`email`], through one SMTP server.
pub struct Mailer {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

impl Mailer {
    /// The URL is `smtps://USER:PASSWORD@HOST` for TLS, `smtp://USER:PASSWORD@HOST?tls=required` for
    /// STARTTLS, or `smtp://HOST` for neither; each may have a port.
    pub fn new(url: &str, from: &str) -> Result<Self> {
        // The library's own error may quote a part of the URL.
        let bad_url = |_| {
            invalid("the SMTP URL is not valid; it is smtp://HOST or smtps://USER:PASSWORD@HOST")
        };
        let transport = AsyncSmtpTransport::<Tokio1Executor>::from_url(url).map_err(bad_url)?;
        Ok(Self { transport: transport.build(), from: mailbox(from)? })
    }
}

impl fmt::Debug for Mailer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailer").field("from", &self.from).finish_non_exhaustive()
    }
}

#[async_trait]
impl Notifier for Mailer {
    fn kind(&self) -> &str {
        KIND
    }

    async fn send(&self, to: &Endpoint, notification: &Notification) -> Result<()> {
        // The subject has only names, which are plain ASCII. All else is JSON in the body.
        let subject = subject(notification);
        let mail = lettre::Message::builder()
            .from(self.from.clone())
            .to(mailbox(to.address())?)
            .subject(format!("[AQ] {subject}"))
            .header(ContentType::TEXT_PLAIN)
            .body(format!("{subject}.\n\n{}\n", notification.to_json()))
            .map_err(|error| invalid(format!("the e-mail cannot be written: {error}")))?;
        let unsent =
            |error| Error::new(ErrorKind::Unavailable, format!("the e-mail was not sent: {error}"));
        self.transport.send(mail).await.map(drop).map_err(unsent)
    }
}

fn subject(notification: &Notification) -> String {
    let what = match notification.event() {
        Event::Ready => "A message is ready",
        Event::Failure => "An attempt failed",
        Event::DeadLetter => "A message is dead",
        Event::Expiry => "A registration has expired",
        other => other.as_str(),
    };
    let consumer = notification.consumer().map(|name| format!(" for {name}")).unwrap_or_default();
    format!("{what} in {}{consumer}", notification.queue())
}
