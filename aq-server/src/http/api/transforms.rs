//! Transformations come only in their stored form, which holds every file that it needs. So none
//! can name a file of the server's.

use aq_core::transform::Definition;
use aq_forms::definitions::{StoredTransform, Transform};
use schemars::JsonSchema;
use serde::Deserialize;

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

async fn list_transforms(call: Call, (): ()) -> Answer<Json<Vec<Transform>>> {
    let (queues, transforms) = (call.admin().queues().await?, call.admin().transforms().await?);
    Ok(Json(transforms.iter().map(|transform| Transform::of(transform, &queues)).collect()))
}

async fn show_transform(call: Call, (): ()) -> Answer<Json<StoredTransform>> {
    let name = call.name("transform");
    Ok(Json(StoredTransform::of(name, &call.admin().transform(name).await?)))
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
