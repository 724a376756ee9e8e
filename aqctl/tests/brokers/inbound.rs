//! What keeps a source from losing or doubling messages.

use std::time::Duration;

use aq::amqp::BrokerConnector;
use aq::jms::Queue;
use aq::transform::Step;
use aq::{
    Aq, Config, Direction, Limits, Link, Mapping, Message, MessageProducer, PropagationState,
    Source, Subscriber, Wait,
};
use fe2o3_amqp_types::messaging::ApplicationProperties;
use serde_amqp::primitives::Timestamp;

use crate::bridges::{forwarded, home, priced, source_when};
use crate::definitions::ask;
use crate::frames::{Foreign, foreign};
use crate::harness::Db;
use crate::outbound::forward_all;
use crate::peer::{Peer, Product};
use crate::{next, numbers, texts};

on_brokers!([Listener, Artemis, RabbitMq] shared:
    a_repeat_has_the_same_id_and_the_same_content,
    a_senders_own_key_marks_a_repeat_whatever_its_id_and_content,
    a_redelivery_does_not_undo_a_purge,
    a_message_too_large_for_any_queue_is_kept_in_parts,
    the_keys_of_release_0_1_0_go_on_working,
);
on_brokers!([RabbitMq] shared:
    messages_that_inherit_the_key_of_a_forwarded_one_are_no_repeats,
    a_source_that_cannot_run_its_transformation_takes_nothing,
    a_source_holds_its_batch_through_a_failure,
);

/// A database with the link `far`, the queue `in` and the source `s` between them, but no runner.
async fn with_source(config: Config, url: &str, peer: &Peer, address: &str) -> Aq {
    let aq = config.connect(url).await.unwrap();
    aq.admin().add_link(Link::new("far", peer.url())).await.unwrap();
    aq.admin().create_queue("in").await.unwrap();
    aq.admin().add_source(Source::new("s", format!("{address}@far"), "in")).await.unwrap();
    aq
}

fn start_runner(aq: &Aq) {
    tokio::spawn(aq.runner().connector(BrokerConnector::new()).run());
}

async fn a_repeat_has_the_same_id_and_the_same_content(peer: &Peer) {
    let queue = peer.queue();
    let aq = with_source(Config::default(), "memory:", peer, queue.name()).await;
    let run = |texts: [&str; 3]| (1..).zip(texts).map(|(id, t)| foreign(Some(id), t)).collect();
    peer.send_foreign(&queue, run(["a", "b", "c"]));
    peer.send_foreign(&queue, run(["d", "e", "f"]));
    let [mut later, mut labelled, mut marked] = [(); 3].map(|()| foreign(Some(1), "a"));
    later.properties.as_mut().unwrap().creation_time = Some(Timestamp::from_milliseconds(1));
    labelled.properties.as_mut().unwrap().subject = Some("other".to_owned());
    marked.application_properties = Some(ApplicationProperties::builder().insert("n", 1).build());
    peer.send_foreign(
        &queue,
        vec![later, labelled, marked, foreign(None, "g"), foreign(None, "g")],
    );

    start_runner(&aq);
    let status = source_when(&aq, |status| status.received + status.repeats == 11).await;
    assert_eq!(status.repeats, 1);
    let stored = texts(&mut aq.queue("in").consumer(None), 10).await;
    assert_eq!(stored.concat(), "abcdefaagg");
}

async fn a_redelivery_does_not_undo_a_purge(peer: &Peer) {
    let queue = peer.queue();
    let aq = with_source(Config::default(), "memory:", peer, queue.name()).await;
    peer.send_foreign(&queue, vec![foreign(Some(1), "a")]);
    start_runner(&aq);
    source_when(&aq, |status| status.received == 1).await;
    assert_eq!(aq.admin().purge("in").await.unwrap(), 1);
    peer.send_foreign(&queue, vec![foreign(Some(1), "a")]);
    assert_eq!(source_when(&aq, |status| status.received + status.repeats == 2).await.repeats, 1);
}

fn keyed(id: Option<u64>, text: &str, key: &str) -> Foreign {
    let properties = ApplicationProperties::builder().insert("_AMQ_DUPL_ID", key).build();
    Foreign { application_properties: Some(properties), ..foreign(id, text) }
}

/// What the source stores of the messages that are at the broker now.
async fn stored_of(aq: &Aq, peer: &Peer, queue: &Queue) -> Vec<String> {
    peer.send_foreign(queue, vec![foreign(None, "end")]);
    start_runner(aq);
    let (mut consumer, mut stored) = (aq.queue("in").consumer(None), Vec::new());
    while stored.pop_if(|text| text == "end").is_none() {
        stored.extend(texts(&mut consumer, 1).await);
    }
    stored
}

