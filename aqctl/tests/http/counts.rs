//! The console's counts are checked against these in the browser tests.

use serde_json::{Value, json};
use sqlx::{Connection, PgConnection, SqliteConnection};

use crate::client::{column, eventually, receipts, serve};
use crate::harness::Db;
use crate::library::{block_on, full_url};

on_both_databases!(
    the_api_aqctl_the_sql_views_and_the_metrics_agree,
    the_runner_s_snapshots_and_the_doctor_s_findings_are_served,
);

const COUNTS: [&str; 7] =
    ["ready", "waiting", "in_flight", "processed", "dead", "enqueued", "dequeued"];

fn in_json(record: &Value) -> [i64; 7] {
    COUNTS.map(|name| record[name].as_i64().unwrap())
}

fn in_metrics(text: &str, of: &str, labels: &str) -> [i64; 7] {
    COUNTS.map(|name| {
        let series = match name {
            "enqueued" | "dequeued" => format!("aq_{of}_{name}_total{{{labels}}} "),
            state => format!("aq_{of}_messages{{{labels},state=\"{state}\"}} "),
        };
        text.lines().find_map(|line| line.strip_prefix(&series)).expect(&series).parse().unwrap()
    })
}

fn in_sql(db: &Db, consumer: &str) -> [i64; 7] {
    let columns = COUNTS.map(|name| format!("CAST({name} AS bigint)")).join(", ");
    let query = |view| {
        sqlx::AssertSqlSafe(format!(
            "SELECT {columns} FROM {view} WHERE queue = 'q' AND coalesce(consumer, '') = '{consumer}'"
        ))
    };
    let row: sqlx::Result<(i64, i64, i64, i64, i64, i64, i64)> = block_on(async {
        match full_url(db) {
            url if url.starts_with("sqlite") => {
                sqlx::query_as(query("aq_stats"))
                    .fetch_one(&mut SqliteConnection::connect(&url).await?)
                    .await
            }
            url => {
                sqlx::query_as(query("aq.stats"))
                    .fetch_one(&mut PgConnection::connect(&url).await?)
                    .await
            }
        }
    });
    row.unwrap().into()
}

fn the_api_aqctl_the_sql_views_and_the_metrics_agree(db: &Db) {
    db.ok("queue create q --multi-consumer --retention 1h");
    db.ok("subscriber add q ann");
    db.ok("subscriber add q bo --rule 'tab.user_data.n < 2'");
    let (_server, api) = serve(db, "");
    let messages = Vec::from_iter(
        (0..20).map(|n| json!({"body": {"n": n}, "delay": if n < 18 { 0 } else { 9000 }})),
    );
    api.json("POST /api/queues/q/batch", json!({"messages": messages})).ok();
    let take = |count| {
        receipts(
            &api.call(&format!(
                "POST /api/queues/q/dequeue?consumer=ann&lease_time=3600&count={count}"
            ))
            .ok(),
        )
    };
    api.json("POST /api/queues/q/ack", take(5)).ok();
    api.json("POST /api/queues/q/reject", json!({"receipts": take(1)["receipts"], "reason": "no"}))
        .ok();
    take(4);

    let (shown, printed) = (api.call("GET /api/queues/q").ok(), db.json("queue show q").remove(0));
    let (overview, metrics) = (api.call("GET /api/overview").ok(), api.call("GET /metrics").text);
    let in_all = [
        in_json(&shown),
        in_json(&overview["queues"][0]),
        in_json(&printed),
        in_sql(db, ""),
        in_metrics(&metrics, "queue", r#"queue="q""#),
    ];
    assert_eq!(in_all, [[10, 2, 4, 3, 1, 20, 5]; 5]);
    for (index, name, expected) in
        [(0, "ann", [8, 2, 4, 5, 1, 20, 5]), (1, "bo", [2, 0, 0, 0, 0, 2, 0])]
    {
        let labels = format!(r#"queue="q",subscriber="{name}""#);
        let own = [&shown, &printed].map(|queue| in_json(&queue["subscribers"][index]));
        assert_eq!(
            [own[0], own[1], in_sql(db, name), in_metrics(&metrics, "subscriber", &labels)],
            [expected; 4]
        );
    }
}

fn the_runner_s_snapshots_and_the_doctor_s_findings_are_served(db: &Db) {
    db.ok("queue create q");
    db.ok("enqueue q one");
    let (_server, api) = serve(db, "");
    let point = eventually(|| api.call("GET /api/queues/q/history").ok().get(0).cloned());
    assert_eq!(
        (&point["ready"], &api.call("GET /api/history").ok()[0]["ready"]),
        (&json!(1), &json!(1))
    );
    db.ok("enqueue q two");
    let line = &api.call("GET /api/report?queue=q").ok()[0];
    assert_eq!(json!([line["enqueued"], line["ready"]]), json!([1, 2]));
    let kinds = column(&api.call("GET /api/doctor?patience=0.001").ok(), "kind");
    assert!(kinds.as_array().unwrap().contains(&json!("no_consumer")), "{kinds}");
}
