use serde_json::json;

use crate::harness::{Db, assert_ends, lines};

on_both_databases!(
    gate_changes_reach_the_subscribers_whose_rules_want_them,
    json_output_is_one_line_with_exact_numbers_and_typed_properties,
    a_body_takes_the_queues_type_or_else_the_one_it_parses_as,
    files_work_as_people_save_them,
    lines_go_all_or_none_and_a_bad_one_is_named,
    filters_choose_and_browsing_changes_nothing,
    count_takes_no_more_than_it_says,
    recipients_need_not_subscribe_but_a_stranger_is_told,
    transformations_apply_at_enqueue_at_dequeue_and_for_a_subscriber,
    a_transaction_group_is_taken_whole,
    retained_messages_replay_from_a_time_or_an_age,
    an_expired_message_goes_to_the_exception_queue_that_it_names,
    listen_names_the_queue_and_takes_nothing,
);

fn gate_changes_reach_the_subscribers_whose_rules_want_them(db: &Db) {
    db.ok("queue create gates --multi-consumer");
    db.ok("subscriber add gates crew_app");
    db.ok(r#"subscriber add gates pax_app --rule "tab.user_data.flight_no like 'NM1%'""#);
    let (nm150, nm205) = (r#"{"flight_no":"NM150"}"#, r#"{"flight_no":"NM205"}"#);
    db.ok(&format!("enqueue gates '{nm150}'"));
    db.ok(&format!("enqueue gates '{nm205}'"));
    db.ok("subscriber add gates late_app");

    assert_eq!(db.ok("dequeue gates --consumer crew_app --all"), [nm150, nm205]);
    let subscribers = db.column("queue show gates", "subscribers");
    assert_eq!(subscribers[0][2]["name"], "pax_app");
    assert_eq!([&subscribers[0][0]["ready"], &subscribers[0][2]["ready"]], [0, 1]);
    assert_eq!(db.ok("dequeue gates --consumer pax_app --all"), [nm150]);
    let late = db.run("dequeue gates --consumer late_app --all");
    assert_eq!((late.status.code(), late.stdout, late.stderr), (Some(3), vec![], vec![]));
    assert_eq!(db.counts("gates"), [0; 5]);
}

fn json_output_is_one_line_with_exact_numbers_and_typed_properties(db: &Db) {
    db.ok("queue create q");
    db.write("order.json", "{\r\n  \"price\": 1.10,\n\t\"big\": 123456789012345678901234567890e-2,\n \"s\": \" a\\nb \"\n}\n");
    let id = db.ok("enqueue q --file order.json --priority -3 --correlation c1 --sender till \
                    --property n=7 --property zip=007 --property ok=true --property eq=a=b");
    let printed = db.ok("dequeue q --json");
    let body = r#""body":{"price": 1.10,"big": 123456789012345678901234567890e-2,"s": " a\nb "}"#;
    assert!(printed.len() == 1 && printed[0].contains(body), "{printed:?}");

    let message: serde_json::Value = serde_json::from_str(&printed[0]).unwrap();
    let fields = ["id", "priority", "attempts", "correlation", "sender", "properties"];
    let properties = json!({"n": 7, "zip": "007", "ok": true, "eq": "a=b"});
    assert_eq!(
        json!(fields.map(|key| &message[key])),
        json!([id[0], -3, 0, "c1", "till", properties])
    );
}

fn a_body_takes_the_queues_type_or_else_the_one_it_parses_as(db: &Db) {
    db.ok("queue create any");
    for body in ["'[1]'", "-5", "'<a/>'", "'{oops'", "1 --type text", ""] {
        db.ok(&format!("enqueue any {body}"));
    }
    assert_eq!(
        db.column("browse any", "body_type"),
        json!(["json", "json", "xml", "text", "text", "empty"])
    );

    db.ok("enqueue any '<3 you' --correlation heart");
    assert_eq!(db.column("browse any --correlation heart", "body_type"), json!(["text"]));
    db.fails("enqueue any '<a><b></a>' --type xml", 1, "XML");

    let broken = db.feed("enqueue any --lines -", "plain\n{,}");
    assert!(String::from_utf8_lossy(&broken.stderr).contains("line 2 of standard input is not"));
    assert_eq!(lines(broken).len(), 2);

    db.ok("queue create raw --payload bytes");
    let bytes = b"\xff\xfe\0\r\n\x1b";
    lines(db.feed("enqueue raw -", bytes));
    assert_eq!(db.column("browse raw", "body"), json!(["//4ADQob"]));
    assert_eq!(db.run("dequeue raw").stdout, bytes);
}

fn files_work_as_people_save_them(db: &Db) {
    db.ok("queue create q --payload json");
    let text = "\u{feff}\"é\"\r\n\r\n  \r\n2";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for content in [text.as_bytes(), &little, &big, &little[2..], "\"é\"\r2\r".as_bytes()] {
        assert_eq!(lines(db.feed("enqueue q --lines -", content)).len(), 2);
        assert_eq!(db.run("dequeue q --all").stdout, "\"é\"\n2\n".as_bytes());
    }
    db.write("one.json", "\u{feff}{}\n");
    db.ok("enqueue q --file one.json");
    assert_eq!(db.run("dequeue q").stdout, b"{}\n");
}

fn lines_go_all_or_none_and_a_bad_one_is_named(db: &Db) {
    db.ok("queue create q --multi-consumer --payload json");
    db.ok("subscriber add q small --rule 'tab.user_data.n < 5'");
    assert_ends(
        &db.feed("enqueue q --lines -", "{\"n\":1}\n\n{oops\n"),
        1,
        "line 3 of standard input",
    );
    db.write("unwanted", "\n{\"n\":1}\n\n{\"n\":9}\n{\"n\":2}\n");
    db.fails("enqueue q --lines unwanted", 1, "line 4 of unwanted: no subscriber");
    assert_eq!(db.counts("q"), [0; 5]);

    let enqueue = "enqueue q --lines unwanted --allow-no-recipients --dedup-key batch";
    assert_eq!(db.column(enqueue, "duplicate"), json!([false, false, false]));
    assert_eq!(db.column(enqueue, "duplicate")[2], true);
    assert_eq!(db.counts("q")[0], 2);
}

fn filters_choose_and_browsing_changes_nothing(db: &Db) {
    db.ok("queue create q");
    db.ok("enqueue q a --correlation red-1");
    db.ok("enqueue q b --property n=5");
    db.ok("enqueue q c --priority -1");
    db.ok("enqueue q d --buffered");
    let delayed = db.ok("enqueue q e --delay 1h").remove(0);
    assert_eq!(db.column("browse q --count 3", "body"), json!(["c", "a", "b"]));
    assert_eq!(db.ok("browse q --state waiting"), [format!("{delayed}\twaiting\t-\t0\te\t-")]);
    assert_eq!(db.column("browse q --where 'n = 5' --no-body", "body"), json!([null]));
    assert_eq!(db.counts("q"), [4, 1, 0, 0, 0]);

    assert_eq!(db.ok("dequeue q --delivery-mode buffered"), ["d"]);
    assert_eq!(db.ok("dequeue q --where 'n > 4'"), ["b"]);
    assert_eq!(db.ok("dequeue q --correlation 'red%'"), ["a"]);
    assert_eq!(db.ok(&format!("dequeue q --id {delayed} --no-body")), [&*delayed]);
    db.fails(&format!("dequeue q --id {delayed}"), 3, "has no message");
    assert_eq!(db.column("dequeue q --count 5", "attempts"), json!([0]));
    assert!(db.ok("browse q").is_empty());
}

fn count_takes_no_more_than_it_says(db: &Db) {
    db.ok("queue create q");
    lines(db.feed("enqueue q --lines -", "1\n2\n3\n4\n5\n6\n7\n8\n"));
    assert_eq!(db.ok("dequeue q"), ["1"]);
    assert_eq!(db.ok("dequeue q --count 4"), ["2", "3", "4", "5"]);
    assert_eq!(db.ok("dequeue q --all --count 2"), ["6", "7"]);
    assert_eq!(db.counts("q"), [1, 0, 0, 0, 0]);
}

fn recipients_need_not_subscribe_but_a_stranger_is_told(db: &Db) {
    db.ok("queue create q --multi-consumer");
    db.ok("subscriber add q regular");
    db.ok("enqueue q hello --recipient guest");
    db.finds_nothing("dequeue q --consumer regular");
    assert_eq!(db.ok("dequeue q --consumer guest"), ["hello"]);
    db.fails("dequeue q --consumer guest", 3, r#""guest" is not a subscriber of queue "q""#);
}

fn transformations_apply_at_enqueue_at_dequeue_and_for_a_subscriber(db: &Db) {
    db.ok("transform create half --set 'price=source.user_data.price * 0.5'");
    db.ok("queue create q --multi-consumer");
    db.ok("subscriber add q europe --transform half");
    db.ok("subscriber add q home");
    assert_eq!(db.ok(r#"transform test half '{"price":23.2}'"#), [r#"{"price":11.6}"#]);
    db.ok(r#"enqueue q '{"price":"none"}'"#);
    db.ok(r#"enqueue q '{"price":46.4}' --transform half"#);

    let europe = db.run("dequeue q --consumer europe --all");
    assert_eq!((europe.status.code(), &*europe.stdout), (Some(1), &b"{\"price\":11.6}\n"[..]));
    let dear = "--consumer home --where 'tab.user_data.price > 20'";
    assert_eq!(db.ok(&format!("dequeue q {dear} --transform half")), [r#"{"price":11.6}"#]);
}

fn a_transaction_group_is_taken_whole(db: &Db) {
    db.ok("queue create q --group-by-transaction");
    lines(db.feed("enqueue q --lines -", "a1\na2\na3"));
    lines(db.feed("enqueue q --lines -", "b1\nb2"));
    assert_eq!(db.ok("dequeue q --whole-group"), ["a1", "a2", "a3"]);
    assert_eq!(db.counts("q"), [2, 0, 0, 0, 0]);
}

fn retained_messages_replay_from_a_time_or_an_age(db: &Db) {
    db.ok("queue create q --retention 14d");
    db.ok("enqueue q old");
    db.ok("enqueue q new");
    let times = db.column("dequeue q --all", "enqueued_at");
    assert_eq!(db.column("browse q --state processed", "body"), json!(["old", "new"]));
    assert_eq!(db.ok(&format!("replay q --since {}", times[1])), ["1"]);
    assert_eq!(db.ok("dequeue q --all"), ["new"]);
    assert_eq!(db.column("replay q --since 1h", "replayed"), json!([2]));
}

fn an_expired_message_goes_to_the_exception_queue_that_it_names(db: &Db) {
    db.ok("queue create q");
    db.ok("queue create late --exception --table q");
    db.ok("enqueue q stale --expiration 1ms --exception-queue late");
    assert_eq!(db.column("dequeue late --wait 60s", "dead_reason"), json!(["expired"]));
}

fn listen_names_the_queue_and_takes_nothing(db: &Db) {
    db.ok("queue create calls");
    db.ok("queue create letters --multi-consumer");
    db.ok("subscriber add letters clerk");
    db.finds_nothing("listen calls letters:clerk --wait 0");
    let listening = db.spawn("listen calls letters:clerk --wait 60s");
    db.ok("enqueue letters hello");
    assert_eq!(lines(listening.finish()), ["letters:clerk"]);
    assert_eq!(db.counts("letters")[0], 1);
}
