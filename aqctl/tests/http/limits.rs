//! These do not depend on the database.

use std::io::{Read, Write};

use crate::client::{Reply, add_user, eventually, serve};
use crate::harness::Db;

#[test]
fn a_body_has_a_limit_however_it_is_sent() {
    let db = Db::sqlite();
    db.ok("queue create q");
    let (_server, api) = serve(&db, "--http-max-body-bytes 8");
    let line = "POST /api/queues/q/messages";
    api.send(line, "12345678").ok();
    api.with("content-length", "9").call(line).fails(413, "limit_exceeded", "8 bytes");
    let chunked =
        api.with("transfer-encoding", "chunked").send(line, "5\r\n12345\r\n4\r\n6789\r\n");
    chunked.fails(413, "limit_exceeded", "8 bytes");
    assert_eq!(db.counts("q")[0], 1);
}

#[test]
fn requests_have_a_rate_limit() {
    let db = Db::sqlite();
    let (_server, api) = serve(&db, "--http-max-rate 1");
    let refused = eventually(|| {
        let burst = Vec::from_iter((0..20).map(|_| api.start("GET /api/session", "")));
        burst.into_iter().map(Reply::read).find(|reply| reply.status != 200)
    });
    assert_eq!(refused.fails(429, "too_many_requests", "slow down")["retryable"], true);
    assert_eq!(refused.header("retry-after"), Some("1"));
    eventually(|| (api.call("GET /api/session").status == 200).then_some(()));
}

#[test]
fn guessing_one_password_is_stopped_and_locks_nobody_else_out() {
    let db = Db::sqlite();
    add_user(&db, "ann", &[]);
    add_user(&db, "bo", &[]);
    let (_server, api) = serve(&db, "");
    let mut passwords = (0..).map(|number| format!("wrong{number}"));
    let mut guess = || api.logged_in("ann", &passwords.next().unwrap()).call("GET /api/session");
    (0..10).for_each(|_| drop(guess().fails(401, "unauthenticated", "is wrong")));
    // Even the right one is refused, or the guessing could go on.
    eventually(|| {
        (guess().status == 429 && api.user("Ann").call("GET /api/session").status == 429)
            .then_some(())
    });
    api.user("bo").call("GET /api/session").ok();
}

#[test]
fn a_client_that_stalls_loses_its_connection_to_the_next() {
    let db = Db::sqlite();
    db.ok("queue create q");
    db.write("large", vec![b'a'; 24 << 20]);
    db.ok("enqueue q --file large --type bytes");
    let (_server, api) = serve(&db, "--http-idle-timeout 2s --http-max-connections 1");
    let mut in_its_head = api.connect();
    in_its_head.write_all(b"GET /healthz HT").unwrap();
    let in_its_body = api.with("content-length", "9").start("POST /api/queues/q/messages", "1234");
    let _reading_nothing = api.start("GET /api/queues/q/messages", "");
    assert_eq!(api.call("GET /healthz").text, "ok\n");
    in_its_head.read_to_end(&mut Vec::new()).unwrap();
    Reply::read(in_its_body).fails(408, "timeout", "slowly");
    assert_eq!(db.counts("q")[0], 1);
}

#[test]
fn one_stale_password_locks_nobody_out() {
    let db = Db::sqlite();
    add_user(&db, "ann", &[]);
    let (_server, api) = serve(&db, "");
    for _ in 0..40 {
        let stale = api.logged_in("ann", "stale").call("GET /api/session");
        stale.fails(401, "unauthenticated", "is wrong");
    }
    api.user("ann").call("GET /api/session").ok();
}

#[test]
fn an_idle_connection_gives_way_when_the_server_is_full() {
    let db = Db::sqlite();
    let (_server, api) = serve(&db, "--http-idle-timeout 1h --http-max-connections 2");
    let _kept_alive = [(); 2].map(|()| {
        let mut socket = api.connect();
        socket.write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
        socket.read_exact(&mut [0]).unwrap();
        socket
    });
    assert_eq!(api.call("GET /healthz").text, "ok\n");
}
