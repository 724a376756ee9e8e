use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use aq::jms::{ConnectionFactory, Topic};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Db, assert_ends, lines};

on_both_databases!(
    a_killed_import_is_finished_by_the_next,
    it_refuses_what_could_lose_messages,
    a_live_copy_has_no_secret_and_a_move_has_all,
    a_durable_jms_subscription_goes_on_after_a_move
);

fn fill(db: &Db) {
    db.write("aq.toml", include_str!("samples/shop.toml"));
    db.ok("apply aq.toml");
    lines(db.feed("user add shop", "secret\n"));
    db.ok("user grant enqueue shop --queue orders");
    db.ok(r#"enqueue orders '{"region": "EU", "price": 8}' --property n=1.5 --dedup-key once"#);
    db.ok(r#"enqueue orders '{"region": "EU", "price": 2}' --priority 5 --delay 1d"#);
    lines(db.feed("enqueue emails --type bytes", [0, 255, 10]));
    db.ok("enqueue emails '<a>é</a>' --expiration 1d --correlation c");
    db.ok("enqueue emails dies");
    db.ok("dequeue emails --correlation c");
    db.ok("queue alter emails --max-retries 0");
    db.ok("consume emails --count 2 -- false");
}

/// All that the commands show, except for who sent and took the messages.
fn everything(db: &Db) -> Vec<Value> {
    let mut all = Vec::new();
    for queue in ["orders", "emails"] {
        all.extend(db.json(&format!("browse {queue} --state ready,waiting,processed")));
        all.extend(db.json(&format!("browse {queue} --dead")));
    }
    for message in all.iter_mut().filter_map(Value::as_object_mut) {
        message.retain(|key, _| !key.ends_with("_by"));
    }
    let lists = ["table", "subscriber", "transform", "link", "notification", "user"];
    all.extend(lists.iter().flat_map(|what| db.json(&format!("{what} list"))));
    all.extend(db.json("propagation schedules"));
    all
}

fn move_all(from: &Db, to: &Db) {
    assert_eq!(from.ok("export all.aq --stop"), ["exported 5 messages in 2 queues"]);
    let file = from.path("all.aq");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(to.ok(&format!("import {}", file.display())), ["imported 5 messages in 2 queues"]);
}

fn travels_unchanged(first: &Db, second: &Db, third: &Db) {
    fill(first);
    let before = everything(first);
    move_all(first, second);
    assert_eq!(everything(second), before);
    move_all(second, third);
    assert_eq!(everything(third), before);
    second.fails("enqueue emails late", 1, "stopped");

    assert_eq!(third.column("enqueue orders {} --dedup-key once", "duplicate"), json!([true]));
    assert_eq!(third.column("dequeue orders --consumer europe --all", "body")[0]["price"], 4);
    assert_eq!(third.ok("redrive emails"), ["2"]);
    assert_eq!(third.column("dequeue emails --all", "body"), json!(["AP8K", "dies"]));
}

#[test]
fn everything_goes_from_sqlite_to_sqlite() {
    travels_unchanged(&Db::sqlite(), &Db::sqlite(), &Db::sqlite());
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn everything_goes_from_sqlite_to_postgres_and_back() {
    travels_unchanged(&Db::sqlite(), &Db::postgres(), &Db::sqlite());
}

fn a_killed_import_is_finished_by_the_next(db: &Db) {
    let (old, sent) = (Db::sqlite(), Vec::from_iter((0..2500).map(|n| n.to_string())));
    old.ok("queue create jobs");
    lines(old.feed("enqueue jobs --lines - --type text", sent.join("\n")));
    let file = old.ok("export - --stop").join("\n");
    db.ok("queue list");

    for (signal, stored) in [(Signal::KILL, 1000), (Signal::TERM, 2000)] {
        let mut import = db.spawn_with_input("import -", Stdio::piped());
        let part = Vec::from_iter(file.lines().take(stored + 100)).join("\n");
        let mut input = import.child().stdin.take().unwrap();
        input.write_all(part.as_bytes()).unwrap();
        while db.json("queue list").is_empty() || db.counts("jobs")[0] < stored as u64 {}
        import.signal(signal);
        assert!(!import.finish().status.success());
    }
    db.fails("dequeue jobs", 1, "stopped");
    db.write("all.aq", &file);
    assert_eq!(db.ok("import all.aq"), ["imported 500 messages in 1 queue"]);
    assert_eq!(db.ok("dequeue jobs --all"), sent);
    assert_eq!(
        db.column("import all.aq", "notes"),
        json!([["this export has been imported already"]])
    );
}

fn a_live_copy_has_no_secret_and_a_move_has_all(db: &Db) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let open = |db: &Db| runtime.block_on(aq::connect(&db.absolute_url())).unwrap();
    db.ok("queue create jobs");
    lines(db.feed("user add shop", "first\n"));
    db.ok("user grant enqueue shop --queue jobs");
    db.ok("link add a postgres://hub:hush1@a.invalid:1,b.invalid:2/shop?sslmode=verify-full");
    db.ok("link add b postgres://a.invalid:1/x?password=hush2&aq_listen_url=postgres://h:hush3@a.invalid:1");
    db.ok("link add c amqps://hub@c.invalid:1?ca=ca.pem --password-env BROKER_PASSWORD");
    db.ok("link add e postgres://a.invalid:1/x?sslkey=-----BEGIN%20PRIVATE%20KEY-----%0Ahush7");
    runtime.block_on(async {
        let aq = aq::connect(&db.absolute_url()).await.unwrap();
        let link = aq::Link::new("d", "amqp://hub@d.invalid:1").password(aq::Secret::text("hush4"));
        aq.admin().add_link(link).await.unwrap();
        let hook = aq::server::webhook("https://hook.invalid/hush5", aq::Secret::text("hush6"));
        aq.admin().register("hook", "jobs", hook.unwrap()).await.unwrap();
        aq.close().await;
    });

    let [live, moved] =
        ["--live", "--stop"].map(|how| db.ok(&format!("export - {how}")).join("\n"));
    for secret in ["hush1", "hush2", "hush3", "hush4", "hush5", "hush6", "hush7", "$argon2"] {
        assert!(!live.contains(secret) && moved.contains(secret), "{secret}");
    }
    for kept in ["b.invalid:2/shop?sslmode=verify-full", "?ca=ca.pem", "BROKER_PASSWORD"] {
        assert!(live.contains(kept), "{kept}");
    }

    let copy = Db::sqlite();
    copy.write("live.aq", live);
    assert!(copy.column("import live.aq", "notes").to_string().contains("passwords are left out"));
    for list in ["link list", "user list"] {
        assert_eq!(copy.json(list), db.json(list));
    }
    let logs_in = |db: &Db, password: &str| {
        let aq = open(db);
        runtime.block_on(async {
            let is_in = aq::Authenticator::new(&aq).log_in("shop", password).await.is_ok();
            aq.close().await;
            is_in
        })
    };
    assert!(logs_in(db, "first") && !logs_in(&copy, "first") && !logs_in(&copy, ""));
    lines(copy.feed("user passwd shop", "second\n"));
    assert!(logs_in(&copy, "second"));
}

fn it_refuses_what_could_lose_messages(db: &Db) {
    db.ok("queue create jobs");
    db.ok("enqueue jobs a");
    db.fails("export all.aq", 1, "use --stop");
    assert!(!db.path("all.aq").exists());
    let notes = db.column("export all.aq --live", "notes").to_string();
    assert!(notes.contains("left running"), "{notes}");
    db.fails("export all.aq --stop", 1, "exists already");
    db.fails("import all.aq", 1, "has the queue \"jobs\" already");
    db.ok("enqueue jobs b");

    let (new, file) = (Db::sqlite(), std::fs::read_to_string(db.path("all.aq")).unwrap());
    for (content, cause) in [
        (&file[..file.rfind("{\"end").unwrap()], "cut short"),
        (&file.replace("\"text\":\"a\"", "\"text\":\"b\""), "have been changed"),
        (&file.replace("\"version\":2", "\"version\":3"), "format 3"),
        ("id,body\n1,a\n", "not an export"),
    ] {
        new.write("bad.aq", content);
        new.fails("import bad.aq", 1, cause);
    }
    assert_eq!(new.column("queue list", "name"), json!([]));
    new.write("windows.aq", format!("\u{feff}{}\r\n", file.replace('\n', "\r\n")));
    new.ok("import windows.aq");
    assert_eq!(new.ok("dequeue jobs --all"), ["a"]);

    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    assert_ends(&db.command("export - --live").stdout(full).output().unwrap(), 1, "cannot write");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_role_that_sees_only_a_part_cannot_export() {
    let (db, role) = (Db::postgres(), format!("r{}", uuid::Uuid::new_v4().simple()));
    crate::harness::execute(&db.url, format!("CREATE ROLE {role}")).unwrap();
    db.ok("queue create jobs --stopped");
    db.ok(&format!("grant dequeue {role} --any-queue"));
    let mut url = url::Url::parse(&db.url).unwrap();
    url.query_pairs_mut().append_pair("options[role]", &role);
    db.fails(&format!("--url '{url}' export part.aq"), 1, "lacks the AQ privilege manage");
    assert!(db.column("export all.aq", "notes").to_string().contains("grant them again"));
}

fn a_durable_jms_subscription_goes_on_after_a_move(db: &Db) {
    let (old, news) = (Db::sqlite(), Topic::new("news"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let subscribe = async |db: &Db| {
        let factory = ConnectionFactory::new(aq::connect(&db.absolute_url()).await.unwrap());
        let context = factory.with_client_id("Till 7").create_context().await.unwrap();
        let consumer = context.create_durable_consumer(&news, "Grave").selector("level > 5");
        (consumer.await.unwrap(), context)
    };
    runtime.block_on(async { subscribe(&old).await.1.close().await.unwrap() });
    old.ok("enqueue news flood --property level=9");
    db.ok("queue create takes_the_first_numbers");
    db.write("all.aq", old.ok("export - --stop").join("\n"));
    db.ok("import all.aq");

    runtime.block_on(async {
        let (mut consumer, context) = subscribe(db).await;
        let received = consumer.receive_no_wait().await.unwrap().unwrap();
        assert_eq!(received.text().unwrap(), "flood");
        context.close().await.unwrap();
    });
}
