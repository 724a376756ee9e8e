//! A worker on PostgreSQL acknowledges, commits and begins the next transaction in one exchange.
//! With a `prefetch`, the next message is always at hand for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use aq::{HandlerError, Message, QueueSpec, Received, State};
use aq_testkit::Fixture;
use sqlx::{Executor, PgConnection, query, query_scalar};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::cable::through;
use crate::shop::{Shop, tests};

/// Two orders with one number fail the second's commit.
const SHIPMENTS: &str = "CREATE TABLE shipment (
    id bigint UNIQUE DEFERRABLE INITIALLY DEFERRED, at bigint DEFAULT aq._now(), level text)";

async fn ship(id: i64, tx: &mut PgConnection) -> sqlx::Result<()> {
    query("INSERT INTO shipment (id) VALUES ($1)").bind(id).execute(tx).await.map(drop)
}

async fn shop_with(shop: &Shop, orders: &[i64]) -> aq::Consumer<aq::Body, PgConnection> {
    shop.pool.execute(SHIPMENTS).await.unwrap();
    shop.aq.typed_queue::<i64>("jobs").enqueue_all(orders.to_vec()).await.unwrap();
    shop.aq.queue("jobs").consumer(None).prefetch(orders.len()).stop_after(orders.len() as u64)
}

async fn shipped(shop: &Shop) -> Vec<i64> {
    query_scalar("SELECT id FROM shipment ORDER BY at").fetch_all(&shop.pool).await.unwrap()
}

/// Passes connections on to the server, and spoils the setting that follows each chained BEGIN.
async fn spoil_chained_begins(listener: TcpListener, port: u16, spoiled: Arc<AtomicU32>) {
    const CHAIN: &[u8] = b"COMMIT; BEGIN; SET LOCAL client_connection_check_interval = ";
    let mut connections = tokio::task::JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let ((mut asked, mut to_client), (mut answered, mut to_server)) =
            (client.into_split(), server.into_split());
        connections
            .spawn(async move { drop(tokio::io::copy(&mut answered, &mut to_client).await) });
        let spoiled = spoiled.clone();
        connections.spawn(async move {
            let mut bytes = vec![0; 1 << 16];
            while let Ok(count @ 1..) = asked.read(&mut bytes).await {
                if let Some(at) = bytes[..count].windows(CHAIN.len()).position(|it| it == CHAIN) {
                    bytes[at + CHAIN.len()] = b'-';
                    spoiled.fetch_add(1, Ordering::Relaxed);
                }
                to_server.write_all(&bytes[..count]).await.ok();
            }
        });
    }
}

