//! Transformations come only in their stored form, which holds every file that it needs. So none
//! can name a file of the server's.

use aq_core::transform::Definition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::http::error::Answer;
use crate::http::exchange::Json;
use crate::http::route::{Call, Routes, routes};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/transforms" Manage list_transforms "List transformations, with the subscribers that use them";
        GET "/api/transforms/{transform}" Manage show_transform "Show a transformation as it is stored";
        PUT "/api/transforms/{transform}" Manage put_transform "Store or replace a transformation";
        DELETE "/api/transforms/{transform}" Manage drop_transform "Drop a transformation that no subscriber uses";
    });
}

#[derive(Serialize, JsonSchema)]
struct Transform {
    name: String,
    kind: String,
    /// The type of each step of a pipeline.
    steps: Vec<String>,
    /// Each as `QUEUE:SUBSCRIBER`.
    subscribers: Vec<String>,
}

async fn list_transforms(call: Call, (): ()) -> Answer<Json<Vec<Transform>>> {
    let queues = call.admin().queues().await?;
    let describe = |aq_core::TransformInfo { name, definition, .. }| {
        let users = queues.iter().flat_map(|queue| {
            let users = queue.subscribers.iter().filter(|it| it.transform.as_ref() == Some(&name));
            users.map(|subscriber| format!("{}:{}", queue.name, subscriber.name))
        });
        let stored: serde_json::Value =
            serde_json::from_str(definition.source()).unwrap_or_default();
        let steps = stored["steps"].as_array().into_iter().flatten();
        Transform {
            subscribers: users.collect(),
            steps: steps.filter_map(|step| Some(step["type"].as_str()?.to_owned())).collect(),
            kind: definition.kind().to_owned(),
            name,
        }
    };
    Ok(Json(call.admin().transforms().await?.into_iter().map(describe).collect()))
}

#[derive(Serialize, JsonSchema)]
struct StoredTransform {
    name: String,
    kind: String,
    source: String,
}

async fn show_transform(call: Call, (): ()) -> Answer<Json<StoredTransform>> {
    let name = call.name("transform").to_owned();
    let definition = call.admin().transform(&name).await?;
    let (kind, source) = (definition.kind().to_owned(), definition.source().to_owned());
    Ok(Json(StoredTransform { name, kind, source }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewTransform {
    /// By default `pipeline`.
    kind: Option<String>,
    /// The stored form, as `aqctl transform show` prints it.
    source: String,
}

impl From<NewTransform> for Definition {
    fn from(new: NewTransform) -> Self {
        Self::new(new.kind.unwrap_or_else(|| "pipeline".to_owned()), new.source)
    }
}

async fn put_transform(call: Call, Json(new): Json<NewTransform>) -> Answer<()> {
    Ok(call.admin().ensure_transform(call.name("transform"), new).await?)
}

async fn drop_transform(call: Call, (): ()) -> Answer<()> {
    Ok(call.admin().drop_transform(call.name("transform")).await?)
}
