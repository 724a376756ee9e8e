//! The adapter and the bridges. Each behaviour is written once, and run against AQ's own listener, a
//! real Artemis and a real RabbitMQ.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

/// Makes a test for each of the listed brokers, out of each async function that takes a
/// [`Peer`](peer::Peer). `$start` is the constructor of the peer: `shared`, `own` or `with_tls`.
macro_rules! on_brokers {
    ($brokers:tt $start:ident: $($name:ident),* $(,)?) => {$(
        mod $name {
            on_brokers!(@each $brokers $start $name);
        }
    )*};
    (@each [$($broker:ident),*] $start:ident $name:ident) => {$(
        on_brokers!(@one $broker super::$name, crate::peer::Peer::$start);
    )*};
    (@one Listener $test:path, $start:path) => {
        #[test]
        fn on_the_listener() {
            crate::run($test(&$start(crate::peer::Product::Listener)));
        }
    };
    (@one Artemis $test:path, $start:path) => {
        #[test]
        #[ignore = "needs Artemis: run scripts/interop"]
        fn on_artemis() {
            crate::run($test(&$start(crate::peer::Product::Artemis)));
        }
    };
    (@one RabbitMq $test:path, $start:path) => {
        #[test]
        #[ignore = "needs RabbitMQ: run scripts/interop"]
        fn on_rabbitmq() {
            crate::run($test(&$start(crate::peer::Product::RabbitMq)));
        }
    };
}

mod adapter;
mod bridges;
mod connector;
mod definitions;
mod delays;
mod failures;
mod frames;
#[allow(dead_code, reason = "shared with the other tests of the command line")]
#[path = "../cli/harness.rs"]
mod harness;
mod inbound;
mod outbound;
mod peer;
mod rabbitmq;
mod scripted;
#[allow(dead_code, reason = "shared with the tests of the JMS API")]
#[path = "../../../tests/servers/mod.rs"]
mod servers;
mod suite;
mod transacted;
mod waiting;

use aq::{Incoming, MessageConsumer, Wait};
use waiting::{PATIENCE, run, until};

async fn next(consumer: &mut impl MessageConsumer) -> Incoming {
    consumer.receive(Wait::Forever).await.unwrap().unwrap()
}

/// Consumes this many messages, and gives their bodies.
async fn texts(consumer: &mut impl MessageConsumer, count: usize) -> Vec<String> {
    let mut texts = Vec::new();
    while texts.len() < count {
        let message = next(consumer).await;
        texts.push(message.body().as_text().unwrap().to_owned());
        message.ack().await.unwrap();
    }
    texts
}

async fn assert_empty(consumer: &mut impl MessageConsumer) {
    let extra = consumer.receive(Wait::No).await.unwrap();
    assert!(extra.is_none(), "{extra:?}");
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}
