mod content;
mod transport;

use std::fmt;
use std::time::Duration;

use aq_core::ext::opaque_debug;
use aq_core::notify::{Endpoint, Notification, Notifier};
use aq_core::{Error, ErrorKind, Result};
use async_trait::async_trait;
use lettre::message::Mailbox;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

const KIND: &str = "email";
const DIGEST_INTERVAL: Duration = Duration::from_secs(60);
/// Half the time for which a queue logs its failures.
const MAX_DIGEST_INTERVAL: Duration = Duration::from_secs(1800);

/// An endpoint that gets its notifications by e-mail. It cannot take a message by push.
pub fn email(address: &str) -> Result<Endpoint> {
    mailbox(address).map(|_| Endpoint::new(KIND, address).without_push())
}

fn mailbox(address: &str) -> Result<Mailbox> {
    let bad = |why: &dyn fmt::Display| {
        Error::invalid(format!("{address:?} is not an e-mail address: {why}"))
    };
    if address.contains(char::is_control) {
        return Err(bad(&"it has a control character"));
    }
    address.parse::<Address>().map(Mailbox::from).map_err(|error| bad(&error))
}

/// Serves the endpoints of [`email`], through one SMTP server.
pub struct Mailer {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    digest_interval: Duration,
}

impl Mailer {
    /// The URL is `smtps://USER:PASSWORD@HOST` for TLS, `smtp://USER:PASSWORD@HOST?tls=required` for
    /// STARTTLS, or `smtp://HOST` for neither; each may have a port. A login without TLS is
    /// refused, unless the host is this machine's loopback.
    pub fn new(url: &str, from: &str) -> Result<Self> {
        let (transport, from) = (transport::from_url(url)?, mailbox(from)?);
        Ok(Self { transport, from, digest_interval: DIGEST_INTERVAL })
    }

    /// How long a registration waits after an e-mail. What happens meanwhile goes into one digest.
    /// It is a minute by default, and at most 30; with zero, each notification has its own e-mail.
    pub fn digest_every(mut self, interval: Duration) -> Result<Self> {
        if interval > MAX_DIGEST_INTERVAL {
            return Err(Error::invalid("the time between e-mails must be at most 30 minutes"));
        }
        self.digest_interval = interval;
        Ok(self)
    }
}

opaque_debug!(Mailer { from });

#[async_trait]
impl Notifier for Mailer {
    fn kind(&self) -> &str {
        KIND
    }

    fn digest_interval(&self) -> Option<Duration> {
        Some(self.digest_interval).filter(|interval| !interval.is_zero())
    }

    async fn send(&self, to: &Endpoint, notification: &Notification) -> Result<()> {
        let mail = content::write(self.from.clone(), mailbox(to.address())?, notification)?;
        self.transport.send(mail).await.map(drop).map_err(|error| {
            // A lasting refusal may be about one notification in a digest.
            let kind = if error.is_permanent() {
                ErrorKind::HandlerFailed
            } else {
                ErrorKind::Unavailable
            };
            Error::new(kind, format!("the e-mail was not sent: {error}"))
        })
    }
}
