//! All queues at once, and their counts over time.

use std::time::Duration;

use aq_forms::forms;
use aq_forms::monitoring::{Point, ReportLine};
use aq_forms::queue::{QueueSummary, UnreachableQueue, is_default_exception_queue};
use aq_forms::values::{Seconds, Time};
use schemars::JsonSchema;
use serde::Deserialize;

use super::permitted::Permitted;
use crate::http::error::{Answer, within};
use crate::http::exchange::{Json, Query};
use crate::http::route::{Call, Need, Routes, routes};

const MAX_POINTS: usize = 1000;
const LONGEST_SPAN: Duration = Duration::from_secs(3650 * 86_400);

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/overview" Login overview "Give the counts and recent rates of the queues on which the caller has a privilege";
        GET "/api/history" Manage total_history "Give the counts of all queues together, over time";
        GET "/api/queues/{queue}/history" AnyOnQueue queue_history "Give a queue's counts over time";
        GET "/api/report" Login report "Give what went through each queue and subscriber between two times, leaving out a queue whose node was down at either";
    });
}

forms! {
    Overview(overview: aq_core::monitoring::Overview, rights: &aq_core::Rights) {
        at: Time = Time(overview.at),
        /// The snapshot that the rates count from.
        rates_since: Option<Time> = overview.rates_since.map(Time),
        queues: Vec<Permitted<QueueSummary>> = (overview.queues.into_iter())
            .map(|queue| Permitted::new(rights, &queue.info.name.clone(), QueueSummary::of(queue)))
            .collect(),
        /// The queues that are missing from `queues`, because their node of the cluster is down.
        unreachable: Vec<UnreachableQueue> =
            overview.unreachable.into_iter().map(UnreachableQueue::of).collect(),
    }
}

/// With only the queues that the caller may see, and without the default exception queues.
pub(super) async fn visible_overview(call: &Call) -> Answer<aq_core::monitoring::Overview> {
    let (rights, mut overview) = (call.rights().await?, call.admin().overview().await?);
    let is_shown = |name: &str| rights.sees(name) && !is_default_exception_queue(name);
    overview.queues.retain(|it| is_shown(&it.info.name));
    overview.unreachable.retain(|it| is_shown(&it.info.name));
    Ok(overview)
}

async fn overview(call: Call, (): ()) -> Answer<Json<Overview>> {
    Ok(Json(Overview::of(visible_overview(&call).await?, &call.rights().await?)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Window {
    /// How far back: an hour by default.
    span: Option<Seconds>,
    /// The most points to give: 120 by default.
    #[schemars(range(min = 1, max = MAX_POINTS))]
    count: Option<usize>,
}

async fn history(call: &Call, queue: Option<&str>, window: Window) -> Answer<Json<Vec<Point>>> {
    let span = window.span.map_or(Duration::from_secs(3600), |span| span.0);
    let span = within("span", span, Duration::ZERO..=LONGEST_SPAN)?;
    let count = within("count", window.count.unwrap_or(120), 1..=MAX_POINTS)?;
    Ok(Json(call.admin().history(queue, span, count).await?.into_iter().map(Point::of).collect()))
}

async fn total_history(call: Call, Query(window): Query<Window>) -> Answer<Json<Vec<Point>>> {
    history(&call, None, window).await
}

async fn queue_history(call: Call, Query(window): Query<Window>) -> Answer<Json<Vec<Point>>> {
    history(&call, Some(call.name("queue")), window).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Period {
    /// By default every queue on which the caller has a privilege.
    queue: Option<String>,
    /// By default the first snapshot.
    from: Option<Time>,
    /// By default now.
    to: Option<Time>,
}

async fn report(call: Call, Query(period): Query<Period>) -> Answer<Json<Vec<ReportLine>>> {
    if let Some(queue) = &period.queue {
        call.require(Need::AnyOnQueue, queue).await?;
    }
    let (from, to) = (period.from.map(|time| time.0), period.to.map(|time| time.0));
    let report = call.admin().report(period.queue.as_deref(), from, to).await?;
    let rights = call.rights().await?;
    let visible = report.lines.iter().filter(|line| rights.sees(&line.queue));
    Ok(Json(visible.map(|line| ReportLine::of(&report, line)).collect()))
}
