use std::time::Duration;

use aq::{Aq, BodyKind, QueueSpec, Subscriber, Value};
use aq_testkit::Fixture;

use crate::fixtures::Sqlite;
use crate::support::{self, Session, browse, drain};

async fn open(queues: impl IntoIterator<Item = QueueSpec>) -> (Sqlite, Aq, Session) {
    let file = Sqlite::create().await;
    let aq = support::connect(&file.url()).await;
    for spec in queues {
        aq.admin().create_queue(spec).await.unwrap();
    }
    let session = Session::on_sqlite(&file).await;
    (file, aq, session)
}

#[tokio::test]
async fn the_views_show_definitions_messages_and_counts() {
    let (_file, aq, mut sql) = open([]).await;
    crate::views::check_views(&aq, &mut sql, "aq_", "payload").await;
    let spans = "SELECT unixepoch(delayed_until) - unixepoch(enqueued_at), expiration
                 FROM aq_messages WHERE state = 'waiting'";
    sql.gives(spans, &["3600|90.0"]).await;
}

#[tokio::test]
async fn the_manual_s_trigger_wakes_a_consumer_unless_it_is_rolled_back() {
    let (_file, aq, mut sql) = open(["sales".into()]).await;
    sql.run(&support::manual_examples("```sql sqlite\n").concat()).await;
    support::check_that_only_a_committed_sale_wakes(&aq, &mut sql).await;
}

#[tokio::test]
async fn long_correlations_hyphens_and_purged_keys_work_from_sql() {
    let (_file, aq, mut sql) = open(["plain".into()]).await;
    crate::headers::check_headers(&aq, &mut sql, "aq_messages", |options| {
        let (names, values): (Vec<_>, Vec<_>) = options.iter().copied().unzip();
        format!(
            "INSERT INTO aq_enqueue (queue, {}) VALUES ('q', {})",
            names.join(", "),
            values.join(", ")
        )
    })
    .await;
    sql.run("INSERT INTO aq_enqueue (queue, correlation) VALUES ('plain', x'00ff')").await;
    assert_eq!(browse(&aq, "plain").await[0].correlation_bytes(), Some(vec![0, 255]));
}

#[tokio::test]
async fn headers_and_properties_reach_rust() {
    let (_file, aq, mut sql) = open(["orders".into()]).await;
    sql.run(
        r#"INSERT INTO aq_enqueue (queue, payload, priority, expiration, correlation, group_key,
                                   sender, message_type, reply_to, exception_queue, properties)
           VALUES ('ORDERS', 'é', -3, 1.5, 7, 'g', 'shop', json_array(), 'answers', 'bad', '{"n": 5, "b": true}')"#,
    )
    .await;
    let got = aq.queue("orders").dequeue().await.unwrap().unwrap();
    assert_eq!((got.body().as_text().unwrap(), got.priority()), ("é", -3));
    assert_eq!(got.expiration(), Some(Duration::from_millis(1500)));
    let labels = [got.correlation(), got.group_key(), got.sender(), got.exception_queue()];
    assert_eq!(labels, ["7", "g", "shop", "bad"].map(Some));
    assert_eq!([got.message_type(), got.reply_to()], ["[]", "answers"].map(Some));
    assert_eq!(got.properties().values().collect::<Vec<_>>(), [&true.into(), &Value::Long(5)]);
}

#[tokio::test]
async fn kinds_order_delay_and_deduplication_follow_the_queue() {
    use BodyKind::{Bytes, Empty, Json, Text, Xml};
    let (_file, aq, mut sql) = open(["q".into()]).await;
    sql.run(
        "INSERT INTO aq_enqueue (queue, payload, payload_type, priority, delay, dedup_key) VALUES
         ('q', ' [1]', NULL, 0, 0, 'k'), ('q', 'repeat', NULL, 0, 0, 'k'), ('q', 'later', NULL, 0, 60, NULL),
         ('q', '[1]', 'text', 0, 0, NULL), ('q', '<a/>', 'xml', 0, 0, NULL), ('q', NULL, NULL, 0, 0, NULL),
         ('q', x'00ff', NULL, -1, 0, NULL)",
    )
    .await;
    let kinds: Vec<_> = browse(&aq, "q").await.iter().map(|got| got.body().kind()).collect();
    assert_eq!(kinds, [Bytes, Json, Text, Xml, Empty]);
    let total = aq.admin().stats("q").await.unwrap().total;
    assert_eq!((total.enqueued, total.waiting), (6, 1));
}

