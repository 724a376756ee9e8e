//! Queue definitions, compiled once and cached until a store calls them stale.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use aq_expr::Rule;
use aq_model::{Error, ErrorKind, Limits, Missing, Result, name};
use aq_store::{ClaimLimits, DeliveryLimits, DeliveryModes, QueueRecord, Tx};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::base::{Base, lend};
use super::merger::relays::IdleRelays;
use super::sieve::Sieves;
use super::transforms::{Compiled, JSON_SCHEMA, Transforms, check_source};
use crate::transformation::Transform;

/// Enough for any real burst of administration; past it the caller hears of the churn.
const MAX_RELOADS: u32 = 100;
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// A client that replies to ever new temporary queues must not remember them all.
const MAX_CACHED: usize = 10_000;

pub(crate) struct Queues {
    base: Arc<Base>,
    pub(super) transforms: Arc<Transforms>,
    first_load: tokio::sync::Mutex<()>,
    cache: Mutex<HashMap<String, Arc<QueueState>>>,
}

/// One version of a queue's definition.
pub(crate) struct QueueState {
    pub(crate) record: QueueRecord,
    pub(crate) subscribers: Vec<Subscription>,
    subscriber_index: HashMap<String, usize>,
    /// An error here is reported to senders only.
    pub(crate) schema: Option<Result<Arc<dyn Transform>>>,
    /// The transformations that calls have named. A change to any renews every queue.
    pub(super) named_transforms: Mutex<HashMap<String, Arc<dyn Transform>>>,
    /// What its stored rules are read with.
    pub(super) limits: Limits,
    /// Whether this process has done the queue's timed work before calling it empty.
    pub(super) tidied: AtomicBool,
    /// How many more buffered messages each sender may send before the backlog is counted again.
    pub(super) buffered_credit: Mutex<HashMap<Option<String>, u64>>,
    pub(super) sieves: Sieves,
    /// For each consumer, until when this client takes it that a delivery limit allows nothing.
    limited_until: Mutex<HashMap<String, Instant>>,
    quiet: Mutex<HashMap<String, Arc<Quiet>>>,
    idle_relays: Mutex<HashMap<String, Arc<IdleRelays>>>,
}

pub(crate) struct Subscription {
    pub(crate) key: String,
    pub(crate) name: String,
    pub(crate) rule: Option<Rule>,
    pub(crate) modes: DeliveryModes,
    pub(crate) is_remote: bool,
    pub(crate) limits: DeliveryLimits,
    /// An error here is reported to this subscriber only.
    pub(crate) transform: Option<Result<Arc<dyn Transform>>>,
}

impl QueueState {
    pub(crate) fn name(&self) -> &str {
        &self.record.name
    }

    /// Whether messages are read under a consumer name.
    pub(crate) fn has_named_consumers(&self) -> bool {
        self.record.table.settings.multi_consumer && !self.record.settings.is_exception
    }

    pub(crate) fn subscriber(&self, key: &str) -> Option<&Subscription> {
        self.subscriber_index.get(key).map(|&index| &self.subscribers[index])
    }

    pub(crate) fn claim_limits(&self, consumer: &str) -> ClaimLimits {
        let subscriber = self.subscriber(consumer).map(|subscriber| subscriber.limits);
        ClaimLimits {
            queue: self.record.settings.limits,
            subscriber: subscriber.unwrap_or_default(),
        }
    }

    /// A listener sees only that messages are due. It goes by what the last claim was told, or it
    /// and its dequeues would spin.
    pub(super) fn note_limited(&self, consumer: &str, retry_in: Option<Duration>) {
        const LONGEST_TRUST: Duration = Duration::from_millis(250);
        let until = Instant::now() + retry_in.unwrap_or_default().min(LONGEST_TRUST);
        self.limited_until.lock().insert(consumer.to_owned(), until);
    }

    pub(crate) fn limited_for(&self, consumer: &str) -> Option<Duration> {
        self.limited_until.lock().get(consumer)?.checked_duration_since(Instant::now())
    }

    /// The name as its subscriber spells it.
    pub(crate) fn consumer_name(&self, key: &str) -> Option<String> {
        let name = self.subscriber(key).map_or(key, |subscriber| &subscriber.name);
        (!name.is_empty()).then(|| name.to_owned())
    }

    /// Checks a consumer name against the kind of queue and gives its stored form.
    pub(crate) fn consumer_key(&self, consumer: Option<&str>) -> Result<String> {
        let queue = self.name();
        match (consumer, self.has_named_consumers()) {
            (Some(consumer), true) => name::key("consumer", consumer),
            (None, false) => Ok(String::new()),
            (None, true) => Err(Error::invalid(format!(
                "queue {queue:?} is a multi-consumer queue: name the consumer"
            ))
            .with_ora(25231)),
            (Some(consumer), false) => Err(Error::invalid(format!(
                "queue {queue:?} has no named consumers: leave out the consumer {consumer:?}"
            ))
            .with_ora(if self.record.settings.is_exception { 25243 } else { 24039 })),
        }
    }

