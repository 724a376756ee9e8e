//! Names that live clients hold, and what lasts as long as they do.

use aq_core::ReservationSpec as Spec;

use crate::support::*;

async fn subscribers(db: &Db) -> Result<Vec<String>> {
    Ok(db.admin().queue("news").await?.subscribers.into_iter().map(|s| s.name).collect())
}

async fn has_queue(db: &Db, name: &str) -> Result<bool> {
    Ok(db.admin().queues().await?.iter().any(|queue| queue.name == name))
}

fn durable(terms: &str, subscriber: &str) -> Spec {
    Spec::new("feed").shared(terms).durable_subscriber("news", subscriber)
}

pub(super) async fn a_name_has_one_holder_and_its_case_counts(db: &Db) -> Verdict {
    let other = db.client().await?.admin();
    let held = db.admin().reserve(Spec::new("Till é")).await?;
    fails(other.reserve(Spec::new("Till é")).await, InUse).naming("Till é");
    fails(db.admin().reserve(Spec::new("Till é")).await, InUse);
    let _others = [
        other.reserve(Spec::new("till é")).await?,
        other.reserve(Spec::new("^till é")).await?,
        other.reserve(Spec::new("Till É")).await?,
        other.reserve(Spec::new("T".repeat(1200))).await?,
    ];
    held.release().await?;
    drop(other.reserve(Spec::new("Till é")).await?);
    for bad in [String::new(), "a\0".to_owned(), "a".repeat(1201)] {
        fails(other.reserve(Spec::new(bad)).await, InvalidInput);
    }
    Ok(())
}

pub(super) async fn of_many_that_race_for_a_name_one_gets_it(db: &Db) -> Verdict {
    let clients = [db.client().await?, db.client().await?, db.client().await?];
    let race = clients.iter().map(async |client| client.admin().reserve(Spec::new("till")).await);
    let results = futures::future::join_all(race).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    assert!(results.iter().filter_map(|r| r.as_ref().err()).all(|error| error.kind() == InUse));
    Ok(())
}

pub(super) async fn a_temporary_queue_goes_on_release_drop_or_close(db: &Db) -> Verdict {
    let spec = Spec::new("inbox").temporary_queue(jobs().table("inboxes"));
    let inbox = db.admin().reserve(spec.clone()).await?;
    db.queue("jobs").enqueue("a").await?;
    inbox.release().await?;
    fails(db.queue("jobs").enqueue("a").await, NotFound);

    let inbox = db.admin().reserve(spec.clone()).await?;
    assert_eq!(db.census("jobs").await?, "empty");
    drop(inbox);
    until(false, async || has_queue(db, "jobs").await).await?;

    let other = db.client().await?;
    let _inbox = other.admin().reserve(spec.clone()).await?;
    other.close().await;
    assert!(!has_queue(db, "jobs").await?);

    db.jobs(jobs()).await?;
    fails(db.admin().reserve(spec.clone()).await, AlreadyExists);
    fails(db.admin().reserve(spec.shared("")).await, InvalidInput);
    assert!(has_queue(db, "jobs").await?);
    Ok(())
}

pub(super) async fn a_temporary_subscriber_goes_with_its_last_holder(db: &Db) -> Verdict {
    db.news(&[]).await?;
    let spec = |terms, name| Spec::new("feed").shared(terms).temporary_subscriber("news", name);
    let first = db.admin().reserve(spec("all", "a")).await?;
    let other = db.client().await?.admin();
    fails(other.reserve(spec("some", "b")).await, InUse).naming("all");
    let second = other.reserve(spec("all", "b")).await?;
    assert_eq!(second.subscriber(), Some("a"));
    first.release().await?;
    assert_eq!(subscribers(db).await?, ["a"]);
    second.release().await?;
    assert_eq!(subscribers(db).await?, NOTHING);
    Ok(())
}

