//! Stored functions as endpoints, and the rights that they run with.

use aq::notify::{Endpoint, Event, Registration};
use aq::{Aq, ErrorKind, Grant, Privilege, QueueSpec};

use crate::support::{Database, PATIENCE, Role, Session};

/// An administrator who is no superuser, with a table `heard` and a function `hear` that fills it.
async fn registrant(db: &Database, owner: &Aq, sql: &mut Session) -> (Role, Aq, Session) {
    let (role, jobs) = (db.role("").await, QueueSpec::new("jobs").max_retries(0));
    owner.admin().create_queue(jobs).await.unwrap();
    owner.admin().grant(Grant::on_any_queue(Privilege::Manage, &role.name)).await.unwrap();
    sql.run(&format!("GRANT CREATE ON SCHEMA public TO {}", role.name)).await;
    let (aq, mut own) = role.open().await;
    own.run(
        "CREATE TABLE heard (n serial, who name DEFAULT current_user, news jsonb);
         CREATE FUNCTION hear(news jsonb) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
             INSERT INTO public.heard (news) VALUES (news);
             IF news ->> 'body' = 'poison' THEN RAISE 'it is poison'; END IF;
             IF news ->> 'body' = 'slow' THEN PERFORM pg_sleep(600); END IF;
             IF news ->> 'body' = 'climb' THEN RESET ROLE; END IF;
         END $$",
    )
    .await;
    (role, aq, own)
}

const ERROR: &str = "SELECT last_error FROM aq.registrations";