tests! {
    async fn a_commit_stands_although_the_next_transaction_does_not_begin(shop) {
        if shop.database.connect().await.server_version_num() < Some(140_000) {
            return eprintln!("NOT RUN: before PostgreSQL 14, nothing that can fail follows a chained BEGIN");
        }
        drop(shop_with(&shop, &[1, 2, 3]).await);
        let (listener, url) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), &shop.database.url);
        let (spoilt_url, spoiled) = (through(url, &[listener.local_addr().unwrap().port()]), Arc::default());
        let proxy = tokio::spawn(spoil_chained_begins(listener, url.port().unwrap(), Arc::clone(&spoiled)));
        let aq = aq::connect(&spoilt_url).await.unwrap().typed::<PgConnection>().unwrap();
        aq.queue("jobs").consumer(None).prefetch(3).stop_after(3).process(ship).await.unwrap();
        assert!(spoiled.load(Ordering::Relaxed) > 0);
        assert_eq!((shipped(&shop).await, shop.attempts("jobs").await), (vec![1, 2, 3], vec![]));
        assert_eq!(shop.aq.admin().stats("jobs").await.unwrap().total.dequeued, 3);
        aq.close().await;
        proxy.abort();
    }

    async fn a_message_that_a_failed_commit_puts_back_does_not_wait_for_an_idle_claim(shop) {
        let fail = "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$
                    BEGIN PERFORM pg_advisory_xact_lock(7); RAISE 'planned'; END $$;
                    CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON shipment INITIALLY DEFERRED
                    FOR EACH ROW WHEN (new.id = 1) EXECUTE FUNCTION fail()";
        let mut gate = shop.database.connect().await;
        for statement in [SHIPMENTS, fail, "SELECT pg_advisory_lock(7)"] {
            gate.execute(statement).await.unwrap();
        }
        shop.aq.admin().create_queue(QueueSpec::new("orders").max_retries(0)).await.unwrap();
        let (orders, may_finish) = (shop.aq.typed_queue::<i64>("orders"), Arc::new(Notify::new()));
        orders.enqueue(Message::new(1).with_group_key("g")).await.unwrap();
        orders.enqueue_all([2, 3]).await.unwrap();
        let second = may_finish.clone();
        let handler = async move |id: i64, tx: &mut PgConnection| {
            if id == 2 {
                second.notified().await;
            }
            ship(id, tx).await
        };
        let worker = tokio::spawn(orders.consumer(None).follow_groups().prefetch(1).concurrency(2).process(handler));
        // The first handler has taken order 3 and is committing, and the other slot finds nothing to do.
        shop.until("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory')").await;
        may_finish.notify_one();
        shop.until("SELECT NOT aq._is_unlocked(aq._lock_key('awaited', id)) FROM aq.queue WHERE name = 'orders'").await;
        assert_eq!((shipped(&shop).await, shop.aq.admin().stats("orders").await.unwrap().total.in_flight), (vec![2], 2));
        drop(gate);
        shop.until("SELECT EXISTS (SELECT FROM shipment WHERE id = 3)").await;
        worker.abort();
    }

    async fn no_claim_overtakes_what_a_failed_release_left_behind(shop) {
        let fail_once = "CREATE SEQUENCE releases;
            CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN IF nextval('public.releases') = 1 THEN RAISE 'planned' USING ERRCODE = 'XX000'; END IF; RETURN new; END $$;
            CREATE TRIGGER fail_once BEFORE UPDATE ON aq.t1_copy FOR EACH ROW
            WHEN (old.token IS NOT NULL AND new.token IS NULL AND new.attempts = 0) EXECUTE FUNCTION fail_once()";
        shop.pool.execute(SHIPMENTS).await.unwrap();
        shop.pool.execute(fail_once).await.unwrap();
        let orders = shop.aq.typed_queue::<i64>("jobs");
        orders.enqueue(Message::new(0).with_group_key("g")).await.unwrap();
        orders.enqueue_all(1..10).await.unwrap();
        // The failure of a group's member has the worker release the five that it has claimed ahead.
        let handler = async |order: Received<i64>, tx: &mut PgConnection| match (*order.body(), order.attempts()) {
            (id @ 1.., 0) => Ok(ship(id, tx).await?),
            _ => Err(HandlerError::retry_after(crate::PATIENCE * 10, "planned")),
        };
        orders.consumer(None).follow_groups().prefetch(5).stop_after(10).process(handler).await.unwrap();
        assert_eq!(shipped(&shop).await, Vec::from_iter(1..10));
        assert!(query_scalar::<_, bool>("SELECT last_value > 1 FROM releases").fetch_one(&shop.pool).await.unwrap());
    }

    async fn a_run_of_handlers_shares_a_connection_and_no_setting(shop) {
        let handler = async |id: i64, tx: &mut PgConnection| {
            let insert = query("INSERT INTO shipment (id, level) VALUES ($1, pg_backend_pid() || current_setting('work_mem'))");
            insert.bind(id).execute(&mut *tx).await?;
            tx.execute("SET LOCAL work_mem = '77kB'").await.map(drop)
        };
        shop_with(&shop, &[1, 2, 3]).await.process(handler).await.unwrap();
        let kinds = query_scalar::<_, i64>("SELECT count(DISTINCT level) FROM shipment");
        assert_eq!((shipped(&shop).await, kinds.fetch_one(&shop.pool).await.unwrap()), (vec![1, 2, 3], 1));
        shop.until("SELECT NOT EXISTS (SELECT FROM pg_stat_activity
                    WHERE datname = current_database() AND state LIKE 'idle in%')").await;
    }

    async fn a_commit_begins_the_next_transaction_only_if_its_message_is_at_hand(shop) {
        let orders = shop_with(&shop, &[1, 2, 3]).await;
        let spy = "CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$
                   BEGIN UPDATE shipment SET level = current_query() WHERE id = new.id; RETURN NULL; END $$;
                   CREATE CONSTRAINT TRIGGER spy AFTER INSERT ON shipment INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION spy()";
        shop.pool.execute(spy).await.unwrap();
        orders.process(ship).await.unwrap();
        let chained = query_scalar::<_, bool>("SELECT level ~ 'consume.*COMMIT; BEGIN' FROM shipment ORDER BY id");
        assert_eq!(chained.fetch_all(&shop.pool).await.unwrap(), [true, true, false]);
    }

    async fn a_commit_that_fails_in_a_run_charges_its_own_message(shop) {
        shop_with(&shop, &[1, 2, 1, 3, 4]).await.process(ship).await.unwrap();
        assert_eq!(shipped(&shop).await, [1, 2, 3, 4]);
        assert_eq!(shop.attempts("jobs").await, [(State::Ready, 1)]);
    }

    async fn a_batch_whose_commit_fails_is_retried_apart(shop) {
        let ship_all = async |ids: Vec<i64>, tx: &mut PgConnection| {
            query("INSERT INTO shipment (id) SELECT unnest($1)").bind(ids).execute(tx).await.map(drop)
        };
        shop_with(&shop, &[1, 2, 1, 3, 4]).await.process_batch(3, ship_all).await.unwrap();
        assert_eq!(shipped(&shop).await, [1, 2, 3, 4]);
        assert_eq!(shop.attempts("jobs").await, [(State::Ready, 1)]);
    }

    async fn a_failed_transaction_in_a_run_commits_nothing(shop) {
        let swallow = async |id: i64, tx: &mut PgConnection| {
            ship(id, tx).await?;
            query("SELECT 1 / ($1 - 2)").bind(id).execute(tx).await.ok();
            Ok::<_, sqlx::Error>(())
        };
        shop_with(&shop, &[1, 2, 3]).await.process(swallow).await.unwrap();
        assert_eq!(shipped(&shop).await, [1, 3]);
        assert_eq!(shop.attempts("jobs").await, [(State::Ready, 1)]);
    }

    async fn a_lease_that_is_lost_in_a_run_commits_nothing(shop) {
        let pool = shop.pool.clone();
        let handler = async move |order: Received<i64>, tx: &mut PgConnection| {
            if *order.body() == 2 {
                let reclaim = "UPDATE aq.t1_copy SET token = token + 2, holder = 1 WHERE seq = (SELECT min(seq) FROM aq.t1_copy)";
                pool.execute(reclaim).await?;
            }
            ship(*order.body(), tx).await
        };
        shop_with(&shop, &[1, 2, 3]).await.process(handler).await.unwrap();
        assert_eq!(shipped(&shop).await, [1, 3]);
        assert_eq!(shop.aq.admin().stats("jobs").await.unwrap().total.in_flight, 1);
    }

    async fn busy_handlers_leave_room_in_a_full_pool(shop) {
        let (jobs, (stop, stopped)) = (shop.aq.typed_queue::<i64>("jobs"), tokio::sync::oneshot::channel::<()>());
        jobs.enqueue_all(0..2000).await.unwrap();
        let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
        let handler = async move |_: i64, tx: &mut PgConnection| {
            started.send(()).ok();
            tx.execute("SELECT pg_sleep(0.02)").await.map(drop)
        };
        let worker = tokio::spawn(jobs.consumer(None).prefetch(2000).concurrency(10).shutdown_on(stopped).process(handler));
        for _ in 0..30 {
            starts.recv().await.unwrap();
        }
        let left: i64 = query_scalar("SELECT count(*) FROM aq.t1_copy").fetch_one(&shop.pool).await.unwrap();
        assert!(left > 1000, "the application got a connection only with {left} messages left");
        drop(stop);
        worker.await.unwrap().unwrap();
    }
}
