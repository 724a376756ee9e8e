//! The doctor's findings about queues and runners.

use aq_core::monitoring::{Finding, FindingKind, SnapshotSettings};
use aq_core::notify::{Endpoint, Notification, Notifier, Registration};
use aq_core::{Error, Scope};

use crate::support::*;

/// Each finding in words, such as `critical no_consumer news/Ann`.
async fn verdicts(db: &Db) -> Result<Vec<String>> {
    let words = |finding: Finding| {
        let place = Vec::from_iter(finding.queue.into_iter().chain(finding.consumer)).join("/");
        format!("{} {} {place}", finding.severity, finding.kind)
    };
    Ok(db.findings(HOUR).await?.into_iter().map(words).collect())
}

pub(super) async fn an_old_backlog_is_judged_by_who_consumes_it(db: &Db) -> Verdict {
    let news = db.news(&["Ann", "bob"]).await?;
    news.enqueue_all(numbered(3)).await?;
    news.drain_as("bob").await?;
    assert_eq!(verdicts(db).await?, NOTHING);
    db.advance_clock(2 * HOUR).await;
    assert_eq!(verdicts(db).await?, ["critical no_consumer news/Ann"]);
    assert!(
        db.findings(HOUR).await?[0].problem.starts_with("3 messages ready, the oldest due 2 h ago")
    );

    let mut consumer = news.consumer("ann");
    until(["warning slow_consumer news/Ann"], async || verdicts(db).await).await?;
    db.admin().take_snapshot().await?;
    db.advance_clock(HOUR).await;
    until(["critical slow_consumer news/Ann"], async || verdicts(db).await).await?;

    consumer.try_next().await?.unwrap().ack().await?;
    assert_eq!(verdicts(db).await?, ["warning slow_consumer news/Ann"]);
    assert!(db.findings(HOUR).await?[0].problem.contains("1 consumed in the last"));
    Ok(())
}

pub(super) async fn a_stopped_queue_is_a_finding_once_it_has_a_backlog(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    db.admin().stop_queue("jobs", Direction::Dequeue).await?;
    assert_eq!(verdicts(db).await?, NOTHING);
    jobs.enqueue("a").await?;
    assert_eq!(verdicts(db).await?, ["critical stopped_queue jobs"]);
    db.admin().stop_queue("jobs", Direction::Both).await?;
    assert_eq!(verdicts(db).await?, ["warning stopped_queue jobs"]);
    Ok(())
}

pub(super) async fn dead_letters_are_a_warning_while_they_grow(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a", "b"]).await?;
    jobs.take().await?.reject("no").await?;
    db.admin().take_snapshot().await?;
    assert_eq!(verdicts(db).await?, ["note dead_letters jobs"]);
    jobs.take().await?.reject("no").await?;
    assert_eq!(verdicts(db).await?, ["warning dead_letters_growing jobs"]);
    db.admin().take_snapshot().await?;
    db.advance_clock(HOUR).await;
    assert_eq!(verdicts(db).await?, ["note dead_letters jobs"]);
    Ok(())
}

pub(super) async fn missing_snapshots_are_noted(db: &Db) -> Verdict {
    let is_noted = async || {
        let all = db.admin().doctor().await?;
        Ok::<_, Error>(all.iter().any(|finding| finding.kind == FindingKind::NoSnapshots))
    };
    db.jobs(jobs()).await?;
    db.admin().set_snapshot_settings(SnapshotSettings::new(HOUR, 9 * HOUR)?).await?;
    assert!(is_noted().await?);
    db.admin().take_snapshot().await?;
    assert!(!is_noted().await?);
    db.advance_clock(4 * HOUR).await;
    assert!(is_noted().await?);
    Ok(())
}

pub(super) async fn propagation_that_is_unserved_disabled_or_failing_is_found(db: &Db) -> Verdict {
    let ((far, near), news) = (db.linked().await?, db.news(&[]).await?);
    db.admin().add_subscriber("news", Subscriber::new("out").forward_to("inbox@far")).await?;
    news.enqueue("a").await?;
    assert_eq!(verdicts(db).await?, ["warning no_runner news/out"]);
    db.advance_clock(2 * HOUR).await;
    assert_eq!(verdicts(db).await?, ["critical no_runner news/out"]);
    db.admin().disable_propagation(Scope::queue("news")).await?;
    assert_eq!(verdicts(db).await?, ["warning propagation_disabled news/out"]);
    db.admin().enable_propagation(Scope::queue("news")).await?;

    tokio::spawn(near.runner().run());
    until(["critical propagation_failing news/out"], async || verdicts(db).await).await?;
    let names_the_target =
        |found: Vec<Finding>| found.iter().any(|f| f.problem.contains("\"inbox\""));
    until(true, async || db.findings(HOUR).await.map(names_the_target)).await?;
    far.admin().create_queue("inbox").await?;
    Ok(until(NOTHING, async || verdicts(db).await).await?)
}

pub(super) async fn a_source_that_is_unserved_or_failing_is_found(db: &Db) -> Verdict {
    db.jobs(jobs()).await?;
    db.admin().add_link(aq_core::Link::new("broker", "log://127.0.0.1:1")).await?;
    db.admin().add_source(aq_core::Source::new("old", "jobs@broker", "jobs")).await?;
    assert_eq!(verdicts(db).await?, ["warning no_runner jobs"]);
    db.admin().force_drop_queue("jobs").await?;
    assert_eq!(verdicts(db).await?, ["warning source_failing jobs"]);
    Ok(())
}

pub(super) async fn a_registration_that_is_unserved_or_failing_is_found(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    db.admin()
        .register("bell", Registration::new("jobs"), Endpoint::new("broken", "tower"))
        .await?;
    assert_eq!(verdicts(db).await?, ["warning no_runner jobs"]);
    jobs.enqueue("a").await?;
    tokio::spawn(db.runner().notifier(Broken).run());
    until(["warning notification_failing jobs"], async || verdicts(db).await).await?;
    assert!(db.findings(HOUR).await?[0].problem.contains("cracked"));
    Ok(())
}

struct Broken;

#[async_trait::async_trait]
impl Notifier for Broken {
    fn kind(&self) -> &str {
        "broken"
    }

    async fn send(&self, _: &Endpoint, _: &Notification) -> Result<()> {
        Err(Error::new(Unavailable, "the bell is cracked"))
    }
}
