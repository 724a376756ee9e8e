use aq_core::{Privilege, QueueSpec, Removal, Retention, RetryDelay};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::queue_forms::{
    Counts, LiveConsumer, QueueSettings, RoutingCounts, is_default_exception_queue,
};
use super::removal::{Removing, remove_if_empty};
use crate::http::error::{Answer, Problem};
use crate::http::exchange::{Created, Json, Query};
use crate::http::route::{Call, Routes, routes};
use crate::http::values::{
    Direction, Kind, Order, RetentionForm, Seconds, with_flags, with_options,
};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/queues" Login list_queues "List the queues on which the caller has a privilege";
        POST "/api/queues" Manage create_queue "Create a queue";
        GET "/api/queues/{queue}" AnyOnQueue show_queue "Show a queue's settings, its counts in all and by subscriber, and its live consumers";
        PATCH "/api/queues/{queue}" Manage alter_queue "Change a queue's settings";
        DELETE "/api/queues/{queue}" Manage drop_queue "Drop a stopped queue that has no messages, with its subscribers";
        POST "/api/queues/{queue}/start" Manage start_queue "Start a queue";
        POST "/api/queues/{queue}/stop" Manage stop_queue "Stop a queue, and wait for transactions that use it";
    });
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Listing {
    /// Also the default exception queues.
    #[serde(default)]
    all: bool,
}

async fn list_queues(call: Call, Query(asked): Query<Listing>) -> Answer<Json<Vec<QueueSettings>>> {
    let (rights, mut queues) = (call.rights().await?, call.admin().queues().await?);
    queues.retain(|it| rights.sees(&it.name) && (asked.all || !is_default_exception_queue(it)));
    Ok(Json(queues.into_iter().map(QueueSettings::from).collect()))
}

#[derive(Serialize, JsonSchema)]
struct QueueReport {
    #[serde(flatten)]
    settings: QueueSettings,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    routing: RoutingCounts,
    /// Each subscriber, and each other recipient that has messages here.
    subscribers: Vec<ConsumerCounts>,
    live_consumers: Vec<LiveConsumer>,
}

#[derive(Serialize, JsonSchema)]
struct ConsumerCounts {
    name: String,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    routing: RoutingCounts,
}

async fn show_queue(call: Call, (): ()) -> Answer<Json<QueueReport>> {
    let (admin, name) = (call.admin(), call.name("queue"));
    let (queue, stats, live) =
        tokio::try_join!(admin.queue(name), admin.stats(name), admin.live_consumers(name))?;
    let reads_messages = call.rights().await?.allows(Privilege::Dequeue, name);
    let describe = |(name, counts): (String, _)| ConsumerCounts {
        routing: RoutingCounts::of(stats.routing.of_subscriber(&name), reads_messages),
        counts: Counts::from(&counts),
        name,
    };
    let subscribers = stats.consumers.into_iter().map(describe).collect();
    Ok(Json(QueueReport {
        settings: queue.into(),
        counts: Counts::from(&stats.total),
        routing: RoutingCounts::of(&stats.routing.total, reads_messages),
        subscribers,
        live_consumers: live.into_iter().map(LiveConsumer::from).collect(),
    }))
}

/// Declares a struct with the settings that can change after its own fields.
macro_rules! with_settings {
    ($(struct $name:ident { $($fields:tt)* })*) => {$(
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($fields)*
            max_retries: Option<u32>,
            /// The wait after each failure; the last repeats.
            retry_delay: Option<Vec<Seconds>>,
            retention: Option<RetentionForm>,
            exception_queue: Option<String>,
            dedup_window: Option<Seconds>,
            buffered_limit: Option<u32>,
            comment: Option<String>,
        }

        impl $name {
            fn apply(&self, spec: QueueSpec) -> QueueSpec {
                let steps = |steps: &[Seconds]| RetryDelay::steps(steps.iter().map(|step| step.0));
                with_options!(spec, {
                    max_retries: self.max_retries,
                    retry_delay: self.retry_delay.as_deref().map(steps),
                    retention: self.retention.map(Retention::from),
                    exception_queue: &self.exception_queue,
                    dedup_window: self.dedup_window.map(|window| window.0),
                    buffered_limit: self.buffered_limit,
                    comment: &self.comment,
                })
            }
        }
    )*};
}

with_settings! {
    struct QueueChange {}
    struct NewQueue {
        name: String,
        /// Its queue table, which is created if need be; by default one of its own.
        table: Option<String>,
        #[serde(default)]
        multi_consumer: bool,
        /// The one type of body to take; by default any.
        payload: Option<Kind>,
        /// The text of a JSON Schema for its bodies.
        schema: Option<String>,
        sort_order: Option<Order>,
        #[serde(default)]
        group_by_transaction: bool,
        /// Makes it an exception queue of its table.
        #[serde(default)]
        exception: bool,
        #[serde(default)]
        stopped: bool,
        /// If it exists, gives it these settings instead of failing.
        #[serde(default)]
        ensure: bool,
    }
}

async fn create_queue(call: Call, Json(new): Json<NewQueue>) -> Answer<Created> {
    let spec = match (&new.table, new.exception) {
        (Some(table), true) => QueueSpec::exception(&new.name, table),
        (None, true) => return Err(Problem::invalid("an exception queue must name its table")),
        (table, false) => with_options!(QueueSpec::new(&new.name), { table: table }),
    };
    let spec = with_options!(new.apply(spec), {
        payload: new.payload.map(|kind| kind.0),
        schema: new.schema,
        sort_order: new.sort_order.map(|order| order.0),
    });
    let spec = with_flags!(spec, {
        multi_consumer: new.multi_consumer,
        group_by_transaction: new.group_by_transaction,
        stopped: new.stopped,
    });
    match new.ensure {
        true => call.admin().ensure_queue(spec).await?,
        false => call.admin().create_queue(spec).await?,
    }
    Ok(Created)
}

async fn alter_queue(call: Call, Json(change): Json<QueueChange>) -> Answer<()> {
    Ok(call.admin().alter_queue(change.apply(QueueSpec::new(call.name("queue")))).await?)
}

async fn drop_queue(call: Call, Query(asked): Query<Removing>) -> Answer<()> {
    match asked.drops_messages() {
        true => Ok(call.admin().force_drop_queue(call.name("queue")).await?),
        false => remove_if_empty(&call, Removal::Queue(call.name("queue"))).await,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Starting {
    /// By default both.
    direction: Option<Direction>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Stopping {
    /// By default both.
    direction: Option<Direction>,
    /// Fails instead of waiting.
    #[serde(default)]
    no_wait: bool,
}

fn or_both(direction: Option<Direction>) -> aq_core::Direction {
    direction.map_or(aq_core::Direction::Both, |direction| direction.0)
}

async fn start_queue(call: Call, Query(asked): Query<Starting>) -> Answer<()> {
    Ok(call.admin().start_queue(call.name("queue"), or_both(asked.direction)).await?)
}

async fn stop_queue(call: Call, Query(asked): Query<Stopping>) -> Answer<()> {
    let (queue, direction) = (call.name("queue"), or_both(asked.direction));
    match asked.no_wait {
        true => Ok(call.admin().try_stop_queue(queue, direction).await?),
        false => Ok(call.admin().stop_queue(queue, direction).await?),
    }
}
