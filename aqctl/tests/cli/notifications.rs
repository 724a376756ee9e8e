//! Webhooks and e-mail, sent by `aqctl serve`.

use serde_json::json;

use crate::endpoints::{Server, behind_tls};
use crate::harness::{Db, Running, lines};

on_both_databases!(
    a_webhook_is_signed_and_tried_until_it_succeeds,
    a_repeat_has_the_same_id_and_news_has_another,
    a_pushed_message_is_consumed_only_by_a_2xx,
    a_message_that_a_webhook_always_refuses_blocks_no_other,
    retry_after_pauses_a_registration_and_shows_in_its_status,
    an_e_mail_reports_a_failure_and_is_tried_until_it_is_taken,
    bad_endpoints_are_refused,
);

const HOSTILE: &str = "x\r\nBcc: spy@example.com\r\n\r\n.\r\nRCPT TO:<spy@example.com>";

/// The plain key `s3cret`, as a receiver writes it.
const OLD_KEY: &str = "whsec_czNjcmV0";
const NEW_KEY: &str = "whsec_dHdlbnR5LWZvdXIgYnl0ZXMgb2Yga2V5";

fn a_webhook_is_signed_and_tried_until_it_succeeds(db: &Db) {
    let address = Server::free_address();
    db.ok("queue create jobs");
    db.write("key", "s3cret\n");
    let url = format!("http://{address}/hook?t0ken");
    db.ok(&format!("notification register desk jobs --webhook {url} --key-file key --context c1 --time-limit 2s"));
    let id =
        db.ok(&format!("enqueue jobs private --correlation '{HOSTILE}' --property n=1")).remove(0);
    let mut serve = db.spawn("--lease-time 1s serve");
    serve.until_it_says("the webhook cannot be reached");

    let server = Server::http(address);
    let first = server.next();
    assert_eq!(first.opening, "POST /hook?t0ken HTTP/1.1");
    let told = first.json();
    let told =
        ["event", "id", "context", "correlation", "properties", "body"].map(|field| &told[field]);
    assert_eq!(json!(told), json!(["ready", id, "c1", HOSTILE, {"n": 1}, null]));
    assert!(!first.headers.contains_key("bcc"));
    assert!(first.is_signed_with(OLD_KEY) && !first.is_signed_with(NEW_KEY));
    let webhook_id = first.headers["webhook-id"].clone();

    first.answer_http(&format!("307 Moved\r\nlocation: http://{address}/elsewhere"));
    serve.until_it_says("answered 307");
    let unanswered = server.next();
    assert_eq!(unanswered.opening, "POST /hook?t0ken HTTP/1.1");
    serve.until_it_says("did not answer in 2s");
    server.next().answer_http("500 Oops");
    serve.until_it_says("answered 500");

    // The runner is killed while a request is open.
    let _cut_off = server.next();
    drop(serve);
    let _successor = db.spawn("--lease-time 1s serve");
    let again = server.next();
    assert_eq!(again.json()["id"], id);
    assert_eq!(again.headers["webhook-id"], webhook_id);
    again.answer_http("204 Done");
    let second = db.ok("enqueue jobs second").remove(0);
    assert_eq!(server.next().json()["id"], second);
    assert_eq!(db.column("browse jobs", "attempts"), json!([0, 0]));
    assert_eq!(db.column("notification list", "address"), json!([format!("http://{address}")]));
}

fn a_repeat_has_the_same_id_and_news_has_another(db: &Db) {
    db.ok("queue create jobs --retry-delay 0 --max-retries 1");
    db.write("key", NEW_KEY);
    let [ready, failed] = ["ready", "failure"].map(|event| {
        let server = Server::http(Server::free_address());
        let webhook = format!("--webhook http://{} --key-file key", server.address);
        db.ok(&format!("notification register {event} jobs --on {event} {webhook}"));
        server
    });
    let (_serve, mut seen) = (db.spawn("serve"), std::collections::HashSet::new());
    let mut expect_news = |server: &Server| {
        let ids = ["500 Oops", "200 OK"].map(|answer| {
            let request = server.next();
            let id = request.headers["webhook-id"].clone();
            request.answer_http(answer);
            id
        });
        assert_eq!(ids[0], ids[1]);
        assert!(seen.insert(ids[0].clone()), "it would be taken for a repeat");
    };
    db.ok("enqueue jobs a");
    // After the redrive, each notification says what an earlier one did.
    for _life in 0..2 {
        for _attempt in 0..2 {
            expect_news(&ready);
            db.run("consume jobs --count 1 -- false");
            expect_news(&failed);
        }
        db.ok("redrive jobs");
    }
}

