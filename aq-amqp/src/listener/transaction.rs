//! Local transactions. They are kept in memory, and become one database transaction at the commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use aq_core::{ErrorKind, Privilege};
use aq_jms::gateway::{InUse, Route, Uncommitted};
use fe2o3_amqp_types::definitions::{AmqpError, Error};
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Outcome};
use fe2o3_amqp_types::transaction::{
    Declared, TransactionError, TransactionId, TransactionalState,
};

use super::client::{Client, RequiredGrant};
use super::conditions::{condition, refusal_of_message, rejected};
use super::settlement::store_outcomes;
use super::storing::{outcome_of, retrying};
use super::transaction_table::Entry;
use super::wire::Token;
use crate::protocol::{Arrival, Control, LinkId, Verdict, error, failed};

/// What a transaction, a send or an acknowledgement is taken to need in memory.
const STEP_BYTES: usize = 1024;

/// A session's open transactions.
pub(super) struct Transactions<'a> {
    client: &'a Client,
    open: HashMap<TransactionId, Transaction<'a>>,
}

struct Transaction<'a> {
    declared_on: LinkId,
    entry: Entry<'a>,
    room: Room<'a>,
    sent: Vec<Uncommitted>,
    received: Vec<Verdict<Token>>,
    /// The subscriptions that would otherwise go with their links, and take what was received with them.
    subscriptions: Vec<Arc<InUse>>,
    grants: HashSet<RequiredGrant>,
    /// Why the transaction cannot commit. A client does not wait for its sends, so it may not have heard.
    abort_cause: Option<Error>,
}

/// A transaction's part of the connection's limit.
struct Room<'a> {
    client: &'a Client,
    bytes: usize,
}

impl Room<'_> {
    fn take(&mut self, payload_bytes: usize) -> Result<(), Error> {
        let (left, bytes) = (&self.client.transaction_room, payload_bytes + STEP_BYTES);
        let text = "the connection's open transactions are past their limit; commit more often";
        let taken = left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes));
        taken.map_err(|_| error(AmqpError::ResourceLimitExceeded, text))?;
        self.bytes += bytes;
        Ok(())
    }

    fn keep_only(&mut self, bytes: usize) {
        self.client.transaction_room.fetch_add(self.bytes.saturating_sub(bytes), Relaxed);
        self.bytes = self.bytes.min(bytes);
    }
}

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.keep_only(0);
    }
}

fn unknown() -> Error {
    error(TransactionError::UnknownId, "this session has no such transaction")
}

impl<'a> Transactions<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, open: HashMap::new() }
    }

    pub(super) async fn control(&mut self, Arrival { ticket, payload, .. }: Arrival) {
        let outcome = match Control::decode(&payload) {
            Ok(Control::Declare) => self.declare(ticket.link).unwrap_or_else(rejected),
            Ok(Control::Discharge { id, fails }) => match self.open.remove(&id) {
                None => rejected(unknown()),
                Some(transaction) if fails => {
                    transaction.roll_back(false).await;
                    Accepted {}.into()
                }
                Some(transaction) => match Box::pin(transaction.commit()).await {
                    Some(committed) => outcome_of(&committed),
                    None => return,
                },
            },
            Err(refusal) => rejected(refusal),
        };
        self.client.wire.with(|connection| connection.settle(ticket, outcome.into()));
    }

    fn declare(&mut self, declared_on: LinkId) -> Result<Outcome, Error> {
        let mut room = Room { client: self.client, bytes: 0 };
        room.take(0)?;
        let entry = self.client.table.declare(declared_on.channel);
        let txn_id = entry.id.clone();
        let (sent, received, subscriptions, grants, abort_cause) = Default::default();
        let transaction = Transaction {
            declared_on,
            entry,
            room,
            sent,
            received,
            subscriptions,
            grants,
            abort_cause,
        };
        self.open.insert(txn_id.clone(), transaction);
        Ok(Outcome::Declared(Declared { txn_id }))
    }

    pub(super) async fn send(&mut self, mut arrival: Arrival, route: Option<Route>) {
        let (ticket, txn_id) = (arrival.ticket, arrival.transaction.take().unwrap_or_default());
        let state = match self.open.get_mut(&txn_id) {
            Some(transaction) => {
                let outcome = Some(outcome_of(&transaction.send(arrival, route).await));
                DeliveryState::TransactionalState(TransactionalState { txn_id, outcome })
            }
            None if ticket.is_settled => {
                return self.client.wire.with(|c| c.detach(ticket.link, unknown()));
            }
            None => rejected(unknown()).into(),
        };
        self.client.wire.with(|connection| connection.settle(ticket, state));
    }

    pub(super) async fn enlist(&mut self, verdict: Verdict<Token>, in_use: Option<Arc<InUse>>) {
        let (wire, link) = (&self.client.wire, verdict.ticket.link);
        let Some(transaction) = verdict.transaction.as_ref().and_then(|id| self.open.get_mut(id))
        else {
            wire.with(|connection| connection.detach(link, unknown()));
            return store_outcomes(wire, vec![Verdict { outcome: failed(), ..verdict }]).await;
        };
        // An acknowledgement cannot be refused.
        if let Err(refusal) = transaction.room.take(0) {
            transaction.abort_cause = Some(refusal.clone());
            wire.with(|connection| connection.close(refusal));
        }
        transaction.grants.extend(self.client.grants.lock().get(&link).cloned());
        transaction.subscriptions.extend(in_use);
        transaction.received.push(verdict);
    }

    /// Rolls back the transactions that were declared on these links, which have gone.
    pub(super) async fn roll_back(&mut self, is_meant: impl Fn(LinkId) -> bool) {
        let meant: Vec<_> = self.open.extract_if(|_, open| is_meant(open.declared_on)).collect();
        for (_, transaction) in meant {
            transaction.roll_back(true).await;
        }
    }
}

