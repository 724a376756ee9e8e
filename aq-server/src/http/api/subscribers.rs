use aq_core::{DeliveryModes, Removal};
use aq_forms::delivery_limits::Rate;
use aq_forms::queue::Subscriber;
use aq_forms::settings::{RateLimit, SettingType};
use aq_forms::values::{Change, Named};
use aq_forms::with_options;
use schemars::JsonSchema;
use serde::Deserialize;

use super::removal::{Removing, remove_if_empty};
use crate::http::error::{Answer, Problem};
use crate::http::exchange::{Created, Json, Query};
use crate::http::route::{Call, Routes, routes};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/subscribers" Login list_all_subscribers "List the subscribers of the queues on which the caller has a privilege";
        GET "/api/queues/{queue}/subscribers" AnyOnQueue list_subscribers "List a queue's subscribers";
        POST "/api/queues/{queue}/subscribers" Manage add_subscriber "Add a subscriber, which gets the messages enqueued from now on";
        PATCH "/api/queues/{queue}/subscribers/{subscriber}" Manage alter_subscriber "Change a subscriber; what is not named stays, and null removes";
        DELETE "/api/queues/{queue}/subscribers/{subscriber}" Manage remove_subscriber "Remove a subscriber that has no pending messages";
    });
}

async fn list_all_subscribers(call: Call, (): ()) -> Answer<Json<Vec<Subscriber>>> {
    let (rights, queues) = (call.rights().await?, call.admin().queues().await?);
    Ok(Json(
        queues.iter().filter(|it| rights.sees(&it.name)).flat_map(Subscriber::all_of).collect(),
    ))
}

async fn list_subscribers(call: Call, (): ()) -> Answer<Json<Vec<Subscriber>>> {
    Ok(Json(Subscriber::all_of(&call.admin().queue(call.name("queue")).await?).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewSubscriber {
    name: String,
    rule: Option<String>,
    /// As `rule`, in the language of JMS selectors.
    selector: Option<String>,
    transform: Option<String>,
    delivery_mode: Option<Named<DeliveryModes>>,
    /// `QUEUE[:CONSUMER][@LINK]`, to have a runner move its messages there.
    forward_to: Option<String>,
    /// How fast its messages are delivered, to all its consumers together.
    #[serde(default)]
    rate_limit: Change<Rate>,
    /// How many of its messages all its consumers together may hold at a time.
    #[serde(default)]
    max_in_flight: Change<u32>,
    /// If it exists, gives it what is named here instead of failing.
    #[serde(default)]
    ensure: bool,
}

fn with_rule(
    subscriber: aq_core::Subscriber,
    rule: Option<String>,
    selector: Option<String>,
) -> Answer<aq_core::Subscriber> {
    if rule.is_some() && selector.is_some() {
        return Err(Problem::invalid("give either rule or selector"));
    }
    Ok(with_options!(subscriber, { rule: rule, selector: selector }))
}

async fn add_subscriber(call: Call, Json(new): Json<NewSubscriber>) -> Answer<Created> {
    let subscriber = with_rule(aq_core::Subscriber::new(new.name), new.rule, new.selector)?;
    let subscriber = with_options!(subscriber, {
        transform: new.transform,
        modes: new.delivery_mode.map(|mode| mode.0),
        forward_to: new.forward_to.as_deref(),
        rate_limit: RateLimit::from_given(new.rate_limit),
        max_in_flight: new.max_in_flight.0,
    });
    match new.ensure {
        true => call.admin().ensure_subscriber(call.name("queue"), subscriber).await?,
        false => call.admin().add_subscriber(call.name("queue"), subscriber).await?,
    }
    Ok(Created)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SubscriberChange {
    #[serde(default)]
    rule: Change<String>,
    #[serde(default)]
    selector: Change<String>,
    #[serde(default)]
    transform: Change<String>,
    #[serde(default)]
    rate_limit: Change<Rate>,
    #[serde(default)]
    max_in_flight: Change<u32>,
}

async fn alter_subscriber(call: Call, Json(change): Json<SubscriberChange>) -> Answer<()> {
    let mut subscriber = with_options!(aq_core::Subscriber::new(call.name("subscriber")), {
        rate_limit: RateLimit::from_given(change.rate_limit),
        max_in_flight: change.max_in_flight.0,
    });
    let (Change(rule), Change(selector)) = (change.rule, change.selector);
    if rule.is_some() || selector.is_some() {
        subscriber = with_rule(subscriber.without_rule(), rule.flatten(), selector.flatten())?;
    }
    if let Some(transform) = change.transform.0 {
        subscriber = with_options!(subscriber.without_transform(), { transform: transform });
    }
    Ok(call.admin().alter_subscriber(call.name("queue"), subscriber).await?)
}

async fn remove_subscriber(call: Call, Query(asked): Query<Removing>) -> Answer<()> {
    let (queue, name) = (call.name("queue"), call.name("subscriber"));
    match asked.drops_messages() {
        true => Ok(call.admin().remove_subscriber(queue, name).await?),
        false => remove_if_empty(&call, Removal::Subscriber { queue, name }).await,
    }
}
