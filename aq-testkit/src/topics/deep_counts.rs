//! Counts of queues that are deep enough for a store to remember what it has counted.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::SystemTime;

use aq_core::MessageId;

use crate::support::*;

/// The number for each consumer, or for the queue under the empty name, in each state.
type Tally = BTreeMap<(String, &'static str), u64>;

async fn counted(db: &Db, queue: &str) -> Result<Tally> {
    let stats = db.admin().stats(queue).await?;
    let mut tally = Tally::new();
    for (name, of) in stats.consumers.into_iter().chain([(String::new(), stats.total)]) {
        let counts = [of.ready, of.waiting, of.in_flight, of.processed, of.dead];
        let states = ["ready", "waiting", "in_flight", "processed", "dead"].into_iter().zip(counts);
        tally.extend(states.filter(|(_, n)| *n > 0).map(|(state, n)| ((name.clone(), state), n)));
    }
    Ok(tally)
}

/// The same from a browse, which shares no code with the statistics.
async fn browsed(db: &Db, queue: &str) -> Result<Tally> {
    let states = [State::Ready, State::Waiting, State::InFlight, State::Processed, State::Dead];
    let (mut tally, mut messages) = (Tally::new(), HashMap::<_, HashSet<_>>::new());
    let mut add =
        |name: &str, state: State| *tally.entry((name.into(), state.as_str())).or_default() += 1;
    for copy in db.queue(queue).browse().without_body().states(states).list().await? {
        copy.consumer().inspect(|name| add(name, copy.state()));
        match copy.state() {
            State::Dead => add("", State::Dead),
            state => drop(messages.entry(copy.id()).or_default().insert(state)),
        }
    }
    for states in messages.values() {
        let shown = states.iter().filter(|state| **state != State::Processed || states.len() == 1);
        shown.for_each(|state| add("", *state));
    }
    Ok(tally)
}

/// The second count is from what the first one left.
async fn check(db: &Db, queue: &str, after: &str) -> Result<()> {
    let expected = browsed(db, queue).await?;
    for _ in 0..2 {
        assert_eq!(counted(db, queue).await?, expected, "after {after}");
    }
    Ok(())
}

async fn send(db: &Db, queue: &str, count: usize, message: Message) -> Result<Vec<MessageId>> {
    let sent = db.queue(queue).enqueue_all(vec![message; count]).await?;
    Ok(sent.iter().map(|sent| sent.id()).collect())
}

pub(super) async fn every_change_to_a_subscribers_copy_shows(db: &Db) -> Verdict {
    let (news, admin) = (db.news_as(news().retention(3 * HOUR), &["a", "b"]).await?, db.admin());
    let ids = send(db, "news", 650, "x".into()).await?;
    let take = |index: usize, consumer| news.dequeue().consumer(consumer).id(ids[index]).one();
    let check = async |after| check(db, "news", after).await;
    check("the sends").await?;

    let held = take(0, "a").await?;
    check("a lease").await?;
    held.release().await?;
    check("a release").await?;
    take(1, "a").await?.ack().await?;
    check("one acknowledgement").await?;
    take(1, "b").await?.ack().await?;
    check("the last acknowledgement").await?;
    take(600, "a").await?.nack("no").retry_after(HOUR).await?;
    check("a failure").await?;
    take(2, "b").await?.reject("no").await?;
    check("a rejection").await?;
    admin.redrive("news").await?;
    check("a redrive").await?;
    admin.purge("news").id(ids[3]).await?;
    check("a purge").await?;
    admin.add_subscriber("news", "late").await?;
    admin.replay("news", Some("late"), SystemTime::UNIX_EPOCH).await?;
    check("a replay").await?;
    db.advance_clock(2 * HOUR).await;
    check("the end of a delay").await?;
    db.advance_clock(2 * HOUR).await;
    check("the end of a retention").await?;
    admin.remove_subscriber("news", "b").await?;
    check("the removal of a subscriber").await?;

    let stats = admin.stats("news").await?.total;
    let waits = [stats.oldest_ready_age.unwrap(), stats.average_wait().unwrap()];
    assert_eq!(waits.map(|wait| (wait + HOUR / 2).as_secs() / 3600), [4, 4]);
    assert_eq!((stats.enqueued, stats.dequeued), (650, 2));
    Ok(())
}

pub(super) async fn removals_show_and_ages_go_on(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    send(db, "jobs", 2100, "x".into()).await?;
    assert_eq!(db.census("jobs").await?, "2100 ready");
    jobs.take().await?.ack().await?;
    assert_eq!(db.census("jobs").await?, "2099 ready");
    jobs.dequeue().batch(1099).await?.ack().await?;
    assert_eq!(db.census("jobs").await?, "1000 ready");
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).one().await?;
    tx.commit().await?;
    assert_eq!(db.census("jobs").await?, "999 ready");

    db.advance_clock(2 * HOUR).await;
    let stats = db.admin().stats("jobs").await?.total;
    let waits = [stats.oldest_ready_age.unwrap(), stats.average_wait().unwrap()];
    assert_eq!(waits.map(|wait| (wait + HOUR / 2).as_secs() / 3600), [2, 2]);
    assert_eq!((stats.enqueued, stats.dequeued), (2100, 1101));
    Ok(())
}

