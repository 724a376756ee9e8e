//! `aqctl serve --amqp`.

use fe2o3_amqp_types::sasl::SaslCode;
use rustix::process::Signal;

use crate::client::*;
use crate::harness::{Db, lines};

#[test]
fn it_says_where_it_listens_heeds_its_flags_and_stops_at_a_signal() {
    let db = Db::sqlite();
    lines(db.feed("user add ann", "correct horse\n"));
    let flags = "--allow-anonymous --amqp-auto-create --amqp-max-message-bytes 500";
    let mut serving = db.spawn(&format!("serve --amqp 0 --amqp-max-connections 1 {flags}"));
    let line = serving.next_line();
    let address = line.strip_prefix("amqp listening on ").unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{line}");

    let mut client = Client::open(address.parse().unwrap());
    assert_eq!(client.attach(&sender(0, "new")).max_message_size, Some(500));
    assert!(client.send(0, &text("hello")).is_accepted());
    let second = Client::connect(address.parse().unwrap()).greet(&open("second"));
    second.gets_closed("amqp:resource-limit-exceeded", "1 connections");
    db.fails(&format!("serve --amqp {address}"), 1, "cannot listen for AMQP");

    serving.signal(Signal::TERM);
    client.gets_closed("amqp:connection:forced", "stopping");
    assert!(lines(serving.finish()).is_empty());
    assert_eq!(db.ok("dequeue new"), ["hello"]);
}

#[test]
fn with_no_users_it_prints_the_password_unless_it_allows_anybody() {
    let db = Db::sqlite();
    let start = |flags: &str| {
        let mut serving = db.spawn(&format!("serve --amqp 0 {flags}"));
        let line = serving.next_line();
        (serving, line.strip_prefix("amqp listening on ").unwrap().parse().unwrap())
    };
    let (mut serving, address) = start("");
    let token = serving.next_line().strip_prefix("token: ").unwrap().to_owned();
    assert!(matches!(Client::log_in(address, "guest", "guest"), Err(SaslCode::Auth)));
    Client::log_in(address, "guest", &token).unwrap().close();

    let (_serving, address) = start("--allow-anonymous");
    Client::log_in(address, "guest", "guest").unwrap().close();
}

#[test]
fn wrong_flags_are_named() {
    let db = Db::sqlite();
    db.write("empty.pem", "");
    db.fails("serve --amqp 127.0.0.1", 1, "127.0.0.1: cannot listen for AMQP");
    db.fails("serve --allow-anonymous", 2, "--amqp");
    db.fails("serve --amqp 0 --tls-cert empty.pem", 2, "--tls-key");
    db.fails(
        "serve --amqp 0 --tls-cert empty.pem --tls-key empty.pem",
        1,
        "certificate from empty",
    );
    db.fails("serve --amqp 0 --amqp-idle-timeout 0s", 1, "more than 0");
}