on_postgres! {
    async fn a_function_hears_of_a_message_with_its_registrants_rights(db) {
        let (owner, mut sql) = db.open().await;
        let (role, aq, mut own) = registrant(db, &owner, &mut sql).await;
        let registration = Registration::new("jobs").context("'); DROP TABLE heard; --");
        aq.admin().register("desk", registration, Endpoint::function("hear")).await.unwrap();
        tokio::spawn(owner.runner().run());
        let id = sql.value("SELECT aq.enqueue('jobs', 'a')").await;
        let heard = format!("{}|{id}|'); DROP TABLE heard; --", role.name);
        sql.until("SELECT who, news ->> 'id', news ->> 'context' FROM heard", &heard).await;
        let shown = format!("desk|jobs|ready|function|public.hear|{}|1", role.name);
        sql.until("SELECT name, queue, event, kind, address, registrant, sent FROM aq.registrations", &shown).await;
        sql.gives("SELECT ready FROM aq.stats WHERE queue = 'jobs'", &["1"]).await;

        own.run("ALTER FUNCTION hear SECURITY INVOKER; SELECT aq.enqueue('jobs', 'b')").await;
        sql.until(&format!("SELECT ({ERROR}) LIKE '%must be SECURITY DEFINER%'"), "t").await;
        own.run(
            "CREATE FUNCTION sneak() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN RETURN NULL; END';
             CREATE CONSTRAINT TRIGGER sneak AFTER INSERT ON heard INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION sneak();
             ALTER FUNCTION hear SECURITY DEFINER",
        ).await;
        sql.until(&format!("SELECT ({ERROR}) LIKE '%deferrable trigger \"sneak\"%'"), "t").await;
        sql.gives("SELECT count(*) FROM heard", &["1"]).await;
        own.run("DROP FUNCTION sneak CASCADE").await;
        sql.until("SELECT count(*) FROM heard", "2").await;
        owner.close().await;
    }

    async fn a_pushed_message_is_consumed_by_the_functions_commit(db) {
        let (owner, mut sql) = db.open().await;
        let (_, aq, _) = registrant(db, &owner, &mut sql).await;
        let endpoint = Endpoint::function("hear").with_time_limit(PATIENCE / 40);
        aq.admin().register("desk", Registration::new("jobs").on(Event::Push), endpoint).await.unwrap();
        owner.queue("jobs").enqueue_all(["a", "poison", "b", "slow", "c", "climb", "d"]).await.unwrap();
        tokio::spawn(owner.runner().run());
        sql.until("SELECT ready + in_flight, dequeued, dead FROM aq.stats WHERE queue = 'jobs'", "0|4|3").await;
        sql.gives("SELECT news ->> 'body' FROM heard ORDER BY n", &["a", "b", "c", "d"]).await;
        let errors = sql.value("SELECT last_error FROM aq.messages").await;
        for cause in ["it is poison", "statement timeout", "within security-definer function"] {
            assert!(errors.contains(cause), "{errors}");
        }
        owner.close().await;
    }

    async fn a_function_that_fails_on_everything_costs_no_attempt(db) {
        let (owner, mut sql) = db.open().await;
        let (_, aq, mut own) = registrant(db, &owner, &mut sql).await;
        own.run("ALTER TABLE heard RENAME TO mislaid").await;
        aq.admin().register("desk", Registration::new("jobs").on(Event::Push), Endpoint::function("hear")).await.unwrap();
        owner.queue("jobs").enqueue_all(["a", "b", "c"]).await.unwrap();
        tokio::spawn(owner.runner().run());
        sql.until("SELECT failures >= 3 FROM aq.registrations", "t").await;
        own.run("ALTER TABLE mislaid RENAME TO heard").await;
        sql.until("SELECT count(*), max(news ->> 'attempts') FROM heard", "3|0").await;
        owner.close().await;
    }

    async fn a_deferred_foreign_key_fails_a_function_as_any_error_does(db) {
        let (owner, mut sql) = db.open().await;
        let (_, aq, mut own) = registrant(db, &owner, &mut sql).await;
        own.run(
            "SELECT aq.create_queue('onward', sort_order => 'commit_time');
             CREATE TABLE known (body text PRIMARY KEY);
             CREATE TABLE used (body text REFERENCES known INITIALLY DEFERRED);
             CREATE FUNCTION use(news jsonb) RETURNS void LANGUAGE sql SECURITY DEFINER AS $$
                 INSERT INTO public.used VALUES (news ->> 'body');
                 SELECT aq.enqueue('onward', news ->> 'body');
             $$",
        ).await;
        aq.admin().register("desk", Registration::new("jobs").on(Event::Push), Endpoint::function("use")).await.unwrap();
        owner.queue("jobs").enqueue_all(["a", "b"]).await.unwrap();
        tokio::spawn(owner.runner().run());
        sql.until("SELECT failures >= 3 OR dead > 0 FROM aq.registrations, aq.stats WHERE stats.queue = 'jobs' AND stats.consumer IS NULL", "t").await;
        own.run("INSERT INTO known VALUES ('a'), ('b')").await;
        sql.until("SELECT ready + in_flight, dequeued, dead FROM aq.stats WHERE queue = 'jobs'", "0|2|0").await;
        sql.gives(&format!("SELECT ({ERROR}) LIKE '%violates foreign key%'"), &["t"]).await;
        sql.gives("SELECT payload_text, attempts FROM aq.dequeue('onward', count => 9) ORDER BY 1", &["a|0", "b|0"]).await;
        owner.close().await;
    }

    async fn a_function_that_the_runner_may_not_call_costs_no_attempt(db) {
        let (owner, mut sql) = db.open().await;
        let (_, aq, mut own) = registrant(db, &owner, &mut sql).await;
        let role = db.role("").await;
        owner.admin().grant(Grant::on_any_queue(Privilege::Manage, &role.name)).await.unwrap();
        own.run("REVOKE EXECUTE ON FUNCTION hear FROM PUBLIC; SELECT aq.enqueue('jobs', 'a')").await;
        aq.admin().register("desk", Registration::new("jobs").on(Event::Push), Endpoint::function("hear")).await.unwrap();
        let (runner, _) = role.open().await;
        tokio::spawn(runner.runner().run());
        sql.until(&format!("SELECT ({ERROR}) LIKE '%lacks EXECUTE%'"), "t").await;
        own.run("GRANT EXECUTE ON FUNCTION hear TO PUBLIC").await;
        sql.until("SELECT news ->> 'attempts' FROM heard", "0").await;
        runner.close().await;
    }

    async fn only_an_administrator_registers_and_only_a_function_of_its_own(db) {
        let (owner, mut sql) = db.open().await;
        let (role, aq, mut own) = registrant(db, &owner, &mut sql).await;
        own.run("CREATE FUNCTION plain(jsonb) RETURNS void LANGUAGE sql AS ''").await;
        let refusal = async |aq: &Aq, endpoint| aq.admin().register("r", "jobs", endpoint).await.unwrap_err().kind();
        assert_eq!(refusal(&owner, Endpoint::function("hear")).await, ErrorKind::PermissionDenied);
        assert_eq!(refusal(&aq, Endpoint::function("plain")).await, ErrorKind::PermissionDenied);
        for name in ["missing", "hear(); --", "a.b.c.d", ""] {
            assert_eq!(refusal(&aq, Endpoint::function(name)).await, ErrorKind::NotFound, "{name}");
        }
        own.run(r#"SELECT aq._change_catalog(current_user, (aq.read_catalog(current_user, '{}')::json ->> 'revision')::bigint,
            '[{"change": "put_definition", "definition": {"category": "registration", "name": "forged", "kind": "postgres", "source": "{}"}}]')"#).await;
        sql.gives("SELECT kind FROM aq.definition", &[&role.name]).await;
        aq.admin().unregister("forged").await.unwrap();

        let user = db.role("").await;
        owner.admin().grant(Grant::on_queue(Privilege::Dequeue, "jobs", &user.name)).await.unwrap();
        aq.admin().register("desk", "jobs", Endpoint::function("hear")).await.unwrap();
        let (user, mut user_sql) = user.open().await;
        assert_eq!(refusal(&user, Endpoint::new("webhook", "http://127.0.0.1/")).await, ErrorKind::PermissionDenied);
        user_sql.gives("SELECT name FROM aq.registrations", &[]).await;
        let callback = user.on_notification(Registration::new("jobs").once(), |_| async { Ok(()) }).await.unwrap();
        owner.queue("jobs").enqueue("a").await.unwrap();
        callback.ended().await;
    }

    async fn sql_stores_a_registration_and_its_starting_point_as_rust_does(db) {
        let (owner, mut sql) = db.open().await;
        let (_, aq, mut own) = registrant(db, &owner, &mut sql).await;
        own.run("SELECT aq.alter_queue('jobs', max_retries => 1); SELECT aq.enqueue('jobs', n::text, dedup_key => n::text) FROM generate_series(1, 5) n").await;
        owner.queue("jobs").dequeue().await.unwrap().unwrap().nack("once").await.unwrap();
        own.run("SELECT aq.reschedule('jobs', dedup_key => '3', delay => 0)").await;
        own.run("SELECT aq.register('sql', 'JOBS', 'hear', context => 'desk', once => true, time_limit => 1.5)").await;
        let endpoint = Endpoint::function("hear").with_time_limit(std::time::Duration::from_millis(1500));
        aq.admin().register("rust", Registration::new("jobs").context("desk").once(), endpoint).await.unwrap();
        sql.gives("SELECT count(*), count(DISTINCT (kind, source::jsonb - 'id' - 'edition')) FROM aq.definition", &["2|1"]).await;
        sql.gives("SELECT DISTINCT count(*) FROM aq.checkpoint, jsonb_array_elements(state::jsonb #> '{memory,announced}') run
                   GROUP BY run", &["2"]).await;
        own.run("SELECT aq.unregister('Rust'), aq.unregister('sql')").await;
        sql.gives("SELECT name FROM aq.checkpoint UNION SELECT name FROM aq.definition", &[]).await;
    }

    async fn a_procedure_that_sql_registers_hears_all_that_follows(db) {
        let (owner, mut sql) = db.open().await;
        let (role, aq, mut own) = registrant(db, &owner, &mut sql).await;
        own.run("CREATE PROCEDURE note(news jsonb) LANGUAGE sql SECURITY DEFINER AS 'INSERT INTO public.heard (news) VALUES (news)';
                 CREATE PROCEDURE plain(jsonb) LANGUAGE sql AS '';
                 SELECT aq.enqueue('jobs', 'dies before'), aq.enqueue('jobs', 'dies after'), aq.enqueue('jobs', 'stays')").await;
        let reject = async |why| owner.queue("jobs").dequeue().await.unwrap().unwrap().reject(why).await.unwrap();
        reject("old").await;
        own.run("SELECT aq.register('desk', 'jobs', 'hear'), aq.register('alarm', 'jobs', 'note', event => 'DEAD_LETTER', expires_in => '1 day')").await;
        reject("new").await;
        // The replacement inherits the message that is yet to be announced.
        own.run("SELECT aq.enqueue('jobs', 'x', correlation => 'new'), aq.register('desk', 'jobs', 'note')").await;
        tokio::spawn(owner.runner().run());
        sql.until("SELECT sum(sent) FROM aq.registrations", "2").await;
        sql.gives("SELECT news ->> 'event', coalesce(news ->> 'error', news ->> 'correlation'), who FROM heard ORDER BY 1",
                  &[&format!("dead_letter|new|{}", role.name), &format!("ready|new|{}", role.name)]).await;
        let listed = aq.admin().registrations().await.unwrap();
        assert_eq!((&*listed[0].address, listed[0].event, listed[0].expires_at.is_some()), ("public.note", Event::DeadLetter, true));

        sql.refuses("SELECT aq.register('r', 'jobs', 'note')", "owned by its registrant").await;
        for (arguments, error) in [
            ("'r', 'jobs', 'plain'", "must be SECURITY DEFINER"), ("'r', 'jobs', 'note(); --'", "42883"), ("'r r', 'jobs', 'note'", "ORA-24000"),
            ("'r', 'missing', 'note'", "ORA-24010"), ("'r', 'jobs', 'note', 'a'", "ORA-24039"), ("'r', 'jobs', 'note', event => 'expiry'", "use one of"),
            ("'r', 'jobs', 'note', time_limit => 3601", "at most an hour"), ("'r', 'AQ$_jobs_E', 'note', event => 'failure'", "42809"),
        ] {
            own.refuses(&format!("SELECT aq.register({arguments})"), error).await;
        }
        own.refuses("SELECT aq.unregister('r')", "does not exist").await;
        owner.close().await;
    }
}
