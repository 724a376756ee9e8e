//! How long the failure log is kept, and how it is read.

use std::sync::Arc;

use aq_core::notify::{Endpoint, Event, Notification, Notifier, Registration};
use aq_core::store::Via;
use async_trait::async_trait;
use tokio::sync::Semaphore;

use crate::support::*;

/// Gives a permit for each notification.
#[derive(Clone)]
struct Counter(Arc<Semaphore>);

#[async_trait]
impl Notifier for Counter {
    fn kind(&self) -> &str {
        "counter"
    }

    async fn send(&self, _: &Endpoint, _: &Notification) -> Result<()> {
        self.0.add_permits(1);
        Ok(())
    }
}

/// The sizes of the log's pages from the cursor on.
async fn pages(db: &Db, mut cursor: String) -> Result<Vec<usize>> {
    let queue =
        db.store.catalog().read(Via::Pool, Some(&["jobs".to_owned()])).await?.queues.remove(0);
    let mut sizes = Vec::new();
    loop {
        let page = db.store.statistics().failures(&queue, Some(&cursor)).await?;
        if page.failures.is_empty() {
            return Ok(sizes);
        }
        sizes.push(page.failures.len());
        cursor = page.cursor;
    }
}

async fn cursor(db: &Db) -> Result<String> {
    let queue =
        db.store.catalog().read(Via::Pool, Some(&["jobs".to_owned()])).await?.queues.remove(0);
    Ok(db.store.statistics().failures(&queue, None).await?.cursor)
}

pub(super) async fn the_log_stays_until_its_registrations_have_read_it(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    for (name, event) in [("alarm", Event::Failure), ("funeral", Event::DeadLetter)] {
        let registration = Registration::new("jobs").on(event);
        db.admin().register(name, registration, Endpoint::new("counter", name)).await?;
    }
    let start = cursor(db).await?;
    jobs.take().await?.nack("no").await?;
    db.advance_clock(48 * HOUR).await;
    let mut share = Some(aq_core::store::Maintain::From(0));
    while let Some(next) = share {
        share = db.store.messages().maintain(next).await?;
    }

    let heard = Counter(Arc::new(Semaphore::new(0)));
    tokio::spawn(db.brisk_client().await?.runner().notifier(heard.clone()).run());
    until(1, async || Ok(heard.0.available_permits())).await?;
    // The second registration has no use for the entry, and must not keep it either.
    Ok(until(Vec::<usize>::new(), async || pages(db, start.clone()).await).await?)
}

pub(super) async fn a_long_log_is_read_whole_and_in_pages(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(numbered(400)).await?;
    let start = cursor(db).await?;
    for _ in 0..4 {
        jobs.dequeue().batch(400).await?.nack("no").await?;
    }
    let pages = pages(db, start).await?;
    assert_eq!(pages.iter().sum::<usize>(), 1600);
    assert!(pages.len() > 1, "{pages:?}");
    Ok(())
}
