//! Nodes that are chosen, down, added and drained.

use aq::monitoring::FindingKind;
use aq::{ErrorKind, QueueSpec};

use super::fixture::run;
use super::{Shop, tests};

/// To this database's clients a node that refuses them is down, while the other tests go on.
async fn switch(shop: &Shop, node: usize, is_up: bool) {
    let mut server = shop.cluster.urls[node].clone();
    let name = server.path()[1..].to_owned();
    server.set_path("postgres");
    run(&server, format!("ALTER DATABASE {name} ALLOW_CONNECTIONS {is_up}")).await;
    run(&server, format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}' AND NOT {is_up}")).await;
}

async fn pass_one(shop: &Shop, queue: &str) {
    shop.aq.typed_queue::<i64>(queue).enqueue(1).await.unwrap();
    assert_eq!(shop.take(queue).await, 1);
}

async fn place(shop: &Shop, spec: QueueSpec, name: &str) -> Option<String> {
    shop.aq.admin().create_queue(spec).await.unwrap();
    shop.aq.admin().queue(name).await.unwrap().table.node
}

tests! {
    async fn a_table_goes_to_the_coordinator_or_to_the_worker_with_the_fewest(shop) {
        assert_eq!(place(shop, QueueSpec::new("plain"), "plain").await, Some(shop.address(0)));
        for (name, node) in [("a", 1), ("b", 2), ("c", 1)] {
            assert_eq!(place(shop, QueueSpec::new(name).node("any"), name).await, Some(shop.address(node)));
        }
        let error = shop.aq.admin().create_queue(QueueSpec::new("lost").node("elsewhere:1")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert!(error.to_string().contains(&shop.address(2)), "{error}");
    }

    async fn a_worker_s_url_is_refused_with_the_coordinator_s_address(shop) {
        let error = aq::connect(shop.cluster.urls[1].as_str()).await.unwrap_err();
        assert!(error.to_string().contains(&format!("coordinator, {}", shop.address(0))), "{error}");
    }

    async fn a_worker_that_is_down_stops_only_its_own_queues(shop) {
        pass_one(shop, "on_1").await;
        switch(shop, 1, false).await;
        let late = aq::connect(shop.cluster.urls[0].as_str()).await.unwrap();
        let error = late.queue("on_1").enqueue("job").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains(&shop.address(1)), "{error}");
        pass_one(shop, "on_0").await;
        pass_one(shop, "on_2").await;
        assert_eq!(place(shop, QueueSpec::new("new").node("any"), "new").await, Some(shop.address(2)));
        let findings = late.admin().doctor().await.unwrap();
        assert_eq!(findings.iter().filter(|finding| finding.kind == FindingKind::NodeDown).count(), 1);

        switch(shop, 1, true).await;
        late.typed_queue::<i64>("on_1").enqueue(2).await.unwrap();
        assert_eq!(late.admin().stats("on_1").await.unwrap().total.ready, 1);
        late.close().await;
    }

    async fn running_clients_go_on_while_the_coordinator_is_down(shop) {
        pass_one(shop, "on_1").await;
        switch(shop, 0, false).await;
        for _ in 0..3 {
            pass_one(shop, "on_1").await;
        }
        switch(shop, 0, true).await;
    }

    async fn a_new_worker_gets_aq_although_citus_has_copied_a_part_of_it(shop) {
        shop.run(0, "CREATE FUNCTION handle(m aq.message) RETURNS void LANGUAGE sql AS 'SELECT'").await;
        let worker = format!("'127.0.0.1', {}", shop.cluster.urls[2].port().unwrap());
        shop.aq.admin().force_drop_queue("on_2").await.unwrap();
        shop.run(0, format!("SELECT citus_drain_node({worker}, shard_transfer_mode => 'block_writes')")).await;
        shop.run(0, "CALL citus_cleanup_orphaned_resources()").await;
        shop.run(0, format!("SELECT citus_remove_node({worker})")).await;
        shop.run(2, "SET citus.enable_ddl_propagation = off; DROP SCHEMA aq CASCADE").await;
        shop.run(0, format!("SELECT citus_add_node({worker})")).await;
        assert_eq!(place(shop, QueueSpec::new("new").node("any"), "new").await, Some(shop.address(2)));
        shop.run(1, "SELECT aq.enqueue('new', 'job')").await;
        shop.run(2, "CALL aq.process('new', 'handle')").await;
        assert_eq!(shop.aq.admin().stats("new").await.unwrap().total.dequeued, 1);
    }

    async fn a_drained_worker_still_gives_up_its_tables(shop) {
        shop.aq.typed_queue::<i64>("on_2").enqueue(3).await.unwrap();
        let worker = format!("'127.0.0.1', {}", shop.cluster.urls[2].port().unwrap());
        let drain = format!("SELECT citus_drain_node({worker}, shard_transfer_mode => 'block_writes')");
        shop.run(0, drain).await;
        shop.aq.admin().move_table("on_2", "any").await.unwrap();
        assert_eq!(shop.take("on_2").await, 3);
    }
}
