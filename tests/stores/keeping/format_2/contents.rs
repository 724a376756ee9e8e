//! Adds one of everything that is new in format 2.

use std::time::Duration;

use aq::notify::{Endpoint, Registration};
use aq::transform::{JsonToXml, Xslt};
use aq::{
    Admin, Aq, Body, BodyKind, CatchUp, Config, Direction, ErrorKind, Grant, Link, Message,
    Privilege, QueueSpec, RateLimit, Recurring, Result, Secret, Source, Subscriber, TableSpec,
};
use aq_core::ext::{EnqueueExt, binary_correlation, detach, with_amqp_sections, without_judge};
use serde_json::json;

use super::peers::{Busy, Log};
use super::{AMQP_SECTIONS, DAY, REQUEST, YEAR, far_off};
use crate::PATIENCE;
use crate::keeping::databases::{enqueue_by_sql, is_sqlite};
use crate::keeping::{AGES, all, until};

const SHOUTING: &str = r#"<to xsl:version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"
    xmlns:shop="urn:shop"><xsl:value-of select="shop:upper(town)"/></to>"#;

/// Its runner must not meet format 1's messages, so this comes before them.
pub(crate) async fn fill(url: &str) -> Result<()> {
    let log = Log { end: 3, is_rejecting: true, ..Log::default() };
    let aq = without_judge(Config::default()).connector(log).connect(url).await?;
    let admin = aq.admin();
    queues(&admin).await?;
    admin.create_transform("v2_nil", JsonToXml::new().root("order").nil()).await?;
    admin.create_transform("v2_shout", Xslt::new(SHOUTING).function("{urn:shop}upper")).await?;
    grants(&admin, url).await?;
    bodies(&aq).await?;
    scheduled(&aq).await?;
    fanned_out(&aq).await?;
    limited(&aq).await?;
    misses(&aq, url).await?;
    lost_together(&aq).await?;
    recurring(&aq).await?;
    jobs(&aq).await?;
    aq.close().await;
    Ok(())
}

async fn queues(admin: &Admin) -> Result<()> {
    admin
        .create_table(TableSpec::new("v2_topics").multi_consumer().payload(BodyKind::Json))
        .await?;
    let plain = |name| QueueSpec::new(name).table("plain");
    for name in ["v2_intake", "v2_rejects", "v2_watched"] {
        admin.create_queue(plain(name)).await?;
    }
    admin.create_queue(plain("v2_requests").dedup_window(AGES)).await?;
    admin.create_queue(plain("v2_scheduled").dedup_window(AGES)).await?;
    admin.create_queue(plain("v2_lost").max_retries(1).retry_delay(Duration::ZERO)).await?;

    let topic = |name| QueueSpec::new(name).table("v2_topics").dedup_window(AGES);
    let limited = topic("v2_limited").rate_limit(RateLimit::per_second(50)).max_in_flight(9);
    let yearly = Subscriber::new("yearly").rate_limit(RateLimit::new(1, YEAR)).max_in_flight(2);
    let ruled = |name, rule| Subscriber::new(name).rule(rule);
    for (queue, name, subscribers) in [
        (limited, "v2_limited", vec![yearly]),
        (topic("v2_bodies"), "v2_bodies", vec!["reader".into()]),
        (topic("v2_fanout"), "v2_fanout", vec!["early".into(), "late".into(), "gone".into()]),
        (topic("v2_outbox"), "v2_outbox", vec![]),
        (topic("v2_ticks"), "v2_ticks", vec!["clock".into(), "other".into()]),
        (
            topic("v2_missed"),
            "v2_missed",
            vec![ruled("europe", "region = 'EU'"), ruled("share", "1 / tab.user_data.parts > 1")],
        ),
        (
            topic("v2_unchecked"),
            "v2_unchecked",
            vec![ruled("asia", "upper(region) = 'ASIA'"), ruled("uk", "upper(region) = 'UK'")],
        ),
    ] {
        admin.create_queue(queue).await?;
        for subscriber in subscribers {
            admin.add_subscriber(name, subscriber).await?;
        }
    }
    Ok(())
}

async fn grants(admin: &Admin, url: &str) -> Result<()> {
    let on_late = |grantee| Grant::on_subscriber(Privilege::Dequeue, "v2_fanout", "late", grantee);
    admin.add_user("v2_courier", "battery staple").await?;
    admin.grant_user(on_late("v2_courier")).await?;
    admin.grant_user(Grant::on_transform(Privilege::Execute, "v2_nil", "v2_courier")).await?;
    if !is_sqlite(url) {
        admin.grant(on_late("aq_user")).await?;
    }
    Ok(())
}

/// The queue stores JSON, and keeps how each was sent.
async fn bodies(aq: &Aq) -> Result<()> {
    let queue = aq.queue("v2_bodies");
    queue.enqueue(Message::text("[1]").with_correlation(binary_correlation(&[0, 255]))).await?;
    let bodies = [
        Body::map([("a", 2_i8)]),
        Body::object("shop.Order", &[3])?,
        with_amqp_sections(Body::json_text("null")?, AMQP_SECTIONS.into()),
    ];
    queue.enqueue_all(bodies.map(Message::new)).await?;
    aq.queue("v2_requests").enqueue("asked once").request_key(REQUEST).await.map(drop)
}

