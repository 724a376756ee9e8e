//! Clients that really break a guarantee, to show that the checker notices.

use super::Client;
use super::consumer::write_effects;
use super::producer::{messages, send_with_ledger_row};
use crate::Result;
use crate::database::execute;
use crate::journal::{Event, Intent, Outcome};
use crate::workload::{Queue, Sending, Taking};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
pub(crate) enum Plant {
    /// Acknowledge a message without doing its work.
    Lose,
    /// Commit a message's work, and then hand the message back.
    Double,
    /// Send two members of a group, or two messages of none, in the wrong order.
    Swap,
    /// Let a send outlive the rollback of its transaction.
    Phantom,
    /// Commit a send without its row of the ledger.
    Unrecorded,
    /// Change a body on its way in.
    Damage,
    /// Send a batch in part, and say nothing of the outcome.
    Tear,
    /// Leave a message out of a batch, and call the whole confirmed.
    Omit,
    /// Send a message twice.
    Repeat,
    /// Reject a healthy message.
    Bury,
    /// Acknowledge poison, which so never dies.
    Swallow,
}

impl Plant {
    /// Runs before any other client, so the queues hold only what it sends.
    pub(super) async fn run(self, client: &Client, queue: Queue) -> Result {
        let way = if self == Self::Unrecorded { Sending::InTransaction } else { Sending::Batch };
        let intent = match self {
            Self::Swallow => Intent::poisoned(1),
            _ => Intent { id: 1, queue, way, count: 100, sender: 1 },
        };
        let queue = intent.queue.on(&client.aq);
        let mut batch = messages(intent);
        Event::Sending(intent).record();
        let outcome = match self {
            Self::Swap => {
                let pairs = (0..batch.len())
                    .flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
                let mut alike =
                    pairs.filter(|&(a, b)| batch[a].group_key() == batch[b].group_key());
                let (earlier, later) = alike.next().ok_or("no group has two members")?;
                batch.swap(earlier, later);
                Outcome::Confirmed
            }
            Self::Phantom => {
                let mut tx = client.begin(false).await?;
                send_with_ledger_row(client, intent, tx.connection()).await?;
                tx.rollback().await?;
                Outcome::Undone
            }
            Self::Unrecorded => {
                let mut tx = client.begin(false).await?;
                send_with_ledger_row(client, intent, tx.connection()).await?;
                execute(tx.connection(), "DELETE FROM ledger".to_owned()).await?;
                tx.commit().await?;
                batch.clear();
                Outcome::Confirmed
            }
            Self::Damage => {
                let last = batch.pop().ok_or("the batch is empty")?;
                let mut item = last.body().number.item();
                item.filler.push('!');
                batch.push(last.with_body(item));
                Outcome::Confirmed
            }
            Self::Tear => {
                batch.pop();
                Outcome::Unknown
            }
            Self::Omit => {
                batch.pop();
                Outcome::Confirmed
            }
            Self::Repeat => {
                batch.extend(messages(intent).pop());
                Outcome::Confirmed
            }
            Self::Lose | Self::Double | Self::Bury | Self::Swallow => Outcome::Confirmed,
        };
        queue.enqueue_all(batch).await?;
        Event::Sent(intent.id, outcome).record();
        self.mistreat(client, intent).await
    }

    async fn mistreat(self, client: &Client, intent: Intent) -> Result {
        let queue = intent.queue.on(&client.aq);
        let next = async || Result::Ok(queue.dequeue().await?.ok_or("the queue is empty")?);
        match self {
            Self::Lose => next().await?.ack().await?,
            Self::Bury => next().await?.reject("for no reason").await?,
            Self::Double => {
                let delivery = next().await?;
                let mut tx = client.begin(false).await?;
                write_effects(
                    client,
                    tx.connection(),
                    intent.queue,
                    Taking::Lease,
                    vec![&delivery],
                )
                .await?;
                tx.commit().await?;
                delivery.release().await?;
            }
            Self::Swallow => {
                for delivery in queue.dequeue().batch(intent.count.try_into()?).await? {
                    if delivery.body().number.is_poison() {
                        delivery.ack().await?;
                    } else {
                        delivery.release().await?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
