//! Why a queue is stuck: why its messages died, and what the doctor finds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::http::error::Answer;
use crate::http::exchange::{Json, Query};
use crate::http::route::{Call, Routes, routes};
use crate::http::values::{Reason, Seconds, Time, with_options, within};

const MAX_GROUPS: u32 = 1000;

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/queues/{queue}/dead-letters" Dequeue dead_letter_groups "Count dead letters by cause, the largest group first";
        GET "/api/doctor" Manage doctor "Name what is wrong and what to do, the worst first";
    });
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Grouping {
    /// The most groups to give: 100 by default.
    #[schemars(range(min = 1, max = MAX_GROUPS))]
    count: Option<u32>,
}

/// Its first four fields choose just its messages in a browse, a redrive or a purge.
#[derive(Serialize, JsonSchema)]
struct DeadLetterGroup {
    original_queue: String,
    consumer: Option<String>,
    dead_reason: Reason,
    last_error: Option<String>,
    count: u64,
    first_enqueued_at: Time,
    last_enqueued_at: Time,
}

async fn dead_letter_groups(
    call: Call,
    Query(asked): Query<Grouping>,
) -> Answer<Json<Vec<DeadLetterGroup>>> {
    let count = within("count", asked.count.unwrap_or(100), 1..=MAX_GROUPS)?;
    let describe = |group: aq_core::monitoring::DeadLetterGroup| DeadLetterGroup {
        original_queue: group.original_queue,
        consumer: group.consumer,
        dead_reason: Reason(group.dead_reason),
        last_error: group.last_error,
        count: group.count,
        first_enqueued_at: Time(group.first_enqueued_at),
        last_enqueued_at: Time(group.last_enqueued_at),
    };
    let groups = call.admin().dead_letter_groups(call.name("queue"), count).await?;
    Ok(Json(groups.into_iter().map(describe).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Examination {
    /// How long a message may wait, or a transaction stay open: five minutes by default.
    patience: Option<Seconds>,
}

#[derive(Serialize, JsonSchema)]
struct Finding {
    /// `critical`, `warning` or `note`.
    severity: &'static str,
    /// Such as `no_consumer`.
    kind: &'static str,
    queue: Option<String>,
    consumer: Option<String>,
    problem: String,
    advice: String,
}

async fn doctor(call: Call, Query(asked): Query<Examination>) -> Answer<Json<Vec<Finding>>> {
    let describe = |finding: aq_core::monitoring::Finding| Finding {
        severity: finding.severity.as_str(),
        kind: finding.kind.as_str(),
        queue: finding.queue,
        consumer: finding.consumer,
        problem: finding.problem,
        advice: finding.advice,
    };
    let doctor = with_options!(call.admin().doctor(), { patience: asked.patience.map(|it| it.0) });
    Ok(Json(doctor.await?.into_iter().map(describe).collect()))
}
