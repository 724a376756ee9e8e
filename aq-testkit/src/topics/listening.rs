//! Waiting on several queues at once.

use aq_core::DeliveryModes;

use crate::support::*;

pub(super) async fn a_listener_is_woken_and_names_the_queue_and_consumer(db: &Db) -> Verdict {
    let (_, news) = (db.jobs(jobs()).await?, db.news(&["ann", "bob"]).await?);
    let waiter = db.client().await?;
    let mut listener = waiter.listen().on("jobs", None).on("news", "ann");
    news.enqueue(Message::text("not for ann").with_recipient("bob")).await?;
    assert_eq!(listener.next(MOMENT).await?, None);

    let (heard, _) = futures::try_join!(listener.next(Wait::Forever), async {
        waiter.faults.until_asleep().await;
        news.enqueue("a").await
    })?;
    let heard = heard.unwrap();
    assert_eq!((heard.queue.as_str(), heard.consumer.as_deref()), ("news", Some("ann")));
    Ok(())
}

pub(super) async fn a_listener_takes_nothing_and_is_fair(db: &Db) -> Verdict {
    db.jobs_holding(&["a"]).await?;
    db.news(&["ann"]).await?.enqueue("a").await?;
    let mut listener = db.listen().on("jobs", None).on("news", "ann");
    for expected in ["jobs", "news", "jobs", "news"] {
        assert_eq!(listener.next(Wait::No).await?.unwrap().queue, expected);
    }
    assert_eq!(db.queue("jobs").take().await?.attempts(), 0);
    Ok(())
}

pub(super) async fn a_listener_hears_only_what_could_be_taken(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(["held", "behind it"].map(|l| Message::text(l).with_group_key("key"))).await?;
    jobs.enqueue(delayed("waiting", HOUR)).await?;
    let _held = jobs.take().await?;
    let mut listener = db.listen().on("jobs", None);
    assert_eq!(listener.next(Wait::No).await?, None);
    jobs.enqueue(delayed("soon", MOMENT)).await?;
    assert!(listener.next(Wait::Forever).await?.is_some());
    Ok(())
}

pub(super) async fn a_listener_reports_and_chooses_the_delivery_mode(db: &Db) -> Verdict {
    db.jobs(jobs()).await?.enqueue(buffered("a")).await?;
    let listener = || db.listen().on("jobs", None);
    assert!(listener().next(Wait::No).await?.unwrap().is_buffered);
    assert_eq!(listener().modes(DeliveryModes::Persistent).next(Wait::No).await?, None);
    Ok(())
}

pub(super) async fn a_listener_needs_started_queues_and_fitting_names(db: &Db) -> Verdict {
    let _ = (db.jobs(jobs()).await?, db.news(&["ann"]).await?);
    let hear = async |queue, name: Option<&str>| db.listen().on(queue, name).next(Wait::No).await;
    fails(hear("news", None).await, InvalidInput).ora(25231);
    fails(hear("jobs", Some("ann")).await, InvalidInput);
    fails(hear("nowhere", None).await, NotFound);
    fails(db.listen().next(Wait::Forever).await, InvalidInput);
    db.client().await?.admin().stop_queue("jobs", Direction::Dequeue).await?;
    fails(hear("jobs", None).await, Stopped).ora(25253);
    Ok(())
}
