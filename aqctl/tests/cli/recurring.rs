//! Recurring messages: the commands, `apply`, and real processes that compete and die.

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::harness::{Db, until};

on_both_databases!(
    three_processes_send_each_second_once_through_kills,
    after_downtime_one_message_catches_up,
    it_is_added_listed_and_removed,
    a_bad_definition_stores_nothing,
    a_file_declares_changes_and_prunes_it,
);

/// The ticks of the queue's messages, consumed ones too, in seconds and in the order of sending.
fn ticks(db: &Db) -> Vec<u64> {
    let all = db.json("browse q --state ready --state in_flight --state processed --state waiting");
    let tick = |message: &serde_json::Value| {
        let time = humantime::parse_rfc3339(message["properties"]["aq_tick"].as_str().unwrap());
        time.unwrap().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs()
    };
    all.iter().map(tick).collect()
}

fn three_processes_send_each_second_once_through_kills(db: &Db) {
    db.ok("queue create q --retention 1h --max-retries 100 --retry-delay 0");
    let start = || db.spawn("--lease-time 5s consume q -- true");
    let mut workers = [start(), start(), start()];
    let live = || db.json("queue show q")[0]["live_consumers"].as_array().map_or(0, Vec::len);
    until("three workers are up", || live() == 3);
    db.ok("recurring add pulse q beat --cron '* * * * * *'");

    for round in 0..9_u32 {
        let sent = ticks(db).len();
        until("another tick is sent", || ticks(db).len() > sent);
        // The kills fall from the very start of a second on, while the workers race for its tick.
        let into_second = SystemTime::UNIX_EPOCH.elapsed().unwrap().subsec_nanos();
        let rest = Duration::from_secs(1) - Duration::from_nanos(into_second.into());
        std::thread::sleep(rest + Duration::from_millis(2) * round);
        let victim = &mut workers[round as usize % 3];
        victim.child().kill().unwrap();
        *victim = start();
    }
    let sent = ticks(db).len();
    until("the ticks go on", || ticks(db).len() > sent + 1);
    db.ok("recurring remove pulse");
    let all = ticks(db);
    assert!(all.len() >= 11);
    assert_eq!(all, Vec::from_iter((all[0]..).take(all.len())));
}

fn after_downtime_one_message_catches_up(db: &Db) {
    db.ok("queue create q --retention 1h");
    db.ok("recurring add pulse q beat --cron '* * * * * *'");
    // The doctor sends nothing, so no client is up until the first tick is four seconds overdue.
    until("the doctor reports it", || {
        let findings = db.run("--json doctor --patience 4s").stdout;
        String::from_utf8_lossy(&findings).contains("recurring_overdue")
    });
    let back_at = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert_eq!(db.ok("dequeue q --wait 60s"), ["beat"]);
    assert!(ticks(db)[0] >= back_at, "the first message is for the latest tick");
}

fn it_is_added_listed_and_removed(db: &Db) {
    db.ok("queue create reports --payload json");
    let add = "recurring add yearly reports '{\"sum\": 1.50}' --cron '0 9 1 JAN *'";
    db.ok(&format!("{add} --time-zone asia/tokyo --priority -2 --property team=sales"));
    db.fails(add, 1, "already exists");
    let listed = db.json("recurring list").remove(0);
    assert_eq!([&listed["time_zone"], &listed["catch_up"]], ["Asia/Tokyo", "one"]);
    assert!(listed["next_tick"].as_str().unwrap().ends_with("-01-01T00:00:00.000000Z"));
    assert_eq!(listed["message"]["body"], json!({"sum": 1.5}));
    assert_eq!(listed["message"]["properties"], json!({"team": "sales"}));
    assert!(db.ok("recurring list")[1].contains("0 9 1 JAN *"));

    db.ok(&format!("{add} --replace --catch-up none"));
    assert_eq!(db.column("recurring list", "catch_up"), json!(["none"]));
    db.ok("recurring remove yearly");
    db.fails("recurring remove yearly", 1, "does not exist");
    assert_eq!(db.ok("recurring list"), [""; 0]);
}

fn a_bad_definition_stores_nothing(db: &Db) {
    db.ok("queue create q --payload json");
    db.fails("recurring add r q 1 --cron '* * *'", 1, "it has 3 fields");
    db.fails("recurring add r q 1 --cron '0 0 31 4 *'", 1, "no time that will come");
    db.fails("recurring add r q 1 --cron @daily --time-zone CEST", 1, "\"CEST\" is unknown");
    db.fails("recurring add r q '{' --cron @daily", 1, "JSON");
    db.fails("recurring add r q 1 --cron @daily --catch-up some", 2, "one, all, none");
    db.fails("recurring add r qq 1 --cron @daily", 1, "does not exist");
    assert_eq!(db.ok("recurring list"), [""; 0]);
}

fn a_file_declares_changes_and_prunes_it(db: &Db) {
    let file = include_str!("samples/recurring.toml");
    db.write("shop.toml", file);
    assert!(db.ok("apply shop.toml").contains(&"+ recurring nightly".to_owned()));
    assert_eq!(db.ok("apply shop.toml --prune"), ["nothing to change"]);
    let messages = db.column("recurring list", "message");
    assert_eq!(messages[0]["body"], json!({"kind": "Umsätze", "since": "2027-01-01", "top": 10}));
    assert_eq!([&messages[1]["body"], &messages[1]["body_type"]], ["[1]", "text"]);

    db.write("shop.toml", file.replace("30 2 * * MON-FRI", "30 2 31 2 *"));
    db.fails("apply shop.toml", 1, "shop.toml:7: recurring nightly: the cron expression");
    db.write("shop.toml", file.replace("30 2 * *", "0 4 * *"));
    assert_eq!(db.ok("apply shop.toml")[2], "    + cron = \"0 4 * * MON-FRI\"");

    db.write("shop.toml", "[recurring.sweep]\nqueue = 'chores'\ncron = '@yearly'");
    db.ok("apply shop.toml --prune --drop-messages");
    assert_eq!(db.column("recurring list", "name"), json!(["sweep"]));
    db.fails("queue show reports", 1, "does not exist");
    db.ok("queue show chores");
}
