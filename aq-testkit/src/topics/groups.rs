//! Group keys, and queues that group by transaction.

use aq_core::Queue;

use crate::support::*;

/// The label's first letter is the group key.
fn keyed(label: &str) -> Message {
    Message::text(label).with_group_key(&label[..1])
}

async fn keyed_jobs(db: &Db, spec: QueueSpec, labels: &[&str]) -> Result<Queue> {
    let jobs = db.jobs(spec).await?;
    jobs.enqueue_all(labels.iter().copied().map(keyed)).await?;
    Ok(jobs)
}

/// The groups are `a1 a2 a3`, sent in one transaction, `b1`, and `c1 c2`, sent as an array.
async fn transaction_groups(db: &Db) -> Result<Queue> {
    let jobs = db.jobs(jobs().group_by_transaction()).await?;
    let mut tx = db.begin().await?;
    jobs.enqueue("a1").in_tx(&mut tx).await?;
    jobs.enqueue_all(["a2", "a3"]).in_tx(&mut tx).await?;
    tx.commit().await?;
    jobs.enqueue("b1").await?;
    jobs.enqueue_all(["c1", "c2"]).await?;
    Ok(jobs)
}

pub(super) async fn a_group_has_one_holder_while_others_proceed(db: &Db) -> Verdict {
    let jobs = keyed_jobs(db, jobs(), &["a1", "a2", "b1", "b2"]).await?;
    jobs.enqueue("loose").await?;
    let held = jobs.take().await?;
    let elsewhere = db.client().await?.queue("jobs");
    elsewhere.dequeue().condition("group_key = 'a'").none().await?;
    assert_eq!(elsewhere.drain().await?, ["b1", "b2", "loose"]);
    held.ack().await?;
    assert_eq!(elsewhere.drain().await?, ["a2"]);
    Ok(())
}

pub(super) async fn a_consumer_that_follows_groups_holds_several_members(db: &Db) -> Verdict {
    let jobs = keyed_jobs(db, jobs(), &["a1", "b1", "a2", "b2", "a3"]).await?;
    for condition in ["", "priority = 0"] {
        let mut holder = jobs.consumer(None).condition(condition).follow_groups();
        let mut next = async || holder.receive(Duration::ZERO).await.map(Option::into_iter);
        let mut held: Vec<_> = next().await?.collect();
        let others = jobs.take().await?;
        for _ in 0..3 {
            held.extend(next().await?);
        }
        assert_eq!(labels(&held), ["a1", "a2", "a3"]);
        held.remove(0).release().await?;
        assert!(jobs.consumer(None).follow_groups().receive(Duration::ZERO).await?.is_none());
        held.into_iter().collect::<aq_core::Batch>().release().await?;
        others.release().await?;
    }
    Ok(())
}

pub(super) async fn a_prefetched_member_does_not_overtake_one_that_failed(db: &Db) -> Verdict {
    let jobs = keyed_jobs(db, jobs(), &["a1", "b1", "c1", "a2"]).await?;
    let mut holder = jobs.consumer(None).follow_groups().prefetch(1);
    let mut next = async || holder.receive(PATIENCE).await.map(Option::into_iter);
    let mut held = Vec::new();
    for _ in 0..3 {
        held.extend(next().await?);
    }
    assert_eq!(db.census("jobs").await?, "4 in flight");
    held.remove(0).nack("no").await?;
    held.extend(next().await?);
    held.extend(next().await?);
    assert_eq!(labels(&held), ["b1", "c1", "a1", "a2"]);
    Ok(())
}

pub(super) async fn a_group_goes_in_arrival_order_whatever_the_priority(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let messages =
        [keyed("a1").with_priority(5), keyed("a2").with_priority(-5), ranked("loose", 1)];
    jobs.enqueue_all(messages).await?;
    assert_eq!(jobs.drain().await?, ["loose", "a1", "a2"]);
    Ok(())
}

pub(super) async fn a_group_waits_for_its_delayed_or_retried_head(db: &Db) -> Verdict {
    let jobs = keyed_jobs(db, jobs().retry_delay(HOUR), &["a1", "a2", "b1"]).await?;
    jobs.enqueue_all([keyed("c1").with_delay(HOUR), keyed("c2")]).await?;
    jobs.take().await?.nack("no").await?;
    assert_eq!(jobs.drain().await?, ["b1"]);
    db.advance_clock(2 * HOUR).await;
    assert_eq!(jobs.drain().await?, ["a1", "a2", "c1", "c2"]);
    Ok(())
}

