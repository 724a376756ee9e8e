//! Holders that are lost with several messages, of which one is to blame.

use aq_core::{Delivery, Queue};
use futures::FutureExt;

use crate::support::*;

/// A client whose leases lapse soon after it is cut off.
async fn victim(db: &Db) -> Result<Client> {
    db.client_with(config().lease_time(Duration::from_millis(600))).await
}

/// Makes suspects of all that `jobs` holds, which must be this many and be retried at once.
async fn make_suspects(db: &Db, count: usize) -> Result<()> {
    for _ in 0..2 {
        let batch = db.queue("jobs").dequeue().batch(count).await?;
        assert_eq!(batch.len(), count);
        drop(batch);
        db.until_census("jobs", &format!("{count} ready")).await?;
    }
    Ok(())
}

/// A client for which a trial outlasts any test.
async fn patient_client(db: &Db) -> Result<Client> {
    db.client_with(config().lease_time(HOUR)).await
}

async fn stays_pending(taking: impl Future<Output = Result<Delivery>> + Unpin) {
    assert!(tokio::time::timeout(MOMENT, taking).await.is_err(), "it was handed out");
}

pub(super) async fn of_a_prefetch_only_the_message_that_crashes_its_consumers_dies(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(numbered(20)).await?;
    let mut remains = Vec::new();
    for _ in 0..6 {
        let victim = victim(db).await?;
        let mut consumer = victim.queue("jobs").consumer(None).prefetch(100);
        let first = consumer.try_next().await?.unwrap();
        assert_eq!(first.label(), "0");
        victim.faults.cut_off();
        remains.push((first, consumer));
        until(0, async || Ok(db.admin().stats("jobs").await?.total.in_flight)).await?;
    }
    let dead = jobs.browse().dead().only().await?;
    assert_eq!((dead.label(), dead.attempts()), ("0".to_owned(), 6));
    assert_eq!(jobs.browse().attempts().await?, [2; 19]);
    assert_eq!(jobs.drain().await?, numbered(20)[1..]);
    Ok(())
}

pub(super) async fn a_loss_is_shared_across_queues(db: &Db) -> Verdict {
    let victim = victim(db).await?;
    let mut held = Vec::new();
    for name in ["first", "second"] {
        let spec = QueueSpec::new(name).max_retries(0);
        db.create(name, spec).await?.enqueue("a").await?;
        held.push(victim.queue(name).take().await?);
    }
    victim.faults.cut_off();
    db.until_census("first", "1 ready").await?;
    Ok(db.until_census("second", "1 ready").await?)
}

pub(super) async fn a_transaction_group_is_lost_as_one_message(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().group_by_transaction().max_retries(0)).await?;
    jobs.enqueue_all(["a", "b"]).await?;
    drop(jobs.dequeue().group().await?);
    db.until_census("jobs", "2 dead").await?;

    jobs.enqueue_all(["c", "d"]).await?;
    let victim = victim(db).await?;
    let _group = victim.queue("jobs").dequeue().group().await?;
    victim.faults.cut_off();
    Ok(db.until_census("jobs", "4 dead").await?)
}

pub(super) async fn a_bystander_keeps_all_its_retries(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(2)).await?;
    jobs.enqueue_all(["a", "b"]).await?;
    make_suspects(db, 2).await?;
    for attempts in 2..5 {
        let taken = jobs.take().await?;
        assert_eq!((taken.label(), taken.attempts()), ("a".to_owned(), attempts));
        taken.nack("no").await?;
    }
    assert_eq!(db.census("jobs").await?, "1 ready, 1 dead");
    Ok(())
}

pub(super) async fn a_claim_has_a_suspect_alone_and_keeps_the_order(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["suspect", "second suspect"]).await?;
    make_suspects(db, 2).await?;
    let others = [ranked("ahead", -1), ranked("also ahead", -1), ranked("behind", 0)];
    jobs.enqueue_all(others.into_iter().chain([ranked("also behind", 0)])).await?;
    for expected in [
        &["ahead", "also ahead"][..],
        &["suspect"],
        &["second suspect"],
        &["behind", "also behind"],
    ] {
        let batch = jobs.dequeue().batch(10).await?;
        assert_eq!(labels(&batch), expected);
        batch.ack().await?;
    }
    Ok(())
}

