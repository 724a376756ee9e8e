//! Commands that run for long sit out a passing fault at their start, but not a wrong URL.

use rustix::process::Signal;

use crate::harness::{Db, Running, assert_ends, execute, lines};

/// A role that owns a database, and whose connections the server refuses for now.
struct Rationed {
    db: Option<Db>,
    server: String,
    role: String,
    url: String,
}

impl Rationed {
    /// The database has the queue `q`, with one message.
    fn new() -> Self {
        let (db, server) = (Db::postgres(), std::env::var("AQ_TEST_POSTGRES_URL").unwrap());
        let mut url = url::Url::parse(&db.url).unwrap();
        let role = url.path()[1..].to_owned();
        let creating = format!("CREATE ROLE {role} LOGIN PASSWORD 'hunter2'");
        execute(&server, format!("{creating}; ALTER DATABASE {role} OWNER TO {role}")).unwrap();
        url.set_username(&role).and(url.set_password(Some("hunter2"))).unwrap();
        db.ok(&format!("--url {url} queue create q"));
        db.ok(&format!("--url {url} enqueue q job"));
        let rationed = Self { db: Some(db), server, role, url: url.into() };
        rationed.limit_connections(0);
        rationed
    }

    fn limit_connections(&self, limit: i32) {
        let sql = format!("ALTER ROLE {} CONNECTION LIMIT {limit}", self.role);
        execute(&self.server, sql).unwrap();
    }

    fn spawn(&self, line: &str) -> Running {
        self.db.as_ref().unwrap().spawn(&format!("--url {} {line}", self.url))
    }
}

impl Drop for Rationed {
    fn drop(&mut self) {
        drop(self.db.take());
        execute(&self.server, format!("DROP ROLE {}", self.role)).ok();
    }
}

/// Waits for so many reports that any time of grace is over.
fn until_it_has_kept_trying(command: &mut Running, cause: &str) {
    for _ in 0..6 {
        let line = command.next_error_line();
        assert!(line.contains(cause) && line.contains("try again"), "{line}");
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn commands_that_wait_sit_out_a_shortage_of_connections() {
    let db = Rationed::new();
    let mut commands =
        ["consume q --count 1 -- cat", "serve --http 0", "failures q"].map(|line| db.spawn(line));
    commands
        .iter_mut()
        .for_each(|command| until_it_has_kept_trying(command, "too many connections"));
    db.limit_connections(-1);

    let [consume, mut serve, mut failures] = commands;
    assert_eq!(lines(consume.finish()), ["job"]);
    assert!(serve.next_line().starts_with("http listening"));
    while !failures.next_error_line().contains("watching") {}
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn one_of_several_hosts_that_is_full_or_read_only_is_sat_out_too() {
    let (mut full, mut read_only) = (Rationed::new(), Rationed::new());
    let alter = |db: &Rationed, how| execute(&db.server, format!("ALTER ROLE {} {how}", db.role));
    alter(&read_only, "SET default_transaction_read_only = on").unwrap();
    read_only.limit_connections(-1);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut commands = [&mut full, &mut read_only].map(|db| {
        db.url = db.url.replace('@', &format!("@{closed},"));
        db.spawn("consume q --count 1 -- cat")
    });
    until_it_has_kept_trying(&mut commands[0], "too many connections");
    until_it_has_kept_trying(&mut commands[1], "read-only");
    full.limit_connections(-1);
    alter(&read_only, "RESET ALL").unwrap();
    assert_eq!(commands.map(|command| lines(command.finish())), [["job"], ["job"]]);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_shortage_of_connections_is_sat_out_for_no_longer_than_the_command_waits() {
    let db = Rationed::new();
    for line in ["consume q --wait 1s -- cat", "dequeue q --wait 1s", "listen q --wait 1s"] {
        let output = db.spawn(line).finish();
        assert_ends(&output, 1, "will try again");
        assert_ends(&output, 1, "error: cannot connect");
    }
    let once = db.spawn("queue list").finish();
    assert_ends(&once, 1, "too many connections");
    assert_eq!(String::from_utf8_lossy(&once.stderr).lines().count(), 1);

    let mut endless = db.spawn("consume q -- cat");
    endless.next_error_line();
    endless.signal(Signal::TERM);
    assert_ends(&endless.finish(), 1, "interrupted");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_wrong_url_role_or_queue_still_ends_a_command_that_waits() {
    let db = Db::postgres();
    db.fails("consume missing -- cat", 1, r#"queue "missing" does not exist"#);
    db.fails(&format!("--url {} serve", db.url.replace("/aqctl_", "/missing_")), 1, "missing_");
    let mut stranger = url::Url::parse(&db.url).unwrap();
    stranger.set_username("stranger").unwrap();
    db.fails(&format!("--url {stranger} consume q -- cat"), 1, "stranger");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    db.fails(&format!("--url postgres://app@{closed}/shop serve"), 1, "error: cannot connect");
}
