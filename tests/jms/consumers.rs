//! Receiving and browsing.

use std::task::Poll;

use crate::support::*;

async fn each_message_goes_to_one_of_many_consumers_in_other_tasks(db: &Db) -> Verdict {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let (mut contexts, mut tasks) = (Vec::new(), Vec::new());
    for mode in [AutoAcknowledge, AutoAcknowledge, DupsOkAcknowledge] {
        let context = db.elsewhere().await.create_context_with(mode).await?;
        let (consumer, sender) = (context.create_consumer(jobs()).await?, sender.clone());
        let pass_on = move |message| {
            sender.send(message).unwrap();
            std::future::ready(())
        };
        tasks.push(tokio::spawn(consumer.for_each(pass_on)));
        contexts.push(context);
    }
    let producer = db.context(AutoAcknowledge).await?.create_producer();
    for number in 0..50 {
        let producer = producer.clone();
        tokio::spawn(async move { producer.send(jobs(), format!("{number:02}")).await });
    }
    let mut seen = Vec::new();
    while seen.len() < 50 {
        seen.push(label(&received.recv().await.unwrap()?));
    }
    for (context, task) in contexts.iter().zip(tasks) {
        context.close().await?;
        task.await?;
    }
    seen.sort();
    assert_eq!(seen, Vec::from_iter((0..50).map(|number| format!("{number:02}#1"))));
    assert_eq!(db.counts("jobs").await?, (0, 0, 50));
    Ok(())
}

async fn a_receive_waits_as_long_as_it_is_told(db: &Db) -> Verdict {
    let context = db.elsewhere().await.create_context().await?;
    let mut consumer = context.create_consumer(jobs()).await?;
    assert!(consumer.receive_no_wait().await?.is_none());
    assert!(consumer.receive_timeout(MOMENT).await?.is_none());
    assert!(is_pending(consumer.receive()).await);
    let (got, sent) =
        tokio::join!(consumer.receive_timeout(Duration::MAX), db.send(jobs(), &["a"]));
    assert_eq!(label(&sent.and(got)?.unwrap()), "a#1");
    Ok(())
}

async fn a_receive_dropped_at_any_await_loses_nothing_and_keeps_the_order(db: &Db) -> Verdict {
    for mode in MODES {
        db.send(jobs(), &["0", "1", "2", "3", "4", "5"]).await?;
        let context = db.context(mode).await?;
        let mut consumer = context.create_consumer(jobs()).await?;
        let mut seen = Vec::new();
        while seen.len() < 6 {
            if let Poll::Ready(message) = futures::poll!(Box::pin(consumer.receive())) {
                seen.push(label(&message?.unwrap()));
            }
            tokio::task::yield_now().await;
        }
        assert_eq!(seen, ["0#1", "1#1", "2#1", "3#1", "4#1", "5#1"]);
        if mode == Transacted { context.commit().await } else { context.acknowledge().await }?;
    }
    assert_eq!(db.counts("jobs").await?, (0, 0, 24));
    Ok(())
}

async fn what_a_consumer_claimed_but_never_delivered_returns_uncounted(db: &Db) -> Verdict {
    db.send(jobs(), &["a", "b", "c"]).await?;
    let context = db.context(AutoAcknowledge).await?;
    let mut consumer = context.create_consumer(jobs()).prefetch(5).await?;
    next(&mut consumer).await?;
    drop(consumer);
    assert_eq!(drain(&mut context.create_consumer(jobs()).await?).await?, ["b#1", "c#1"]);
    Ok(())
}

async fn a_browser_lists_what_is_ready_and_consumes_nothing(db: &Db) -> Verdict {
    db.send(jobs(), &["held", "a"]).await?;
    let holder = db.context(ClientAcknowledge).await?;
    next(&mut holder.create_consumer(jobs()).await?).await?;
    holder.create_producer().with_priority(9).send(jobs(), "urgent").await?;

    let session = db.factory().create_connection().await?.create_session(AutoAcknowledge).await?;
    assert_eq!(browsed(session.create_browser(&jobs()).await?).await?, ["urgent#1", "a#1"]);
    let ordinary = session.create_browser(&jobs()).selector("JMSPriority = 4").await?;
    assert_eq!(browsed(ordinary).await?, ["a#1"]);
    assert_eq!(db.drain(jobs()).await?, ["urgent#1", "a#1"]);
    Ok(())
}

on_every_store!(
    each_message_goes_to_one_of_many_consumers_in_other_tasks,
    a_receive_waits_as_long_as_it_is_told,
    a_receive_dropped_at_any_await_loses_nothing_and_keeps_the_order,
    what_a_consumer_claimed_but_never_delivered_returns_uncounted,
    a_browser_lists_what_is_ready_and_consumes_nothing,
);
