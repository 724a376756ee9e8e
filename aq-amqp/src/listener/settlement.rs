//! Doing what a client has said of the messages that it was sent.

use aq_core::ext::as_loss;
use aq_core::{Batch, ErrorKind};
use fe2o3_amqp_types::definitions::AmqpError;
use fe2o3_amqp_types::messaging::{Outcome, Rejected};
use futures::future::join_all;

use super::wire::{Token, Wire};
use crate::protocol::{Verdict, error, failed};

const FAILED: &str = "an AMQP client failed on it or rolled it back";
const LOST: &str = "an AMQP client was lost while it had it";

/// Stores the outcomes, and then tells the client of those that it has left for this side to settle.
pub(super) async fn store_outcomes(wire: &Wire, mut verdicts: Vec<Verdict<Token>>) {
    let (mut settling, mut lost) = (Vec::new(), Vec::new());
    let (mut accepted, mut released, mut retried) = (Vec::new(), Vec::new(), Vec::new());
    for verdict in &mut verdicts {
        let Some(delivery) = verdict.token.take().map(|delivery| *delivery) else { continue };
        match &verdict.outcome {
            // The listener has cut the client off, which is no message's fault.
            _ if verdict.is_lost && wire.is_stopping() => released.push(delivery),
            _ if verdict.is_lost => lost.push(delivery),
            Outcome::Accepted(_) => accepted.push(delivery),
            Outcome::Rejected(rejected) => settling.push(delivery.reject(reason(rejected))),
            Outcome::Modified(how) if how.delivery_failed == Some(true) => retried.push(delivery),
            _ => released.push(delivery),
        }
    }
    settling.push(Batch::from_iter(accepted).ack().into_future());
    // The rest go back whether or not that is stored.
    let finals = settling.len();
    settling.push(Batch::from_iter(retried).nack(FAILED).retry_promptly().into_future());
    settling.push(as_loss(Batch::from_iter(lost).nack(LOST).retry_promptly()).into_future());
    settling.push(Batch::from_iter(released).release());
    let stored = join_all(settling).await;
    if let Some(cause) = stored.iter().take(finals).find_map(|stored| stored.as_ref().err()) {
        let text = format!("an outcome was not stored, so its message may come again: {cause}");
        let is_final =
            |outcome: &Outcome| matches!(outcome, Outcome::Accepted(_) | Outcome::Rejected(_));
        let untold = verdicts.iter().filter(|v| v.ticket.is_settled && is_final(&v.outcome));
        wire.with(|connection| {
            for verdict in untold {
                connection
                    .note_unstored(verdict.ticket.link, error(AmqpError::InternalError, &text));
            }
        });
    }
    let failure = stored.into_iter().find_map(Result::err);
    if let Some(error) = failure.as_ref().filter(|error| error.kind() != ErrorKind::Closed) {
        tracing::warn!(%error, "an AMQP client's outcome was not stored; the message may come again");
    }
    verdicts.retain(|verdict| !verdict.ticket.is_settled || verdict.transaction.is_some());
    if !verdicts.is_empty() {
        wire.with(|connection| {
            for Verdict { ticket, outcome, .. } in verdicts {
                connection.confirm(ticket, if failure.is_some() { failed() } else { outcome });
            }
        });
    }
}

fn reason(Rejected { error }: &Rejected) -> String {
    match error.as_ref().and_then(|error| error.description.as_deref()) {
        Some(text) => format!("an AMQP client rejected it: {text}"),
        None => "an AMQP client rejected it".to_owned(),
    }
}
