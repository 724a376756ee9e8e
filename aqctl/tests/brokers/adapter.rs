//! Producers and consumers while all is well.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aq::amqp::Broker;
use aq::jms::{ConnectionFactory, Queue, SessionMode, TextMessage};
use aq::{
    Body, ErrorKind, HandlerError, Message, MessageConsumer, MessageProducer, Secret, Value, Wait,
};
use futures::FutureExt;
use futures::future::try_join_all;

use crate::peer::{PASSWORD, Peer, Product};
use crate::{assert_empty, next, numbers, texts};

on_brokers!([Listener, Artemis, RabbitMq] shared:
    every_kind_of_message_comes_back_unchanged,
    sends_made_together_keep_their_order,
    a_message_that_is_not_acknowledged_comes_again,
    closing_hands_back_what_was_prefetched_at_no_cost,
    a_dropped_receive_loses_nothing,
    a_worker_rejects_retries_and_snoozes,
    a_kept_message_holds_its_group_and_goes_back_at_the_close,
    a_durable_subscription_keeps_what_a_plain_one_misses,
    a_refusal_names_its_cause_and_no_password,
);
on_brokers!([Listener, Artemis] shared: the_broker_applies_selectors_delays_and_keys);
on_brokers!([Artemis] shared: a_repeated_key_in_a_transaction_is_a_sure_rollback);
on_brokers!([RabbitMq] shared: one_connection_sends_to_more_queues_than_it_may_have_sessions);
on_brokers!([Listener, Artemis] with_tls: tls_trusts_only_the_right_certificate);

async fn every_kind_of_message_comes_back_unchanged(peer: &Peer) {
    let values: Vec<Value> = vec![
        Value::Null,
        true.into(),
        (-1_i8).into(),
        2_i16.into(),
        3.into(),
        i64::MIN.into(),
        0.1_f32.into(),
        0.2.into(),
        'é'.into(),
        "zwölf".into(),
        vec![0_u8, 255].into(),
    ];
    let named = || values.iter().enumerate().map(|(at, value)| (format!("v{at}"), value.clone()));
    let large: Vec<u8> = (0..=250).cycle().take(3 << 20).collect();
    let (queue, broker) = (peer.queue(), peer.broker());
    let producer = broker.producer(&queue).await.unwrap();
    let mut consumer = broker.consumer(&queue).await.unwrap();
    for body in [
        Body::empty(),
        Body::text("grüß"),
        Body::bytes(large),
        Body::json(&[1, 2]).unwrap(),
        Body::xml("<a/>").unwrap(),
        Body::object("Order", &[1]).unwrap(),
        Body::map(named()),
        Body::stream(values.clone()),
    ] {
        let mut sent = Message::new(body).with_priority(-3).with_correlation("c").with_sender("s");
        sent = sent.with_message_type("t").with_reply_to("replies").with_group_key("g");
        sent.properties_mut().extend(named());
        let id = producer.send(sent.clone()).await.unwrap();
        let received = next(&mut consumer).await;
        for stamp in ["jms.message_id", "jms.timestamp"] {
            sent = sent.with_annotation(stamp, received.annotations()[stamp].clone());
        }
        if peer.product() == Product::RabbitMq {
            // RabbitMQ adds annotations of its own, and an empty body travels as a null value.
            for (name, value) in received.annotations().iter().filter(|a| a.0.starts_with("amqp."))
            {
                sent = sent.with_annotation(name, value.clone());
            }
        }
        assert_eq!((received.id(), &**received), (id, &sent));
        received.ack().await.unwrap();
    }
    assert_empty(&mut consumer).await;
}

/// More than the first credit and the session's window.
async fn sends_made_together_keep_their_order(peer: &Peer) {
    let (queue, broker, all) = (peer.queue(), peer.broker(), numbers(1200));
    let producer = broker.producer(&queue).await.unwrap();
    try_join_all(all.iter().map(|text| producer.send(Message::text(text)))).await.unwrap();
    let mut consumer = broker.consumer(&queue).prefetch(100).await.unwrap();
    assert_eq!(texts(&mut consumer, all.len()).await, all);
    assert_empty(&mut consumer).await;
}