async fn a_senders_own_key_marks_a_repeat_whatever_its_id_and_content(peer: &Peer) {
    let queue = peer.queue();
    let aq = with_source(Config::default(), "memory:", peer, queue.name()).await;
    let sends = [(Some(1), "a"), (Some(2), "a"), (Some(1), "changed"), (None, "a")];
    peer.send_foreign(&queue, sends.map(|(id, text)| keyed(id, text, "first")).into());
    peer.send_foreign(&queue, vec![keyed(Some(1), "a", "second")]);
    assert_eq!(stored_of(&aq, peer, &queue).await, ["a", "a"]);
}

/// A program at the broker splits a message, and copies its properties to each part.
async fn messages_that_inherit_the_key_of_a_forwarded_one_are_no_repeats(peer: &Peer) {
    let (whole, parts, sender) = (peer.queue(), peer.queue(), home(peer).await);
    forward_all(&sender, whole.name()).await;
    let id = sender.queue("out").enqueue("a b").await.unwrap().id();
    forwarded(&sender, 1).await;
    let stored = peer.evaluate(&format!(
        r#"{{ok, Q}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{}">>)),
           {{ok, _, {{_, _, _, _, M}}, _}} =
               rabbit_amqqueue:basic_get(Q, true, none, <<"t">>, rabbit_queue_type:init()),
           binary_to_list(maps:get(<<"_AMQ_DUPL_ID">>, mc:routing_headers(M, [])))"#,
        whole.name()
    ));
    let key = stored.trim_matches('"');
    assert!(key.contains(&id.to_string()), "{key}");

    let aq = with_source(Config::default(), "memory:", peer, parts.name()).await;
    peer.send_foreign(&parts, vec![keyed(Some(1), "a", key), keyed(Some(2), "b", key)]);
    assert_eq!(stored_of(&aq, peer, &parts).await, ["a", "b"]);
}

/// The listener keeps the key as a property, which each subscriber's copy then has.
#[test]
fn copies_that_share_a_key_which_the_broker_has_judged_are_no_repeats() {
    let peer = Peer::shared(Product::Listener);
    crate::run(async {
        let (topic, queue) = (peer.topic(), peer.queue());
        let hub = aq::connect(&peer.database_url()).await.unwrap();
        hub.admin().create_transform("t", Mapping::new().set("price", "2")).await.unwrap();
        for subscriber in [Subscriber::new("plain"), Subscriber::new("changed").transform("t")] {
            let subscriber = subscriber.forward_to(queue.name());
            hub.admin().add_subscriber(topic.name(), subscriber).await.unwrap();
        }
        let producer = peer.broker().producer(&topic).await.unwrap();
        producer.send(priced(1).with_dedup_key("order-1")).await.unwrap();
        forwarded(&hub, 2).await;

        let aq = with_source(Config::default(), "memory:", &peer, queue.name()).await;
        assert_eq!(stored_of(&aq, &peer, &queue).await.len(), 2);
    });
}

async fn a_message_too_large_for_any_queue_is_kept_in_parts(peer: &Peer) {
    let (queue, mut limits) = (peer.queue(), Limits::default());
    limits.body_bytes = 1000;
    let aq = with_source(Config::default().limits(limits), "memory:", peer, queue.name()).await;
    let large = numbers(900).concat();
    peer.send_foreign(&queue, vec![foreign(Some(1), &large), foreign(Some(2), "small")]);
    start_runner(&aq);
    let status = source_when(&aq, |status| status.failures > 0 || status.rejected > 0).await;
    assert_eq!((status.failures, status.rejected), (0, 1), "{status:?}");
    assert_eq!(texts(&mut aq.queue("in").consumer(None), 1).await, ["small"]);

    let (mut rejects, mut joined) = (aq.queue("s.rejects").consumer(None), Vec::new());
    for number in 1..=3 {
        let part = next(&mut rejects).await;
        let numbers = ["AQ_RejectPart", "AQ_RejectParts"].map(|n| part.property(n)?.as_i64());
        assert_eq!(numbers, [Some(number), Some(3)]);
        joined.extend_from_slice(part.body().as_bytes());
        part.ack().await.unwrap();
    }
    assert!(joined.ends_with(large.as_bytes()));
}

