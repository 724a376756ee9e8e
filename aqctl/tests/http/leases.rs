use std::collections::HashSet;
use std::net::TcpStream;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{Client, Reply, add_user, column, eventually, receipts, serve};
use crate::harness::Db;

on_both_databases!(
    each_verdict_does_what_it_says_and_only_once,
    a_lease_that_lapses_counts_an_attempt_unless_it_was_extended,
    a_receipt_outlives_its_server,
    a_receipt_is_for_one_user_and_one_queue,
    a_long_poll_that_is_left_or_cut_short_costs_nothing,
    subscribers_groups_and_dead_letters_can_be_leased,
    competing_consumers_get_each_message_once,
);

const TAKE: &str = "POST /api/queues/q/dequeue?lease_time=3600";

fn with(mut request: Value, field: &str, value: impl Into<Value>) -> Value {
    request[field] = value.into();
    request
}

/// A dequeue that the server has begun.
fn start_long_poll(api: &Client) -> TcpStream {
    let poll = api.start("POST /api/queues/q/dequeue?wait=60", "");
    eventually(|| api.call("GET /api/queues/q").ok()["live_consumers"].get(0).cloned());
    poll
}

fn each_verdict_does_what_it_says_and_only_once(db: &Db) {
    db.ok("queue create q --retry-delay 0");
    let (_server, api) = serve(db, "");
    assert_eq!(api.call(TAKE).ok(), json!([]));
    db.ok("enqueue q one");
    let released = api.call(TAKE).ok();
    assert_eq!(db.counts("q"), [0, 0, 1, 0, 0]);
    api.json("POST /api/queues/q/release", receipts(&released)).ok();

    let failed = api.call(TAKE).ok();
    assert_eq!(failed[0]["attempts"], 0);
    api.json("POST /api/queues/q/ack", receipts(&released)).fails(
        409,
        "lease_lost",
        "settled already",
    );
    api.json("POST /api/queues/q/nack", with(receipts(&failed), "reason", "no luck")).ok();

    let done = api.call(&format!("{TAKE}&wait=60")).ok();
    assert_eq!(json!([done[0]["attempts"], done[0]["last_error"]]), json!([1, "no luck"]));
    api.json("POST /api/queues/q/ack", receipts(&done)).ok();
    assert_eq!(db.counts("q"), [0; 5]);

    db.ok("enqueue q two");
    db.ok("enqueue q three");
    let pair = api.call(&format!("{TAKE}&count=5")).ok();
    let later = with(with(receipts(&json!([pair[0]])), "reason", "later"), "retry_after", 9000);
    api.json("POST /api/queues/q/nack", later).ok();
    let mixed = with(receipts(&json!([pair[1], done[0]])), "reason", "never");
    assert_eq!(
        api.json("POST /api/queues/q/reject", mixed).fails(409, "lease_lost", "1 of 2")["refused"],
        json!([1])
    );
    assert_eq!(db.counts("q"), [0, 1, 0, 0, 1]);

    api.json("POST /api/queues/q/ack", json!({"receipts": ["x"]})).fails(
        400,
        "invalid_input",
        "not a receipt",
    );
    for query in ["count=257", "wait=61", "lease_time=0.5", "lease_time=43201", "wait=-1"] {
        api.call(&format!("POST /api/queues/q/dequeue?{query}")).fails(400, "invalid_input", "");
    }
}

fn a_lease_that_lapses_counts_an_attempt_unless_it_was_extended(db: &Db) {
    db.ok("queue create q --retry-delay 0");
    let (_server, api) = serve(db, "");
    db.ok("enqueue q kept");
    let kept = eventually(|| {
        // On a slow machine the first second may pass before the extension.
        let taken = api.call("POST /api/queues/q/dequeue?lease_time=1&wait=60").ok();
        let extended =
            api.json("POST /api/queues/q/extend", with(receipts(&taken), "lease_time", 3600));
        (extended.status == 204).then_some(taken)
    });
    db.ok("enqueue q left");
    let left = api.call("POST /api/queues/q/dequeue?lease_time=1").ok();
    let again = eventually(|| {
        Some(api.call(&format!("{TAKE}&count=2&wait=60")).ok()).filter(|it| *it != json!([]))
    });
    assert_eq!((column(&again, "body"), column(&again, "attempts")), (json!(["left"]), json!([1])));

    for late in ["ack", "release", "extend"] {
        api.json(&format!("POST /api/queues/q/{late}"), receipts(&left)).fails(
            409,
            "lease_lost",
            "lapsed",
        );
    }
    api.json("POST /api/queues/q/ack", receipts(&json!([kept[0], again[0]]))).ok();
    assert_eq!(db.counts("q"), [0; 5]);
}

