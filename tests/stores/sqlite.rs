//! What only SQLite does, with the application's own sqlx transactions.

use std::time::Duration;

use aq::{Aq, Config, ErrorKind, QueueSpec, SqliteStore, Wait};
use aq_testkit::Fixture;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{Executor, SqliteConnection, SqlitePool, query_scalar};

use crate::fixtures::Sqlite;

async fn shop(file: &Sqlite, foreign_keys: bool) -> (Aq<SqliteConnection>, SqlitePool) {
    let options: SqliteConnectOptions = file.url().parse().unwrap();
    let pool =
        SqlitePool::connect_lazy_with(options.create_if_missing(true).foreign_keys(foreign_keys));
    pool.execute("CREATE TABLE IF NOT EXISTS shipment (id INTEGER)").await.unwrap();
    let store = SqliteStore::new(pool.clone()).busy_timeout(Duration::from_millis(300));
    let aq = Aq::new(store).await.unwrap();
    aq.admin().ensure_queue("jobs").await.unwrap();
    (aq, pool)
}

#[tokio::test]
async fn the_file_is_put_in_wal_mode_and_everything_in_it_has_the_prefix() {
    let file = Sqlite::create().await;
    let (_aq, pool) = shop(&file, true).await;
    let strangers =
        "SELECT name FROM sqlite_schema WHERE name NOT GLOB 'aq_*' AND name NOT GLOB 'sqlite_*'";
    assert_eq!(query_scalar::<_, String>(strangers).fetch_all(&pool).await.unwrap(), ["shipment"]);
    assert_eq!(
        query_scalar::<_, String>("PRAGMA journal_mode").fetch_one(&pool).await.unwrap(),
        "wal"
    );
}

#[tokio::test]
async fn a_persistent_send_is_synced_whatever_the_applications_pool_says() {
    let file = Sqlite::create().await;
    let options: SqliteConnectOptions = file.url().parse().unwrap();
    let options = options.create_if_missing(true).synchronous(SqliteSynchronous::Off);
    let pool = SqlitePool::connect_lazy_with(options);
    let aq = Aq::new(SqliteStore::new(pool.clone())).await.unwrap();
    aq.admin().create_queue("jobs").await.unwrap();
    // A trigger runs on the connection that writes.
    let spy = "CREATE TABLE seen (level INTEGER);
               CREATE TRIGGER spy AFTER INSERT ON aq_message
               BEGIN INSERT INTO seen SELECT synchronous FROM pragma_synchronous; END";
    pool.execute(spy).await.unwrap();
    let persistent = aq::Message::text("a");
    for message in [persistent.clone(), persistent.clone().buffered(), persistent] {
        aq.queue("jobs").enqueue(message).await.unwrap();
    }
    let levels = query_scalar::<_, i64>("SELECT level FROM seen ORDER BY rowid");
    let (normal, full) = (1, 2);
    assert_eq!(levels.fetch_all(&pool).await.unwrap(), [full, normal, full]);
}

#[tokio::test]
async fn a_current_schema_opens_while_another_holds_the_write_lock() {
    let file = Sqlite::create().await;
    let (_aq, pool) = shop(&file, true).await;
    let _writing = pool.begin_with("BEGIN IMMEDIATE").await.unwrap();
    let second = Aq::new(file.open().await.busy_timeout(Duration::ZERO)).await.unwrap();
    second.admin().ensure_queue("jobs").await.unwrap();
    assert!(second.queue("jobs").dequeue().await.unwrap().is_none());
}

#[tokio::test]
async fn a_locked_file_gives_a_retryable_error_that_says_what_to_do() {
    let file = Sqlite::create().await;
    let (aq, pool) = shop(&file, true).await;
    let writing = pool.begin_with("BEGIN IMMEDIATE").await.unwrap();
    let error = aq.queue("jobs").enqueue("blocked").await.unwrap_err();
    assert!(error.kind() == ErrorKind::Busy && error.is_retryable(), "{error}");
    assert!(error.to_string().contains("in_tx"), "{error}");
    writing.rollback().await.unwrap();
    assert_eq!(aq.admin().stats("jobs").await.unwrap().total.enqueued, 0);
}

#[tokio::test]
async fn a_deferred_transaction_whose_reads_are_out_of_date_is_told_to_retry() {
    let file = Sqlite::create().await;
    let (aq, pool) = shop(&file, true).await;
    let mut tx = pool.begin().await.unwrap();
    tx.execute("SELECT count(*) FROM shipment").await.unwrap();
    aq.queue("jobs").enqueue("first").await.unwrap();
    let error = aq.queue("jobs").enqueue("second").in_tx(&mut tx).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
}

