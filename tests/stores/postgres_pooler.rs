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

#[tokio::test]
#[ignore = "needs PgBouncer: run scripts/test"]
async fn a_client_that_goes_through_pgbouncer_unawares_is_told_of_aq_pooler() {
    let pooled = Pooled::create().await;
    let mut plain = pooled.url.clone();
    plain.set_query(None);
    // From version 1.24 it would keep track of prepared statements. Old ones refuse this setting.
    let mut psql = tokio::process::Command::new("psql");
    let console = plain.join("pgbouncer").unwrap();
    psql.args([console.as_str(), "-Xc", "SET max_prepared_statements = 0"]).output().await.unwrap();
    aq::connect(pooled.url.as_str()).await.unwrap().close().await;

    // A client may be lucky, until it meets a session that another has used.
    let connecting = async {
        loop {
            match aq::connect(plain.as_str()).await {
                Ok(lucky) => lucky.close().await,
                Err(error) => break error,
            }
        }
    };
    let error = timeout(PATIENCE, connecting).await.unwrap();
    assert!(error.to_string().contains("add aq_pooler=true"), "{error}");
    pooled.destroy().await;
}
