//! `Idempotency-Key`.

use serde_json::{Value, json};

use crate::client::{Reply, add_user, column, serve};
use crate::harness::Db;

on_both_databases!(
    a_key_belongs_to_its_login,
    a_key_that_comes_with_other_content_is_refused_and_stores_nothing,
    of_requests_that_race_for_a_key_one_is_stored,
    a_purge_frees_a_messages_key_but_not_a_requests,
    a_keyed_batch_may_be_a_group_or_buffered,
);

const ONE: &str = "POST /api/queues/q/messages";
const BATCH: &str = "POST /api/queues/q/batch";

fn batch(bodies: impl IntoIterator<Item = u32>) -> Value {
    json!({"messages": Vec::from_iter(bodies.into_iter().map(|body| json!({"body": body})))})
}

fn a_key_belongs_to_its_login(db: &Db) {
    db.ok("queue create q");
    add_user(db, "ann", &["enqueue ann --queue q"]);
    add_user(db, "bo", &["enqueue bo --queue q"]);
    let ((_first, api), (_second, other_server)) = (serve(db, ""), serve(db, ""));
    let keyed = api.with("idempotency-key", "order-17");
    let anns = keyed.user("ann").send(ONE, "1").ok();
    assert_eq!(keyed.user("bo").send(ONE, "2").ok()["duplicate"], false);
    let again = other_server.with("idempotency-key", "order-17").user("ANN").send(ONE, "1").ok();
    assert_eq!(again, json!({"id": anns["id"], "duplicate": true}));

    // The queue's own keys are a space apart, from which these cannot be reached.
    assert_eq!(
        api.user("bo").send(&format!("{ONE}?dedup_key=order-17"), "3").ok()["duplicate"],
        false
    );
    let reaching = api.user("bo").send(&format!("{ONE}?dedup_key=%01request+0"), "4");
    reaching.fails(400, "invalid_input", "cannot start with");
    assert_eq!(db.column("dequeue q --all", "body"), json!([1, 2, 3]));
    assert_eq!(keyed.user("ann").send(ONE, "1").ok()["duplicate"], true);
}

fn a_key_that_comes_with_other_content_is_refused_and_stores_nothing(db: &Db) {
    db.ok("queue create q");
    let (_server, api) = serve(db, "");
    let (one, many) = (api.with("idempotency-key", "one"), api.with("idempotency-key", "many"));
    let line = format!("{ONE}?priority=0&sender=shop");
    one.send(&line, "1").ok();
    many.json(BATCH, batch([2, 3])).ok();
    for reused in [
        one.send(&line, "9"),
        one.send(ONE, "1"),
        one.with("content-type", "text/plain").send(&line, "1"),
        one.json(BATCH, batch([1, 9])),
        many.json(BATCH, batch([2])),
        many.json(BATCH, batch([2, 9])),
        many.json(BATCH, batch([2, 3, 9])),
        many.send(ONE, "2"),
    ] {
        assert_eq!(reused.fails(422, "key_reused", "Idempotency-Key")["retryable"], false);
    }
    let traced = one.with("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    assert_eq!(traced.send(&format!("{ONE}?sender=shop&priority=0"), "1").ok()["duplicate"], true);
    assert_eq!(column(&many.json(BATCH, batch([2, 3])).ok(), "duplicate"), json!([true, true]));
    assert_eq!(db.json("queue show q")[0]["enqueued"], 3);
    assert_eq!(db.column("dequeue q --all", "body"), json!([1, 2, 3]));

    // A request that is refused leaves its key unused.
    let keyed = api.with("idempotency-key", "mended");
    db.ok("queue stop q --enqueue");
    keyed.send(ONE, "1").fails(409, "stopped", "q");
    db.ok("queue start q");
    assert_eq!(keyed.send(ONE, "2").ok()["duplicate"], false);
}

fn of_requests_that_race_for_a_key_one_is_stored(db: &Db) {
    db.ok("queue create q");
    let (_server, api) = serve(db, "");
    let keyed = api.with("idempotency-key", "k");
    let racing = Vec::from_iter((1..=6).map(|n| keyed.start(BATCH, batch(0..n).to_string())));
    let (won, lost): (Vec<_>, Vec<_>) =
        racing.into_iter().map(Reply::read).partition(|reply| reply.status == 200);
    assert_eq!(Vec::from_iter(lost.iter().map(|reply| reply.status)), [422; 5], "{lost:?}");
    assert_eq!(db.column("dequeue q --all", "id"), column(&won[0].ok(), "id"));
}

fn a_keyed_batch_may_be_a_group_or_buffered(db: &Db) {
    db.ok("queue create q --group-by-transaction");
    db.ok("queue create fast");
    let (_server, api) = serve(db, "");
    let keyed = api.with("idempotency-key", "k");
    let group = json!({"messages": [{"body": 1, "priority": -3}, {"body": 2}]});
    let buffered = json!({"messages": [{"body": 1, "buffered": true}, {"buffered": true}]});
    for _ in 0..2 {
        keyed.json(BATCH, group.clone()).ok();
        keyed.json("POST /api/queues/fast/batch", buffered.clone()).ok();
    }
    assert_eq!(db.column("dequeue q --whole-group", "priority"), json!([-3, -3]));
    assert_eq!([db.counts("q")[0], db.counts("fast")[0]], [0, 2]);
}

fn a_purge_frees_a_messages_key_but_not_a_requests(db: &Db) {
    db.ok("queue create q");
    let (_server, api) = serve(db, "");
    let (keyed, own) = (api.with("idempotency-key", "k"), format!("{ONE}?dedup_key=k"));
    keyed.json(BATCH, batch([1, 2])).ok();
    api.send(&own, "3").ok();
    assert_eq!(db.ok("dequeue q"), ["1"]);
    db.ok("queue purge q");
    keyed.json(BATCH, batch([1, 2])).ok();
    api.send(&own, "4").ok();
    assert_eq!(db.ok("dequeue q --all"), ["4"]);
}
