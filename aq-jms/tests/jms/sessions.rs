use std::pin::pin;
use std::time::Duration;

use aq_core::{MessageConsumer, MessageProducer, Wait};
use aq_jms::SessionMode::{AutoAcknowledge, ClientAcknowledge, Transacted};
use aq_jms::{ConnectionFactory, ErrorKind};
use futures::{StreamExt, poll};

use crate::{MODES, counts, drain, jobs, kind, open};

#[tokio::test]
async fn a_connection_delivers_only_while_it_is_started() {
    let (aq, _) = open(AutoAcknowledge).await;
    let connection = ConnectionFactory::new(aq).create_connection().await.unwrap();
    let session = connection.create_session(AutoAcknowledge).await.unwrap();
    let producer = session.create_producer(jobs()).await.unwrap();
    let mut consumer = session.create_consumer(&jobs()).await.unwrap();
    producer.send("one").await.unwrap();
    assert!(consumer.receive_timeout(Duration::from_millis(20)).await.unwrap().is_none());

    let (got, started) = tokio::join!(consumer.receive(), connection.start());
    started.unwrap();
    assert_eq!(got.unwrap().unwrap().text().unwrap(), "one");

    let stop_then_send = async {
        connection.stop().await.unwrap();
        producer.send("two").await.unwrap();
    };
    let (got, ()) =
        tokio::join!(consumer.receive_timeout(Duration::from_millis(50)), stop_then_send);
    assert!(got.unwrap().is_none());
    connection.start().await.unwrap();
    assert_eq!(drain(&mut consumer).await, ["two#1"]);
}

#[tokio::test]
async fn closing_consumes_only_what_was_acknowledged_automatically() {
    for mode in MODES {
        let (aq, context) = open(mode).await;
        aq.queue("jobs").enqueue_all(["a", "b"]).await.unwrap();
        let mut consumer = context.create_consumer(&jobs()).await.unwrap();
        assert_eq!(drain(&mut consumer).await, ["a#1", "b#1"]);
        context.close().await.unwrap();
        let is_explicit = matches!(mode, ClientAcknowledge | Transacted);
        assert_eq!(counts(&aq, "jobs").await, if is_explicit { (2, 0, 0) } else { (0, 0, 2) });
    }
}

#[tokio::test]
async fn closing_ends_pending_receives_and_refuses_later_calls() {
    let (aq, context) = open(ClientAcknowledge).await;
    let mut consumer = context.create_consumer(&jobs()).await.unwrap();
    let mut stream = context.create_consumer(&jobs()).await.unwrap();
    let (got, next, closed) = tokio::join!(consumer.receive(), stream.next(), context.close());
    closed.unwrap();
    assert!(got.unwrap().is_none() && next.is_none());

    assert_eq!(kind(consumer.receive().await), ErrorKind::IllegalState);
    assert_eq!(kind(context.create_producer().send(jobs(), "").await), ErrorKind::IllegalState);
    assert_eq!(kind(context.acknowledge().await), ErrorKind::IllegalState);
    assert_eq!(kind(context.start().await), ErrorKind::IllegalState);
    context.close().await.unwrap();
    assert_eq!(counts(&aq, "jobs").await, (0, 0, 0));
}

#[tokio::test]
async fn one_acknowledgement_covers_the_session_and_recovery_repeats_the_rest_in_order() {
    let (aq, context) = open(ClientAcknowledge).await;
    aq.queue("jobs").enqueue_all(["a", "b", "c", "d"]).await.unwrap();
    let mut closed_early = context.create_consumer(&jobs()).await.unwrap();
    let mut consumer = context.create_consumer(&jobs()).await.unwrap();
    let first = consumer.receive().await.unwrap().unwrap();
    closed_early.receive().await.unwrap().unwrap();
    closed_early.close().await.unwrap();
    first.acknowledge().await.unwrap();
    assert_eq!(counts(&aq, "jobs").await, (2, 0, 2));

    for round in 1..=3 {
        assert_eq!(drain(&mut consumer).await, [format!("c#{round}"), format!("d#{round}")]);
        context.recover().await.unwrap();
    }
}

