//! A PostgreSQL server of the test's own, which crashes and starts again.

use aq::Config;

use crate::own_server::OwnServer;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_connection_and_all_that_it_holds_outlive_a_crash_of_the_database() -> Result<()> {
    let server = OwnServer::create("").await;
    let aq = Config::default().connect(&server.url).await?;
    let factory = ConnectionFactory::new(aq.clone()).with_client_id("till");
    let context = factory.create_context().await?;
    let ((listener, mut heard), producer) = (exceptions(), context.create_producer());
    context.set_exception_listener(listener)?;
    let temporary = context.create_temporary_queue().await?;
    let mut subscriber = context.create_consumer(news()).await?;
    let (sender, mut listened) = tokio::sync::mpsc::unbounded_channel();
    let listening = context.create_context(AutoAcknowledge).await?;
    let handler = async move |message: ReceivedMessage| sender.send(label(&message));
    let _listener = listening.create_consumer(&temporary).await?.listen(handler)?;

    let transacted = context.create_context(Transacted).await?;
    let mut requests = transacted.create_consumer(jobs()).await?;
    producer.send(jobs(), "request").await?;
    next(&mut requests).await?;
    transacted.create_producer().send(&temporary, "discarded").await?;
    // This syncs the claim too.
    producer.send(news(), "before").await?;

    server.control("stop").await;
    let outage = tokio::time::timeout(PATIENCE, heard.recv()).await.unwrap().unwrap();
    assert_eq!(outage.kind(), Provider, "{outage}");
    assert!(outage.native().is_retryable() && std::error::Error::source(&outage).is_some());
    let (rolled_back, ()) = tokio::join!(transacted.rollback(), server.control("restart"));
    rolled_back?;

    until(async || {
        Ok(producer.send(news(), TextMessage::new("after").with_dedup_key("k")).await.is_ok())
    })
    .await?;
    assert_eq!(label(&next(&mut subscriber).await?), "before#1");
    assert_eq!(label(&next(&mut subscriber).await?), "after#1");
    assert_eq!(label(&next(&mut requests).await?), "request#2");
    transacted.create_producer().send(&temporary, "reply").await?;
    transacted.commit().await?;
    assert_eq!(tokio::time::timeout(PATIENCE, listened.recv()).await.unwrap().unwrap(), "reply#1");
    fails(factory.create_context().await, InvalidClientId);

    aq.close().await;
    server.destroy().await;
    Ok(())
}
