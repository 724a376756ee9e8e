//! Starting, stopping and closing; client ids.

use crate::support::*;

async fn a_connection_delivers_only_while_it_is_started(db: &Db) -> Verdict {
    let connection = db.factory().create_connection().await?;
    let session = connection.create_session(AutoAcknowledge).await?;
    let producer = session.create_producer(jobs()).await?;
    let mut consumer = session.create_consumer(jobs()).prefetch(5).await?;
    producer.send("one").await?;
    producer.send("two").await?;
    assert!(consumer.receive_timeout(MOMENT).await?.is_none());

    let (got, started) = tokio::join!(next(&mut consumer), connection.start());
    assert_eq!(label(&started.and(got)?), "one#1");
    for _ in 0..2 {
        connection.stop().await?;
    }
    producer.send("three").await?;
    assert!(consumer.receive_timeout(MOMENT).await?.is_none());
    for _ in 0..2 {
        connection.start().await?;
    }
    assert_eq!(drain(&mut consumer).await?, ["two#1", "three#1"]);

    let stop_then_send = async { connection.stop().await.and(producer.send("four").await) };
    let (got, sent) = tokio::join!(consumer.receive_timeout(2 * MOMENT), stop_then_send);
    assert!(sent.and(got)?.is_none());
    Ok(())
}

async fn closing_ends_pending_receives_and_refuses_later_calls(db: &Db) -> Verdict {
    db.send(jobs(), &["a"]).await?;
    let connection = db.factory().create_connection().await?;
    let session = connection.create_session(ClientAcknowledge).await?;
    let producer = session.create_producer(jobs()).await?;
    let (mut consumer, mut stream) =
        (session.create_consumer(jobs()).await?, session.create_consumer(news()).await?);
    let mut browser = session.create_browser(&jobs()).await?;
    connection.start().await?;
    let message = next(&mut consumer).await?;

    let (got, item, closed) = tokio::join!(consumer.receive(), stream.next(), connection.close());
    assert!(closed.and(got)?.is_none() && item.is_none());
    assert_eq!(message.text()?, "a");
    fails(message.acknowledge().await, IllegalState);
    fails(consumer.receive().await, IllegalState);
    fails(producer.send("").await, IllegalState);
    fails(browser.next().await.unwrap(), IllegalState);
    fails(session.create_consumer(jobs()).await, IllegalState);
    fails(session.create_producer(jobs()).await, IllegalState);
    fails(session.create_browser(&jobs()).await, IllegalState);
    fails(session.create_temporary_queue().await, IllegalState);
    fails(session.unsubscribe("feed").await, IllegalState);
    fails(session.recover().await, IllegalState);
    fails(connection.create_session(AutoAcknowledge).await, IllegalState);
    fails(connection.start().await, IllegalState);
    fails(connection.stop().await, IllegalState);
    fails(connection.set_exception_listener(drop), IllegalState);
    consumer.close().await?;
    session.close().await?;
    connection.close().await?;
    assert_eq!(db.drain(jobs()).await?, ["a#2"]);
    assert_eq!(db.subscribers("news").await?, NOTHING);
    Ok(())
}

async fn a_close_that_is_dropped_goes_on(db: &Db) -> Verdict {
    db.send(jobs(), &["a"]).await?;
    let context = db.context(ClientAcknowledge).await?;
    let temporary = context.create_temporary_queue().await?;
    next(&mut context.create_consumer(jobs()).await?).await?;
    drop(futures::poll!(Box::pin(context.close())));
    until(async || Ok(!db.has_queue(temporary.name()).await?)).await?;
    assert_eq!(db.drain(jobs()).await?, ["a#2"]);
    Ok(())
}

