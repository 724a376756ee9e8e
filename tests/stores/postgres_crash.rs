//! A server of the test's own, which recovers from the death of one of its processes.

use aq::{Aq, PostgresStore};
use sqlx::{Connection, Executor, PgConnection, query_scalar};
use tokio::process::Command;

use crate::PATIENCE;
use crate::own_server::OwnServer;

const SENT: usize = 600;

async fn signal(name: &str, process: i32) {
    let kill = Command::new("sh").args(["-c", &format!("kill -s {name} {process}")]).status();
    assert!(kill.await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn messages_that_a_crash_puts_back_are_not_passed_over() {
    // With the WAL writer stopped, such a server loses all that follows a checkpoint.
    let options = "-c fsync=off -c synchronous_commit=off -c autovacuum=off -c wal_buffers=16MB";
    let server = OwnServer::create(options).await;
    let aq = Aq::new(PostgresStore::from_url(&server.url).unwrap()).await.unwrap();
    aq.admin().create_queue("jobs").await.unwrap();
    let jobs = aq.typed_queue::<usize>("jobs");
    jobs.enqueue_all(0..SENT).await.unwrap();

    let mut sql = PgConnection::connect(&server.url).await.unwrap();
    let writer = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'";
    let writer: i32 = query_scalar(writer).fetch_one(&mut sql).await.unwrap();
    sql.execute("CHECKPOINT").await.unwrap();
    signal("STOP", writer).await;
    for _ in 0..SENT / 10 - 1 {
        jobs.dequeue().batch(10).await.unwrap().ack().await.unwrap();
    }
    signal("KILL", writer).await;
    let recovery = async {
        while sql.ping().await.is_ok() {}
        while aq.admin().stats("jobs").await.is_err() {}
    };
    tokio::time::timeout(PATIENCE, recovery).await.unwrap();

    let first = jobs.dequeue().wait(PATIENCE).await.unwrap().unwrap();
    assert_eq!(*first.body(), 0);
    drop(first);
    aq.close().await;
    server.destroy().await;
}
