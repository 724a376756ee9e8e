//! The Kafka connector, producer and consumer against a real Kafka, with Java's clients at the other end.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

/// Makes a test of each async function that takes the shared [`Node`](node::Node).
macro_rules! on_kafka {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs Kafka: run scripts/interop kafka"]
            fn on_kafka() {
                crate::run(super::$name(crate::node::Node::shared()));
            }
        }
    )*};
}

mod access;
mod consumer;
mod cuts;
#[allow(dead_code, reason = "shared with the other tests of the command line")]
#[path = "../cli/harness.rs"]
mod harness;
mod inbound;
mod kills;
mod node;
mod outbound;
#[allow(dead_code, reason = "shared with the tests of hubs")]
#[path = "../hubs/server.rs"]
mod postgres;
mod suite;
#[path = "../brokers/waiting.rs"]
mod waiting;

use std::time::Duration;

use aq::futures::TryStreamExt;
use aq::kafka::KafkaConnector;
use aq::{
    Aq, Config, Link, PropagationStatus, QueueSpec, Received, Source, SourceStatus, Subscriber,
};
use waiting::{PATIENCE, run, until};

/// A database with the link `far`, the multi-consumer queue `out`, the queue `in`, and a runner.
struct Home(Aq);

impl Home {
    async fn linked_to(url: &str) -> Self {
        Self::in_database("memory:", url).await
    }

    async fn in_database(database: &str, url: &str) -> Self {
        let config = Config::default().lease_time(Duration::from_secs(2));
        let aq = config.connect(database).await.unwrap();
        aq.admin().add_link(Link::new("far", url)).await.unwrap();
        aq.admin().create_queue(QueueSpec::new("out").multi_consumer()).await.unwrap();
        aq.admin().create_queue("in").await.unwrap();
        tokio::spawn(aq.runner().connector(KafkaConnector::new()).run());
        Self(aq)
    }

    async fn forward_to(&self, topic: &str) {
        let subscriber = Subscriber::new("all").forward_to(&*format!("{topic}@far"));
        self.0.admin().add_subscriber("out", subscriber).await.unwrap();
    }

    async fn take_from(&self, topic: &str) {
        self.0.admin().add_source(Source::new("s", format!("{topic}@far"), "in")).await.unwrap();
    }

    async fn route_when(&self, is_so: impl Fn(&PropagationStatus) -> bool) -> PropagationStatus {
        let (admin, mut status) = (self.0.admin(), None);
        until(async || is_so(status.insert(admin.propagations().await.unwrap().remove(0)))).await;
        status.unwrap()
    }

    async fn source_when(&self, is_so: impl Fn(&SourceStatus) -> bool) -> SourceStatus {
        let (admin, mut status) = (self.0.admin(), None);
        until(async || is_so(status.insert(admin.sources().await.unwrap().remove(0)))).await;
        status.unwrap()
    }

    /// All that a queue holds, once that is at least `count`.
    async fn stored(&self, queue: &str, count: u64) -> Vec<Received> {
        until(async || self.0.admin().stats(queue).await.unwrap().total.ready >= count).await;
        self.0.queue(queue).browse().try_collect().await.unwrap()
    }

    async fn texts(&self, queue: &str, count: u64) -> Vec<String> {
        let stored = self.stored(queue, count).await;
        stored.iter().map(|message| message.body().as_text().unwrap().to_owned()).collect()
    }
}
