//! The JMS API, on the in-memory store.
#![allow(clippy::unwrap_used)]

mod messages;
mod sessions;
mod topics;
mod transactions;

use aq_core::{Aq, Config, QueueSpec};
use aq_jms::{ConnectionFactory, Consumer, Context, ErrorKind, Queue, SessionMode, Topic};

const MODES: [SessionMode; 4] = [
    SessionMode::AutoAcknowledge,
    SessionMode::ClientAcknowledge,
    SessionMode::DupsOkAcknowledge,
    SessionMode::Transacted,
];

fn jobs() -> Queue {
    Queue::new("jobs")
}

fn news() -> Topic {
    Topic::new("news")
}

/// A client with the queue `jobs` and the topic `news`, and a context on it.
async fn open(mode: SessionMode) -> (Aq, Context) {
    let config = aq_transform::kinds().into_iter().fold(Config::default(), Config::transform_kind);
    let aq = config.connect("memory:").await.unwrap();
    aq.admin().create_queue("jobs").await.unwrap();
    aq.admin().create_queue(QueueSpec::new("news").multi_consumer()).await.unwrap();
    let context = ConnectionFactory::new(aq.clone()).create_context_with(mode).await.unwrap();
    (aq, context)
}

/// The text and delivery count of each message that is ready.
async fn drain(consumer: &mut Consumer) -> Vec<String> {
    let mut seen = Vec::new();
    while let Some(message) = consumer.receive_no_wait().await.unwrap() {
        assert_eq!(message.is_redelivered(), message.delivery_count() > 1);
        seen.push(format!("{}#{}", message.text().unwrap(), message.delivery_count()));
    }
    seen
}

/// How many of a queue's messages are ready, in flight and consumed.
async fn counts(aq: &Aq, queue: &str) -> (u64, u64, u64) {
    let total = aq.admin().stats(queue).await.unwrap().total;
    (total.ready, total.in_flight, total.dequeued)
}

fn kind<T: std::fmt::Debug>(result: aq_jms::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}
