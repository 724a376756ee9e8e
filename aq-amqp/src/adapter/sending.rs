//! The task behind a producer.

use std::collections::{BTreeMap, VecDeque};

use aq_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::Disposition;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::errors::{Reply, answer, pause_after, rejection, silent, unavailable};
use super::link::{Event, Link};
use super::terminus::Terminus;
use super::{Broker, rabbitmq};
use crate::mapping::Product;

/// No more is handed to the wire while it has this much to write.
const BACKLOG: usize = 256 << 10;

pub(super) struct Request {
    pub(super) payload: Bytes,
    pub(super) reply: Reply,
    pub(super) made_at: Instant,
}

pub(super) struct ProducerTask {
    broker: Broker,
    target: Terminus,
    requests: mpsc::UnboundedReceiver<Request>,
    /// The sends of which the broker has seen nothing.
    waiting: VecDeque<Request>,
    /// The sends that wait for their outcome, by delivery id.
    unsettled: BTreeMap<u32, Reply>,
    next_id: u32,
    /// What is left of the message whose frames are going out.
    rest: Bytes,
    /// When a frame was last sent, or an outcome heard.
    moved_at: Instant,
    /// How many connections in a row have failed, or have ended before an outcome.
    failures: u32,
}

impl ProducerTask {
    pub(super) fn new(
        broker: Broker,
        target: Terminus,
        requests: mpsc::UnboundedReceiver<Request>,
    ) -> Self {
        let (waiting, unsettled, rest) = Default::default();
        let moved_at = Instant::now();
        Self {
            broker,
            target,
            requests,
            waiting,
            unsettled,
            next_id: 0,
            rest,
            moved_at,
            failures: 0,
        }
    }

    pub(super) async fn run(mut self, mut link: Link) {
        while let Err(error) = self.serve(&mut link).await {
            drop(link);
            let error = self.broker.name_in(error);
            let text = format!("the message may or may not have arrived: {error}");
            // Some brokers refuse a message that is too large by ending the link.
            let verdict = match (error.kind(), self.unsettled.len()) {
                (ErrorKind::LimitExceeded, 1) => error.clone(),
                _ => Error::new(ErrorKind::OutcomeUnknown, text),
            };
            answer(std::mem::take(&mut self.unsettled).into_values(), &Err(verdict));
            (self.next_id, self.rest) = (0, Bytes::new());
            if self.broker.is_bridge {
                self.requests.close();
                // Whatever the kind, it is no fault of the messages that are waiting.
                return self.refuse(&unavailable(error), |_| true);
            }
            tracing::warn!(%error, "a producer lost its connection");
            let Some(again) = self.reconnect(unavailable(error)).await else { return };
            link = again;
        }
        link.close(true).await.ok();
    }

    /// Tries only while a send is waiting. Gives `None` once the producer is gone.
    async fn reconnect(&mut self, mut error: Error) -> Option<Link> {
        let time_limit = self.broker.timeout;
        loop {
            self.refuse(&error, |request| request.made_at.elapsed() >= time_limit);
            let Some(first) = self.waiting.front() else {
                self.waiting.push_back(self.requests.recv().await?);
                (error, self.failures) = (self.broker.name_in(silent(time_limit)), 0);
                continue;
            };
            let (deadline, failures) = (first.made_at + time_limit, self.failures);
            self.failures = failures.saturating_add(1);
            let opening = async {
                if failures > 0 {
                    sleep(pause_after(failures)).await;
                }
                Link::open(&self.broker, &self.target).await
            };
            match timeout_at(deadline, opening).await {
                Ok(Ok(link)) => return Some(link),
                Ok(Err(lasting)) if !lasting.is_retryable() => self.refuse(&lasting, |_| true),
                Ok(Err(passing)) => error = passing,
                // The next in line must not spend its time in a long pause.
                Err(_) => self.failures = 1,
            }
        }
    }

    /// Fails the waiting sends from the oldest on, and forgets those that were dropped.
    fn refuse(&mut self, error: &Error, is_due: impl Fn(&Request) -> bool) {
        self.waiting.extend(std::iter::from_fn(|| self.requests.try_recv().ok()));
        self.waiting.retain(|request| !request.reply.is_closed());
        while let Some(request) = self.waiting.pop_front_if(|request| is_due(request)) {
            request.reply.send(Err(error.clone())).ok();
        }
    }

