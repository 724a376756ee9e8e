//! `doctor`, `report`, `snapshots`, and the live consumers of `queue show`.

use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::Connection;

use crate::harness::{Db, assert_ends, execute, until};

on_both_databases!(
    the_doctor_fails_until_the_backlog_is_gone,
    the_doctor_installs_nothing_and_sees_another_version,
    a_report_counts_from_the_snapshots_of_serve,
    a_consumer_shows_until_it_is_killed,
);

/// The exit code, and the findings that are not about the server, which other tests share.
fn doctor(db: &Db, options: &str) -> (i32, Vec<Value>) {
    let output = db.run(&format!("--json doctor {options}"));
    let lines = String::from_utf8(output.stdout).unwrap();
    let findings = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let is_own =
        |finding: &Value| !finding["queue"].is_null() || finding["kind"] == "schema_version";
    (output.status.code().unwrap(), findings.filter(is_own).collect())
}

fn the_doctor_fails_until_the_backlog_is_gone(db: &Db) {
    db.ok("queue create orders --multi-consumer");
    db.ok("subscriber add orders billing");
    db.ok("enqueue orders first");
    assert_eq!(db.ok("doctor").last().unwrap(), "Nothing is wrong.");

    let (code, findings) = doctor(db, "--patience 0s");
    let [finding] = &findings[..] else { panic!("{findings:?}") };
    let facts = ["severity", "kind", "queue", "consumer"].map(|key| finding[key].as_str().unwrap());
    assert_eq!((code, facts), (1, ["critical", "no_consumer", "orders", "billing"]));
    let text = String::from_utf8(db.run("doctor --patience 0s").stdout).unwrap();
    assert!(
        text.starts_with("critical: queue orders, subscriber billing\n  1 message ready"),
        "{text}"
    );

    db.ok("dequeue orders --consumer billing");
    assert_eq!(doctor(db, "--patience 0s").1, [] as [Value; 0]);
}

fn the_doctor_installs_nothing_and_sees_another_version(db: &Db) {
    let says = |problem: &str| {
        let (code, findings) = doctor(db, "");
        assert_eq!(code, 1);
        assert!(findings[0]["problem"].as_str().unwrap().contains(problem), "{findings:?}");
    };
    says("not installed");
    says("not installed");
    assert!(!db.path("test.db").exists());

    db.ok("queue create orders");
    if db.url.starts_with("sqlite") {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let url = format!("sqlite:{}", db.path("test.db").display());
            let mut file = sqlx::SqliteConnection::connect(&url).await.unwrap();
            sqlx::raw_sql("UPDATE aq_state SET format = 99").execute(&mut file).await.unwrap();
        });
    } else {
        execute(&db.url, "UPDATE aq.state SET format = 99".to_owned()).unwrap();
    }
    db.fails("queue list", 1, "format 99");
    says("format 99");
}

fn a_report_counts_from_the_snapshots_of_serve(db: &Db) {
    db.ok("queue create orders --multi-consumer");
    db.ok("subscriber add orders Billing");
    db.ok("enqueue orders early");
    db.fails("report", 1, "no snapshot");
    db.fails("snapshots --interval 1h --retention 1m", 1, "at least the interval");
    assert_eq!(
        db.json("snapshots --interval 1h"),
        [json!({"interval": 3600.0, "retention": 604_800.0})]
    );

    let mut serve = db.spawn("serve");
    until("there is a snapshot", || db.run("report").status.success());
    serve.signal(Signal::TERM);
    assert_ends(&serve.finish(), 0, "");
    db.ok("enqueue orders late");
    db.ok("dequeue orders --consumer billing");
    let facts =
        |line: &Value| json!([line["consumer"], line["enqueued"], line["dequeued"], line["ready"]]);
    let lines = db.json("report --from 1h");
    assert_eq!(
        Vec::from_iter(lines.iter().map(facts)),
        [json!([null, 1, 1, 1]), json!(["Billing", 1, 1, 1])]
    );
    assert!(lines[0]["enqueue_rate"].as_f64().unwrap() > 0.0);

    db.ok("snapshots --take");
    assert_eq!(db.column("report orders --from 0s", "enqueued"), json!([0, 0]));
    db.fails("report --from 1m --to 2m", 1, "must start before it ends");
    db.fails("report nothing", 1, "does not exist");
}

fn a_consumer_shows_until_it_is_killed(db: &Db) {
    db.ok("queue create jobs");
    let live = || db.json("queue show jobs").remove(0)["live_consumers"].take();
    let mut stray = db.spawn("--lease-time 2s consume jobs -- true");
    let expected = json!([stray.child().id(), "aqctl", 0]);
    until("the consumer shows", || {
        live().get(0).is_some_and(|it| json!([it["pid"], it["program"], it["held"]]) == expected)
    });
    until("the table shows it", || {
        db.ok("queue show jobs").iter().any(|line| line.starts_with("CONSUMER  HOST"))
    });
    stray.signal(Signal::KILL);
    until("it is gone", || live() == json!([]));
}
