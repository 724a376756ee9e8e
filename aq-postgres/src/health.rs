//! What the doctor says of the server.

use std::time::Duration;

use aq_model::Result;
use aq_model::time::{saturating_micros, to_duration};
use aq_store::{Finding, FindingKind, Severity, roughly};
use sqlx::postgres::PgRow;

use crate::calls::Function;
use crate::connections::Connections;
use crate::rows::{count, get, only};

/// With this many, reading past them shows in a queue's speed.
const MANY_DEAD_ROWS: u64 = 1_000_000;
const MUCH_LOG: i64 = 1 << 30;

pub(crate) async fn diagnose(
    connections: &Connections,
    old_after: Duration,
) -> Result<Vec<Finding>> {
    let run = async |function: Function| connections.run(None, function.reading()?).await;
    let blockers =
        run(Function::open("vacuum_blockers").arg("old_after", saturating_micros(old_after)))
            .await?;
    let mut findings = Vec::new();
    if !blockers.is_empty() {
        let dead_rows = count(only(&run(Function::open("dead_rows")).await?)?, 0)?;
        for row in &blockers {
            findings.push(blocker(row, dead_rows)?);
        }
    }
    for row in run(Function::open("risky_settings")).await? {
        findings.push(setting(get(&row, "setting")?, get(&row, "of_table")?));
    }
    Ok(findings)
}

fn blocker(row: &PgRow, dead_rows: u64) -> Result<Finding> {
    let (name, detail): (&str, &str) = (get(row, "name")?, get(row, "detail")?);
    let behind: Option<i32> = get(row, "behind")?;
    let age = match get::<Option<i64>>(row, "age")? {
        Some(age) => roughly(to_duration(age)),
        None => format!("{} transactions", behind.unwrap_or(0)),
    };
    let effect = format!(
        "so vacuum cannot remove what was consumed since. AQ's tables have about {dead_rows} dead rows."
    );
    let mut severity =
        if dead_rows >= MANY_DEAD_ROWS { Severity::Critical } else { Severity::Warning };
    let (kind, problem, advice) = match get(row, "kind")? {
        "session" => (
            FindingKind::OldTransaction,
            format!("Session {name} ({detail}) has had a transaction open for {age}, {effect}"),
            format!(
                "End it, if need be with `SELECT pg_terminate_backend({name})`, and set \
                 idle_in_transaction_session_timeout."
            ),
        ),
        "prepared" => (
            FindingKind::OldTransaction,
            format!("The transaction {name:?} ({detail}) has been prepared for {age}, {effect}"),
            "Have its coordinator end it, or use COMMIT PREPARED or ROLLBACK PREPARED.".to_owned(),
        ),
        "standby" => (
            FindingKind::ReplicationSlot,
            format!("The standby of session {name} ({detail}) is {age} behind, {effect}"),
            "End the long query on the standby, or turn hot_standby_feedback off.".to_owned(),
        ),
        _ => {
            let log = get::<Option<i64>>(row, "log_bytes")?.unwrap_or(0);
            let slot = format!("Replication slot {name} ({detail}) keeps {} MiB of WAL", log >> 20);
            if behind.is_none() {
                severity = if log < MUCH_LOG { Severity::Note } else { Severity::Warning };
            }
            (
                FindingKind::ReplicationSlot,
                match behind {
                    Some(_) => format!("{slot} and is {age} behind, {effect}"),
                    None => format!("{slot}, and will keep more until the disk is full."),
                },
                format!(
                    "Bring its reader back, or drop it with `SELECT pg_drop_replication_slot('{name}')`."
                ),
            )
        }
    };
    Ok(Finding::new(kind, severity, problem, advice))
}

fn setting(name: &str, table: Option<&str>) -> Finding {
    let (severity, effect) = match name {
        "fsync" => (Severity::Note, "a crash can lose committed messages"),
        "synchronous_commit" => (
            Severity::Note,
            "a crash can undo the application's own transactions, with their messages",
        ),
        _ => (Severity::Warning, "consumed rows pile up"),
    };
    let place = table.map(|table| format!(" for {table}")).unwrap_or_default();
    let problem = format!("The setting {name} is off{place}, so {effect}.");
    Finding::new(
        FindingKind::DatabaseSetting,
        severity,
        problem,
        "Turn it on, unless that is meant.",
    )
}
