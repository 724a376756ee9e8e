//! What a runner hands to a connector, whose broker is played by the test.

use std::time::SystemTime;

use aq::{
    Aq, Direction, Error, ErrorKind, Link, Message, MessageId, QueueSpec, Received, Result, Source,
    Subscriber,
};
use aq_core::internal::{Arrival, Connector, Inlet, Outlet, Remote, Subscription};
use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use crate::outbound::route_when;
use crate::until;

const RETRIES: u32 = 2;

type Offer = (Message, oneshot::Sender<Result<()>>);

#[derive(Clone)]
struct Puppet(mpsc::UnboundedSender<Offer>);

#[async_trait]
impl Connector for Puppet {
    async fn outlet(&self, _: &Remote) -> Result<Box<dyn Outlet>> {
        Ok(Box::new(self.clone()))
    }

    async fn inlet(&self, _: &Remote, _: &Subscription) -> Result<Box<dyn Inlet>> {
        Err(Error::new(ErrorKind::Unsupported, "it only sends"))
    }
}

#[async_trait]
impl Outlet for Puppet {
    async fn send(&mut self, messages: Vec<(MessageId, Message)>) -> Vec<Result<()>> {
        let mut verdicts = Vec::new();
        for (_, message) in messages {
            let (reply, verdict) = oneshot::channel();
            self.0.send((message, reply)).unwrap();
            verdicts.push(verdict.await.unwrap());
        }
        verdicts
    }
}

async fn forwarding() -> Aq {
    let aq = aq::connect("memory:").await.unwrap();
    let admin = aq.admin();
    admin.add_link(Link::new("far", "amqp://127.0.0.1:1")).await.unwrap();
    admin.create_queue(QueueSpec::new("out").multi_consumer().max_retries(RETRIES)).await.unwrap();
    admin.add_subscriber("out", Subscriber::new("all").forward_to("orders@far")).await.unwrap();
    aq
}

#[test]
fn a_message_keeps_its_key_until_it_is_refused() {
    crate::run(async {
        let (aq, (offer, mut offers)) = (forwarding().await, mpsc::unbounded_channel());
        // It must leave the work to the other.
        tokio::spawn(aq.runner().run());
        tokio::spawn(aq.runner().connector(Puppet(offer)).run());
        let mut key_of_next = async |fault: Option<ErrorKind>| {
            let (message, reply) = offers.recv().await.unwrap();
            reply.send(fault.map_or(Ok(()), |kind| Err(Error::new(kind, "no")))).unwrap();
            message.dedup_key().map(str::to_owned)
        };
        aq.queue("out").enqueue("a").await.unwrap();
        let first = key_of_next(Some(ErrorKind::OutcomeUnknown)).await.unwrap();
        assert_eq!(key_of_next(Some(ErrorKind::FlowControl)).await.unwrap(), first);
        assert_eq!(key_of_next(Some(ErrorKind::InvalidPayload)).await.unwrap(), first);
        until(async || aq.admin().redrive("out").await.unwrap() == 1).await;
        assert_ne!(key_of_next(None).await.unwrap(), first);
    });
}

struct Offers(mpsc::UnboundedReceiver<Offer>);

impl Offers {
    /// The first goes in a batch of its own, and the others together.
    async fn of(aq: &Aq, texts: &[&str]) -> Self {
        let (offer, offers) = mpsc::unbounded_channel();
        aq.queue("out").enqueue_all(texts.iter().map(|text| Message::text(*text))).await.unwrap();
        tokio::spawn(aq.runner().connector(Puppet(offer)).run());
        Self(offers)
    }

    /// Answers the next offer, and gives its key.
    async fn answer(&mut self, text: &str, fault: Option<ErrorKind>) -> String {
        let (message, reply) = self.0.recv().await.unwrap();
        assert_eq!(message.body().as_text().unwrap(), text);
        reply.send(fault.map_or(Ok(()), |kind| Err(Error::new(kind, "no")))).unwrap();
        message.dedup_key().unwrap().to_owned()
    }
}

#[test]
fn only_a_message_in_doubt_is_sent_again_and_with_its_key() {
    crate::run(async {
        let mut offers = Offers::of(&forwarding().await, &["first", "a", "bad", "c"]).await;
        offers.answer("first", None).await;
        offers.answer("a", None).await;
        offers.answer("bad", Some(ErrorKind::InvalidPayload)).await;
        let c = offers.answer("c", Some(ErrorKind::OutcomeUnknown)).await;
        assert_eq!(offers.answer("c", None).await, c);
    });
}