pub(super) async fn a_durable_subscriber_stays_until_it_is_replaced_or_cancelled(
    db: &Db,
) -> Verdict {
    let (news, admin) = (db.news(&[]).await?, db.admin());
    admin.reserve(durable("all", "a")).await?.release().await?;
    news.enqueue("old").await?;
    admin.reserve(durable("all", "a")).await?.release().await?;
    fails(admin.reserve(durable("some", "a").kind("other")).await, InUse);
    assert_eq!(db.census("news").await?, "1 ready");

    let held = admin.reserve(durable("some", "a")).await?;
    news.enqueue("new").await?;
    assert_eq!(news.browse().labels().await?, ["new"]);
    assert_eq!(admin.reserved_subscriber("feed").await?, Some(("news".into(), "a".into())));
    fails(admin.cancel_reservation("feed").await, InUse);
    held.release().await?;
    admin.cancel_reservation("feed").await?;
    assert_eq!(subscribers(db).await?, NOTHING);
    fails(admin.cancel_reservation("feed").await, NotFound);
    Ok(())
}

pub(super) async fn a_subscriber_that_was_there_before_is_never_removed(db: &Db) -> Verdict {
    let (news, admin) = (db.news(&["a"]).await?, db.admin());
    news.enqueue("kept").await?;
    for terms in ["all", "some"] {
        let held = admin.reserve(durable(terms, "a")).await?;
        assert_eq!(held.subscriber(), Some("a"));
        held.release().await?;
    }
    fails(admin.cancel_reservation("feed").await, NotFound);
    fails(admin.reserve(durable("all", "A")).await, AlreadyExists);
    fails(admin.reserve(Spec::new("x").temporary_subscriber("news", "a")).await, AlreadyExists);
    assert_eq!(db.census_of("news", "a").await?, "1 ready");
    Ok(())
}

pub(super) async fn a_subscriber_that_an_administrator_made_anew_is_no_longer_owned(
    db: &Db,
) -> Verdict {
    let (news, admin) = (db.news(&[]).await?, db.admin());
    admin.reserve(durable("all", "a")).await?.release().await?;
    fails(admin.reserve(Spec::new("x").durable_subscriber("news", "a")).await, AlreadyExists);
    admin.remove_subscriber("news", "a").await?;
    admin.add_subscriber("news", "a").await?;
    news.enqueue("kept").await?;
    admin.reserve(durable("some", "a")).await?.release().await?;
    assert_eq!(db.census_of("news", "a").await?, "1 ready");

    let altered = admin.reserve(Spec::new("x").temporary_subscriber("news", "b")).await?;
    admin.alter_subscriber("news", Subscriber::new("b").rule("priority = 1")).await?;
    altered.release().await?;
    assert_eq!(subscribers(db).await?, ["a"]);
    Ok(())
}

pub(super) async fn what_a_dead_client_held_ends_and_it_learns_of_that(db: &Db) -> Verdict {
    db.news(&[]).await?;
    let stalled = db.brisk_client().await?;
    let (admin, mut outages) = (stalled.admin(), Box::pin(stalled.outages()));
    let inbox = admin.reserve(Spec::new("inbox").temporary_queue(jobs())).await?;
    let _feed = admin.reserve(durable("all", "lasting")).await?;
    let _tap = admin.reserve(Spec::new("tap").temporary_subscriber("news", "passing")).await?;
    let sweeper = db.brisk_client().await?;
    let _kept =
        sweeper.admin().reserve(Spec::new("k").temporary_subscriber("news", "live")).await?;

    stalled.faults.cut_off();
    assert_eq!(outages.next().await.unwrap().kind(), Unavailable);
    until(["lasting", "live"], async || subscribers(db).await).await?;
    until(false, async || has_queue(db, "jobs").await).await?;
    db.admin().cancel_reservation("feed").await?;
    stalled.faults.clear();
    inbox.lost().await;
    Ok(())
}

pub(super) async fn a_release_during_an_outage_follows_afterwards(db: &Db) -> Verdict {
    let client = db.brisk_client().await?;
    let inbox = client.admin().reserve(Spec::new("inbox").temporary_queue(jobs())).await?;
    client.faults.block(Call::Other);
    fails(inbox.release().await, Unavailable);
    assert!(has_queue(db, "jobs").await?);
    client.faults.clear();
    until(false, async || has_queue(db, "jobs").await).await?;
    Ok(())
}
