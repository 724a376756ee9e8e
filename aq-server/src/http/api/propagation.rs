use aq_core::{PropagationStatus, ScheduleInfo, Scope};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::http::error::{Answer, Problem};
use crate::http::exchange::{Json, Query};
use crate::http::route::{Call, Routes, routes};
use crate::http::values::{Seconds, Time, with_options};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/propagation" Manage propagation_status "Show each remote subscriber's state, totals, lag and last error";
        POST "/api/propagation/disable" Manage disable_propagation "Make messages wait in the source";
        POST "/api/propagation/enable" Manage enable_propagation "Let them move again";
        GET "/api/schedules" Manage list_schedules "List schedules";
        PUT "/api/schedules" Manage put_schedule "Set when messages move";
        DELETE "/api/schedules" Manage remove_schedule "Remove a schedule";
    });
}

#[derive(Serialize, JsonSchema)]
struct Propagation {
    queue: String,
    subscriber: String,
    forward_to: String,
    /// `running`, `failing`, `unattended`, `closed` or `disabled`.
    state: &'static str,
    forwarded: u64,
    pending: u64,
    lag: Option<Seconds>,
    dead: u64,
    looped: u64,
    next_window: Option<Time>,
    last_success_at: Option<Time>,
    failures: u32,
    last_error_at: Option<Time>,
    last_error: Option<String>,
}

async fn propagation_status(call: Call, (): ()) -> Answer<Json<Vec<Propagation>>> {
    let describe = |status: PropagationStatus| Propagation {
        queue: status.queue,
        subscriber: status.subscriber,
        forward_to: status.forward_to.to_string(),
        state: status.state.as_str(),
        forwarded: status.forwarded,
        pending: status.pending,
        lag: status.lag.map(Seconds),
        dead: status.dead,
        looped: status.looped,
        next_window: status.next_window.map(Time),
        last_success_at: status.last_success_at.map(Time),
        failures: status.failures,
        last_error_at: status.last_error_at.map(Time),
        last_error: status.last_error,
    };
    Ok(Json(call.admin().propagations().await?.into_iter().map(describe).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Covered {
    /// For the remote subscribers of this queue.
    queue: Option<String>,
    /// For those that forward over this link.
    link: Option<String>,
}

impl Covered {
    fn into_scope(self) -> Answer<Scope> {
        match (self.queue, self.link) {
            (Some(queue), Some(link)) => Ok(Scope::queue_over_link(queue, link)),
            (Some(queue), None) => Ok(Scope::queue(queue)),
            (None, Some(link)) => Ok(Scope::link(link)),
            (None, None) => Err(Problem::invalid("name a queue, a link or both")),
        }
    }
}

async fn disable_propagation(call: Call, Query(covered): Query<Covered>) -> Answer<()> {
    Ok(call.admin().disable_propagation(covered.into_scope()?).await?)
}

async fn enable_propagation(call: Call, Query(covered): Query<Covered>) -> Answer<()> {
    Ok(call.admin().enable_propagation(covered.into_scope()?).await?)
}

#[derive(Serialize, JsonSchema)]
struct Schedule {
    queue: Option<String>,
    link: Option<String>,
    enabled: bool,
    start: Option<Time>,
    window: Option<Seconds>,
    every: Option<Seconds>,
    latency: Seconds,
}

async fn list_schedules(call: Call, (): ()) -> Answer<Json<Vec<Schedule>>> {
    let describe = |schedule: ScheduleInfo| Schedule {
        queue: schedule.queue,
        link: schedule.link,
        enabled: schedule.enabled,
        start: schedule.start.map(Time),
        window: schedule.window.map(Seconds),
        every: schedule.every.map(Seconds),
        latency: Seconds(schedule.latency),
    };
    Ok(Json(call.admin().schedules().await?.into_iter().map(describe).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Timing {
    /// When the first window opens; by default now.
    start: Option<Time>,
    /// How long a window stays open; by default for ever.
    window: Option<Seconds>,
    /// The time from one opening to the next.
    every: Option<Seconds>,
    /// How long the runner rests once it has moved everything.
    latency: Option<Seconds>,
}

async fn put_schedule(
    call: Call,
    (Query(covered), Json(timing)): (Query<Covered>, Json<Timing>),
) -> Answer<()> {
    let schedule = with_options!(aq_core::Schedule::new(), {
        start: timing.start.map(|start| start.0),
        window: timing.window.map(|span| span.0),
        every: timing.every.map(|span| span.0),
        latency: timing.latency.map(|span| span.0),
    });
    Ok(call.admin().schedule_propagation(covered.into_scope()?, schedule).await?)
}

async fn remove_schedule(call: Call, Query(covered): Query<Covered>) -> Answer<()> {
    Ok(call.admin().unschedule_propagation(covered.into_scope()?).await?)
}
