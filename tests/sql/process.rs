//! `aq.process`, the consumer loop for SQL.

use aq::{Grant, Privilege};

use crate::support::{Database, Session};

/// The queue `jobs`, and a function `work` that fills the table `done` and then does as its message says.
async fn prepare(db: &Database, options: &str) -> Session {
    crate::support::psql(&db.fixture.url, &aq::postgres::install_sql()).await;
    let mut sql = db.session().await;
    sql.run(&format!(
        "SELECT aq.create_queue('jobs', max_retries => 1, retry_delay => 0{options});
         CREATE TABLE done (n serial, body text UNIQUE INITIALLY DEFERRED, attempts integer, who name DEFAULT current_user);
         CREATE FUNCTION work(message aq.message) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO done (body, attempts) VALUES (message.payload_text, message.attempts);
             CASE message.payload_text
             WHEN 'poison' THEN RAISE 'it is poison';
             WHEN 'absurd' THEN ASSERT false, 'it is absurd';
             WHEN 'stuck' THEN PERFORM pg_advisory_xact_lock_shared(1);
             WHEN 'greedy' THEN INSERT INTO done (body) SELECT 'took ' || payload_text FROM aq.dequeue('jobs');
             ELSE END CASE;
         END $$"
    ))
    .await;
    sql
}

fn sending(bodies: &str) -> String {
    format!("SELECT aq.enqueue('jobs', body) FROM unnest('{{{bodies}}}'::text[]) body")
}

const DONE: &str = "SELECT string_agg(body, ' ' ORDER BY n) FROM done";
const PROCESS: &str = "CALL aq.process('jobs', 'work')";
const FOREVER: &str = "CALL aq.process('jobs', 'work', wait => 'FOREVER')";
const OF_THE_LOOP: &str =
    "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'CALL%'";

async fn cancel_the_loop(sql: &mut Session) {
    sql.run(&format!("SELECT pg_cancel_backend(pid) {OF_THE_LOOP}")).await;
}

