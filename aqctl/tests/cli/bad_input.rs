use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::harness::{Db, assert_ends, lines};

on_both_databases!(
    bad_input_names_its_cause_and_changes_nothing,
    arguments_that_are_not_utf8_are_refused_unless_they_are_bytes,
    a_name_that_is_no_subscriber_is_pointed_out,
    an_xml_file_may_be_in_the_encoding_that_it_declares,
);

fn a_name_that_is_no_subscriber_is_pointed_out(db: &Db) {
    db.ok("queue create topic --multi-consumer");
    for (line, code) in [
        ("browse topic --consumer nobody", 0),
        ("redrive topic --consumer nobody", 0),
        ("queue purge topic --consumer nobody", 0),
        ("dequeue topic --consumer nobody", 3),
        ("listen topic:nobody --wait 0", 3),
    ] {
        let output = db.run(line);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(code) && said.contains("is not a subscriber"),
            "{line}: {said}"
        );
    }
}

fn an_xml_file_may_be_in_the_encoding_that_it_declares(db: &Db) {
    db.ok("queue create q");
    db.write("latin1", b"<?xml version='1.0' encoding='ISO-8859-1'?><a>caf\xe9</a>");
    let wide = "\u{feff}<?xml version='1.0' encoding='UTF-16'?><a>café</a>".encode_utf16();
    db.write("wide", wide.flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    for line in ["enqueue q --file latin1", "enqueue q --file wide --type xml"] {
        db.ok(line);
        assert_eq!(db.ok("dequeue q"), ["<?xml version='1.0' encoding='UTF-8'?><a>café</a>"]);
    }
}

fn bad_input_names_its_cause_and_changes_nothing(db: &Db) {
    db.ok("queue create q --payload json");
    db.ok("queue create topic --multi-consumer");
    db.ok("enqueue q 1");
    std::fs::File::create(db.path("huge")).unwrap().set_len((64 << 20) + 1).unwrap();
    db.write("latin1", b"\"caf\xe9\"");
    for (line, code, cause) in [
        ("queue create 'no spaces'", 1, "is not a valid queue name"),
        ("subscriber add topic s --rule 'priority = = 1'", 1, "12"),
        ("subscriber add topic s --transform missing", 1, "missing"),
        ("subscriber add q s", 1, "single-consumer"),
        ("subscriber alter topic nobody --no-rule", 1, "not a subscriber"),
        ("subscriber remove topic nobody", 1, "not a subscriber"),
        ("transform create t --set 'a=1 +'", 1, "the expression for field `a`"),
        ("enqueue missing 1", 1, r#"queue "missing" does not exist"#),
        ("dequeue missing", 1, r#"queue "missing" does not exist"#),
        ("browse missing", 1, r#"queue "missing" does not exist"#),
        ("consume topic --consumer nobody -- true", 1, "not a subscriber"),
        ("dequeue topic", 1, "consumer"),
        ("dequeue q --where 'a ='", 1, "4"),
        ("enqueue topic 1", 1, "no subscriber"),
        ("enqueue q '{oops'", 1, "not valid JSON"),
        ("enqueue q one --type text", 1, "takes json bodies"),
        ("enqueue q --file huge", 1, "past the limit on the size of a body, 67108864 bytes"),
        ("enqueue q --file latin1", 1, "byte 5 is not UTF-8"),
        ("enqueue q --file absent", 1, "cannot read absent"),
        ("enqueue q 1 --delay 2000years", 1, "1000 years"),
        ("enqueue q 1 --delay soon", 2, "not a duration"),
        ("enqueue q 1 --property novalue", 2, "K=V"),
        ("enqueue q 1 --file latin1", 2, "cannot be used with"),
        ("dequeue q --id 12", 2, "not a message id"),
        ("dequeue q --count 0", 2, "--count"),
        ("consume q", 2, "COMMAND"),
        ("queue list --lease-time 1ms", 1, "lease time"),
    ] {
        db.fails(line, code, cause);
    }
    assert_eq!(db.column("browse q", "attempts"), serde_json::json!([0]));
    assert_eq!(db.json("queue list").len(), 2);
    assert!(db.ok("subscriber list").is_empty() && db.ok("transform list").is_empty());
}

fn arguments_that_are_not_utf8_are_refused_unless_they_are_bytes(db: &Db) {
    db.ok("queue create q");
    let with_latin1 = |line| db.command(line).arg(OsStr::from_bytes(b"caf\xe9")).output().unwrap();
    assert_ends(&with_latin1("queue create"), 2, "UTF-8");
    assert_ends(&with_latin1("enqueue q"), 1, "--type bytes");
    lines(with_latin1("enqueue q --type bytes"));
    assert_eq!(db.run("dequeue q").stdout, b"caf\xe9");
}

#[test]
fn a_bad_url_or_an_unreachable_database_is_named_and_its_password_is_not() {
    let db = Db::sqlite();
    let closed_port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let url = format!("postgres://app:hunter2@{closed_port}/shop");
    for (line, code, cause) in [
        (format!("queue list --url {url}"), 1, "127.0.0.1"),
        ("queue list --url postgres://app:hunter2@127.0.0.1:port/shop".to_owned(), 1, "port"),
        ("queue list --url mysql://app:hunter2@127.0.0.1/shop".to_owned(), 1, "unknown scheme"),
        ("queue list --url sqlite:no/such/folder.db".to_owned(), 1, "no/such/folder.db"),
        (format!("{url} queue list"), 2, "app:***@"),
        (format!("queue show {url}"), 1, "app:***@"),
    ] {
        let output = db.run(&line);
        assert_ends(&output, code, cause);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"), "{line}");
    }
    let help = lines(db.command("--help").env("AQ_URL", url).output().unwrap()).concat();
    assert!(help.contains("AQ_URL") && !help.contains("hunter2"), "{help}");
}

#[test]
fn a_limit_can_be_raised_or_lowered() {
    let db = Db::sqlite();
    db.ok("queue create q --payload xml");
    db.write("deep", "<a>".repeat(1001) + &"</a>".repeat(1001));
    db.fails("enqueue q --file deep", 1, "element_depth");
    db.ok("enqueue q --file deep --limit element_depth=1001,transform_time=1m");
    let lowered = db.command("enqueue q <a/>").env("AQ_LIMITS", "body_bytes=3").output().unwrap();
    assert_ends(&lowered, 1, "body_bytes");
    db.fails("queue list --limit size=1", 2, "the limits are body_bytes, ");
    db.fails("queue list --limit properties=many", 2, "whole number");
    assert_eq!(db.counts("q"), [1, 0, 0, 0, 0]);
}

#[test]
fn an_error_shows_control_characters_instead_of_obeying_them() {
    Db::sqlite().fails("rule test TRUE --file '\x1b[2J'", 1, r"cannot read \u001b[2J");
}