pub(super) async fn a_suspect_is_all_that_its_process_holds(db: &Db) -> Verdict {
    db.jobs_holding(&["suspect", "second suspect"]).await?;
    make_suspects(db, 2).await?;
    db.plain("other").await?.enqueue_all(["before", "after"]).await?;
    let client = patient_client(db).await?;
    let (jobs, other): (Queue, Queue) = (client.queue("jobs"), client.queue("other"));

    let before = other.take().await?;
    let mut suspect = jobs.take().boxed_local();
    stays_pending(&mut suspect).await;
    before.ack().await?;
    let suspect = suspect.await?;
    assert_eq!((suspect.label(), suspect.attempts()), ("suspect".to_owned(), 2));

    let mut after = other.take().boxed_local();
    stays_pending(&mut after).await;
    suspect.ack().await?;
    Ok(after.await?.ack().await?)
}

pub(super) async fn a_consumer_that_holds_a_suspect_hears_that_no_more_is_coming(
    db: &Db,
) -> Verdict {
    db.jobs_holding(&["a", "b"]).await?;
    make_suspects(db, 2).await?;
    let mut consumer = patient_client(db).await?.queue("jobs").consumer(None);
    let first = consumer.receive(Wait::No).await?.unwrap();
    assert!(consumer.receive(MOMENT).await?.is_none());
    first.ack().await?;
    Ok(consumer.receive(Wait::No).await?.unwrap().ack().await?)
}

pub(super) async fn a_consumer_that_settles_nothing_until_it_has_all_is_not_stalled(
    db: &Db,
) -> Verdict {
    db.jobs_holding(&["a", "b", "c"]).await?;
    make_suspects(db, 3).await?;
    let consumer = db.brisk_client().await?.queue("jobs").consumer(None).stop_after(3);
    let all: aq_core::Batch = consumer.try_collect::<Vec<_>>().await?.into_iter().collect();
    assert_eq!(labels(&all), ["a", "b", "c"]);
    Ok(all.ack().await?)
}

pub(super) async fn a_loop_that_gives_up_on_its_batch_kills_only_the_culprit(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(0)).await?;
    jobs.enqueue_all(["culprit", "a", "b"]).await?;
    let mut done = Vec::new();
    while done.len() < 2 {
        let batch = jobs.dequeue().wait(PATIENCE).batch(10).await?;
        assert!(!batch.is_empty(), "only {done:?} are left alive");
        for delivery in batch.into_iter().take_while(|delivery| delivery.label() != "culprit") {
            done.push(delivery.label());
            delivery.ack().await?;
        }
    }
    db.until_census("jobs", "1 dead").await?;
    assert_eq!(jobs.browse().dead().labels().await?, ["culprit"]);
    Ok(())
}

pub(super) async fn a_worker_that_is_cancelled_kills_none_of_its_messages(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(0)).await?;
    jobs.enqueue_all(["a", "b"]).await?;
    let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
    let both_started = async move { (starts.recv().await, starts.recv().await) };
    let worker = jobs.consumer(None).concurrency(2).shutdown_on(both_started).grace(Duration::ZERO);
    let hang = move |_: String| {
        started.send(()).unwrap();
        std::future::pending::<Result<()>>()
    };
    worker.process_without_tx(hang).await?;
    Ok(db.until_census("jobs", "2 ready").await?)
}

pub(super) async fn a_move_carries_what_is_known_of_a_suspect(db: &Db) -> Verdict {
    db.jobs_holding(&["a", "b"]).await?;
    make_suspects(db, 2).await?;
    let mut file = Vec::new();
    db.admin().export(&mut file, aq_core::Traffic::Stop).await?;
    let new = db.clients_of_a_new_database(1).await?.remove(0);
    new.admin().import(&file[..]).await?;
    let batch = new.queue("jobs").dequeue().batch(2).await?;
    assert_eq!(labels(&batch), ["a"]);
    Ok(batch.ack().await?)
}

pub(super) async fn a_suspect_that_fails_by_itself_holds_nothing_up_again(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b"]).await?;
    make_suspects(db, 2).await?;
    let first = jobs.take().await?;
    jobs.enqueue(ranked("ahead", -1)).await?;
    first.nack("no").await?;
    let batch = jobs.dequeue().batch(10).await?;
    assert_eq!(labels(&batch), ["ahead", "a"]);
    Ok(batch.ack().await?)
}

