//! What an application does with the router, and a gateway with detached leases.

use std::net::SocketAddr;
use std::time::Duration;

use aq::server::http::HttpApi;
use aq::{ErrorKind, Wait};
use aq_core::ext::{Receipt, Verdict, detach, extend_receipts, settle_receipts};
use axum::extract::ConnectInfo;
use axum::{Extension, Router};
use futures::FutureExt;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::harness::Db;

on_both_databases!(
    a_detached_lease_that_nobody_hears_of_costs_no_attempt,
    a_lapsed_heartbeat_is_not_prolonged,
);

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    Runtime::new().unwrap().block_on(work)
}

/// The URL for a process that is not in the test's folder.
pub(crate) fn full_url(db: &Db) -> String {
    let file = db.url.strip_prefix("sqlite:").map(|file| db.path(file));
    file.map_or(db.url.clone(), |path| format!("sqlite:{}", path.display()))
}

fn secret() -> i64 {
    uuid::Uuid::new_v4().as_u64_pair().1.cast_signed()
}

fn a_detached_lease_that_nobody_hears_of_costs_no_attempt(db: &Db) {
    block_on(drop_detached_leases(&full_url(db)));
}

#[test]
fn a_detached_lease_works_in_memory() {
    block_on(drop_detached_leases("memory:"));
    block_on(extend_too_late("memory:"));
}

async fn drop_detached_leases(url: &str) {
    let (aq, hour) = (aq::connect(url).await.unwrap(), Duration::from_secs(3600));
    aq.admin().create_queue("q").await.unwrap();
    let queue = aq.queue("q");
    queue.enqueue("one").await.unwrap();
    let take =
        async || queue.dequeue().wait(Wait::For(Duration::from_secs(180))).batch(1).await.unwrap();

    drop(detach(take().await, hour, secret()));
    detach(take().await, hour, secret()).now_or_never();
    drop(detach(take().await, hour, secret()).await.unwrap());
    assert_eq!(
        detach(take().await, Duration::ZERO, secret()).await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );

    let batch = take().await;
    aq.admin().alter_queue(aq::QueueSpec::new("q").max_retries(7)).await.unwrap();
    let own = secret();
    let (message, receipt) = detach(batch, hour, own).await.unwrap().into_receipts().remove(0);
    assert_eq!(message.attempts(), 0);
    let [receipts, foreign] =
        [own, secret()].map(|secret| [Receipt::parse(&receipt.to_string(), secret).unwrap()]);
    assert_eq!(settle_receipts(&queue, &foreign, Verdict::Ack).await.unwrap(), [false]);
    assert_eq!(extend_receipts(&queue, &receipts, hour).await.unwrap(), [true]);
    assert_eq!(settle_receipts(&queue, &receipts, Verdict::Ack).await.unwrap(), [true]);
    assert_eq!(settle_receipts(&queue, &receipts, Verdict::Ack).await.unwrap(), [false]);
    aq.close().await;
}

fn a_lapsed_heartbeat_is_not_prolonged(db: &Db) {
    block_on(extend_too_late(&full_url(db)));
}

async fn extend_too_late(url: &str) {
    let aq = aq::connect(url).await.unwrap();
    aq.admin().create_queue("q").await.unwrap();
    let (queue, instant) = (aq.queue("q"), Duration::from_millis(1));
    queue.enqueue("one").await.unwrap();
    let detached =
        detach(queue.dequeue().batch(1).await.unwrap(), instant, secret()).await.unwrap();
    let receipts = [detached.into_receipts().remove(0).1];
    std::thread::sleep(instant * 5);
    assert_eq!(
        extend_receipts(&queue, &receipts, Duration::from_secs(3600)).await.unwrap(),
        [false]
    );
    aq.close().await;
}

#[test]
fn the_router_works_under_a_prefix_and_needs_its_token() {
    let (runtime, stop) = (Runtime::new().unwrap(), CancellationToken::new());
    let aq = runtime.block_on(aq::connect("memory:")).unwrap();
    runtime.block_on(aq.admin().create_queue("q")).unwrap();
    let queues = HttpApi::new(&aq).shutdown_on(stop.clone().cancelled_owned());
    let token = queues.token().to_owned();
    let router = queues.into_router();
    let local = Extension(ConnectInfo(SocketAddr::from(([127, 0, 0, 1], 1))));
    let app = Router::new()
        .nest_service("/ops/aq", router.clone().layer(local))
        .nest("/{shop}/nested", router);
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let api = Client::at(&listener.local_addr().unwrap().to_string());
    runtime.spawn(axum::serve(listener, app).into_future());

    assert_eq!(api.call("GET /ops/aq").header("location"), Some("./aq/console/"));
    assert_eq!(api.call("GET /ops/aq/").header("location"), Some("./console/"));
    assert_eq!(api.call("GET /a/nested/console").header("location"), Some("./console/"));
    for prefix in ["/ops/aq", "/a/nested"] {
        let show = format!("GET {prefix}/api/queues/q");
        api.call(&show).fails(401, "unauthenticated", "a login is needed");
        assert_eq!(api.logged_in("", &token).call(&show).ok()["name"], "q");
        assert!(api.call(&format!("GET {prefix}/console/")).text.contains(r#"src="main.js""#));
    }
    assert_eq!(api.call("GET /ops/aq/readyz").status, 200);
    stop.cancel();
    api.call("GET /ops/aq/readyz").fails(503, "unavailable", "shutting down");
    assert_eq!(api.call("GET /ops/aq/healthz").status, 200);
}
