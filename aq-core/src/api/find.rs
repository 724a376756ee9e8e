//! The search for a message in all queues.

use std::collections::{BTreeMap, HashSet};
use std::time::SystemTime;

use aq_model::ext::facts;
use aq_model::{
    AttemptError, DeadLetter, Error, ErrorKind, Message, MessageId, Received, Result, State,
    into_future, name, opaque_debug,
};
use aq_store::{CopyKey, QueueRecord, View};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::admin::{Admin, sorted_by_name};
use crate::catalog::forward::Forward;
use crate::catalog::nodes::{DownNodes, UnreachableQueue};
use crate::engine::filter::Matcher;
use crate::engine::scan::Pager;

/// How many queues are read at a time.
const AT_ONCE: usize = 4;

/// One consumer's copy of a message, without the content, from [`Admin::find`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FoundCopy {
    /// The message's id.
    pub id: MessageId,
    /// The queue in which a browse shows it. For a dead letter that is the one it was sent to,
    /// unless only its exception queue may be read.
    pub queue: String,
    /// Its subscriber or recipient; `None` on a single-consumer queue.
    pub consumer: Option<String>,
    /// Its state.
    pub state: State,
    /// The message's correlation.
    pub correlation: Option<String>,
    /// How many deliveries have failed.
    pub attempts: u32,
    /// When it was enqueued.
    pub enqueued_at: SystemTime,
    /// When it became ready or will; `None` once it is processed or dead.
    pub due_at: Option<SystemTime>,
    /// When it was consumed.
    pub dequeued_at: Option<SystemTime>,
    /// Why it last failed.
    pub last_error: Option<String>,
    /// Its latest ten failed attempts, oldest first.
    pub errors: Vec<AttemptError>,
    /// Why it died, and in which queue.
    pub dead_letter: Option<DeadLetter>,
    /// Where its subscriber forwards. It has gone there once it is processed.
    pub forward_to: Option<Forward>,
    /// The id that it had in the queue from which it was forwarded.
    pub forwarded_from: Option<String>,
}

impl FoundCopy {
    fn of(queue: &QueueRecord, received: &Received) -> Self {
        let subscriber = received.consumer().and_then(|name| queue.find_subscriber(name));
        let is_over = matches!(received.state(), State::Processed | State::Dead);
        Self {
            id: received.id(),
            queue: queue.name.clone(),
            consumer: received.consumer().map(str::to_owned),
            state: received.state(),
            correlation: received.correlation().map(str::to_owned),
            attempts: received.attempts(),
            enqueued_at: received.enqueued_at(),
            due_at: (!is_over).then(|| received.due_at()),
            dequeued_at: received.dequeued_at(),
            last_error: received.last_error().map(str::to_owned),
            errors: received.errors().to_vec(),
            dead_letter: received.dead_letter().cloned(),
            forward_to: subscriber.and_then(|it| it.settings.forward.as_ref()).map(Forward::of),
            forwarded_from: facts(received).origin.as_ref().map(|origin| origin.id.clone()),
        }
    }
}

/// What [`Find::where_reachable`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FoundCopies {
    /// The copies in the queues that were searched.
    pub copies: Vec<FoundCopy>,
    /// The queues that were not, by name. The search is complete only if there are none.
    pub unreachable: Vec<UnreachableQueue>,
}

impl Admin {
    /// Finds, when awaited, every copy of the messages that have this id or exactly this
    /// correlation: in all queues, by queue and in order of arrival. A consumed copy is there only
    /// for its queue's retention time. On PostgreSQL it searches what the role may dequeue.
    ///
    /// It fails while a queue's node of a cluster is down; [`Find::where_reachable`] does not.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # aq.admin().ensure_queue("orders").await?;
    /// aq.queue("orders").enqueue(Message::text("one teapot").with_correlation("order-17")).await?;
    /// let copies = aq.admin().find("order-17").await?;
    /// assert_eq!((copies[0].queue.as_str(), copies[0].state), ("orders", State::Ready));
    /// # Ok(()) }
    /// ```
    pub fn find(&self, id_or_correlation: impl ToString) -> Find {
        let (admin, text) = (self.clone(), id_or_correlation.to_string());
        Find { admin, text, most: usize::MAX, reach: Box::new(|_| Reach::Queue) }
    }
}

/// What may be read of a queue.
enum Reach {
    Queue,
    /// The copies of these subscribers as a dequeue gives them: transformed, never dead, and with no errors.
    #[cfg_attr(not(feature = "users"), expect(dead_code))]
    Subscribers(Vec<String>),
}

/// The call that [`Admin::find`] gives.
#[must_use = "nothing is searched until this is awaited"]
pub struct Find {
    admin: Admin,
    text: String,
    most: usize,
    reach: Box<dyn Fn(&str) -> Reach + Send + Sync>,
}

opaque_debug!(Find);

