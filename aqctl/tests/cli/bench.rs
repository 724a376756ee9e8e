use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Db, assert_ends};

on_both_databases!(it_reports_each_test_and_leaves_no_queue, a_signal_ends_it_and_leaves_no_queue);

fn it_reports_each_test_and_leaves_no_queue(db: &Db) {
    let rows = db.json("bench --messages 150 --size 8 --senders 7 --consumers 3");
    let counts: Vec<_> = rows.iter().map(|row| row["messages"].as_u64().unwrap()).collect();
    assert_eq!(counts, [150, 150, 15, 15, 200, 200, 15]);
    assert_eq!(rows[0]["test"], "send from 7 tasks");
    assert!(rows[0]["per_second"].as_u64() > Some(0) && rows[6]["p99_us"].as_u64() > Some(0));
    assert_eq!(db.column("queue list", "name"), json!([]));
    db.fails("bench --messages 0", 2, "--messages");
}

fn a_signal_ends_it_and_leaves_no_queue(db: &Db) {
    let mut running = db.spawn("bench --messages 100000000");
    while db.json("queue list").is_empty() {}
    running.signal(Signal::INT);
    assert_ends(&running.finish(), 1, "interrupted");
    assert_eq!(db.column("queue list", "name"), json!([]));
}
