//! The table of routes. The router, the checks of access and the OpenAPI document all come from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use aq_core::{Admin, ErrorKind, Identity, Privilege, Queue, Rights};
use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, any};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio::time::timeout;

use super::error::{Answer, Problem};
use super::exchange::{Input, Output};
use super::openapi::Operation;
use super::{HttpLimits, Shared};

/// What a caller must have. Those on a queue are on the one that the path names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    /// The route itself leaves out what the caller may not see.
    Login,
    AnyOnQueue,
    Enqueue,
    Dequeue,
    /// `dequeue` on the queue or on a subscriber. The route itself holds the caller to that one.
    Subscriber,
    Manage,
}

type Handler = Arc<dyn Fn(Call) -> BoxFuture<'static, Answer<Response>> + Send + Sync>;

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) need: Need,
    pub(super) name: &'static str,
    pub(super) summary: &'static str,
    pub(super) describe: fn(&mut Operation<'_>),
    takes_query: bool,
    takes_body: bool,
    handler: Handler,
}

#[derive(Default)]
pub(super) struct Routes(pub(super) Vec<Route>);

/// Adds lines of the form `METHOD "path" Need handler "summary";`.
macro_rules! routes {
    ($routes:expr, { $($method:ident $path:literal $need:ident $handler:ident $summary:literal;)* }) => {$(
        $routes.add(
            (axum::http::Method::$method, $path),
            $crate::http::route::Need::$need,
            (stringify!($handler), $summary),
            $handler,
        );
    )*};
}

pub(super) use routes;

impl Routes {
    pub(super) fn add<I: Input, O: Output, F: Future<Output = Answer<O>> + Send + 'static>(
        &mut self,
        (method, path): (Method, &'static str),
        need: Need,
        (name, summary): (&'static str, &'static str),
        handler: fn(Call, I) -> F,
    ) {
        let handler: Handler = Arc::new(move |call| match I::read(&call) {
            Ok(input) => handler(call, input).map(|answer| answer.map(O::respond)).boxed(),
            Err(problem) => std::future::ready(Err(problem)).boxed(),
        });
        let describe = |operation: &mut Operation<'_>| {
            I::describe(operation);
            O::describe(operation);
        };
        let (takes_query, takes_body) = (I::TAKES_QUERY, I::TAKES_BODY);
        self.0.push(Route {
            method,
            path,
            need,
            name,
            summary,
            describe,
            takes_query,
            takes_body,
            handler,
        });
    }

    pub(super) fn into_router(self, shared: &Arc<Shared>) -> Router {
        let mut paths = BTreeMap::<_, MethodRouter>::new();
        for route in self.0.into_iter().map(Arc::new) {
            let Ok(method) = MethodFilter::try_from(route.method.clone()) else { continue };
            let (methods, shared) = (paths.entry(route.path).or_default(), shared.clone());
            let serve = move |request| route.clone().serve(shared.clone(), request);
            *methods = std::mem::take(methods).on(method, serve);
        }
        let wrong_method = async || {
            let cause = "this route does not take that method";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", cause)
        };
        let unknown = async || Problem::of(ErrorKind::NotFound, "no such route; see openapi.json");
        // Not a fallback, which would clash with that of an application which merges the router.
        let router = Router::new().route("/api/{*rest}", any(unknown));
        paths.into_iter().fold(router, |all, (path, on)| all.route(path, on.fallback(wrong_method)))
    }
}

