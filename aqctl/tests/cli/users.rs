use serde_json::json;

use crate::harness::{Db, assert_ends, lines};

on_both_databases!(
    users_are_added_granted_and_removed,
    grants_on_subscribers_and_transformations_move_with_an_export_and_go_with_what_they_are_on,
    a_grant_that_does_not_fit_is_refused,
);

fn shop(db: &Db) {
    db.ok("queue create orders --multi-consumer");
    db.ok("transform create No_card --remove card");
    db.ok("subscriber add orders Shipping");
    lines(db.feed("user add ann", "secret\n"));
}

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

fn grants_on_subscribers_and_transformations_move_with_an_export_and_go_with_what_they_are_on(
    db: &Db,
) {
    let old = Db::sqlite();
    shop(&old);
    for grant in
        ["dequeue ann --queue orders --subscriber shipping", "execute ann --transform no_card"]
    {
        for verb in ["grant", "grant", "revoke"] {
            old.ok(&format!("user {verb} {grant}"));
        }
        assert!(!old.ok("user list")[1].contains(&grant[..7]));
        old.ok(&format!("user grant {grant}"));
    }
    assert!(old.ok("user list")[1].ends_with("execute No_card, dequeue orders:Shipping"));
    old.ok("export moved --stop");
    db.ok("queue create takes_the_first_numbers");
    db.ok(&format!("import {}", old.path("moved").display()));

    db.ok("subscriber alter orders shipping --rule 'priority = 1'");
    db.ok("transform alter no_card --remove card --remove pin");
    let granted = json!([
        {"grantee": "ann", "queue": null, "privilege": "execute", "transform": "No_card"},
        {"grantee": "ann", "queue": "orders", "privilege": "dequeue", "subscriber": "Shipping"},
    ]);
    assert_eq!(db.json("user list")[0]["grants"], granted);

    db.ok("subscriber remove orders shipping");
    db.ok("subscriber add orders Shipping");
    db.ok("transform drop no_card");
    db.ok("transform create No_card --remove nothing");
    // Another's grant gives the new subscriber an id, which is not the old one's.
    lines(db.feed("user add bo", "secret\n"));
    db.ok("user grant dequeue bo --queue orders --subscriber shipping");
    assert_eq!(db.json("user list")[0], json!({"name": "ann", "grants": []}));
}

fn a_grant_that_does_not_fit_is_refused(db: &Db) {
    shop(db);
    db.ok("queue create single");
    for (grant, code, cause) in [
        ("dequeue ann --queue orders --subscriber shiping", 1, "did you mean \"Shipping\""),
        ("dequeue ann --queue single --subscriber shipping", 1, "single-consumer"),
        ("enqueue ann --queue orders --subscriber shipping", 1, "on a subscriber is dequeue"),
        ("dequeue ann --any-queue --subscriber shipping", 2, "--subscriber"),
        ("dequeue ann --subscriber shipping", 2, "--queue"),
        ("execute ann --transform missing", 1, "\"missing\" does not exist"),
        ("execute ann --any-queue", 1, "for one transformation"),
        ("manage ann --transform no_card", 1, "on a transformation is execute"),
    ] {
        db.fails(&format!("user grant {grant}"), code, cause);
    }
    db.fails("grant execute public --transform no_card", 1, "not a database role");
    let cause = if db.url.starts_with("sqlite:") { "has no roles" } else { "forward them" };
    db.ok("subscriber add orders masked --transform no_card");
    db.fails("grant dequeue public --queue orders --subscriber masked", 1, cause);
    assert_eq!(db.column("user list", "grants"), json!([[]]));
}
