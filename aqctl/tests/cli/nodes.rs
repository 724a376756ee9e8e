//! `--node` and `table move`.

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