impl Route {
    async fn serve(self: Arc<Self>, shared: Arc<Shared>, request: Request) -> Response {
        // The console has a login form, and must not set off the browser's own.
        let wants_challenge = !request.headers().contains_key("x-requested-with");
        let mut response = self.answer(shared, request).await.into_response();
        if response.status() == StatusCode::UNAUTHORIZED && wants_challenge {
            let challenge = HeaderValue::from_static(r#"Basic realm="AQ", charset="UTF-8""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }

    async fn answer(&self, shared: Arc<Shared>, request: Request) -> Answer<Response> {
        let (mut request, body) = request.into_parts();
        shared.gate.check_rate(&request)?;
        let identity = match self.need {
            Need::Nothing => None,
            _ => Some(shared.gate.admit(&request).await?),
        };
        let names = RawPathParams::from_request_parts(&mut request, &()).await;
        let names = names.map_err(|_| Problem::invalid("the path is not UTF-8"))?;
        let names = names.iter().map(|(key, name)| (key.to_owned(), name.to_owned())).collect();
        let mut call = Call { shared, identity, request, names, body: Bytes::new() };
        call.require(self.need, call.name("queue")).await?;

        // Options in the wrong place must not be overlooked: a purge would then take everything.
        if !self.takes_query && call.request.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Problem::invalid("this route takes no query parameters"));
        }
        call.body = read_body(body, self.takes_body, &call.shared.limits).await?;
        (self.handler)(call).await
    }
}

async fn read_body(body: Body, is_wanted: bool, limits: &HttpLimits) -> Answer<Bytes> {
    let most = if is_wanted { limits.body_bytes } else { 0 };
    let too_long = || match is_wanted {
        true => Problem::of(
            ErrorKind::LimitExceeded,
            format!("the body is past the limit of {most} bytes"),
        ),
        false => Problem::invalid("this route takes no body; its options are query parameters"),
    };
    let too_slow =
        |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body came too slowly");
    if body.size_hint().lower() > most as u64 {
        return Err(too_long());
    }
    let (mut chunks, mut data) = (body.into_data_stream(), Vec::new());
    let reading = async {
        while let Some(chunk) = timeout(limits.patience, chunks.next()).await.map_err(too_slow)? {
            data.extend_from_slice(&chunk.map_err(|_| Problem::invalid("the body broke off"))?);
            if data.len() > most {
                return Err(too_long());
            }
        }
        Ok(())
    };
    timeout(limits.patience.saturating_mul(10), reading).await.map_err(too_slow)??;
    Ok(data.into())
}

/// A request that has been let in.
pub(super) struct Call {
    pub(super) shared: Arc<Shared>,
    pub(super) request: Parts,
    pub(super) body: Bytes,
    identity: Option<Identity>,
    names: BTreeMap<String, String>,
}

impl Call {
    /// What stands in the path at `{key}`.
    pub(super) fn name(&self, key: &str) -> &str {
        self.names.get(key).map_or("", String::as_str)
    }

    pub(super) fn queue(&self) -> Queue {
        self.shared.aq.queue(self.name("queue"))
    }

    pub(super) fn admin(&self) -> Admin {
        self.shared.aq.admin()
    }

    pub(super) fn header(&self, name: &str) -> Answer<Option<&str>> {
        let text = self.request.headers.get(name).map(|value| str::from_utf8(value.as_bytes()));
        text.transpose().map_err(|_| Problem::invalid(format!("the header {name} is not UTF-8")))
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.identity.as_ref()?.name()
    }

    /// Whose keys and receipts these are. It is empty for all who are no user.
    pub(super) fn login(&self) -> String {
        self.user().unwrap_or_default().to_ascii_lowercase()
    }

    pub(super) async fn rights(&self) -> Answer<Rights> {
        Ok(self.identity()?.rights().await?)
    }

    pub(super) async fn require(&self, need: Need, queue: &str) -> Answer<()> {
        let reads_some = |rights: &Rights| {
            rights.allows(Privilege::Dequeue, queue) || rights.subscribers(queue).next().is_some()
        };
        match need {
            Need::Nothing | Need::Login => {}
            Need::AnyOnQueue if self.identity()?.has(|rights| rights.sees(queue)).await? => {}
            Need::AnyOnQueue => {
                let user = self.user().unwrap_or_default();
                let cause = format!("user {user:?} has no privilege on queue {queue:?}");
                return Err(Problem::of(ErrorKind::PermissionDenied, cause));
            }
            Need::Enqueue => self.identity()?.require(Privilege::Enqueue, queue).await?,
            Need::Subscriber if self.identity()?.has(reads_some).await? => {}
            Need::Dequeue | Need::Subscriber => {
                self.identity()?.require(Privilege::Dequeue, queue).await?
            }
            Need::Manage => self.identity()?.require_manage().await?,
        }
        Ok(())
    }

    /// For a transformation that the request names, if it does.
    pub(super) async fn require_transform(&self, name: Option<&str>) -> Answer<()> {
        let Some(name) = name else { return Ok(()) };
        Ok(self.identity()?.require_transform(name).await?)
    }

    pub(super) fn identity(&self) -> Answer<&Identity> {
        let nobody = || Problem::of(ErrorKind::PermissionDenied, "a login is needed");
        self.identity.as_ref().ok_or_else(nobody)
    }
}
