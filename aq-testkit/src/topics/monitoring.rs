//! The overview, live consumers and groups of dead letters.

use aq_core::monitoring::DeadLetterGroup;

use crate::support::*;

/// Each live consumer in words, such as `Ann x2 holds 1`.
async fn live(client: &Client, queue: &str) -> Result<Vec<String>> {
    let consumers = client.admin().live_consumers(queue).await?.into_iter();
    let name = |name: Option<String>| name.unwrap_or_else(|| "-".to_owned());
    Ok(consumers
        .map(|c| format!("{} x{} holds {}", name(c.consumer), c.instances, c.held))
        .collect())
}

pub(super) async fn the_overview_has_every_queue_as_it_is_now(db: &Db) -> Verdict {
    let _held = db.jobs_in_every_state().await?;
    let news = db.news(&["Ann", "bob"]).await?;
    for round in 1..=2 {
        news.enqueue_all(["a", "b"]).await?;
        news.take_as("ann").await?.ack().await?;
        let overview = db.admin().overview().await?;
        let names: Vec<_> = overview.queues.iter().map(|queue| &queue.info.name).collect();
        assert_eq!(names, [DEAD_JOBS, DEAD_NEWS, "jobs", "news"]);
        assert_eq!(overview.queues[3].stats.consumers["Ann"].ready, round);
        for queue in overview.queues {
            assert_eq!(queue.info, db.admin().queue(&queue.info.name).await?);
            assert_eq!(ageless(queue.stats), ageless(db.admin().stats(&queue.info.name).await?));
            assert_eq!(queue.rates, None);
        }
    }
    Ok(())
}

pub(super) async fn an_idle_consumer_shows_until_it_is_dropped(db: &Db) -> Verdict {
    db.news(&["Ann", "bob"]).await?;
    let client = db.client().await?;
    let first = client.queue("NEWS").consumer("ann").label("desk 4");
    let second = client.queue("news").consumer("ann");
    until(["Ann x2 holds 0"], async || live(db, "news").await).await?;

    let found = db.admin().live_consumers("news").await?.remove(0);
    let overview = db.admin().overview().await?;
    assert_eq!((found.pid, found.labels), (std::process::id(), vec!["desk 4".to_owned()]));
    assert!(std::env::current_exe().unwrap().ends_with(&found.program));
    assert!(!found.host.is_empty() && !found.program.is_empty());
    assert!(overview.at.duration_since(found.since.unwrap()).unwrap() < HOUR);
    assert_eq!(Vec::from_iter(overview.queues.iter().map(|queue| queue.live_consumers)), [0, 2]);

    drop(first);
    until(["Ann x1 holds 0"], async || live(db, "news").await).await?;
    assert_eq!(db.admin().live_consumers("news").await?[0].labels, NOTHING);
    drop(second);
    Ok(until(NOTHING, async || live(db, "news").await).await?)
}

pub(super) async fn a_worker_shows_with_what_it_holds_until_its_client_closes(db: &Db) -> Verdict {
    db.jobs_holding(&["a", "b", "c"]).await?;
    let client = db.client().await?;
    let worker = client.queue("jobs").consumer(None).concurrency(2).grace(Duration::ZERO);
    tokio::spawn(worker.process_without_tx(|_: String| std::future::pending::<Result<()>>()));
    until(["- x1 holds 2"], async || live(db, "jobs").await).await?;
    client.close().await;
    Ok(until(NOTHING, async || live(db, "jobs").await).await?)
}

pub(super) async fn a_dead_clients_consumers_go(db: &Db) -> Verdict {
    db.jobs(jobs()).await?;
    let client = db.brisk_client().await?;
    let _consumer = client.queue("jobs").consumer(None);
    until(["- x1 holds 0"], async || live(db, "jobs").await).await?;
    client.faults.cut_off();
    until(NOTHING, async || live(db, "jobs").await).await?;
    client.faults.clear();
    Ok(until(["- x1 holds 0"], async || live(db, "jobs").await).await?)
}

pub(super) async fn single_dequeues_show_for_a_while(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let mut tx = db.begin().await?;
    jobs.dequeue().in_tx(&mut tx).one().await?;
    tx.commit().await?;
    until(["- x1 holds 0"], async || live(db, "jobs").await).await?;

    db.news(&["ann"]).await?;
    let client = db.brisk_client().await?;
    let seen = async { until(["ann x1 holds 0"], async || live(db, "news").await).await };
    let waiting = client.queue("news").dequeue().consumer("ann").wait(Wait::Forever);
    tokio::select! {
        seen = seen => seen?,
        taken = waiting.into_future() => panic!("{taken:?}"),
    }
    Ok(until(NOTHING, async || live(db, "news").await).await?)
}

pub(super) async fn whoever_holds_a_message_shows(db: &Db) -> Verdict {
    db.jobs_holding(&["a"]).await?;
    let client = db.client().await?;
    let _held = client.queue("jobs").consumer(None).receive(PATIENCE).await?;
    until(["- x0 holds 1"], async || live(db, "jobs").await).await?;
    assert_eq!(db.admin().live_consumers("jobs").await?[0].since, None);
    Ok(())
}

pub(super) async fn dead_letters_are_grouped_and_a_group_is_dealt_with(db: &Db) -> Verdict {
    let news = db.news_as(news().max_retries(0), &["Ann", "bob"]).await?;
    news.enqueue_all(["a", "b", "c", "d"]).await?;
    for error in ["100% 'odd'", "100% 'odd'", "100% 'odd'", "other"] {
        news.take_as("ann").await?.reject(error).await?;
    }
    for _ in 0..2 {
        news.take_as("bob").await?.nack("100% 'odd'").await?;
    }
    news.enqueue(expiring("e", HOUR).with_recipient("ann")).await?;
    db.advance_clock(2 * HOUR).await;

    let admin = db.admin();
    let groups = admin.dead_letter_groups("news", 10).await?;
    let words = |g: &DeadLetterGroup| {
        format!("{} {} {} {:?}", g.count, g.consumer.as_ref().unwrap(), g.dead_reason, g.last_error)
    };
    let expected = [
        r#"3 Ann rejected Some("100% 'odd'")"#,
        r#"2 bob max_retries_exceeded Some("100% 'odd'")"#,
        "1 Ann expired None",
        r#"1 Ann rejected Some("other")"#,
    ];
    assert_eq!(Vec::from_iter(groups.iter().map(words)), expected);
    assert_eq!(admin.dead_letter_groups("news", 2).await?, groups[..2]);
    let seen_from_there = admin.dead_letter_groups(DEAD_NEWS, 10).await?;
    assert_eq!((seen_from_there.len(), &*seen_from_there[0].original_queue), (4, "news"));

    let dead = || news.browse().dead();
    assert_eq!(dead().last_error(None).labels().await?, ["e"]);
    assert_eq!(dead().dead_reason(DeadReason::MaxRetries).labels().await?, ["a", "b"]);
    assert_eq!(dead().original_queue("jobs").labels().await?, NOTHING);
    let redrive = admin.redrive(DEAD_NEWS).original_queue("NEWS").dead_reason(DeadReason::Rejected);
    assert_eq!(redrive.last_error("100% 'odd'").await?, 3);
    assert_eq!(admin.purge("news").dead().last_error("other").await?, 1);
    assert_eq!(admin.dead_letter_groups("news", 10).await?, groups[1..3]);
    Ok(())
}
