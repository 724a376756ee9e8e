//! Unwanted messages and failing rules in a queue's report and the metrics, and the reasons of a trial.

use serde_json::json;

use crate::client::{add_user, serve};
use crate::harness::Db;

on_both_databases!(all_who_see_a_queue_get_its_counts_and_only_its_readers_the_causes);

fn all_who_see_a_queue_get_its_counts_and_only_its_readers_the_causes(db: &Db) {
    db.ok("queue create q --multi-consumer");
    db.ok("subscriber add q big --rule 'tab.user_data.amount > 100'");
    add_user(db, "sender", &["enqueue sender --queue q"]);
    add_user(db, "courier", &["dequeue courier --queue q --subscriber big"]);
    add_user(db, "clerk", &["dequeue clerk --queue q"]);
    let (_server, api) = serve(db, "");
    let sender = api.user("sender").with("content-type", "application/json");
    for _ in 0..2 {
        let send = "POST /api/queues/q/messages?allow_no_recipients=true";
        sender.with("idempotency-key", "k").json(send, json!({"amount": "1,500"})).ok();
    }
    sender.json("POST /api/queues/q/messages", json!({"amount": 5})).fails(
        422,
        "no_recipients",
        "is false",
    );

    for user in ["sender", "courier", "clerk"] {
        let reply = api.user(user).call("GET /api/queues/q");
        let (queue, big) = (reply.ok(), &reply.ok()["subscribers"][0]);
        let counts =
            json!([queue["unrouted_dropped"], queue["unrouted_refused"], big["rule_errors"]]);
        assert_eq!(counts, json!([1, 1, 1]));
        assert!(big["last_rule_error_at"].is_string());
        assert_eq!(reply.text.contains("amount"), user == "clerk", "{}", reply.text);
        assert_eq!(reply.text.contains("1,500"), user == "clerk");

        let metrics = api.user(user).call("GET /metrics").text;
        for line in [
            r#"aq_queue_unrouted_total{queue="q",outcome="dropped"} 1"#,
            r#"aq_queue_unrouted_total{queue="q",outcome="refused"} 1"#,
            r#"aq_queue_rule_errors_total{queue="q"} 1"#,
            r#"aq_subscriber_unrouted_total{queue="q",subscriber="big",outcome="refused"} 0"#,
            r#"aq_subscriber_rule_errors_total{queue="q",subscriber="big"} 1"#,
        ] {
            assert!(metrics.lines().any(|it| it == line), "{line} is not in {metrics}");
        }
    }
}

#[test]
fn a_trial_says_why_a_rule_is_unknown() {
    let db = Db::sqlite();
    let (_server, api) = serve(&db, "");
    let trial = json!({"rule": "region = 'EU'", "message": {"body": {"region": "EU"}}});
    let answer = api.json("POST /api/test/rule", trial).ok();
    assert_eq!(answer["result"], "unknown");
    assert!(answer["reasons"][0].as_str().unwrap().ends_with("write tab.user_data.region"));
}
