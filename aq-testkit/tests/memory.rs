//! The behaviour suite on the in-memory store.

use std::time::Duration;

use aq_core::MemoryStore;

struct Memory(MemoryStore);

impl aq_testkit::Fixture for Memory {
    type Store = MemoryStore;

    async fn create() -> Self {
        Self(MemoryStore::new())
    }

    async fn open(&self) -> MemoryStore {
        self.0.clone()
    }

    async fn advance_clock(&self, by: Duration) {
        self.0.advance_clock(by);
    }
}

aq_testkit::behaviour_suite!(Memory);

/// It sits out every trial, so it needs a lease time that only this store can keep up with.
#[tokio::test]
async fn a_program_that_always_drops_a_whole_chunk_is_not_held_up_for_ever() -> aq_core::Result<()>
{
    use futures::{StreamExt, TryStreamExt};

    let config = aq_core::Config::default().lease_time(Duration::from_millis(120));
    let aq = aq_core::Aq::with_config(MemoryStore::new(), config).await?;
    aq.admin().create_queue(aq_core::QueueSpec::new("jobs").max_retries(0)).await?;
    let jobs = aq.queue("jobs");
    jobs.enqueue_all(["a", "b"]).await?;
    let mut failures =
        jobs.failures().await?.try_filter(|it| std::future::ready(it.dead_reason.is_some()));
    tokio::select! {
        () = jobs.consumer(None).chunks(2).for_each(async |chunk| drop(chunk)) => unreachable!(),
        death = tokio::time::timeout(Duration::from_secs(60), failures.try_next()) => {
            assert!(death.expect("it dies")?.is_some());
        }
    }
    Ok(())
}
