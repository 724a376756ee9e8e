//! Sends outside a transaction. Those that arrive while others are being stored go in together.

use std::time::Duration;

use aq_core::ext::Backoff;
use aq_core::{ErrorKind, Message, Privilege};
use aq_jms::gateway::Route;
use bytes::Bytes;
use fe2o3_amqp_types::definitions::{AmqpError, Error};
use fe2o3_amqp_types::messaging::{Accepted, Outcome};
use futures::future::join_all;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::client::Client;
use super::conditions::{condition, refusal_of_message, rejected};
use crate::mapping;
use crate::protocol::{Arrival, Ticket, error};

/// How long a session's sends sit out a database that is down.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

pub(super) struct Batch<'a> {
    client: &'a Client,
    runs: Vec<Run>,
    room: Vec<OwnedSemaphorePermit>,
    /// Since when its sends have failed for a reason that may pass.
    failing_since: Option<Instant>,
}

/// The messages for one destination, in order.
struct Run {
    route: Route,
    tickets: Vec<Ticket>,
    messages: Vec<Message>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, runs: Vec::new(), room: Vec::new(), failing_since: None }
    }

    pub(super) async fn add(
        &mut self,
        Arrival { ticket, payload, .. }: Arrival,
        route: Option<Route>,
        room: OwnedSemaphorePermit,
    ) {
        let read = self.client.read(payload, route, &mut self.failing_since).await;
        let (message, route) = match read {
            Ok(read) => read,
            Err(refusal) => return self.client.answer(&[ticket], &Err(refusal)),
        };
        self.room.push(room);
        let name = route.destination.name();
        let is_same = |run: &&mut Run| run.route.destination.name().eq_ignore_ascii_case(name);
        match self.runs.iter_mut().find(is_same) {
            Some(run) => {
                run.tickets.push(ticket);
                run.messages.push(message);
            }
            None => self.runs.push(Run { route, tickets: vec![ticket], messages: vec![message] }),
        }
    }

    pub(super) async fn store(&mut self) {
        if self.runs.is_empty() {
            return;
        }
        let (client, since) = (self.client, self.failing_since);
        let stored = join_all(self.runs.drain(..).map(|run| run.store(client, since))).await;
        self.failing_since = stored.into_iter().flatten().min();
        self.room.clear();
    }
}

impl Run {
    /// Stores the run and answers its senders. It takes and gives the start of the current outage.
    async fn store(self, client: &Client, mut since: Option<Instant>) -> Option<Instant> {
        let Self { route, tickets, messages } = &self;
        let send = async |messages: &[Message]| {
            client.require(Privilege::Enqueue, &route.destination).await?;
            client.peer.send(route, messages.to_vec()).await
        };
        if !route.groups_by_transaction {
            match retrying(client, &mut since, || send(messages)).await {
                // The others must not fail for the fault of one.
                Err(cause) if messages.len() > 1 && cause.native().index().is_some() => {}
                Err(cause) if messages.len() > 1 && is_of_content(&cause) => {}
                stored => {
                    client.answer(tickets, &stored.map_err(refusal_of_message));
                    return since;
                }
            }
        }
        for (ticket, message) in tickets.chunks(1).zip(messages.chunks(1)) {
            let stored = retrying(client, &mut since, || send(message)).await;
            client.answer(ticket, &stored.map_err(refusal_of_message));
        }
        since
    }
}

fn is_of_content(cause: &aq_jms::Error) -> bool {
    use ErrorKind::{InvalidInput, InvalidPayload, LimitExceeded, TransformFailed};
    matches!(cause.native().kind(), InvalidInput | InvalidPayload | LimitExceeded | TransformFailed)
}

/// Repeats what has changed nothing and may succeed later, for as long as the connection is open.
pub(super) async fn retrying<T, F: Future<Output = aq_jms::Result<T>>>(
    client: &Client,
    failing_since: &mut Option<Instant>,
    attempt: impl Fn() -> F,
) -> aq_jms::Result<T> {
    let mut backoff = Backoff::new(LONGEST_PAUSE / 4, LONGEST_PAUSE);
    loop {
        let result = attempt().await;
        if !result.as_ref().is_err_and(|cause| cause.native().is_retryable()) {
            *failing_since = None;
            return result;
        }
        let since = failing_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= TIME_LIMIT || client.wire.with(|c| c.is_forced_to_close()) {
            return result;
        }
        tokio::time::sleep(backoff.next_pause()).await;
    }
}

impl Client {
    /// Decodes a message, and finds its route if its link has none.
    pub(super) async fn read(
        &self,
        payload: Bytes,
        route: Option<Route>,
        failing_since: &mut Option<Instant>,
    ) -> Result<(Message, Route), Error> {
        let mapping::Decoded { message, to, kind, .. } =
            mapping::decode(payload).map_err(refusal_of_message)?;
        if let Some(route) = route {
            return Ok((message, route));
        }
        let text = "a message on a link with no target must have a `to` address";
        let to = to.ok_or_else(|| error(AmqpError::InvalidField, text))?;
        let finding = || self.route(&to, kind.map(mapping::Kind::is_topic));
        // Finding the route may not have needed the database, so success says nothing of an outage.
        let mut since = *failing_since;
        let route = retrying(self, &mut since, finding).await;
        *failing_since = since.or(*failing_since);
        Ok((message, route.map_err(condition)?))
    }

    /// A sender that waits for no outcome can be told of a failure only by the end of its link.
    fn answer(&self, tickets: &[Ticket], stored: &Result<(), Error>) {
        self.wire.with(|connection| {
            for ticket in tickets {
                connection.settle(*ticket, outcome_of(stored).into());
                if let Some(refusal) = stored.as_ref().err().filter(|_| ticket.is_settled) {
                    connection.detach(ticket.link, refusal.clone());
                }
            }
        });
    }
}

pub(super) fn outcome_of(result: &Result<(), Error>) -> Outcome {
    result.clone().map_or_else(rejected, |()| Accepted {}.into())
}
