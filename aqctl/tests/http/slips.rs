//! Requests that would lose or double messages if they were taken at their word.

use serde_json::json;

use crate::client::{column, eventually, receipts, serve};
use crate::harness::Db;

on_both_databases!(
    an_extension_never_shortens_a_lease,
    dead_letters_go_only_in_the_number_expected,
    a_group_counts_the_same_from_its_topic_and_from_its_exception_queue,
);

fn an_extension_never_shortens_a_lease(db: &Db) {
    db.ok("queue create q --retry-delay 0");
    let (_server, api) = serve(db, "");
    db.ok("enqueue q kept");
    let mut kept = receipts(&api.call("POST /api/queues/q/dequeue?lease_time=3600").ok());
    kept["lease_time"] = json!(1);
    api.json("POST /api/queues/q/extend", kept.clone()).ok();
    // A later lease of the same length serves as the clock.
    db.ok("enqueue q clock");
    api.call("POST /api/queues/q/dequeue?lease_time=1").ok();
    let again = eventually(|| {
        Some(api.call("POST /api/queues/q/dequeue?count=2&wait=60").ok())
            .filter(|it| *it != json!([]))
    });
    assert_eq!(column(&again, "body"), json!(["clock"]));
    api.json("POST /api/queues/q/extend", kept).ok();
}

fn dead_letters_go_only_in_the_number_expected(db: &Db) {
    db.ok("queue create q");
    let (_server, api) = serve(db, "");
    api.json("POST /api/queues/q/batch", json!({"messages": [{}, {}, {}]})).ok();
    let mut two = receipts(&api.call("POST /api/queues/q/dequeue?count=2&lease_time=3600").ok());
    two["reason"] = json!("bad");
    api.json("POST /api/queues/q/reject", two).ok();
    for filter in ["no_last_error=true", "last_error=bad", "expect=1"] {
        let purge = api.call(&format!("POST /api/queues/q/purge?{filter}"));
        purge.fails(400, "invalid_input", "dead=true");
    }
    api.call("POST /api/queues/q/purge?dead=true&expect=1").fails(409, "count_differs", "more");
    api.call("POST /api/queues/q/redrive?expect=3").fails(409, "count_differs", "fewer");
    assert_eq!(db.counts("q"), [1, 0, 0, 0, 2]);
    assert_eq!(api.call("POST /api/queues/q/redrive?last_error=bad&expect=2").ok()["redriven"], 2);
}

fn a_group_counts_the_same_from_its_topic_and_from_its_exception_queue(db: &Db) {
    db.ok("queue create q --multi-consumer");
    db.ok("subscriber add q ann");
    db.ok("subscriber add q bo");
    let (_server, api) = serve(db, "");
    db.ok("enqueue q one");
    for name in ["ann", "bo"] {
        let taken =
            api.call(&format!("POST /api/queues/q/dequeue?consumer={name}&lease_time=3600"));
        let mut one = receipts(&taken.ok());
        one["reason"] = json!("bad");
        api.json("POST /api/queues/q/reject", one).ok();
    }
    let dead = api.call("GET /api/queues/q/messages?state=dead").ok();
    for (queue, name) in [("q", "ann"), (dead["messages"][0]["queue"].as_str().unwrap(), "bo")] {
        let group = format!("original_queue=q&consumer={name}&dead_reason=rejected&expect=1");
        let purged = api.call(&format!("POST /api/queues/{queue}/purge?dead=true&{group}"));
        assert_eq!(purged.ok()["purged"], 1, "{queue}");
    }
}

#[test]
fn keys_are_not_shared_by_accident() {
    let db = Db::sqlite();
    db.ok("queue create q");
    let (_server, api) = serve(&db, "");
    let (one, batch) = ("POST /api/queues/q/messages", "POST /api/queues/q/batch");
    for key in ["dedup_key", "group_key"] {
        api.send(&format!("{one}?{key}="), "1").fails(400, "invalid_input", "is empty");
        api.json(batch, json!({"messages": [{key: ""}]})).fails(400, "invalid_input", "is empty");
    }
    api.with("idempotency-key", "inv-7").json(batch, json!({"messages": [{}]})).ok();
    assert_eq!(api.with("idempotency-key", "inv-7#1").send(one, "1").ok()["duplicate"], false);
}

#[test]
fn requests_and_answers_are_bounded() {
    let db = Db::sqlite();
    db.ok("queue create q");
    let (_server, api) = serve(&db, "");
    let endless = format!(r#"{{"messages": [{} never read"#, "{},".repeat(10_001));
    api.send("POST /api/queues/q/batch", endless).fails(400, "invalid_input", "above 10000");

    let text = api.with("content-type", "text/plain");
    text.send("POST /api/queues/q/messages", vec![b'a'; 9 << 20]).ok();
    text.send("POST /api/queues/q/messages", "next").ok();
    for _ in 0..2 {
        let taken = api.call("POST /api/queues/q/dequeue?count=2&lease_time=3600").ok();
        assert_eq!(column(&taken, "attempts"), json!([0]));
    }
}

#[test]
fn a_browse_that_times_out_does_not_look_finished() {
    let db = Db::sqlite();
    db.ok("queue create q");
    let (_server, api) = serve(&db, "");
    api.json("POST /api/queues/q/batch", json!({"messages": vec![json!({}); 2000]})).ok();
    let page = eventually(|| {
        Some(api.call("GET /api/queues/q/messages?time_limit=0&offset=2000").ok())
            .filter(|page| page["timed_out"] == true)
    });
    assert_eq!(page["next_offset"], 2000);
}
