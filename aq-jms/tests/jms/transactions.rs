use std::time::Duration;

use aq_core::{Aq, BodyKind, MemoryStore, QueueSpec};
use aq_jms::SessionMode::{AutoAcknowledge, Transacted};
use aq_jms::{ConnectionFactory, ErrorKind, Queue};

use crate::{counts, drain, jobs, kind, open};

#[tokio::test]
async fn a_commit_publishes_and_consumes_and_a_rollback_does_neither() {
    let (aq, context) = open(Transacted).await;
    aq.queue("jobs").enqueue("in").await.unwrap();
    let mut consumer = context.create_consumer(&jobs()).await.unwrap();

    context.create_producer().send(jobs(), "discarded").await.unwrap();
    assert_eq!(drain(&mut consumer).await, ["in#1"]);
    context.rollback().await.unwrap();

    let sent = context.create_producer().send(jobs(), "out").await.unwrap();
    assert_eq!(drain(&mut consumer).await, ["in#2"]);
    context.commit().await.unwrap();
    assert_eq!(counts(&aq, "jobs").await, (1, 0, 1));
    assert_eq!(consumer.receive().await.unwrap().unwrap().message_id(), sent.message_id());
}

#[tokio::test]
async fn a_commit_that_fails_halfway_rolls_everything_back() {
    let (aq, context) = open(Transacted).await;
    aq.admin().create_queue(QueueSpec::new("typed").payload(BodyKind::Json)).await.unwrap();
    aq.queue("jobs").enqueue("in").await.unwrap();
    let mut consumer = context.create_consumer(&jobs()).await.unwrap();
    assert_eq!(drain(&mut consumer).await, ["in#1"]);
    context.create_producer().send(jobs(), "accepted").await.unwrap();
    context.create_producer().send(Queue::new("typed"), "refused").await.unwrap();

    let error = context.commit().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TransactionRolledBack);
    assert!(error.to_string().contains("takes json bodies"), "{error}");
    assert_eq!(drain(&mut consumer).await, ["in#2"]);
}

#[tokio::test]
async fn a_session_stands_or_falls_with_the_transaction_that_it_commits_in() {
    let aq = Aq::new(MemoryStore::new()).await.unwrap();
    aq.admin().create_queue("jobs").await.unwrap();
    aq.queue("jobs").enqueue("in").await.unwrap();
    let context = ConnectionFactory::new(aq.clone()).create_context_with(Transacted).await.unwrap();
    let mut consumer = context.create_consumer(&jobs()).await.unwrap();

    for (expected, commits) in [("in#1", false), ("in#2", true)] {
        assert_eq!(drain(&mut consumer).await, [expected]);
        context.create_producer().send(jobs(), "out").await.unwrap();
        let mut tx = aq.begin().await.unwrap();
        context.commit_in(&mut tx).await.unwrap();
        if commits { tx.commit().await } else { tx.rollback().await }.unwrap();
    }
    assert_eq!(drain(&mut consumer).await, ["out#1"]);
}

#[tokio::test(start_paused = true)]
async fn delay_and_life_run_from_the_send_not_from_the_commit() {
    let (aq, context) = open(Transacted).await;
    let minutes = Duration::from_mins;
    let producer = context.create_producer().with_delivery_delay(minutes(1));
    producer.with_time_to_live(minutes(10)).send(jobs(), "").await.unwrap();
    tokio::time::advance(minutes(3)).await;
    context.commit().await.unwrap();

    let stored = aq.queue("jobs").dequeue().await.unwrap().unwrap();
    assert_eq!((stored.delay(), stored.expiration()), (Duration::ZERO, Some(minutes(7))));
}

#[tokio::test]
async fn calls_that_do_not_suit_the_mode_are_refused() {
    let (_aq, automatic) = open(AutoAcknowledge).await;
    assert_eq!(kind(automatic.commit().await), ErrorKind::IllegalState);
    assert_eq!(kind(automatic.rollback().await), ErrorKind::IllegalState);
    let (_aq, transacted) = open(Transacted).await;
    assert_eq!(kind(transacted.recover().await), ErrorKind::IllegalState);
}
