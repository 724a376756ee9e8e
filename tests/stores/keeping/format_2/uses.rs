//! Goes on working with what format 2 added, which shows the parts that no listing has.

use aq::{Aq, Authenticator, Direction, ErrorKind, Message, Recurring, Result};
use aq_core::ext::{EnqueueExt, RequestKey, only_owned_by};
use serde_json::json;

use super::peers::Log;
use super::{REQUEST, YEAR, is_within};
use crate::PATIENCE;
use crate::keeping::{AGES, Origin, all, drain, text, until};

pub(crate) async fn everything(aq: &Aq, origin: Origin) -> Result<()> {
    aq.admin().adopt().await?;
    grants(aq).await?;
    transforms(aq).await?;
    keys(aq).await?;
    fanned_out(aq).await?;
    limited(aq, origin).await?;
    unchecked(aq, origin).await?;
    suspects(aq).await?;
    recurring(aq).await?;
    jobs(aq, origin).await
}

async fn grants(aq: &Aq) -> Result<()> {
    let courier = Authenticator::new(aq).log_in("v2_courier", "battery staple").await?;
    courier.require_subscriber("v2_fanout", "late").await?;
    courier.require_transform("v2_nil").await?;
    assert!(courier.require_subscriber("v2_fanout", "early").await.is_err());
    assert!(courier.require_transform("v2_shout").await.is_err());
    Ok(())
}

async fn transforms(aq: &Aq) -> Result<()> {
    let order = aq.transformer("v2_nil").apply(Message::json(&json!({"note": null}))?).await?;
    assert!(order.body().as_text()?.contains(r#"xsi:nil="true""#));
    let label = aq.transformer("v2_shout").apply(Message::xml("<town>Lund</town>")?).await?;
    assert!(label.body().as_text()?.contains(">LUND<"));
    Ok(())
}

async fn keys(aq: &Aq) -> Result<()> {
    let repeat = |request| aq.queue("v2_requests").enqueue("asked once").request_key(request);
    assert!(repeat(REQUEST).await?.is_duplicate());
    let other = repeat(RequestKey { fingerprint: 12, ..REQUEST }).await;
    assert_eq!(other.unwrap_err().kind(), ErrorKind::AlreadyExists);

    let cancel = |user| only_owned_by(aq.queue("v2_scheduled").cancel("invoice"), user);
    assert_eq!((cancel("shop").await?, cancel("v2_courier").await?), (false, true));
    Ok(())
}

async fn fanned_out(aq: &Aq) -> Result<()> {
    let (admin, queue) = (aq.admin(), aq.queue("v2_fanout"));
    assert_eq!(admin.redrive("v2_fanout").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(admin.purge("AQ$_v2_topics_E").await?, 1);
    // Only its count of copies still tells that one was consumed.
    assert!(!queue.cancel("begun").await?);

    let again = Message::json(&3)?.with_dedup_key("untouched");
    assert!(queue.enqueue(again.clone()).await?.is_duplicate());
    admin.purge("v2_fanout").correlation("untouched").await?;
    assert!(!queue.enqueue(again).await?.is_duplicate());
    assert_eq!(drain(aq, "v2_fanout", Some("late")).await?, ["1", "3"]);
    Ok(())
}

/// An export does not carry the time of the last delivery.
async fn limited(aq: &Aq, origin: Origin) -> Result<()> {
    let [next, _] =
        all(aq.queue("v2_limited").browse().consumer("yearly")).await?.try_into().unwrap();
    let is_spent = origin != Origin::Export && is_within(YEAR, next.enqueued_at());
    let delivered = drain(aq, "v2_limited", Some("yearly")).await?;
    assert!(delivered.len() <= usize::from(!is_spent), "{delivered:?}");
    Ok(())
}

/// The message counts as dropped once the second rule has turned it down too.
async fn unchecked(aq: &Aq, origin: Origin) -> Result<()> {
    let dropped = async || {
        aq.admin().stats("v2_unchecked").await.map(|stats| stats.routing.total.unrouted_dropped)
    };
    assert_eq!(dropped().await?, 0);
    assert_eq!(drain(aq, "v2_unchecked", Some("uk")).await?, [""; 0]);
    if origin != Origin::Export {
        assert_eq!(dropped().await?, 1);
    }
    Ok(())
}

/// Each comes alone, and the shared loss has not cost it its one retry.
async fn suspects(aq: &Aq) -> Result<()> {
    let queue = aq.queue("v2_lost");
    for body in ["one", "two"] {
        let mut batch = queue.dequeue().wait(PATIENCE).batch(2).await?.into_iter();
        let (suspect, other) = (batch.next().unwrap(), batch.next());
        assert_eq!((text(&suspect), suspect.attempts(), other.is_none()), (body.into(), 1, true));
        suspect.nack("on its own").retry_after(AGES).await?;
    }
    let counts = aq.admin().stats("v2_lost").await?.total;
    assert_eq!((counts.waiting, counts.dead), (2, 0));
    Ok(())
}

async fn recurring(aq: &Aq) -> Result<()> {
    let admin = aq.admin();
    let last_tick = admin.recurring("v2_pulse").await?.last_tick;
    admin.start_queue("v2_ticks", Direction::Enqueue).await?;
    let m = aq.queue("v2_ticks").dequeue().consumer("clock").wait(PATIENCE).await?.unwrap();
    assert!(Recurring::tick_of(&m) > last_tick);
    assert_eq!((&*text(&m), m.priority(), m.expiration()), (r#""tick""#, 3, Some(AGES)));
    assert_eq!([m.correlation(), m.group_key()], ["c", "g"].map(Some));
    m.ack().await?;
    admin.remove_recurring("v2_pulse").await?;
    assert_eq!(drain(aq, "v2_ticks", Some("other")).await?, [""; 0]);
    Ok(())
}

/// The source reads on from its position, and the rejected message goes out under a new key.
async fn jobs(aq: &Aq, origin: Origin) -> Result<()> {
    let log = Log { end: 4, ..Log::default() };
    let is_done = async || {
        let has_read = aq.admin().stats("v2_intake").await?.total.ready >= 2;
        Ok(has_read && !log.accepted.lock().unwrap().is_empty())
    };
    aq.runner().without_snapshots().connector(log.clone()).run_until(until(is_done)).await?;
    assert_eq!(drain(aq, "v2_intake", None).await?, ["record 2", "record 3"]);
    let [key] = log.accepted.lock().unwrap().clone().try_into().unwrap();
    if origin != Origin::Export {
        assert_eq!(key.split(':').count(), 3, "{key}");
    }
    Ok(())
}
