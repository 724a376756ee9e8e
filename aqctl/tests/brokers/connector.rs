//! What a runner hands to a connector, whose broker is played by the test.

use aq::bridge::{Connector, Inlet, Outlet, Remote, Subscription};
use aq::{Aq, Error, ErrorKind, Link, Message, MessageId, QueueSpec, Result, Subscriber};
use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use crate::until;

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
    admin.create_queue(QueueSpec::new("out").multi_consumer()).await.unwrap();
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

        let bulky = Message::empty().with_property("a", "a".repeat(100_000));
        aq.queue("out").enqueue(bulky).await.unwrap();
        assert_eq!(key_of_next(None).await, None);
    });
}
