//! What Oracle adds to the standard.

use aq::{BodyKind, Mapping, QueueSpec, Subscriber};

use crate::support::*;

async fn prices(consumer: &mut Consumer) -> Result<Vec<f64>> {
    let mut prices = Vec::new();
    while let Some(message) = consumer.receive_body_no_wait::<AdtMessage>().await? {
        prices.push(message.payload::<serde_json::Value>()?["price"].as_f64().unwrap());
    }
    Ok(prices)
}

async fn define_halving(db: &Db) -> aq::Result<()> {
    let halve = Mapping::new().set("price", "source.user_data.price * 0.5");
    db.aq.admin().ensure_transform("halve", halve).await
}

async fn a_typed_queue_takes_and_gives_its_own_payload(db: &Db) -> Verdict {
    let schema = r#"{"required": ["price"]}"#;
    db.aq.admin().create_queue(QueueSpec::new("jobs").schema(schema)).await?;
    db.aq.admin().create_queue(QueueSpec::new("documents").payload(BodyKind::Xml)).await?;
    let context = db.context(AutoAcknowledge).await?;
    let producer = context.create_producer();
    fails(producer.send(jobs(), "text").await, MessageFormat);
    fails(producer.send(jobs(), AdtMessage::json(&Order { id: 1 })?).await, MessageFormat);
    fails(AdtMessage::xml("<a>"), MessageFormat);

    let mut subscriber =
        context.create_consumer(news()).condition("tab.user_data.price > 10").await?;
    for price in [3.0, 30.0] {
        producer.send(jobs(), priced(price)?.with_correlation_id("c")).await?;
        producer.send(news(), priced(price)?).await?;
    }
    let dear =
        context.create_consumer(jobs()).condition("tab.user_data.price > 10 AND corrid = 'c'");
    assert_eq!(prices(&mut dear.await?).await?, [30.0]);
    assert_eq!(prices(&mut subscriber).await?, [30.0]);

    producer.send(Queue::new("documents"), AdtMessage::xml("<a/>")?).await?;
    let document = next(&mut context.create_consumer(Queue::new("documents")).await?).await?;
    assert_eq!((document.kind(), document.to::<AdtMessage>()?.text()?), (MessageKind::Adt, "<a/>"));
    Ok(())
}

async fn a_recipient_list_replaces_the_subscriptions(db: &Db) -> Verdict {
    let context = db.context(AutoAcknowledge).await?;
    let mut listed = context.create_shared_durable_consumer(&news(), "listed").await?;
    let mut unlisted = context.create_consumer(news()).await?;
    let mut guest = context.create_topic_receiver(&news(), "guest").await?;
    let message = TextMessage::new("private").with_recipient("guest").with_recipient("listed");
    let producer = context.create_producer();
    let (got, _) = tokio::try_join!(next(&mut guest), producer.send(news(), &message))?;
    assert_eq!(label(&got), "private#1");
    assert_eq!(drain(&mut listed).await?, ["private#1"]);
    assert_eq!(drain(&mut unlisted).await?, NOTHING);
    fails(producer.send(jobs(), &message).await, IllegalArgument);
    fails(context.create_topic_receiver(&news(), "no spaces").await, IllegalArgument);
    Ok(())
}

async fn a_topic_browser_shows_one_subscription_and_can_purge_what_it_has_shown(
    db: &Db,
) -> Verdict {
    let context = db.factory().with_client_id("till").create_context().await?;
    let mut own = context.create_durable_consumer(&news(), "my feed").await?;
    let mut other = context.create_consumer(news()).await?;
    db.send(news(), &["a", "b", "c"]).await?;
    context.create_producer().send(news(), TextMessage::new("d").with_recipient("guest")).await?;
    assert_eq!(browsed(context.create_topic_browser(&news(), "guest").await?).await?, ["d#1"]);

    let mut browser = context.create_topic_browser(&news(), "my feed").await?;
    for expected in ["a#1", "b#1"] {
        assert_eq!(label(&browser.next().await.unwrap()?), expected);
    }
    assert_eq!(browser.purge_seen().await?, 2);
    assert_eq!(drain(&mut own).await?, ["c#1"]);
    assert_eq!(drain(&mut other).await?, ["a#1", "b#1", "c#1"]);
    Ok(())
}

async fn purging_a_dead_letter_leaves_another_subscribers(db: &Db) -> Verdict {
    let aq = db.client(aq::Config::default()).await;
    aq.admin().create_queue(QueueSpec::new("news").multi_consumer()).await?;
    for name in ["first", "second"] {
        aq.admin().add_subscriber("news", name).await?;
    }
    db.send(news(), &["a"]).await?;
    for name in ["first", "second"] {
        aq.queue("news").dequeue().consumer(name).await?.unwrap().reject("no").await?;
    }
    let dead = Queue::new(aq.admin().queue("news").await?.exception_queue.unwrap());
    let context = db.context(AutoAcknowledge).await?;
    let mut browser = context.create_browser(&dead).await?;
    browser.next().await.unwrap()?;
    assert_eq!(browser.purge_seen().await?, 1);
    assert_eq!(browsed(context.create_browser(&dead).await?).await?.len(), 1);
    Ok(())
}

