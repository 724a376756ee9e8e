//! The database of one test, and its clients.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use aq_core::monitoring::Finding;
use aq_core::store::{Store, StoreTransaction};
use aq_core::{Aq, Config, Delivery, Queue, QueueSpec, Result, Stats};
use async_trait::async_trait;

use super::faults::Faults;
use super::faulty_store::FaultyStore;
use super::suffix::SuffixKind;
use super::{HOUR, QueueExt, delayed, news, until};
use crate::Fixture;

/// Its poll interval outlasts any test, so a waiter that returns was woken.
pub(crate) fn config() -> Config {
    Config::default()
        .poll_interval(HOUR)
        .transform_kind(Arc::new(SuffixKind))
        .connector(super::Log::default())
}

/// A [`Fixture`] without its types, so that the behaviours are compiled once for all stores.
#[async_trait(?Send)]
trait AnyFixture {
    async fn open_store(&self) -> Arc<dyn Store>;
    async fn pass_time(&self, span: Duration);
    async fn another(&self) -> Rc<dyn AnyFixture>;
    async fn remove(&self);
}

#[async_trait(?Send)]
impl<F: Fixture> AnyFixture for F {
    async fn open_store(&self) -> Arc<dyn Store> {
        Arc::new(self.open().await)
    }

    async fn pass_time(&self, span: Duration) {
        self.advance_clock(span).await;
    }

    async fn another(&self) -> Rc<dyn AnyFixture> {
        Rc::new(F::create().await)
    }

    async fn remove(&self) {
        self.destroy().await;
    }
}

/// What one process would have. It dereferences to its [`Aq`].
#[derive(Clone)]
pub(crate) struct Client {
    aq: Aq,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) faults: Arc<Faults>,
}

impl Client {
    pub(crate) async fn start(store: Arc<dyn Store>, config: Config) -> Result<Self> {
        let faults = Arc::new(Faults::default());
        let aq = Aq::with_config(FaultyStore::new(store.clone(), faults.clone()), config).await?;
        Ok(Self { aq: aq.erased(), store, faults })
    }

    /// For a brisk client, whose links with the scheme `far` lead to this one's database.
    pub(crate) fn as_far(&self, config: Config) -> Config {
        let (store, faults) = (self.store.clone(), self.faults.clone());
        let open = move |_| std::future::ready(Ok(FaultyStore::new(store.clone(), faults.clone())));
        config.lease_time(Db::BRISK_LEASE).scheme("far", open)
    }

    /// A transaction whose end AQ does not see, like one that the application opens with sqlx.
    pub(crate) async fn begin_foreign(&self) -> Result<Box<dyn StoreTransaction>> {
        self.store.begin().await
    }
}

impl Deref for Client {
    type Target = Aq;

    fn deref(&self) -> &Aq {
        &self.aq
    }
}

/// It dereferences to the first client.
pub(crate) struct Db {
    fixture: Rc<dyn AnyFixture>,
    first: Client,
    others: RefCell<Vec<Client>>,
    other_databases: RefCell<Vec<Rc<dyn AnyFixture>>>,
}

impl Db {
    pub(crate) async fn start(fixture: Rc<impl Fixture>) -> Result<Self> {
        let first = Client::start(fixture.open_store().await, config()).await?;
        Ok(Self { fixture, first, others: RefCell::default(), other_databases: RefCell::default() })
    }

    pub(crate) async fn clean_up(&self) {
        for client in self.others.take().iter().chain([&self.first]) {
            client.faults.clear();
            client.close().await;
        }
        for database in self.other_databases.take() {
            database.remove().await;
        }
    }

    pub(crate) async fn open_store(&self) -> Arc<dyn Store> {
        self.fixture.open_store().await
    }

    /// Another client, as of another process.
    pub(crate) async fn client(&self) -> Result<Client> {
        self.client_with(config()).await
    }

    pub(crate) async fn client_with(&self, config: Config) -> Result<Client> {
        let client = Client::start(self.open_store().await, config).await?;
        self.others.borrow_mut().push(client.clone());
        Ok(client)
    }

    /// Another client, whose leases lapse soon if it stalls and whose time manager runs often.
    pub(crate) async fn brisk_client(&self) -> Result<Client> {
        self.client_with(config().lease_time(Self::BRISK_LEASE)).await
    }

    /// Clients that all start at the same moment on another database, which has no schema yet.
    pub(crate) async fn clients_of_a_new_database(&self, count: usize) -> Result<Vec<Client>> {
        let database = self.fixture.another().await;
        self.other_databases.borrow_mut().push(database.clone());
        let start = async |_| Client::start(database.open_store().await, config()).await;
        let clients = futures::future::try_join_all((0..count).map(start)).await?;
        self.others.borrow_mut().extend(clients.clone());
        Ok(clients)
    }