fn a_receipt_outlives_its_server(db: &Db) {
    db.ok("queue create q --retry-delay 0");
    for (signal, body) in [(Signal::KILL, "killed"), (Signal::TERM, "stopped")] {
        let (mut first, api) = serve(db, "");
        db.ok(&format!("enqueue q {body}"));
        let held = api.call(TAKE).ok();
        db.ok("enqueue q left");
        api.call("POST /api/queues/q/dequeue?lease_time=1").ok();
        first.signal(signal);
        first.finish();

        let (_second, api) = serve(db, "");
        let again = eventually(|| {
            api.call(&format!("{TAKE}&count=2&wait=60"))
                .ok()
                .as_array()
                .filter(|it| !it.is_empty())
                .cloned()
        });
        assert_eq!(
            json!([again.len(), again[0]["body"], again[0]["attempts"]]),
            json!([1, "left", 1])
        );
        api.json("POST /api/queues/q/extend", receipts(&held)).ok();
        api.json("POST /api/queues/q/ack", receipts(&json!([held[0], again[0]]))).ok();
        assert_eq!(db.counts("q"), [0; 5]);
    }
}

fn a_receipt_is_for_one_user_and_one_queue(db: &Db) {
    db.ok("queue create q --table t");
    db.ok("queue create other --table t");
    add_user(db, "ann", &["dequeue ann --any-queue"]);
    add_user(db, "bo --admin", &[]);
    let (_server, api) = serve(db, "");
    let (ann, bo) = (api.user("ann"), api.user("bo"));
    db.ok("enqueue q one");
    let held = receipts(&ann.call(TAKE).ok());
    bo.json("POST /api/queues/q/ack", held.clone()).fails(
        403,
        "permission_denied",
        "another user's",
    );
    // Nor does it help to write one's own name into it.
    let text = BASE64.decode(held["receipts"][0].as_str().unwrap()).unwrap();
    let renamed = BASE64.encode([b"bo", text.strip_prefix(b"ann").unwrap()].concat());
    for verdict in ["ack", "release", "extend"] {
        let forged =
            bo.json(&format!("POST /api/queues/q/{verdict}"), json!({"receipts": [renamed]}));
        forged.fails(409, "lease_lost", "");
    }
    for verdict in ["ack", "extend"] {
        ann.json(&format!("POST /api/queues/other/{verdict}"), held.clone()).fails(
            409,
            "lease_lost",
            "not from this queue",
        );
    }
    ann.json("POST /api/queues/q/ack", held).ok();

    // A privilege that goes during the wait gives no message, and costs none an attempt.
    let poll = ann.start("POST /api/queues/other/dequeue?wait=60", "");
    eventually(|| bo.call("GET /api/queues/other").ok()["live_consumers"].get(0).cloned());
    db.ok("user revoke dequeue ann --any-queue");
    eventually(|| (ann.call("GET /api/queues/other").status == 403).then_some(()));
    db.ok("enqueue other secret");
    Reply::read(poll).fails(403, "permission_denied", "dequeue");
    assert_eq!(db.column("dequeue other --wait 120", "attempts"), json!([0]));
}

