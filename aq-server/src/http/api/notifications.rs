use aq_core::Secret;
use aq_core::notify::{Endpoint, Event};
use aq_forms::definitions::{REGISTERED_EVENTS, Registration};
use aq_forms::values::{Named, Seconds};
use aq_forms::{with_flags, with_options};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::error::{Answer, Problem};
use crate::http::exchange::Json;
use crate::http::route::{Call, Routes, routes};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/notifications" Manage list_registrations "List registrations, with their totals and last errors";
        PUT "/api/notifications/{registration}" Manage register "Store or replace a registration";
        DELETE "/api/notifications/{registration}" Manage unregister "Remove a registration";
    });
}

async fn list_registrations(call: Call, (): ()) -> Answer<Json<Vec<Registration>>> {
    Ok(Json(call.admin().registrations().await?.into_iter().map(Registration::of).collect()))
}

/// It has one of `webhook`, `email` and `function`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewRegistration {
    queue: String,
    consumer: Option<String>,
    /// By default `ready`.
    #[schemars(extend("enum" = [&REGISTERED_EVENTS.map(Some)[..], &[None]].concat()))]
    event: Option<Named<Event>>,
    /// A URL to POST signed JSON to.
    webhook: Option<String>,
    /// The webhook's signing key, as `whsec_BASE64`. It is stored, since the API names no file or
    /// variable of the server's.
    key: Option<String>,
    email: Option<String>,
    /// A PostgreSQL function that takes one `jsonb`.
    function: Option<String>,
    /// A text that comes back in each notification.
    context: Option<String>,
    #[serde(default)]
    once: bool,
    expires_in: Option<Seconds>,
    /// How long one notification may take.
    time_limit: Option<Seconds>,
}

async fn register(call: Call, Json(new): Json<NewRegistration>) -> Answer<()> {
    let endpoint = match (new.webhook, new.key, new.email, new.function) {
        (Some(url), Some(key), None, None) => {
            crate::signing::Keys::parse(&key)?;
            crate::webhook(&url, Secret::text(key))?
        }
        (None, None, Some(address), None) => crate::email(&address)?,
        (None, None, None, Some(name)) => Endpoint::function(name),
        _ => return Err(Problem::invalid("give one of email, function, and webhook with key")),
    };
    let endpoint = with_options!(endpoint, { with_time_limit: new.time_limit.map(|time| time.0) });
    let registration = with_options!(aq_core::notify::Registration::new(new.queue), {
        consumer: new.consumer,
        on: new.event.map(|event| event.0),
        context: new.context,
        expires_in: new.expires_in.map(|time| time.0),
    });
    let registration = with_flags!(registration, { once: new.once });
    Ok(call.admin().register(call.name("registration"), registration, endpoint).await?)
}

async fn unregister(call: Call, (): ()) -> Answer<()> {
    Ok(call.admin().unregister(call.name("registration")).await?)
}
