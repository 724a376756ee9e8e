//! Spans and trace contexts, as the real OpenTelemetry SDK exports them.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::{Arc, Mutex};

use aq::trace::TraceContext;
use aq::transform::{Function, Pipeline, Step};
use aq::{Aq, Config, Error, Limits, Message, QueueSpec, Received, Subscriber, Wait};
use futures::TryStreamExt;
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::Instrument;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::prelude::*;

const FOREIGN: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

impl Exported {
    fn subscriber(&self) -> impl tracing::Subscriber + use<> {
        let provider = SdkTracerProvider::builder().with_simple_exporter(self.clone()).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        tracing_subscriber::registry().with(layer)
    }

    /// For this thread, which runs all of a test's tasks.
    fn start() -> (Self, DefaultGuard) {
        let spans = Self::default();
        let guard = tracing::subscriber::set_default(spans.subscriber());
        (spans, guard)
    }

    fn named(&self, name: &str) -> Vec<SpanData> {
        self.0.lock().unwrap().iter().filter(|span| span.name == name).cloned().collect()
    }

    #[track_caller]
    fn only(&self, name: &str) -> SpanData {
        let mut named = self.named(name);
        assert_eq!(named.len(), 1, "{name}");
        named.remove(0)
    }
}

fn attribute(span: &SpanData, key: &str) -> String {
    let found = span.attributes.iter().find(|attribute| attribute.key.as_str() == key);
    found.map(|attribute| attribute.value.to_string()).unwrap_or_default()
}

#[track_caller]
fn assert_child(child: &SpanData, parent: &SpanData) {
    assert_eq!(child.span_context.trace_id(), parent.span_context.trace_id());
    assert_eq!(child.parent_span_id, parent.span_context.span_id());
}

fn links(span: &SpanData) -> Vec<String> {
    span.links.iter().map(|link| link.span_context.span_id().to_string()).collect()
}

async fn with_jobs(config: Config) -> Aq {
    let aq = config.connect("memory:").await.unwrap();
    aq.admin().create_queue("jobs").await.unwrap();
    aq
}

