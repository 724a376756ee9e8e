//! An application's transaction on any node, with queues on any.

use aq::Received;
use sqlx::{Connection, PgConnection, query, query_scalar};

use super::{QUEUES, Shop, tests};
use crate::until;

async fn order(id: i64, tx: &mut PgConnection) -> sqlx::Result<()> {
    query("INSERT INTO orders VALUES ($1)").bind(id).execute(tx).await.map(drop)
}

/// The transactions that began on the node, and were prepared elsewhere.
async fn prepared_from(shop: &Shop, node: usize) -> u64 {
    shop.ask(node, "SELECT count(*) FROM pg_dist_transaction").await.parse().unwrap()
}

/// An order whose row is on this worker.
async fn order_on(shop: &Shop, node: usize) -> i64 {
    let id = "SELECT min(id) FROM generate_series(1, 100) id, pg_dist_placement
              WHERE shardid = get_shard_id_for_distribution_column('orders', id) AND groupid =";
    shop.ask(0, format!("{id} {node}")).await.parse().unwrap()
}

tests! {
    async fn sends_to_all_nodes_commit_and_roll_back_with_distributed_rows(shop) {
        for node in 0..3 {
            for commits in [false, true] {
                let mut connection = shop.connect(node).await;
                let mut tx = connection.begin().await.unwrap();
                for (id, queue) in (0..).zip(QUEUES) {
                    order(id, &mut tx).await.unwrap();
                    shop.aq.typed_queue::<i64>(queue).enqueue(id).in_tx(&mut tx).await.unwrap();
                }
                if commits { tx.commit().await } else { tx.rollback().await }.unwrap();
            }
        }
        assert_eq!(shop.ask(0, "SELECT count(*) FROM orders").await, "9");
        for queue in QUEUES {
            assert_eq!(shop.ready(queue).await, 3);
        }
    }

    async fn a_take_from_any_node_counts_its_rollback(shop) {
        for (node, queue) in (0..3).flat_map(|node| QUEUES.map(|queue| (node, queue))) {
            let jobs = shop.aq.queue(queue);
            jobs.enqueue("job").await.unwrap();
            for attempts in [0, 1] {
                let mut connection = shop.connect(node).await;
                let mut tx = connection.begin().await.unwrap();
                let taken = jobs.dequeue().wait(crate::PATIENCE).in_tx(&mut tx).await.unwrap().unwrap();
                assert_eq!(taken.attempts(), attempts, "{queue} from node {node}");
                if attempts == 1 { tx.commit().await } else { tx.rollback().await }.unwrap();
            }
            assert_eq!(shop.aq.admin().stats(queue).await.unwrap().total.dequeued, node as u64 + 1);
        }
    }

    async fn a_send_from_another_node_wakes_a_consumer(shop) {
        const IS_AWAITED: &str = "SELECT NOT aq._is_unlocked(aq._lock_key('awaited', id))
                                  FROM aq.queue WHERE name = 'on_1'";
        for node in [0, 2] {
            let sending = async {
                until("the consumer waits", async || shop.ask(1, IS_AWAITED).await == "true").await;
                shop.run(node, "SELECT aq.enqueue('on_1', '7'::jsonb)").await;
            };
            assert_eq!(tokio::join!(shop.take("on_1"), sending).0, 7);
            until("nobody waits", async || shop.ask(1, IS_AWAITED).await == "false").await;
        }
    }

    async fn a_handler_runs_on_the_queue_s_node_and_commits_in_two_phases(shop) {
        shop.aq.typed_queue::<i64>("on_1").enqueue(order_on(shop, 2).await).await.unwrap();
        let port = i32::from(shop.cluster.urls[1].port().unwrap());
        let handler = async move |job: Received<i64>, tx: &mut PgConnection| {
            assert_eq!(query_scalar::<_, i32>("SELECT inet_server_port()").fetch_one(&mut *tx).await?, port);
            order(*job.body(), tx).await
        };
        shop.aq.typed_queue::<i64>("on_1").consumer(None).stop_after(1).process(handler).await.unwrap();
        assert_eq!(shop.ask(0, "SELECT count(*) FROM orders").await, "1");
        assert_eq!(prepared_from(shop, 1).await, 1);
    }

    async fn a_local_send_with_one_remote_row_commits_in_two_phases(shop) {
        let (id, mut connection) = (order_on(shop, 1).await, shop.connect(2).await);
        let mut tx = connection.begin().await.unwrap();
        shop.aq.queue("on_2").enqueue("job").in_tx(&mut tx).await.unwrap();
        order(id, &mut tx).await.unwrap();
        tx.commit().await.unwrap();
        assert_eq!(prepared_from(shop, 2).await, 1);
    }

    async fn a_handler_whose_deferred_trigger_writes_elsewhere_commits_in_two_phases(shop) {
        shop.run(1, "SET citus.enable_ddl_propagation = off; CREATE TABLE noted (id bigint);
            CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO orders VALUES (new.id); RETURN NULL; END';
            CREATE CONSTRAINT TRIGGER pass_on AFTER INSERT ON noted INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass_on()").await;
        let jobs = shop.aq.typed_queue::<i64>("on_1");
        jobs.enqueue(order_on(shop, 2).await).await.unwrap();
        let handler = async |job: Received<i64>, tx: &mut PgConnection| {
            query("INSERT INTO noted VALUES ($1)").bind(job.body()).execute(tx).await.map(drop)
        };
        jobs.consumer(None).stop_after(1).process(handler).await.unwrap();
        assert_eq!(prepared_from(shop, 1).await, 1);
    }

    async fn sends_in_commit_order_to_several_nodes_do_not_deadlock(shop) {
        for (name, node) in [("first", 1), ("second", 2)] {
            let spec = aq::QueueSpec::new(name).sort_order(aq::SortOrder::CommitTime);
            shop.aq.admin().create_queue(spec.node(shop.address(node))).await.unwrap();
        }
        let send = async |node: usize| {
            let mut connection = shop.connect(node).await;
            for _ in 0..20 {
                let both = query("SELECT aq.enqueue('first', 'job'), aq.enqueue('second', 'job')");
                both.execute(&mut connection).await.unwrap();
            }
        };
        futures::future::join_all([0, 0, 1, 2].map(send)).await;
        assert_eq!((shop.ready("first").await, shop.ready("second").await), (80, 80));
    }

    async fn a_send_that_citus_would_take_for_a_read_is_refused(shop) {
        let id = order_on(shop, 1).await;
        shop.run(0, format!("INSERT INTO orders VALUES ({id})")).await;
        let pushed_down = format!("SELECT aq.enqueue('on_1', 'job') FROM orders WHERE id = {id}");
        let error = shop.try_to_ask(0, pushed_down).await.unwrap_err();
        assert!(error.to_string().contains("a statement of its own"), "{error}");
        assert_eq!(shop.ready("on_1").await, 0);
    }

    async fn another_driver_s_transaction_reaches_every_node(shop) {
        let connecting = tokio_postgres::connect(shop.cluster.urls[1].as_str(), tokio_postgres::NoTls);
        let (mut client, connection) = connecting.await.unwrap();
        tokio::spawn(connection);
        let tx = client.transaction().await.unwrap();
        let aq = shop.aq.with_driver::<aq::drivers::TokioPostgres>().unwrap();
        for queue in QUEUES {
            aq.typed_queue::<i64>(queue).enqueue(5).in_tx(&tx).await.unwrap();
        }
        assert_eq!(shop.ready("on_2").await, 0);
        tx.commit().await.unwrap();
        for queue in QUEUES {
            assert_eq!(shop.take(queue).await, 5);
        }
    }
}
