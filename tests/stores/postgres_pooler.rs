//! PgBouncer with no direct connection beside it, which the behaviour suite always has.

use std::time::Duration;

use aq::Config;
use aq_testkit::Fixture;
use tokio::time::timeout;

use crate::PATIENCE;
use crate::fixtures::Pooled;

#[tokio::test]
#[ignore = "needs PgBouncer: run scripts/test"]
async fn a_consumer_that_cannot_listen_polls_through_pgbouncer() {
    let pooled = Pooled::create().await;
    // The engine's own polling would come too late.
    let config = || Config::default().poll_interval(PATIENCE * 10);
    let sender = config().connect(pooled.url.as_str()).await.unwrap();
    let reader = config().connect(pooled.url.as_str()).await.unwrap();
    sender.admin().create_queue("jobs").await.unwrap();
    for body in ["first", "second"] {
        let mut waiting = reader.queue("jobs").dequeue().wait(PATIENCE * 10).into_future();
        let mut tx = sender.begin().await.unwrap();
        sender.queue("jobs").enqueue(body).in_tx(&mut tx).await.unwrap();
        assert!(timeout(Duration::from_millis(300), &mut waiting).await.is_err());
        tx.commit().await.unwrap();
        let job = timeout(PATIENCE, waiting).await.unwrap().unwrap().unwrap();
        assert_eq!(job.body().as_text().unwrap(), body);
        job.ack().await.unwrap();
    }
    tokio::join!(sender.close(), reader.close());
    pooled.destroy().await;
}
