//! The routes about the server itself.

use std::time::Duration;

use aq_core::{ErrorKind, Rights};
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

aq_forms::forms! {
    Session(user: Option<&str>, rights: &Rights) {
        /// Null with the token, and without a login.
        user: Option<String> = user.map(str::to_owned),
        /// Whether the caller has the privilege `manage`.
        manages: bool = rights.manages(),
        /// The subscribers that it may read in queues which it may not read as a whole.
        subscribers: Vec<GrantedSubscriber> =
            rights.subscribers_alone().map(|(queue, name)| GrantedSubscriber::of(queue, name)).collect(),
        version: &'static str = env!("CARGO_PKG_VERSION"),
    }

    GrantedSubscriber(queue: &str, name: &str) {
        queue: String = queue.to_owned(),
        name: String = name.to_owned(),
    }
}

async fn session(call: Call, (): ()) -> Answer<Json<Session>> {
    Ok(Json(Session::of(call.user(), &call.rights().await?)))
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
