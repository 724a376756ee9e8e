//! Takes the messages of a push registration, in the order that [`Suspects`] asks for.

use std::sync::Arc;
use std::time::Duration;

use aq_model::{Body, MessageId, Result};
use aq_store::View;
use tokio::time::{Instant, sleep_until};

use super::session::Session;
use super::sink::Pushed;
use super::suspects::{Next, Sending, Suspects};
use crate::engine::filter::Matcher;
use crate::engine::queues::{QueueState, Reloads};
use crate::engine::scan::{Pager, Seen};
use crate::engine::take::{Amount, Caller, Leased, Selection};
use crate::engine::wait::Look;
use crate::notify::notification::News;
use crate::wait::Wait;

/// What a take by id fails with if the message is gone, or is left only for other consumers.
const ORA_NO_SUCH_COPY: [u32; 2] = [25263, 25247];

impl Session<'_> {
    pub(super) async fn push(&mut self, queue: Arc<QueueState>) -> Result<()> {
        let (engine, terms) = (self.watch.engine.clone(), &self.watch.terms);
        let label = self.watch.name.as_ref().map(|name| format!("registration {name}"));
        let _listing = engine.heartbeat.list_consumer(
            &terms.queue,
            terms.consumer.as_deref(),
            label.as_deref(),
        );
        let backoff = move |failures| engine.pause_after(failures);
        let mut suspects = Suspects::new(self.memory.doubt, Instant::now(), backoff);
        let (mut current, ending) = (Reloads::of(queue), self.ending.clone());
        let mut is_idle = false;
        while !ending.is_cancelled() {
            let taking = self.take_next(&mut current, &mut suspects, is_idle);
            let Some(taken) = ending.run_until_cancelled(taking).await.transpose()? else { break };
            is_idle = taken.is_none();
            let Some((received, lease)) = taken else {
                self.save().await?;
                continue;
            };
            // A later queue of the same name is not the one that was registered for.
            if lease.queue.record.id != terms.queue_id {
                return Err(aq_store::stale());
            }
            let attempts = received.attempts();
            let is_last_attempt = attempts >= lease.queue.record.settings.max_retries;
            let message = Sending { id: received.id(), attempts, is_last_attempt };
            let pushed = Pushed { lease, message, suspects: &mut suspects };
            let notification = self.notification(terms.event, News::Message(Box::new(received)));
            let is_sent = self.send(notification, Some(pushed)).await;
            self.memory.doubt = suspects.doubt;
            self.after_try(is_sent).await?;
        }
        Ok(())
    }

    /// With `may_wait` it waits for a message, but may still give none.
    async fn take_next(
        &self,
        current: &mut Reloads,
        suspects: &mut Suspects,
        may_wait: bool,
    ) -> Result<Option<Leased<Body>>> {
        let engine = &self.watch.engine;
        loop {
            match suspects.next(Instant::now()) {
                Next::Pause(until) => sleep_until(until).await,
                Next::Other(None) => {
                    let wait = if may_wait { Wait::Forever } else { Wait::No };
                    return self.take(Matcher::default(), wait).await;
                }
                Next::Suspect(id) => {
                    // A take by id alone would cut short a delay, and let a group's member overtake.
                    let mut look = self.find(current, Matcher::of_id(id), |_| true).await?;
                    match self.take_found(&mut look).await? {
                        None => drop(suspects.remove(id)),
                        taken => return Ok(taken),
                    }
                }
                Next::Other(Some(until)) => {
                    let alarm = engine.signals.alarm(self.watch.terms.queue_id);
                    let is_next = |seen: &Seen| {
                        !suspects.passes_over(seen.received.id(), seen.received.attempts())
                    };
                    let mut look = self.find(current, Matcher::default(), is_next).await?;
                    let taken = self.take_found(&mut look).await?;
                    if taken.is_some() || !may_wait {
                        return Ok(taken);
                    }
                    let left = Wait::from(until.duration_since(Instant::now()));
                    engine.waiters.sleep(vec![alarm], look.retry_in, left.deadline()).await?;
                }
            }
        }
    }

    /// Finds the first such message that is due, unheld and first in its group. It may be one that
    /// the subscriber's rule does not want, since only a take discards that.
    async fn find(
        &self,
        current: &mut Reloads,
        matcher: Matcher,
        mut is_it: impl FnMut(&Seen) -> bool,
    ) -> Result<Look<MessageId>> {
        let (engine, terms) = (&self.watch.engine, &self.watch.terms);
        let consumer = current.queue.consumer_key(terms.consumer.as_deref())?;
        let mut pager = Pager::new(View::Takeable, Some(consumer), matcher, false).with_unwanted();
        while let Some(page) = pager.next_current_page(engine, current).await? {
            if current.queue.record.id != terms.queue_id {
                return Err(aq_store::stale());
            } else if let Some(found) = page.iter().find(|seen| is_it(seen)) {
                // If another consumer takes it first, nothing signals the messages behind it.
                let retry_in = Some(engine.config.tick());
                return Ok(Look { items: vec![found.received.id()], ..Look::nothing(retry_in) });
            }
        }
        Ok(Look::nothing(pager.retry_in))
    }

    /// Gives `None` if nothing was found, or it is unwanted, or another consumer has taken it since.
    async fn take_found(&self, look: &mut Look<MessageId>) -> Result<Option<Leased<Body>>> {
        let Some(id) = look.items.first() else { return Ok(None) };
        match self.take(Matcher::of_id(*id), Wait::No).await {
            Err(error) if error.ora().is_some_and(|code| ORA_NO_SUCH_COPY.contains(&code)) => {
                // The copy is out of the way, so the next look need not wait.
                look.retry_in = Some(Duration::ZERO);
                Ok(None)
            }
            taken => taken,
        }
    }

    async fn take(&self, matcher: Matcher, wait: Wait) -> Result<Option<Leased<Body>>> {
        let (engine, terms) = (&self.watch.engine, &self.watch.terms);
        let selection = Selection {
            queue: terms.queue.clone(),
            consumer: terms.consumer.clone(),
            matcher,
            transform: None,
            bodies: true,
            held_members: None,
            member: engine.holder.member(),
            relay: None,
            hurry: tokio::sync::Notify::new(),
        };
        let source = Caller::Consumer { must_subscribe: false };
        // A message that a delivery limit holds back must not pass for one that is gone.
        Ok(engine
            .take_leased(&selection, Amount::UpTo(1), source, wait.idle_deadline())
            .await?
            .pop())
    }
}
