//! Broken connections, hosts that fail, calls that are dropped, and brokers and runners that are killed.

use std::collections::HashSet;
use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::time::Duration;

use aq::amqp::Broker;
use aq::{ErrorKind, Message, MessageConsumer, MessageProducer, Secret, Wait};
use aq_testkit::connectors::Cable;
use futures::TryStreamExt;

use crate::harness::Db;
use crate::peer::{PASSWORD, Peer, Product};
use crate::{assert_empty, next, numbers, texts, until};

on_brokers!([Listener, Artemis, RabbitMq] shared:
    a_send_says_whether_its_message_may_have_arrived,
    a_consumer_sits_out_an_outage_and_gets_its_message_again,
    a_producer_and_a_subscription_move_to_the_next_host,
    a_silent_host_leaves_time_for_the_next,
    a_dropped_send_arrives_whole_or_not_at_all,
);
on_brokers!([Listener, Artemis, RabbitMq] own: killing_the_broker_and_the_bridge_loses_and_doubles_nothing);

async fn a_send_says_whether_its_message_may_have_arrived(peer: &Peer) {
    let queue = peer.queue();
    let producer = peer.broker().producer(&queue).await.unwrap();
    let mut consumer = peer.bypass().consumer(&queue).await.unwrap();
    producer.send("first".into()).await.unwrap();
    peer.cable.lose_answers();
    let cut = async {
        assert_eq!(texts(&mut consumer, 2).await, ["first", "in doubt"]);
        peer.cable.cut();
    };
    let (in_doubt, ()) = tokio::join!(producer.send("in doubt".into()), cut);
    assert_eq!(in_doubt.unwrap_err().kind(), ErrorKind::OutcomeUnknown);

    let pause = Duration::from_millis(300);
    assert!(tokio::time::timeout(pause, producer.send("dropped".into())).await.is_err());
    let mend = async {
        tokio::time::sleep(pause).await;
        peer.mend_cable();
    };
    tokio::join!(producer.send("patient".into()), mend).0.unwrap();
    assert_eq!(texts(&mut consumer, 1).await, ["patient"]);
    assert_empty(&mut consumer).await;
}

async fn a_consumer_sits_out_an_outage_and_gets_its_message_again(peer: &Peer) {
    let queue = peer.queue();
    let producer = peer.bypass().producer(&queue).await.unwrap();
    producer.send_all(vec!["a".into(), "b".into()]).await.unwrap();
    let mut consumer = peer.broker().consumer(&queue).await.unwrap();
    let held = next(&mut consumer).await;
    peer.cable.cut();
    assert_eq!(consumer.receive(Wait::No).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);

    let (mut both, ()) = tokio::join!(texts(&mut consumer, 2), async { peer.mend_cable() });
    both.sort();
    assert_eq!(both, ["a", "b"]);
    consumer.close().await.unwrap();
}

fn at(ports: [u16; 2]) -> Broker {
    let [a, b] = ports;
    let broker = Broker::new(&format!("amqp://app@127.0.0.1:{a},127.0.0.1:{b}")).unwrap();
    broker.password(Secret::text(PASSWORD)).timeout(crate::PATIENCE)
}

async fn a_producer_and_a_subscription_move_to_the_next_host(peer: &Peer) {
    let (topic, [a, b]) = (peer.topic(), [(); 2].map(|()| Cable::to(peer.cable.port())));
    let broker = at([a.port(), b.port()]);
    b.cut();
    let producer = broker.producer(&topic).await.unwrap();
    let mut consumer = broker.consumer(&topic).durable(topic.name(), "audit").await.unwrap();
    for (text, from, to) in [("there", &a, &b), ("and back", &b, &a)] {
        producer.send(Message::text(text)).await.unwrap();
        let held = next(&mut consumer).await;
        from.cut();
        to.lead_to(peer.cable.port());
        let again = next(&mut consumer).await;
        assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::LeaseLost);
        assert_eq!(again.body().as_text().unwrap(), text);
        again.ack().await.unwrap();
        // The producer may learn of the cut only by this send, which then cannot have arrived.
        until(async || producer.send("moved".into()).await.is_ok()).await;
        assert_eq!(texts(&mut consumer, 1).await, ["moved"]);
        assert_empty(&mut consumer).await;
    }

    a.cut();
    let error = broker.producer(&topic).await.unwrap_err();
    let names = |cable: &Cable| error.to_string().contains(&format!(":{}:", cable.port()));
    assert!(error.is_retryable() && names(&a) && names(&b), "{error}");
}

