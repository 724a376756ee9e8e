//! The way into a server whose database has no users.

use rustix::process::Signal;
use serde_json::json;

use crate::client::{Client, PASSWORD, TOKEN, add_user, eventually, serve};
use crate::harness::{Db, assert_ends, lines};

on_both_databases!(the_token_ends_with_the_first_user_and_no_removal_opens_the_server);

const QUEUES: &str = "GET /api/queues";

#[test]
fn each_server_prints_a_token_of_its_own_and_lets_nobody_else_in() {
    let db = Db::sqlite();
    let start = || {
        let mut server = db.spawn("serve --http 0");
        let api = Client::listening(&server.next_line());
        let token = server.next_line().strip_prefix("token: ").unwrap().to_owned();
        let link = format!("console: http://{}/console/#token={token}", api.address);
        assert_eq!(server.next_line(), link);
        (server, api, token)
    };
    let ((_first, api, token), (_second, _, other_token)) = (start(), start());
    // A stock proxy adds no header, so its requests look like these.
    api.call(QUEUES).fails(401, "unauthenticated", "the server's token");
    api.call("GET /metrics").fails(401, "unauthenticated", "a login is needed");
    for wrong in ["", &token[..31], &other_token] {
        api.logged_in("", wrong).call(QUEUES).fails(401, "unauthenticated", "is wrong");
    }
    api.logged_in("", &token).json("POST /api/queues", json!({"name": "q"})).ok();
    assert_eq!(api.logged_in("any name", &token).call(QUEUES).ok()[0]["name"], "q");
}

fn the_token_ends_with_the_first_user_and_no_removal_opens_the_server(db: &Db) {
    let (_server, api) = serve(db, "");
    api.json("POST /api/users", json!({"name": "boss", "password": PASSWORD, "admin": true})).ok();
    api.user("boss").call(QUEUES).ok();
    api.call(QUEUES).fails(401, "unauthenticated", "is wrong");

    api.user("boss").call("DELETE /api/users/boss").ok();
    eventually(|| (api.user("boss").call(QUEUES).status == 401).then_some(()));
    for refused in [api.without_login(), api.logged_in("other", TOKEN)] {
        refused.call(QUEUES).fails(401, "unauthenticated", "the last user is gone");
    }
    add_user(db, "heir --admin", &[]);
    api.user("heir").call(QUEUES).ok();
}

#[test]
fn a_token_from_the_environment_is_checked_and_never_printed() {
    let db = Db::sqlite();
    for short in ["", "123456789012345"] {
        let output = db.command("serve --http 0").env("AQ_TOKEN", short).output().unwrap();
        assert_ends(&output, 1, "AQ_TOKEN: the token has");
    }
    let (mut server, api) = serve(&db, "");
    api.call(QUEUES).ok();
    server.signal(Signal::TERM);
    let output = server.finish();
    assert!(!String::from_utf8_lossy(&output.stderr).contains(TOKEN));
    assert_eq!(lines(output), [""; 0]);

    add_user(&db, "ann", &[]);
    let (mut server, api) = serve(&db, "");
    assert!(
        server.next_error_line().contains("AQ_TOKEN is not used, since the database has users")
    );
    api.call(QUEUES).fails(401, "unauthenticated", "is wrong");
}
