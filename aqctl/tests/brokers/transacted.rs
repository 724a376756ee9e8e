//! A transacted JMS flow, whose broker is killed again and again.
//!
//! One session sends numbers to a queue, and repeats a transaction that has failed. Another moves
//! them to a second queue. A number may arrive there once more for each commit of its send that was
//! reported as unknown.

use aq::jms::{ConnectionFactory, Context, ErrorKind, Queue, SessionMode};
use tokio::sync::watch;

use crate::peer::Peer;
use crate::waiting::is_long;

on_brokers!([Artemis] own: killing_the_broker_loses_nothing_and_doubles_only_what_was_unknown);

const BATCH: usize = 50;
/// Follows the numbers, once the kills are over.
const END: &str = "end";

async fn killing_the_broker_loses_nothing_and_doubles_only_what_was_unknown(peer: &Peer) {
    let (count, kills) = if is_long() { (100_000, 9) } else { (5_000, 2) };
    let (first, second) = (peer.queue(), peer.queue());
    let factory = ConnectionFactory::connect(&peer.url()).await.unwrap();
    let session = async || factory.create_context_with(SessionMode::Transacted).await.unwrap();
    let (progress, mut sent) = watch::channel(0);
    let sending = tokio::spawn(send(session().await, first.clone(), count, progress));
    let moving = tokio::spawn(pass_on(session().await, first.clone(), second.clone()));
    for kill in 1..=kills {
        sent.wait_for(|sent| *sent >= kill * count / (kills + 1)).await.unwrap();
        tokio::task::block_in_place(|| peer.kill_and_restart());
    }
    let (unknown, context) = (sending.await.unwrap(), factory.create_context().await.unwrap());
    context.create_producer().send(&first, END).await.unwrap();
    moving.await.unwrap();

    let mut consumer = context.create_consumer(&second).prefetch(500).await.unwrap();
    let mut arrivals = vec![0_usize; count];
    while let Ok(number) =
        consumer.receive_body::<String>().await.unwrap().unwrap().parse::<usize>()
    {
        arrivals[number] += 1;
    }
    let doubled = arrivals.iter().filter(|times| **times > 1).count();
    println!("{} sends were unknown, and {doubled} were doubled", unknown.iter().sum::<usize>());
    for (number, (times, unknown)) in arrivals.into_iter().zip(unknown).enumerate() {
        assert!(
            (1..=1 + unknown).contains(&times),
            "{number} came {times} times, {unknown} unknown"
        );
    }
}

/// Gives for each number how many of its commits were reported as unknown.
async fn send(
    context: Context,
    to: Queue,
    count: usize,
    progress: watch::Sender<usize>,
) -> Vec<usize> {
    let (producer, mut unknown, mut next) = (context.create_producer(), vec![0; count], 0);
    while next < count {
        let batch = next..count.min(next + BATCH);
        for number in batch.clone() {
            producer.send(&to, number.to_string()).await.unwrap();
        }
        match commit(&context).await {
            Some(true) => next = batch.end,
            Some(false) => {}
            None => unknown[batch].iter_mut().for_each(|times| *times += 1),
        }
        progress.send_replace(next);
    }
    unknown
}

async fn pass_on(context: Context, from: Queue, to: Queue) {
    let mut consumer = context.create_consumer(&from).prefetch(2 * BATCH).await.unwrap();
    let producer = context.create_producer();
    loop {
        let mut is_last = false;
        for _ in 0..BATCH {
            let text = consumer.receive_body::<String>().await.unwrap().unwrap();
            is_last = text == END;
            producer.send(&to, text).await.unwrap();
            if is_last {
                break;
            }
        }
        if commit(&context).await == Some(true) && is_last {
            return;
        }
    }
}

/// Whether the commit took effect, if that is known.
async fn commit(context: &Context) -> Option<bool> {
    let Err(error) = context.commit().await else { return Some(true) };
    match error.kind() {
        ErrorKind::TransactionRolledBack => Some(false),
        ErrorKind::OutcomeUnknown => None,
        _ => panic!("{error}"),
    }
}