#[tokio::test]
async fn a_trace_goes_through_transformations_and_propagation_to_a_worker() -> aq::Result<()> {
    // SQLite's threads may be the last to hold a span, so this test's subscriber is theirs too.
    let spans = Exported::default();
    tracing::subscriber::set_global_default(spans.subscriber()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let url = |name: &str| format!("sqlite:{}/{name}.db", folder.path().display());
    let afresh = Function::of_message(|_: Message| Ok::<_, Error>(Message::text("made afresh")));
    let near = Config::default().transform_function("afresh", afresh).connect(&url("near")).await?;
    let (far, admin) = (aq::connect(&url("far")).await?, near.admin());
    far.admin().create_queue("inbox").await?;
    admin.create_transform("anew", Pipeline::new().then(Step::function("afresh"))).await?;
    admin.create_queue(QueueSpec::new("orders").multi_consumer()).await?;
    admin.add_link(aq::Link::new("far", url("far"))).await?;
    let remote = Subscriber::new("out").transform("anew").forward_to("inbox@far");
    admin.add_subscriber("orders", remote).await?;
    tokio::spawn(near.runner().run());

    let sending = near.queue("orders").enqueue("one teapot").transform("anew").into_future();
    let sent = sending.instrument(tracing::info_span!("checkout")).await?;
    let worker = far.queue("inbox").consumer(None).stop_after(1);
    let handler = async |body: String, _: &mut aq::AnyConnection| {
        tracing::info_span!("pack").in_scope(|| assert_eq!(body, "made afresh"));
        Ok::<_, Error>(())
    };
    worker.process(handler).await?;
    near.close().await;
    far.close().await;
    let exported = async {
        while ["checkout", "process inbox"].iter().any(|name| spans.named(name).is_empty()) {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), exported).await.unwrap();

    let (send, process) = (spans.only("send orders"), spans.only("process inbox"));
    assert_child(&send, &spans.only("checkout"));
    assert_child(&process, &send);
    assert_child(&spans.only("pack"), &process);
    assert_child(&spans.only("ack inbox"), &process);
    assert_eq!(links(&process), [send.span_context.span_id().to_string()]);
    assert_eq!((&send.span_kind, &process.span_kind), (&SpanKind::Producer, &SpanKind::Consumer));
    let keys = ["system", "operation.type", "operation.name", "destination.name", "message.id"];
    let values = keys.map(|key| attribute(&send, &format!("messaging.{key}")));
    assert_eq!(values, ["aq", "send", "send", "orders", &sent.id().to_string()]);
    assert_eq!(attribute(&spans.only("ack inbox"), "messaging.operation.type"), "settle");
    Ok(())
}

#[tokio::test]
async fn a_receive_links_to_its_messages_and_a_settlement_is_named() -> aq::Result<()> {
    let ((spans, _guard), aq) = (Exported::start(), with_jobs(Config::default()).await);
    let (jobs, foreign) = (aq.queue("jobs"), TraceContext::parse(FOREIGN)?.with_state("a=1"));
    jobs.enqueue_all([Message::text("own"), Message::text("theirs").with_trace_context(&foreign)])
        .await?;
    let batch = jobs.dequeue().batch(5).await?;
    assert_eq!(batch[1].trace_context(), Some(foreign));
    let mut batch = batch.into_iter();
    let (own, theirs) = (batch.next().unwrap(), batch.next().unwrap());
    own.nack("not now").await?;
    let span = aq.process_span(&theirs);
    theirs.reject("never").instrument(span).await?;

    let (send, receive) = (spans.only("send jobs"), spans.only("receive jobs"));
    assert_eq!(links(&send), ["00f067aa0ba902b7"]);
    assert_eq!(links(&receive), [&send.span_context.span_id().to_string(), "00f067aa0ba902b7"]);
    assert_eq!(attribute(&receive, "messaging.batch.message_count"), "2");
    assert_eq!(spans.only("nack jobs").span_kind, SpanKind::Client);
    let process = spans.only("process jobs");
    assert_eq!(process.parent_span_id.to_string(), "00f067aa0ba902b7");
    assert_eq!(process.span_context.trace_state().header(), "a=1");
    assert_child(&spans.only("reject jobs"), &process);
    Ok(())
}

#[tokio::test]
async fn a_stream_has_a_span_for_each_delivery_and_none_for_waiting() -> aq::Result<()> {
    let ((spans, _guard), aq) = (Exported::start(), with_jobs(Config::default()).await);
    let mut consumer = aq.queue("jobs").consumer(None);
    assert!(consumer.receive(Wait::No).await?.is_none());
    let sent = aq.queue("jobs").enqueue("a").await?;
    consumer.try_next().await?.unwrap().ack().await?;
    for name in ["receive jobs", "ack jobs"] {
        assert_eq!(attribute(&spans.only(name), "messaging.message.id"), sent.id().to_string());
    }
    Ok(())
}

#[tokio::test]
async fn a_jms_listener_goes_on_with_the_trace() -> aq::jms::Result<()> {
    let ((spans, _guard), aq) = (Exported::start(), with_jobs(Config::default()).await);
    let context = aq::jms::ConnectionFactory::new(aq.clone()).create_context().await?;
    let consumer = context.create_consumer(aq::jms::Queue::new("jobs")).await?;
    // It shows before it has asked for a message.
    while aq.admin().live_consumers("jobs").await?.is_empty() {
        tokio::task::yield_now().await;
    }
    let (heard, mut hearing) = tokio::sync::mpsc::unbounded_channel();
    let _listener = consumer.listen(async move |_| heard.send(()))?;
    context.create_producer().send(aq::jms::Queue::new("jobs"), "a").await?;
    hearing.recv().await;
    context.close().await?;
    assert_child(&spans.only("process jobs"), &spans.only("send jobs"));
    Ok(())
}

#[tokio::test]
async fn failures_are_recorded() -> aq::Result<()> {
    let ((spans, _guard), aq) = (Exported::start(), with_jobs(Config::default()).await);
    aq.queue("nowhere").enqueue("a").await.unwrap_err();
    assert_eq!(attribute(&spans.only("send nowhere"), "error.type"), "NotFound");

    aq.queue("jobs").enqueue("a").await?;
    let worker = aq.queue("jobs").consumer(None).stop_after(1);
    worker.process_without_tx(async |_: Received| Err("out of stock")).await?;
    assert_eq!(spans.only("process jobs").status, Status::error("out of stock"));
    assert_child(&spans.only("nack jobs"), &spans.only("process jobs"));
    Ok(())
}

#[tokio::test]
async fn a_context_replaces_a_bad_one_but_never_breaks_a_limit() -> aq::Result<()> {
    let mut limits = Limits::default();
    limits.properties = 3;
    let (_tracing, aq) = (Exported::start(), with_jobs(Config::default().limits(limits)).await);
    let bad =
        Message::text("a").with_property("traceparent", "x").with_property("tracestate", "a=1");
    let full = ["a", "b", "c"].iter().fold(Message::text("b"), |m, name| m.with_property(*name, 1));
    aq.queue("jobs").enqueue_all([bad, full]).await?;
    let stored: Vec<Received> = aq.queue("jobs").browse().try_collect().await?;
    assert_eq!(stored[0].trace_context().unwrap().tracestate(), None);
    assert_eq!(stored[1].trace_context(), None);
    Ok(())
}

#[tokio::test]
async fn a_message_gains_nothing_without_an_opentelemetry_layer() -> aq::Result<()> {
    let _guard = tracing::subscriber::set_default(tracing_subscriber::registry());
    let jobs = with_jobs(Config::default()).await.queue("jobs");
    jobs.enqueue("a").await?;
    assert!(jobs.dequeue().await?.unwrap().properties().is_empty());
    Ok(())
}