#[test]
fn an_announcement_keeps_its_id_while_other_messages_come_and_go() {
    let (db, server) = (Db::sqlite(), Server::http(Server::free_address()));
    db.write("key", NEW_KEY);
    db.ok("queue create jobs");
    db.ok("enqueue jobs old");
    db.ok(&format!(
        "notification register desk jobs --webhook http://{} --key-file key",
        server.address
    ));
    db.ok("dequeue jobs");
    db.ok("enqueue jobs new");
    let _serve = db.spawn("serve");
    let first = server.next();
    let id = first.headers["webhook-id"].clone();
    first.answer_http("500 Oops");
    assert_eq!(server.next().headers["webhook-id"], id);
}

#[test]
fn keys_are_rotated_while_the_runner_is_up() {
    let db = Db::sqlite();
    db.ok("queue create jobs");
    let (server, mut serve) = (push_jobs(&db), db.spawn("serve"));
    for (keys, accepted) in [
        ("s3cret".to_owned(), [true, false]),
        (format!("{NEW_KEY}\ns3cret\n"), [true, true]),
        (format!("{NEW_KEY} {OLD_KEY}"), [true, true]),
        (NEW_KEY.to_owned(), [false, true]),
    ] {
        db.write("key", keys);
        db.ok("enqueue jobs é");
        let mut request = server.next();
        assert_eq!([OLD_KEY, NEW_KEY].map(|key| request.is_signed_with(key)), accepted);
        request.body.push(' ');
        assert!(!request.is_signed_with(OLD_KEY) && !request.is_signed_with(NEW_KEY));
        request.answer_http("200 OK");
    }
    db.write("key", "whsec_s3cret!");
    db.ok("enqueue jobs waits");
    serve.until_it_says("whsec_ must be followed by Base64");
    db.write("key", NEW_KEY);
    assert_eq!(server.next().json()["attempts"], 0);
}

