//! Moving a queue table between nodes.

use std::time::Duration;

use aq::{Message, QueueSpec, Received, Retention, SortOrder};
use futures::TryStreamExt;
use sqlx::{Connection, Executor, PgConnection};

use super::{Shop, tests};
use crate::until;

async fn move_to(shop: &Shop, table: &str, node: usize) {
    shop.aq.admin().move_table(table, &shop.address(node)).await.unwrap();
    assert_eq!(shop.aq.admin().queue(table).await.unwrap().table.node, Some(shop.address(node)));
}

tests! {
    async fn a_table_takes_along_all_that_it_holds(shop) {
        let spec = QueueSpec::new("news").multi_consumer().sort_order(SortOrder::CommitTime);
        let admin = shop.aq.admin();
        admin.create_queue(spec.retention(Retention::Forever).node(shop.address(1))).await.unwrap();
        admin.ensure_subscriber("news", "a").await.unwrap();
        admin.ensure_subscriber("news", aq::Subscriber::new("b").rule("priority < 3")).await.unwrap();
        let news = shop.aq.typed_queue::<i64>("news");
        for number in 0..6 {
            news.enqueue(Message::new(number).with_priority(number.try_into().unwrap())).await.unwrap();
        }
        news.enqueue(Message::new(6).with_delay(Duration::from_secs(3600))).await.unwrap();
        let keyed = || news.enqueue(Message::new(7).with_dedup_key("once"));
        let first = keyed().await.unwrap();
        let take = async || news.dequeue().consumer("a").await.unwrap().unwrap();
        take().await.ack().await.unwrap();
        take().await.reject("bad").await.unwrap();
        let held = take().await;

        let contents = "SELECT string_agg(m::text, E'\\n' ORDER BY m::text) FROM aq.messages m";
        let counts = "SELECT string_agg((consumer, ready, waiting, in_flight, processed, dead, enqueued, dequeued)::text, ' '
                                        ORDER BY consumer) FROM aq.stats WHERE queue = 'news'";
        let before = (shop.ask(0, contents).await, shop.ask(0, counts).await);
        assert_eq!(before.0.lines().count(), 13);
        for node in [2, 0, 1, 2] {
            move_to(shop, "news", node).await;
            assert_eq!((shop.ask(0, contents).await, shop.ask(0, counts).await), before, "on node {node}");
        }
        assert_eq!(shop.ask(1, "SELECT string_agg(name, ' ') FROM aq.queue_table").await, "on_1");
        assert_eq!(keyed().await.unwrap().id(), first.id());
        held.ack().await.unwrap();
        assert_eq!(*take().await.body(), 3);
    }

    async fn clients_wait_for_moves_and_follow_them(shop) {
        const COUNT: i64 = 300;
        // One failed attempt would kill a message.
        shop.aq.admin().alter_queue(QueueSpec::new("on_1").max_retries(0)).await.unwrap();
        let other = aq::Aq::new(aq_testkit::Fixture::open(&shop.cluster).await).await.unwrap();
        let jobs = other.typed_queue::<i64>("on_1");
        let sending = async {
            let mut connection = shop.connect(2).await;
            for id in 0..COUNT {
                match id % 3 {
                    0 => drop(jobs.enqueue(id).await.unwrap()),
                    1 => drop(connection.execute(sqlx::query("SELECT aq.enqueue('on_1', to_jsonb($1))").bind(id)).await.unwrap()),
                    _ => {
                        let mut tx = connection.begin().await.unwrap();
                        jobs.enqueue(id).in_tx(&mut tx).await.unwrap();
                        tx.commit().await.unwrap();
                    }
                }
            }
        };
        let handler = async |job: Received<i64>, tx: &mut PgConnection| {
            sqlx::query("INSERT INTO orders VALUES ($1)").bind(job.body()).execute(tx).await.map(drop)
        };
        let working = async { jobs.consumer(None).stop_after(COUNT as u64).process(handler).await.unwrap() };
        let moving = async {
            for (turn, node) in (1..).zip([2, 0, 1, 0, 2, 1]) {
                let has_got_on = async || shop.ask(0, format!("SELECT count(*) >= {} FROM orders", turn * 30)).await == "true";
                until("the worker gets on", has_got_on).await;
                move_to(shop, "on_1", node).await;
            }
        };
        tokio::join!(sending, working, moving);
        let handled = shop.ask(0, "SELECT count(*) || ' ' || count(DISTINCT id) FROM orders").await;
        assert_eq!(handled, format!("{COUNT} {COUNT}"));
        let left: Vec<_> = jobs.browse().try_collect().await.unwrap();
        assert!(left.is_empty());
        other.close().await;
    }

    async fn a_move_that_is_interrupted_leaves_the_table_where_it_was(shop) {
        shop.aq.typed_queue::<i64>("on_1").enqueue_all(0..50).await.unwrap();
        // The move stops when it has copied the messages, and comes to their keys.
        let mut blocker = shop.connect(2).await;
        let block = "CREATE FUNCTION block() RETURNS trigger LANGUAGE plpgsql
                     AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
                     CREATE TRIGGER block AFTER INSERT ON aq.dedup_key EXECUTE FUNCTION block();";
        let held = shop.aq.queue("on_1").dequeue().await.unwrap().unwrap();
        shop.aq.queue("on_1").enqueue(Message::from("keyed").with_dedup_key("key")).await.unwrap();
        blocker.execute(sqlx::AssertSqlSafe(format!("SET citus.enable_ddl_propagation = off; {block}"))).await.unwrap();
        blocker.execute("SELECT pg_advisory_lock(7)").await.unwrap();
        let killing = async {
            let waiters = "SELECT count(*) FROM pg_locks WHERE objid = 7 AND NOT granted AND locktype = 'advisory'";
            until("the move waits", async || shop.ask(2, waiters).await != "0").await;
            let mover = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
                         WHERE query LIKE 'SELECT * FROM aq._move_table%' AND datname = current_database()";
            assert_eq!(shop.ask(0, mover).await, "1");
        };
        let (admin, target) = (shop.aq.admin(), shop.address(2));
        assert!(tokio::join!(admin.move_table("on_1", &target), killing).0.is_err());
        blocker.close().await.unwrap();
        assert_eq!(admin.queue("on_1").await.unwrap().table.node, Some(shop.address(1)));
        held.ack().await.unwrap();
        assert_eq!(shop.ready("on_1").await, 50);
        move_to(shop, "on_1", 2).await;
        assert_eq!(shop.ready("on_1").await, 50);
    }
}
