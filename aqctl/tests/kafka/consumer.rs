//! `MessageConsumer` on a topic.

use std::time::Duration;

use aq::kafka::KafkaConsumer;
use aq::{ErrorKind, Incoming, MessageConsumer, Wait};
use tokio::sync::mpsc;

use crate::node::Node;

on_kafka!(
    a_group_goes_on_at_its_first_message_that_is_not_done,
    a_failed_message_comes_again_before_others_with_its_key,
    a_full_partition_holds_up_no_other,
    members_share_the_partitions,
    a_group_hears_of_dropped_offsets,
    a_topic_that_is_made_anew_is_read_from_its_start,
    a_worker_runs_on_a_topic,
);

async fn join(node: &Node, topic: &str) -> KafkaConsumer {
    node.cluster().consumer(topic, topic).await.unwrap()
}

async fn next(consumer: &mut KafkaConsumer, text: &str) -> Incoming {
    let message = consumer.receive(Wait::Forever).await.unwrap().unwrap();
    assert_eq!(message.body().as_text().unwrap(), text);
    message
}

async fn a_group_goes_on_at_its_first_message_that_is_not_done(node: &Node) {
    let topic = node.topic("1");
    node.send(&topic, "a b c");
    let mut consumer = join(node, &topic).await;
    consumer.receive(Wait::No).await.unwrap().expect("Kafka has one").ack().await.unwrap();
    let held = next(&mut consumer, "b").await;
    next(&mut consumer, "c").await.ack().await.unwrap();
    assert!(consumer.receive(Wait::No).await.unwrap().is_none());
    assert_eq!(node.java("committed", &topic, &topic), 1);
    consumer.close().await.unwrap();
    assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);

    let mut consumer = join(node, &topic).await;
    next(&mut consumer, "b").await.reject("no good").await.unwrap();
    next(&mut consumer, "c").await.ack().await.unwrap();
    assert_eq!(node.java("committed", &topic, &topic), 3);
}

async fn a_failed_message_comes_again_before_others_with_its_key(node: &Node) {
    let topic = node.topic("1");
    node.send(&topic, "k=first k=second l=other m=later");
    let mut consumer = join(node, &topic).await;
    let first = next(&mut consumer, "first").await;
    next(&mut consumer, "other").await.ack().await.unwrap();
    next(&mut consumer, "later").await.snooze(Duration::from_secs(3600)).await.unwrap();
    first.nack("not yet").await.unwrap();
    drop(next(&mut consumer, "first").await);
    next(&mut consumer, "first").await.release("not now").await.unwrap();
    let first = next(&mut consumer, "first").await;
    assert_eq!(first.attempts(), 2);
    first.ack().await.unwrap();
    next(&mut consumer, "second").await.ack().await.unwrap();
    assert!(consumer.receive(Wait::No).await.unwrap().is_none());
}

async fn a_full_partition_holds_up_no_other(node: &Node) {
    let topic = node.topic("2");
    let full = node.send(&topic, &vec!["a=many"; 3000].join(" "));
    let mut consumer = join(node, &topic).await;
    let first = next(&mut consumer, "many").await;
    assert!(consumer.receive(Wait::No).await.unwrap().is_none());
    // Room for one record starts a fetch, of which half stays in the client library's buffer.
    first.ack().await.unwrap();
    let _held = next(&mut consumer, "many").await;
    assert!(consumer.receive(Wait::No).await.unwrap().is_none());
    assert_ne!(node.send(&topic, "d=other")[0], full[0]);
    next(&mut consumer, "other").await.ack().await.unwrap();
}

async fn members_share_the_partitions(node: &Node) {
    let topic = node.topic("2");
    let partitions = node.send(&topic, "a=1 b=1 c=1 d=1 e=1");
    assert!([0, 1].iter().all(|it| partitions.as_array().unwrap().contains(&(*it).into())));
    let (mut first, mut held) = (join(node, &topic).await, Vec::new());
    while held.len() < 5 {
        held.push(next(&mut first, "1").await);
    }
    let mut second = join(node, &topic).await;
    let place = |message: &Incoming| {
        ["kafka.partition", "kafka.offset"].map(|name| message.annotations()[name].as_i64())
    };
    let (moved, mut left) = (place(&next(&mut second, "1").await)[0], Vec::new());
    for message in held {
        let (place, acked) = (place(&message), message.ack().await);
        let is_lost = acked.is_err_and(|error| error.kind() == ErrorKind::LeaseLost);
        assert!(is_lost || place[0] != moved);
        left.extend(is_lost.then_some(place));
    }
    drop(first);
    while !left.is_empty() {
        let message = next(&mut second, "1").await;
        left.retain(|other| *other != place(&message));
        // It fails during a rebalance, after which the message comes again.
        message.ack().await.ok();
    }
}

async fn a_group_hears_of_dropped_offsets(node: &Node) {
    let topic = node.topic("1");
    node.send(&topic, "a b c");
    let mut consumer = join(node, &topic).await;
    next(&mut consumer, "a").await.ack().await.unwrap();
    consumer.close().await.unwrap();
    node.java("drop", &topic, "2");
    let mut consumer = join(node, &topic).await;
    let error = consumer.receive(Wait::Forever).await.unwrap_err();
    assert!(error.to_string().contains("dropped offsets 1 to 1"), "{error}");
    next(&mut consumer, "c").await.ack().await.unwrap();
}

async fn a_topic_that_is_made_anew_is_read_from_its_start(node: &Node) {
    let topic = node.topic("1");
    node.send(&topic, "a b");
    let mut consumer = join(node, &topic).await;
    for text in ["a", "b"] {
        next(&mut consumer, text).await.ack().await.unwrap();
    }
    node.java("delete", &topic, "");
    node.java("create", &topic, "1");
    node.send(&topic, "c d e");
    let mut missing = vec!["c", "d", "e", "made anew"];
    while !missing.is_empty() {
        match consumer.receive(Wait::Forever).await.transpose().unwrap() {
            Ok(message) => {
                missing.retain(|text| *text != message.body().as_text().unwrap());
                // The group may be giving the partition out again.
                message.ack().await.ok();
            }
            Err(error) => {
                missing.retain(|text| text.len() == 1 || !error.to_string().contains(text))
            }
        }
    }
}

async fn a_worker_runs_on_a_topic(node: &Node) {
    let (topic, (seen, mut all)) = (node.topic("1"), mpsc::unbounded_channel());
    // It is more than a consumer holds at once.
    let texts = Vec::from_iter((0..1600).map(|number| number.to_string()));
    node.send(&topic, &texts.join(" "));
    let handler = async move |text: String| seen.send(text);
    let worker = join(node, &topic).await.into_worker().concurrency(32);
    tokio::spawn(worker.process_without_tx(handler));
    crate::until(async || all.len() >= texts.len()).await;
    crate::until(async || node.java("committed", &topic, &topic) == texts.len()).await;
    let mut handled = Vec::from_iter(std::iter::from_fn(|| all.try_recv().ok()));
    handled.sort_by_key(|text| text.parse::<u32>().unwrap());
    assert_eq!(handled, texts);
}