async fn a_message_that_is_not_acknowledged_comes_again(peer: &Peer) {
    let (queue, broker) = (peer.queue(), peer.broker());
    broker.producer(&queue).await.unwrap().send("a".into()).await.unwrap();
    let mut consumer = broker.consumer(&queue).await.unwrap();
    next(&mut consumer).await.nack("not now").await.unwrap();
    assert_eq!(next(&mut consumer).await.attempts(), 1);

    let third = next(&mut consumer).await;
    assert_eq!(third.attempts(), 2);
    drop(consumer);
    third.ack().await.unwrap();
    let mut consumer = broker.consumer(&queue).await.unwrap();
    assert!(consumer.receive(Duration::from_millis(200).into()).await.unwrap().is_none());
}

async fn closing_hands_back_what_was_prefetched_at_no_cost(peer: &Peer) {
    let (queue, broker, all) = (peer.queue(), peer.broker(), numbers(30));
    let messages = all.iter().map(Message::text).collect();
    broker.producer(&queue).await.unwrap().send_all(messages).await.unwrap();
    let mut greedy = broker.consumer(&queue).prefetch(20).await.unwrap();
    assert_eq!(texts(&mut greedy, 1).await, ["0"]);
    greedy.close().await.unwrap();

    let mut consumer = broker.consumer(&queue).await.unwrap();
    for text in &all[1..] {
        let message = next(&mut consumer).await;
        assert_eq!((message.body().as_text().unwrap(), message.attempts()), (&**text, 0));
        message.ack().await.unwrap();
    }
}

async fn a_worker_rejects_retries_and_snoozes(peer: &Peer) {
    const DELAY: Duration = Duration::from_millis(300);
    let (queue, broker) = (peer.queue(), peer.broker());
    let all = ["reject", "later", "snooze", "fine"].map(Message::text);
    broker.producer(&queue).await.unwrap().send_all(all.into()).await.unwrap();
    let calls = Arc::new(Mutex::new(Vec::<(String, u32, Instant)>::new()));
    let log = calls.clone();
    let worker = broker.consumer(&queue).await.unwrap().into_worker().concurrency(2).stop_after(6);
    let work = worker.process_without_tx(async move |job: aq::Received<String>| {
        let mut log = log.lock().unwrap();
        let is_first = log.iter().all(|(text, ..)| text != job.body());
        log.push((job.body().clone(), job.attempts(), Instant::now()));
        match job.body().as_str() {
            "reject" => Err(HandlerError::reject("never")),
            "later" if is_first => Err(HandlerError::retry_after(DELAY, "not now")),
            "snooze" if is_first => Err(HandlerError::snooze(DELAY)),
            _ => Ok(()),
        }
    });
    work.await.unwrap();
    assert_empty(&mut broker.consumer(&queue).await.unwrap()).await;

    let calls = calls.lock().unwrap();
    for (text, attempts) in [("later", 1), ("snooze", 0)] {
        let [first, second] = Vec::from_iter(calls.iter().filter(|call| call.0 == text))[..] else {
            panic!("{text} did not come twice: {calls:?}")
        };
        assert!(second.2 - first.2 >= DELAY, "{text} came too soon");
        // RabbitMQ up to 4.2 counts a release too.
        assert!(second.1 == attempts || peer.product() == Product::RabbitMq, "{calls:?}");
    }
}

