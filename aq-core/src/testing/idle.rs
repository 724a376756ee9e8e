//! Running workers until they have nothing left to do.

use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;

use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{Claim, Hold, QueueRecord, Scan, Token, View};
use tokio::time::{Instant, sleep};

use super::Harness;
use crate::engine::queues::QueueState;

const PAUSE: Duration = Duration::from_millis(5);

/// One look at a consumer's messages.
#[derive(PartialEq)]
struct Look {
    /// What keeps it from being idle.
    busy_with: Option<String>,
    /// These differ if a message has moved between two looks.
    counts: [u64; 4],
}

impl Harness {
    /// Runs the application's workers [until](Self::until_idle) these queues are idle, and then
    /// drops them. If they end before, with an error or with work left, that is an error.
    ///
    /// ```
    /// # use aq_core::{testing::Harness, *};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let test = Harness::new(&aq).await?;
    /// # aq.admin().ensure_queue("jobs").await?;
    /// aq.queue("jobs").enqueue("sweep").await?;
    /// let worker = aq.queue("jobs").consumer(None);
    /// let work = worker.process_without_tx(async |_: String| Ok::<_, Error>(()));
    /// test.run_until_idle(&["jobs"], work).await?;
    /// assert!(test.sent::<String>("jobs").await?.is_empty());
    /// # Ok(()) }
    /// ```
    pub async fn run_until_idle<T, E: Display>(
        &self,
        queues: &[&str],
        workers: impl Future<Output = Result<T, E>>,
    ) -> Result<()> {
        let mut idle = pin!(self.until_idle(queues));
        let ended = tokio::select! {
            biased;
            ended = workers => ended.map(drop).map_err(|error| error.to_string()),
            idle = &mut idle => return idle,
        };
        let failed = |text| Error::new(ErrorKind::HandlerFailed, text);
        ended.map_err(|error| failed(format!("the workers failed: {error}")))?;
        match self.look_at(queues).await?.into_iter().find_map(|look| look.busy_with) {
            Some(left) => Err(failed(format!("the workers have ended, but {left}"))),
            None => Ok(()),
        }
    }

    /// Waits until these queues have no message that is being handled, and none that a consumer could
    /// take now. That includes what the handlers send to them meanwhile. A message that waits for a
    /// delay, a retry or a rate limit is left to [`advance`](Self::advance).
    ///
    /// `"orders/billing"` stands for one subscriber of a queue, and `"orders"` for them all.
    pub async fn until_idle(&self, queues: &[&str]) -> Result<()> {
        let (started, mut before) = (Instant::now(), None);
        loop {
            let looks = self.look_at(queues).await?;
            match looks.iter().find_map(|look| look.busy_with.as_ref()) {
                // The queues are read one by one, so one look may miss a message on its way.
                None if before.as_ref() == Some(&looks) => return Ok(()),
                None => {}
                Some(left) if started.elapsed() > self.patience => {
                    let text = format!("after {:?}, {left}; is its worker running?", self.patience);
                    return Err(Error::new(ErrorKind::Busy, text));
                }
                Some(_) => sleep(PAUSE).await,
            }
            before = Some(looks);
        }
    }

    async fn look_at(&self, queues: &[&str]) -> Result<Vec<Look>> {
        let mut looks = Vec::new();
        for named in queues {
            let (queue, only) = named.split_once('/').map_or((*named, None), |(q, s)| (q, Some(s)));
            loop {
                match self.look_at_queue(queue, only).await {
                    Err(error) if error.kind() == ErrorKind::Stale => {}
                    seen => break looks.extend(seen?),
                }
            }
        }
        Ok(looks)
    }

    async fn look_at_queue(&self, name: &str, only: Option<&str>) -> Result<Vec<Look>> {
        let queue = self.engine.queues.load(None, name).await?;
        let stats = self.aq.admin().stats(name).await?;
        let consumers = match only {
            Some(only) => {
                let found =
                    stats.consumers.iter().find(|(name, _)| name.eq_ignore_ascii_case(only));
                let missing = || crate::engine::queues::not_a_subscriber(only, name);
                vec![found.map(|(name, stats)| (name.as_str(), stats)).ok_or_else(missing)?]
            }
            None if queue.has_named_consumers() => {
                stats.consumers.iter().map(|(name, stats)| (name.as_str(), stats)).collect()
            }
            None => vec![("", &stats.total)],
        };
        let mut looks = Vec::new();
        for (consumer, counts) in consumers {
            let can_take = counts.ready > 0
                && queue.record.settings.dequeue_enabled
                && !self.waits_for_its_rate(&queue, consumer).await?
                && !(counts.waiting > 0
                    && self.are_behind_their_groups(&queue.record, consumer).await?);
            let whose =
                if consumer.is_empty() { String::new() } else { format!(" for {consumer:?}") };
            let (ready, in_flight) = (counts.ready, counts.in_flight);
            looks.push(Look {
                busy_with: (can_take || in_flight > 0).then(|| {
                    format!("queue {name:?} has {ready} ready and {in_flight} in flight{whose}")
                }),
                counts: [ready, counts.waiting, counts.enqueued, counts.dequeued],
            });
        }
        Ok(looks)
    }

    /// A claim for no message holds none and uses no ticket, but is told of a limit.
    async fn waits_for_its_rate(&self, queue: &QueueState, consumer: &str) -> Result<bool> {
        let consumer = name::fold(consumer);
        let limits = queue.claim_limits(&consumer);
        if !limits.has_rate() {
            return Ok(false);
        }
        let hold = Hold::Lease { client: self.engine.heartbeat.client(), token: Token(0) };
        let claim = Claim { limits, ..Claim::first(consumer, 0, hold) };
        Ok(self.engine.store.messages().claim(None, &queue.record, &claim).await?.is_cut)
    }

    /// Whether all of a consumer's ready messages wait for earlier members of their groups.
    async fn are_behind_their_groups(&self, queue: &QueueRecord, consumer: &str) -> Result<bool> {
        let first_in = async |view| {
            let scan = Scan::first(view, Some(name::fold(consumer)), 1);
            let found = self.engine.store.messages().scan(None, queue, &scan).await;
            found.map(|mut found| found.copies.pop())
        };
        Ok(first_in(View::Takeable).await?.is_none()
            && first_in(View::Due).await?.is_some_and(|copy| copy.message.group_key.is_some()))
    }
}
