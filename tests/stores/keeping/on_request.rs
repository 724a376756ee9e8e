//! Upgrades a million messages: the first release's sample, which has every state, many times over.

use std::time::Instant;

use aq_testkit::Fixture;

use super::databases::{is_sqlite, sql};
use super::samples::{postgres_of, releases, sqlite_of};

const MESSAGES: u64 = 1_000_000;
/// Above every message number of the sample.
const STRIDE: u64 = 10_000;

async fn count(url: &str, rows: &str) -> u64 {
    sql(url, &format!("SELECT count(*) || '' FROM {rows} counted")).await[0].parse().unwrap()
}

async fn columns(url: &str, table: &str) -> Vec<String> {
    let listing = match is_sqlite(url) {
        true => format!("SELECT name FROM pragma_table_info('{table}')"),
        false => format!(
            "SELECT attname::text FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0"
        ),
    };
    sql(url, &listing).await
}

/// Each prefix is that of a table of messages and one of their copies.
async fn check(url: &str, prefixes: &[&str], upgrade: impl Future<Output = ()>) {
    let (mut in_sample, mut tables) = (0, Vec::new());
    for prefix in prefixes {
        in_sample += count(url, &format!("{prefix}message")).await;
    }
    let times = MESSAGES.div_ceil(in_sample);
    for table in prefixes.iter().flat_map(|it| [format!("{it}message"), format!("{it}copy")]) {
        let names = columns(url, &table).await;
        let shift = |name: &String| match name.as_str() {
            "seq" | "arrival" => format!("{name} + n * CAST({STRIDE} AS bigint)"),
            _ => name.clone(),
        };
        let (shifted, names) = (Vec::from_iter(names.iter().map(shift)).join(","), names.join(","));
        let before = format!("before_{}", table.replace('.', "_"));
        let no_triggers =
            if is_sqlite(url) { "" } else { "SET session_replication_role = replica;" };
        let multiply = format!(
            "{no_triggers} WITH RECURSIVE times (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM times WHERE n + 1 < {times})
             INSERT INTO {table} ({names}) SELECT {shifted} FROM times, {table};
             CREATE TABLE {before} AS SELECT * FROM {table}"
        );
        sql(url, &multiply).await;
        tables.push((table, before, names));
    }

    let started = Instant::now();
    upgrade.await;
    println!("{} messages were upgraded in {:.1?}", in_sample * times, started.elapsed());

    for (table, before, names) in tables {
        assert_eq!(count(url, &table).await, count(url, &before).await, "{table}");
        let changed = format!("(SELECT {names} FROM {before} EXCEPT SELECT {names} FROM {table})");
        assert_eq!(count(url, &changed).await, 0, "{table}");
    }
}

/// A client would go on to end leases and delays, so only the store is opened.
async fn upgrade(store: impl aq::store::Store) {
    store.install().await.unwrap();
    let format = store.format().await.unwrap().unwrap();
    assert_eq!(format.found, format.known);
    store.close().await;
}

#[tokio::test]
#[ignore = "takes minutes: run AQ_SLOW_TESTS=1 scripts/test keeping::on_request"]
async fn a_million_messages_upgrade_whole_on_sqlite() {
    let database = sqlite_of(&releases()[0]).await;
    check(&database.url(), &["aq_"], async { upgrade(database.open().await).await }).await;
}

#[tokio::test]
#[ignore = "takes minutes: run AQ_SLOW_TESTS=1 scripts/test keeping::on_request"]
async fn a_million_messages_upgrade_whole_on_postgres() {
    let database = postgres_of(&releases()[0]).await;
    let upgrading = async { upgrade(database.open().await).await };
    check(database.url.as_str(), &["aq.t1_", "aq.t2_", "aq.t3_"], upgrading).await;
    database.destroy().await;
}
