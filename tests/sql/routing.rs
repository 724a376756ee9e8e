//! The counts of unwanted messages and failing rules, for what is sent from SQL.

use aq::monitoring::{Example, RoutingCounts};
use aq::{Aq, Body, ErrorKind, Message, QueueSpec, Subscriber};
use aq_testkit::Fixture;
use futures::TryStreamExt;
use sqlx::{Connection, SqliteConnection};

use crate::fixtures::Sqlite;
use crate::support::{Session, connect, drain, open_sqlite};

const BIG: &str = "tab.user_data.amount > 100";
/// SQL cannot judge these two.
const LATE_BIG: &str = "tab.user_data.amount + 0 > 100";
const LATE_EUROPE: &str = "upper(region) = 'EU'";

const COUNTS: &str =
    "SELECT subscriber, unrouted_dropped, unrouted_refused, rule_errors FROM aq.routing_stats
                      WHERE queue = 'news' ORDER BY subscriber NULLS FIRST";
const SEND_BAD: &str =
    r#"SELECT aq.enqueue('news', '{"amount": "1,500"}', allow_no_recipients => true)"#;

async fn topic(aq: &Aq, queue: &str, rules: &[(&str, &str)]) {
    aq.admin().create_queue(QueueSpec::new(queue).multi_consumer()).await.unwrap();
    for (name, rule) in rules {
        aq.admin().add_subscriber(queue, Subscriber::new(*name).rule(*rule)).await.unwrap();
    }
}

async fn totals(aq: &Aq) -> [u64; 3] {
    let total = aq.admin().stats("news").await.unwrap().routing.total;
    [total.unrouted_dropped, total.unrouted_refused, total.rule_errors]
}

/// Sends to `news`, with a deduplication key unless that is `NULL`.
async fn publish(sql: &mut Session, body: &str, key: &str) {
    let send = match sql {
        Session::Postgres(_) => format!(
            "SELECT aq.enqueue('news', '{body}', dedup_key => {key}, allow_no_recipients => true)"
        ),
        Session::Sqlite(_) => format!(
            "INSERT INTO aq_enqueue (queue, payload, dedup_key, allow_no_recipients) VALUES ('news', '{body}', {key}, true)"
        ),
    };
    sql.run(&send).await;
}

async fn check_a_topic_without_subscribers(aq: &Aq, sql: &mut Session, prefix: &str) {
    topic(aq, "news", &[]).await;
    aq.admin().create_queue("plain").await.unwrap();
    aq.close().await;
    sql.run("BEGIN").await;
    publish(sql, "undone", "NULL").await;
    sql.run("ROLLBACK").await;
    for key in ["NULL", "'k'", "'k'"] {
        publish(sql, "a", key).await;
    }
    let view = format!(
        "SELECT queue, subscriber, unrouted_dropped, rule_errors, last_unrouted, last_rule_error
         FROM {prefix}routing_stats WHERE last_unrouted_at IS NOT NULL OR queue <> 'news'"
    );
    sql.gives(&view, &["news||2|0|the queue has no subscribers|"]).await;
}

