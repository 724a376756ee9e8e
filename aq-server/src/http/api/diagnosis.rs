//! Why a queue is stuck: why its messages died, and what the doctor finds.

use aq_forms::monitoring::{DeadLetterGroup, Finding};
use aq_forms::values::Seconds;
use aq_forms::with_options;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::error::{Answer, within};
use crate::http::exchange::{Json, Query};
use crate::http::route::{Call, Routes, routes};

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

async fn dead_letter_groups(
    call: Call,
    Query(asked): Query<Grouping>,
) -> Answer<Json<Vec<DeadLetterGroup>>> {
    let count = within("count", asked.count.unwrap_or(100), 1..=MAX_GROUPS)?;
    let groups = call.admin().dead_letter_groups(call.name("queue"), count).await?;
    Ok(Json(groups.into_iter().map(DeadLetterGroup::of).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Examination {
    /// How long a message may wait, or a transaction stay open: five minutes by default.
    patience: Option<Seconds>,
}

async fn doctor(call: Call, Query(asked): Query<Examination>) -> Answer<Json<Vec<Finding>>> {
    let doctor = with_options!(call.admin().doctor(), { patience: asked.patience.map(|it| it.0) });
    Ok(Json(doctor.await?.into_iter().map(Finding::of).collect()))
}