async fn scheduled(aq: &Aq) -> Result<()> {
    let queue = aq.queue("v2_scheduled");
    let next = async || queue.dequeue().wait(PATIENCE).await.map(Option::unwrap);
    queue.enqueue("failing").await?;
    next().await?.nack("first").retry_after(Duration::ZERO).await?;
    next().await?.nack("second").retry_after(AGES).await?;
    queue.enqueue("snoozed").await?;
    next().await?.snooze(AGES).await?;
    let reminder = Message::text("reminder").deliver_at(far_off()).with_dedup_key("invoice");
    queue.enqueue(reminder).owned_by("v2_courier").await?;
    let id = queue.enqueue("rescheduled").await?.id();
    assert!(queue.reschedule(id, far_off() + DAY).await?);
    Ok(())
}

/// Of the first, one copy is consumed, one is the dead letter of a removed subscriber, and one is
/// left. Nobody has touched the second.
async fn fanned_out(aq: &Aq) -> Result<()> {
    let queue = aq.queue("v2_fanout");
    queue.enqueue(Message::json(&1)?.with_dedup_key("begun")).await?;
    queue.dequeue().consumer("early").await?.unwrap().ack().await?;
    queue.dequeue().consumer("gone").await?.unwrap().reject("leaving").await?;
    aq.admin().remove_subscriber("v2_fanout", "gone").await?;
    let untouched = Message::json(&2)?.with_dedup_key("untouched").with_correlation("untouched");
    queue.enqueue(untouched).await.map(drop)
}

/// Uses the one delivery of the year.
async fn limited(aq: &Aq) -> Result<()> {
    let queue = aq.queue("v2_limited");
    queue.enqueue_all([Message::json(&1)?, Message::json(&2)?, Message::json(&3)?]).await?;
    queue.dequeue().consumer("yearly").wait(PATIENCE).await?.unwrap().ack().await
}

async fn misses(aq: &Aq, url: &str) -> Result<()> {
    let queue = aq.queue("v2_missed");
    let misplaced = Message::json(&json!({"region": "EU", "parts": 0}))?;
    queue.enqueue(misplaced).allow_no_recipients().await?;
    let unwanted = Message::json(&json!({"parts": 5}))?.with_property("region", "US");
    assert_eq!(queue.enqueue(unwanted).await.unwrap_err().kind(), ErrorKind::NoRecipients);
    let refused = async || Ok(aq.admin().stats("v2_missed").await?.routing.total.unrouted_refused);
    until(async || refused().await.map(|count: u64| count == 1)).await;

    // One rule turns it down, which is remembered until the other has been evaluated.
    enqueue_by_sql(url, "v2_unchecked", "{}", r#"{"region": "us"}"#).await;
    assert!(aq.queue("v2_unchecked").dequeue().consumer("asia").await?.is_none());
    Ok(())
}

/// With one retry, one shared loss makes suspects of both.
async fn lost_together(aq: &Aq) -> Result<()> {
    let queue = aq.queue("v2_lost");
    queue.enqueue_all(["one", "two"]).await?;
    detach(queue.dequeue().batch(2).await?, Duration::from_secs(1), 19).await?.into_receipts();
    let are_back = async || {
        let ready = all(queue.browse()).await?;
        Ok(ready.iter().filter(|message| message.attempts() == 1).count() == 2)
    };
    until(are_back).await;
    Ok(())
}

/// It has ticked, and its queue then refuses it, so that the sample stays as it is.
async fn recurring(aq: &Aq) -> Result<()> {
    let admin = aq.admin();
    let message = Message::json(&"tick")?.with_priority(3).with_correlation("c");
    let message = message.with_group_key("g").with_expiration(AGES).with_recipient("clock");
    let pulse = Recurring::new("v2_pulse", "v2_ticks", "* * * * * *", message);
    admin.add_recurring(pulse.time_zone("Europe/Berlin").catch_up(CatchUp::One)).await?;
    until(async || Ok(admin.recurring("v2_pulse").await?.last_tick.is_some())).await;
    admin.stop_queue("v2_ticks", Direction::Enqueue).await?;
    until(async || Ok(admin.recurring("v2_pulse").await?.error.is_some())).await;
    admin.purge("v2_ticks").await.map(drop)
}

/// A source gets a position and a gap, a route is rejected, and an endpoint asks for a pause.
async fn jobs(aq: &Aq) -> Result<()> {
    let admin = aq.admin();
    admin.add_link(Link::new("v2_log", "log://log.invalid").password(Secret::text("hush"))).await?;
    let source = Source::new("v2_reader", "topic@v2_log", "v2_intake");
    admin.add_source(source.rejects("v2_rejects")).await?;
    admin.add_subscriber("v2_outbox", Subscriber::new("to_log").forward_to("out@v2_log")).await?;
    aq.queue("v2_outbox").enqueue(Message::json(&1)?).await?;
    admin
        .register("v2_paused", Registration::new("v2_watched"), Endpoint::new("busy", "x"))
        .await?;
    aq.queue("v2_watched").enqueue("news").await?;

    let is_done = async || {
        Ok(admin.sources().await?.iter().any(|source| source.received == 1)
            && admin.propagations().await?.iter().any(|route| route.failures > 0)
            && admin.registrations().await?.iter().any(|it| it.paused_until.is_some()))
    };
    aq.runner().without_snapshots().notifier(Busy).run_until(until(is_done)).await
}