pub(super) async fn the_handler_of_a_suspect_gets_its_reply(db: &Db) -> Verdict {
    db.jobs_holding(&["a", "b"]).await?;
    make_suspects(db, 2).await?;
    db.plain("answers").await?.enqueue(Message::text("5.00").with_correlation("a")).await?;
    let client = patient_client(db).await?;
    let suspect = client.queue("jobs").take().await?;
    client.queue("answers").dequeue().correlation("a").await?.unwrap().ack().await?;
    Ok(suspect.ack().await?)
}

pub(super) async fn a_fetch_that_nobody_polls_does_not_keep_a_suspect_back(db: &Db) -> Verdict {
    db.jobs_holding(&["a", "b"]).await?;
    make_suspects(db, 2).await?;
    db.plain("idle").await?;
    let client = db.brisk_client().await?;
    let mut parked = client.queue("idle").consumer(None);
    assert!(parked.receive(Wait::No).await?.is_none());
    assert!(parked.try_next().now_or_never().is_none());
    Ok(client.queue("jobs").take().await?.ack().await?)
}

pub(super) async fn of_a_stream_s_concurrent_handlers_only_the_one_that_fails_dies(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(0)).await?;
    jobs.enqueue_all(["culprit", "bystander"]).await?;
    let mut consumer = jobs.consumer(None);
    drop([consumer.try_next().await?, consumer.try_next().await?]);
    drop(consumer);
    db.until_census("jobs", "2 ready").await?;
    drop(jobs.take().await?);
    Ok(db.until_census("jobs", "1 ready, 1 dead").await?)
}

pub(super) async fn transaction_groups_in_one_filtered_batch_share_its_loss(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().group_by_transaction().max_retries(0)).await?;
    jobs.enqueue("a").await?;
    jobs.enqueue("b").await?;
    for (taken, left) in [(2, "2 ready"), (1, "1 ready, 1 dead")] {
        assert_eq!(jobs.dequeue().condition("priority = 0").batch(10).await?.len(), taken);
        db.until_census("jobs", left).await?;
    }
    Ok(())
}

pub(super) async fn a_delivery_that_is_dropped_beside_one_that_is_kept_dies(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(2)).await?;
    jobs.enqueue_all(["kept", "poison"]).await?;
    let jobs: Queue = patient_client(db).await?.queue("jobs");
    let kept = jobs.take().await?;
    for _ in 0..3 {
        drop(jobs.dequeue().wait(PATIENCE).await?.unwrap());
    }
    db.until_census("jobs", "1 in flight, 1 dead").await?;
    Ok(kept.ack().await?)
}

pub(super) async fn a_suspect_that_is_taken_by_correlation_is_alone_too(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(["a", "b"].map(|body| Message::text(body).with_correlation("eu"))).await?;
    make_suspects(db, 2).await?;
    let jobs: Queue = patient_client(db).await?.queue("jobs");
    let take = async || Ok(jobs.dequeue().correlation("eu").wait(PATIENCE).await?.unwrap());
    let first = take().await?;
    let mut second = take().boxed_local();
    stays_pending(&mut second).await;
    first.ack().await?;
    Ok(second.await?.ack().await?)
}

pub(super) async fn suspects_that_are_dropped_together_again_do_not_die(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(2)).await?;
    jobs.enqueue_all(["a", "b"]).await?;
    make_suspects(db, 2).await?;
    let consumer = db.brisk_client().await?.queue("jobs").consumer(None).stop_after(2);
    drop(consumer.try_collect::<Vec<_>>().await?);
    Ok(db.until_census("jobs", "2 ready").await?)
}

pub(super) async fn only_two_shared_losses_count_against_a_message_that_is_lost_alone(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs().max_retries(3)).await?;
    jobs.enqueue_all(["a", "b"]).await?;
    make_suspects(db, 2).await?;
    let consumer = db.brisk_client().await?.queue("jobs").consumer(None).stop_after(2);
    drop(consumer.try_collect::<Vec<_>>().await?);
    for _ in 0..2 {
        db.until_census("jobs", "2 ready").await?;
        drop(jobs.take().await?);
    }
    db.until_census("jobs", "1 ready, 1 dead").await?;
    assert_eq!(jobs.browse().dead().only().await?.attempts(), 5);
    Ok(())
}
