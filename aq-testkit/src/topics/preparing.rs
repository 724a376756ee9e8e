//! Messages that are checked now and sent later, and prefetched ones that are handed back.

use aq_core::BodyKind;
use aq_core::ext::{enqueue_prepared, prepare};

use crate::support::*;

pub(super) async fn a_prepared_message_is_stored_only_when_sent_and_keeps_its_id(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let prepared = [prepare(jobs.enqueue("a")).await?, prepare(jobs.enqueue("b")).await?];
    let ids = [prepared[0].id(), prepared[1].id()];
    assert_eq!(db.census("jobs").await?, "empty");

    let mut tx = db.begin().await?;
    let sent = enqueue_prepared(&jobs, prepared).in_tx(&mut *tx).await?;
    tx.commit().await?;
    assert_eq!([sent[0].id(), sent[1].id()], ids);
    let first = jobs.take().await?;
    assert_eq!((first.id(), jobs.take().await?.id()), (ids[0], ids[1]));
    assert_ne!(jobs.enqueue(Message::clone(&first)).await?.id(), ids[0]);
    Ok(())
}

pub(super) async fn preparing_refuses_what_a_send_would(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().payload(BodyKind::Text)).await?;
    fails(prepare(jobs.enqueue(Message::bytes("a"))).await, InvalidPayload);
    fails(prepare(jobs.enqueue(buffered("a"))).await, InvalidInput);
    fails(prepare(db.queue("missing").enqueue("a")).await, NotFound);
    Ok(())
}

pub(super) async fn the_delay_and_life_of_a_prepared_message_run_meanwhile(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let prepared = prepare(jobs.enqueue(delayed("a", MOMENT / 2).with_expiration(HOUR))).await?;
    jobs.dequeue().wait(MOMENT).none().await?;
    enqueue_prepared(&jobs, [prepared]).await?;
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
