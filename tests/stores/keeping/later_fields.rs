//! A field that a later release has added to a record survives this one's rewriting it.

use std::time::Duration;

use aq::monitoring::SnapshotSettings;
use aq::notify::{Endpoint, Registration};
use aq::{
    Direction, Link, Message, QueueSpec, Recurring, Result, Schedule, Scope, Source, Subscriber,
    TableSpec,
};
use aq_testkit::Fixture;

use super::databases::sql;
use super::format_1::contents::Ear;
use super::formats::{CURRENT, fill, open};
use super::until;
use crate::fixtures::Sqlite;

/// Table, column, which rows, and where in them.
const PLACES: [(&str, &str, &str, &str); 10] = [
    ("aq_queue_table", "settings", "TRUE", "$"),
    ("aq_queue", "settings", "TRUE", "$"),
    ("aq_subscriber", "settings", "TRUE", "$"),
    ("aq_subscriber", "settings", "name = 'to_archive'", "$.forward"),
    (
        "aq_definition",
        "source",
        "name IN ('paris', '*@paris', 'intake', 'arrivals', 'snapshots', 'v2_pulse')",
        "$",
    ),
    ("aq_definition", "source", "name = '*@paris'", "$.timing"),
    ("aq_definition", "source", "name = 'arrivals'", "$.terms"),
    ("aq_definition", "source", "name = 'arrivals'", "$.endpoint"),
    ("aq_definition", "source", "name = 'user accounts'", "$.shop"),
    ("aq_checkpoint", "state", "name NOT LIKE 'receipt/%'", "$"),
];

#[tokio::test]
async fn they_survive_an_alter_an_ensure_and_a_runner_s_turn() -> Result<()> {
    let database = Sqlite::create().await;
    let url = &database.url();
    fill(url, CURRENT).await?;
    for (table, column, rows, path) in PLACES {
        let set = format!("{column} = json_set({column}, '{path}.later', json('[1]'))");
        sql(url, &format!("UPDATE {table} SET {set} WHERE {rows}")).await;
    }

    let (aq, minute) = (open(url).await, Duration::from_secs(60));
    let admin = aq.admin();
    admin.ensure_table(TableSpec::new("plain").comment("changed")).await?;
    admin.alter_queue(QueueSpec::new("kinds").max_retries(9)).await?;
    admin.alter_subscriber("orders", Subscriber::new("to_archive").rule("TRUE")).await?;
    admin.ensure_subscriber("orders", Subscriber::new("europe").without_rule()).await?;
    admin.ensure_link(Link::new("paris", "postgres://other@paris.invalid/shop")).await?;
    admin.schedule_propagation(Scope::link("paris"), Schedule::new().latency(minute)).await?;
    let source = Source::new("intake", "topic://news@legacy", "letters").selector("a = 1");
    admin.ensure_source(source.rejects("rejects")).await?;
    admin.register("arrivals", Registration::new("archive"), Endpoint::new("test", "eye")).await?;
    admin.set_password("shop", "battery staple").await?;
    admin.set_snapshot_settings(SnapshotSettings::new(minute, minute)?).await?;
    let pulse = Recurring::new("v2_pulse", "v2_ticks", "* * * * * *", Message::json(&0)?);
    admin.ensure_recurring(pulse).await?;
    admin.start_queue("v2_ticks", Direction::Enqueue).await?;
    until(async || Ok(admin.stats("v2_ticks").await?.total.ready > 0)).await;
    let is_told = async || Ok(admin.registrations().await?[1].sent >= 2);
    aq.runner().notifier(Ear::new().0).run_until(until(is_told)).await?;
    aq.close().await;

    for (table, column, rows, path) in PLACES {
        let later = format!("coalesce({column} -> '{path}.later', {column})");
        let found = sql(url, &format!("SELECT DISTINCT {later} FROM {table} WHERE {rows}")).await;
        assert_eq!(found, ["[1]"], "{path} in {table}");
    }
    Ok(())
}
