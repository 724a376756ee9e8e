//! What keeps a source from losing or doubling messages.

use std::time::Duration;

use aq::amqp::BrokerConnector;
use aq::transform::Step;
use aq::{
    Aq, Config, Direction, Limits, Link, Message, MessageProducer, PropagationState, Source, Wait,
};
use fe2o3_amqp_types::messaging::ApplicationProperties;
use serde_amqp::primitives::Timestamp;

use crate::bridges::source_when;
use crate::definitions::ask;
use crate::frames::foreign;
use crate::harness::Db;
use crate::peer::Peer;
use crate::{next, numbers, texts};

on_brokers!([Listener, Artemis, RabbitMq] shared:
    a_repeat_has_the_same_id_and_the_same_content,
    a_message_too_large_for_any_queue_is_kept_in_parts,
    the_keys_of_release_0_1_0_go_on_working,
);
on_brokers!([RabbitMq] shared:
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
/// broker heard so of the first.
async fn the_keys_of_release_0_1_0_go_on_working(peer: &Peer) {
    let (queue, db) = (peer.queue(), Db::sqlite());
    let aq = with_source(Config::default(), &db.absolute_url(), peer, queue.name()).await;
    peer.send_foreign(&queue, vec![foreign(Some(1), "unaccepted"), foreign(Some(2), "accepted")]);
    let mut consumer = peer.broker().consumer(&queue).await.unwrap();
    let (unaccepted, accepted) = (next(&mut consumer).await, next(&mut consumer).await);
    for received in [&unaccepted, &accepted] {
        let key = format!("source:s:{}", received.id());
        aq.queue("in").enqueue(Message::clone(received).with_dedup_key(key)).await.unwrap();
    }
    accepted.ack().await.unwrap();
    drop(unaccepted);
    consumer.close().await.unwrap();
    let checkpoint = r#"
        INSERT INTO aq_checkpoint (queue_id, name, version, state, written_at)
        SELECT q.id, 'source/' || (d.source ->> 'id'), 1, '{"runner":null,"sent":0}', 0
        FROM aq_queue q, aq_definition d WHERE q.name = 'in' AND d.category = 'source'
        RETURNING name"#;
    ask(&db.absolute_url(), checkpoint.to_owned()).await;

    peer.send_foreign(&queue, vec![foreign(Some(2), "same id"), foreign(Some(3), "new")]);
    start_runner(&aq);
    let status = source_when(&aq, |s| s.received + s.repeats + s.rejected == 3).await;
    assert_eq!((status.received, status.repeats, status.rejected), (1, 1, 1));
    let stored = texts(&mut aq.queue("in").consumer(None), 3).await;
    assert_eq!(stored, ["unaccepted", "accepted", "new"]);
    assert_eq!(texts(&mut aq.queue("s.rejects").consumer(None), 1).await, ["same id"]);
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
