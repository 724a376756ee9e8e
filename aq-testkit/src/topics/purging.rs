//! Deleting messages without consuming them.

use crate::support::*;

pub(super) async fn a_purge_takes_every_state_but_leaves_held_messages(db: &Db) -> Verdict {
    let (_, held) = db.jobs_in_every_state().await?;
    assert_eq!(db.admin().purge("jobs").await?, 3);
    assert_eq!(db.census("jobs").await?, "1 in flight, 1 dead");
    assert_eq!(db.admin().purge("jobs").dead().await?, 1);
    held.ack().await?;
    assert_eq!(db.census("jobs").await?, "1 processed");
    Ok(())
}

pub(super) async fn a_purge_leaves_what_a_transaction_has_taken(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs_holding(&["taken", "ready"]).await?;
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).one().await?;
    assert_eq!(db.admin().purge("jobs").await?, 1);
    tx.rollback().await?;
    assert_eq!(jobs.drain().await?, ["taken"]);
    Ok(())
}

pub(super) async fn a_condition_chooses_among_more_than_one_page(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all((0..1500).map(|number| ranked("a", number % 3))).await?;
    assert_eq!(db.admin().purge("jobs").condition("qtview.msg_priority <> 1").await?, 1000);
    assert_eq!(db.census("jobs").await?, "500 ready");
    assert_eq!(db.admin().purge("jobs").condition("").await?, 500);
    Ok(())
}

pub(super) async fn a_purge_by_consumer_leaves_the_other_copies(db: &Db) -> Verdict {
    let news = db.news(&["ann", "bob", "cat"]).await?;
    news.enqueue_all(["a", "b"]).await?;
    assert_eq!(db.admin().purge("news").consumer("ann").await?, 2);
    assert_eq!(db.admin().purge("news").condition("qtview.consumer_name = 'BOB'").await?, 2);
    assert_eq!(news.drain_as("cat").await?, ["a", "b"]);
    assert_eq!(db.census("news").await?, "empty");
    Ok(())
}

pub(super) async fn purging_a_table_empties_its_queues_and_no_other(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["dead", "ready"]).await?;
    jobs.take().await?.reject("no").await?;
    db.create("beside", QueueSpec::new("beside").table("jobs")).await?.enqueue("a").await?;
    db.plain("apart").await?.enqueue("a").await?;

    assert_eq!(db.admin().purge_table("jobs").await?, 3);
    for (queue, census) in [("jobs", "empty"), ("beside", "empty"), ("apart", "1 ready")] {
        assert_eq!(db.census(queue).await?, census);
    }
    Ok(())
}

pub(super) async fn what_dies_after_the_count_is_neither_purged_nor_redriven(db: &Db) -> Verdict {
    let (jobs, admin) = (db.jobs(jobs()).await?, db.admin());
    for (lead, is_purge) in (0..8).flat_map(|lead| [(lead, true), (lead, false)]) {
        jobs.enqueue_all(["seen", "unseen"]).await?;
        jobs.take().await?.reject("no").await?;
        let unseen = jobs.take().await?;
        let settle = async |count| match is_purge {
            true => admin.purge("jobs").dead().exactly(count).await,
            false => admin.redrive("jobs").exactly(count).await,
        };
        fails(settle(2).await, InUse).naming("fewer");
        let dying = async {
            yield_times(lead).await;
            unseen.reject("no").await
        };
        let (settled, died) = tokio::join!(settle(1), dying);
        died?;
        match settled {
            Ok(_) => assert_eq!(jobs.browse().dead().labels().await?, ["unseen"]),
            refused => drop(fails(refused, InUse).naming("more")),
        }
        admin.purge_table("jobs").await?;
    }
    Ok(())
}
