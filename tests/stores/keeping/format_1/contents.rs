//! Fills a database with one of everything that format 1 stores.

use std::time::{Duration, SystemTime};

use aq::jms::{self, ConnectionFactory, DeliveryMode, JavaObjectMessage, TextMessage, Topic};
use aq::monitoring::SnapshotSettings;
use aq::notify::{Endpoint, Event, Notification, Notifier, Registration};
use aq::transform::{Pipeline, Step, Xslt};
use aq::{
    Admin, Aq, Body, BodyKind, DeliveryModes, Grant, Link, Mapping, Message, Privilege, QueueSpec,
    Result, Retention, RetryDelay, Schedule, Scope, Secret, SortOrder, Source, Subscriber,
    TableSpec, Traffic, Value,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::keeping::databases::{enqueue_by_sql, is_sqlite, sql};
use crate::keeping::{AGES, all, until};

const HOUR: Duration = Duration::from_secs(3600);

const FROM_XML: &str = r#"
    source = "xml"
    target = "map"
    [[step]]
    type = "xml_to_json"
    without_root = true
    namespaces = { s = "urn:shop" }
    arrays = ["line"]
    numbers = ["line"]
    booleans = ["s:paid"]
    [[step]]
    type = "json_schema"
    text = '{"required": ["line"]}'
    [[step]]
    type = "headers"
    properties = { first = "source.user_data.line[0]" }
    remove_properties = ["seller"]
    correlation = "'c'"
    message_type = "'t'"
    group_key = "'g'"
    priority = "3"
    [[step]]
    type = "mapping"
    set.count = "source.user_data.line[0] * 2"
    remove = ["line"]
    [[step]]
    type = "convert"
    to = "map"
    entries = { count = "short" }"#;

const TO_XML: &str = r#"
    [[step]]
    type = "function"
    name = "double"
    [[step]]
    type = "mapping"
    reshape = true
    set.total = "source.user_data"
    [[step]]
    type = "json_to_xml"
    root = "sum"
    namespaces = { "" = "urn:shop" }"#;

/// Keeps a batch that has reached its target from being consumed, as a runner's death would.
const SQLITE_STALL: [&str; 2] = [
    "CREATE TRIGGER stall BEFORE DELETE ON aq_copy WHEN old.consumer = 'to_inbox'
     BEGIN SELECT RAISE(ABORT, 'stalled'); END",
    "DROP TRIGGER stall",
];

const POSTGRES_STALL: [&str; 2] = [
    "CREATE FUNCTION public.stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'stalled'; END $$;
     CREATE TRIGGER stall BEFORE DELETE OR UPDATE ON aq.t1_copy FOR EACH ROW
     WHEN (old.consumer = 'to_inbox' AND old.state = 'in_flight') EXECUTE FUNCTION public.stall()",
    "DROP FUNCTION public.stall CASCADE",
];

/// Hears the notifications for endpoints of the kind `test`, each as its registration and message.
pub(crate) struct Ear(UnboundedSender<(String, Option<aq::MessageId>)>);

impl Ear {
    pub(crate) fn new() -> (Self, UnboundedReceiver<(String, Option<aq::MessageId>)>) {
        let (sender, receiver) = unbounded_channel();
        (Self(sender), receiver)
    }
}

#[aq::store::async_trait]
impl Notifier for Ear {
    fn kind(&self) -> &str {
        "test"
    }

    async fn send(&self, _: &Endpoint, heard: &Notification) -> Result<()> {
        self.0.send((heard.registration().unwrap().to_owned(), heard.message_id())).ok();
        Ok(())
    }
}

pub(crate) async fn definitions(aq: &Aq, url: &str) -> Result<()> {
    let admin = aq.admin();
    transforms(&admin).await?;
    queues(&admin).await?;
    for_runners(&admin).await?;
    admin.add_user("shop", "correct horse").await?;
    admin.grant_user(Grant::on_queue(Privilege::Enqueue, "orders", "shop")).await?;
    admin.grant_user(Grant::on_any_queue(Privilege::Dequeue, "shop")).await?;
    if !is_sqlite(url) {
        sql(
            url,
            "CREATE FUNCTION public.shout(text) RETURNS text LANGUAGE sql AS 'SELECT upper($1)'",
        )
        .await;
        admin.create_transform("shout", Step::stored_function("public.shout")).await?;
        admin.grant(Grant::on_queue(Privilege::Enqueue, "orders", "aq_user")).await?;
        admin.grant(Grant::on_queue(Privilege::Dequeue, "kinds", "public")).await?;
    }
    Ok(())
}

/// It leaves states that any further work would end, so it comes last.
pub(crate) async fn messages(aq: &Aq, url: &str) -> Result<()> {
    let admin = aq.admin();
    kinds(aq).await?;
    states(aq).await?;
    through_jms(aq).await?;
    outbox(aq).await?;
    orders(aq, url).await?;
    import_nothing(&admin).await?;
    admin.set_snapshot_settings(SnapshotSettings::new(HOUR, AGES)?).await?;
    admin.take_snapshot().await?;

    // Its holder is a client that is never heard of again.
    aq.queue("leased").enqueue("leased").await?;
    let held = aq.queue("leased").dequeue().batch(1).await?;
    aq_core::ext::detach(held, Duration::from_secs(3), 17).await?.into_receipts();
    Ok(())
}

async fn transforms(admin: &Admin) -> Result<()> {
    let sheet = |content: &str| {
        format!(
            r#"<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform">{content}</stylesheet>"#
        )
    };
    let main =
        r#"<include href="lib.xsl"/><output method="text"/><param name="to"/><param name="by"/>"#;
    let library = r#"<template match="/"><value-of select="concat($by, $to, o/line)"/></template>"#;
    let label = Xslt::new(sheet(main)).file("lib.xsl", sheet(library)).param("to", " sells ");
    admin.create_transform("label", label.param_from("by", "source.properties.seller")).await?;
    admin.create_transform("from_xml", Pipeline::from_toml(FROM_XML, ".")?).await?;
    admin.create_transform("to_xml", Pipeline::from_toml(TO_XML, ".")?).await?;
    let in_euros = Mapping::new().set("price", "source.user_data.price * 0.5");
    admin.create_transform("in_euros", in_euros).await
}

async fn queues(admin: &Admin) -> Result<()> {
    admin
        .create_table(
            TableSpec::new("topics")
                .multi_consumer()
                .sort_order(SortOrder::Arrival)
                .comment("for many"),
        )
        .await?;
    admin.create_table(TableSpec::new("plain")).await?;
    admin.create_queue(QueueSpec::exception("morgue", "plain")).await?;
    let plain = |name| QueueSpec::new(name).table("plain");
    for name in ["kinds", "leased", "archive", "rejects", "letters", "inbox"] {
        admin.create_queue(plain(name)).await?;
    }
    admin.create_queue(plain("stopped").stopped().retention(HOUR)).await?;
    let states = plain("States")
        .max_retries(1)
        .retry_delay(RetryDelay::steps([AGES, HOUR]))
        .retention(Retention::Forever)
        .dedup_window(AGES)
        .buffered_limit(7)
        .exception_queue("morgue")
        .comment("one of each");
    admin.create_queue(states).await?;
    let ledger = QueueSpec::new("ledger").payload(BodyKind::Json).schema(r#"{"type":"integer"}"#);
    admin
        .create_queue(ledger.sort_order(SortOrder::PriorityCommitTime).group_by_transaction())
        .await?;
    for name in ["orders", "alerts", "outbox"] {
        admin.create_queue(QueueSpec::new(name).table("topics")).await?;
    }
    for subscriber in [
        Subscriber::new("All"),
        Subscriber::new("europe").rule("region = 'EU'").transform("in_euros"),
        Subscriber::new("fast").modes(DeliveryModes::Buffered),
        Subscriber::new("picky").selector("region = 'EU'"),
        Subscriber::new("to_archive").forward_to("archive").modes(DeliveryModes::Persistent),
        Subscriber::new("uk").rule("upper(region) = 'UK'"),
    ] {
        admin.add_subscriber("orders", subscriber).await?;
    }
    Ok(())
}

/// No runner follows these links: one is disabled, and for the other it has no connector.
async fn for_runners(admin: &Admin) -> Result<()> {
    let paris = Link::new("paris", "postgres://hub@paris.invalid/shop");
    admin.add_link(paris.password(Secret::env("PARIS_PASSWORD"))).await?;
    admin.add_link(Link::new("legacy", "amqp://hub:secret@legacy.invalid")).await?;
    let start = SystemTime::UNIX_EPOCH + HOUR;
    let nightly = Schedule::new().start(start).window(HOUR).every(HOUR * 24).latency(HOUR / 60);
    admin.schedule_propagation(Scope::link("paris"), nightly).await?;
    admin.disable_propagation(Scope::link("paris")).await?;
    let to_paris = Subscriber::new("to_paris").rule("FALSE").forward_to("inbox:billing@paris");
    admin.add_subscriber("alerts", to_paris).await?;
    let source = Source::new("intake", "topic://news@legacy", "letters").selector("a = 1");
    admin.add_source(source.rule("b = 2").transform("in_euros").rejects("rejects")).await?;

    let ear = || Endpoint::new("test", "ear");
    admin.register("alarm", Registration::new("states").on(Event::Failure), ear()).await?;
    admin.register("arrivals", Registration::new("archive").context("desk 4"), ear()).await?;
    let hook =
        Endpoint::new("webhook", "https://hook.invalid/token").with_secret(Secret::file("key"));
    let push = Registration::new("orders").consumer("fast").on(Event::Push).once().expires_in(AGES);
    admin.register("hook", push, hook.with_time_limit(HOUR)).await
}

async fn kinds(aq: &Aq) -> Result<()> {
    let values = [
        ("a", Value::Null),
        ("b", true.into()),
        ("c", i8::MIN.into()),
        ("d", i16::MAX.into()),
        ("e", i32::MIN.into()),
        ("f", i64::MAX.into()),
        ("g", 0.1_f32.into()),
        ("h", 2.0_f64.into()),
        ("i", f64::NEG_INFINITY.into()),
        ("j", 'é'.into()),
        ("k", "a\0\"".into()),
        ("l", vec![0_u8, 255].into()),
    ];
    let mut labelled = Message::empty()
        .with_priority(-1)
        .with_expiration(AGES)
        .with_correlation("corr")
        .with_message_type("type")
        .with_reply_to("letters")
        .with_sender("sender")
        .with_exception_queue("morgue")
        .with_annotation("note", 1);
    labelled.properties_mut().extend(values.clone().map(|(name, value)| (name.into(), value)));
    let bodies = [
        Body::bytes(vec![0, 159, 255]),
        Body::text("été\0"),
        Body::json_text(r#"{"b": 1.10, "a": 1e400}"#)?,
        Body::xml("<a b='c'/>")?,
        Body::map(values.clone()),
        Body::stream(values.map(|(_, value)| value)),
        Body::object("shop.Order", &[1, 2])?,
    ];
    aq.queue("kinds").enqueue_all(bodies.map(Message::new)).await?;
    aq.queue("kinds").enqueue(labelled).await?;
    aq.queue("ledger").enqueue_all([Message::json(&1)?, Message::json(&2)?]).await?;
    aq.queue("ledger").enqueue(Message::json(&3)?).await.map(drop)
}

async fn states(aq: &Aq) -> Result<()> {
    let queue = aq.queue("states");
    let held = async |body: &str| {
        queue.enqueue(body).await?;
        queue.dequeue().await.map(Option::unwrap)
    };
    held("retained").await?.ack().await?;
    held("retrying").await?.nack("not yet").await?;
    held("rejected").await?.reject("no good").await?;
    held("exhausted").await?.nack("once").retry_after(Duration::ZERO).await?;
    queue.dequeue().await?.unwrap().nack("twice").await?;
    queue.enqueue(Message::text("expired").with_expiration(Duration::from_millis(1))).await?;
    until(async || Ok(all(queue.browse().dead()).await?.len() == 3)).await;
    for message in [
        Message::text("delayed").with_delay(AGES),
        Message::text("ready").with_dedup_key("once"),
        Message::text("buffered").buffered(),
        Message::text("first").with_group_key("g"),
        Message::text("second").with_group_key("g").with_priority(-1),
    ] {
        queue.enqueue(message).await?;
    }
    Ok(())
}

async fn through_jms(aq: &Aq) -> jms::Result<()> {
    let factory = ConnectionFactory::new(aq.clone()).with_client_id("brigade");
    let (context, alerts) = (factory.create_context().await?, Topic::new("alerts"));
    context
        .create_durable_consumer(&alerts, "grave alerts")
        .selector("level > 2")
        .await?
        .close()
        .await?;
    context.create_shared_durable_consumer(&alerts, "everything").await?.close().await?;
    let storm = TextMessage::new("storm").with_property("level", 3).with_correlation_id("c");
    let producer = context.create_producer().with_priority(7).with_time_to_live(AGES);
    let producer = producer.with_delivery_mode(DeliveryMode::NonPersistent);
    producer.send(&alerts, storm.with_reply_to(&alerts)).await?;
    let object = JavaObjectMessage::new([0xac, 0xed]);
    context.create_producer().send(jms::Queue::new("letters"), object).await?;
    context.close().await
}

/// One copy is a named subscriber's dead letter, and the runner leaves the other in an open batch.
async fn outbox(aq: &Aq) -> Result<()> {
    aq.admin().add_subscriber("outbox", "Auditor").await?;
    aq.admin().add_subscriber("outbox", Subscriber::new("to_inbox").forward_to("inbox")).await?;
    aq.queue("outbox").enqueue("in doubt").await?;
    aq.queue("outbox").dequeue().consumer("auditor").await?.unwrap().reject("unsigned").await
}

/// An import reads the markers of earlier ones, and leaves its own.
pub(super) async fn import_nothing(admin: &Admin) -> Result<()> {
    let (empty, mut export) = (aq::connect("memory:").await?, Vec::new());
    empty.admin().export(&mut export, Traffic::Stop).await?;
    empty.close().await;
    admin.import(&export[..]).await.map(drop)
}

/// The first is forwarded, which leaves checkpoints. The second comes from SQL, and is unchecked.
async fn orders(aq: &Aq, url: &str) -> Result<()> {
    let order = Message::new(Body::json_text(r#"{"price": 10}"#)?).with_property("region", "EU");
    aq.queue("orders").enqueue(order).await?;
    let admin = aq.admin();
    let is_done = async || {
        let sent: Vec<u64> = admin.registrations().await?.iter().map(|it| it.sent).collect();
        Ok(sent[0] >= 4
            && sent[1] >= 1
            && admin.stats("inbox").await?.total.ready == 1
            && admin
                .propagations()
                .await?
                .iter()
                .any(|it| it.subscriber == "to_archive" && it.forwarded == 1))
    };
    let [stall, unstall] = if is_sqlite(url) { SQLITE_STALL } else { POSTGRES_STALL };
    sql(url, stall).await;
    aq.runner().without_snapshots().notifier(Ear::new().0).run_until(until(is_done)).await?;
    sql(url, unstall).await;
    enqueue_by_sql(url, "orders", r#"{"price": 4}"#, r#"{"region": "uk"}"#).await;
    Ok(())
}