#[tokio::test]
async fn a_message_claimed_by_a_cancelled_receive_does_not_overtake_recovered_ones() {
    let (aq, context) = open(ClientAcknowledge).await;
    aq.queue("jobs").enqueue_all(["a", "b"]).await.unwrap();
    let mut consumer = context.create_consumer(&jobs()).await.unwrap();
    consumer.receive().await.unwrap().unwrap();
    assert!(poll!(pin!(consumer.receive())).is_pending());
    context.recover().await.unwrap();
    assert_eq!(drain(&mut consumer).await, ["a#2", "b#1"]);
}

#[tokio::test]
async fn a_receive_cancelled_at_any_await_loses_nothing() {
    for mode in MODES {
        let mut cancelled = 0;
        for polls in 1..10 {
            let (aq, context) = open(mode).await;
            aq.queue("jobs").enqueue_all(["a", "b"]).await.unwrap();
            let mut consumer = context.create_consumer(&jobs()).await.unwrap();
            consumer.receive().await.unwrap().unwrap();
            let mut receive = Box::pin(consumer.receive());
            let mut has_finished = false;
            for _ in 0..polls {
                has_finished = has_finished || poll!(&mut receive).is_ready();
                tokio::task::yield_now().await;
            }
            drop(receive);
            if !has_finished {
                cancelled += 1;
                context.close().await.unwrap();
                let waiting = aq.queue("jobs").dequeue().condition("tab.user_data = 'b'");
                let back = waiting.wait(Duration::from_secs(10)).await.unwrap().unwrap();
                assert_eq!(back.attempts(), 0, "{mode:?} after {polls} polls");
            }
        }
        assert!((1..9).contains(&cancelled), "{mode:?} was cancelled {cancelled} times");
    }
}

#[tokio::test]
async fn a_consumer_is_a_stream_that_can_move_to_a_task() {
    let (_aq, context) = open(AutoAcknowledge).await;
    let consumer = context.create_consumer(&jobs()).await.unwrap();
    let texts = consumer.map(|message| message.unwrap().text().unwrap().to_owned());
    let reader = tokio::spawn(texts.take(2).collect::<Vec<_>>());
    let writer = tokio::spawn(async move {
        context.create_producer().send(&jobs(), "a").await?;
        context.create_producer().send(&jobs(), "b").await
    });
    writer.await.unwrap().unwrap();
    assert_eq!(reader.await.unwrap(), ["a", "b"]);
}

#[tokio::test]
async fn code_written_against_the_traits_runs_in_every_mode() {
    for mode in MODES {
        let (aq, _) = open(mode).await;
        let connection = ConnectionFactory::new(aq.clone()).create_connection().await.unwrap();
        let session = connection.create_session(mode).await.unwrap();
        let commit = async || {
            if mode == Transacted {
                session.commit().await.unwrap();
            }
        };
        let producer: &dyn MessageProducer = &session.create_producer(jobs()).await.unwrap();
        let consumer: &mut dyn MessageConsumer =
            &mut session.create_consumer(&jobs()).await.unwrap();
        connection.start().await.unwrap();

        producer.send(aq_core::Message::text("job").with_priority(77)).await.unwrap();
        commit().await;
        consumer.receive(Wait::No).await.unwrap().unwrap().nack("not yet").await.unwrap();
        let again = consumer.receive(Wait::No).await.unwrap().unwrap();
        assert_eq!((again.priority(), again.last_error()), (77, Some("not yet")));
        again.ack().await.unwrap();
        assert_eq!(counts(&aq, "jobs").await.1, u64::from(mode == Transacted));
        commit().await;
        assert_eq!(counts(&aq, "jobs").await, (0, 0, 1));
    }
}
