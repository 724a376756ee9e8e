//! The console's files, from the binary. They hold no data, so they need no login.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header;
use axum::response::Redirect;
use axum::routing::get;

macro_rules! files {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../console/src/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files! {
    "api.js" "format.js" "index.html" "json.js" "logo.svg" "main.js" "pages/dead-letters.js"
    "pages/findings.js" "pages/history.js" "pages/login.js" "pages/message.js"
    "pages/messages.js" "pages/misses.js" "pages/notifications.js" "pages/overview.js"
    "pages/progress.js" "pages/propagation.js" "pages/queue.js" "pages/routes.js" "pages/routing.js"
    "pages/sample.js" "pages/send.js" "pages/summary.js" "pages/trial.js" "shell.js"
    "styles/base.css" "styles/layout.css" "styles/parts.css" "styles/pictures.css" "ui/code.js"
    "ui/dialog.js" "ui/dom.js" "ui/forms.js" "ui/icons.js" "ui/live.js" "ui/parts.js"
    "ui/plot.js" "ui/table.js"
};

pub(super) fn router() -> Router {
    let entrance = Router::new()
        .route("/", get(async |uri| redirect(uri, "/console/")))
        .route("/console", get(async |uri| redirect(uri, "/")));
    FILES.iter().fold(entrance, |router, &(name, text)| {
        let (path, content_type) = match name.rsplit_once('.') {
            Some((_, "js")) => (name, "text/javascript; charset=utf-8"),
            Some((_, "css")) => (name, "text/css; charset=utf-8"),
            Some((_, "svg")) => (name, "image/svg+xml"),
            _ => ("", "text/html; charset=utf-8"),
        };
        let file = async move || ([(header::CONTENT_TYPE, content_type)], text);
        router.route(&format!("/console/{path}"), get(file))
    })
}

/// Relative, so that it is right under any prefix, even one that a proxy takes off.
fn redirect(OriginalUri(uri): OriginalUri, rest: &str) -> Redirect {
    match uri.path().rsplit('/').next().unwrap_or_default() {
        "" => Redirect::temporary(&format!(".{rest}")),
        last => Redirect::temporary(&format!("./{last}{rest}")),
    }
}
