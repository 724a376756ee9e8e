//! Messages that are checked now and sent later, and prefetched ones that are handed back.

use aq_core::BodyKind;

use crate::support::*;

pub(super) async fn a_prepared_message_is_stored_only_when_sent_and_keeps_its_id(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let prepared = [jobs.enqueue("a").prepare().await?, jobs.enqueue("b").prepare().await?];
    let ids = [prepared[0].id(), prepared[1].id()];
    assert_eq!(db.census("jobs").await?, "empty");

    let mut tx = db.begin().await?;
    let sent = jobs.enqueue_prepared(prepared).in_tx(&mut *tx).await?;
    tx.commit().await?;
    assert_eq!([sent[0].id(), sent[1].id()], ids);
    let first = jobs.take().await?;
    assert_eq!((first.id(), jobs.take().await?.id()), (ids[0], ids[1]));
    assert_ne!(jobs.enqueue(Message::clone(&first)).await?.id(), ids[0]);
    Ok(())
}

pub(super) async fn preparing_refuses_what_a_send_would(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().payload(BodyKind::Text)).await?;
    fails(jobs.enqueue(Message::bytes("a")).prepare().await, InvalidPayload);
    fails(jobs.enqueue(buffered("a")).prepare().await, InvalidInput);
    fails(db.queue("missing").enqueue("a").prepare().await, NotFound);
    Ok(())
}

pub(super) async fn the_delay_and_life_of_a_prepared_message_run_meanwhile(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let prepared = jobs.enqueue(delayed("a", MOMENT / 2).with_expiration(HOUR)).prepare().await?;
    jobs.dequeue().wait(MOMENT).none().await?;
    jobs.enqueue_prepared([prepared]).await?;
    let sent = jobs.take().await?;
    assert_eq!(sent.delay(), Duration::ZERO);
    assert!(sent.expiration().unwrap() <= HOUR - MOMENT / 2);
    Ok(())
}

pub(super) async fn prefetched_messages_can_be_handed_back_uncounted(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c"]).await?;
    let mut consumer = jobs.consumer(None).prefetch(5);
    let _held = consumer.receive(Wait::No).await?;
    assert_eq!(db.census("jobs").await?, "3 in flight");
    consumer.release_prefetched().await?;
    assert_eq!(db.census("jobs").await?, "2 ready, 1 in flight");
    assert_eq!(jobs.browse().attempts().await?, [0, 0, 0]);
    Ok(())
}