    pub(crate) fn check_dequeue_enabled(&self) -> Result<()> {
        if self.record.settings.dequeue_enabled {
            Ok(())
        } else {
            Err(self.stopped("dequeue", 25226))
        }
    }

    pub(super) fn stopped(&self, direction: &str, ora: u32) -> Error {
        let message = format!("queue {:?} is stopped for {direction}; start it", self.name());
        Error::new(ErrorKind::Stopped, message).with_ora(ora)
    }

    pub(super) fn quiet(&self, consumer: &str) -> Arc<Quiet> {
        self.quiet.lock().entry(consumer.to_owned()).or_default().clone()
    }

    pub(super) fn idle_relays(&self, consumer: &str) -> Arc<IdleRelays> {
        self.idle_relays.lock().entry(consumer.to_owned()).or_default().clone()
    }
}

/// Follows one queue's definition through a call that may have to start again.
pub(crate) struct Reloads {
    pub(crate) queue: Arc<QueueState>,
    count: u32,
}

impl Reloads {
    pub(crate) fn of(queue: Arc<QueueState>) -> Self {
        Self { queue, count: 0 }
    }

    pub(crate) fn made_progress(&mut self) {
        self.count = 0;
    }

    /// Reads the definition again and returns `Ok` if that may cure `error`.
    ///
    /// A refusal that came from a cached definition may be out of date too, such as "stopped" or
    /// "no subscriber", so it stands only once the definition is known to be current.
    pub(crate) async fn after(&mut self, error: Error, queues: &Queues, tx: Tx<'_>) -> Result<()> {
        use ErrorKind::{
            InvalidInput, InvalidPayload, NoRecipients, NotFound, Stopped, TransformFailed,
            Unsupported,
        };
        let is_stale = error.kind() == ErrorKind::Stale;
        let from_definition = matches!(
            error.kind(),
            InvalidInput
                | InvalidPayload
                | NoRecipients
                | NotFound
                | Stopped
                | TransformFailed
                | Unsupported
        );
        self.count += 1;
        if !(is_stale || from_definition) || self.count > MAX_RELOADS {
            return Err(error);
        }
        let current = queues.load(tx, self.queue.name()).await?;
        let changed = !is_same_version(&current.record, &self.queue.record);
        self.queue = current;
        if is_stale || changed { Ok(()) } else { Err(error) }
    }
}

impl Queues {
    pub(super) fn new(base: &Arc<Base>, transforms: &Arc<Transforms>) -> Arc<Self> {
        let (first_load, cache) = Default::default();
        Arc::new(Self { base: base.clone(), transforms: transforms.clone(), first_load, cache })
    }

    /// The cached definition, which may be out of date, ready to be reloaded.
    pub(crate) async fn cached(&self, tx: Tx<'_>, name: &str) -> Result<Reloads> {
        let key = name::fold(name);
        let cached = || self.cache.lock().get(&key).cloned();
        // Tasks that start together would each open a connection to read the same definition.
        let _lock = match (cached(), tx.is_some()) {
            (Some(queue), _) => return Ok(Reloads { queue, count: 0 }),
            (None, false) => timeout(LONGEST_WAIT, self.first_load.lock()).await.ok(),
            (None, true) => None,
        };
        let queue = match cached() {
            Some(queue) => queue,
            None => self.load(tx, name).await?,
        };
        Ok(Reloads { queue, count: 0 })
    }

    /// The current definition, ready to be reloaded.
    pub(crate) async fn current(&self, name: &str) -> Result<Reloads> {
        Ok(Reloads { queue: self.load(None, name).await?, count: 0 })
    }

    /// The current definition. Inside a transaction it is read there, so that it is the one
    /// that the transaction sees and no second connection is needed.
    pub(crate) async fn load(&self, mut tx: Tx<'_>, name: &str) -> Result<Arc<QueueState>> {
        self.base.check_open()?;
        let key = name::queue_key(name).map_err(|error| error.with_ora(25200))?;
        let catalog = self
            .base
            .store
            .catalog()
            .read(lend(&mut tx).into(), Some(std::slice::from_ref(&key)))
            .await?;
        let Some(record) = catalog.queues.into_iter().next() else {
            self.cache.lock().remove(&key);
            let missing = Error::from(Missing::Queue(name.into()));
            return Err(missing.with_advice("create it first").with_ora(25205));
        };
        let cached = self.cache.lock().get(&key).cloned();
        if let Some(same) = cached.filter(|old| is_same_version(&old.record, &record)) {
            return Ok(same);
        }
        let state = Arc::new(self.compile_queue(tx, record).await?);
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(key, state.clone());
        Ok(state)
    }