async fn one_connection_at_a_time_has_a_client_id(db: &Db) -> Verdict {
    let (here, there) = (db.factory().with_client_id("Till 1"), db.elsewhere().await);
    let connection = here.create_connection().await?;
    assert_eq!(connection.client_id(), Some("Till 1"));
    fails(here.create_context().await, InvalidClientId);
    let rival = there.clone().with_client_id("Till 1");
    assert!(fails(rival.create_connection().await, InvalidClientId).contains("'Till 1' is in use"));
    there.clone().with_client_id("till 1").create_connection().await?;
    for id in [String::new(), "\0".into(), "a".repeat(129)] {
        fails(there.clone().with_client_id(id).create_connection().await, InvalidClientId);
    }

    connection.close().await?;
    drop(rival.create_connection().await?);
    until(async || Ok(here.create_connection().await.is_ok())).await?;
    Ok(())
}

/// So short a lease has each connection look at its id while some of the closes are under way.
async fn a_closed_connection_never_takes_its_client_id_back(db: &Db) -> Verdict {
    let aq = db.client(aq::Config::default().lease_time(Duration::from_millis(100))).await;
    // No other client may take this one for dead.
    db.aq.close().await;
    let factory = ConnectionFactory::new(aq).with_client_id("till");
    for millis in (10..20).cycle().take(40) {
        let connection = factory.create_connection().await?;
        tokio::time::sleep(Duration::from_millis(millis)).await;
        connection.close().await?;
    }
    Ok(())
}

async fn the_metadata_names_the_standard_and_the_provider(db: &Db) -> Verdict {
    let metadata = db.factory().create_connection().await?.metadata();
    assert_eq!((metadata.jms_version, metadata.provider_name), ("3.1", "AQ"));
    assert_eq!(metadata.provider_version, env!("CARGO_PKG_VERSION"));
    for required in ["JMSXDeliveryCount", "JMSXGroupID", "JMSXGroupSeq"] {
        assert!(metadata.jmsx_property_names.contains(&required));
    }
    Ok(())
}

async fn closing_the_client_ends_its_connections(db: &Db) -> Verdict {
    let aq = db.client(aq::Config::default()).await;
    let context =
        ConnectionFactory::new(aq.clone()).with_client_id("till").create_context().await?;
    let mut consumer = context.create_consumer(news()).await?;
    let (item, ()) = tokio::join!(consumer.next(), aq.close());
    assert!(item.is_none());
    fails(context.create_producer().send(news(), "").await, IllegalState);
    assert_eq!(db.subscribers("news").await?, NOTHING);
    db.factory().with_client_id("till").create_connection().await?;
    context.close().await?;
    Ok(())
}

/// Does not compile unless handles can be shared and every call can run in a task.
async fn a_whole_conversation_can_run_in_a_task(db: &Db) -> Verdict {
    let factory = std::sync::Arc::new(db.factory().with_client_id("till"));
    let conversation = tokio::spawn(async move {
        let context = factory.create_context_with(Transacted).await?;
        let queue = context.create_temporary_queue().await?;
        let producer = Session::create_producer(&context, &queue).await?;
        producer.send_async(ObjectMessage::new(Order { id: 1 })).await?.await?;
        producer.send(&TextMessage::new("purged")).await?;
        producer.close().await;
        context.commit().await?;
        let mut consumer = context.create_consumer(&queue).await?;
        let order = consumer.receive_body::<Order>().await?;
        let mut browser = context.create_browser(&queue).await?;
        browser.next().await.unwrap()?.acknowledge().await?;
        let purged = browser.purge_seen().await?;
        context.rollback().await?;
        context.stop().await?;
        consumer.listen(async |_| Err("stopped"))?.remove().await?.close().await?;
        queue.delete().await?;
        context.create_durable_consumer(&news(), "feed").await?.close().await?;
        context.unsubscribe("feed").await?;
        context.close().await.map(|()| (order, purged))
    });
    assert_eq!(conversation.await??, (Some(Order { id: 1 }), 1));
    Ok(())
}

on_every_store!(
    a_connection_delivers_only_while_it_is_started,
    closing_ends_pending_receives_and_refuses_later_calls,
    a_close_that_is_dropped_goes_on,
    one_connection_at_a_time_has_a_client_id,
    a_closed_connection_never_takes_its_client_id_back,
    the_metadata_names_the_standard_and_the_provider,
    closing_the_client_ends_its_connections,
    a_whole_conversation_can_run_in_a_task,
);
