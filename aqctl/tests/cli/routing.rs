//! Unwanted messages and failing rules in `queue show` and `doctor`, and the reasons of `rule test`.

use serde_json::{Value, json};

use crate::harness::Db;

on_both_databases!(a_short_process_leaves_its_count_for_show_and_the_doctor);

fn a_short_process_leaves_its_count_for_show_and_the_doctor(db: &Db) {
    db.ok("queue create news --multi-consumer");
    db.ok("subscriber add news big --rule 'tab.user_data.amount > 100'");
    db.ok(r#"enqueue news '{"amount": "1,500"}' --allow-no-recipients"#);
    db.fails(r#"enqueue news '{"amount": 5}'"#, 1, "is false: tab.user_data.amount is 5");

    let shown = db.json("queue show news").remove(0);
    let counts =
        |of: &Value| json!([of["unrouted_dropped"], of["unrouted_refused"], of["rule_errors"]]);
    assert_eq!(
        [&shown, &shown["subscribers"][0]].map(counts),
        [json!([1, 1, 1]), json!([1, 0, 1])]
    );
    let cause = "in the test of tab.user_data.amount, '1,500' is not a number";
    assert_eq!(shown["subscribers"][0]["last_rule_error"], cause);
    assert!(shown["last_unrouted_at"].is_string());
    let text = db.ok("queue show news");
    assert!(
        text.iter().skip_while(|it| !it.starts_with("subscriber ")).any(|it| it.ends_with(cause)),
        "{text:?}"
    );

    let doctor = db.run("doctor");
    let said = String::from_utf8(doctor.stdout).unwrap();
    assert_eq!(doctor.status.code(), Some(1));
    assert!(said.contains("warning: queue news, subscriber big") && said.contains(cause), "{said}");
    db.ok(r#"subscriber alter news big --rule "replace(tab.user_data.amount, ',') > 100""#);
    assert!(!String::from_utf8(db.run("doctor").stdout).unwrap().contains("queue news"));
}

#[test]
fn rule_test_says_why_a_rule_is_unknown() {
    let (db, test) = (Db::sqlite(), r#"rule test "region = 'EU'" '{"region": "EU"}'"#);
    let output = db.run(test);
    let note = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"unknown\n"[..]));
    assert!(note.contains("the body has that field; write tab.user_data.region"), "{note}");

    let record: Value = serde_json::from_slice(&db.run(&format!("--json {test}")).stdout).unwrap();
    assert!(note.contains(record["reasons"][0].as_str().unwrap()));
    assert_eq!(db.column("rule test 'priority = 0' a", "reasons"), json!([[]]));
}
