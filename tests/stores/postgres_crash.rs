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

/// With the WAL writer stopped, such a server loses all that no commit has flushed itself.
const ASYNCHRONOUS: &str =
    "-c fsync=off -c synchronous_commit=off -c autovacuum=off -c wal_buffers=16MB";

/// Runs `work` with the WAL writer stopped, and then crashes the server.
async fn crash_after(server: &OwnServer, aq: &Aq<PgConnection>, work: impl Future<Output = ()>) {
    let mut sql = PgConnection::connect(&server.url).await.unwrap();
    let writer = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'";
    let writer: i32 = query_scalar(writer).fetch_one(&mut sql).await.unwrap();
    sql.execute("CHECKPOINT").await.unwrap();
    signal("STOP", writer).await;
    work.await;
    signal("KILL", writer).await;
    let recovery = async {
        while sql.ping().await.is_ok() {}
        while aq.admin().stats("jobs").await.is_err() {}
    };
    tokio::time::timeout(PATIENCE, recovery).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn messages_that_a_crash_puts_back_are_not_passed_over() {
    let server = OwnServer::create(ASYNCHRONOUS).await;
    let aq = Aq::new(PostgresStore::from_url(&server.url).unwrap()).await.unwrap();
    aq.admin().create_queue("jobs").await.unwrap();
    let jobs = aq.typed_queue::<usize>("jobs");
    // A client's first heartbeat flushes, so it must come before the crash is prepared.
    assert!(jobs.dequeue().await.unwrap().is_none());
    jobs.enqueue_all(0..SENT).await.unwrap();

    let mut own = PgConnection::connect(&server.url).await.unwrap();
    let taking = async {
        for _ in 0..SENT / 10 - 1 {
            let mut tx = own.begin().await.unwrap();
            jobs.dequeue().in_tx(&mut tx).batch(10).await.unwrap();
            tx.commit().await.unwrap();
        }
    };
    crash_after(&server, &aq, taking).await;

    let first = jobs.dequeue().wait(PATIENCE).await.unwrap().unwrap();
    assert_eq!(*first.body(), 0);
    drop(first);
    aq.close().await;
    server.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn what_aq_has_confirmed_survives_a_crash_although_synchronous_commit_is_off() {
    let server = OwnServer::create(ASYNCHRONOUS).await;
    // One crash for each, since a commit that flushes takes all earlier ones along.
    for counts in [(1, 0), (2, 0), (2, 1)] {
        let aq = Aq::new(PostgresStore::from_url(&server.url).unwrap()).await.unwrap();
        aq.admin().ensure_queue("jobs").await.unwrap();
        let jobs = aq.queue("jobs");
        let work = async {
            match counts {
                (1, _) => _ = jobs.enqueue("alone").await.unwrap(),
                (_, 0) => {
                    let mut tx = aq.begin().await.unwrap();
                    jobs.enqueue("in a transaction").in_tx(&mut tx).await.unwrap();
                    tx.commit().await.unwrap();
                }
                _ => jobs.dequeue().await.unwrap().unwrap().ack().await.unwrap(),
            }
        };
        crash_after(&server, &aq, work).await;
        let total = aq.admin().stats("jobs").await.unwrap().total;
        assert_eq!((total.enqueued, total.dequeued), counts);
        aq.close().await;
    }
    server.destroy().await;
}
