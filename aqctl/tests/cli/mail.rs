//! E-mail's logins and digests.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::endpoints::{Arrival, Server, behind_starttls};
use crate::harness::{Db, Running, lines};

on_both_databases!(
    a_burst_makes_one_digest_which_outlasts_its_runner,
    a_digest_that_is_refused_is_split
);

fn serve(db: &Db, server: &Server, options: &str) -> Running {
    let smtp = format!("--smtp smtp://{} --mail-from aq@example.com", server.address);
    db.spawn(&format!("--lease-time 2s serve {smtp} {options}"))
}

fn enqueue(db: &Db, count: usize) -> Vec<String> {
    lines(db.feed("enqueue jobs --lines - --type text", "a\n".repeat(count)))
}

fn take(mail: Arrival) -> String {
    let subject = mail.headers["subject"].clone();
    mail.answer_smtp("250 taken");
    subject
}

fn until_sent(db: &Db, counts: serde_json::Value) {
    let began = Instant::now();
    while db.column("notification list", "sent") != counts {
        assert!(began.elapsed() < Duration::from_secs(60), "the status does not show {counts}");
    }
}

fn a_burst_makes_one_digest_which_outlasts_its_runner(db: &Db) {
    let server = Server::smtp(Server::free_address());
    db.ok("queue create jobs --max-retries 0");
    for event in ["dead_letter", "ready"] {
        db.ok(&format!("notification register {event} jobs --on {event} --email ops@example.com"));
    }
    let runner = serve(db, &server, "--mail-every 30m");
    enqueue(db, 1);
    assert_eq!(take(server.next()), "[AQ] A message is ready in jobs");
    db.run("consume jobs --count 1 -- false");
    assert_eq!(take(server.next()), "[AQ] A message is dead in jobs");
    until_sent(db, json!([1, 1]));

    let ids = enqueue(db, 50);
    db.run("consume jobs --count 20 -- false");
    drop(runner);
    let _successor = serve(db, &server, "");
    let mut mails = [server.next(), server.next()];
    mails.sort_by_key(|mail| mail.headers["subject"].clone());
    let told = mails.iter().flat_map(Arrival::json_lines).map(|one| one["id"].clone());
    assert_eq!(Vec::from_iter(told), ids);
    let subjects = ["[AQ] 20 messages are dead in jobs", "[AQ] 30 messages are ready in jobs"];
    assert_eq!(mails.map(take), subjects);
    until_sent(db, json!([21, 31]));
}

fn a_digest_that_is_refused_is_split(db: &Db) {
    let server = Server::smtp(Server::free_address());
    db.ok("queue create jobs --max-retries 0");
    for event in ["failure", "ready"] {
        db.ok(&format!("notification register {event} jobs --on {event} --email ops@example.com"));
    }
    let ids = enqueue(db, 8);
    db.run("consume jobs --count 4 -- false");
    let (_runner, mut told) = (serve(db, &server, "--mail-every 10ms"), BTreeSet::new());
    for tries in 0.. {
        assert!(tries < 40, "one notification holds up the others");
        let mail = server.next();
        if mail.body.contains(&ids[0]) || mail.body.contains(&ids[4]) {
            mail.answer_smtp("554 it looks like spam");
            continue;
        }
        for one in mail.json_lines() {
            assert!(told.insert(one["id"].to_string()), "{one} is told twice");
        }
        take(mail);
        if told.len() == 6 {
            break;
        }
    }
}

#[test]
fn a_full_digest_waits_for_nothing_and_stays_short() {
    let (db, server) = (Db::sqlite(), Server::smtp(Server::free_address()));
    db.ok("queue create jobs");
    db.ok("notification register ops jobs --email ops@example.com");
    let ids = enqueue(&db, 1002);
    let _runner = serve(&db, &server, "--mail-every 30m");
    let mail = server.next();
    assert!(mail.body.len() < 150_000 && ids[..1000].iter().all(|id| mail.body.contains(id)));
    assert_eq!(take(mail), "[AQ] 1000 messages are ready in jobs");
    assert_eq!(take(server.next()), "[AQ] 2 messages are ready in jobs");
}

#[test]
fn a_registration_that_ends_keeps_its_terms() {
    let (db, server) = (Db::sqlite(), Server::smtp(Server::free_address()));
    db.ok("queue create jobs");
    db.ok("notification register once jobs --email ops@example.com --once");
    enqueue(&db, 3);
    let _runner = serve(&db, &server, "--mail-every 30m");
    assert_eq!(take(server.next()), "[AQ] A message is ready in jobs");

    // What waits for a digest goes before the expiry.
    db.ok("notification register brief jobs --email ops@example.com --expires-in 15s");
    for _ in 0..2 {
        enqueue(&db, 1);
        assert_eq!(take(server.next()), "[AQ] A message is ready in jobs");
    }
    assert_eq!(take(server.next()), "[AQ] A registration has expired in jobs");
}

#[test]
fn a_login_waits_for_starttls_and_a_trusted_certificate() {
    let (db, server) = (Db::sqlite(), Server::smtp(Server::free_address()));
    let ((port, certificate), (_, stranger)) = (behind_starttls(&server), behind_starttls(&server));
    db.ok("queue create jobs");
    db.ok("notification register ops jobs --email ops@example.com");
    let serve_at = |port: u16, trusted: &str| {
        db.write("trusted.pem", trusted);
        let smtp = format!("--smtp smtp://aq:s3cret@127.0.0.1:{port}?tls=required");
        let mut command =
            db.command(&format!("--lease-time 1s serve {smtp} --mail-from aq@example.com"));
        command.env("SSL_CERT_FILE", "trusted.pem").env_remove("SSL_CERT_DIR");
        Running::of(command)
    };
    enqueue(&db, 1);
    serve_at(server.address.port(), &certificate).until_it_says("STARTTLS is not supported");
    serve_at(port, &stranger).until_it_says("invalid peer certificate");
    let _runner = serve_at(port, &certificate);
    assert!(server.next().opening.starts_with("AUTH PLAIN AGFxAHMzY3JldA=="));

    let smtp = format!("--mail-from aq@example.com --smtp smtp://aq:s3cret@{}", server.address);
    db.fails(&format!("serve {smtp}?starttls=required"), 1, "write tls=required");
    db.fails(&format!("serve {smtp} --mail-every 31m"), 1, "at most 30 minutes");
}
