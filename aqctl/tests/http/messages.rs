use serde_json::{Value, json};

use crate::client::{column, receipts, serve};
use crate::harness::Db;

on_both_databases!(
    long_and_binary_correlations_go_through_in_a_query,
    a_raw_body_takes_the_type_that_its_header_or_its_queue_names,
    headers_properties_and_numbers_arrive_exactly,
    a_batch_is_stored_whole_and_once,
    a_request_s_trace_context_reaches_the_consumer,
    browsing_filters_and_pages,
    browsing_counts_no_attempt_and_holds_nothing,
    dead_letters_are_chosen_by_their_group,
);

fn a_raw_body_takes_the_type_that_its_header_or_its_queue_names(db: &Db) {
    db.ok("queue create q");
    db.ok("queue create texts --payload text");
    let (_server, api) = serve(db, "");
    let form = "application/x-www-form-urlencoded";
    let cases: [(_, &[u8], _, _); 11] = [
        ("application/json", b"\xef\xbb\xbf[2]", "json", json!([2])),
        ("text/plain; charset=latin1", b"\xe9", "text", json!("é")),
        (form, br#"{"a": 1}"#, "json", json!({"a": 1})),
        (form, b"<a/>", "xml", json!("<a/>")),
        (form, b"a=b&c", "text", json!("a=b&c")),
        (form, b"\xff", "bytes", json!("/w==")),
        (form, b"", "empty", Value::Null),
        ("text/plain; charset=UTF-8", "1é".as_bytes(), "text", json!("1é")),
        ("application/ld+json", b"[1]", "json", json!([1])),
        ("text/xml", b"<b/>", "xml", json!("<b/>")),
        ("image/png", b"1", "bytes", json!("MQ==")),
    ];
    for (content_type, body, kind, shown) in cases {
        let sent =
            api.with("content-type", content_type).send("POST /api/queues/q/messages", body).ok();
        let taken = &api.call("POST /api/queues/q/dequeue").ok()[0];
        assert_eq!(
            (&taken["id"], &taken["body_type"], &taken["body"]),
            (&sent["id"], &json!(kind), &shown)
        );
    }
    api.send("POST /api/queues/texts/messages", "12").ok();
    let marked = "\u{feff}{\"messages\": [{\"body\": \"13\", \"body_type\": \"text\"}]}";
    api.send("POST /api/queues/texts/batch", marked).ok();
    assert_eq!(db.column("dequeue texts --all", "body"), json!(["12", "13"]));

    let send = |content_type, body: &[u8]| {
        api.with("content-type", content_type).send("POST /api/queues/q/messages", body)
    };
    send("application/json", b"{").fails(400, "invalid_payload", "not valid JSON");
    send("text/plain", b"\xff").fails(400, "invalid_payload", "not UTF-8");
    send("text/plain; charset=klingon", b"\xe9").fails(400, "unsupported", "UTF-8");
    api.send("POST /api/queues/q/messages?priorty=1", "x").fails(400, "invalid_input", "priorty");
    api.send("POST /api/queues/none/messages", "x").fails(404, "not_found", "\"none\"");
    assert_eq!(db.counts("q")[0], 0);
}

fn headers_properties_and_numbers_arrive_exactly(db: &Db) {
    db.ok("queue create q --multi-consumer");
    let (_server, api) = serve(db, "");
    let body = r#"{"z":12345678901234567890123,"a":0.10000000000000000000001,"e":1e400}"#;
    let rest = r#""priority": -3, "correlation": "c", "message_type": "t", "reply_to": "r", "group_key": "g",
        "sender": "s", "expiration": 9000.5, "recipients": ["ann"],
        "properties": {"long": 9007199254740993, "int": {"int": 5}, "bytes": {"bytes": "AQI="}, "no": null}"#;
    api.send(
        "POST /api/queues/q/batch",
        format!(r#"{{"messages": [{{"body": {body}, {rest}}}]}}"#),
    )
    .ok();
    let browsed = api.call("GET /api/queues/q/messages");
    assert!(browsed.text.contains(body), "{browsed:?}");

    // The form is that of aqctl, which also names the exception queue.
    let printed = db.ok("--json browse q").remove(0);
    let parse = |text: &str| serde_json::from_str::<Value>(&text.replace("1e400", "0")).unwrap();
    let (message, mut printed) = (parse(&browsed.text)["messages"][0].take(), parse(&printed));
    assert_eq!(printed.as_object_mut().unwrap().remove("exception_queue"), Some(Value::Null));
    assert_eq!(message, printed);
    assert_eq!(message["property_types"], json!({"int": "int", "bytes": "bytes"}));
    assert_eq!(
        message["properties"],
        json!({"long": 9_007_199_254_740_993_i64, "int": 5, "bytes": "AQI=", "no": null})
    );
    let headers = [
        "priority",
        "correlation",
        "message_type",
        "reply_to",
        "group_key",
        "sender",
        "expiration",
        "consumer",
    ];
    assert_eq!(
        json!(headers.map(|name| &message[name])),
        json!([-3, "c", "t", "r", "g", "s", 9000.5, "ann"])
    );

    api.send(
        "POST /api/queues/q/messages?recipients=bo,cy&delay=9000&properties=%7B%22n%22:1.5%7D",
        "x",
    )
    .ok();
    let waiting = &api.call("GET /api/queues/q/messages?state=waiting").ok()["messages"];
    assert_eq!(column(waiting, "consumer"), json!(["bo", "cy"]));
    assert_eq!(waiting[0]["properties"], json!({"n": 1.5}));

    let too_long = r#"{"messages": [{"properties": {"n": 12345678901234567890}}]}"#;
    api.send("POST /api/queues/q/batch", too_long).fails(400, "invalid_input", "out of range");
    api.send("POST /api/queues/q/messages", "x").fails(422, "no_recipients", "");
    api.send("POST /api/queues/q/messages?allow_no_recipients=true", "x").ok();
}

fn a_batch_is_stored_whole_and_once(db: &Db) {
    db.ok("queue create q");
    let (_server, api) = serve(db, "");
    let mut messages = vec![
        json!({"body_type": "map", "body": {"n": {"short": 1}}}),
        json!({"body_type": "stream", "body": [1, "a"]}),
        json!({"body_type": "object", "type_name": "Order", "body": {}}),
        json!({"body": null}),
        json!({"body_type": "xml", "body": "<broken"}),
    ];
    let keyed = api.with("idempotency-key", "\"k\"");
    let refused = keyed.json("POST /api/queues/q/batch", json!({"messages": messages}));
    assert_eq!(refused.fails(400, "invalid_payload", "message 5 of 5")["index"], 4);
    assert_eq!(db.counts("q")[0], 0);

    messages.pop();
    let [first, again] = [(); 2]
        .map(|()| keyed.json("POST /api/queues/q/batch", json!({"messages": messages})).ok());
    assert_eq!(column(&first, "id"), column(&again, "id"));
    assert_eq!(
        (column(&first, "duplicate"), column(&again, "duplicate")),
        (json!([false; 4].to_vec()), json!([true; 4].to_vec()))
    );
    assert_eq!(
        db.column("dequeue q --all", "body_type"),
        json!(["map", "stream", "object", "json"])
    );

    let keyed = api.with("idempotency-key", "single");
    let single =
        [(); 2].map(|()| keyed.send("POST /api/queues/q/messages", "x").ok()["duplicate"].take());
    assert_eq!(single, [false, true]);
    keyed.send("POST /api/queues/q/messages?dedup_key=d", "x").fails(
        400,
        "invalid_input",
        "either",
    );
}

fn a_request_s_trace_context_reaches_the_consumer(db: &Db) {
    db.ok("queue create q");
    let (_server, api) = serve(db, "");
    let [of_request, own] = [1, 2].map(|span| format!("00-{:032x}-{span:016x}-01", 7));
    let messages = json!({"messages": [{}, {"properties": {"traceparent": own}}]});
    let traced = api.with("traceparent", &of_request).with("tracestate", "shop=1");
    traced.json("POST /api/queues/q/batch", messages).ok();
    api.with("traceparent", "broken").call("POST /api/queues/q/messages").ok();
    assert_eq!(
        column(&api.call("POST /api/queues/q/dequeue?count=3").ok(), "properties"),
        json!([{"traceparent": of_request, "tracestate": "shop=1"}, {"traceparent": own}, {}])
    );
}

fn browsing_filters_and_pages(db: &Db) {
    db.ok("queue create q");
    let (_server, api) = serve(db, "");
    let messages = Vec::from_iter(
        (0..7).map(|n| json!({"body": {"n": n}, "correlation": format!("c{}", n % 2)})),
    );
    let ids =
        column(&api.json("POST /api/queues/q/batch", json!({"messages": messages})).ok(), "id");
    let page = |query: &str| {
        let page = api.call(&format!("GET /api/queues/q/messages?{query}")).ok();
        json!([column(&column(&page["messages"], "body"), "n"), page["next_offset"]])
    };
    assert_eq!(page("count=3"), json!([[0, 1, 2], 3]));
    assert_eq!(page("count=4&offset=3"), json!([[3, 4, 5, 6], null]));
    assert_eq!(page("correlation=c1&where=tab.user_data.n%3E1"), json!([[3, 5], null]));
    assert_eq!(page(&format!("id={}", ids[4].as_str().unwrap())), json!([[4], null]));
    assert_eq!(
        api.call("GET /api/queues/q/messages?where=1%3D%3D").fails(400, "invalid_expression", "")["position"],
        3
    );

    // A filter that is misspelt or misplaced must not purge everything.
    api.call("POST /api/queues/q/purge?were=false").fails(400, "invalid_input", "were");
    api.json("POST /api/queues/q/purge", json!({"correlation": "c0"})).fails(
        400,
        "invalid_input",
        "no body",
    );
    api.call("POST /api/queues/q/purge?where=").fails(400, "invalid_input", "blank");
    assert_eq!(api.call("POST /api/queues/q/purge?correlation=c0").ok(), json!({"purged": 4}));
    assert_eq!(page(""), json!([[1, 3, 5], null]));
}

fn browsing_counts_no_attempt_and_holds_nothing(db: &Db) {
    db.ok("queue create q --max-retries 0");
    let (_server, api) = serve(db, "");
    api.send("POST /api/queues/q/messages", "a").ok();
    for query in ["", "?where=priority%3D0", ""] {
        let page = api.call(&format!("GET /api/queues/q/messages{query}")).ok();
        assert_eq!(column(&page["messages"], "attempts"), json!([0]));
        assert_eq!(column(&page["messages"], "state"), json!(["ready"]));
    }
    assert_eq!(db.ok("dequeue q --all"), ["a"]);
}

fn dead_letters_are_chosen_by_their_group(db: &Db) {
    db.ok("queue create q --retention 1h");
    let (_server, api) = serve(db, "");
    for reason in ["a", "b", "b", "c"] {
        api.send("POST /api/queues/q/messages", reason).ok();
        let mut rejection = receipts(&api.call("POST /api/queues/q/dequeue").ok());
        rejection["reason"] = json!(reason);
        api.json("POST /api/queues/q/reject", rejection).ok();
    }
    let largest = &api.call("GET /api/queues/q/dead-letters").ok()[0];
    assert_eq!(
        json!([largest["dead_reason"], largest["last_error"], largest["count"]]),
        json!(["rejected", "b", 2])
    );
    assert_eq!(api.call("POST /api/queues/q/redrive?no_last_error=true").ok()["redriven"], 0);
    assert_eq!(
        api.call("POST /api/queues/q/redrive?dead_reason=rejected&last_error=b").ok()["redriven"],
        2
    );
    assert_eq!(api.call("POST /api/queues/q/purge?dead=true&last_error=a").ok()["purged"], 1);
    assert_eq!(
        column(&api.call("GET /api/queues/q/messages?state=dead").ok()["messages"], "body"),
        json!(["c"])
    );
    assert_eq!(db.ok("dequeue q --all"), ["b", "b"]);
    assert_eq!(
        api.call("POST /api/queues/q/replay?since=2000-01-01T00:00:00Z").ok()["replayed"],
        2
    );
}

fn long_and_binary_correlations_go_through_in_a_query(db: &Db) {
    db.ok("queue create q");
    let (_server, api) = serve(db, "");
    let binary = format!("ID:AMQP_BINARY:{}", "00FF".repeat(512));
    let ids = [("🦀".repeat(1024), "%F0%9F%A6%80".repeat(1024)), (binary.clone(), binary)];
    for (_, escaped) in &ids {
        let properties = "properties=%7B%22event-type%22:1%7D";
        api.send(&format!("POST /api/queues/q/messages?correlation={escaped}&{properties}"), "1")
            .ok();
    }
    for (id, escaped) in ids.iter().rev() {
        let got = api
            .call(&format!(
                "POST /api/queues/q/dequeue?correlation={escaped}&where=%22event-type%22%3D1"
            ))
            .ok();
        assert_eq!(
            [&got[0]["correlation"], &got[0]["properties"]["event-type"]],
            [&json!(id), &json!(1)]
        );
    }
}
