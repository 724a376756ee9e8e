//! Cancelling and rescheduling what has been sent.

use aq_core::calls::Amend;
use aq_core::ext::only_owned_by;
use aq_core::{When, Which};
use aq_forms::message::WHY_TOO_LATE;
use aq_forms::values::{Id, Seconds, Time};
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::error::{Answer, Problem};
use crate::http::exchange::Query;
use crate::http::route::{Call, Routes, routes};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        POST "/api/queues/{queue}/cancel" Enqueue cancel "Take back a message of one's own, unless a consumer has it: 409 too_late";
        POST "/api/queues/{queue}/reschedule" Enqueue reschedule "Give a message of one's own another time, unless a consumer has it: 409 too_late";
    });
}

macro_rules! with_target {
    ($(struct $name:ident { $($fields:tt)* })*) => {$(
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            /// The message's id.
            id: Option<Id>,
            /// The key that it was sent with, instead of its id.
            dedup_key: Option<String>,
            $($fields)*
        }
    )*};
}

with_target! {
    struct Cancelling {}
    struct Rescheduling {
        /// Its new time of delivery. If that has passed, it is due at once.
        deliver_at: Option<Time>,
        /// How long from now it is due, instead of a time.
        delay: Option<Seconds>,
    }
}

fn which(id: Option<Id>, dedup_key: Option<String>) -> Answer<Which> {
    match (id, dedup_key) {
        (Some(id), None) => Ok(id.0.into()),
        (None, Some(key)) if key.is_empty() => Err(Problem::invalid("dedup_key is empty")),
        (None, Some(key)) => Ok(key.into()),
        _ => Err(Problem::invalid("give either id or dedup_key")),
    }
}

async fn cancel(call: Call, Query(asked): Query<Cancelling>) -> Answer<()> {
    amend(&call, call.queue().cancel(which(asked.id, asked.dedup_key)?)).await
}

async fn reschedule(call: Call, Query(asked): Query<Rescheduling>) -> Answer<()> {
    let when = match (asked.deliver_at, asked.delay) {
        (Some(time), None) => When::At(time.0),
        (None, Some(delay)) => When::After(delay.0),
        _ => return Err(Problem::invalid("give either delay or deliver_at")),
    };
    amend(&call, call.queue().reschedule(which(asked.id, asked.dedup_key)?, when)).await
}

/// Every miss gets the same answer, so that none tells whether another user's message exists.
async fn amend<C: ?Sized>(call: &Call, mut amend: Amend<'_, C>) -> Answer<()> {
    if !call.rights().await?.manages() {
        amend = only_owned_by(amend, &call.login());
    }
    let cause = format!("nothing was changed: {WHY_TOO_LATE}");
    amend.await?.then_some(()).ok_or_else(|| Problem::new(StatusCode::CONFLICT, "too_late", cause))
}