pub(super) async fn a_dead_letter_shows_in_both_its_queues(db: &Db) -> Verdict {
    let (jobs, admin) = (db.jobs(jobs()).await?, db.admin());
    let (other, dead) =
        (db.create("other", QueueSpec::new("other").table("jobs")).await?, db.queue(DEAD_JOBS));
    admin.start_queue(DEAD_JOBS, Direction::Dequeue).await?;
    jobs.enqueue("early").await?;
    other.enqueue(expiring("x", HOUR)).await?;
    let ids = send(db, "jobs", 300, expiring("x", HOUR)).await?;
    let both = async || {
        Ok::<_, aq_core::Error>(db.census("jobs").await? + "; " + &db.census(DEAD_JOBS).await?)
    };
    assert_eq!(both().await?, "301 ready; empty");
    db.advance_clock(2 * HOUR).await;
    until("1 ready, 300 dead; 301 ready", both).await?;

    jobs.take().await?.reject("no").await?;
    assert_eq!(both().await?, "301 dead; 302 ready");
    dead.dequeue().id(ids[0]).one().await?.ack().await?;
    assert_eq!(both().await?, "300 dead; 301 ready");
    admin.redrive("jobs").id(ids[1]).await?;
    assert_eq!(both().await?, "1 ready, 299 dead; 300 ready");
    admin.purge("jobs").dead().id(ids[2]).await?;
    assert_eq!(both().await?, "1 ready, 298 dead; 299 ready");
    admin.force_drop_queue("other").await?;
    assert_eq!(both().await?, "1 ready, 298 dead; 298 ready");
    Ok(())
}

pub(super) async fn a_send_that_commits_after_later_ones_is_counted(db: &Db) -> Verdict {
    db.needs_concurrent_writers();
    let jobs = db.jobs(jobs()).await?;
    send(db, "jobs", 300, "x".into()).await?;
    let mut open = None;
    // One sender or another is open at every count.
    for round in 0..3 {
        let mut tx = db.begin().await?;
        jobs.enqueue("slow").in_tx(&mut tx).await?;
        if let Some(earlier) = open.replace(tx) {
            earlier.commit().await?;
        }
        send(db, "jobs", 300, "x".into()).await?;
        assert_eq!(db.census("jobs").await?, format!("{} ready", 600 + 301 * round));
    }
    open.unwrap().commit().await?;
    assert_eq!(db.census("jobs").await?, "1203 ready");
    Ok(())
}

pub(super) async fn counts_add_up_while_messages_come_and_go(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let scattered =
        |count| Vec::from_iter((0..count).map(|number: i32| ranked("x", number * 37 % 101)));
    jobs.enqueue_all(scattered(2500)).await?;
    // Its time manager runs often.
    db.brisk_client().await?;
    let others = db.client().await?.queue("jobs");
    let traffic = async {
        for _ in 0..40 {
            others.enqueue_all(scattered(10)).await?;
            others.take().await?.ack().await?;
        }
        Ok(())
    };
    let all_done = async || {
        let stats = db.admin().stats("jobs").await?.total;
        assert_eq!(stats.ready + stats.in_flight + stats.dequeued, stats.enqueued);
        Ok::<_, aq_core::Error>(stats.dequeued == 40)
    };
    let counting = async {
        while !all_done().await? {}
        Ok::<_, aq_core::Error>(())
    };
    futures::try_join!(traffic, counting)?;
    assert_eq!(db.census("jobs").await?, "2860 ready");
    Ok(())
}
