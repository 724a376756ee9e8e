//! The application's own sqlx transactions, whose end AQ does not see, on both databases.

use std::time::Duration;

use aq::store::Store;
use aq::{Aq, Config, ErrorKind, Message, Queue, QueueSpec};
use aq_testkit::Fixture;
use futures::{FutureExt, TryStreamExt};
use sqlx::{Acquire, Database, Pool};

use crate::PATIENCE;

trait HasPool<DB: Database>: Sized + Store<Connection = DB::Connection> {
    fn application_pool(&self) -> Pool<DB>;
}

impl HasPool<sqlx::Sqlite> for aq::SqliteStore {
    fn application_pool(&self) -> sqlx::SqlitePool {
        self.pool().clone()
    }
}

impl HasPool<sqlx::Postgres> for aq::PostgresStore {
    fn application_pool(&self) -> sqlx::PgPool {
        self.pool().clone()
    }
}

struct Shop<DB: Database> {
    aq: Aq<DB::Connection>,
    pool: Pool<DB>,
    jobs: Queue<String, DB::Connection>,
}

impl<DB: Database> Shop<DB> {
    async fn pending(&self) -> Vec<(String, u32)> {
        self.jobs
            .browse()
            .map_ok(|job| (job.body().clone(), job.attempts()))
            .try_collect()
            .await
            .unwrap()
    }
}

async fn with_shop<F, DB>(test: impl AsyncFnOnce(&Shop<DB>))
where
    F: Fixture<Store: HasPool<DB>>,
    DB: Database,
{
    let fixture = F::create().await;
    let store = fixture.open().await;
    let pool = store.application_pool();
    let aq =
        Aq::with_config(store, Config::default().lease_time(Duration::from_secs(3))).await.unwrap();
    aq.admin().create_queue(QueueSpec::new("jobs").retry_delay(Duration::ZERO)).await.unwrap();
    let shop = Shop { jobs: aq.typed_queue("jobs"), aq, pool };
    test(&shop).await;
    shop.aq.close().await;
    fixture.destroy().await;
}

macro_rules! on_both {
    ($($test:ident),*) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::with_shop::<crate::fixtures::Sqlite, _>(super::$test).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL: run scripts/test"]
            async fn $test() {
                super::with_shop::<crate::fixtures::Postgres, _>(super::$test).await;
            }
        )*}
    };
}

on_both!(
    only_a_commit_sends_or_consumes,
    a_rolled_back_acknowledgement_returns_the_message_counted_once,
    an_acknowledgement_undone_by_a_savepoint_returns_the_message,
    a_jms_session_commits_with_the_transaction_or_not_at_all,
    a_refusal_leaves_the_transaction_usable,
    a_dropped_dequeue_removes_nothing_even_if_the_transaction_commits,
    a_connection_outside_a_transaction_or_of_another_type_is_refused
);

