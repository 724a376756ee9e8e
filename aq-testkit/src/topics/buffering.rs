//! Buffered messages.

use aq_core::DeliveryModes;

use crate::support::*;

pub(super) async fn a_consumer_gets_both_kinds_unless_it_chooses(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let elsewhere = db.client().await?.queue("jobs");
    jobs.enqueue_all([buffered("b1"), "p1".into(), buffered("b2"), "p2".into()]).await?;
    let both = elsewhere.dequeue().batch(9).await?;
    assert_eq!(both.len(), 4);
    assert!(both.iter().all(|taken| taken.is_buffered() == taken.label().starts_with('b')));
    both.release().await?;

    assert_eq!(elsewhere.browse().modes(DeliveryModes::Buffered).labels().await?, ["b1", "b2"]);
    assert_eq!(elsewhere.drain_by(|d| d.modes(DeliveryModes::Persistent)).await?, ["p1", "p2"]);
    jobs.enqueue("p3").await?;
    assert_eq!(elsewhere.drain_by(|d| d.modes(DeliveryModes::Buffered)).await?, ["b1", "b2"]);
    Ok(())
}

pub(super) async fn a_subscriber_gets_both_kinds_unless_it_chooses(db: &Db) -> Verdict {
    let news = db.news(&["both"]).await?;
    let choosy = [("persistent", DeliveryModes::Persistent), ("buffered", DeliveryModes::Buffered)];
    for (name, modes) in choosy {
        db.admin().add_subscriber("news", Subscriber::new(name).modes(modes)).await?;
    }
    news.enqueue_all([buffered("buffered"), "persistent".into()]).await?;
    assert_eq!(db.census_of("news", "both").await?, "2 ready");
    for (name, _) in choosy {
        assert_eq!(news.drain_as(name).await?, [name]);
    }
    Ok(())
}

pub(super) async fn a_buffered_message_has_no_transaction_and_no_delay(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    fails(jobs.enqueue(buffered("a").with_delay(HOUR)).await, InvalidInput).ora(25297);
    let mut tx = db.begin().await?;
    fails(jobs.enqueue(buffered("a")).in_tx(&mut tx).await, InvalidInput).ora(25298);
    tx.commit().await?;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn a_transaction_cannot_ask_for_buffered_messages_alone(db: &Db) -> Verdict {
    let only_buffered = db.jobs(jobs()).await?.dequeue().modes(DeliveryModes::Buffered);
    fails(only_buffered.in_tx(&mut db.begin().await?).await, InvalidInput).ora(25298);
    Ok(())
}

pub(super) async fn buffered_messages_are_ordered_and_chosen_as_others_are(db: &Db) -> Verdict {
    let news = db.news(&[]).await?;
    db.admin().add_subscriber("news", Subscriber::new("ann").rule("priority < 9")).await?;
    let sent = news.enqueue_all([
        buffered("by id"),
        buffered("by correlation").with_correlation("x"),
        Message::json(&[7])?.buffered(),
        buffered("last").with_priority(9).with_recipient("ann"),
        buffered("first").with_priority(-1),
    ]);
    let id = sent.await?[0].id();
    let dequeue = || news.dequeue().consumer("ann");
    let chosen = [
        dequeue().id(id).one().await?,
        dequeue().correlation("x").one().await?,
        dequeue().condition("tab.user_data[0] = 7").one().await?,
    ];
    assert_eq!(labels(&chosen), ["by id", "by correlation", "[7]"]);
    assert_eq!(news.drain_as("ann").await?, ["first", "last"]);
    Ok(())
}

pub(super) async fn a_buffered_message_is_retried_but_not_retained(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().retention(HOUR)).await?;
    jobs.enqueue(buffered("a")).await?;
    jobs.take().await?.nack("no").await?;
    let again = jobs.take().await?;
    assert_eq!(again.attempts(), 1);
    again.ack().await?;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn a_buffered_message_that_dies_becomes_persistent(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all([buffered("rejected"), buffered("expired").with_expiration(HOUR)]).await?;
    jobs.take().await?.reject("no").await?;
    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.census("jobs").await?, "2 dead");
    let dead = db.queue(DEAD_JOBS).dequeue().modes(DeliveryModes::Persistent).batch(9).await?;
    assert_eq!(Vec::from_iter(dead.iter().map(|dead| dead.is_buffered())), [false, false]);
    Ok(())
}

pub(super) async fn flow_control_stops_only_the_sender_with_the_backlog(db: &Db) -> Verdict {
    db.jobs(jobs().buffered_limit(2)).await?;
    let jobs = db.client_with(config().flow_control_wait(MOMENT)).await?.queue("jobs");
    let from = |sender: &str| buffered("a").with_sender(sender);
    jobs.enqueue_all([from("eager"), from("eager")]).await?;
    let Refusal(error) = fails(jobs.enqueue(from("eager")).await, FlowControl).ora(25307);
    assert!(error.is_retryable());

    jobs.enqueue_all([from("calm"), buffered("a"), Message::text("a").with_sender("eager")])
        .await?;
    assert_eq!(db.census("jobs").await?, "5 ready");
    Ok(())
}

pub(super) async fn a_held_back_sender_goes_on_once_there_is_room(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().buffered_limit(1)).await?;
    let sender = db.client_with(config().flow_control_wait(PATIENCE)).await?.queue("jobs");
    sender.enqueue(buffered("a")).await?;
    let held_back = tokio::spawn(sender.enqueue(buffered("b")).into_future());
    tokio::time::sleep(MOMENT).await;
    assert!(!held_back.is_finished());
    jobs.take().await?.ack().await?;
    held_back.await.unwrap()?;
    assert_eq!(jobs.drain().await?, ["b"]);
    Ok(())
}
