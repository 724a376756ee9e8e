//! What has become of messages: where one is, why they fail, and what the doctor finds.

use aq_forms::message::FoundCopy;
use aq_forms::monitoring::{CauseGroup, DeadLetterGroup, Finding, Origin};
use aq_forms::queue::UnreachableQueue;
use aq_forms::values::Seconds;
use aq_forms::with_options;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::http::error::{Answer, within};
use crate::http::exchange::{Json, Query};
use crate::http::route::{Call, Routes, routes};

const MAX_GROUPS: u32 = 1000;
const MAX_COPIES: usize = 1000;

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/find" Login find "Find every copy of the messages with an id or a correlation, in all queues that the caller may read";
        GET "/api/queues/{queue}/causes" Dequeue causes "Count dead letters, or messages that are being retried, by cause, the largest group first";
        GET "/api/queues/{queue}/dead-letters" Dequeue dead_letter_groups "Count dead letters by their exact error, the largest group first";
        GET "/api/doctor" Manage doctor "Name what is wrong and what to do, the worst first";
    });
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    /// A message's id, or exactly its correlation.
    text: String,
    /// The most copies to give: 100 by default.
    #[schemars(range(min = 1, max = MAX_COPIES))]
    count: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Found {
    /// By queue, and in order of arrival. A consumed copy is there only for its queue's retention time.
    copies: Vec<FoundCopy>,
    /// Whether there are more than `count`.
    more: bool,
    /// The queues that were not searched, because their node of the cluster is down.
    unreachable: Vec<UnreachableQueue>,
}

async fn find(call: Call, Query(asked): Query<Search>) -> Answer<Json<Found>> {
    let count = within("count", asked.count.unwrap_or(100), 1..=MAX_COPIES)?;
    let search = call.admin().find(asked.text).readable_with(call.rights().await?);
    let found = search.most(count + 1).where_reachable().await?;
    Ok(Json(Found {
        more: found.copies.len() > count,
        copies: found.copies.into_iter().take(count).map(FoundCopy::of).collect(),
        unreachable: found.unreachable.into_iter().map(UnreachableQueue::of).collect(),
    }))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Failed {
    #[default]
    Dead,
    Retrying,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Inquiry {
    /// By default `dead`.
    #[serde(default)]
    of: Failed,
    /// How many groups to pass over.
    #[serde(default)]
    offset: u32,
    /// The most groups to give: 100 by default.
    #[schemars(range(min = 1, max = MAX_GROUPS))]
    count: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct Causes {
    /// The copies of all groups, on all pages.
    count: u64,
    /// For a purge or a redrive of just these dead letters.
    shown: Option<String>,
    /// The queues that they were sent to. Only an exception queue has several.
    origins: Vec<Origin>,
    groups: Vec<CauseGroup>,
    total_groups: usize,
    /// The `offset` of the next page, unless this is the last.
    next_offset: Option<usize>,
}

async fn causes(call: Call, Query(asked): Query<Inquiry>) -> Answer<Json<Causes>> {
    let count = within("count", asked.count.unwrap_or(100), 1..=MAX_GROUPS)? as usize;
    let all = match asked.of {
        Failed::Dead => call.admin().dead_letter_causes(call.name("queue")).await?,
        Failed::Retrying => call.admin().retry_causes(call.name("queue")).await?,
    };
    let (offset, total_groups) = (asked.offset as usize, all.groups.len());
    Ok(Json(Causes {
        count: all.count,
        shown: all.shown.map(|shown| shown.to_string()),
        origins: all.origins.into_iter().map(Origin::of).collect(),
        groups: all.groups.into_iter().skip(offset).take(count).map(CauseGroup::of).collect(),
        total_groups,
        next_offset: Some(offset.saturating_add(count)).filter(|next| *next < total_groups),
    }))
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
