//! Links. A runner opens a link with the rights of its own process, which a user of the API must
//! not gain; so a link that comes this way can name none of the server's files, sockets or variables.

use aq_core::Secret;
use aq_core::ext::one_url_per_host;
use aq_forms::definitions::Link;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::error::{Answer, Problem};
use crate::http::exchange::Json;
use crate::http::route::{Call, Routes, routes};

const HARMLESS_PARAMETERS: [&str; 4] =
    ["sslmode", "application_name", "target_session_attrs", "connect_timeout"];

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/links" Manage list_links "List links, without their passwords";
        PUT "/api/links/{link}" Manage put_link "Add a link to a PostgreSQL database, or give it another URL or password";
        DELETE "/api/links/{link}" Manage remove_link "Remove a link that no subscriber uses";
    });
}

async fn list_links(call: Call, (): ()) -> Answer<Json<Vec<Link>>> {
    Ok(Json(call.admin().links().await?.into_iter().map(Link::of).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewLink {
    /// `postgres://USER@HOST/DATABASE`, with one host or several, and no parameters but `sslmode`,
    /// `application_name`, `target_session_attrs` and `connect_timeout`.
    url: String,
    /// It is stored. Without one, the runner would offer its own.
    password: String,
}

async fn put_link(call: Call, Json(new): Json<NewLink>) -> Answer<()> {
    let is_harmless = |url: Url| {
        matches!(url.scheme(), "postgres" | "postgresql")
            && url.host_str().is_some_and(|host| !host.is_empty() && !host.contains('%'))
            && url.query_pairs().all(|(name, _)| HARMLESS_PARAMETERS.contains(&&*name))
    };
    if !one_url_per_host(&new.url).iter().all(|url| Url::parse(url).is_ok_and(is_harmless)) {
        return Err(Problem::invalid(
            "over HTTP a link must be postgres://USER@HOST/DATABASE, with no parameters but \
             sslmode, application_name, target_session_attrs and connect_timeout; use aqctl for any other",
        ));
    }
    let link = aq_core::Link::new(call.name("link"), new.url).password(Secret::text(new.password));
    Ok(call.admin().ensure_link(link).await?)
}

async fn remove_link(call: Call, (): ()) -> Answer<()> {
    Ok(call.admin().remove_link(call.name("link")).await?)
}
