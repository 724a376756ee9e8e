//! Long-lived consumers as streams, and the traits that hide what is behind them.

use aq_core::{MessageConsumer, MessageProducer};

use crate::support::*;

pub(super) async fn a_stream_gives_the_messages_in_order_up_to_its_limit(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c", "d"]).await?;
    let taken: Vec<_> = jobs.consumer(None).prefetch(9).stop_after(3).try_collect().await?;
    assert_eq!(labels(&taken), ["a", "b", "c"]);
    assert_eq!(db.census("jobs").await?, "1 ready, 3 in flight");
    Ok(())
}

pub(super) async fn a_stream_with_a_condition_ends_when_it_falls_idle(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c"]).await?;
    let consumer = jobs.consumer(None).condition("tab.user_data <> 'b'").stop_when_idle(MOMENT);
    assert_eq!(labels(&consumer.try_collect::<Vec<_>>().await?), ["a", "c"]);
    Ok(())
}

pub(super) async fn a_stream_holds_only_its_prefetch_and_refunds_it(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b", "c", "d", "e"]).await?;
    let mut frugal = jobs.consumer(None);
    frugal.try_next().await?.unwrap().ack().await?;
    assert_eq!(db.census("jobs").await?, "4 ready");
    let mut eager = jobs.consumer(None).prefetch(2);
    eager.try_next().await?.unwrap().ack().await?;
    assert_eq!(db.census("jobs").await?, "1 ready, 2 in flight");
    drop(eager);
    db.until_census("jobs", "3 ready").await?;
    assert_eq!(jobs.browse().attempts().await?, [0, 0, 0]);
    Ok(())
}

pub(super) async fn a_stream_passes_over_what_it_cannot_decode(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["1", "two", "3"]).await?;
    let numbers = db.typed_queue::<u32>("jobs").consumer(None).stop_after(2);
    let numbers: Vec<_> = numbers.try_collect().await?;
    assert_eq!(Vec::from_iter(numbers.iter().map(|number| *number.body())), [1, 3]);
    assert_eq!(jobs.browse().dead().labels().await?, ["two"]);
    Ok(())
}

pub(super) async fn a_stream_sits_out_a_stopped_queue(db: &Db) -> Verdict {
    let mut consumer = db.jobs_holding(&["a"]).await?.consumer(None);
    let admin = db.client().await?.admin();
    admin.stop_queue("jobs", Direction::Dequeue).await?;
    assert!(consumer.receive(MOMENT).await?.is_none());
    let (taken, ()) = futures::try_join!(consumer.try_next(), async {
        db.faults.until_asleep().await;
        admin.start_queue("jobs", Direction::Dequeue).await
    })?;
    assert_eq!(taken.unwrap().label(), "a");
    Ok(())
}

pub(super) async fn a_stream_fails_and_ends_when_its_subscriber_is_removed(db: &Db) -> Verdict {
    let mut consumer = db.news(&["ann"]).await?.consumer("ann");
    let admin = db.client().await?.admin();
    let (next, removed) = futures::join!(consumer.try_next(), async {
        db.faults.until_asleep().await;
        admin.remove_subscriber("news", "ann").await
    });
    removed?;
    fails(next, NotFound).ora(24035);
    assert!(consumer.next().await.is_none());
    Ok(())
}

pub(super) async fn a_queue_serves_as_any_producer_and_consumer(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut consumer: Box<dyn MessageConsumer> = Box::new(jobs.consumer(None));
    let producer: Box<dyn MessageProducer> = Box::new(jobs);
    let mut ids = vec![producer.send("a".into()).await?];
    ids.extend(producer.send_all(vec!["b".into(), "c".into()]).await?);

    consumer.receive(Wait::No).await?.unwrap().nack("not yet").await?;
    for (id, last_error) in ids.into_iter().zip([Some("not yet"), None, None]) {
        let incoming = consumer.receive(Wait::Forever).await?.unwrap();
        assert_eq!((incoming.id(), incoming.last_error()), (id, last_error));
        incoming.ack().await?;
    }
    assert!(consumer.receive(Wait::No).await?.is_none());
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}