pub(super) async fn a_head_that_dies_or_is_purged_unblocks_its_group(db: &Db) -> Verdict {
    let jobs = keyed_jobs(db, jobs(), &["a rejected"]).await?;
    let rest = [keyed("a expired").with_expiration(HOUR), keyed("a purged"), keyed("a last")];
    let purged = jobs.enqueue_all(rest).await?[1].id();
    jobs.take().await?.reject("no").await?;
    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.admin().purge("jobs").id(purged).await?, 1);
    assert_eq!(jobs.drain().await?, ["a last"]);
    Ok(())
}

pub(super) async fn a_redriven_member_waits_for_the_groups_holder(db: &Db) -> Verdict {
    let jobs = keyed_jobs(db, jobs(), &["a1", "a2", "a3"]).await?;
    jobs.take().await?.reject("no").await?;
    let held = jobs.take().await?;
    db.admin().redrive("jobs").await?;
    jobs.dequeue().none().await?;
    held.ack().await?;
    assert_eq!(jobs.drain().await?, ["a1", "a3"]);
    Ok(())
}

pub(super) async fn a_member_that_commits_late_waits_for_the_groups_holder(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs(jobs()).await?;
    let mut slow = db.begin().await?;
    jobs.enqueue(keyed("a slow")).in_tx(&mut slow).await?;
    jobs.enqueue(keyed("a quick")).await?;
    let mut holder = db.begin().await?;
    jobs.dequeue().in_tx(&mut holder).one().await?;
    slow.commit().await?;
    jobs.dequeue().none().await?;
    holder.commit().await?;
    assert_eq!(jobs.drain().await?, ["a slow"]);
    Ok(())
}

pub(super) async fn a_batch_holds_one_message_of_each_key(db: &Db) -> Verdict {
    let jobs = keyed_jobs(db, jobs(), &["a1", "a2", "b1", "a3", "c1"]).await?;
    assert_eq!(labels(&jobs.dequeue().batch(3).await?), ["a1", "b1", "c1"]);
    Ok(())
}

pub(super) async fn one_transaction_may_take_several_members_in_order(db: &Db) -> Verdict {
    let jobs = keyed_jobs(db, jobs(), &["a1", "a2", "a3"]).await?;
    let mut tx = db.begin().await?;
    for label in ["a1", "a2"] {
        assert_eq!(jobs.dequeue().in_tx(&mut tx).one().await?.label(), label);
    }
    tx.rollback().await?;
    assert_eq!(jobs.drain().await?, ["a1", "a2", "a3"]);
    Ok(())
}

pub(super) async fn each_subscriber_goes_through_a_group_at_its_own_pace(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob"]).await?;
    news.enqueue_all(["a1", "a2"].map(keyed)).await?;
    let _held = news.take_as("ann").await?;
    assert_eq!(news.drain_as("bob").await?, ["a1", "a2"]);
    assert_eq!(news.drain_as("ann").await?, NOTHING);
    Ok(())
}

pub(super) async fn what_one_transaction_sent_is_taken_as_one_value(db: &Db) -> Verdict {
    let jobs = transaction_groups(db).await?;
    let first = jobs.dequeue().group().await?.unwrap();
    assert_eq!(labels(&first), ["a1", "a2", "a3"]);
    assert!(first[0].group_key().is_some() && first[0].group_key() == first[2].group_key());

    let mut tx = db.begin().await?;
    assert_eq!(labels(&jobs.dequeue().in_tx(&mut tx).group().await?.unwrap()), ["b1"]);
    assert_eq!(labels(&jobs.dequeue().in_tx(&mut tx).group().await?.unwrap()), ["c1", "c2"]);
    assert!(jobs.dequeue().in_tx(&mut tx).group().await?.is_none());
    tx.commit().await?;
    first.nack("no").await?;
    assert_eq!(labels(&jobs.dequeue().group().await?.unwrap()), ["a1", "a2", "a3"]);
    Ok(())
}

pub(super) async fn a_batch_stays_within_one_transaction_group(db: &Db) -> Verdict {
    let jobs = transaction_groups(db).await?;
    for expected in [&["a1", "a2"][..], &["a3"], &["b1"], &["c1", "c2"]] {
        let batch = jobs.dequeue().batch(2).await?;
        assert_eq!(labels(&batch), expected);
        batch.ack().await?;
    }
    Ok(())
}