impl Find {
    /// Stops at this many copies.
    pub fn most(mut self, count: usize) -> Self {
        self.most = count;
        self
    }

    /// Only what a user with these rights may read. With a grant on one subscriber, that is its
    /// copies that are not dead, without their errors. If it has a transformation, which may hide
    /// the correlation, they are found only by id.
    #[cfg(feature = "users")]
    pub fn readable_with(mut self, rights: crate::users::rights::Rights) -> Self {
        self.reach =
            Box::new(move |queue| match rights.allows(aq_store::Privilege::Dequeue, queue) {
                true => Reach::Queue,
                false => Reach::Subscribers(rights.subscribers(queue).map(name::fold).collect()),
            });
        self
    }

    /// Searches now. It passes over the queues whose node of a cluster is down, and names them.
    pub async fn where_reachable(self) -> Result<FoundCopies> {
        self.run_without(&self.admin.down_nodes().await?).await
    }

    async fn run(self) -> Result<Vec<FoundCopy>> {
        Ok(self.run_without(&DownNodes::default()).await?.copies)
    }

    async fn run_without(&self, down: &DownNodes) -> Result<FoundCopies> {
        if self.text.trim().is_empty() {
            return Err(Error::invalid("the id or correlation to find is blank"));
        }
        name::check_text("id or correlation", &self.text)?;
        let id = self.text.trim().parse().ok();
        let spelled = Message::empty().with_correlation(&self.text);
        let correlation = spelled.correlation().unwrap_or_default();

        let mut queues = self.admin.read(None).await?.queues;
        queues.retain(
            |queue| !matches!((self.reach)(&queue.name), Reach::Subscribers(all) if all.is_empty()),
        );
        let unreachable = down.take_from(&mut queues);
        let statistics = self.admin.engine.store.statistics();
        let places: HashSet<_> =
            statistics.locate(&queues, id, correlation).await?.into_iter().collect();
        queues.retain(|queue| places.contains(&queue.id));
        let mut queues = sorted_by_name(queues, |queue| &queue.name);
        queues.sort_by_key(|queue| queue.settings.is_exception);

        let matchers = Vec::from_iter(
            id.map(Matcher::of_id).into_iter().chain([Matcher::of_correlation(correlation)]),
        );
        let mut searches = Vec::new();
        for queue in &queues {
            searches.push(self.search(&queue.name, &matchers).boxed());
        }
        let mut searches = futures::stream::iter(searches).buffered(AT_ONCE).boxed();
        let (mut copies, mut keys) = (Vec::new(), HashSet::new());
        while copies.len() < self.most {
            match searches.try_next().await {
                // The queue has been dropped meanwhile.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
                Ok(None) => break,
                // A dead letter is found through two queues.
                Ok(Some(found)) => copies.extend(
                    found.into_iter().filter_map(|(key, copy)| keys.insert(key).then_some(copy)),
                ),
            }
        }
        copies.truncate(self.most);
        Ok(FoundCopies { copies, unreachable })
    }

    async fn search(
        &self,
        queue: &str,
        matchers: &[Matcher],
    ) -> Result<BTreeMap<CopyKey, FoundCopy>> {
        let engine = &self.admin.engine;
        let mut current = engine.queues.cached(None, queue).await?;
        let scans = match (self.reach)(queue) {
            // In this order, a copy that dies meanwhile is not missed.
            Reach::Queue => vec![(View::Stored, None), (View::Dead, None)],
            Reach::Subscribers(names) => {
                names.into_iter().map(|name| (View::Stored, Some(name))).collect()
            }
        };
        let (mut lookups, mut found) = (Vec::new(), BTreeMap::new());
        for scan in scans {
            lookups.extend(matchers.iter().map(|matcher| (scan.clone(), matcher)));
        }
        for ((view, subscriber), matcher) in lookups {
            let mut pager = Pager::new(view, subscriber.clone(), matcher.clone(), false);
            let enough = found.len().saturating_add(self.most);
            while found.len() < enough
                && let Some(page) = pager.next_current_page(engine, &mut current).await?
            {
                let record = &current.queue.record;
                // A subscriber that has just been removed may have had a transformation.
                let is_veiled = |name| {
                    record.find_subscriber(name).is_none_or(|it| it.settings.transform.is_some())
                };
                let is_veiled = subscriber.as_deref().is_some_and(is_veiled);
                if is_veiled && matcher.id.is_none() {
                    break;
                }
                for seen in page {
                    let mut copy = FoundCopy::of(record, &seen.received);
                    if subscriber.is_some() {
                        (copy.last_error, copy.errors) = (None, Vec::new());
                    }
                    copy.correlation.take_if(|_| is_veiled);
                    found.insert(seen.key, copy);
                }
            }
        }
        Ok(found)
    }
}

into_future!(Find, run -> Result<Vec<FoundCopy>>);
