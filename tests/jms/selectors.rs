//! Selectors through the API. The language itself is tested in `aq-core` and by the corpus.

use crate::support::*;

async fn a_selector_leaves_other_messages_in_the_queue(db: &Db) -> Verdict {
    let context = db.context(AutoAcknowledge).await?;
    for region in ["US", "EU"] {
        context.create_producer().with_property("region", region).send(jobs(), region).await?;
    }
    let mut europe = context.create_consumer(jobs()).selector("region = 'EU'").await?;
    assert_eq!(drain(&mut europe).await?, ["EU#1"]);
    assert_eq!(drain(&mut context.create_consumer(jobs()).selector("").await?).await?, ["US#1"]);
    Ok(())
}

async fn a_selector_sees_the_headers_that_the_sender_does(db: &Db) -> Verdict {
    db.send(jobs(), &["other"]).await?;
    let context = db.context(Transacted).await?;
    let producer = context.create_producer().with_delivery_mode(DeliveryMode::NonPersistent);
    let producer = producer.with_priority(8).with_correlation_id("c").with_message_type("t");
    let sent = producer.with_property("JMSXGroupID", "g").send(jobs(), "wanted").await?;
    context.commit().await?;

    let millis = sent.timestamp().duration_since(std::time::UNIX_EPOCH)?.as_millis();
    let selector = format!(
        "JMSMessageID = '{}' AND JMSTimestamp = {millis} AND JMSPriority = 8 AND JMSType = 't' \
         AND JMSCorrelationID = 'c' AND JMSDeliveryMode = 'NON_PERSISTENT' AND JMSXGroupID = 'g'",
        sent.message_id()
    );
    let mut consumer = context.create_consumer(jobs()).selector(selector).await?;
    assert_eq!(drain(&mut consumer).await?, ["wanted#1"]);
    Ok(())
}

async fn a_name_that_is_no_identifier_is_selected_in_double_quotes(db: &Db) -> Verdict {
    let (context, paid) = (db.context(AutoAcknowledge).await?, r#""event-type" = 'paid'"#);
    let mut subscriber = context.create_consumer(news()).selector(paid).await?;
    for event in ["sent", "paid"] {
        let producer = context.create_producer().with_property("event-type", event);
        producer.send(jobs(), event).await?;
        producer.send(news(), event).await?;
    }
    assert_eq!(drain(&mut subscriber).await?, ["paid#1"]);
    let got = context.create_consumer(jobs()).selector(paid).await?.receive().await?.unwrap();
    assert_eq!(got.property::<String>("event-type")?.as_deref(), Some("paid"));
    Ok(())
}

async fn a_bad_selector_is_refused_at_once_and_creates_nothing(db: &Db) -> Verdict {
    let context = db.context(AutoAcknowledge).await?;
    for selector in ["region = ", "a != 1", "a) OR (b", "tab.user_data.x = 1", "\u{a0}"] {
        let error = context.create_consumer(jobs()).selector(selector).await.unwrap_err();
        assert_eq!(error.kind(), InvalidSelector);
        assert!(error.native().position().is_some());
        fails(context.create_consumer(news()).selector(selector).no_local().await, InvalidSelector);
        fails(context.create_browser(&jobs()).selector(selector).await, InvalidSelector);
    }
    assert!(db.aq.admin().queues().await?.is_empty());
    Ok(())
}

async fn a_publication_that_no_selector_wants_is_counted_once_it_commits(db: &Db) -> Verdict {
    let context = db.context(Transacted).await?;
    let _europe = context.create_consumer(news()).selector("Region = 'EU'").await?;
    let producer = context.create_producer().with_property("region", "EU");
    producer.send(news(), "undone").await?;
    context.rollback().await?;
    producer.send(news(), "lost").await?;
    context.commit().await?;

    let total = db.aq.admin().stats("news").await?.routing.total;
    assert_eq!((total.unrouted_dropped, total.unrouted_refused), (1, 0));
    assert!(total.last_unrouted.unwrap().cause.unwrap().contains("differs only in case"));
    Ok(())
}

on_every_store!(
    a_publication_that_no_selector_wants_is_counted_once_it_commits,
    a_selector_leaves_other_messages_in_the_queue,
    a_selector_sees_the_headers_that_the_sender_does,
    a_name_that_is_no_identifier_is_selected_in_double_quotes,
    a_bad_selector_is_refused_at_once_and_creates_nothing,
);
