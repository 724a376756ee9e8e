use serde_json::json;

use crate::harness::{Db, assert_ends, lines};

on_both_databases!(users_are_added_granted_and_removed);

fn users_are_added_granted_and_removed(db: &Db) {
    db.ok("queue create orders");
    lines(db.feed("user add shop", "first\n"));
    lines(db.command("user add ops --admin").env("AQ_USER_PASSWORD", "second").output().unwrap());
    assert_ends(&db.feed("user passwd shop", "\n"), 1, "a password must have");
    db.ok("user grant enqueue shop --queue orders");
    db.fails("user grant enqueue till --any-queue", 1, "user \"till\" does not exist");

    let ops = json!([{ "grantee": "ops", "queue": null, "privilege": "manage" }]);
    let shop = json!([{ "grantee": "shop", "queue": "orders", "privilege": "enqueue" }]);
    assert_eq!(db.column("user list", "grants"), json!([ops, shop]));
    db.ok("user revoke enqueue shop --queue orders");
    db.ok("user remove ops");
    assert_eq!(db.json("user list"), [json!({ "name": "shop", "grants": [] })]);
}