async fn a_silent_host_leaves_time_for_the_next(peer: &Peer) {
    let (queue, silent) = (peer.queue(), TcpListener::bind("127.0.0.1:0").unwrap());
    let broker = at([silent.local_addr().unwrap().port(), peer.cable.port()]);
    let broker = broker.timeout(Duration::from_secs(1));
    // On a busy machine, the short timeout may pass at the second host too.
    until(async || broker.producer(&queue).await.is_ok()).await;
}

/// Each message has many frames, and its send is dropped a little later than the one before.
async fn a_dropped_send_arrives_whole_or_not_at_all(peer: &Peer) {
    let (queue, broker) = (peer.queue(), peer.broker());
    let producer = broker.producer(&queue).await.unwrap();
    let text = |number: u32| format!("{number:4}").repeat(100_000);
    let mut accepted = Vec::new();
    for number in 0..12 {
        let sending = producer.send(Message::text(text(number)));
        let patience = Duration::from_micros(30 << number);
        if tokio::time::timeout(patience, sending).await.is_ok_and(|it| it.is_ok()) {
            accepted.push(number);
        }
    }
    producer.send("last".into()).await.unwrap();

    let (mut consumer, mut arrived) = (broker.consumer(&queue).await.unwrap(), Vec::new());
    while let [body] = &texts(&mut consumer, 1).await[..]
        && body != "last"
    {
        let number = body[..4].trim().parse().unwrap();
        assert!(*body == text(number), "message {number} is torn");
        arrived.push(number);
    }
    assert!(arrived.is_sorted_by(|a, b| a < b), "{arrived:?}");
    assert!(accepted.iter().all(|number| arrived.contains(number)), "{accepted:?} {arrived:?}");
}

/// Dropping it is a SIGKILL.
struct Runner(Child);

impl Drop for Runner {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// The messages go out to two queues of the broker, and come back in from one of them.
async fn killing_the_broker_and_the_bridge_loses_and_doubles_nothing(peer: &Peer) {
    const ROUNDS: usize = 4;
    const EACH_ROUND: usize = 400;
    let (db, round_trip, one_way) = (Db::sqlite(), peer.queue(), peer.queue());
    db.write("password", PASSWORD);
    for line in [
        // A single attempt that is counted would show as a dead letter.
        "queue create out --multi-consumer --max-retries 0".to_owned(),
        "queue create in".to_owned(),
        format!("link add far amqp://app@127.0.0.1:{} --password-file password", peer.cable.port()),
        format!("subscriber add out a --forward-to {}@far", round_trip.name()),
        format!("subscriber add out b --forward-to {}@far", one_way.name()),
        format!("source add back --from {}@far --to in", round_trip.name()),
    ] {
        db.ok(&line);
    }
    let aq = aq::connect(&format!("sqlite:{}", db.path("test.db").display())).await.unwrap();
    let arrived =
        async || usize::try_from(aq.admin().stats("in").await.unwrap().total.ready).unwrap();
    let start =
        || Runner(db.command("--lease-time 2s serve").stderr(Stdio::null()).spawn().unwrap());
    let (all, mut runner) = (numbers(ROUNDS * EACH_ROUND), start());
    for (round, texts) in all.chunks(EACH_ROUND).enumerate() {
        // One half is on its way in at the kill, and the other on its way out.
        let (early, late) = texts.split_at(EACH_ROUND / 2);
        aq.queue("out").enqueue_all(early.iter().map(Message::text)).await.unwrap();
        until(async || arrived().await > round * EACH_ROUND).await;
        aq.queue("out").enqueue_all(late.iter().map(Message::text)).await.unwrap();
        let under_way = async || aq.admin().stats("out").await.unwrap().total;
        until(async || under_way().await.ready < late.len() as u64 * 2).await;
        if round % 2 == 0 {
            drop(runner);
            runner = start();
        } else {
            peer.kill_and_restart();
        }
    }
    until(async || arrived().await >= all.len()).await;
    until(async || aq.admin().propagations().await.unwrap().iter().all(|to| to.pending == 0)).await;

    let mut consumer = peer.broker().consumer(&one_way).prefetch(500).await.unwrap();
    if peer.product() == Product::RabbitMq {
        // RabbitMQ drops no repeats, so only the way back, through the source, is free of them.
        let mut missing = HashSet::<_>::from_iter(&all);
        while !missing.is_empty() {
            missing.remove(&texts(&mut consumer, 1).await[0]);
        }
    } else {
        assert_eq!(texts(&mut consumer, all.len()).await, all);
        assert_empty(&mut consumer).await;
    }
    let mut back = Vec::new();
    let mut browser = aq.queue("in").browse();
    while let Some(message) = browser.try_next().await.unwrap() {
        back.push(message.body().as_text().unwrap().to_owned());
    }
    back.sort_by_key(|text| text.parse::<usize>().unwrap());
    assert_eq!(back, all);
    assert_eq!(db.counts("back.rejects"), [0; 5]);
}