#[test]
fn every_one_of_many_refused_messages_gets_a_new_key() {
    crate::run(async {
        let (aq, texts) = (forwarding().await, ["bad"; 100]);
        let (mut offers, mut keys) = (Offers::of(&aq, &texts).await, Vec::new());
        for text in texts {
            keys.push(offers.answer(text, Some(ErrorKind::InvalidPayload)).await);
        }
        until(async || aq.admin().propagations().await.unwrap()[0].pending == 0).await;
        assert_eq!(aq.admin().redrive("out").await.unwrap(), 100);
        for text in texts {
            assert!(!keys.contains(&offers.answer(text, None).await));
        }
    });
}

#[test]
fn a_rejection_that_does_not_blame_the_message_counts_no_attempt() {
    crate::run(async {
        let (aq, failed) = (forwarding().await, Some(ErrorKind::Storage));
        let mut offers = Offers::of(&aq, &["first", "a", "b", "c"]).await;
        offers.answer("first", None).await;
        let mut keys = vec![offers.answer("a", failed).await];
        offers.answer("b", None).await;
        offers.answer("c", failed).await;
        for _ in 0..=RETRIES {
            let key = offers.answer("a", failed).await;
            assert!(!keys.contains(&key));
            keys.push(key);
        }
        offers.answer("a", None).await;
        offers.answer("c", None).await;
        let status = route_when(&aq, |status| status.pending == 0).await;
        assert_eq!((status.forwarded, status.dead), (4, 0));
    });
}

#[test]
fn after_a_broker_has_turned_a_message_away_none_overtakes_another() {
    crate::run(async {
        let full = Some(ErrorKind::FlowControl);
        let mut offers = Offers::of(&forwarding().await, &["a", "b", "c"]).await;
        for (text, fault) in [("a", full), ("a", None), ("b", full), ("b", None), ("c", None)] {
            offers.answer(text, fault).await;
        }
    });
}

#[test]
fn a_successor_sends_an_open_batch_with_the_same_keys() {
    crate::run(async {
        let (aq, (offer, offers)) = (forwarding().await, mpsc::unbounded_channel());
        let mut offers = Offers(offers);
        let runner = || tokio::spawn(aq.runner().connector(Puppet(offer.clone())).run());
        let first = runner();
        aq.queue("out").enqueue("a").await.unwrap();
        offers.answer("a", None).await;
        route_when(&aq, |status| status.last_success_at.is_some()).await;

        aq.queue("out").enqueue("b").await.unwrap();
        let (unanswered, _reply) = offers.0.recv().await.unwrap();
        first.abort();
        runner();
        assert_eq!(Some(&*offers.answer("b", None).await), unanswered.dedup_key());
    });
}

/// Sends a good message without an id and an unreadable one, and tells which were accepted.
#[derive(Clone)]
struct Feeder(mpsc::UnboundedSender<Vec<bool>>);

#[async_trait]
impl Connector for Feeder {
    async fn outlet(&self, _: &Remote) -> Result<Box<dyn Outlet>> {
        Err(Error::new(ErrorKind::Unsupported, "it only receives"))
    }

    async fn inlet(&self, _: &Remote, _: &Subscription) -> Result<Box<dyn Inlet>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Inlet for Feeder {
    async fn receive(&mut self) -> Result<Vec<Arrival>> {
        let good = Received::new("a".into(), MessageId::from_bytes([1; 16]), SystemTime::now());
        let reads = [Ok(good), Err(Error::new(ErrorKind::InvalidPayload, "unreadable"))];
        Ok(reads.map(|read| Arrival::new("encoded".into(), read, None)).into())
    }

    async fn accept(&mut self, stored: &[bool]) -> Result<()> {
        self.0.send(stored.to_vec()).ok();
        Ok(())
    }

    fn check_held(&self) -> Result<()> {
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn what_is_stored_is_accepted_though_a_reject_cannot_be_kept() {
    crate::run(async {
        let (aq, (accept, mut accepted)) = (forwarding().await, mpsc::unbounded_channel());
        aq.admin().create_queue(QueueSpec::new("in")).await.unwrap();
        aq.admin().add_source(Source::new("legacy", "orders@far", "in")).await.unwrap();
        aq.admin().stop_queue("legacy.rejects", Direction::Enqueue).await.unwrap();
        tokio::spawn(aq.runner().connector(Feeder(accept)).run());
        assert_eq!(accepted.recv().await.unwrap(), [true, false]);
        assert_eq!(accepted.recv().await.unwrap(), [false]);
    });
}
