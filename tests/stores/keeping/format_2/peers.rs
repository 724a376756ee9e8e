//! Stand-ins for a broker and for an endpoint, which leave their marks in checkpoints.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use aq::connector::{
    AddressKind, Arrival, Connector, Fetched, Inlet, Outlet, Remote, Subscription,
};
use aq::notify::{Endpoint, Notification, Notifier};
use aq::{Error, ErrorKind, Message, MessageId, Received, Result, async_trait};

use super::DAY;

/// A broker with the scheme `log`, whose one topic is read by position.
#[derive(Clone, Default)]
pub(super) struct Log {
    /// How many records the topic has. The first two are gone before anyone reads them.
    pub(super) end: usize,
    pub(super) is_rejecting: bool,
    /// The deduplication keys of what it has accepted.
    pub(super) accepted: Arc<Mutex<Vec<String>>>,
}

#[async_trait]
impl Connector for Log {
    fn schemes(&self) -> &[&str] {
        &["log"]
    }

    fn address(&self, _: &str) -> Result<AddressKind> {
        Ok(AddressKind::TOPIC)
    }

    async fn outlet(&self, _: &Remote) -> Result<Box<dyn Outlet>> {
        Ok(Box::new(self.clone()))
    }

    async fn inlet(&self, from: &Remote, subscription: &Subscription) -> Result<Box<dyn Inlet>> {
        if from.password.as_deref() != Some("hush") {
            return Err(Error::new(ErrorKind::PermissionDenied, "wrong password"));
        }
        let next = subscription.position.as_ref().map_or(0, |text| text.parse().unwrap());
        Ok(Box::new(Reader { next, end: self.end }))
    }
}

#[async_trait]
impl Outlet for Log {
    async fn send(&mut self, messages: Vec<(MessageId, Message)>) -> Vec<Result<()>> {
        let verdict = |(_, message): (_, Message)| {
            if self.is_rejecting {
                return Err(Error::new(ErrorKind::Storage, "rejected"));
            }
            self.accepted.lock().unwrap().push(message.dedup_key().unwrap().to_owned());
            Ok(())
        };
        messages.into_iter().map(verdict).collect()
    }
}

struct Reader {
    next: usize,
    end: usize,
}

#[async_trait]
impl Inlet for Reader {
    async fn receive(&mut self) -> Result<Fetched> {
        if self.next == self.end {
            std::future::pending::<()>().await;
        }
        let start = std::mem::replace(&mut self.next, self.end);
        let arrival = |offset: usize| {
            let message = Message::text(format!("record {offset}"));
            let read = Received::new(message, MessageId::generate(), SystemTime::now());
            Arrival::new(Vec::new(), Ok(read), None)
        };
        let arrivals = Vec::from_iter((start.max(2)..self.end).map(arrival));
        let fetched = Fetched::from(arrivals).up_to(self.end.to_string());
        Ok(if start == 0 { fetched.after_gap(2, "records 0 and 1") } else { fetched })
    }

    async fn accept(&mut self, _: &[bool]) -> Result<()> {
        Ok(())
    }
}

/// Serves endpoints of the kind `busy`, and asks for a day's pause.
pub(super) struct Busy;

#[async_trait]
impl Notifier for Busy {
    fn kind(&self) -> &str {
        "busy"
    }

    async fn send(&self, _: &Endpoint, _: &Notification) -> Result<()> {
        Err(Error::new(ErrorKind::FlowControl, "come back tomorrow").with_retry_after(DAY))
    }
}