#[tokio::test]
async fn a_rust_consumer_judges_each_rule() {
    let (_file, aq, mut sql) = open([QueueSpec::new("q").multi_consumer()]).await;
    for subscriber in ["All".into(), Subscriber::new("big").rule("tab.user_data[0] > 1")] {
        aq.admin().add_subscriber("q", subscriber).await.unwrap();
    }
    sql.run(
        r#"INSERT INTO aq_enqueue (queue, payload, recipients)
           VALUES ('q', '[1]', NULL), ('q', '[2]', '[]'), ('q', '[0]', '["Big"]')"#,
    )
    .await;
    sql.gives("SELECT payload FROM aq_messages WHERE unchecked ORDER BY 1", &["[1]", "[2]"]).await;
    assert_eq!(drain(&aq, "q", Some("big")).await, ["[2]", "[0]"]);
    assert_eq!(drain(&aq, "q", Some("all")).await, ["[1]", "[2]"]);
}

#[tokio::test]
async fn a_row_that_breaks_the_policy_is_refused() {
    let (_file, _aq, mut sql) = open([
        "q".into(),
        "checked".into(),
        QueueSpec::new("multi").multi_consumer(),
        QueueSpec::new("stopped").stopped(),
        QueueSpec::new("json").payload(BodyKind::Json),
        QueueSpec::new("grouped").group_by_transaction(),
    ])
    .await;
    sql.run(
        "UPDATE aq_queue_table SET settings = json_set(settings, '$.schema', '{}') WHERE name = 'checked'",
    )
    .await;
    for (queue, column, value, error) in [
        ("missing", "payload", "'x'", "ORA-25205"),
        ("q", "dedup_key", "char(1) || 'request 1'", "is reserved"),
        ("stopped", "payload", "'x'", "ORA-25207"),
        ("AQ$_q_E", "payload", "'x'", "ORA-25206"),
        ("multi", "payload", "'x'", "ORA-24033"),
        ("grouped", "payload", "'x'", "groups by transaction"),
        ("checked", "payload", "'{}'", "JSON Schema"),
        ("json", "payload", "'x'", "not a valid JSON"),
        ("json", "payload", "x'00'", "ORA-25215"),
        ("q", "payload", "zeroblob((64 << 20) + 1)", "64 MiB"),
        ("q", "payload_type", "'map'", "payload_type"),
        ("q", "priority", "'high'", "32-bit"),
        ("q", "delay", "'soon'", "ORA-25203"),
        ("q", "expiration", "-1", "ORA-25209"),
        ("q", "correlation", "zeroblob(1025)", "1024"),
        ("q", "sender", "x'ff'", "must be text"),
        ("q", "exception_queue", "'a b'", "ORA-24000"),
        ("q", "properties", "'{'", "JSON object"),
        ("q", "properties", r#"'{"a": []}'"#, "JSON object"),
        ("q", "recipients", r#"'["a"]'"#, "ORA-24039"),
        ("multi", "recipients", r#"'["a b"]'"#, "ORA-24047"),
        ("multi", "recipients", r#"'["a", "A"]'"#, "ORA-25232"),
    ] {
        let row = format!("INTO aq_enqueue (queue, {column}) VALUES ('{queue}', {value})");
        sql.refuses(&format!("INSERT OR IGNORE {row}"), error).await;
    }
    sql.run("INSERT INTO aq_enqueue (queue, allow_no_recipients) VALUES ('multi', true)").await;
    sql.gives("SELECT count(*) FROM aq_message", &["0"]).await;
}
