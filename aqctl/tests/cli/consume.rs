use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Db, lines};

on_both_databases!(
    the_command_gets_the_body_and_its_facts_and_no_shell_reads_them,
    a_failing_command_is_retried_then_buried_with_its_reason_and_can_be_redriven,
    a_command_that_cannot_start_costs_no_attempt,
    a_command_need_not_read_a_large_body,
    a_signal_lets_the_running_command_finish_and_takes_no_more,
    a_command_that_outlasts_its_grace_is_killed_and_its_message_returns,
    a_signal_ends_an_idle_consumer_cleanly,
);

fn the_command_gets_the_body_and_its_facts_and_no_shell_reads_them(db: &Db) {
    db.ok("queue create q");
    let id = db.ok("enqueue q '$(touch pwned)' --correlation '`c`' --property n=1").remove(0);
    let script =
        r#"'cat; echo; echo "$AQ_MESSAGE_ID $AQ_ATTEMPTS $AQ_CORRELATION $AQ_PROPERTIES $0"'"#;
    let printed = db.ok(&format!("consume q --wait 0 -- sh -c {script} '$HOME'"));
    assert_eq!(printed, ["$(touch pwned)".to_owned(), format!(r#"{id} 0 `c` {{"n":1}} $HOME"#)]);
    assert!(!db.path("pwned").exists());
    db.finds_nothing("consume q --wait 0 -- true");
}

fn a_failing_command_is_retried_then_buried_with_its_reason_and_can_be_redriven(db: &Db) {
    db.ok("queue create q --max-retries 1 --retry-delay 0s");
    db.ok("enqueue q job");
    let mut watching = db.spawn("failures q --count 2 --json");
    assert!(watching.next_error_line().contains("watching"));
    let failing = "consume q --wait 0 -- sh -c 'seq 9999 >&2; echo no stock >&2; exit 7'";
    assert_eq!(db.column(failing, "acknowledged"), json!([false, false]));

    assert!(lines(watching.finish())[1].contains(r#""dead_reason":"max_retries_exceeded""#));
    assert_eq!(db.counts("q"), [0, 0, 0, 0, 1]);
    let reason = db.column("browse q --dead", "last_error")[0].as_str().unwrap().to_owned();
    assert!(reason.contains("exit status: 7") && reason.ends_with("9999\nno stock"), "{reason}");
    assert_eq!(db.ok("redrive q --where 'priority = 1'"), ["0"]);
    assert_eq!(db.ok("redrive q"), ["1"]);
    assert_eq!(db.ok("consume q --count 1 -- cat"), ["job"]);
}

fn a_command_that_cannot_start_costs_no_attempt(db: &Db) {
    db.ok("queue create q");
    db.ok("enqueue q job");
    db.fails("consume q -- ./absent", 1, r#"cannot start "./absent""#);
    assert_eq!(db.column("dequeue q", "attempts"), json!([0]));
}

fn a_command_need_not_read_a_large_body(db: &Db) {
    db.ok("queue create q");
    lines(db.feed("enqueue q -", "x".repeat(1 << 20)));
    assert_eq!(db.column("consume q --count 1 -- true", "acknowledged"), json!([true]));
    assert_eq!(db.counts("q"), [0; 5]);
}

fn a_signal_lets_the_running_command_finish_and_takes_no_more(db: &Db) {
    db.ok("queue create q");
    for signal in ["INT", "TERM"] {
        lines(db.feed("enqueue q --lines -", "first\nsecond"));
        let script = format!("'kill -{signal} $PPID; sleep 0.5; cat'");
        assert_eq!(db.ok(&format!("consume q --grace 1m -- sh -c {script}")), ["first"]);
        assert_eq!(db.column("dequeue q --all", "attempts"), json!([0]));
    }
}

fn a_command_that_outlasts_its_grace_is_killed_and_its_message_returns(db: &Db) {
    db.ok("queue create q");
    db.ok("enqueue q job");
    let mut consumer = db.spawn("consume q --grace 10ms -- sh -c 'echo started; exec sleep 600'");
    assert_eq!(consumer.next_line(), "started");
    consumer.signal(Signal::TERM);
    lines(consumer.finish());
    assert_eq!(db.column("dequeue q", "attempts"), json!([1]));
}

fn a_signal_ends_an_idle_consumer_cleanly(db: &Db) {
    db.ok("queue create q");
    db.ok("enqueue q job");
    let mut consumer = db.spawn("--json consume q -- true");
    assert!(consumer.next_line().contains(r#""acknowledged":true"#));
    consumer.signal(Signal::INT);
    assert!(lines(consumer.finish()).is_empty());
}
