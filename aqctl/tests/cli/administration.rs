use serde_json::json;

use crate::harness::{Db, execute, lines};

on_both_databases!(
    a_queue_shows_what_it_was_created_and_altered_with,
    a_queue_stops_by_direction_and_drops_only_when_stopped_or_forced,
    queues_share_a_table_and_purges_follow_their_conditions,
    altering_a_subscriber_keeps_what_is_not_named,
    a_schema_refuses_bodies_that_break_it,
);

fn a_queue_shows_what_it_was_created_and_altered_with(db: &Db) {
    db.ok(
        "queue create Orders --payload json --sort-order arrival --max-retries 2 --retry-delay 30s \
           --retention 14d --exception-queue failed --comment 'two\nlines'",
    );
    db.ok("queue alter orders --retry-delay 1s,2m --dedup-window 1h --buffered-limit 9");
    let shown = db.json("queue show orders").remove(0);
    let expected = json!({
        "name": "Orders", "payload": "json", "sort_order": "arrival", "max_retries": 2,
        "retry_delay": [1.0, 120.0], "retention": 1_209_600.0, "exception_queue": "failed",
        "dedup_window": 3600.0, "buffered_limit": 9, "comment": "two\nlines",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&shown[key], value, "{key}");
    }
    assert!(db.ok("queue show orders").contains(&r"comment               two\nlines".to_owned()));
    assert_eq!(db.column("queue list", "name"), json!(["failed", "Orders"]));
    assert_eq!(db.column("queue list --all", "name")[0], "AQ$_Orders_E");

    db.fails("queue create orders", 1, "already exists");
    db.ok("queue create orders --ensure --retention forever");
    assert_eq!(db.column("queue show orders", "retention"), json!(["forever"]));
    db.fails("queue alter orders", 2, "required");
}

fn a_queue_stops_by_direction_and_drops_only_when_stopped_or_forced(db: &Db) {
    db.ok("queue create q --stopped");
    db.fails("enqueue q a", 1, "ORA-25207");
    db.ok("queue start q --enqueue");
    db.ok("enqueue q a");
    db.fails("dequeue q", 1, "ORA-25226");
    db.ok("queue start q");
    db.ok("queue stop q --enqueue --no-wait");
    db.fails("enqueue q b", 1, "ORA-25207");
    assert_eq!(db.ok("dequeue q"), ["a"]);
    db.fails("queue drop q", 1, "not stopped");
    db.ok("queue stop q");
    db.ok("queue drop q");
    db.ok("queue create q");
    db.ok("queue drop q --force");
    assert!(db.ok("queue list --all").is_empty());
}

fn queues_share_a_table_and_purges_follow_their_conditions(db: &Db) {
    db.ok("table create shop --payload json --sort-order commit_time");
    db.ok("table alter shop --comment tills");
    assert_eq!(db.column("table list", "comment"), json!(["tills"]));
    for queue in ["a", "b"] {
        db.ok(&format!("queue create {queue} --table shop"));
        lines(db.feed(&format!("enqueue {queue} --lines -"), "{\"n\":1}\n{\"n\":2}\n{\"n\":3}"));
    }
    assert_eq!(db.column("queue show b", "sort_order"), json!(["commit_time"]));
    assert_eq!(db.ok("queue purge a --where 'tab.user_data.n > 1'"), ["2"]);
    assert_eq!(db.ok("table purge shop --where 'tab.user_data.n = 1'"), ["2"]);
    assert_eq!((db.counts("a")[0], db.counts("b")[0]), (0, 2));
    db.fails("queue create c --table shop --payload any", 1, "takes only json bodies");
    db.fails("table drop shop", 1, "still has the queue");
    db.ok("table drop shop --force");
    assert!(db.ok("table list").is_empty());
}

fn altering_a_subscriber_keeps_what_is_not_named(db: &Db) {
    db.ok("queue create q --multi-consumer");
    db.ok("transform create slim --set a=1 --set b=2 --remove b --reshape");
    assert_eq!(db.ok(r#"transform test slim '{"z":0}'"#), [r#"{"a":1}"#]);
    db.ok("subscriber add q s --rule 'priority < 0' --transform slim");
    let settings = || {
        let listed = db.json("subscriber list q").remove(0);
        json!([listed["rule"], listed["selector"], listed["transform"]])
    };
    db.ok("subscriber alter q s --selector 'JMSPriority > 4'");
    assert_eq!(settings(), json!([null, "JMSPriority > 4", "slim"]));
    db.fails("transform drop slim", 1, "is used by subscriber");
    db.ok("subscriber alter q s --no-transform");
    assert_eq!(settings(), json!([null, "JMSPriority > 4", null]));
    db.ok("subscriber alter q s --no-rule");
    assert_eq!(settings(), json!([null, null, null]));

    assert_eq!(db.column("transform list", "name"), json!(["slim"]));
    db.ok("transform drop slim");
    db.ok("subscriber remove q s");
    assert!(db.ok("transform list").is_empty() && db.ok("subscriber list").is_empty());
}

fn a_schema_refuses_bodies_that_break_it(db: &Db) {
    db.write("order.schema", "\u{feff}{\"type\": \"object\", \"required\": [\"id\"]}");
    db.ok("queue create q --schema order.schema");
    db.fails("enqueue q {}", 1, "breaks the schema");
    db.ok(r#"enqueue q '{"id":1}'"#);
    assert_eq!(db.counts("q")[0], 1);
}

#[test]
fn sqlite_has_no_roles_to_grant_to() {
    Db::sqlite().fails("grant enqueue public --any-queue", 1, "no roles");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn grants_are_given_listed_and_taken_back() {
    let db = Db::postgres();
    db.ok("queue create q");
    db.ok("grant enqueue public --queue q");
    db.ok("grant dequeue public --any-queue");
    db.ok("revoke dequeue public --any-queue");
    let mut grants = db.json("grants");
    grants.retain(|grant| grant["grantee"] == "public");
    assert_eq!(
        grants,
        [json!({"grantee": "public", "privilege": "enqueue", "queue": "q", "subscriber": null})]
    );
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_printed_schema_needs_no_database_and_installs_a_working_one() {
    let db = Db::postgres();
    let sql = db.ok("schema --url nowhere:").join("\n");
    execute(&db.url, sql).unwrap();
    execute(&db.url, "SELECT 'aq'::regnamespace".to_owned()).unwrap();
    db.ok("queue create q");
    db.ok("enqueue q hello");
    assert_eq!(db.ok("dequeue q"), ["hello"]);
}