async fn a_kept_message_holds_its_group_and_goes_back_at_the_close(peer: &Peer) {
    let (queue, broker) = (peer.queue(), peer.broker());
    let group = ["a", "b"].map(|text| Message::text(text).with_group_key("g"));
    broker.producer(&queue).await.unwrap().send_all(group.into()).await.unwrap();
    let mut consumer = broker.consumer(&queue).await.unwrap();
    next(&mut consumer).await.snooze(Duration::from_millis(200)).await.unwrap();
    let again = next(&mut consumer).await;
    assert_eq!((again.body().as_text().unwrap(), again.queue()), ("a", queue.name()));

    again.snooze(Duration::from_secs(3600)).await.unwrap();
    assert_empty(&mut consumer).await;
    consumer.close().await.unwrap();
    let mut consumer = broker.consumer(&queue).await.unwrap();
    assert_eq!(texts(&mut consumer, 2).await, ["a", "b"]);
}

async fn a_dropped_receive_loses_nothing(peer: &Peer) {
    let (queue, broker) = (peer.queue(), peer.broker());
    let producer = broker.producer(&queue).await.unwrap();
    let mut consumer = broker.consumer(&queue).await.unwrap();
    for (text, wait) in numbers(20).into_iter().zip([Wait::No, Wait::Forever].iter().cycle()) {
        assert!(consumer.receive(*wait).now_or_never().is_none_or(|none| none.unwrap().is_none()));
        producer.send(Message::text(&text)).await.unwrap();
        let message = loop {
            match consumer.receive(*wait).now_or_never() {
                Some(Ok(Some(message))) => break message,
                other => assert!(other.is_none_or(|none| none.is_ok())),
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        };
        assert_eq!((message.body().as_text().unwrap(), message.attempts()), (&*text, 0));
        message.ack().await.unwrap();
    }
}

async fn the_broker_applies_selectors_delays_and_keys(peer: &Peer) {
    let (queue, broker, delay) = (peer.queue(), peer.broker(), Duration::from_millis(500));
    let (producer, start) = (broker.producer(&queue).await.unwrap(), Instant::now());
    let big = |text| Message::text(text).with_property("total", 200);
    let once = big("once").with_dedup_key("k");
    let messages = vec!["small".into(), once.clone(), once, big("late").with_delay(delay)];
    producer.send_all(messages).await.unwrap();

    let mut choosy = broker.consumer(&queue).selector("total > 100").await.unwrap();
    let mut both = texts(&mut choosy, 2).await;
    both.sort();
    assert_eq!(both, ["late", "once"]);
    assert!(start.elapsed() > delay * 9 / 10);
    assert_empty(&mut choosy).await;
    assert_eq!(texts(&mut broker.consumer(&queue).await.unwrap(), 1).await, ["small"]);
    let error = broker.consumer(&queue).selector("total >").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
}

async fn a_durable_subscription_keeps_what_a_plain_one_misses(peer: &Peer) {
    let (topic, broker) = (peer.topic(), peer.broker());
    let producer = broker.producer(&topic).await.unwrap();
    let durable = async || broker.consumer(&topic).durable(topic.name(), "audit").await.unwrap();
    durable().await.close().await.unwrap();
    producer.send("early".into()).await.unwrap();
    let (mut plain, mut kept) = (broker.consumer(&topic).await.unwrap(), durable().await);
    producer.send("late".into()).await.unwrap();
    assert_eq!(texts(&mut plain, 1).await, ["late"]);
    assert_eq!(texts(&mut kept, 2).await, ["early", "late"]);

    kept.close().await.unwrap();
    producer.send("unwanted".into()).await.unwrap();
    broker.unsubscribe(topic.name(), "audit").await.unwrap();
    let again = broker.unsubscribe(topic.name(), "audit").await.unwrap_err();
    assert_eq!(again.kind(), ErrorKind::NotFound, "{again}");
    assert_empty(&mut durable().await).await;
}

async fn a_refusal_names_its_cause_and_no_password(peer: &Peer) {
    let queue = peer.queue();
    let nobody = Broker::new(&format!("amqp://127.0.0.1:{}", peer.cable.port())).unwrap();
    for (broker, queue, kind) in [
        (
            peer.broker().password(Secret::text("s3cret, wrong")),
            &queue,
            ErrorKind::PermissionDenied,
        ),
        (nobody, &queue, ErrorKind::PermissionDenied),
        (peer.broker(), &Queue::new("missing"), ErrorKind::NotFound),
    ] {
        let sending = broker.producer(queue).await.unwrap_err();
        for error in [sending, broker.consumer(queue).await.unwrap_err()] {
            assert_eq!(error.kind(), kind, "{error}");
            let shown = format!("{error:?} {:?}", broker.consumer(queue));
            assert!(shown.contains("broker 127.0.0.1") && !shown.contains("s3cret"), "{shown}");
        }
    }
    let producer = peer.broker().producer(&queue).await.unwrap();
    let error = producer.send(Message::empty().with_recipient("a")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

async fn a_repeated_key_in_a_transaction_is_a_sure_rollback(peer: &Peer) {
    let (queue, factory) = (peer.queue(), ConnectionFactory::connect(&peer.url()).await.unwrap());
    let context = factory.create_context_with(SessionMode::Transacted).await.unwrap();
    let commit = async |text: &str, key: &str| {
        context.create_producer().send(&queue, TextMessage::new(text).with_dedup_key(key)).await?;
        context.commit().await
    };
    commit("a", "1").await.unwrap();
    let error = commit("again", "1").await.unwrap_err();
    assert_eq!(error.kind(), aq::jms::ErrorKind::TransactionRolledBack, "{error}");
    assert!(error.to_string().contains("deduplication key"), "{error}");
    commit("b", "2").await.unwrap();
    assert_eq!(texts(&mut peer.broker().consumer(&queue).await.unwrap(), 2).await, ["a", "b"]);
}

async fn one_connection_sends_to_more_queues_than_it_may_have_sessions(peer: &Peer) {
    let queues: Vec<Queue> = (0..80).map(|_| peer.rabbitmq_queue("classic")).collect();
    let factory = ConnectionFactory::connect(&peer.url()).await.unwrap();
    let context = factory.create_context().await.unwrap();
    let producer = context.create_producer();
    for text in ["a", "b"] {
        for queue in &queues {
            producer.send(queue, text).await.unwrap();
        }
    }
    let mut consumer = peer.broker().consumer(&queues[0]).await.unwrap();
    assert_eq!(texts(&mut consumer, 2).await, ["a", "b"]);
}

async fn tls_trusts_only_the_right_certificate(peer: &Peer) {
    let (queue, ca) = (peer.queue(), format!("?ca={}", peer.certificate().display()));
    let stranger = peer.certificate().with_file_name("stranger.pem");
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(&stranger, made.cert.pem()).unwrap();
    let at = |host: &str, query: &str| {
        let url = format!("amqps://app@{host}:{}{query}", peer.cable.port());
        Broker::new(&url).unwrap().password(Secret::text(PASSWORD)).timeout(crate::PATIENCE)
    };

    let (broker, text) = (at("localhost", &ca), "long ".repeat(100_000));
    broker.producer(&queue).await.unwrap().send(Message::text(&text)).await.unwrap();
    assert!(texts(&mut broker.consumer(&queue).await.unwrap(), 1).await == [text]);
    for distrustful in [
        at("localhost", ""),
        at("localhost", &format!("?ca={}", stranger.display())),
        at("127.0.0.1", &ca),
    ] {
        let error = distrustful.producer(&queue).await.unwrap_err();
        assert!(error.to_string().contains("certificate") && !error.is_retryable(), "{error}");
    }
}

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    for (url, fault) in [
        ("http://app:s3cret@host", "must start with"),
        ("amqp://app:12/s3cret@host", "has a stray"),
        ("amqp://app:s3cret/@host", "not valid"),
        ("amqp://app:1?s3cret@host", "unknown parameter"),
        ("amqp://host?ca=s3cret", "only amqps"),
        ("amqp://app:s3cret@a,b:port", "not valid"),
        ("amqp:", "no host"),
    ] {
        let error = Broker::new(url).unwrap_err().to_string();
        assert!(error.contains(fault) && !error.contains("s3cret"), "{error}");
    }
}
