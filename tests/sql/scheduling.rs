//! Times of delivery, cancelling and rescheduling from SQL, and whose messages a role can reach.

use std::time::{Duration, UNIX_EPOCH};

use aq::{ErrorKind, Message, State};
use aq_testkit::Fixture;
use futures::TryStreamExt;

use crate::fixtures::Sqlite;
use crate::support::{self, Session, drain};

/// 2100-01-01 00:00:00.25 UTC.
const LATER: Duration = Duration::from_millis(4_102_444_800_250);

async fn waiting_until(aq: &aq::Aq) -> Vec<Duration> {
    let waiting: Vec<_> =
        aq.queue("q").browse().states([State::Waiting]).try_collect().await.unwrap();
    assert!(waiting.iter().all(|it| it.delivery_time() == Some(it.due_at())));
    waiting.iter().map(|it| it.due_at().duration_since(UNIX_EPOCH).unwrap()).collect()
}

on_postgres! {
    async fn a_message_is_sent_for_a_time_moved_and_cancelled(db) {
        let (aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('q'), aq.enqueue('q', 'past', deliver_at => '2001-01-01')").await;
        let id = sql.value("SELECT aq.enqueue('q', '{}'::jsonb, deliver_at => '2100-01-01 02:00:00.25+02', dedup_key => 'k')").await;
        assert_eq!((drain(&aq, "q", None).await, waiting_until(&aq).await), (vec!["past".into()], vec![LATER]));

        sql.gives("SELECT aq.reschedule('q', dedup_key => 'k', deliver_at => '2200-01-01Z')", &["t"]).await;
        sql.gives("SELECT due_at = '2200-01-01Z', delayed_until = due_at FROM aq.messages", &["t|t"]).await;
        sql.gives(&format!("SELECT aq.reschedule('q', '{id}', delay => '0')"), &["t"]).await;
        sql.gives("SELECT state FROM aq.messages", &["ready"]).await;
        sql.gives(&format!("SELECT aq.cancel('q', '{id}'), aq.cancel('q', dedup_key => 'k')"), &["t|f"]).await;
        assert_ne!(sql.value("SELECT aq.enqueue('q', 'anew', dedup_key => 'k')").await, id);
    }

    async fn a_due_message_is_not_missed_while_the_time_manager_makes_it_ready(db) {
        let (aq, mut sql) = db.open().await;
        aq.close().await;
        let mut time_manager = db.session().await;
        sql.run("SELECT aq.create_queue('q'), aq.enqueue('q', 'due', delay => '1 ms'), pg_sleep(0.002)").await;
        time_manager.run("BEGIN; SELECT aq.maintain()").await;
        let commit_once_awaited = "DO $$ BEGIN
            WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))
                  AND clock_timestamp() < now() + '30 s' LOOP
                PERFORM pg_sleep(0.005);
            END LOOP;
        END $$; COMMIT";
        let dequeue = sql.gives("SELECT count(*) FROM aq.dequeue('q')", &["1"]);
        tokio::join!(time_manager.run(commit_once_awaited), dequeue);
    }

    async fn bad_times_and_arguments_are_refused(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('q'), aq.create_queue('whole', group_by_transaction => true)").await;
        for (call, cause) in [
            ("enqueue('q', 'a', deliver_at => 'infinity')", "years 1970 to 2999"),
            ("enqueue('q', 'a', deliver_at => '1969-12-31Z')", "years 1970 to 2999"),
            ("enqueue('q', 'a', deliver_at => now(), delay => '1s')", "either delay or deliver_at"),
            ("reschedule('q', dedup_key => 'k', deliver_at => '3000-01-01Z')", "years 1970 to 2999"),
            ("reschedule('q', dedup_key => 'k', delay => '-1s')", "negative"),
            ("reschedule('q', dedup_key => 'k')", "either delay or deliver_at"),
            ("reschedule('whole', dedup_key => 'k', delay => '1s')", "groups by transaction"),
            ("cancel('q')", "either id or dedup_key"),
            ("cancel('q', gen_random_uuid(), 'k')", "either id or dedup_key"),
            ("cancel('AQ$_q_E', dedup_key => 'k')", "exception queue"),
            ("cancel('missing', dedup_key => 'k')", "does not exist"),
        ] {
            sql.refuses(&format!("SELECT aq.{call}"), cause).await;
        }
        sql.gives("SELECT count(*) FROM aq.messages", &["0"]).await;
    }

    async fn a_role_reaches_only_what_it_or_a_role_that_it_inherits_has_sent(db) {
        let (owner, mut sql) = db.open().await;
        let (ann, bob, reader) = (db.role("").await, db.role("").await, db.role("").await);
        let heir = db.role(&format!("IN ROLE {}", ann.name)).await;
        sql.run("SELECT aq.create_queue('q')").await;
        for (role, privilege) in [(&ann, "enqueue"), (&bob, "enqueue"), (&reader, "dequeue")] {
            sql.run(&format!("SELECT aq.grant_queue_privilege('{privilege}', 'q', '{}')", role.name)).await;
        }
        let anns = ann.open().await.0.queue("q");
        let keyed = |key: &str| Message::text(key).with_dedup_key(key);
        let id = anns.enqueue_all(["a", "b", "c"].map(keyed)).await.unwrap()[0].id();

        let (bobs, mut bobs_sql) = bob.open().await;
        assert!(!bobs.queue("q").cancel(id).await.unwrap());
        bobs_sql.gives("SELECT aq.cancel('q', dedup_key => 'a'), aq.reschedule('q', dedup_key => 'a', delay => '1h')", &["f|f"]).await;
        let (readers, mut readers_sql) = reader.open().await;
        assert_eq!(readers.queue("q").cancel(id).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        readers_sql.refuses("SELECT aq.cancel('q', dedup_key => 'a')", "42501").await;
        sql.gives("SELECT ready FROM aq.stats WHERE queue = 'q'", &["3"]).await;

        assert!(anns.cancel(id).await.unwrap() && owner.queue("q").cancel("b").await.unwrap());
        heir.session().await.gives("SELECT aq.cancel('q', dedup_key => 'c')", &["t"]).await;
    }

    async fn only_a_rolled_back_removal_counts_as_an_attempt(db) {
        let (aq, mut sql) = db.open().await;
        aq.close().await;
        sql.run("SELECT aq.create_queue('single', retry_delay => '0'), aq.create_queue('multi', true, retry_delay => '0'),
                        aq.add_subscriber('multi', 'a'), aq.add_subscriber('multi', 'b')").await;
        for (queue, consumer) in [("single", "NULL"), ("multi", "'a'")] {
            let take = format!("SELECT attempts FROM aq.dequeue('{queue}', {consumer})");
            let cancel = format!("SELECT aq.cancel('{queue}', dedup_key => 'k')");
            let reschedule = format!("SELECT aq.reschedule('{queue}', dedup_key => 'k', delay => '0')");
            for (before, undone, attempts) in [("", &cancel, "0"), ("", &reschedule, "0"), (&*reschedule, &take, "1")] {
                sql.run(&format!("SELECT aq.enqueue('{queue}', 'x', dedup_key => 'k'); {before}")).await;
                sql.run(&format!("BEGIN; {undone}; ROLLBACK")).await;
                sql.run("SELECT aq.maintain()").await;
                let peek = format!("SELECT attempts FROM aq.dequeue('{queue}', {consumer}, 'locked')");
                sql.gives(&peek, &[attempts]).await;
                sql.gives(&cancel, &["t"]).await;
            }
        }
    }

    async fn a_cancel_waits_for_timed_work_that_has_locked_the_message(db) {
        let (aq, mut sql) = db.open().await;
        aq.close().await;
        sql.run("SELECT aq.create_queue('q'), aq.enqueue('q', 'a', delay => '1 microsecond', dedup_key => 'k')").await;
        sql.run("BEGIN; SELECT aq.maintain()").await;
        let mut sender = db.session().await;
        let commit = async {
            sql.sees_waiting_for("PgSleep").await;
            sql.run("COMMIT").await;
        };
        tokio::join!(sender.gives("SELECT aq.cancel('q', dedup_key => 'k')", &["t"]), commit);
    }

    async fn one_transaction_can_cancel_more_messages_than_the_server_has_locks(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('q'); SELECT aq.enqueue('q', 'a', dedup_key => n::text) FROM generate_series(1, 800) n").await;
        sql.run("BEGIN").await;
        sql.gives("SELECT bool_and(aq.cancel('q', dedup_key => n::text)) FROM generate_series(1, 800) n", &["t"]).await;
        sql.gives("SELECT count(*) < 1010 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()", &["t"]).await;
    }

    async fn the_view_shows_each_attempt_s_error(db) {
        let (aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('q'), aq.enqueue('q', 'a')").await;
        sql.gives("SELECT errors FROM aq.messages", &["[]"]).await;
        aq.queue("q").dequeue().await.unwrap().unwrap().nack("no stock").await.unwrap();
        let failed = "SELECT attempt, error, at = due_at
                      FROM aq.messages, jsonb_to_recordset(errors) AS e (attempt int, at timestamptz, error text)";
        sql.gives(failed, &["1|no stock|t"]).await;
    }
}

#[tokio::test]
async fn sqlite_takes_a_time_as_text_or_seconds_and_shows_errors() {
    let file = Sqlite::create().await;
    let aq = support::connect(&file.url()).await;
    aq.admin().create_queue("q").await.unwrap();
    let mut sql = Session::on_sqlite(&file).await;
    let send = |time: &str| {
        format!("INSERT INTO aq_enqueue (queue, payload, deliver_at) VALUES ('q', 'a', {time})")
    };
    for time in
        ["'2100-01-01 00:00:00.25'", "'2100-01-01T02:00:00.250+02:00'", "4102444800.25", "0"]
    {
        sql.run(&send(time)).await;
    }
    for (time, cause) in [
        ("'tomorrow'", "must be a time"),
        ("'09:00'", "must be a time"),
        ("'2100-02-30'", "must be a time"),
        ("x'00'", "must be a time"),
        ("'1969-12-31'", "years 1970 to 2999"),
        ("4102444800250", "years 1970 to 2999"),
    ] {
        sql.refuses(&send(time), cause).await;
    }
    sql.refuses("INSERT INTO aq_enqueue (queue, delay, deliver_at) VALUES ('q', 1, 1)", "either")
        .await;
    assert_eq!(waiting_until(&aq).await, [LATER; 3]);

    aq.queue("q").dequeue().await.unwrap().unwrap().nack("no stock").await.unwrap();
    let failed = "SELECT value ->> 'attempt', value ->> 'error', value ->> 'at' = due_at FROM aq_messages, json_each(errors)";
    sql.gives(failed, &["1|no stock|1"]).await;
    sql.run("INSERT INTO aq_enqueue (queue, dedup_key) VALUES ('q', 'k')").await;
    assert!(aq.queue("q").cancel("k").await.unwrap());
}
