//! All queues at once, and their counts over time.

use std::time::Duration;

use aq_core::monitoring::QueueOverview;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::queue_forms::{Counts, is_default_exception_queue};
use crate::http::error::Answer;
use crate::http::exchange::{Json, Query};
use crate::http::route::{Call, Need, Routes, routes};
use crate::http::values::{Seconds, Time, within};

const MAX_POINTS: usize = 1000;
const LONGEST_SPAN: Duration = Duration::from_secs(3650 * 86_400);

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/overview" Login overview "Give the counts and recent rates of the queues on which the caller has a privilege";
        GET "/api/history" Manage total_history "Give the counts of all queues together, over time";
        GET "/api/queues/{queue}/history" AnyOnQueue queue_history "Give a queue's counts over time";
        GET "/api/report" Login report "Give what went through each queue and subscriber between two times";
    });
}

/// Messages in a second. They are null unless a runner has been taking snapshots.
#[derive(Serialize, JsonSchema)]
struct Rates {
    enqueue_rate: Option<f64>,
    dequeue_rate: Option<f64>,
}

impl From<Option<aq_core::monitoring::Rates>> for Rates {
    fn from(rates: Option<aq_core::monitoring::Rates>) -> Self {
        let (enqueue_rate, dequeue_rate) = rates.map(|it| (it.enqueued, it.dequeued)).unzip();
        Self { enqueue_rate, dequeue_rate }
    }
}

#[derive(Serialize, JsonSchema)]
struct Overview {
    at: Time,
    /// The snapshot that the rates count from.
    rates_since: Option<Time>,
    queues: Vec<QueueSummary>,
}

#[derive(Serialize, JsonSchema)]
struct QueueSummary {
    name: String,
    multi_consumer: bool,
    exception: bool,
    enqueue_enabled: bool,
    dequeue_enabled: bool,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    rates: Rates,
    live_consumers: u64,
}

/// With only the queues that the caller may see, and without the default exception queues.
pub(super) async fn visible_overview(call: &Call) -> Answer<aq_core::monitoring::Overview> {
    let (rights, mut overview) = (call.rights().await?, call.admin().overview().await?);
    overview
        .queues
        .retain(|it| rights.sees(&it.info.name) && !is_default_exception_queue(&it.info));
    Ok(overview)
}

async fn overview(call: Call, (): ()) -> Answer<Json<Overview>> {
    let summarise = |QueueOverview { info, stats, rates, live_consumers, .. }| QueueSummary {
        name: info.name,
        multi_consumer: info.table.multi_consumer,
        exception: info.is_exception,
        enqueue_enabled: info.enqueue_enabled,
        dequeue_enabled: info.dequeue_enabled,
        counts: Counts::from(&stats.total),
        rates: rates.into(),
        live_consumers,
    };
    let overview = visible_overview(&call).await?;
    Ok(Json(Overview {
        at: Time(overview.at),
        rates_since: overview.rates_since.map(Time),
        queues: overview.queues.into_iter().map(summarise).collect(),
    }))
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

#[derive(Serialize, JsonSchema)]
struct Point {
    at: Time,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    rates: Rates,
}

async fn history(call: &Call, queue: Option<&str>, window: Window) -> Answer<Json<Vec<Point>>> {
    let span = window.span.map_or(Duration::from_secs(3600), |span| span.0);
    let span = within("span", span, Duration::ZERO..=LONGEST_SPAN)?;
    let count = within("count", window.count.unwrap_or(120), 1..=MAX_POINTS)?;
    let describe = |point: aq_core::monitoring::Point| Point {
        at: Time(point.at),
        counts: Counts::from(&point.stats.total),
        rates: point.rates.into(),
    };
    Ok(Json(call.admin().history(queue, span, count).await?.into_iter().map(describe).collect()))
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

#[derive(Serialize, JsonSchema)]
struct ReportLine {
    queue: String,
    /// Null for the whole queue.
    consumer: Option<String>,
    from: Time,
    to: Time,
    enqueued: u64,
    dequeued: u64,
    #[serde(flatten)]
    rates: Rates,
    ready_before: u64,
    ready: u64,
    dead_before: u64,
    dead: u64,
    oldest_ready_age: Option<Seconds>,
}

async fn report(call: Call, Query(period): Query<Period>) -> Answer<Json<Vec<ReportLine>>> {
    if let Some(queue) = &period.queue {
        call.require(Need::AnyOnQueue, queue).await?;
    }
    let (from, to) = (period.from.map(|time| time.0), period.to.map(|time| time.0));
    let report = call.admin().report(period.queue.as_deref(), from, to).await?;
    let describe = |line: aq_core::monitoring::ReportLine| ReportLine {
        queue: line.queue,
        consumer: line.consumer,
        from: Time(report.from),
        to: Time(report.to),
        enqueued: line.enqueued,
        dequeued: line.dequeued,
        rates: Some(line.rates).into(),
        ready_before: line.start.ready,
        ready: line.end.ready,
        dead_before: line.start.dead,
        dead: line.end.dead,
        oldest_ready_age: line.end.oldest_ready_age.map(Seconds),
    };
    let rights = call.rights().await?;
    Ok(Json(
        report.lines.into_iter().filter(|line| rights.sees(&line.queue)).map(describe).collect(),
    ))
}
