//! A transformation around a producer or a consumer.

use std::sync::Arc;

use aq::ErrorKind::{TransformFailed, Unsupported};
use aq::transform::{Function, Step, Transformer};
use aq::{Body, Mapping, MessageConsumer, MessageProducer, Result, Wait};
use futures::TryStreamExt;
use tokio::sync::{Notify, Semaphore};

use crate::support::*;

on_every_store!(
    a_wrapped_producer_sends_all_or_nothing_by_the_latest_definition,
    a_wrapped_consumer_fails_a_bad_message_and_goes_on,
    a_wrapped_consumer_that_lacks_a_function_costs_no_attempt,
    a_dropped_receive_goes_on_with_the_same_message,
);

async fn a_wrapped_producer_sends_all_or_nothing_by_the_latest_definition(db: &Db) -> Result<()> {
    let (aq, admin) = (db.client().await?, db.client().await?.admin());
    admin.create_queue(queue()).await?;
    admin.create_transform("t", doubling()).await?;
    let any: Box<dyn MessageProducer> = Box::new(aq.queue("q"));
    let producer = aq.transformer("t").wrap(any);
    producer.send(n("1")).await?;
    let refused = producer.send_all(vec![n("2"), n("[]")]).await;
    assert_eq!(fails(refused, TransformFailed, "an array is not a number").index(), Some(1));
    admin.alter_transform("t", Mapping::new().set("n", "0")).await?;
    producer.send_all(vec![n("3")]).await?;

    let stored: Vec<Body> =
        aq.queue("q").browse().map_ok(|it| it.into_body()).try_collect().await?;
    assert_eq!(stored, ["2", "0"].map(|json| n(json).into_body()));
    Ok(())
}

async fn a_wrapped_consumer_fails_a_bad_message_and_goes_on(db: &Db) -> Result<()> {
    let aq = db.client().await?;
    aq.admin().create_queue(queue()).await?;
    let ids = aq.queue("q").enqueue_all(["[]", "2"].map(n)).await?;
    let any: Box<dyn MessageConsumer> = Box::new(aq.queue("q").consumer(None));
    let mut consumer = aq.compile_transform(doubling())?.wrap(any);
    let incoming = consumer.receive(Wait::No).await?.unwrap();
    assert_eq!((incoming.id(), incoming.body()), (ids[1].id(), n("4").body()));
    incoming.ack().await?;
    assert!(consumer.receive(Wait::No).await?.is_none());

    let dead = aq.queue("q").browse().dead().try_next().await?.unwrap();
    assert_eq!((dead.body(), dead.attempts()), (n("[]").body(), 2));
    assert!(dead.last_error().unwrap().contains("step 1 (mapping)"));
    Ok(())
}

async fn a_wrapped_consumer_that_lacks_a_function_costs_no_attempt(db: &Db) -> Result<()> {
    let aq = db.client().await?;
    aq.admin().create_queue(queue()).await?;
    aq.admin().create_transform("t", doubling()).await?;
    let mut consumer = aq.transformer("t").wrap(aq.queue("q").consumer(None));
    assert!(consumer.receive(Wait::No).await?.is_none());
    aq.admin().alter_transform("t", Step::function("absent")).await?;
    aq.queue("q").enqueue(n("1")).await?;
    for _ in 0..3 {
        fails(consumer.receive(Wait::No).await, Unsupported, "absent");
    }
    assert_eq!(aq.queue("q").dequeue().await?.unwrap().attempts(), 0);
    Ok(())
}

async fn a_dropped_receive_goes_on_with_the_same_message(db: &Db) -> Result<()> {
    let aq = db.client().await?;
    aq.admin().create_queue(queue()).await?;
    aq.queue("q").enqueue_all(["1", "2"].map(n)).await?;
    let shared = Arc::new((Notify::new(), Semaphore::new(0)));
    let (entered, gate) = &*shared.clone();
    let gated = Function::new_async(move |body: Body| {
        let shared = shared.clone();
        async move {
            shared.0.notify_one();
            shared.1.acquire().await.map(|_| body)
        }
    });
    let mut consumer = Transformer::new(gated).wrap(aq.queue("q").consumer(None));
    tokio::select! {
        taken = consumer.receive(Wait::No) => panic!("{taken:?}"),
        () = entered.notified() => gate.add_permits(1),
    }
    let incoming = consumer.receive(Wait::No).await?.unwrap();
    assert_eq!((incoming.body(), incoming.attempts()), (n("1").body(), 0));
    Ok(())
}
