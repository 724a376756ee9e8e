//! What a sample must hold of format 2, read without changing it.

use aq::{Admin, Aq, Grant, RateLimit, Received, Result, State};
use aq_core::ext::{amqp_sections, correlation_bytes};

use super::{AMQP_SECTIONS, DAY, YEAR, far_off, is_within};
use crate::keeping::lines::{line_of, lines, named};
use crate::keeping::{AGES, Origin, all, text};

pub(crate) async fn everything(aq: &Aq, origin: Origin) -> Result<()> {
    let admin = aq.admin();
    assert_eq!(admin.is_copy().await?, origin != Origin::Export);
    limits(&admin).await?;
    grants(&admin, origin).await?;
    recurring(&admin, origin).await?;
    jobs(&admin, origin).await?;
    bodies(aq).await?;
    scheduled(aq).await?;
    misses(&admin, origin).await
}

async fn limits(admin: &Admin) -> Result<()> {
    let queue = admin.queue("v2_limited").await?;
    assert_eq!((queue.rate_limit, queue.max_in_flight), (Some(RateLimit::per_second(50)), Some(9)));
    let [yearly] = queue.subscribers.try_into().unwrap();
    assert_eq!((yearly.rate_limit, yearly.max_in_flight), (Some(RateLimit::new(1, YEAR)), Some(2)));
    Ok(())
}

async fn grants(admin: &Admin, origin: Origin) -> Result<()> {
    let sorted = |mut grants: Vec<Grant>| {
        grants.sort();
        lines(grants, |grant| {
            line_of!(grant.privilege, grant.queue, grant.subscriber, grant.transform)
        })
    };
    let expected = ["Execute | - | - | v2_nil", "Dequeue | v2_fanout | late | -"];
    let [user] = named("v2_", admin.users().await?).try_into().unwrap();
    assert_eq!(sorted(user.grants), expected);
    if origin == Origin::Postgres {
        assert_eq!(sorted(named("v2_", admin.grants().await?)), expected[1..]);
    }
    Ok(())
}

async fn recurring(admin: &Admin, origin: Origin) -> Result<()> {
    let r = admin.recurring("v2_pulse").await?;
    assert_eq!(
        line_of!(r.queue, r.cron, r.time_zone, r.catch_up, r.message.recipients()),
        r#"v2_ticks | * * * * * * | Europe/Berlin | One | ["clock"]"#
    );
    assert!(r.last_tick.is_some() && r.last_tick < r.next_tick);
    assert!(r.error.unwrap().contains("v2_ticks"));
    assert_eq!(r.is_held, origin != Origin::Export);
    Ok(())
}

async fn jobs(admin: &Admin, origin: Origin) -> Result<()> {
    let [s] = named("v2_", admin.sources().await?).try_into().unwrap();
    assert_eq!(
        line_of!(s.address, s.link, s.lost, s.last_loss, s.last_loss_at.is_some()),
        "topic | v2_log | 2 | records 0 and 1 | true"
    );
    let [paused] = named("v2_", admin.registrations().await?).try_into().unwrap();
    if origin != Origin::Export {
        assert!(paused.last_error.unwrap().contains("come back tomorrow"));
        assert!(paused.paused_until.is_some() || !is_within(DAY, paused.last_error_at.unwrap()));
    }
    Ok(())
}

async fn bodies(aq: &Aq) -> Result<()> {
    let stored = all(aq.queue("v2_bodies").browse().consumer("reader")).await?;
    let line = |m: &Received| {
        let sent = m.body().as_sent();
        line_of!(m.body().kind(), text(m), sent.kind(), sent.type_name())
    };
    assert_eq!(
        lines(&stored, line),
        [
            "Json | [1] | Text | -",
            r#"Json | {"a":2} | Map | -"#,
            "Json | [3] | Object | shop.Order",
            "Json | null | Json | -",
        ]
    );
    assert_eq!(correlation_bytes(stored[0].correlation().unwrap()).unwrap()[..], [0, 255]);
    assert_eq!(format!("{:?}", stored[1].body().as_sent().to_map()?), r#"{"a": Byte(2)}"#);
    assert_eq!(amqp_sections(stored[3].body()).unwrap(), AMQP_SECTIONS);
    Ok(())
}

async fn scheduled(aq: &Aq) -> Result<()> {
    let waiting = all(aq.queue("v2_scheduled").browse().states([State::Waiting])).await?;
    assert_eq!(
        lines(&waiting, |m| line_of!(text(m), m.attempts())),
        ["failing | 2", "snoozed | 0", "reminder | 0", "rescheduled | 0"]
    );
    let [failing, snoozed, reminder, rescheduled] = waiting.try_into().unwrap();
    assert_eq!(
        lines(failing.errors(), |e| line_of!(e.attempt, e.error)),
        ["1 | first", "2 | second"]
    );
    assert!(failing.errors().iter().all(|error| error.at >= failing.enqueued_at()));
    assert!(snoozed.due_at() >= snoozed.enqueued_at() + AGES);
    for (message, time) in [(reminder, far_off()), (rescheduled, far_off() + DAY)] {
        assert_eq!((message.delivery_time(), message.due_at()), (Some(time), time));
    }
    Ok(())
}

/// Their causes are kept for only three days, and an export has no statistics.
async fn misses(admin: &Admin, origin: Origin) -> Result<()> {
    if origin != Origin::Export {
        let routing = admin.stats("v2_missed").await?.routing;
        let counts =
            [&routing.total, routing.of_subscriber("europe"), routing.of_subscriber("share")];
        assert_eq!(
            lines(counts, |c| line_of!(c.rule_errors, c.rule_mismatches)),
            ["1 | 1", "0 | 1", "1 | 0"]
        );
        assert_eq!((routing.total.unrouted_dropped, routing.total.unrouted_refused), (1, 1));
    }
    Ok(())
}