#[tokio::test]
async fn a_late_acknowledgement_undoes_the_work_with_or_without_foreign_keys() {
    for foreign_keys in [true, false] {
        let file = Sqlite::create().await;
        let (aq, pool) = shop(&file, foreign_keys).await;
        aq.queue("jobs").enqueue("withdrawn").await.unwrap();
        let job = aq.queue("jobs").dequeue().await.unwrap().unwrap();
        aq.admin().force_drop_queue("jobs").await.unwrap();

        let mut tx = pool.begin().await.unwrap();
        tx.execute("INSERT INTO shipment VALUES (1)").await.unwrap();
        assert_eq!(job.ack().in_tx(&mut tx).await.unwrap_err().kind(), ErrorKind::LeaseLost);
        assert_eq!(tx.commit().await.is_err(), foreign_keys);
        assert_eq!(
            query_scalar::<_, i64>("SELECT count(*) FROM shipment").fetch_one(&pool).await.unwrap(),
            0
        );
    }
}

#[tokio::test]
async fn an_acknowledgement_that_meets_a_newer_format_undoes_the_work() {
    let file = Sqlite::create().await;
    let (aq, pool) = shop(&file, true).await;
    aq.queue("jobs").enqueue("held").await.unwrap();
    let job = aq.queue("jobs").dequeue().await.unwrap().unwrap();
    pool.execute("UPDATE aq_state SET format = 999").await.unwrap();

    let mut tx = pool.begin().await.unwrap();
    tx.execute("INSERT INTO shipment VALUES (1)").await.unwrap();
    assert_eq!(job.ack().in_tx(&mut tx).await.unwrap_err().kind(), ErrorKind::IncompatibleFormat);
    tx.commit().await.unwrap_err();
}

#[tokio::test]
async fn nothing_is_sent_or_consumed_in_a_transaction_that_sqlite_has_rolled_back() {
    let file = Sqlite::create().await;
    let (aq, pool) = shop(&file, true).await;
    let jobs = aq.queue("jobs");
    jobs.enqueue_all(["leased", "ready"]).await.unwrap();
    let leased = jobs.dequeue().await.unwrap().unwrap();

    let mut tx = pool.begin().await.unwrap();
    let conflict = "INSERT OR ROLLBACK INTO shipment (rowid) VALUES (1), (1)";
    tx.execute(conflict).await.unwrap_err();
    for error in [
        jobs.enqueue("stray").in_tx(&mut tx).await.unwrap_err(),
        jobs.dequeue().in_tx(&mut tx).await.unwrap_err(),
        leased.ack().in_tx(&mut tx).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("rolled this transaction back"), "{error}");
    }
    let total = aq.admin().stats("jobs").await.unwrap().total;
    assert_eq!((total.enqueued, total.dequeued), (2, 0));
}

#[tokio::test]
async fn old_failures_leave_the_log() {
    let file = Sqlite::create().await;
    let (aq, pool) = shop(&file, true).await;
    aq.queue("jobs").enqueue("job").await.unwrap();
    aq.queue("jobs").dequeue().await.unwrap().unwrap().reject("no").await.unwrap();
    assert_eq!(pool.execute("UPDATE aq_failure SET at = 0").await.unwrap().rows_affected(), 1);
    let is_left = || query_scalar::<_, bool>("SELECT count(*) FROM aq_failure").fetch_one(&pool);
    let emptying = async { while is_left().await.unwrap() {} };
    tokio::time::timeout(crate::PATIENCE, emptying).await.unwrap();
}

#[tokio::test]
async fn a_transaction_that_outlasts_the_lease_time_costs_no_client_its_lease() {
    let file = Sqlite::create().await;
    let lease_time = Duration::from_secs(1);
    let client = async || {
        Aq::with_config(file.open().await, Config::default().lease_time(lease_time)).await.unwrap()
    };
    let (slow, holder, rival) = (client().await, client().await, client().await);
    slow.admin().create_queue("jobs").await.unwrap();
    slow.queue("jobs").enqueue_all(["held", "slow"]).await.unwrap();
    let held = holder.queue("jobs").dequeue().await.unwrap().unwrap();

    let outlast = async move |_: String, _: &mut SqliteConnection| {
        tokio::time::sleep(lease_time * 3).await;
        Ok::<_, aq::Error>(())
    };
    slow.queue("jobs").consumer(None).stop_after(1).process(outlast).await.unwrap();

    let total = rival.admin().stats("jobs").await.unwrap().total;
    assert_eq!((total.ready, total.in_flight, total.dequeued), (0, 1, 1));
    held.ack().await.unwrap();
    assert!(rival.queue("jobs").dequeue().wait(Wait::No).await.unwrap().is_none());
}

