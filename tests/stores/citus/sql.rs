//! The SQL interface and privileges, on any node.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::{QUEUES, tests};

tests! {
    async fn the_functions_find_a_queue_from_every_node(shop) {
        shop.run(0, "CREATE FUNCTION note(m aq.message) RETURNS void LANGUAGE plpgsql
                     AS 'BEGIN INSERT INTO orders VALUES (m.payload::bigint); END'").await;
        for (node, queue) in (0..3).flat_map(|node| QUEUES.map(|queue| (node, queue))) {
            let ask = async |query: &str| shop.ask(node, query.replace("Q", queue)).await;
            ask("SELECT aq.enqueue('Q', E'it''s 100% \\\\ $aq$', correlation => 'c')").await;
            assert_eq!(ask("SELECT payload_text || correlation FROM aq.dequeue('Q')").await, "it's 100% \\ $aq$c");
            ask("SELECT aq.enqueue('Q', 'later', delay => 60, dedup_key => 'k')").await;
            assert_eq!(ask("SELECT aq.cancel('Q', dedup_key => 'k')").await, "true");
            ask("SELECT count(aq.enqueue('Q', to_jsonb(n))) FROM generate_series(1, 3) n").await;
            shop.run(node, format!("CALL aq.process('{queue}', 'note', count => 2)")).await;
            assert_eq!(ask("SELECT aq.purge('Q')").await, "1");
        }
        assert_eq!(shop.ask(0, "SELECT sum(id) FROM orders").await, "27");
    }

    async fn the_coordinator_s_views_cover_the_cluster(shop) {
        shop.run(0, "SELECT aq.enqueue('on_1', 'one'), aq.enqueue('on_2', 'two', expiration => 0.001)").await;
        assert_eq!(shop.ask(0, "SELECT node FROM aq.queues WHERE name = 'on_2'").await, shop.address(2));
        assert_eq!(shop.ask(0, "SELECT payload_text FROM aq.messages WHERE queue = 'on_1'").await, "one");
        shop.aq.close().await;
        let has_expired = async || {
            shop.run(0, "SELECT aq.maintain()").await;
            shop.ask(0, "SELECT dead FROM aq.stats WHERE queue = 'on_2'").await == "1"
        };
        crate::until("the coordinator has a worker do its timed work", has_expired).await;
    }

    async fn definitions_change_on_the_coordinator_alone(shop) {
        let error = shop.try_to_ask(1, "SELECT aq.stop_queue('on_1')").await.unwrap_err();
        assert!(error.to_string().contains("on the coordinator"), "{error}");
        shop.run(0, "SELECT aq.stop_queue('on_1')").await;
        assert_eq!(shop.aq.queue("on_1").enqueue("job").await.unwrap_err().kind(), aq::ErrorKind::Stopped);
        shop.run(0, "SELECT aq.drop_queue('on_1')").await;
        assert_eq!(shop.ask(1, "SELECT count(*) FROM aq.queue_table").await, "0");
    }

    async fn the_workers_queues_still_work_after_sql_drops_a_transformation(shop) {
        shop.run(0, "CREATE FUNCTION same(body jsonb) RETURNS jsonb LANGUAGE sql AS 'SELECT body'").await;
        shop.run(0, "SELECT aq.create_transform('same', 'same')").await;
        shop.run(0, "SELECT aq.drop_transform('same')").await;
        // A client that has cached the old versions would agree with a worker that missed the change.
        let aq = aq::connect(shop.cluster.urls[0].as_str()).await.unwrap();
        for queue in QUEUES {
            aq.queue(queue).enqueue("job").await.unwrap();
            assert_eq!(shop.ready(queue).await, 1);
        }
        aq.close().await;
    }

    async fn the_workers_queues_still_work_after_a_new_edition(shop) {
        for node in 0..3 {
            shop.run(node, "UPDATE aq.state SET edition = 0").await;
        }
        let aq = aq::connect(shop.cluster.urls[0].as_str()).await.unwrap();
        for queue in QUEUES {
            aq.queue(queue).enqueue("job").await.unwrap();
            assert_eq!(shop.ready(queue).await, 1);
        }
        for node in 0..3 {
            assert_ne!(shop.ask(node, "SELECT aq.edition()").await, "0");
        }
        aq.close().await;
    }

    async fn a_role_sends_in_commit_order_to_every_node_in_any_order(shop) {
        let (mut url, role) = (shop.cluster.urls[1].clone(), format!("{}_clerk", &shop.cluster.urls[0].path()[1..]));
        shop.run(0, format!("CREATE ROLE {role} LOGIN PASSWORD '{}'", url.password().unwrap())).await;
        shop.run(0, format!("SELECT aq.grant_system_privilege('enqueue', '{role}')")).await;
        for node in 0..3 {
            let spec = aq::QueueSpec::new(format!("c{node}")).sort_order(aq::SortOrder::CommitTime);
            shop.aq.admin().create_queue(spec.node(shop.address(node))).await.unwrap();
        }
        url.set_username(&role).unwrap();
        let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
        for order in ["c0,c1,c2", "c2,c1,c0", "c1,c2,c0"] {
            let sends = format!("SELECT aq.enqueue(queue, 'job') FROM unnest('{{{order}}}'::text[]) queue");
            connection.execute(AssertSqlSafe(sends)).await.unwrap();
        }
        assert_eq!(shop.ready("c1").await, 3);
    }

    async fn a_grant_holds_on_every_node_and_follows_a_move(shop) {
        let (mut url, role) = (shop.cluster.urls[0].clone(), format!("{}_clerk", &shop.cluster.urls[0].path()[1..]));
        shop.run(0, format!("CREATE ROLE {role} LOGIN PASSWORD '{}'", url.password().unwrap())).await;
        shop.run(0, format!("SELECT aq.grant_queue_privilege('enqueue', 'on_1', '{role}')")).await;
        url.set_username(&role).unwrap();
        let clerk = aq::connect(url.as_str()).await.unwrap();
        url.set_port(shop.cluster.urls[2].port()).unwrap();
        let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
        let mut call = async |call: &str| connection.execute(AssertSqlSafe(format!("SELECT aq.{call}"))).await;
        for node in [0, 2, 1] {
            clerk.queue("on_1").enqueue("job").await.unwrap();
            call("enqueue('on_1', 'job')").await.unwrap();
            assert!(call("dequeue('on_1')").await.unwrap_err().to_string().contains("lacks the privilege"));
            assert!(call("enqueue('on_2', 'job')").await.is_err());
            assert!(call("_on_node(1, 'SELECT * FROM aq.queue')").await.unwrap_err().to_string().contains("permission denied"));
            assert_eq!(clerk.queue("on_1").dequeue().await.unwrap_err().kind(), aq::ErrorKind::PermissionDenied);
            shop.aq.admin().move_table("on_1", &shop.address(node)).await.unwrap();
        }
        assert_eq!(shop.ask(0, format!("SELECT count(*) FROM aq.messages WHERE enqueued_by = '{role}'")).await, "6");
        shop.run(0, format!("SELECT aq.revoke_queue_privilege('enqueue', 'on_1', '{role}')")).await;
        assert!(clerk.queue("on_1").enqueue("job").await.is_err());
        clerk.close().await;
    }
}
