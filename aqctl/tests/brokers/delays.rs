//! A delay is served once on a message's way through brokers, sources and routes.

use std::time::Duration;

use aq::{Message, MessageProducer, Source, State};
use fe2o3_amqp_types::messaging::{ApplicationProperties, MessageAnnotations};
use futures::TryStreamExt;
use serde_amqp::primitives::Symbol;

use crate::bridges::{forwarded, home, source_when};
use crate::frames::{Foreign, foreign};
use crate::next;
use crate::outbound::forward_all;
use crate::peer::Peer;

on_brokers!([Listener, Artemis] shared: a_delay_that_the_broker_has_served_is_not_served_again);
on_brokers!([Artemis, RabbitMq] shared: a_source_serves_or_rejects_what_the_broker_has_passed_over);
on_brokers!([Listener, Artemis, RabbitMq] shared: long_and_binary_correlations_cross_a_broker);

async fn a_delay_that_the_broker_has_served_is_not_served_again(peer: &Peer) {
    let (aq, first, second) = (home(peer).await, peer.queue(), peer.queue());
    let asked = MessageAnnotations::builder().insert(Symbol::from("x-opt-delivery-delay"), 300_i64);
    let delayed = Foreign { message_annotations: Some(asked.build()), ..foreign(Some(1), "a") };
    peer.send_foreign(&first, vec![delayed]);
    forward_all(&aq, second.name()).await;
    aq.admin().add_subscriber("out", "here").await.unwrap();
    aq.admin().add_source(Source::new("s", format!("{}@far", first.name()), "out")).await.unwrap();
    forwarded(&aq, 1).await;

    let here = aq.queue("out").dequeue().consumer("here").await.unwrap().unwrap();
    assert_eq!(here.delay(), Duration::ZERO);
    assert!(!here.annotations().contains_key("amqp.annotations"), "{:?}", here.annotations());
    let onward = next(&mut peer.broker().consumer(&second).await.unwrap()).await;
    assert_eq!((onward.body().as_text().unwrap(), onward.delay()), ("a", Duration::ZERO));
}

async fn a_source_serves_or_rejects_what_the_broker_has_passed_over(peer: &Peer) {
    let (aq, queue) = (home(peer).await, peer.queue());
    let asking = |id, name: &str, value: &str| Foreign {
        application_properties: Some(ApplicationProperties::builder().insert(name, value).build()),
        ..foreign(Some(id), "1")
    };
    let (delayed, hourly) =
        (asking(1, "AMQ_SCHEDULED_DELAY", "3600000"), asking(2, "AMQ_SCHEDULED_CRON", "0 * * * *"));
    peer.send_foreign(&queue, vec![delayed, hourly]);
    aq.admin().add_source(Source::new("s", format!("{}@far", queue.name()), "in")).await.unwrap();
    source_when(&aq, |status| (status.received, status.rejected) == (1, 1)).await;

    let waiting: Vec<_> =
        aq.queue("in").browse().states([State::Waiting]).try_collect().await.unwrap();
    assert_eq!(waiting[0].delay(), Duration::from_secs(3600));
    let reject = aq.queue("s.rejects").dequeue().await.unwrap().unwrap();
    assert!(reject.property("AQ_RejectReason").unwrap().to_string().contains("AMQ_SCHEDULED_CRON"));
}

async fn long_and_binary_correlations_cross_a_broker(peer: &Peer) {
    let (queue, broker) = (peer.queue(), peer.broker());
    let (producer, mut consumer) =
        (broker.producer(&queue).await.unwrap(), broker.consumer(&queue).await.unwrap());
    let long = Message::text("a").with_correlation("🦀".repeat(1024));
    for sent in [long, Message::text("b").with_correlation_bytes([0xff; 1024])] {
        producer.send(sent.clone().with_property("event-type", "paid")).await.unwrap();
        let got = next(&mut consumer).await;
        assert_eq!(got.correlation(), sent.correlation());
        assert_eq!(got.property("event-type"), Some(&"paid".into()));
        got.ack().await.unwrap();
    }
}