/// Release 0.1.0 knew a message by its id alone. It has committed two, and was stopped before the
/// broker heard so of the first and before it had stored a third.
async fn the_keys_of_release_0_1_0_go_on_working(peer: &Peer) {
    let (queue, db) = (peer.queue(), Db::sqlite());
    let aq = with_source(Config::default(), &db.absolute_url(), peer, queue.name()).await;
    let sends = [(1, "unaccepted"), (2, "accepted"), (2, "handed back")];
    peer.send_foreign(&queue, sends.map(|(id, text)| foreign(Some(id), text)).into());
    let mut consumer = peer.broker().consumer(&queue).await.unwrap();
    let (unaccepted, accepted) = (next(&mut consumer).await, next(&mut consumer).await);
    for received in [&unaccepted, &accepted] {
        let key = format!("source:s:{}", received.id());
        aq.queue("in").enqueue(Message::clone(received).with_dedup_key(key)).await.unwrap();
    }
    accepted.ack().await.unwrap();
    drop((unaccepted, next(&mut consumer).await));
    consumer.close().await.unwrap();
    let checkpoint = r#"
        INSERT INTO aq_checkpoint (queue_id, name, version, state, written_at)
        SELECT q.id, 'source/' || (d.source ->> 'id'), 1, '{"runner":null,"sent":0}', 0
        FROM aq_queue q, aq_definition d WHERE q.name = 'in' AND d.category = 'source'
        RETURNING name"#;
    ask(&db.absolute_url(), checkpoint.to_owned()).await;

    peer.send_foreign(&queue, vec![foreign(Some(2), "same id"), foreign(Some(3), "new")]);
    start_runner(&aq);
    let status = source_when(&aq, |s| s.received + s.repeats + s.rejected == 4).await;
    assert_eq!((status.received, status.repeats, status.rejected), (1, 0, 3));
    let stored = texts(&mut aq.queue("in").consumer(None), 3).await;
    assert_eq!(stored, ["unaccepted", "accepted", "new"]);
    let mut rejects = texts(&mut aq.queue("s.rejects").consumer(None), 3).await;
    rejects.sort();
    assert_eq!(rejects, ["handed back", "same id", "unaccepted"]);
}

/// A source that has had no failure for 0.2 s shows as running.
fn hasty() -> Config {
    Config::default().lease_time(Duration::from_secs(2))
}

async fn a_source_that_cannot_run_its_transformation_takes_nothing(peer: &Peer) {
    let (queue, all) = (peer.rabbitmq_queue("strict"), numbers(5));
    let producer = peer.broker().producer(&queue).await.unwrap();
    producer.send_all(all.iter().map(Message::text).collect()).await.unwrap();
    let aq = with_source(hasty(), "memory:", peer, queue.name()).await;
    aq.admin().create_transform("t", Step::function("absent")).await.unwrap();
    let source = Source::new("s", format!("{}@far", queue.name()), "in").transform("t");
    aq.admin().ensure_source(source).await.unwrap();
    start_runner(&aq);
    let status =
        source_when(&aq, |s| s.failures >= 4 || s.last_error.is_some() && s.failures == 0).await;
    assert_eq!(status.state, PropagationState::Failing);
    assert!(status.last_error.as_ref().unwrap().contains("absent"), "{status:?}");
    assert_eq!(texts(&mut peer.broker().consumer(&queue).await.unwrap(), 5).await, all);
}

async fn a_source_holds_its_batch_through_a_failure(peer: &Peer) {
    let queue = peer.rabbitmq_queue("strict");
    let aq = with_source(hasty(), "memory:", peer, queue.name()).await;
    let source = Source::new("s", format!("{}@far", queue.name()), "in").rule("corrid IS NULL");
    aq.admin().ensure_source(source).await.unwrap();
    aq.admin().stop_queue("s.rejects", Direction::Enqueue).await.unwrap();
    let mut unwanted = foreign(None, "unwanted");
    unwanted.properties.as_mut().unwrap().correlation_id = Some(1_u64.into());
    peer.send_foreign(&queue, vec![foreign(None, "a"), unwanted]);
    start_runner(&aq);
    let status =
        source_when(&aq, |s| s.failures >= 4 || s.last_error.is_some() && s.failures == 0).await;
    assert_eq!(status.state, PropagationState::Failing);
    assert!(status.last_error.as_ref().unwrap().contains("stopped"), "{status:?}");

    aq.admin().start_queue("s.rejects", Direction::Enqueue).await.unwrap();
    let status = source_when(&aq, |status| status.state == PropagationState::Running).await;
    assert_eq!((status.received, status.rejected), (1, 1));
    let mut stored = aq.queue("in").consumer(None);
    assert_eq!(texts(&mut stored, 1).await, ["a"]);
    assert!(stored.receive(Wait::No).await.unwrap().is_none());
}