fn a_pushed_message_is_consumed_only_by_a_2xx(db: &Db) {
    db.ok("queue create jobs --retry-delay 0");
    db.ok(r#"enqueue jobs '{"price": 1.10}'"#);
    let (server, _serve) = (push_jobs(db), db.spawn("serve"));
    let mut ids = std::collections::HashSet::new();
    for answer in ["503 Away", "500 Oops", "422 No", "200 OK"] {
        let request = server.next();
        ids.insert(request.headers["webhook-id"].clone());
        assert_eq!(request.json()["attempts"], 0);
        assert!(request.body.contains("1.10}"), "{}", request.body);
        request.answer_http(answer);
    }
    db.ok("enqueue jobs hi --type bytes");
    let second = server.next();
    assert!(ids.len() == 1 && !ids.contains(&second.headers["webhook-id"]), "{ids:?}");
    assert_eq!(
        json!([second.json()["body_type"], second.json()["body"]]),
        json!(["bytes", "aGk="])
    );
    assert_eq!(db.counts("jobs"), [0, 0, 1, 0, 0]);
}

/// Registers `desk`, which pushes the queue `jobs` to a new server.
fn push_jobs(db: &Db) -> Server {
    let server = Server::http(Server::free_address());
    db.write("key", "s3cret");
    let webhook = format!("--webhook http://{} --key-file key", server.address);
    db.ok(&format!("notification register desk jobs --on push {webhook}"));
    server
}

/// Each message's text is the status that it is answered with.
fn a_message_that_a_webhook_always_refuses_blocks_no_other(db: &Db) {
    db.ok("queue create jobs --payload text --max-retries 0");
    lines(db.feed("enqueue jobs --lines -", "502\n403\n429\n".to_owned() + &"200\n".repeat(8)));
    let (server, _serve) = (push_jobs(db), db.spawn("serve"));
    let (mut accepted, mut refusals) = (0, 0);
    while accepted < 8 {
        let request = server.next();
        let status = request.json()["body"].as_str().unwrap().to_owned();
        *if status == "200" { &mut accepted } else { &mut refusals } += 1;
        assert!(refusals < 40 && (accepted > 0 || refusals < 8), "the queue is blocked");
        request.answer_http(&format!("{status} Said"));
    }
    assert_eq!(db.column("browse jobs --dead", "body"), json!(["502", "403"]));
    assert_eq!(server.next().json()["body"], "429");
}

fn retry_after_pauses_a_registration_and_shows_in_its_status(db: &Db) {
    db.ok("queue create jobs");
    db.ok("enqueue jobs a");
    let dated = "date: Sun, 06 Nov 1994 08:49:37 GMT\r\nretry-after: Sun, 06 Nov 1994 10:49:37 GMT";
    let mut serve = db.spawn("serve");
    for (headers, hours) in [("retry-after: 3600", 1), (dated, 2), ("retry-after: 9999999999", 24)]
    {
        // Registering again ends the pause before.
        let server = push_jobs(db);
        server.next().answer_http(&format!("503 Away\r\n{headers}"));
        serve.until_it_says("answered 503");
        let status = || Some(db.json("notification list").remove(0));
        let paused = (0..100).find_map(|_| status().filter(|it| it["paused_until"].is_string()));
        let paused = paused.expect("the status shows the pause");
        let time = |key: &str| humantime::parse_rfc3339(paused[key].as_str().unwrap()).unwrap();
        let pause = time("paused_until").duration_since(time("last_error_at")).unwrap();
        assert_eq!(pause.as_secs(), hours * 3600);
    }
    assert_eq!(db.column("notification list", "failures"), json!([3]));
}

fn an_e_mail_reports_a_failure_and_is_tried_until_it_is_taken(db: &Db) {
    let address = Server::free_address();
    db.ok("queue create jobs --retry-delay 1h");
    db.ok(&format!("notification register ops jobs --on failure --email ops@example.com --time-limit 2s --context '{HOSTILE}'"));
    let fail_one = || {
        let id = db.ok("enqueue jobs a").remove(0);
        db.run("consume jobs --count 1 -- false");
        id
    };
    let id = fail_one();
    let command = format!(
        "--lease-time 1s serve --smtp smtp://{address} --mail-from aq@example.com --mail-every 0"
    );
    let mut serve = db.spawn(&command);
    serve.until_it_says("the e-mail was not sent");

    let server = Server::smtp(address);
    let first = server.next();
    let message_id = first.headers["message-id"].clone();
    first.answer_smtp("451 try later");
    serve.until_it_says("try later");
    let _unanswered = server.next();
    serve.until_it_says("did not answer in 2s");
    drop((serve, server));

    let (server, _successor) = (Server::smtp(address), db.spawn(&command));
    let mail = server.next();
    assert_eq!(mail.opening, "MAIL FROM:<aq@example.com>RCPT TO:<ops@example.com>");
    assert_eq!(mail.headers["subject"], "[AQ] An attempt failed in jobs");
    assert!(!mail.headers.contains_key("bcc") && mail.body.contains(&id), "{}", mail.body);
    assert!(mail.body.contains(r"x\r\nBcc: spy@example.com"), "{}", mail.body);
    assert_eq!(mail.headers["auto-submitted"], "auto-generated");
    assert_eq!(mail.headers["message-id"], message_id);
    assert!(message_id.starts_with('<') && message_id.ends_with("@example.com>"), "{message_id}");
    mail.answer_smtp("250 taken");
    let (second, mail) = (fail_one(), server.next());
    assert!(mail.body.contains(&second) && mail.headers["message-id"] != message_id);
}

#[test]
fn tls_is_spoken_only_to_servers_that_are_trusted() {
    let db = Db::sqlite();
    let (web, mail) = (Server::http(Server::free_address()), Server::smtp(Server::free_address()));
    let ((web_port, web_cert), (mail_port, mail_cert)) = (behind_tls(&web), behind_tls(&mail));
    db.write("key", "s3cret");
    db.ok("queue create jobs");
    db.ok(&format!(
        "notification register desk jobs --webhook https://127.0.0.1:{web_port}/ --key-file key"
    ));
    db.ok("notification register ops jobs --email ops@example.com");
    let id = db.ok("enqueue jobs a").remove(0);
    let serve_trusting = |certificate: &str| {
        db.write("trusted.pem", certificate);
        let smtp =
            format!("--smtp smtps://aq:s3cret@127.0.0.1:{mail_port} --mail-from aq@example.com");
        let mut command = db.command(&format!("--lease-time 1s serve {smtp}"));
        command.env("SSL_CERT_FILE", "trusted.pem").env_remove("SSL_CERT_DIR");
        Running::of(command)
    };

    let mut serve = serve_trusting(&web_cert);
    assert_eq!(web.next().json()["id"], id);
    serve.until_it_says("invalid peer certificate");
    drop(serve);
    let _serve = serve_trusting(&mail_cert);
    let sent = mail.next();
    assert!(sent.opening.starts_with("AUTH PLAIN AGFxAHMzY3JldA==") && sent.body.contains(&id));
}

fn bad_endpoints_are_refused(db: &Db) {
    db.ok("queue create jobs");
    let refused = |options: &str, code, cause| {
        db.fails(&format!("notification register r jobs {options}"), code, cause)
    };
    refused("--webhook http://127.0.0.1/", 2, "--key-env");
    refused("--webhook ftp://127.0.0.1/ --key-env K", 1, "http:// or https://");
    refused("--email a@example.com --key-env K", 2, "cannot be used with");
    refused("--email 'a@example.com\r\nBcc: b@example.com'", 1, "is not an e-mail address");
    refused("--email a@example.com --on push", 1, "not take it by push");
    db.fails("serve --smtp http://127.0.0.1 --mail-from a@example.com", 1, "SMTP URL is not valid");
    db.fails("notification unregister r", 1, "does not exist");
}
