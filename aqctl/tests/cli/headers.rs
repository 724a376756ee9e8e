//! Types, correlations and deduplication keys on their way in and out.

use serde_json::json;

use crate::harness::{Db, assert_ends, lines};

on_both_databases!(
    what_json_prints_goes_back_in_with_the_same_types,
    a_printed_message_waits_only_for_what_is_left_of_its_delay,
    a_copy_has_no_id_or_time_of_the_first_send,
    a_copy_of_a_document_keeps_the_form_it_was_sent_in,
    a_line_that_is_no_printed_message_is_named_and_nothing_is_stored,
    a_repeat_of_a_key_is_told_and_a_purge_frees_it,
    long_and_binary_correlations_and_any_property_name_go_through,
);

fn what_json_prints_goes_back_in_with_the_same_types(db: &Db) {
    db.ok("queue create q");
    let typed = r#"{"b":{"byte":1},"s":{"short":2},"i":{"int":3},"l":9007199254740993,"f":{"float":0.1},
        "d":2.0,"e":1e300,"nan":{"double":"NaN"},"c":{"char":"7"},"raw":{"bytes":"AP8="},"t":"4","n":null}"#
        .replace('\n', "");
    let bodies = [
        r#""body":{"price":1.10}"#.to_owned(),
        r#""body":null"#.to_owned(),
        r#""body":null,"body_type":"empty""#.to_owned(),
        r#""body":"[1]","body_type":"text""#.to_owned(),
        r#""body":"<a/>","body_type":"xml""#.to_owned(),
        r#""body":"AP8=","body_type":"bytes""#.to_owned(),
        r#""body":{"id":1},"body_type":"object","type_name":"Order""#.to_owned(),
        format!(r#""body":{typed},"body_type":"map""#),
        r#""body":[1,{"short":2}],"body_type":"stream""#.to_owned(),
    ];
    let headers = r#""priority":-2,"correlation":"c","message_type":"t","reply_to":"r","sender":"s","exception_queue":"x","expiration":900.5"#;
    let line =
        |body| format!("{{{body},{headers},\"properties\":{typed},\"annotations\":{typed}}}\r\n");
    db.write("first", bodies.iter().map(line).collect::<String>());
    db.ok("enqueue q --messages first");

    let printed = db.ok("dequeue q --all --json");
    assert_eq!(lines(db.feed("enqueue q --messages -", printed.join("\n"))).len(), bodies.len());
    let content = |line: &String| {
        line[line.find("\"body\"").unwrap()..line.rfind("\"attempts\"").unwrap()].to_owned()
    };
    let again = db.ok("browse q --json");
    assert_eq!(
        Vec::from_iter(again.iter().map(content)),
        Vec::from_iter(printed.iter().map(content))
    );

    let all = db.json("browse q");
    let types = json!({"b": "byte", "s": "short", "i": "int", "f": "float", "nan": "double", "c": "char", "raw": "bytes"});
    assert_eq!([&all[0]["property_types"], &all[7]["value_types"]], [&types; 2]);
    assert_eq!([&all[0]["annotation_types"], &all[0]["exception_queue"]], [&types, &json!("x")]);
    assert_eq!(all[8]["value_types"], json!({"1": "short"}));
    assert_eq!([&all[1]["body_type"], &all[2]["body_type"]], ["json", "empty"]);
    assert!(printed[0].contains(r#"{"price":1.10}"#) && printed[0].contains(r#""d":2.0"#));
    let seen = db.ok("consume q --count 1 -- printenv AQ_PROPERTY_TYPES");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&seen[0]).unwrap(), types);
}

fn a_printed_message_waits_only_for_what_is_left_of_its_delay(db: &Db) {
    db.ok("queue create q");
    let served = json!({"body": 1, "delay": 3600, "enqueued_at": "2020-01-01T00:00:00Z"});
    db.write("both", format!("{served}\n{}", json!({"body": 2, "delay": 3600})));
    db.ok("enqueue q --messages both --priority 5");
    assert_eq!(db.counts("q")[..2], [1, 1]);
    let ready = db.json("dequeue q").remove(0);
    assert_eq!([&ready["body"], &ready["priority"]], [1, 5]);
    assert!(ready.get("property_types").is_none());
}