on_postgres! {
    async fn a_failure_undoes_the_handlers_work_and_is_counted_with_its_error(db) {
        let mut sql = prepare(db, "").await;
        sql.run(&sending("a,poison,b,a,absurd,c")).await;
        sql.run(PROCESS).await;
        sql.gives(DONE, &["a b c"]).await;
        sql.gives("SELECT payload_text, state, attempts, errors -> 0 ->> 'error' = last_error, last_error FROM aq.messages ORDER BY 1", &[
            "a|dead|2|t|duplicate key value violates unique constraint \"done_body_key\"",
            "absurd|dead|2|t|it is absurd",
            "poison|dead|2|t|it is poison",
        ]).await;
        sql.gives("SELECT ready, in_flight, dequeued, dead FROM aq.stats WHERE queue = 'jobs'", &["0|0|3|3"]).await;

        // Dead letters that fail again must not keep a loop busy.
        sql.run("DELETE FROM done").await;
        sql.run("CALL aq.process('AQ$_jobs_E', 'work')").await;
        sql.gives(DONE, &["a"]).await;
        sql.gives("SELECT count(*) FROM aq.messages WHERE due_at > now()", &["2"]).await;
    }

    async fn each_message_commits_alone_and_a_cancel_counts_an_attempt(db) {
        let (mut sql, mut looping) = (prepare(db, "").await, db.session().await);
        sql.run("SELECT pg_advisory_lock(1)").await;
        sql.run(&sending("a,stuck,b")).await;
        tokio::join!(looping.refuses(PROCESS, "57014"), async {
            sql.sees_waiting_for("advisory").await;
            sql.gives(DONE, &["a"]).await;
            cancel_the_loop(&mut sql).await;
        });
        sql.run("SELECT pg_advisory_unlock(1)").await;
        sql.run(PROCESS).await;
        sql.gives("SELECT body, attempts FROM done ORDER BY 1", &["a|0", "b|0", "stuck|1"]).await;
    }

    async fn a_cancel_counts_for_one_subscriber_alone(db) {
        let (mut sql, mut looping) = (prepare(db, ", multi_consumer => true").await, db.session().await);
        sql.run("SELECT aq.add_subscriber('jobs', 'A'), aq.add_subscriber('jobs', 'b'), pg_advisory_lock(1)").await;
        sql.run(&sending("stuck")).await;
        tokio::join!(looping.refuses("CALL aq.process('jobs', 'work', 'a')", "57014"), async {
            sql.sees_waiting_for("advisory").await;
            cancel_the_loop(&mut sql).await;
        });
        sql.run("SELECT aq.maintain()").await;
        sql.gives("SELECT consumer, attempts FROM aq.messages ORDER BY 1", &["A|1", "b|0"]).await;
    }

    async fn a_loop_that_waits_holds_back_no_vacuum_and_does_the_timed_work(db) {
        let (mut sql, mut looping) = (prepare(db, "").await, db.session().await);
        tokio::join!(looping.refuses(FOREVER, "57014"), async {
            sql.sees_waiting_for("PgSleep").await;
            let later = sql.value("SELECT txid_current() % 4294967296").await;
            sql.until(&format!("SELECT age(backend_xmin) < age('{later}'::xid) {OF_THE_LOOP}"), "t").await;

            // A stop neither waits for the loop nor ends it.
            sql.run("SELECT aq.stop_queue('jobs', 'DEQUEUE')").await;
            sql.run("SELECT aq.enqueue('jobs', 'stale', expiration => '1 ms'), aq.enqueue('jobs', 'a')").await;
            sql.until("SELECT payload_text FROM aq.messages WHERE dead_reason = 'expired'", "stale").await;
            sql.gives(DONE, &[""]).await;
            sql.run("SELECT aq.start_queue('jobs')").await;
            sql.until(DONE, "a").await;
            cancel_the_loop(&mut sql).await;
        });
    }

    async fn rival_loops_handle_each_message_once(db) {
        let (mut sql, mut rival) = (prepare(db, "").await, db.session().await);
        sql.run("SELECT aq.enqueue('jobs', CASE WHEN n % 10 = 0 THEN 'poison' ELSE n::text END) FROM generate_series(1, 200) n").await;
        tokio::join!(sql.run(PROCESS), rival.run(PROCESS));
        sql.gives("SELECT count(*), max(attempts) FROM done", &["180|0"]).await;
        sql.gives("SELECT state, attempts, last_error, count(*) FROM aq.messages GROUP BY 1, 2, 3", &["dead|2|it is poison|20"]).await;
    }

    async fn a_loop_ends_by_its_count_its_wait_or_its_time_limit(db) {
        let mut sql = prepare(db, "").await;
        sql.run(&sending("greedy,a,b,c")).await;
        sql.run("SELECT aq.enqueue('jobs', 'd', correlation => 'mine')").await;
        sql.run("CALL aq.process('jobs', 'work', correlation => 'm%')").await;
        sql.run("CALL aq.process('jobs', 'work', wait => 'forever', count => 2)").await;
        sql.gives(DONE, &["d greedy took a b"]).await;
        sql.run("CALL aq.process('jobs', 'work', wait => 0.1)").await;
        sql.run("CALL aq.process('jobs', 'work', wait => 'forever', time_limit => '0.1 s')").await;
        sql.gives(DONE, &["d greedy took a b c"]).await;
    }

    async fn a_handler_has_the_callers_rights_and_a_bad_call_costs_no_attempt(db) {
        let (mut sql, role) = (prepare(db, "").await, db.role("").await);
        sql.run(&sending("a")).await;
        let (aq, mut own) = (db.open().await.0, role.session().await);
        aq.admin().grant(Grant::on_queue(Privilege::Enqueue, "jobs", &role.name)).await.unwrap();
        own.refuses(PROCESS, "lacks the privilege dequeue").await;
        aq.admin().grant(Grant::on_queue(Privilege::Dequeue, "jobs", &role.name)).await.unwrap();
        sql.run("REVOKE EXECUTE ON FUNCTION work FROM PUBLIC").await;
        own.refuses(PROCESS, "lacks EXECUTE").await;
        sql.run("GRANT EXECUTE ON FUNCTION work TO PUBLIC; GRANT ALL ON done, done_n_seq TO PUBLIC").await;
        for (arguments, error) in [
            ("'missing'", "42883"), ("'work(); --'", "42883"), ("NULL", "42883"), ("'lower'", "42883"), ("'work', 'a'", "ORA-24039"),
            ("'work', wait => -1", "ORA-25230"), ("'work', count => 0", "ORA-25327"),
        ] {
            own.refuses(&format!("CALL aq.process('jobs', {arguments})"), error).await;
        }
        own.run("BEGIN").await;
        own.refuses(PROCESS, "2D000").await;
        own.run("ROLLBACK; SET default_transaction_isolation = serializable").await;
        own.refuses(PROCESS, "needs READ COMMITTED").await;
        own.run("RESET ALL").await;
        own.run(PROCESS).await;
        sql.gives("SELECT body, attempts, who FROM done", &[&format!("a|0|{}", role.name)]).await;
    }

    async fn a_loop_takes_by_a_condition_and_counts_a_transformation_that_fails(db) {
        let mut sql = prepare(db, ", multi_consumer => true").await;
        sql.run(r#"CREATE FUNCTION invert(n jsonb) RETURNS jsonb LANGUAGE sql AS $$ SELECT to_jsonb(12 / (n -> 'n')::integer) $$;
                   SELECT aq.create_transform('invert', function => 'invert'), aq.add_subscriber('jobs', 'a', transform => 'invert');
                   SELECT aq.enqueue('jobs', jsonb_build_object('n', n)) FROM generate_series(0, 3) n"#).await;
        sql.run("CALL aq.process('jobs', 'work', 'a', condition => 'tab.user_data.n <> 2')").await;
        sql.gives(DONE, &["12 4"]).await;
        sql.gives("SELECT payload ->> 'n', state, last_error LIKE '%division by zero%' FROM aq.messages ORDER BY 1", &["0|dead|t", "2|ready|"]).await;
    }

    async fn a_handler_may_administer_its_own_queue_and_change_its_role(db) {
        let (mut sql, clerk) = (prepare(db, "").await, db.role("").await);
        sql.run(&format!(
            "CREATE PROCEDURE tidy(m aq.message) LANGUAGE sql AS $$
                 SELECT aq.maintain(), aq.purge('jobs', correlation => 'none'); SELECT work(m); SET LOCAL ROLE {} $$;
             CREATE PROCEDURE revive(m aq.message) LANGUAGE sql AS $$ SELECT aq.redrive('jobs', id => m.id) $$", clerk.name)).await;
        sql.run(&sending("a,poison,b")).await;
        sql.run("CALL aq.process('jobs', 'tidy')").await;
        sql.gives(DONE, &["a b"]).await;
        sql.gives("SELECT payload_text, state, last_error FROM aq.messages", &["poison|dead|it is poison"]).await;
        sql.run("CALL aq.process('AQ$_jobs_E', 'revive')").await;
        sql.gives("SELECT queue, payload_text, state, attempts FROM aq.messages", &["jobs|poison|ready|0"]).await;
        sql.gives("SELECT payload_text FROM aq.dequeue('jobs')", &["poison"]).await;
    }

    async fn a_transaction_group_commits_or_fails_as_a_whole(db) {
        let mut sql = prepare(db, ", group_by_transaction => true").await;
        for group in ["debit,poison", "a,b,c", "d"] {
            sql.run(&sending(group)).await;
        }
        sql.run(PROCESS).await;
        sql.gives(DONE, &["a b c d"]).await;
        sql.gives("SELECT payload_text, state, last_error FROM aq.messages ORDER BY 1", &["debit|dead|it is poison", "poison|dead|it is poison"]).await;
    }

    async fn a_transaction_group_waits_and_dies_with_its_unchecked_member(db) {
        let mut sql = prepare(db, ", multi_consumer => true, group_by_transaction => true, max_in_flight => 1").await;
        sql.run("SELECT aq.add_subscriber('jobs', 's', rule => 'tab.user_data.n > 0'); ALTER TABLE done ADD tx bigint DEFAULT txid_current()").await;
        for group in [r#"'{"n":1}', '{"n":2}'"#, r#"'{"n":3}', '{"n":4,"x":"\u0000"}', '{"n":5}'"#, r#"'{"n":6}'"#] {
            sql.run(&format!("SELECT aq.enqueue('jobs', body) FROM unnest(ARRAY[{group}]) body")).await;
        }
        let commits = "SELECT string_agg(body::json ->> 'n', ' ' ORDER BY n) FROM done GROUP BY tx ORDER BY tx";
        sql.run("CALL aq.process('jobs', 'work', 's')").await;
        sql.gives(commits, &["1 2"]).await;
        sql.run("UPDATE aq.t1_copy SET due_at = due_at - 31000000").await;
        sql.run("CALL aq.process('jobs', 'work', 's')").await;
        sql.gives(commits, &["1 2", "6"]).await;
        sql.gives("SELECT state, count(*) FROM aq.messages GROUP BY 1", &["dead|3"]).await;
    }

    async fn a_body_that_sql_cannot_read_stops_no_ordinary_rule_for_good(db) {
        let mut sql = prepare(db, ", multi_consumer => true").await;
        sql.run(r#"SELECT aq.add_subscriber('jobs', 'by_header', rule => 'priority = 0'), aq.add_subscriber('jobs', 'by_body', rule => 'tab.user_data.n = 1');
                   SELECT aq.enqueue('jobs', '{"n":1,"x":"\u0000"}'), aq.enqueue('jobs', '{"n":1}')"#).await;
        sql.gives("SELECT count(*) FROM aq.dequeue('jobs', 'by_header', count => 9)", &["2"]).await;
        sql.run("CALL aq.process('jobs', 'work', 'by_body')").await;
        sql.gives(DONE, &[""]).await;
        sql.run("UPDATE aq.t1_copy SET due_at = due_at - 31000000").await;
        sql.run("CALL aq.process('jobs', 'work', 'by_body')").await;
        sql.gives(DONE, &[r#"{"n":1}"#]).await;
        sql.gives("SELECT consumer, last_error LIKE '%jsonb cannot hold%' FROM aq.messages WHERE state = 'dead'", &["by_body|t"]).await;
    }
}