    /// Fails as stale if the queue has another definition by now.
    pub(crate) async fn check_current(&self, queue: &QueueState) -> Result<()> {
        let current = self.load(None, queue.name()).await?;
        if is_same_version(&current.record, &queue.record) {
            Ok(())
        } else {
            Err(aq_store::stale())
        }
    }

    pub(crate) fn forget(&self, name: &str) {
        self.cache.lock().remove(&name::fold(name));
    }

    /// A named transformation as of this version of the queue. The store checks that version in
    /// every send and claim, so a call needs no look at the catalog to be up to date.
    pub(super) async fn transform_on(
        &self,
        tx: Tx<'_>,
        queue: &QueueState,
        name: &str,
    ) -> Result<Compiled> {
        let key = name::key("transformation", name)?;
        if let Some(known) = queue.named_transforms.lock().get(&key) {
            return Ok(known.clone());
        }
        let catalog = self
            .base
            .store
            .catalog()
            .read(tx.into(), Some(&[key.clone(), name::fold(queue.name())]))
            .await?;
        let transform = self.transforms.compiled(name, &catalog.definitions)?;
        // A transaction's snapshot may be older than the queue's definition here.
        if catalog.queues.iter().any(|read| is_same_version(read, &queue.record)) {
            queue.named_transforms.lock().insert(key, transform.clone());
        }
        Ok(transform)
    }

    pub(crate) async fn transform_to_read(
        &self,
        tx: Tx<'_>,
        queue: &QueueState,
        name: &str,
    ) -> Result<Compiled> {
        let transform = self.transform_on(tx, queue, name).await?;
        check_source(name, &*transform, &queue.record).map(|()| transform)
    }

    /// The one that the call names, or else the subscriber's own; none if no body is wanted.
    pub(super) async fn transform_to_take(
        &self,
        tx: Tx<'_>,
        queue: &QueueState,
        consumer: &str,
        named: Option<&str>,
        bodies: bool,
    ) -> Result<Option<Compiled>> {
        let transform = match named {
            Some(name) => Some(self.transform_to_read(tx, queue, name).await?),
            None if !bodies => None,
            None => queue.subscriber(consumer).and_then(|s| s.transform.clone()).transpose()?,
        };
        Ok(transform.filter(|_| bodies))
    }

    async fn compile_queue(&self, tx: Tx<'_>, record: QueueRecord) -> Result<QueueState> {
        let used = record.subscribers.iter().filter_map(|s| s.settings.transform.as_deref());
        let used: Vec<String> = used.map(name::fold).collect();
        let definitions = match used.as_slice() {
            [] => Vec::new(),
            names => self.base.store.catalog().read(tx.into(), Some(names)).await?.definitions,
        };
        let limits = self.base.config.limits.for_stored();
        let mut subscribers = Vec::with_capacity(record.subscribers.len());
        for subscriber in &record.subscribers {
            let settings = &subscriber.settings;
            let rule = settings.compile_rule(&limits);
            subscribers.push(Subscription {
                key: name::fold(&subscriber.name),
                name: subscriber.name.clone(),
                rule: rule.map_err(|e| e.context(format!("subscriber {:?}", subscriber.name)))?,
                modes: settings.modes,
                is_remote: settings.forward.is_some(),
                limits: settings.limits,
                transform: settings
                    .transform
                    .as_ref()
                    .map(|name| self.transforms.compiled(name, &definitions)),
            });
        }
        let schema = record.table.settings.schema.as_deref();
        Ok(QueueState {
            subscriber_index: subscribers
                .iter()
                .enumerate()
                .map(|(i, s)| (s.key.clone(), i))
                .collect(),
            subscribers,
            schema: schema.map(|schema| self.transforms.compile_stored(JSON_SCHEMA, schema)),
            named_transforms: Mutex::default(),
            limits,
            record,
            tidied: AtomicBool::new(false),
            buffered_credit: Mutex::default(),
            limited_until: Mutex::default(),
            sieves: Sieves::default(),
            quiet: Mutex::default(),
            idle_relays: Mutex::default(),
        })
    }
}

pub(crate) fn is_same_version(one: &QueueRecord, other: &QueueRecord) -> bool {
    (one.id, one.version) == (other.id, other.version)
}

pub(crate) fn takes_no_enqueue(exception_queue: &str) -> Error {
    Error::invalid(format!("{exception_queue:?} is an exception queue, which takes no enqueue"))
}

pub(crate) fn not_a_subscriber(name: &str, queue: &str) -> Error {
    Error::from(Missing::Subscriber { queue: queue.into(), name: name.into() }).with_ora(24035)
}

/// The last look that found nothing for a consumer name: the wake-ups since, and how long it holds
/// without any.
pub(super) type Quiet = tokio::sync::Mutex<Option<(watch::Receiver<()>, Instant)>>;
