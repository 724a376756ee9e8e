//! The routes about the server itself.

use std::time::Duration;

use aq_core::ErrorKind;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use crate::http::error::{Answer, Problem};
use crate::http::exchange::{Json, Text};
use crate::http::route::{Call, Routes, routes};

const READY_WITHIN: Duration = Duration::from_secs(10);

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/session" Login session "Say who the caller is";
        GET "/healthz" Nothing health "Answer while the process runs";
        GET "/readyz" Nothing readiness "Answer while the database does, and no shutdown has begun";
        GET "/openapi.json" Nothing openapi "Give this document";
    });
}

#[derive(Serialize, JsonSchema)]
struct Session {
    /// Null with the token, and without a login.
    user: Option<String>,
    /// Whether the caller has the privilege `manage`.
    manages: bool,
    /// The subscribers that it may read in queues which it may not read as a whole.
    subscribers: Vec<GrantedSubscriber>,
    version: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct GrantedSubscriber {
    queue: String,
    name: String,
}

async fn session(call: Call, (): ()) -> Answer<Json<Session>> {
    let rights = call.rights().await?;
    let describe =
        |(queue, name): (&str, &str)| GrantedSubscriber { queue: queue.into(), name: name.into() };
    let subscribers = rights.subscribers_alone().map(describe).collect();
    let (user, manages) = (call.user().map(str::to_owned), rights.manages());
    Ok(Json(Session { user, manages, subscribers, version: env!("CARGO_PKG_VERSION") }))
}

async fn health(_: Call, (): ()) -> Answer<Text> {
    Ok(Text("ok\n".to_owned()))
}

/// Anybody may ask, so it tells nothing of the cause, and reads at most once a second.
async fn readiness(call: Call, (): ()) -> Answer<Text> {
    let unready = |cause| Err(Problem::of(ErrorKind::Unavailable, cause));
    if call.shared.stop.has_come() {
        return unready("the server is shutting down");
    }
    match timeout(READY_WITHIN, call.shared.gate.authenticator.has_users()).await {
        Ok(Ok(_)) => Ok(Text("ok\n".to_owned())),
        _ => unready("the database cannot be read"),
    }
}

async fn openapi(call: Call, (): ()) -> Answer<Json<Box<RawValue>>> {
    Ok(Json(call.shared.openapi.clone()))
}
