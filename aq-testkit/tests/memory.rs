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