/// Of these, two are wanted by nobody, and one of those fails a rule.
async fn publish_unchecked(aq: &Aq, sql: &mut Session) {
    topic(aq, "news", &[("Big", LATE_BIG), ("europe", LATE_EUROPE)]).await;
    for body in [r#"{"amount": 500}"#, r#"{"amount": "1,500"}"#, r#"{"amount": 5, "region": "EU"}"#]
    {
        publish(sql, body, "NULL").await;
    }
}

async fn check_that_consumers_count(aq: &Aq) {
    let browsed: Vec<_> = aq.queue("news").browse().consumer("big").try_collect().await.unwrap();
    assert_eq!(browsed.len(), 1);
    assert_eq!(totals(aq).await, [0; 3]);
    assert_eq!(drain(aq, "news", Some("big")).await.len(), 1);
    assert_eq!(totals(aq).await, [0, 0, 1]);
    for commits in [false, true] {
        assert_eq!(totals(aq).await, [0, 0, 1]);
        let mut tx = aq.begin().await.unwrap();
        let taken = aq.queue("news").dequeue().consumer("europe").in_tx(&mut tx).await.unwrap();
        assert!(taken.is_none());
        if commits { tx.commit().await.unwrap() } else { tx.rollback().await.unwrap() }
    }
    assert_eq!(totals(aq).await, [2, 0, 1]);
    let routing = aq.admin().stats("news").await.unwrap().routing;
    let cause = routing.total.last_unrouted.clone().unwrap().cause.unwrap();
    assert!(cause.ends_with("write tab.user_data.region"), "{cause}");
    let each = ["Big", "europe"].map(|name| routing.of_subscriber(name).unrouted_dropped);
    assert_eq!(each, [1, 2]);
    assert_eq!(routing.of_subscriber("europe").rule_mismatches, 1);
}

async fn check_unchecked_copies(aq: &Aq, sql: &mut Session, prefix: &str) {
    publish_unchecked(aq, sql).await;
    check_that_consumers_count(aq).await;
    sql.gives(&COUNTS.replace("aq.", prefix), &["|2|0|1", "Big|1|0|1", "europe|2|0|0"]).await;
    sql.gives(&format!("SELECT count(*) FROM {prefix}turned_down"), &["0"]).await;

    // A message that has a sure subscriber is wanted, whatever the others' rules say.
    aq.admin().add_subscriber("news", "all").await.unwrap();
    publish(sql, "{}", "NULL").await;
    for consumer in ["big", "europe", "all"] {
        drain(aq, "news", Some(consumer)).await;
    }
    assert_eq!(totals(aq).await, [2, 0, 1]);
}

#[tokio::test]
async fn sqlite_counts_with_no_rust_running() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    check_a_topic_without_subscribers(&aq, &mut sql, "aq_").await;
}

#[tokio::test]
async fn on_sqlite_consumers_count_what_they_judge() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    check_unchecked_copies(&aq, &mut sql, "aq_").await;
}

#[tokio::test]
async fn unchecked_copies_count_after_an_import_too() {
    let (file, memory) = (Sqlite::create().await, connect("memory:").await);
    let (aq, mut sql) = open_sqlite(&file).await;
    publish_unchecked(&aq, &mut sql).await;
    let mut export = Vec::new();
    aq.admin().export(&mut export, aq::Traffic::Stop).await.unwrap();
    memory.admin().import(&export[..]).await.unwrap();
    check_that_consumers_count(&memory).await;
}

#[tokio::test]
async fn a_runner_counts_what_it_judges() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    topic(&aq, "news", &[]).await;
    aq.admin().create_queue("inbox").await.unwrap();
    aq.admin()
        .add_subscriber("news", Subscriber::new("out").rule(BIG).forward_to("inbox"))
        .await
        .unwrap();
    for body in [r#"{"amount": "1,500"}"#, r#"{"amount": 500}"#] {
        publish(&mut sql, body, "NULL").await;
    }
    tokio::spawn(aq.runner().run());
    let arrived = aq.queue("inbox").dequeue().wait(crate::support::PATIENCE).await.unwrap();
    arrived.unwrap().ack().await.unwrap();
    assert_eq!(totals(&aq).await, [1, 0, 1]);
    aq.close().await;
}

#[tokio::test]
async fn a_refusal_in_a_deferred_transaction_is_not_replaced_by_busy() {
    let file = Sqlite::create().await;
    let (aq, mut sql) = open_sqlite(&file).await;
    topic(&aq, "news", &[]).await;
    sql.run("BEGIN IMMEDIATE").await;
    let mut connection = SqliteConnection::connect(&file.url()).await.unwrap();
    let mut tx = connection.begin().await.unwrap();
    let error = aq.queue("news").enqueue("a").in_tx(&mut *tx).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoRecipients);
    tx.commit().await.unwrap();
    sql.run("COMMIT").await;
    aq.queue("news").enqueue("a").await.unwrap_err();
    assert_eq!(totals(&aq).await, [0, 1, 0]);
}

