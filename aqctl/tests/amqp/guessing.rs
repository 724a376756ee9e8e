//! Wrong passwords at the two servers of one `aqctl serve`.

use std::net::SocketAddr;

use fe2o3_amqp_types::sasl::SaslCode;
use rustix::process::Signal;

use crate::client::{Client, open};
use crate::harness::{Db, Running};
use crate::http::{self, PASSWORD, add_user, eventually};

const SESSION: &str = "GET /api/session";

fn serve(db: &Db) -> (Running, SocketAddr, http::Client) {
    ["ann", "bo", "cy"].into_iter().for_each(|name| add_user(db, name, &[]));
    let mut serving = db.spawn("serve --amqp 0 --http 0");
    let amqp = serving.next_line().strip_prefix("amqp listening on ").unwrap().parse().unwrap();
    let api = http::Client::listening(&serving.next_line());
    (serving, amqp, api)
}

#[test]
fn guesses_at_either_server_use_up_the_limit_of_both() {
    let db = Db::sqlite();
    let (_serving, amqp, api) = serve(&db);
    let mut passwords = (0..).map(|number| format!("wrong{number}"));
    let mut wrong = || passwords.next().unwrap();
    for _ in 0..10 {
        assert!(matches!(Client::log_in(amqp, "ann", &wrong()), Err(SaslCode::Auth)));
    }
    // The limit lets another guess through every six seconds, and a right login uses none up.
    eventually(|| {
        let is_held = matches!(Client::log_in(amqp, "ann", &wrong()), Err(SaslCode::SysTemp));
        (is_held && api.user("ann").call(SESSION).status == 429).then_some(())
    });
    eventually(|| {
        let is_held = api.logged_in("bo", &wrong()).call(SESSION).status == 429;
        let right = Client::log_in(amqp, "bo", PASSWORD);
        (is_held && matches!(right, Err(SaslCode::SysTemp))).then_some(())
    });
    Client::log_in(amqp, "cy", PASSWORD).unwrap().close();
    api.user("cy").call(SESSION).ok();
}

#[test]
fn refusals_are_logged_with_the_address_but_no_password_and_no_flood() {
    let db = Db::sqlite();
    let (mut serving, amqp, api) = serve(&db);
    Client::log_in(amqp, "cy", PASSWORD).unwrap().close();
    for _ in 0..5 {
        assert!(Client::log_in(amqp, "ANN", "stale secret").is_err());
        assert_eq!(api.logged_in("bo", "stale secret").call(SESSION).status, 401);
        assert_eq!(api.logged_in("a secret as the name", "").call(SESSION).status, 401);
        let stranger = Client::connect(amqp).greet(&open("no SASL"));
        stranger.gets_closed("amqp:unauthorized-access", "a login is needed");
    }
    serving.signal(Signal::TERM);
    let log = String::from_utf8(serving.finish().stderr).unwrap();
    let refusals =
        log.lines().filter_map(|line| line.strip_prefix("aqctl: warning: refused a login: "));
    let wrong = "the user name or the password is wrong peer=127.0.0.1";
    let expected = [
        &format!("{wrong} user=\"ann\""),
        &format!("{wrong} user=\"bo\""),
        wrong,
        "a login is needed peer=127.0.0.1",
    ];
    assert_eq!(Vec::from_iter(refusals), expected, "{log}");
    assert!(!log.contains("secret"), "{log}");
}
