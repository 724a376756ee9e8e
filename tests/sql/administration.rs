use std::time::Duration;

use aq::{BodyKind, DeliveryModes, ErrorKind, QueueSpec, SortOrder, Subscriber};

use crate::support::drain;

const CATALOG: &str = "
    SELECT q.name, q.settings, t.name, t.settings, s.name, s.settings
    FROM aq.queue q JOIN aq.queue_table t ON t.id = q.table_id LEFT JOIN aq.subscriber s ON s.queue_id = q.id
    ORDER BY q.name, s.name";

on_postgres! {
    async fn the_removal_of_an_empty_subscriber_gives_up_on_a_sender_that_never_commits(db) {
        let (_owner, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('news', true), aq.add_subscriber('news', 'idle')").await;
        sql.run("BEGIN; SELECT aq.enqueue('news', 'open')").await;
        let brisk = aq::Config::default().lease_time(std::time::Duration::from_secs(1));
        let aq = brisk.connect(db.fixture.url.as_str()).await.unwrap();
        let removal = aq::Removal::Subscriber { queue: "news", name: "idle" };
        assert_eq!(aq.admin().remove_if_empty(removal).await.unwrap_err().kind(), aq::ErrorKind::Busy);
    }

    async fn sql_and_rust_store_the_same_definitions(db) {
        let (aq, mut sql) = db.open().await;
        let from_sql = sql.run(&format!(
            "BEGIN;
             DO $$ BEGIN PERFORM aq.create_queue('Plain'),
                 aq.create_queue('Full', multi_consumer => true, payload_type => 'json', sort_order => 'commit_time',
                     group_by_transaction => true, queue_table => 'Shared', max_retries => 2, retry_delay => '3 s',
                     retention => '4 s', dedup_window => '5 s', exception_queue => 'Bad', comment => 'note', started => false),
                 aq.create_queue('second', queue_table => 'shared'),
                 aq.add_subscriber('full', 'A'), aq.add_subscriber('full', 'b', 'persistent'); END $$;
             {CATALOG}; ROLLBACK")).await;

        let (admin, seconds) = (aq.admin(), Duration::from_secs);
        let full = QueueSpec::new("Full").multi_consumer().payload(BodyKind::Json).sort_order(SortOrder::CommitTime)
            .group_by_transaction().table("Shared").max_retries(2).retry_delay(seconds(3)).retention(seconds(4))
            .dedup_window(seconds(5)).exception_queue("Bad").comment("note").stopped();
        for spec in ["Plain".into(), full, QueueSpec::new("second").table("shared")] {
            admin.create_queue(spec).await.unwrap();
        }
        admin.add_subscriber("full", "A").await.unwrap();
        admin.add_subscriber("full", Subscriber::new("b").modes(DeliveryModes::Persistent)).await.unwrap();
        assert_eq!(from_sql, sql.run(CATALOG).await);
    }

    async fn changes_reach_a_running_client(db) {
        let (aq, mut sql) = db.open().await;
        let send = async |body: &str| aq.queue("q").enqueue(body).await.map(drop).map_err(|error| error.kind());
        sql.run("SELECT aq.create_queue('q', true), aq.add_subscriber('q', 'a')").await;
        assert_eq!(send("withdrawn").await, Ok(()));
        sql.run("SELECT aq.remove_subscriber('q', 'A')").await;
        assert_eq!(send("unwanted").await, Err(ErrorKind::NoRecipients));
        sql.run("SELECT aq.add_subscriber('q', 'a')").await;
        assert_eq!(send("kept").await, Ok(()));
        sql.run("SELECT aq.stop_queue('q', 'enqueue')").await;
        assert_eq!(send("refused").await, Err(ErrorKind::Stopped));
        assert_eq!(drain(&aq, "q", Some("a")).await, ["kept"]);
        sql.run("SELECT aq.start_queue('q')").await;
        assert_eq!(send("dropped").await, Ok(()));
        sql.run("SELECT aq.drop_queue('q', force => true)").await;
        assert_eq!(send("nowhere").await, Err(ErrorKind::NotFound));
        sql.gives("SELECT count(*) FROM aq.queue_table", &["0"]).await;
    }

    async fn a_shared_table_goes_with_its_last_queue(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue(q, queue_table => 't'), aq.enqueue(q, q), aq.stop_queue(q) FROM unnest('{a,b}'::text[]) q").await;
        sql.run("SELECT aq.drop_queue('a')").await;
        sql.gives("SELECT payload_text FROM aq.messages", &["b"]).await;
        sql.run("SELECT aq.drop_queue('b')").await;
        sql.gives("SELECT name FROM aq.queue_table", &[]).await;
    }

    async fn a_stop_waits_for_open_transactions(db) {
        let ((_aq, mut sql), mut sender) = (db.open().await, db.session().await);
        sql.run("SELECT aq.create_queue('q')").await;
        sender.run("BEGIN; SELECT aq.enqueue('q', 'x')").await;
        sql.refuses("SELECT aq.stop_queue('q', wait => false)", "ORA-24018").await;
        tokio::join!(sql.gives("SELECT aq.stop_queue('q'); SELECT payload_text FROM aq.messages", &["", "x"]), async {
            sender.sees_waiting_for("advisory").await;
            sender.run("COMMIT").await;
        });
    }

    async fn a_change_that_breaks_the_policy_is_refused(db) {
        let (_aq, mut sql) = db.open().await;
        sql.run("SELECT aq.create_queue('q', exception_queue => 'bad'), aq.create_queue('m', true), aq.add_subscriber('m', 'a')").await;
        for (call, error) in [
            ("create_queue('Q')", "ORA-24006"), ("create_queue('é')", "ORA-24000"),
            ("create_queue(repeat('a', 129))", "ORA-24000"), ("create_queue('aq$_x_e')", "ORA-24000"),
            ("create_queue('n', true, queue_table => 'q')", "ORA-24001"), ("create_queue('n', max_retries => -1)", "ORA-24007"),
            ("create_queue('n', retry_delay => '-1 s')", "ORA-24013"), ("create_queue('n', retention => '-1 s')", "ORA-24014"),
            ("create_queue('n', sort_order => 'random')", "use one of"), ("create_queue('n', payload_type => 'raw')", "use one of"),
            ("create_queue('n', exception_queue => 'bad')", "must share a table"),
            ("start_queue('missing')", "ORA-24010"), ("start_queue('bad', 'enqueue')", "ORA-24017"),
            ("stop_queue('q', 'sideways')", "use one of"), ("drop_queue('q')", "ORA-24011"),
            ("drop_queue('bad', true)", "is the exception queue of"), ("drop_queue('AQ$_q_E', true)", "goes with its table"),
            ("add_subscriber('q', 'a')", "ORA-24039"), ("add_subscriber('bad', 'a')", "ORA-24050"),
            ("add_subscriber('m', 'A')", "ORA-24034"), ("add_subscriber('m', 'b', rule => 'x = 1')", "0A000"),
            ("remove_subscriber('m', 'b')", "ORA-24035"), ("grant_queue_privilege('manage', 'q', 'public')", "use one of"),
            ("grant_queue_privilege('enqueue', NULL, 'public')", "ORA-24000"),
            ("grant_queue_privilege('enqueue', 'q', 'nobody; --')", "does not exist"),
            ("grant_system_privilege('enqueue', NULL)", "does not exist"),
        ] {
            sql.refuses(&format!("SELECT aq.{call}"), error).await;
        }
    }
}
