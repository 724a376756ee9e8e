//! Messages that a consumer has taken and does not settle.

use std::time::Duration;

use aq_model::Result;
use aq_model::time::{saturating_micros, to_duration};
use aq_store::{
    Finding, FindingKind, HeldBy, HoldRecord, QueueRecord, Severity, Stats, counted, roughly,
};

use crate::admin::Admin;

pub(super) async fn examine(
    admin: &Admin,
    queue: &QueueRecord,
    stats: &Stats,
    patience: Duration,
) -> Result<Option<Finding>> {
    // What a transaction holds counts as ready.
    if stats.in_flight + stats.ready == 0 {
        return Ok(None);
    }
    let at_least = saturating_micros(patience);
    let longest = admin.engine.store.statistics().longest_hold(queue, at_least).await?;
    Ok(longest.map(|hold| describe(queue, &hold)))
}

fn describe(queue: &QueueRecord, hold: &HoldRecord) -> Finding {
    const HANGS: &str = "Look for a handler that hangs, and give its worker a timeout. Ending the process frees the message.";
    let (id, time) = (hold.id, roughly(to_duration(hold.held_for)));
    let (how, advice) = match &hold.by {
        HeldBy::Client(Some(by)) => (
            format!(
                "has been leased for {time} by {}, process {} on {}",
                by.program, by.pid, by.host
            ),
            HANGS.to_owned(),
        ),
        HeldBy::Client(None) => {
            (format!("has been leased for {time} by a client that gives no name"), HANGS.to_owned())
        }
        HeldBy::Receipt => (
            format!("has been leased for {time} over HTTP"),
            "Look for a consumer that asks for a long lease, or keeps extending one.".to_owned(),
        ),
        HeldBy::Transaction(Some(session)) => (
            format!(
                "is held by the transaction of session {session}, which has been open for {time}"
            ),
            format!(
                "Have it commit or roll back, or end it: `SELECT pg_terminate_backend({session})`."
            ),
        ),
        HeldBy::Transaction(None) => (
            format!("has been held for {time} by an open transaction"),
            "Have it commit or roll back.".to_owned(),
        ),
    };
    let others = match hold.others {
        0 => String::new(),
        count => format!(" Also held long: {}.", counted(count, "other message")),
    };
    Finding::new(
        FindingKind::HeldLong,
        Severity::Warning,
        format!("Message {id} {how}.{others}"),
        advice,
    )
    .at(&queue.name, queue.consumer_name(&hold.consumer).as_deref())
}