#[tokio::test]
async fn a_rollback_is_counted_before_the_next_writer_gets_its_turn() {
    let file = Sqlite::create().await;
    let aq = Aq::new(file.open().await).await.unwrap();
    aq.admin().create_queue(QueueSpec::new("jobs").retry_delay(Duration::ZERO)).await.unwrap();
    aq.queue("jobs").enqueue("poison").await.unwrap();
    let fail = async || {
        let mut tx = aq.begin().await.unwrap();
        let attempts = aq.queue("jobs").dequeue().in_tx(&mut tx).await.unwrap().unwrap().attempts();
        tx.rollback().await.unwrap();
        attempts
    };
    assert_eq!(futures::future::join_all((0..4).map(|_| fail())).await, [0, 1, 2, 3]);
}

#[tokio::test]
async fn a_message_row_goes_with_its_last_copy() {
    let file = Sqlite::create().await;
    let (aq, pool) = shop(&file, true).await;
    aq.admin().create_queue(QueueSpec::new("news").multi_consumer()).await.unwrap();
    let news = aq.queue("news");
    news.enqueue(aq::Message::text("extra").with_recipient("a").with_recipient("b")).await.unwrap();
    for (consumer, rows_left) in [("a", 1), ("b", 0)] {
        news.dequeue().consumer(consumer).await.unwrap().unwrap().ack().await.unwrap();
        let rows: i64 =
            query_scalar("SELECT count(*) FROM aq_message").fetch_one(&pool).await.unwrap();
        assert_eq!(rows, rows_left);
    }
}

#[tokio::test]
async fn a_header_from_sql_that_is_not_utf8_holds_up_nothing() {
    let file = Sqlite::create().await;
    let (aq, pool) = shop(&file, true).await;
    let latin_1 = "INSERT INTO aq_enqueue (queue, payload, correlation) VALUES ('jobs', 'a', CAST(x'63e9' AS TEXT))";
    pool.execute(latin_1).await.unwrap();
    assert_eq!(aq.queue("jobs").dequeue().await.unwrap().unwrap().correlation(), Some("c\u{FFFD}"));
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let file = Sqlite::create().await;
    let (_aq, pool) = shop(&file, true).await;
    pool.execute("UPDATE aq_state SET format = 999").await.unwrap();
    assert_eq!(aq::connect(&file.url()).await.unwrap_err().kind(), ErrorKind::IncompatibleFormat);
}

#[tokio::test]
async fn what_cannot_be_a_queue_file_is_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let text_file = folder.path().join("notes.txt");
    std::fs::write(&text_file, "not a database, and long enough for a header".repeat(10)).unwrap();
    for (url, cause) in [
        ("sqlite::memory:".to_owned(), "memory:"),
        ("sqlite:".to_owned(), "WAL"),
        ("sqlite:a.db?colour=red".to_owned(), "colour"),
        (format!("sqlite:{}/missing/a.db", folder.path().display()), "missing/a.db"),
        (format!("sqlite:{}", text_file.display()), "not a database"),
    ] {
        let error = aq::connect(&url).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{url}: {error}");
    }
}

#[tokio::test]
async fn the_side_file_takes_the_main_file_s_owner_and_mode() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

    let file = Sqlite::create().await;
    let main = file.url()["sqlite:".len()..].to_owned();
    std::fs::File::create(&main)
        .unwrap()
        .set_permissions(PermissionsExt::from_mode(0o660))
        .unwrap();
    if chown(&main, Some(4242), Some(4243)).is_err() {
        eprintln!("NOT RUN: a main file of another owner, which only root can make");
    }
    let (aq, _pool) = shop(&file, true).await;
    aq.queue("jobs").dequeue().await.unwrap();
    let access =
        |path: &str| std::fs::metadata(path).map(|m| (m.uid(), m.gid(), m.mode())).unwrap();
    assert_eq!(access(&format!("{main}-aq-clients")), access(&main));
}

#[tokio::test]
async fn a_side_file_that_cannot_be_used_is_named() {
    let file = Sqlite::create().await;
    std::fs::create_dir(format!("{}-aq-clients", &file.url()["sqlite:".len()..])).unwrap();
    let (aq, _pool) = shop(&file, true).await;
    let error = aq.queue("jobs").dequeue().await.unwrap_err();
    assert!(error.to_string().contains("test.db-aq-clients"), "{error}");
}
