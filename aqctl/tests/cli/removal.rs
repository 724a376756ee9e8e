//! No removal deletes messages unless it is told to.

use crate::harness::Db;

on_both_databases!(
    a_subscriber_with_messages_is_removed_only_on_request,
    a_queue_with_messages_is_dropped_only_on_request,
    an_exception_queue_or_a_table_with_messages_is_dropped_only_on_request,
);

const FLAGS: [&str; 2] = ["--drop-messages", "--force"];

fn a_subscriber_with_messages_is_removed_only_on_request(db: &Db) {
    db.ok("queue create q --multi-consumer");
    for flag in FLAGS {
        db.ok("subscriber add q Europe");
        db.ok("enqueue q a");
        db.ok("enqueue q b --delay 1h");
        db.fails("subscriber remove q europe", 1, "2 pending messages; add --drop-messages");
        assert_eq!(db.counts("q"), [1, 1, 0, 0, 0]);
        db.ok(&format!("subscriber remove q europe {flag}"));
        assert_eq!(db.counts("q"), [0; 5]);
    }
}

fn a_queue_with_messages_is_dropped_only_on_request(db: &Db) {
    for flag in FLAGS {
        db.ok("queue create q --max-retries 0");
        db.ok("enqueue q a");
        db.ok("enqueue q b");
        db.ok("consume q --count 1 -- false");
        db.ok("queue stop q");
        db.fails("queue drop q", 1, "1 pending message and 1 dead letter; add --drop-messages");
        assert_eq!(db.counts("q"), [1, 0, 0, 0, 1]);
        db.ok(&format!("queue drop q {flag}"));
    }
}

fn an_exception_queue_or_a_table_with_messages_is_dropped_only_on_request(db: &Db) {
    db.ok("table create shop");
    db.ok("queue create q --table shop --max-retries 0");
    db.ok("queue create failed --table shop --exception --retention 1h");
    db.ok("enqueue q a --exception-queue failed");
    db.ok("consume q --count 1 -- false");
    db.ok("queue stop failed");
    db.fails("queue drop failed", 1, "1 dead letter; add --drop-messages");
    db.fails("table drop shop", 1, "still has the queue");
    db.ok("table drop shop --drop-messages");
    assert!(db.ok("table list").is_empty());
}