pub(super) async fn holding_one_member_keeps_others_from_the_transaction_group(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = transaction_groups(db).await?;
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).locked().one().await?;
    assert_eq!(jobs.drain().await?, ["b1", "c1", "c2"]);
    tx.rollback().await?;
    assert_eq!(jobs.drain().await?, ["a1", "a2", "a3"]);
    Ok(())
}

pub(super) async fn overlapping_transactions_form_separate_groups(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs(jobs().group_by_transaction()).await?;
    let (mut left, mut right) = (db.begin().await?, db.begin().await?);
    for number in 1..=2 {
        jobs.enqueue(format!("a{number}")).in_tx(&mut left).await?;
        jobs.enqueue(format!("b{number}")).in_tx(&mut right).await?;
    }
    futures::try_join!(left.commit(), right.commit())?;
    for expected in [["a1", "a2"], ["b1", "b2"]] {
        let group = jobs.dequeue().group().await?.unwrap();
        assert_eq!(labels(&group), expected);
        group.ack().await?;
    }
    Ok(())
}

pub(super) async fn the_first_message_sets_priority_and_times_for_its_group(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().group_by_transaction()).await?;
    jobs.enqueue("alone").await?;
    let mut tx = db.begin().await?;
    let first = ranked("first", -1).with_delay(HOUR).with_expiration(2 * HOUR);
    jobs.enqueue(first).in_tx(&mut tx).await?;
    jobs.enqueue(ranked("second", 9)).in_tx(&mut tx).await?;
    tx.commit().await?;

    assert_eq!(db.census("jobs").await?, "1 ready, 2 waiting");
    db.advance_clock(2 * HOUR).await;
    assert_eq!(jobs.browse().labels().await?, ["first", "second", "alone"]);
    db.advance_clock(2 * HOUR).await;
    assert_eq!(db.census("jobs").await?, "1 ready, 2 dead");
    Ok(())
}

pub(super) async fn an_id_or_a_condition_picks_from_within_a_transaction_group(db: &Db) -> Verdict {
    let jobs = transaction_groups(db).await?;
    let a2 = jobs.browse().list().await?[1].id();
    jobs.dequeue().id(a2).one().await?.ack().await?;
    assert_eq!(jobs.drain_by(|dequeue| dequeue.condition("tab.user_data = 'c2'")).await?, ["c2"]);
    assert_eq!(jobs.drain().await?, ["a1", "a3", "b1", "c1"]);
    Ok(())
}

pub(super) async fn only_a_grouping_queue_gives_groups_and_it_takes_no_keys(db: &Db) -> Verdict {
    fails(db.plain("plain").await?.dequeue().group().await, InvalidInput).ora(25234);
    let grouping = db.jobs(jobs().group_by_transaction()).await?;
    fails(grouping.enqueue(keyed("a1")).await, InvalidInput);
    fails(grouping.enqueue(buffered("a")).await, InvalidInput);
    Ok(())
}

pub(super) async fn what_lies_behind_a_long_blocked_group_comes_in_order(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all((0..300).map(|n| keyed(&format!("a{n}")))).await?;
    let urgent = keyed("c2").with_priority(-1);
    let behind =
        [keyed("b1"), Message::text("free"), keyed("b2"), keyed("c1"), urgent, ranked("late", 9)];
    jobs.enqueue_all(behind).await?;
    let head = jobs.take().await?;
    assert_eq!(head.label(), "a0");
    let first = jobs.dequeue().batch(9).await?;
    assert_eq!(labels(&first), ["b1", "free", "c1", "late"]);
    jobs.dequeue().none().await?;
    first.release().await?;
    head.ack().await?;
    assert_eq!(labels(&jobs.dequeue().batch(9).await?), ["a1", "b1", "free", "c1", "late"]);
    Ok(())
}

pub(super) async fn many_groups_behind_a_long_blocked_one_come_in_order(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all((0..100).map(|n| keyed(&format!("a{n}")))).await?;
    let own_group = |label: String| Message::text(label.clone()).with_group_key(label);
    jobs.enqueue_all(numbered(300).into_iter().map(own_group)).await?;
    let _head = jobs.take().await?;
    assert_eq!(labels(&jobs.dequeue().batch(3).await?), numbered(3));
    Ok(())
}
