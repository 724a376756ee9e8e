use aq_core::{BodyKind, Direction, Privilege, QueueSpec, Removal, SortOrder};
use aq_forms::queue::{QueueReport, QueueSettings, is_default_exception_queue};
use aq_forms::settings::SettingType;
use aq_forms::values::Named;
use aq_forms::{queue_settings, with_flags, with_options};
use schemars::JsonSchema;
use serde::Deserialize;

use super::permitted::Permitted;
use super::removal::{Removing, count_losses, remove_if_empty};
use crate::http::error::{Answer, Problem};
use crate::http::exchange::{Created, Json, Query};
use crate::http::route::{Call, Routes, routes};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/queues" Login list_queues "List the queues on which the caller has a privilege";
        POST "/api/queues" Manage create_queue "Create a queue";
        GET "/api/queues/{queue}" AnyOnQueue show_queue "Show a queue's settings, its counts in all and by subscriber, and its live consumers";
        PATCH "/api/queues/{queue}" Manage alter_queue "Change a queue's settings; what is not named stays, and null removes a limit";
        DELETE "/api/queues/{queue}" Manage drop_queue "Drop a stopped queue that has no messages, with its subscribers";
        GET "/api/queues/{queue}/losses" Manage count_losses "Count the messages that a drop would delete, also in the exception queues that would go too";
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
    queues
        .retain(|it| rights.sees(&it.name) && (asked.all || !is_default_exception_queue(&it.name)));
    Ok(Json(queues.iter().map(QueueSettings::of).collect()))
}

async fn show_queue(call: Call, (): ()) -> Answer<Json<Permitted<QueueReport>>> {
    let (admin, name) = (call.admin(), call.name("queue"));
    let (queue, stats, live) =
        tokio::try_join!(admin.queue(name), admin.stats(name), admin.live_consumers(name))?;
    let rights = call.rights().await?;
    let report = QueueReport::of(&queue, &stats, live, rights.allows(Privilege::Dequeue, name));
    Ok(Json(Permitted::new(&rights, name, report)))
}

/// Declares a struct with the settings that can change after its own fields.
macro_rules! with_settings {
    ({ struct $name:ident { $($fields:tt)* } }
     $($key:ident: $type:ty, $_name:tt, $_default:tt, $_title:tt, $help:literal;)*) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($fields)*
            $(#[doc = $help] #[serde(default)] $key: <$type as SettingType>::Given,)*
        }

        impl $name {
            fn apply(&self, spec: QueueSpec) -> QueueSpec {
                with_options!(spec, { $($key: <$type>::from_given(self.$key.clone())),* })
            }
        }
    };
}

queue_settings!(with_settings! { struct QueueChange {} });
queue_settings!(with_settings! {
    struct NewQueue {
        name: String,
        /// Its queue table, which is created if need be; by default one of its own.
        table: Option<String>,
        #[serde(default)]
        multi_consumer: bool,
        /// The one type of body to take; by default any.
        payload: Option<Named<BodyKind>>,
        /// The text of a JSON Schema for its bodies.
        schema: Option<String>,
        sort_order: Option<Named<SortOrder>>,
        #[serde(default)]
        group_by_transaction: bool,
        /// On a Citus cluster, the node for a new queue table: `HOST:PORT`, or `any` for the least
        /// loaded. By default the coordinator.
        node: Option<String>,
        /// Makes it an exception queue of its table.
        #[serde(default)]
        exception: bool,
        #[serde(default)]
        stopped: bool,
        /// If it exists, gives it these settings instead of failing.
        #[serde(default)]
        ensure: bool,
    }
});

async fn create_queue(call: Call, Json(new): Json<NewQueue>) -> Answer<Created> {
    let spec = aq_forms::incoming::queue(&new.name, new.table.as_deref(), new.exception)
        .ok_or_else(|| Problem::invalid("an exception queue must name its table"))?;
    let (payload, order) = (new.payload.map(|kind| kind.0), new.sort_order.map(|order| order.0));
    let spec = aq_forms::with_traits!(new.apply(spec), new, payload, new.schema, order);
    let spec = with_flags!(spec, { stopped: new.stopped });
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
    direction: Option<Named<Direction>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Stopping {
    /// By default both.
    direction: Option<Named<Direction>>,
    /// Fails instead of waiting.
    #[serde(default)]
    no_wait: bool,
}

fn or_both(direction: Option<Named<Direction>>) -> Direction {
    direction.map_or(Direction::Both, |direction| direction.0)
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
