//! `--node` and `table move`.

use serde_json::Value;
use sqlx::{Connection, PgConnection};

use crate::harness::Db;

on_both_databases!(a_database_that_is_no_cluster_refuses_a_node_and_shows_none);

fn a_database_that_is_no_cluster_refuses_a_node_and_shows_none(db: &Db) {
    db.ok("queue create jobs");
    db.write("queue.toml", "[queues.new]\nnode = 'any'");
    db.write("table.toml", "[tables.new]\nnode = 'any'");
    for line in [
        "queue create new --node any",
        "table create new --node worker:5432",
        "table move jobs --node any",
        "apply queue.toml",
        "apply table.toml",
    ] {
        db.fails(line, 1, "no Citus cluster");
    }
    for line in ["queue list", "queue show jobs", "table list", "--json queue list"] {
        assert!(!db.ok(line).concat().to_lowercase().contains("node"), "{line}");
    }
}

/// The coordinator and the two workers.
fn addresses(db: &Db) -> [String; 3] {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let all: Vec<String> = runtime.block_on(async {
        let query = "SELECT nodename || ':' || nodeport FROM pg_dist_node ORDER BY groupid";
        let mut connection = PgConnection::connect(&db.url).await.unwrap();
        sqlx::query_scalar(query).fetch_all(&mut connection).await.unwrap()
    });
    all.try_into().unwrap()
}

fn unique_name() -> String {
    format!("q{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

#[track_caller]
fn node_of(db: &Db, queue: &str) -> Value {
    db.column(&format!("queue show {queue}"), "node")[0].clone()
}

#[test]
#[ignore = "needs a cluster: run scripts/with-citus"]
fn on_citus_a_queue_is_placed_listed_and_moved_with_its_messages() {
    let (db, queue) = (Db::citus(), unique_name());
    let [_, first, second] = addresses(&db);
    db.fails(&format!("queue create {queue} --node nowhere:1"), 1, "nowhere:1");
    db.ok(&format!("queue create {queue} --node {first}"));
    for list in ["queue list", "table list"] {
        let lines = db.ok(list);
        assert!(lines[0].contains("NODE"), "{lines:?}");
        assert!(lines.iter().any(|it| it.starts_with(&queue) && it.contains(&first)), "{lines:?}");
    }
    let id = db.ok(&format!("enqueue {queue} teapot")).remove(0);
    let beside = format!("queue create {queue}b --table {queue} --node {second}");
    db.fails(&beside, 1, "aqctl table move");

    db.ok(&format!("table move {queue} --node {second}"));
    db.ok(&format!("queue create {queue} --ensure --node {first}"));
    assert_eq!(node_of(&db, &queue), *second);
    assert_eq!(db.column(&format!("find {id}"), "queue")[0], *queue);
    // The doctor has counted the queue on its new node, and finds that nobody consumes.
    let findings = String::from_utf8(db.run("--json doctor --patience 0s").stdout).unwrap();
    let is_unconsumed = |line: &str| line.contains("no_consumer") && line.contains(&queue);
    assert!(findings.lines().any(is_unconsumed) && !findings.contains("node_down"), "{findings}");
    assert_eq!(db.ok(&format!("dequeue {queue}")), ["teapot"]);
    db.ok(&format!("queue drop {queue} --drop-messages"));
}

#[test]
#[ignore = "needs a cluster: run scripts/with-citus"]
fn on_citus_apply_places_new_tables_and_moves_none() {
    let (db, [plain, any, placed]) = (Db::citus(), [(); 3].map(|()| unique_name()));
    let nodes = addresses(&db);
    let [coordinator, first, second] = &nodes;
    db.write(
        "aq.toml",
        format!(
            "[queues.{plain}]\n[queues.{any}]\nnode = 'any'\n\
             [tables.{placed}]\nnode = '{first}'\n[queues.{placed}]\ntable = '{placed}'"
        ),
    );
    db.ok("apply aq.toml");
    assert_eq!([node_of(&db, &plain), node_of(&db, &placed)], [coordinator.as_str(), first]);
    assert!(nodes.iter().any(|node| node_of(&db, &any) == **node));

    db.ok(&format!("table move {placed} --node {second}"));
    db.ok("apply aq.toml");
    assert_eq!(node_of(&db, &placed), **second);
    for table in [plain, any, placed] {
        db.ok(&format!("table drop {table} --drop-messages"));
    }
}
