//! Rollbacks in `psql`, with no Rust client running.

use crate::support::{Database, psql};

/// Gives the consumer argument for each of a single-consumer and a multi-consumer queue.
async fn one_message_in_each(db: &Database) -> [&'static str; 2] {
    let (aq, mut sql) = db.open().await;
    aq.close().await;
    sql.run(
        "SELECT aq.create_queue('single', max_retries => 1, retry_delay => '0'),
                aq.create_queue('multi', true, max_retries => 1, retry_delay => '0'),
                aq.add_subscriber('multi', 'a'), aq.add_subscriber('multi', 'b'),
                aq.enqueue('single', 'x'), aq.enqueue('multi', 'x')",
    )
    .await;
    ["'single', NULL", "'multi', 'a'"]
}

on_postgres! {
    async fn a_rollback_counts_a_retry_for_that_consumer_alone(db) {
        for source in one_message_in_each(db).await {
            let take = format!("SELECT attempts FROM aq.dequeue({source});");
            assert_eq!(psql(&db.fixture.url, &format!("BEGIN; {take} ROLLBACK; {take} {take}")).await, "0\n1");
        }
        assert_eq!(psql(&db.fixture.url, "SELECT attempts FROM aq.dequeue('multi', 'b')").await, "0");
    }

    async fn a_rollback_to_a_savepoint_counts_too(db) {
        for source in one_message_in_each(db).await {
            let take = format!("SELECT attempts FROM aq.dequeue({source}, 'remove_nodata');");
            let script = format!("BEGIN; SAVEPOINT s; {take} ROLLBACK TO s; COMMIT; {take}");
            assert_eq!(psql(&db.fixture.url, &script).await, "0\n1");
        }
    }

    async fn a_rolled_back_locked_read_or_browse_counts_nothing(db) {
        for source in one_message_in_each(db).await {
            let take = |mode| format!("SELECT attempts FROM aq.dequeue({source}, '{mode}');");
            let script = format!("BEGIN; {} {} ROLLBACK; {}", take("locked"), take("browse"), take("remove"));
            assert_eq!(psql(&db.fixture.url, &script).await, "0\n0\n0");
        }
    }

    async fn an_empty_dequeue_that_is_rolled_back_forgets_no_earlier_rollback(db) {
        for source in one_message_in_each(db).await {
            let take = format!("BEGIN; SELECT attempts FROM aq.dequeue({source}); ROLLBACK;");
            let printed = psql(&db.fixture.url, &format!("{take} SELECT aq.maintain(); {take} {take} SELECT aq.maintain(); {take}")).await;
            assert_eq!(printed.split_whitespace().collect::<Vec<_>>(), ["0", "1"]);
        }
    }

    async fn with_maintenance_repeated_rollbacks_end_in_the_exception_queue(db) {
        for source in one_message_in_each(db).await {
            let round = format!("BEGIN; SELECT attempts FROM aq.dequeue({source}); ROLLBACK; SELECT aq.maintain();");
            let printed = psql(&db.fixture.url, &round.repeat(3)).await;
            assert_eq!(printed.split_whitespace().collect::<Vec<_>>(), ["0", "1"]);
        }
        let dead = "SELECT original_queue, consumer, state, attempts, dead_reason FROM aq.dequeue('AQ$_multi_E')";
        assert_eq!(psql(&db.fixture.url, dead).await, "multi|a|dead|2|max_retries_exceeded");
    }
}
