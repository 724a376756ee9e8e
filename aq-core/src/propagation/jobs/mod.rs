//! Moves one remote subscriber's messages to their target, exactly once and in order.
//!
//! A batch is leased to a client that never dies, so it can neither lapse, expire nor be purged.
//! The target stores the messages and, in the same transaction, a receipt with the lease's token.
//! Then the source consumes the batch. After any failure the receipt says which way an open lease
//! must go, and rewriting it makes the target refuse whatever an earlier runner is still sending.
//!
//! The next batch may be claimed meanwhile, but is not sent until it is the only one leased.
//!
//! A broker keeps no receipt, so there an open batch is always sent again.

pub(crate) mod admission;
pub(crate) mod batch;
pub(crate) mod broker;
pub(crate) mod connections;
pub(crate) mod destination;
pub(crate) mod id_keys;
pub(crate) mod intake;
pub(crate) mod position;
pub(crate) mod refusals;
pub(crate) mod source_queue;
pub(crate) mod target_queue;

use std::sync::Arc;
use std::time::Duration;

use aq_model::time::to_duration;
use aq_model::{ErrorKind, Result, name};
use aq_store::{
    CopyKey, ForwardRecord, Found, Micros, Outcome, QueueRecord, SubscriberRecord, Token, Via,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::schedules::{Gate, Timetable};
use crate::catalog::forward::Forward;
use crate::catalog::link::LinkRecord;
use crate::connector::Connector;
use crate::engine::Engine;
use crate::engine::queues::QueueState;
use crate::turn;
use crate::wait::{Deadline, Wait};
use batch::Batch;
use broker::BrokerTarget;
use connections::{Links, without_panic};
use destination::Destination;
use refusals::Refusals;
use source_queue::{BATCH_BYTES, SourceQueue, size_of_all};
use target_queue::Target;

/// Batches start with one message, and grow to this many.
const LARGEST_BATCH: u32 = 1000;

pub(crate) fn route_checkpoint(to: &ForwardRecord) -> String {
    format!("route/{}", to.id)
}

pub(crate) struct Route {
    engine: Arc<Engine>,
    links: Arc<Links>,
    queue: String,
    consumer: String,
    to: ForwardRecord,
    stop: CancellationToken,
}

/// The definitions that a route runs by, which hold as long as the queue's version does.
struct Plan {
    queue: Arc<QueueState>,
    link: Option<LinkRecord>,
    /// Set if the link leads to a broker.
    connector: Option<Arc<dyn Connector>>,
    latency: Duration,
    closes: Deadline,
}

impl Route {
    pub(crate) fn new(
        engine: &Arc<Engine>,
        links: &Arc<Links>,
        queue: &QueueRecord,
        subscriber: &SubscriberRecord,
        to: &ForwardRecord,
        stop: CancellationToken,
    ) -> Self {
        let (queue, consumer) = (queue.name.clone(), name::fold(&subscriber.name));
        Self { engine: engine.clone(), links: links.clone(), queue, consumer, to: to.clone(), stop }
    }

    pub(crate) async fn run(self) {
        let (mut failures, mut connection) = (0_u32, None);
        while !self.stop.is_cancelled() {
            let pause = match self.serve(&mut connection, &mut failures).await {
                Ok(pause) => pause,
                Err(error) => {
                    let (queue, target) = (&self.queue, Forward::of(&self.to));
                    tracing::warn!(%error, queue, %target, "propagation failed, and will try again");
                    (failures, connection) = (failures.saturating_add(1), None);
                    self.engine.pause_after(failures)
                }
            };
            self.stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Works until the plan is out of date, and gives how long to wait before the next try. A
    /// failure gives up the turn, since another runner may be better placed.
    async fn serve(
        &self,
        connection: &mut Option<Arc<Engine>>,
        failures: &mut u32,
    ) -> Result<Duration> {
        let plan = match self.stop.run_until_cancelled(self.plan()).await.transpose()? {
            Some(Ok(plan)) => plan,
            Some(Err(pause)) => return Ok(pause),
            None => return Ok(Duration::ZERO),
        };
        let taking = Turn::take(&self.engine, &plan.queue.record, route_checkpoint(&self.to));
        let Some(turn) = taking.await? else { return Ok(self.engine.config.tick()) };
        let work = async {
            let source = SourceQueue::open(&self.engine, &plan.queue, &self.consumer).await?;
            let target = match (&plan.link, &self.to.link, &plan.connector) {
                (Some(link), Some(name), Some(connector)) => {
                    let reaching = self.reach_broker(&source, link, &**connector).await;
                    reaching.map_err(|error| error.context(format!("link {name:?}")))?
                }
                (Some(link), Some(name), None) => {
                    let remote = self.links.connect(&self.engine, name, link).await?;
                    self.recover(&source, connection.insert(remote)).await?
                }
                _ => self.recover(&source, &self.engine).await?,
            };
            self.forward(&plan, &turn, &source, target, failures).await
        };
        turn.hold(&self.stop, without_panic(work)).await.map(|()| Duration::from_millis(10))
    }

    /// Gives a pause instead if nothing may move now.
    async fn plan(&self) -> Result<Result<Plan, Duration>> {
        let (store, tick) = (&self.engine.store, self.engine.config.tick());
        let queue = match self.engine.queues.load(None, &self.queue).await {
            Ok(queue) if queue.record.forwards().any(|(_, to)| to.id == self.to.id) => queue,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            // The supervisor is about to notice.
            _ => return Ok(Err(tick)),
        };
        let mut names = Timetable::keys(&queue.record, &self.to).to_vec();
        names.extend(self.to.link.as_deref().map(name::fold));
        let catalog = store.catalog().read(Via::Pool, Some(&names)).await?;
        let (timetable, now) =
            (Timetable::of(&catalog, &queue.record, &self.to)?, store.now().await?);
        let closes = match timetable.gate(now) {
            Gate::Open { until } => {
                until.map_or(Wait::Forever, |until| to_duration(until - now).into())
            }
            Gate::Closed { until: Some(until) } => {
                return Ok(Err(tick.min(to_duration(until - now))));
            }
            _ => return Ok(Err(tick)),
        };
        let link = self.to.link.as_deref().map(|name| LinkRecord::named(&catalog, name)?.parse());
        let (link, latency) = (link.transpose()?, timetable.latency());
        let broker =
            link.as_ref().filter(|link: &&LinkRecord| link.is_broker(&self.links.connectors));
        let connector = broker.and_then(|link| self.links.connector(link)).cloned();
        if broker.is_some() && connector.is_none() {
            return Ok(Err(tick));
        }
        Ok(Ok(Plan { queue, link, connector, latency, closes: closes.deadline() }))
    }

    async fn forward(
        &self,
        plan: &Plan,
        turn: &Turn,
        source: &SourceQueue<'_>,
        mut target: Destination,
        failures: &mut u32,
    ) -> Result<()> {
        let (mut limit, mut has_news, mut next) = (1, true, None);
        while !self.stop.is_cancelled() && !plan.closes.has_passed() {
            turn.confirm().await?;
            let alarm = self.engine.signals.alarm(plan.queue.record.id);
            let batch = match next.take() {
                Some(batch) => batch,
                None => Batch::claim(source, turn, limit).await?,
            };
            let Found { copies, retry_in, .. } = batch.found();
            if copies.is_empty() {
                batch.check_holds_only(0).await?;
                turn.progress(|progress| {
                    progress.failures = 0;
                    progress.state.refusals.rest();
                });
                if std::mem::take(&mut has_news) {
                    turn.save().await?;
                }
                let rest = self.rest(plan, alarm, *retry_in);
                self.stop.run_until_cancelled(rest).await.transpose()?;
            } else {
                let is_full = copies.len() >= limit as usize || size_of_all(copies) >= BATCH_BYTES;
                limit =
                    if target.groups_by_transaction() { 1 } else { LARGEST_BATCH.min(limit * 8) };
                next = batch.hand_over(&mut target, is_full.then_some(limit)).await?;
                has_news = true;
            }
            *failures = 0;
        }
        match next {
            Some(unsent) => unsent.release().await,
            None => Ok(()),
        }
    }

    /// What earlier tries have left leased.
    async fn open_leases(&self, source: &SourceQueue<'_>) -> Result<Vec<(CopyKey, Token)>> {
        let open = source.leases().await?;
        // They are found by name, so they must not be those of a later subscriber of that name.
        self.engine.queues.check_current(source.queue).await?;
        Ok(open)
    }

    async fn reach_broker(
        &self,
        source: &SourceQueue<'_>,
        link: &LinkRecord,
        connector: &dyn Connector,
    ) -> Result<Destination> {
        source.settle(self.open_leases(source).await?, Outcome::Release).await?;
        // The client that defined the subscriber may have had no connector to check this.
        let _kind = connector.address(&self.to.queue)?;
        let remote = link.remote(&self.engine.config, &self.to.queue).await?;
        let outlet = connector.outlet(&remote).await?;
        Ok(Destination::Broker(BrokerTarget::new(outlet, &source.queue.record, &self.to)))
    }

    /// Settles the open leases by the target's receipt.
    async fn recover(&self, source: &SourceQueue<'_>, remote: &Arc<Engine>) -> Result<Destination> {
        // Listed before the fence, after which none of these can reach the target any more.
        let open = self.open_leases(source).await?;
        let (target, applied) = Target::fence(remote, &self.to, source).await?;
        let (arrived, unsent) = open.into_iter().partition(|(_, token)| *token == applied);
        source.settle(arrived, Outcome::Consumed).await?;
        source.settle(unsent, Outcome::Release).await?;
        Ok(Destination::Queue(target))
    }

    async fn rest(
        &self,
        plan: &Plan,
        alarm: aq_store::Alarm<'_>,
        retry_in: Option<Duration>,
    ) -> Result<()> {
        if plan.latency.is_zero() {
            return self.engine.waiters.sleep(vec![alarm], retry_in, plan.closes).await;
        }
        let until = Wait::from(plan.latency).deadline();
        while !until.has_passed() && !plan.closes.has_passed() {
            self.engine.waiters.sleep(Vec::new(), Some(self.engine.config.tick()), until).await?;
            // A long latency must not outlast a change to it.
            self.engine.queues.check_current(&plan.queue).await?;
        }
        Ok(())
    }
}

/// What a route or a source keeps in its checkpoint.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub(crate) struct RouteState {
    pub(crate) refusals: Refusals,
    /// Until when a source's queue may hold keys that were made of a message's id alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id_keys_until: Option<Micros>,
}

impl turn::JobState for RouteState {}

pub(crate) type Progress = turn::Progress<RouteState>;
pub(crate) type Turn = turn::Turn<RouteState>;