    /// Ends well once the producer is gone.
    async fn serve(&mut self, link: &mut Link) -> Result<()> {
        let time_limit = self.broker.timeout;
        loop {
            self.transmit(link)?;
            let oldest = self.waiting.front().map(|request| request.made_at);
            let since = oldest.filter(|_| self.unsettled.is_empty()).unwrap_or(self.moved_at);
            let is_busy = oldest.is_some() || !self.unsettled.is_empty();
            tokio::select! {
                biased;
                event = link.next() => {
                    if let Event::Disposition(disposition) = event? {
                        self.on_disposition(link, &disposition)?;
                    }
                }
                request = self.requests.recv() => {
                    let Some(request) = request else { return Ok(()) };
                    self.waiting.push_back(request);
                    self.waiting.extend(std::iter::from_fn(|| self.requests.try_recv().ok()));
                }
                () = sleep_until(since.max(self.moved_at) + time_limit), if is_busy => {
                    if !self.unsettled.is_empty() {
                        return Err(silent(time_limit));
                    }
                    let text = format!("it has had no room for a message in {time_limit:?}");
                    let full = self.broker.name_in(Error::new(ErrorKind::FlowControl, text));
                    if self.broker.is_bridge {
                        return Err(full);
                    }
                    self.refuse(&full, |request| request.made_at.elapsed() >= time_limit);
                }
            }
        }
    }

    fn transmit(&mut self, link: &mut Link) -> Result<()> {
        while link.outgoing_window > 0 && link.wire.backlog() < BACKLOG {
            if self.rest.is_empty() {
                let next = self.waiting.pop_front_if(|_| link.credit() > 0);
                let Some(Request { payload, reply, .. }) = next else { break };
                if reply.is_closed() {
                    continue;
                }
                let size = payload.len() as u64;
                if let Some(most) = link.largest_message.filter(|most| size > *most) {
                    let text = format!("the message has {size} bytes, and it takes {most} at most");
                    let error = Error::new(ErrorKind::LimitExceeded, text);
                    reply.send(Err(self.broker.name_in(error))).ok();
                    continue;
                }
                self.unsettled.insert(self.next_id, reply);
                self.next_id = self.next_id.wrapping_add(1);
                link.delivery_count = link.delivery_count.wrapping_add(1);
                self.rest = payload;
            }
            let chunk = self.rest.split_to(self.rest.len().min(link.chunk));
            link.transfer(self.next_id.wrapping_sub(1), &chunk, !self.rest.is_empty())?;
            self.moved_at = Instant::now();
        }
        Ok(())
    }

    fn on_disposition(&mut self, link: &mut Link, disposition: &Disposition) -> Result<()> {
        let own = disposition.state.as_ref().filter(|_| link.product == Product::RabbitMq);
        let own = own.and_then(|state| rabbitmq::result_of(state, &self.target));
        let Some(outcome) = own.or_else(|| result_of(disposition)) else { return Ok(()) };
        let outcome = outcome.map_err(|error| self.broker.name_in(error));
        let (first, last) = (disposition.first, disposition.last.unwrap_or(disposition.first));
        // The ids wrap round.
        let ranges =
            if first <= last { vec![first..=last] } else { vec![first..=u32::MAX, 0..=last] };
        for range in ranges {
            for (id, reply) in self.unsettled.extract_if(range, |_, _| true) {
                reply.send(outcome.clone()).ok();
                if !disposition.settled {
                    link.settle(id, None)?;
                }
            }
        }
        (self.moved_at, self.failures) = (Instant::now(), 0);
        Ok(())
    }
}

/// The result of a send by the standard; `None` while the broker has yet to decide.
fn result_of(disposition: &Disposition) -> Option<Result<()>> {
    Some(match disposition.state.clone() {
        Some(DeliveryState::Accepted(_)) => Ok(()),
        Some(DeliveryState::Rejected(rejected)) => Err(rejection(rejected.error)),
        Some(DeliveryState::Released(_) | DeliveryState::Modified(_)) => {
            Err(unavailable("it handed the message back"))
        }
        _ if !disposition.settled => return None,
        _ => Err(Error::new(ErrorKind::OutcomeUnknown, "it did not say if it took the message")),
    })
}