fn a_long_poll_that_is_left_or_cut_short_costs_nothing(db: &Db) {
    db.ok("queue create q");
    let (mut server, api) = serve(db, "--http-max-long-polls 1");
    let poll = start_long_poll(&api);
    let short_poll = || api.call("POST /api/queues/q/dequeue?wait=0.001");
    short_poll().fails(429, "too_many_requests", "waiting");
    drop(poll);
    eventually(|| (short_poll().status == 200).then_some(()));
    db.ok("enqueue q one");
    assert_eq!(db.column("dequeue q", "attempts"), json!([0]));

    db.ok("queue drop q --force");
    db.ok("queue create q");
    let poll = start_long_poll(&api);
    server.signal(Signal::TERM);
    assert_eq!(Reply::read(poll).ok(), json!([]));
    assert!(server.finish().status.success());
}

fn subscribers_groups_and_dead_letters_can_be_leased(db: &Db) {
    db.ok("queue create q --multi-consumer");
    db.ok("transform create double --set n=source.user_data.n*2");
    db.ok("subscriber add q Ann --transform double");
    db.ok("subscriber add q bo");
    db.ok("queue create groups --group-by-transaction");
    let (_server, api) = serve(db, "");
    let members = json!({"messages": [{"body": {"n": 1}, "group_key": "g"}, {"body": {"n": 2}, "group_key": "g"}]});
    api.json("POST /api/queues/q/batch", members).ok();
    let take = |consumer: &str| api.call(&format!("{TAKE}&count=9&consumer={consumer}")).ok();
    let (ann, bo) = (take("ann"), take("bo"));
    assert_eq!((column(&ann, "body"), column(&bo, "body")), (json!([{"n": 2}]), json!([{"n": 1}])));
    assert_eq!(take("ann"), json!([]));
    api.json("POST /api/queues/q/reject", with(receipts(&json!([ann[0], bo[0]])), "reason", "no"))
        .ok();
    assert_eq!(column(&take("ann"), "body"), json!([{"n": 4}]));

    let dead = api.call("POST /api/queues/AQ$_q_E/dequeue?count=9&lease_time=3600").ok();
    assert_eq!(column(&dead, "dead_reason"), json!(["rejected", "rejected"]));
    api.json("POST /api/queues/AQ$_q_E/ack", receipts(&dead)).ok();
    assert_eq!(db.counts("q")[4], 0);

    api.json(
        "POST /api/queues/groups/batch",
        json!({"messages": [{"body": 1}, {"body": 2}, {"body": 3}]}),
    )
    .ok();
    let delayed = api.send("POST /api/queues/groups/messages?delay=9000", "4").ok()["id"].take();
    let group = api.call("POST /api/queues/groups/dequeue?whole_group=true&lease_time=3600").ok();
    assert_eq!(column(&group, "body"), json!([1, 2, 3]));
    let early = api
        .call(&format!(
            "POST /api/queues/groups/dequeue?lease_time=3600&id={}",
            delayed.as_str().unwrap()
        ))
        .ok();
    assert_eq!(column(&early, "body"), json!([4]));
    assert_eq!(db.counts("groups"), [0, 0, 4, 0, 0]);
}

fn competing_consumers_get_each_message_once(db: &Db) {
    db.ok("queue create q");
    let servers = [serve(db, ""), serve(db, "")];
    let messages = Vec::from_iter((0..150).map(|n| json!({"body": n})));
    servers[0].1.json("POST /api/queues/q/batch", json!({"messages": messages})).ok();
    let drain = |index: usize| {
        let (taker, settler, mut taken) =
            (&servers[index % 2].1, &servers[(index + 1) % 2].1, Vec::new());
        loop {
            let batch = taker.call(&format!("{TAKE}&count={}", 2 + index)).ok();
            if batch == json!([]) {
                return taken;
            }
            settler.json("POST /api/queues/q/ack", receipts(&batch)).ok();
            taken.extend(
                batch
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| (it["body"].to_string(), it["attempts"] == 0)),
            );
        }
    };
    let taken: Vec<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..6).map(|index| scope.spawn(move || drain(index))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!((taken.len(), HashSet::<_>::from_iter(&taken).len()), (150, 150));
    assert!(taken.iter().all(|(_, is_first)| *is_first));
    assert_eq!(db.counts("q"), [0; 5]);
}