#[tokio::test]
async fn a_body_that_is_not_xml_is_only_a_note_if_another_takes_it() {
    let aq = connect("memory:").await;
    topic(&aq, "news", &[("audit", ""), ("xml", "existsNode(tab.user_data, '/a') = 1")]).await;
    let json = Message::new(Body::json_text("{}").unwrap());
    for (message, severity) in [("ping".into(), "note"), (json, "note"), ("<a".into(), "warning")] {
        aq.queue("news").enqueue(message).await.unwrap();
        let findings = aq.admin().doctor().await.unwrap();
        let failing = findings.iter().find(|it| it.kind.as_str() == "rule_failing").unwrap();
        assert_eq!(failing.severity.to_string(), severity);
    }
}

/// The counts and the causes, without the times.
fn timeless(counts: &RoutingCounts) -> impl PartialEq + std::fmt::Debug + use<> {
    let cause = |last: &Option<Example>| last.clone().and_then(|last| last.cause);
    (
        counts.unrouted_dropped,
        counts.rule_errors,
        cause(&counts.last_unrouted),
        cause(&counts.last_rule_error),
        counts.rule_mismatches,
        cause(&counts.last_rule_mismatch),
    )
}

on_postgres! {
    async fn postgres_counts_with_no_rust_running(db) {
        let (aq, mut sql) = db.open().await;
        check_a_topic_without_subscribers(&aq, &mut sql, "aq.").await;
    }

    async fn on_postgres_consumers_count_what_they_judge(db) {
        let (aq, mut sql) = db.open().await;
        check_unchecked_copies(&aq, &mut sql, "aq.").await;
    }

    async fn sql_gives_the_counts_and_causes_that_rust_gives(db) {
        let (aq, mut sql) = db.open().await;
        for queue in ["rust", "sql"] {
            topic(&aq, queue, &[("Big", BIG), ("europe", "region = 'EU' AND priority = 0")]).await;
        }
        for body in [
            r#"{"amount": "1,500"}"#, r#"{"amount": [], "region": "EU"}"#, r#"{"amount": 5, "region": "EU"}"#,
            r#"{"amount": 500}"#, "{}",
        ] {
            let message = Message::new(Body::json_text(body).unwrap());
            aq.queue("rust").enqueue(message).allow_no_recipients().await.unwrap();
            sql.run(&format!("SELECT aq.enqueue('sql', '{body}', allow_no_recipients => true)")).await;
            let mut seen = Vec::new();
            for queue in ["rust", "sql"] {
                let routing = aq.admin().stats(queue).await.unwrap().routing;
                let all = [routing.of_subscriber("Big"), routing.of_subscriber("europe")];
                seen.push((all.map(timeless), (body != "{}").then(|| timeless(&routing.total))));
            }
            assert_eq!(seen[0], seen[1], "{body}");
        }
        let kinds = async |queue: &str| {
            let findings = aq.admin().doctor().await.unwrap().into_iter();
            Vec::from_iter(findings.filter(|it| it.queue.as_deref() == Some(queue)).map(|it| it.kind.as_str()))
        };
        assert_eq!(kinds("sql").await, ["rule_failing", "rule_mismatch"]);
        let small = r#"SELECT aq.enqueue('sql', '{"amount": 5}', priority => 1)"#;
        sql.refuses(small, r#"the rule of subscriber "Big" is false: tab.user_data.amount is 5"#).await;

        // A failing rule counts although another subscriber takes the message.
        sql.run(r#"SELECT aq.enqueue('sql', '{"AMOUNT": "x"}', properties => '{"region": "EU"}')"#).await;
        let last = "SELECT rule_errors, last_rule_error FROM aq.routing_stats WHERE (queue, subscriber) = ('sql', 'Big')";
        sql.gives(last, &["3|in the test of tab.user_data.amount, a value is not a number"]).await;
    }

    async fn sql_blames_the_test_that_rust_blames(db) {
        let (aq, mut sql) = db.open().await;
        let rule = "(tab.user_data.kind = 'order' AND tab.user_data.a > 1) OR (tab.user_data.kind = 'refund' AND tab.user_data.b > 1)";
        topic(&aq, "news", &[("big", rule)]).await;
        for (arguments, why) in [
            (r#"'{"kind": "refund"}'"#, "tab.user_data.b is missing or null"),
            (r#"'{"kind": "refund", "a": "x", "b": "é"}'"#, "tab.user_data.b, 'é' is not a number"),
            (r#"'{"kind": "refund"}', properties => '{"a": 2, "b": 2}'"#, "write tab.properties.b"),
        ] {
            sql.refuses(&format!("SELECT aq.enqueue('news', {arguments})"), why).await;
        }
    }

    async fn sql_counts_what_a_rule_misses_although_others_get_the_message(db) {
        let (aq, mut sql) = db.open().await;
        topic(&aq, "news", &[("audit", ""), ("big", BIG), ("europe", "region = 'EU'")]).await;
        for body in ["{}", "ping", r#"{"Region": "é"}"#] {
            publish(&mut sql, body, "NULL").await;
        }
        let view = "SELECT subscriber, rule_errors, rule_mismatches, last_rule_mismatch LIKE '%write tab.user_data.region', last_unrouted
                    FROM aq.routing_stats ORDER BY subscriber NULLS FIRST";
        sql.gives(view, &["|1|1|t|", "audit|0|0||", "big|1|0||", "europe|0|1|t|"]).await;
        let findings = aq.admin().doctor().await.unwrap().into_iter().filter(|it| it.consumer.is_some());
        let verdicts = Vec::from_iter(findings.map(|it| format!("{} {}", it.severity, it.kind)));
        assert_eq!(verdicts, ["warning rule_mismatch", "note rule_failing"]);
    }

    async fn a_refusal_that_cannot_be_counted_leaves_its_transaction_usable(db) {
        let (aq, mut sql) = db.open().await;
        topic(&aq, "news", &[("big", BIG)]).await;
        let (news, mut tx) = (aq.queue("news"), aq.begin().await.unwrap());
        sql.run("BEGIN; LOCK aq.miss IN SHARE MODE").await;
        assert_eq!(news.enqueue("a").in_tx(&mut tx).await.unwrap_err().kind(), ErrorKind::NoRecipients);
        sql.run("COMMIT").await;
        news.enqueue(r#"{"amount": 500}"#).in_tx(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
        assert_eq!(drain(&aq, "news", Some("big")).await.len(), 1);
    }

    async fn a_removal_under_an_old_snapshot_leaves_the_counts_to_the_time_manager(db) {
        let (aq, mut sql) = db.open().await;
        topic(&aq, "news", &[("big", BIG)]).await;
        aq.close().await;
        let mut other = db.session().await;
        for (removal, left) in [("remove_subscriber('news', 'big')", "2"), ("drop_queue('news', force => true)", "0")] {
            sql.run(SEND_BAD).await;
            sql.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM aq.miss").await;
            other.run("SELECT aq._fold_misses(0, 1::bigint << 62, 100)").await;
            sql.run(&format!("SELECT aq.{removal}; COMMIT")).await;
            while !sql.value("SELECT aq.maintain()").await.is_empty() {}
            sql.gives("SELECT count(DISTINCT (consumer, kind)) FROM aq.miss", &[left]).await;
        }
    }

    async fn an_upgrade_lets_sql_count_for_the_rules_that_were_there(db) {
        let (aq, mut sql) = db.open().await;
        topic(&aq, "news", &[("big", BIG)]).await;
        sql.run("UPDATE aq.subscriber SET diagnosis = NULL; UPDATE aq.state SET edition = 0").await;
        db.open().await.0.close().await;
        sql.run(SEND_BAD).await;
        sql.gives(COUNTS, &["|1|0|1", "big|1|0|1"]).await;
    }

    async fn senders_at_any_isolation_neither_wait_nor_fail(db) {
        let (aq, mut sql) = db.open().await;
        topic(&aq, "news", &[("big", BIG)]).await;
        sql.run(SEND_BAD).await;
        let mut open = Vec::new();
        for level in ["SERIALIZABLE", "SERIALIZABLE", "REPEATABLE READ", "READ COMMITTED", "READ COMMITTED"] {
            let mut session = db.session().await;
            session.run(&format!("SET lock_timeout = '1ms'; BEGIN ISOLATION LEVEL {level}; {SEND_BAD}")).await;
            open.push(session);
        }
        sql.run("SELECT aq.maintain()").await;
        for session in &mut open {
            session.run(SEND_BAD).await;
        }
        for session in &mut open {
            session.run("COMMIT").await;
        }
        sql.gives(COUNTS, &["|11|0|11", "big|11|0|11"]).await;
    }

    async fn the_rows_stay_few_and_go_with_their_queue(db) {
        let (aq, mut sql) = db.open().await;
        topic(&aq, "news", &[("big", BIG), ("all", "")]).await;
        aq.close().await;
        let send = SEND_BAD.replace("SELECT", "PERFORM");
        sql.run("SET synchronous_commit = off").await;
        sql.run(&format!("DO $$ BEGIN FOR i IN 1..1500 LOOP {send}; COMMIT; END LOOP; END $$")).await;
        sql.gives("SELECT count(*) < 1500 FROM aq.miss", &["t"]).await;
        while !sql.value("SELECT aq.maintain()").await.is_empty() {}
        sql.gives("SELECT count(*) FROM aq.miss", &["2"]).await;
        sql.gives(COUNTS, &["|0|0|1500", "all|0|0|0", "big|0|0|1500"]).await;

        sql.run(r#"SELECT aq.enqueue('news', '{"amount": 5}'), aq.remove_subscriber('news', 'big')"#).await;
        sql.gives("SELECT count(*) FROM aq.miss", &["1"]).await;
        sql.run("SELECT aq.drop_queue('news', force => true)").await;
        sql.gives("SELECT count(*) FROM aq.miss", &["0"]).await;
    }

    async fn a_cause_is_only_for_a_role_that_may_read_the_queue(db) {
        let (aq, mut sql) = db.open().await;
        topic(&aq, "news", &[("big", BIG)]).await;
        topic(&aq, "other", &[]).await;
        sql.run(SEND_BAD).await;
        for (grant, shown) in [
            ("queue_privilege('enqueue', 'other'", &[][..]),
            ("queue_privilege('enqueue', 'news'", &["1|f|f"; 2]),
            ("subscriber_privilege('dequeue', 'news', 'big'", &["1|f|f"; 2]),
            ("queue_privilege('dequeue', 'news'", &["1|t|t"; 2]),
        ] {
            let role = db.role("").await;
            sql.run(&format!("SELECT aq.grant_{grant}, '{}')", role.name)).await;
            let (own, mut session) = role.open().await;
            let view = "SELECT rule_errors, last_unrouted IS NOT NULL, last_rule_error IS NOT NULL
                        FROM aq.routing_stats WHERE queue = 'news'";
            session.gives(view, shown).await;
            let told = format!("{:?} {:?}", own.admin().overview().await.unwrap(), own.admin().doctor().await.unwrap());
            assert_eq!(told.contains("1,500"), shown.contains(&"1|t|t"), "{grant}: {told}");
            if grant.contains("dequeue") {
                // Only a sender's refusals count.
                assert_eq!(own.queue("news").enqueue("a").await.unwrap_err().kind(), ErrorKind::NoRecipients);
            }
            own.close().await;
        }
        assert_eq!(totals(&aq).await, [1, 0, 1]);
    }
}
