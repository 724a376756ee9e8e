//! The behaviour suite on the store, and its URL scheme.

use std::time::Duration;

use aq::{Config, ErrorKind, MemoryStore};
use metered_store::{Meter, Metered};

struct Database(MemoryStore);

impl aq_testkit::Fixture for Database {
    type Store = Metered<MemoryStore>;

    async fn create() -> Self {
        Self(MemoryStore::new())
    }

    async fn open(&self) -> Self::Store {
        Meter::default().wrap(self.0.clone())
    }

    async fn advance_clock(&self, by: Duration) {
        self.0.advance_clock(by);
    }
}

aq_testkit::behaviour_suite!(Database);

#[tokio::test]
async fn it_opens_by_its_own_url_scheme() -> aq::Result<()> {
    let meter = Meter::default();
    let config = meter.add_scheme(Config::default());
    let aq = config.clone().connect("metered:memory").await?;
    aq.admin().create_queue("jobs").await?;
    aq.queue("jobs").enqueue("sweep").await?;
    assert_eq!(meter.bytes(), 5);
    let job = aq.queue("jobs").dequeue().await?.expect("it was sent");
    assert_eq!(job.body().as_text()?, "sweep");
    job.ack().await?;

    assert_eq!(config.connect("metered:disk").await.unwrap_err().kind(), ErrorKind::InvalidInput);
    let unknown = aq::connect("metered:memory").await.unwrap_err();
    assert!(unknown.to_string().contains("unknown scheme"), "{unknown}");
    Ok(())
}
