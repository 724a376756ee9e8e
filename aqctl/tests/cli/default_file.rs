//! Commands that are given no URL.

use std::process::Output;

use serde_json::json;

use crate::harness::{Db, assert_ends, lines};

const DECLARED: &str = "[queues.q]\n";

fn without_url(db: &Db, line: &str) -> Output {
    db.command(line).env_remove("AQ_URL").env("AQ_USER_PASSWORD", "secret").output().unwrap()
}

#[test]
fn a_forgotten_url_is_an_error_and_makes_no_file() {
    let db = Db::sqlite();
    db.write("q.toml", DECLARED);
    db.write("calls.toml", "[[step]]\ntype = 'stored_function'\nname = 'f'\n");
    for line in [
        "user add ann --admin",
        "user list",
        "serve --http 0",
        "queue list",
        "table create t",
        "enqueue q 1",
        "link add paris sqlite:paris.db",
        "transform create t --remove card",
        "transform test --pipeline calls.toml {}",
        "apply q.toml --dry-run",
        "export out --live",
        "bench",
    ] {
        assert_ends(&without_url(&db, line), 1, "give --url or set AQ_URL");
    }
    assert!(!without_url(&db, "doctor").status.success());
    assert_eq!(lines(without_url(&db, "rule test true {}")), ["true"]);
    assert_eq!(std::fs::read_dir(db.path("")).unwrap().count(), 2);
}

#[test]
fn creating_a_queue_starts_the_default_file_for_every_other_command() {
    let source = Db::sqlite();
    source.ok("queue create q");
    source.ok("export out --stop");
    for line in ["queue create q", "apply q.toml", "import out"] {
        let db = Db::sqlite();
        db.write("q.toml", DECLARED);
        std::fs::copy(source.path("out"), db.path("out")).unwrap();
        lines(without_url(&db, line));
        lines(without_url(&db, "user add ann"));
        assert_eq!(db.column("queue list --url sqlite:aq.db", "name"), json!(["q"]), "{line}");
        assert_eq!(db.column("user list --url sqlite:aq.db", "name"), json!(["ann"]), "{line}");
    }
}