    /// A client of another database, and a brisk one of this that has the link `far` to it. What
    /// goes over the link meets the faults of the first.
    pub(crate) async fn linked(&self) -> Result<(Client, Client)> {
        let far = self.clients_of_a_new_database(1).await?.remove(0);
        let near = self.linked_client(&far).await?;
        near.admin().add_link(aq_core::Link::new("far", "far://hub")).await?;
        Ok((far, near))
    }

    pub(crate) async fn linked_client(&self, far: &Client) -> Result<Client> {
        self.linked_client_with(far, config()).await
    }

    pub(crate) async fn linked_client_with(&self, far: &Client, config: Config) -> Result<Client> {
        self.client_with(far.as_far(config)).await
    }

    pub(crate) const BRISK_LEASE: Duration = Duration::from_millis(1500);

    pub(crate) async fn advance_clock(&self, by: Duration) {
        self.fixture.pass_time(by).await;
    }

    pub(crate) fn has_single_writer(&self) -> bool {
        self.store.capabilities().single_writer
    }

    /// Marks a behaviour that writes beside an open transaction. `build.rs` looks for this call.
    pub(crate) fn needs_concurrent_writers(&self) {
        assert!(!self.has_single_writer(), "add `single_writer` to this store's behaviour_suite!");
    }

    /// Creates the queue `jobs` as `spec` says.
    pub(crate) async fn jobs(&self, spec: QueueSpec) -> Result<Queue> {
        self.create("jobs", spec).await
    }

    /// Creates the queue `jobs` with these messages in it.
    pub(crate) async fn jobs_holding(&self, labels: &[&str]) -> Result<Queue> {
        let jobs = self.jobs(super::jobs()).await?;
        jobs.enqueue_all(labels.iter().copied()).await?;
        Ok(jobs)
    }

    /// Creates the queue `jobs` with one message in each state, labelled by that state. The
    /// delivery is that of the one in flight.
    pub(crate) async fn jobs_in_every_state(&self) -> Result<(Queue, Delivery)> {
        let jobs = self.jobs(super::jobs().retention(HOUR)).await?;
        jobs.enqueue_all(["processed", "dead", "in_flight", "ready"]).await?;
        jobs.enqueue(delayed("waiting", HOUR)).await?;
        jobs.take().await?.ack().await?;
        jobs.take().await?.reject("no").await?;
        let held = jobs.take().await?;
        Ok((jobs, held))
    }

    /// Creates the usual queue `news` with these subscribers.
    pub(crate) async fn news(&self, subscribers: &[&str]) -> Result<Queue> {
        self.news_as(news(), subscribers).await
    }

    pub(crate) async fn news_as(&self, spec: QueueSpec, subscribers: &[&str]) -> Result<Queue> {
        let news = self.create("news", spec).await?;
        for subscriber in subscribers {
            self.admin().add_subscriber("news", *subscriber).await?;
        }
        Ok(news)
    }

    /// Creates a single-consumer queue with the default settings.
    pub(crate) async fn plain(&self, name: &str) -> Result<Queue> {
        self.create(name, name.into()).await
    }

    pub(crate) async fn create(&self, name: &str, spec: QueueSpec) -> Result<Queue> {
        self.admin().create_queue(spec).await?;
        Ok(self.queue(name))
    }

    /// A queue's counts in words, such as `2 ready, 1 dead`, or `empty`.
    pub(crate) async fn census(&self, queue: &str) -> Result<String> {
        Ok(census(&self.admin().stats(queue).await?.total))
    }

    pub(crate) async fn census_of(&self, queue: &str, consumer: &str) -> Result<String> {
        Ok(census(&self.admin().stats(queue).await?.consumers[consumer]))
    }

    /// The doctor's findings, without those about the server, which other tests share.
    pub(crate) async fn findings(&self, patience: Duration) -> Result<Vec<Finding>> {
        let all = self.admin().doctor().patience(patience).await?;
        Ok(all.into_iter().filter(|finding| finding.queue.is_some()).collect())
    }

    pub(crate) async fn until_census(&self, queue: &str, expected: &str) -> Result<()> {
        until(expected, async || self.census(queue).await).await
    }
}

impl Deref for Db {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.first
    }
}

fn census(stats: &Stats) -> String {
    let counts = [
        (stats.ready, "ready"),
        (stats.waiting, "waiting"),
        (stats.in_flight, "in flight"),
        (stats.processed, "processed"),
        (stats.dead, "dead"),
    ];
    let present = counts.iter().filter(|(count, _)| *count > 0);
    let words: Vec<_> = present.map(|(count, state)| format!("{count} {state}")).collect();
    if words.is_empty() { "empty".to_owned() } else { words.join(", ") }
}