async fn only_a_commit_sends_or_consumes<DB: Database>(shop: &Shop<DB>) {
    let mut tx = shop.pool.begin().await.unwrap();
    shop.jobs.enqueue("undone".to_owned()).in_tx(&mut tx).await.unwrap();
    drop(tx);
    let mut tx = shop.pool.begin().await.unwrap();
    shop.aq.erased().queue("jobs").enqueue("kept").in_tx(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(shop.pending().await, [("kept".to_owned(), 0)]);

    let mut tx = shop.pool.begin().await.unwrap();
    shop.jobs.dequeue().in_tx(&mut tx).await.unwrap().unwrap();
    tx.rollback().await.unwrap();
    let mut tx = shop.pool.begin().await.unwrap();
    assert_eq!(shop.jobs.dequeue().in_tx(&mut tx).await.unwrap().unwrap().body(), "kept");
    tx.commit().await.unwrap();
    assert_eq!(shop.pending().await, []);
}

async fn a_rolled_back_acknowledgement_returns_the_message_counted_once<DB: Database>(
    shop: &Shop<DB>,
) {
    shop.jobs.enqueue("job".to_owned()).await.unwrap();
    for attempts in 0..3 {
        let job = shop.jobs.dequeue().wait(PATIENCE).await.unwrap().unwrap();
        assert_eq!(job.attempts(), attempts);
        let mut tx = shop.pool.begin().await.unwrap();
        job.ack().in_tx(&mut tx).await.unwrap();
        if attempts < 2 { tx.rollback().await } else { tx.commit().await }.unwrap();
    }
    assert_eq!(shop.pending().await, []);
}

async fn an_acknowledgement_undone_by_a_savepoint_returns_the_message<DB: Database>(
    shop: &Shop<DB>,
) {
    shop.jobs.enqueue("job".to_owned()).await.unwrap();
    let job = shop.jobs.dequeue().await.unwrap().unwrap();
    let mut tx = shop.pool.begin().await.unwrap();
    let mut savepoint = tx.begin().await.unwrap();
    job.ack().in_tx(&mut savepoint).await.unwrap();
    savepoint.rollback().await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(shop.jobs.dequeue().wait(PATIENCE).await.unwrap().unwrap().attempts(), 1);
}

async fn a_jms_session_commits_with_the_transaction_or_not_at_all<DB: Database>(shop: &Shop<DB>) {
    use aq::jms::{self, ConnectionFactory, SessionMode, TextMessage};

    shop.jobs.enqueue("request".to_owned()).await.unwrap();
    let context = ConnectionFactory::new(shop.aq.clone())
        .create_context_with(SessionMode::Transacted)
        .await
        .unwrap();
    let jobs = jms::Queue::new("jobs");
    for commits in [false, true] {
        let mut consumer = context.create_consumer(&jobs).await.unwrap();
        let request = consumer.receive_timeout(PATIENCE).await.unwrap().unwrap();
        assert_eq!(request.object::<String>().unwrap(), "request");
        context.create_producer().send(&jobs, TextMessage::new("reply")).await.unwrap();
        let mut tx = shop.pool.begin().await.unwrap();
        context.commit_in(&mut tx).await.unwrap();
        if commits { tx.commit().await } else { tx.rollback().await }.unwrap();
    }
    assert_eq!(shop.pending().await, [("reply".to_owned(), 0)]);
}

async fn a_refusal_leaves_the_transaction_usable<DB: Database>(shop: &Shop<DB>) {
    let (admin, gone) = (shop.aq.admin(), shop.aq.queue("gone"));
    admin.create_queue("gone").await.unwrap();
    gone.enqueue("so that its definition is cached").await.unwrap();
    admin.force_drop_table("gone").await.unwrap();

    let mut tx = shop.pool.begin().await.unwrap();
    shop.jobs.enqueue("before".to_owned()).in_tx(&mut tx).await.unwrap();
    assert_eq!(gone.enqueue("a").in_tx(&mut tx).await.unwrap_err().kind(), ErrorKind::NotFound);
    let with_nul = Message::new("a".to_owned()).with_correlation("\0");
    assert_eq!(
        shop.jobs.enqueue(with_nul).in_tx(&mut tx).await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    shop.jobs.enqueue("after".to_owned()).in_tx(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(shop.pending().await, [("before".to_owned(), 0), ("after".to_owned(), 0)]);
}

async fn a_dropped_dequeue_removes_nothing_even_if_the_transaction_commits<DB: Database>(
    shop: &Shop<DB>,
) {
    shop.jobs.enqueue("job".to_owned()).await.unwrap();
    for polls in 1.. {
        let mut tx = shop.pool.begin().await.unwrap();
        let (mut dequeue, mut polled) = (shop.jobs.dequeue().in_tx(&mut tx).into_future(), 0);
        // The future is dropped just before the poll that would have taken its next step.
        let received = std::future::poll_fn(|cx| {
            polled += 1;
            if polled > polls { None.into() } else { dequeue.poll_unpin(cx).map(Result::unwrap) }
        });
        let received = received.await;
        drop(dequeue);
        tx.commit().await.unwrap();
        if received.is_some() {
            assert!(polls > 1);
            return assert_eq!(shop.pending().await, []);
        }
        assert_eq!(shop.pending().await, [("job".to_owned(), 0)], "dropped after {polls} polls");
    }
}

async fn a_connection_outside_a_transaction_or_of_another_type_is_refused<DB: Database>(
    shop: &Shop<DB>,
) {
    shop.jobs.enqueue("job".to_owned()).await.unwrap();
    let mut connection = shop.pool.acquire().await.unwrap();
    let outside = shop.jobs.dequeue().in_tx(&mut connection).await.unwrap_err();
    let foreign = shop.aq.erased().queue("jobs").dequeue().in_tx(&mut 42).await.unwrap_err();
    for error in [outside, foreign] {
        assert!(error.to_string().contains("needs an open transaction"), "{error}");
    }
    assert_eq!(shop.pending().await, [("job".to_owned(), 0)]);
}