fn a_copy_has_no_id_or_time_of_the_first_send(db: &Db) {
    db.ok("queue create q");
    let annotations = json!({"jms.message_id": "ID:1", "jms.plain_to": null, "jms.timestamp": 1,
        "jms.delivery_time": 2, "jms.expiration": 3, "jms.java_object": true});
    let line = json!({"body": 1, "annotations": annotations, "properties": {"JMS_AQOrigin": "c"}});
    lines(db.feed("enqueue q --messages -", line.to_string()));
    let copy = db.json("dequeue q").remove(0);
    assert_eq!(copy["annotations"], json!({"jms.java_object": true}));
    assert_eq!(copy["properties"], json!({}));
}

fn a_copy_of_a_document_keeps_the_form_it_was_sent_in(db: &Db) {
    db.ok("queue create q --payload json");
    let sent = [
        json!({"body": r#"{"n":1}"#, "body_type": "text"}),
        json!({"body": "eyJuIjoxfQ==", "body_type": "bytes"}),
        json!({"body": {"n": {"int": 1}}, "body_type": "map"}),
        json!({"body": {"n": 1}, "body_type": "object", "type_name": "Order"}),
    ];
    lines(db.feed("enqueue q --messages -", sent.map(|line| line.to_string()).join("\n")));
    let edited = db.ok("dequeue q --all --json").join("\n").replace(r#"{"n":1}"#, r#"{"n":2}"#);
    lines(db.feed("enqueue q --messages -", edited));
    assert_eq!(db.column("browse q", "sent_as"), json!(["text", "bytes", "map", "object"]));
    let copies = db.json("browse q");
    assert!(copies.iter().all(|copy| copy["body"] == json!({"n": 2})), "{copies:?}");
    assert_eq!(copies[2]["value_types"], json!({"n": "int"}));
    assert_eq!(copies[3]["type_name"], "Order");
}

fn a_line_that_is_no_printed_message_is_named_and_nothing_is_stored(db: &Db) {
    db.ok("queue create q");
    for (line, cause) in [
        (r#"{"order":1}"#, "unknown field `order`"),
        (r#"{"id":1}"#, "no field `body`"),
        ("[1]", "no JSON object"),
        (r#"{"body":1,"body_type":"text"}"#, "must be a string"),
        (r#"{"body":"a","body_type":"text","sent_as":"bytes"}"#, "cannot be sent as bytes"),
        (r#"{"body":1,"delay":-1}"#, "0 or more"),
        (r#"{"body":1,"properties":{"n":300},"property_types":{"n":"byte"}}"#, r#"of "n""#),
    ] {
        let output = db.feed("enqueue q --messages -", format!("{{\"body\":1}}\n\n{line}"));
        assert_ends(&output, 1, "line 3 of standard input");
        assert_ends(&output, 1, cause);
    }
    assert_eq!(db.counts("q"), [0; 5]);
}

#[track_caller]
fn assert_notes(output: &std::process::Output, note: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains(note), "{said}");
}

fn a_repeat_of_a_key_is_told_and_a_purge_frees_it(db: &Db) {
    db.ok("queue create q");
    let first = db.run("enqueue q a --dedup-key k");
    assert_eq!(first.stderr, b"");
    let repeat = db.run("enqueue q b --dedup-key k");
    assert_notes(&repeat, "not stored, because the queue has seen this deduplication key");
    assert_eq!(repeat.stdout, first.stdout);

    assert_eq!(db.feed("enqueue q --lines - --dedup-key f", "c\nd").stderr, b"");
    let longer = db.feed("--json enqueue q --lines - --dedup-key f", "\nc\nd\ne");
    assert_notes(&longer, "2 of 3 messages not stored");
    assert_notes(&longer, "the first is line 2 of standard input");

    assert_eq!(db.ok("dequeue q"), ["a"]);
    db.ok("queue purge q");
    assert_eq!(db.feed("enqueue q --lines - --dedup-key f", "c\nd").stderr, b"");
    assert_eq!(db.column("enqueue q b --dedup-key k", "duplicate"), json!([true]));
    assert_eq!(db.ok("dequeue q --all"), ["c", "d"]);
}

fn long_and_binary_correlations_and_any_property_name_go_through(db: &Db) {
    db.ok("queue create q");
    let ids = ["🦀".repeat(1024), format!("ID:AMQP_BINARY:{}", "00FF".repeat(512))];
    for id in &ids {
        db.ok(&format!("enqueue q a --correlation {id} --property event-type=paid"));
        db.fails(&format!("enqueue q a --correlation {id}00"), 1, "at most 1024");
    }
    for id in ids.iter().rev() {
        let line = format!(r#"dequeue q --correlation {id} --where "\"event-type\" = 'paid'""#);
        let got = db.json(&line).remove(0);
        assert_eq!([&got["correlation"], &got["properties"]["event-type"]], [id, "paid"]);
    }
}
