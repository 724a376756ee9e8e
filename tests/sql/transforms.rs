//! Transformations of stored functions, and composite payloads.

use aq::transform::{Pipeline, Step};
use aq::{Body, Grant, Link, Privilege, Source};

use crate::support::drain;

const SHOP: &str = "
    CREATE TYPE item AS (name text, price numeric);
    CREATE FUNCTION halve(item) RETURNS item LANGUAGE sql AS 'SELECT $1.name, trim_scale($1.price / 2)';
    SELECT aq.create_queue('q', true, retry_delay => '0'), aq.create_transform('Half', function => 'halve');
    SELECT aq.add_subscriber('q', 'cheap', transform => 'half')";
const HALVED: &str = r#"{"name":"lamp","price":11.6}"#;

on_postgres! {
    async fn sql_and_rust_apply_a_function_on_composite_types_alike(db) {
        let (aq, mut sql) = db.open().await;
        sql.run(SHOP).await;
        sql.run("SELECT aq.enqueue('q', ('lamp', 23.2)::item) FROM generate_series(1, 2)").await;
        sql.gives("SELECT payload_text, payload -> 'price' FROM aq.dequeue('q', 'cheap')", &[&format!("{HALVED}|11.6")]).await;
        assert_eq!(drain(&aq, "q", Some("cheap")).await, [HALVED]);
        assert_eq!(aq.admin().transform("half").await.unwrap(), Step::stored_function("public.halve").into());

        let twice = Pipeline::new().then(Step::stored_function("halve")).then(Step::stored_function("halve"));
        aq.admin().create_transform("quarter", twice).await.unwrap();
        sql.run(r#"SELECT aq.enqueue('q', '{"price": 16}', transform => 'half')"#).await;
        let price = |options: &str| format!("SELECT payload -> 'price' FROM aq.dequeue('q', 'cheap', 'browse'{options})");
        sql.gives(&price(""), &["4"]).await;
        sql.gives(&price(", transform => 'quarter'"), &["2"]).await;
        sql.refuses("SELECT aq.drop_transform('half')", r#"used by subscriber "cheap""#).await;
        sql.run("SELECT aq.alter_subscriber('q', 'cheap', transform => '')").await;
        sql.gives(&price(""), &["8"]).await;

        let send = async || aq.queue("q").enqueue(Body::json_text("{}").unwrap()).transform("half").await;
        send().await.unwrap();
        sql.run("SELECT aq.drop_transform('HALF')").await;
        assert_eq!(send().await.unwrap_err().ora(), Some(24185));
    }

    async fn a_drop_is_refused_for_a_source_and_takes_the_users_grants_along(db) {
        let (aq, mut sql) = db.open().await;
        let admin = aq.admin();
        sql.run(&format!("{SHOP}, aq.create_transform('other', 'halve')")).await;
        admin.add_link(Link::new("legacy", "amqp://legacy.invalid")).await.unwrap();
        admin.add_source(Source::new("intake", "news@legacy", "q").transform("other")).await.unwrap();
        admin.add_user("shop", "correct horse").await.unwrap();
        let on = |transform| Grant::on_transform(Privilege::Execute, transform, "shop");
        for transform in ["half", "other"] {
            admin.grant_user(on(transform)).await.unwrap();
        }
        sql.refuses("SELECT aq.drop_transform('other')", r#"used by source "intake""#).await;
        admin.remove_source("intake").await.unwrap();
        sql.run("SELECT aq.drop_transform('OTHER')").await;
        assert_eq!(admin.users().await.unwrap()[0].grants, [on("Half")]);
    }

    async fn a_function_turns_any_kind_of_body_into_another(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('q');
                 CREATE FUNCTION pack(text) RETURNS bytea LANGUAGE sql AS $$ SELECT convert_to($1, 'UTF8') $$;
                 CREATE FUNCTION size(bytea) RETURNS jsonb LANGUAGE sql AS 'SELECT to_jsonb(length($1))';
                 SELECT aq.create_transform(f, f::regproc) FROM unnest('{pack, size}'::text[]) f;
                 SELECT aq.enqueue('q', 'é', transform => 'pack'), aq.enqueue('q', NULL, transform => 'pack')").await;
        let taken = "SELECT payload_type, payload FROM aq.dequeue('q', mode => 'browse', count => 2, transform => 'size')";
        sql.gives(taken, &["json|2", "empty|"]).await;
        sql.refuses("SELECT aq.dequeue('q', transform => 'pack')", "it takes text, not bytes (ORA-25229)").await;
        sql.refuses("SELECT aq.create_transform('PACK', 'size')", "ORA-24184").await;
        sql.run("SELECT aq.create_transform('pack', 'size', if_not_exists => true)").await;
        sql.refuses("SELECT aq.create_transform('t', 'chr')", "takes integer and returns text").await;
        sql.refuses("SELECT aq.enqueue('q', 'a', transform => 't')", "ORA-24185").await;
    }

    async fn a_function_runs_as_the_caller_and_cannot_write(db) {
        let ((aq, mut owner), clerk) = (db.open().await, db.role("").await);
        // Its time manager would make aq.maintain skip the table.
        aq.close().await;
        owner.run(SHOP).await;
        owner.run(&format!("SELECT aq.grant_queue_privilege('all', 'q', '{}')", clerk.name)).await;
        owner.run("CREATE TABLE log (name text); GRANT ALL ON log TO PUBLIC;
                   CREATE OR REPLACE FUNCTION halve(item) RETURNS item LANGUAGE plpgsql AS $$ BEGIN
                       IF $1.name = 'writes' THEN INSERT INTO log VALUES ('x'); END IF;
                       RETURN (current_user::text, (SELECT count(*) FROM log)::numeric);
                   END $$").await;
        let mut sql = clerk.session().await;
        sql.run("SELECT aq.enqueue('q', '{}', transform => 'half'), aq.enqueue('q', ('writes', 1)::item)").await;
        owner.gives("SELECT payload ->> 'name' FROM aq.messages ORDER BY enqueued_at", &[&clerk.name, "writes"]).await;
        let take = "SELECT payload ->> 'name' FROM aq.dequeue('q', 'cheap')";
        sql.gives(&format!("BEGIN; {take}; INSERT INTO log VALUES ('after'); COMMIT"), &[&clerk.name]).await;
        sql.refuses("SELECT aq.create_transform('mine', 'halve')", "42501").await;

        // A message that fails counts an attempt, and a function that is out of reach does not.
        let attempts = "SELECT aq.maintain(); SELECT attempts FROM aq.messages";
        sql.refuses(take, "read-only transaction (ORA-25229)").await;
        owner.gives(attempts, &["", "1"]).await;
        owner.run("REVOKE EXECUTE ON FUNCTION halve FROM PUBLIC").await;
        sql.refuses(take, "may not be executed").await;
        owner.run("DROP FUNCTION halve").await;
        sql.refuses(take, "does not exist").await;
        owner.gives(attempts, &["", "1"]).await;
    }

    async fn a_subscriber_that_is_altered_during_a_wait_gets_its_message_transformed(db) {
        let ((_aq, mut sql), mut other) = (db.open().await, db.session().await);
        sql.run(&format!("{SHOP}, aq.add_subscriber('q', 'late')")).await;
        tokio::join!(sql.gives("SELECT payload_text FROM aq.dequeue('q', 'late', wait => 60)", &[HALVED]), async {
            other.sees_waiting_for("PgSleep").await;
            other.run("SELECT aq.alter_subscriber('q', 'late', transform => 'half'), aq.enqueue('q', ('lamp', 23.2)::item)").await;
        });
    }

    async fn a_loop_gets_messages_transformed_and_counts_a_failure_with_its_error(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run(SHOP).await;
        sql.run(r#"SELECT aq.enqueue('q', '{"price": "dear"}'), aq.enqueue('q', ('lamp', 23.2)::item); CREATE TABLE got (body text);
                   CREATE PROCEDURE keep(m aq.message) LANGUAGE sql AS 'INSERT INTO got VALUES (m.payload_text)'"#).await;
        sql.run("CALL aq.process('q', 'keep', 'cheap')").await;
        sql.gives("TABLE got", &[HALVED]).await;
        sql.gives("SELECT state, last_error LIKE '%dear%ORA-25229)' FROM aq.messages", &["dead|t"]).await;
    }

    async fn a_message_that_fails_is_the_only_one_of_its_batch_to_be_charged(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run(SHOP).await;
        sql.run(r#"SELECT aq.enqueue('q', body) FROM unnest(ARRAY['{"price": 2}', '{"price": "dear"}', '{"price": 4}']) body"#).await;
        let take = "SELECT payload -> 'price' FROM aq.dequeue('q', 'cheap', count => 10)";
        sql.gives(take, &["1", "2"]).await;
        sql.gives("SELECT attempts, last_error LIKE '%dear%ORA-25229)' FROM aq.messages", &["1|t"]).await;
        let id = sql.value("SELECT id FROM aq.messages").await;
        sql.refuses(take, &format!("message {id}: the transformation")).await;
        sql.refuses("SELECT aq.dequeue('q', 'cheap', 'remove_nodata', transform => 'half')", "no payload to transform").await;
        sql.refuses("SELECT aq.dequeue('q', 'cheap', wait => 'FOREVER')", "CALL aq.process").await;
    }

    async fn a_function_that_is_cancelled_counts_an_attempt(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("CREATE FUNCTION stall(text) RETURNS text LANGUAGE sql AS 'SELECT pg_cancel_backend(pg_backend_pid()); SELECT pg_sleep(60)::text';
                 SELECT aq.create_queue('q'), aq.create_transform('stall', 'stall'), aq.enqueue('q', 'a')").await;
        sql.refuses("SELECT aq.dequeue('q', transform => 'stall')", "57014").await;
        sql.until("SELECT attempts FROM aq.messages", "1").await;
    }

    async fn a_composite_value_is_json_and_other_payloads_keep_their_kinds(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("CREATE TABLE sales (item text); INSERT INTO sales VALUES ('teapot'); CREATE DOMAIN doc AS jsonb;
                 SELECT aq.create_queue('q'), aq.enqueue('q', sales) FROM sales;
                 SELECT aq.enqueue('q', NULL::sales), aq.enqueue('q', '(a)'), aq.enqueue('q', 'a'::varchar), aq.enqueue('q', '1'::doc)").await;
        let kinds = [r#"json|{"item":"teapot"}"#, "empty|", "text|(a)", "text|a", "json|1"];
        sql.gives("SELECT payload_type, payload_text FROM aq.dequeue('q', count => 9)", &kinds).await;
    }
}