async fn producers_consumers_and_browsers_can_transform(db: &Db) -> Verdict {
    define_halving(db).await?;
    let (context, transacted) = (db.context(AutoAcknowledge).await?, db.context(Transacted).await?);
    let halving = context.create_producer().with_transform("halve");
    halving.send(jobs(), priced(8.0)?).await?;
    halving.send_async(jobs(), priced(16.0)?).await?.await?;
    transacted.create_producer().with_transform("halve").send(jobs(), priced(32.0)?).await?;
    transacted.commit().await?;
    fails(halving.send(jobs(), vec![1_u8]).await, MessageFormat);
    fails(halving.with_transform("missing").send(jobs(), "").await, IllegalArgument);
    fails(context.create_consumer(jobs()).transform("missing").await, IllegalArgument);

    let shown = context.create_browser(&jobs()).transform("halve").await?.next().await.unwrap()?;
    assert_eq!(shown.object::<serde_json::Value>()?["price"].as_f64(), Some(2.0));
    let mut consumer = context.create_consumer(jobs()).transform("halve").await?;
    assert_eq!(prices(&mut consumer).await?, [2.0, 4.0, 8.0]);
    Ok(())
}

async fn an_administrators_subscriber_is_opened_as_it_is_and_never_deleted(db: &Db) -> Verdict {
    define_halving(db).await?;
    let admin = db.aq.admin();
    admin.create_queue(QueueSpec::new("news").multi_consumer()).await?;
    let dear = Subscriber::new("Dear").rule("tab.user_data.price > 10").transform("halve");
    admin.add_subscriber("news", dear).await?;
    let context = db.context(AutoAcknowledge).await?;
    let open = |topic| context.create_shared_durable_consumer(&topic, "Dear");
    open(news()).await?.close().await?;
    for price in [3.0, 24.0] {
        context.create_producer().send(news(), priced(price)?).await?;
    }
    fails(context.unsubscribe("Dear").await, InvalidDestination);
    open(Topic::new("sport")).await?.close().await?;

    assert_eq!(prices(&mut open(news()).selector("x = 1").await?).await?, [12.0]);
    let altered = admin.queue("news").await?.subscribers.remove(0);
    assert_eq!(
        (altered.rule.as_deref(), altered.transform.as_deref()),
        (Some("x = 1"), Some("halve"))
    );
    Ok(())
}

async fn properties_set_the_delay_and_the_exception_queue(db: &Db) -> Verdict {
    db.aq.admin().create_queue(QueueSpec::new("jobs").max_retries(0)).await?;
    db.aq.admin().create_queue(QueueSpec::exception("failed", "jobs")).await?;
    let context = db.context(ClientAcknowledge).await?;
    let message = TextMessage::new("a").with_property("JMS_OracleDelay", 3600);
    let message = message.with_property("JMS_OracleExcpQ", "failed");
    let sent = context.create_producer().send(jobs(), message).await?;
    assert_eq!(sent.delivery_time(), sent.timestamp() + HOUR);
    let mut consumer = context.create_consumer(jobs()).await?;
    assert_eq!(drain(&mut consumer).await?, NOTHING);
    db.advance_clock(2 * HOUR).await;
    assert_eq!(drain(&mut consumer).await?, ["a#1"]);
    context.recover().await?;
    assert_eq!(db.drain(Queue::new("failed")).await?, ["a#2"]);
    Ok(())
}

async fn a_remote_subscriber_forwards_what_its_selector_chooses(db: &Db) -> Verdict {
    define_halving(db).await?;
    let context = db.context(AutoAcknowledge).await?;
    let mut consumer = context.create_consumer(jobs()).await?;
    let remote = context.create_remote_subscriber(&news(), "out", "jobs");
    remote.selector("region = 'EU'").transform("halve").await?;
    let producer = context.create_producer();
    producer.send(news(), priced(2.0)?.with_property("region", "US")).await?;
    let sent = producer.send(news(), priced(8.0)?.with_property("region", "EU")).await?;
    tokio::spawn(db.aq.runner().run());

    let arrived = next(&mut consumer).await?;
    assert_eq!(
        arrived.to::<AdtMessage>()?.payload::<serde_json::Value>()?["price"].as_f64(),
        Some(4.0)
    );
    let original = arrived.property::<String>("JMS_OracleOriginalMessageID")?;
    assert_eq!(original, Some(sent.message_id().to_string()));
    context.unsubscribe_remote(&news(), "out").await?;
    fails(context.unsubscribe_remote(&news(), "out").await, InvalidDestination);
    Ok(())
}

async fn a_remote_subscriber_that_is_created_again_keeps_only_its_messages(db: &Db) -> Verdict {
    define_halving(db).await?;
    let context = db.context(AutoAcknowledge).await?;
    let remote = || context.create_remote_subscriber(&news(), "out", "jobs");
    remote().selector("region = 'EU'").transform("halve").await?;
    context.create_producer().send(news(), priced(2.0)?.with_property("region", "EU")).await?;
    remote().await?;
    let out = db.aq.admin().queue("news").await?.subscribers.remove(0);
    assert_eq!((out.rule, out.transform), (None, None));
    assert_eq!(db.counts("news").await?, (1, 0, 0));
    Ok(())
}

on_every_store!(
    a_typed_queue_takes_and_gives_its_own_payload,
    a_recipient_list_replaces_the_subscriptions,
    a_topic_browser_shows_one_subscription_and_can_purge_what_it_has_shown,
    purging_a_dead_letter_leaves_another_subscribers,
    producers_consumers_and_browsers_can_transform,
    an_administrators_subscriber_is_opened_as_it_is_and_never_deleted,
    properties_set_the_delay_and_the_exception_queue,
    a_remote_subscriber_forwards_what_its_selector_chooses,
    a_remote_subscriber_that_is_created_again_keeps_only_its_messages,
);
