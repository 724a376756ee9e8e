//! Links, schedules and `serve`.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Db, assert_ends};

on_both_databases!(serve_forwards_by_schedule_and_stops_on_a_signal, no_password_is_ever_shown);

fn serve_forwards_by_schedule_and_stops_on_a_signal(db: &Db) {
    db.ok("queue create orders --multi-consumer");
    db.ok("--url sqlite:far.db queue create inbox");
    db.ok("link add far sqlite:far.db");
    db.ok("subscriber add orders out --rule 'priority = 0' --forward-to inbox@far");
    assert_eq!(db.column("subscriber list", "forward_to"), json!(["inbox@far"]));
    db.fails(
        "subscriber add orders lost --forward-to inbox@nowhere",
        1,
        "link \"nowhere\" does not exist",
    );
    db.fails("link remove far", 1, "is used by subscriber");
    db.fails("propagation disable", 2, "--queue");

    db.ok("propagation schedule --link far --start 2200-01-01T00:00:00Z --window 1h --every 1d --latency 2s");
    assert_eq!(db.column("propagation schedules", "every"), json!([86400.0]));
    db.ok("enqueue orders first");
    let status = db.json("propagation status").remove(0);
    assert_eq!((&status["state"], &status["pending"]), (&json!("closed"), &json!(1)));
    assert_eq!(status["next_window"], "2200-01-01T00:00:00.000000Z");

    let mut serve = db.spawn("serve");
    db.ok("propagation disable --queue orders");
    db.ok("propagation unschedule --link far");
    assert_eq!(db.column("propagation status", "state"), json!(["disabled"]));
    db.ok("propagation enable --queue orders");
    assert_eq!(db.ok("--url sqlite:far.db dequeue inbox --wait 60s"), ["first"]);
    serve.signal(Signal::TERM);
    assert_ends(&serve.finish(), 0, "");
    let status = db.json("propagation status").remove(0);
    assert_eq!((&status["state"], &status["forwarded"]), (&json!("unattended"), &json!(1)));
}

fn no_password_is_ever_shown(db: &Db) {
    // It closes every connection at once.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    db.ok("queue create orders --multi-consumer");
    db.ok(&format!("link add far postgres://app:s3cret@{address}/hub"));
    db.ok("subscriber add orders out --forward-to inbox@far");
    assert_eq!(db.column("link list", "address"), json!([format!("postgres://app@{address}/hub")]));

    let mut serve = db.spawn("--lease-time 1s serve");
    serve.until_it_says("link \"far\": cannot connect");
    let status = db.ok("propagation status").concat();
    assert!(status.contains("cannot connect") && !status.contains("s3cret"), "{status}");

    db.ok(&format!("link alter far postgres://app@{address}/hub --password-file key"));
    serve.until_it_says("cannot read the file \"key\"");
    db.write("key", "s3cret\n");
    serve.until_it_says("cannot connect");
}

#[test]
fn a_copy_says_that_it_is_held_and_forwards_once_it_is_adopted() {
    let db = Db::sqlite();
    db.ok("queue create orders --multi-consumer");
    db.ok("--url sqlite:far.db queue create inbox");
    db.ok("link add far sqlite:far.db");
    db.ok("subscriber add orders out --forward-to inbox@far");
    db.ok("enqueue orders first");
    assert_eq!(db.ok("adopt"), ["this database is the original already"]);
    std::fs::copy(db.path("test.db"), db.path("copy.db")).unwrap();

    let mut serve = db.spawn("--url sqlite:copy.db --lease-time 1s serve");
    let warning = serve.next_error_line();
    assert!(warning.contains("is a copy") && warning.contains("aqctl adopt"), "{warning}");
    db.finds_nothing("--url sqlite:far.db dequeue inbox --wait 1s");
    let doctor = db.run("--url sqlite:copy.db --json doctor");
    assert!(String::from_utf8(doctor.stdout).unwrap().contains("database_copy"));
    assert_eq!(doctor.status.code(), Some(1));

    assert_eq!(db.column("--url sqlite:copy.db adopt", "was_copy"), json!([true]));
    assert_eq!(db.ok("--url sqlite:far.db dequeue inbox --wait 60s"), ["first"]);
    db.fails("--url sqlite:slip.db adopt", 1, "not installed");
}