impl Transaction<'_> {
    async fn send(&mut self, arrival: Arrival, route: Option<Route>) -> Result<(), Error> {
        if self.abort_cause.is_none() {
            self.abort_cause = self.prepare(arrival, route).await.err();
        }
        let Some(abort_cause) = &self.abort_cause else { return Ok(()) };
        self.sent = Vec::new();
        self.room.keep_only((1 + self.received.len()) * STEP_BYTES);
        Err(abort_cause.clone())
    }

    async fn prepare(&mut self, arrival: Arrival, route: Option<Route>) -> Result<(), Error> {
        let client = self.room.client;
        self.room.take(arrival.payload.len())?;
        let (message, route) = client.read(arrival.payload, route, &mut None).await?;
        let preparing = || async {
            client.require(Privilege::Enqueue, &route.destination).await?;
            client.peer.prepare(&route, message.clone()).await
        };
        self.sent.push(retrying(client, &mut None, preparing).await.map_err(refusal_of_message)?);
        self.grants.insert(RequiredGrant::new(Privilege::Enqueue, route.destination.clone()));
        Ok(())
    }

    /// What the client has settled goes back as a failed attempt; the rest is still the client's.
    /// `is_lost` says that the client went away without ending the transaction.
    async fn roll_back(self, is_lost: bool) {
        let wire = &self.room.client.wire;
        let returned = wire.with(|connection| {
            let restore = |Verdict { mut ticket, token, .. }| {
                let token = connection.restore(ticket, token)?;
                ticket.is_settled = true;
                Some(Verdict { ticket, token, outcome: failed(), is_lost, transaction: None })
            };
            self.received.into_iter().filter_map(restore).collect()
        });
        store_outcomes(wire, returned).await;
    }

    async fn check(&self) -> Result<(), Error> {
        self.abort_cause.clone().or_else(|| self.entry.abort_cause()).map_or(Ok(()), Err)?;
        for grant in &self.grants {
            self.room.client.check(grant).await.map_err(condition)?;
        }
        Ok(())
    }

    /// Gives `None` if nobody knows how the commit ended, which only the loss of the connection can say.
    async fn commit(mut self) -> Option<Result<(), Error>> {
        let client = self.room.client;
        if let Err(refusal) = self.check().await {
            self.roll_back(false).await;
            return Some(Err(rolled_back(refusal)));
        }
        let accepted = self.received.iter_mut().filter(|verdict| verdict.outcome.is_accepted());
        let accepted = accepted.filter_map(|verdict| Some(*verdict.token.take()?)).collect();
        let committed = client.peer.commit(self.sent, accepted).await;
        if committed.is_err() {
            self.received.iter_mut().for_each(|verdict| verdict.outcome = failed());
        }
        let is_unknown =
            |cause: &&aq_jms::Error| cause.native().kind() == ErrorKind::OutcomeUnknown;
        let unknown = committed.as_ref().err().filter(is_unknown);
        if let Some(cause) = unknown {
            client.wire.with(|connection| connection.close(condition(cause.clone())));
            self.received.iter_mut().for_each(|verdict| verdict.ticket.is_settled = true);
        }
        let is_known = unknown.is_none();
        store_outcomes(&client.wire, self.received).await;
        is_known.then(|| committed.map_err(|cause| rolled_back(refusal_of_message(cause))))
    }
}

/// The error of a failed commit keeps the condition of its cause: Qpid JMS takes `amqp:transaction:rollback` to mean that the
/// outcome is in doubt.
fn rolled_back(cause: Error) -> Error {
    let text = cause.description.unwrap_or_default();
    error(cause.condition, format!("the transaction was rolled back: {text}"))
}
