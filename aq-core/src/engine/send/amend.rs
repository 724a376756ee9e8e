//! Cancels or reschedules what has been sent.

use aq_model::ext::check_label;
use aq_model::{Error, Result};
use aq_store::{Amend, Amendment, Tx, Which};

use super::{Sender, request_keys};
use crate::engine::base::lend;
use crate::engine::queues::QueueState;

impl Sender {
    /// Gives whether it came in time.
    pub(crate) async fn amend(&self, mut tx: Tx<'_>, queue: &str, amend: &Amend) -> Result<bool> {
        self.base.check_can_write_in(&tx)?;
        if let Which::DedupKey(key) = &amend.which {
            check_label("deduplication key", Some(key))?;
            request_keys::check_not_reserved(Some(key))?;
        }
        let mut current = self.queues.cached(lend(&mut tx), queue).await?;
        loop {
            match self.try_amend(lend(&mut tx), &current.queue, amend).await {
                Err(error) => current.after(error, &self.queues, lend(&mut tx)).await?,
                answer => return answer,
            }
        }
    }

    async fn try_amend(&self, tx: Tx<'_>, queue: &QueueState, amend: &Amend) -> Result<bool> {
        let (name, record) = (queue.name(), &queue.record);
        if record.settings.is_exception {
            let text = format!("{name:?} is an exception queue; purge or redrive its dead letters");
            return Err(Error::invalid(text));
        }
        if record.table.settings.group_by_transaction && amend.amendment != Amendment::Cancel {
            return Err(Error::invalid(format!(
                "queue {name:?} groups by transaction, so one message cannot be given a time of its own"
            )));
        }
        let _write = tx.is_none().then(|| self.base.writes.token());
        let is_in_time = self.base.store.messages().amend(tx, record, amend).await?;
        self.base.signals.wake(record.id);
        Ok(is_in_time)
    }
}
