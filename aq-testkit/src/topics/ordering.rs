//! The order of delivery, and arrays.

use aq_core::SortOrder;

use crate::support::*;

pub(super) async fn each_sort_order_heeds_priority_or_not(db: &Db) -> Verdict {
    let (as_sent, by_priority) = (["a", "b", "c", "d", "e"], ["d", "b", "e", "a", "c"]);
    for (name, order, expected) in [
        ("default", None, by_priority),
        ("arrival", Some(SortOrder::Arrival), as_sent),
        ("commit", Some(SortOrder::CommitTime), as_sent),
        ("priority_commit", Some(SortOrder::PriorityCommitTime), by_priority),
    ] {
        let spec = order.into_iter().fold(QueueSpec::new(name), QueueSpec::sort_order);
        let queue = db.create(name, spec).await?;
        for (label, priority) in as_sent.into_iter().zip([5, 0, 5, -3, 0]) {
            queue.enqueue(ranked(label, priority)).await?;
        }
        assert_eq!(queue.browse().labels().await?, expected, "{name}");
        assert_eq!(queue.drain().await?, expected, "{name}");
    }
    Ok(())
}

pub(super) async fn one_producers_messages_keep_their_order_however_sent(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let sent = numbered(60);
    for labels in sent.chunks(6) {
        jobs.enqueue(labels[0].clone()).await?;
        jobs.enqueue_all(labels[1..3].to_vec()).await?;
        let mut tx = db.begin().await?;
        jobs.enqueue(labels[3].clone()).in_tx(&mut tx).await?;
        jobs.enqueue_all(labels[4..].to_vec()).in_tx(&mut tx).await?;
        tx.commit().await?;
    }
    assert_eq!(jobs.drain().await?, sent);
    Ok(())
}

pub(super) async fn an_urgent_late_arrival_is_taken_next(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c"]).await?;
    jobs.take().await?.ack().await?;
    db.client().await?.queue("jobs").enqueue(ranked("urgent", -1)).await?;
    assert_eq!(jobs.drain().await?, ["urgent", "b", "c"]);
    Ok(())
}

/// Sends "early" and "late" in overlapping transactions, and commits them in reverse.
async fn commit_in_reverse(db: &Db, order: SortOrder) -> Result<Vec<String>> {
    let jobs = db.jobs(jobs().sort_order(order)).await?;
    let (mut early, mut late) = (db.begin().await?, db.begin().await?);
    jobs.enqueue_all(["early 1", "early 2"]).in_tx(&mut early).await?;
    jobs.enqueue("late").in_tx(&mut late).await?;
    late.commit().await?;
    assert_eq!(jobs.browse().labels().await?, ["late"]);
    early.commit().await?;
    let browsed = jobs.browse().labels().await?;
    assert_eq!(jobs.drain().await?, browsed);
    Ok(browsed)
}

pub(super) async fn arrival_order_follows_the_enqueue_calls(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    assert_eq!(commit_in_reverse(db, SortOrder::Arrival).await?, ["early 1", "early 2", "late"]);
    Ok(())
}

pub(super) async fn commit_time_order_follows_the_commits(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    assert_eq!(commit_in_reverse(db, SortOrder::CommitTime).await?, ["late", "early 1", "early 2"]);
    Ok(())
}

pub(super) async fn a_consumer_that_has_moved_on_still_gets_a_late_commit(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs(jobs()).await?;
    let mut slow = db.begin().await?;
    jobs.enqueue("slow").in_tx(&mut slow).await?;
    jobs.enqueue_all(numbered(20)).await?;
    let mut consumer = jobs.consumer(None);
    for _ in 0..20 {
        consumer.try_next().await?.unwrap().ack().await?;
    }
    slow.commit().await?;
    assert_eq!(consumer.receive(Wait::No).await?.unwrap().label(), "slow");
    Ok(())
}

pub(super) async fn a_batch_takes_no_more_than_asked_and_keeps_the_order(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let sent = numbered(1200);
    jobs.enqueue_all(sent.clone()).await?;

    let first = jobs.dequeue().batch(7).await?;
    assert_eq!(labels(&first), sent[..7]);
    assert_eq!(db.census("jobs").await?, "1193 ready, 7 in flight");
    let rest = jobs.dequeue().batch(5000).await?;
    assert_eq!(labels(&rest), sent[7..]);
    first.into_iter().chain(rest).collect::<aq_core::Batch>().ack().await?;
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn a_batch_never_waits_to_be_filled(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b"]).await?;
    let batch = jobs.dequeue().wait(Wait::Forever).batch(10).await?;
    assert_eq!(labels(&batch), ["a", "b"]);
    assert!(jobs.dequeue().wait(MOMENT).batch(10).await?.is_empty());
    Ok(())
}

pub(super) async fn a_batch_of_zero_is_refused(db: &Db) -> Verdict {
    fails(db.jobs_holding(&["a"]).await?.dequeue().batch(0).await, InvalidInput).ora(25327);
    Ok(())
}

pub(super) async fn a_batch_cannot_select_by_id(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let id = jobs.enqueue("a").await?.id();
    fails(jobs.dequeue().id(id).batch(2).await, InvalidInput);
    Ok(())
}

pub(super) async fn an_array_is_enqueued_wholly_or_not_at_all(db: &Db) -> Verdict {
    let news = db.news(&[]).await?;
    db.admin().add_subscriber("news", Subscriber::new("ann").rule("priority < 5")).await?;
    let array = || [ranked("wanted", 1), ranked("unwanted", 9)];

    fails(news.enqueue_all(array()).await, NoRecipients);
    let mut tx = db.begin().await?;
    fails(news.enqueue_all(array()).in_tx(&mut tx).await, NoRecipients);
    tx.commit().await?;
    assert_eq!(news.enqueue_all(NOTHING).await?, []);
    assert_eq!(db.census("news").await?, "empty");
    Ok(())
}
