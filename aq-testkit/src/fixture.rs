use std::time::Duration;

use aq_core::store::Store;

/// An empty database for one test, which no other test can see.
///
/// Tests run side by side, each on a tokio runtime of its own, so a fixture shares no connection
/// with another. A method that cannot do its job panics.
#[allow(async_fn_in_trait, reason = "the suite awaits these on the test's own thread")]
pub trait Fixture: Sized + 'static {
    /// The store under test.
    type Store: Store;

    /// Makes the database. The suite installs the schema, through [`Store::install`].
    async fn create() -> Self;

    /// Opens a store on the database that shares nothing else with those opened before, as another
    /// process would. A test keeps up to four transactions open on one store, while it makes other
    /// calls.
    async fn open(&self) -> Self::Store;

    /// Makes it as if this much time had passed, by moving the database's clock or by shifting all
    /// stored times back. Live clients keep their leases.
    ///
    /// The suite calls it only while no transaction is open, and expects it to wake nobody.
    async fn advance_clock(&self, by: Duration);

    /// Removes the database. It is called after a failed test too, once the stores are closed.
    async fn destroy(&self) {}
}
