//! Taking the holders that have gone off their reservations.

use std::collections::BTreeSet;
use std::time::Duration;

use aq_model::{ErrorKind, Result};
use aq_store::{Catalog, ClientId, Direction, Via};

use super::record::{
    HOLDERS, Holder, Record, editing_holding_clients, holding_clients, reservations,
};
use crate::admin::Admin;

/// How long the end of a queue waits for transactions that are using it, before it is left to a sweep.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

impl Admin {
    /// Removes the holders that are dead or have let go, and with the last what is temporary.
    pub(super) async fn vacate(&self, key: &str) -> Result<()> {
        let Some(record) = self.read_reservation(key).await? else { return Ok(()) };
        let dead = self.dead_among(record.holders.iter().map(|holder| holder.client)).await?;
        let gone: Vec<Holder> =
            record.holders.iter().copied().filter(|holder| self.has_gone(holder, &dead)).collect();
        if gone.is_empty() {
            return Ok(());
        }
        let owns_queue = record.owned.is_some_and(|owned| owned.subscriber.is_none());
        if owns_queue && !self.quieten(key, &gone).await? {
            self.engine.presence.note_abandoned();
            return Ok(());
        }
        let leaving = |catalog: &Catalog, record: Option<Record>| {
            let is_affected = |record: &Record| record.holders.iter().any(|h| gone.contains(h));
            let Some(mut record) = record.filter(is_affected) else { return Ok((Vec::new(), ())) };
            record.holders.retain(|holder| !gone.contains(holder));
            if record.holders.is_empty() && !record.is_durable() {
                return Ok((record.ending(catalog, key), ()));
            }
            Ok((Vec::from_iter(record.storing(catalog, key)?), ()))
        };
        self.edit_reservation(key, &[], leaving).await
    }

    /// Stops the queue of a holder that has gone, and gives whether it is idle. A send that
    /// committed after the drop would leave its rows behind.
    async fn quieten(&self, key: &str, gone: &[Holder]) -> Result<bool> {
        let stopping = |catalog: &Catalog, record: Option<Record>| {
            let record = record.filter(|record| record.holders == gone);
            let queue = record.and_then(|record| record.owned?.queue_in(catalog));
            let stop = queue.and_then(|queue| {
                let mut settings = queue.settings.clone();
                (settings.enqueue_enabled, settings.dequeue_enabled) = (false, false);
                queue.updating(settings)
            });
            Ok((Vec::from_iter(stop), queue.cloned()))
        };
        let Some(queue) = self.edit_reservation(key, &[], stopping).await? else { return Ok(true) };
        self.engine.queues.forget(&queue.name);
        let idle =
            tokio::time::timeout(LONGEST_WAIT, self.wait_until_idle(&queue, Direction::Both));
        idle.await.map_or(Ok(false), |idle| idle.map(|()| true))
    }

    /// Vacates whatever dead clients hold, and with `own` what this client has abandoned.
    pub(crate) async fn sweep_reservations(&self, own: bool) -> Result<()> {
        self.engine.check_open()?;
        let holders =
            self.engine.store.catalog().read(Via::Background, Some(&[HOLDERS.to_owned()])).await?;
        let clients = holding_clients(&holders)?;
        let dead = self.dead_among(clients).await?;
        if dead.is_empty() && !own {
            return Ok(());
        }
        let mut result = Ok(());
        let catalog = self.read(None).await?;
        for reservation in reservations(&catalog) {
            let (key, record) = reservation?;
            if record.holders.iter().any(|holder| self.has_gone(holder, &dead)) {
                match self.vacate(key).await {
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                    vacated => result = result.and(vacated),
                }
            }
        }
        result.and(self.edit(None, listing_only_holders).await)
    }

    /// This client is never dead to itself.
    async fn dead_among(
        &self,
        clients: impl IntoIterator<Item = ClientId>,
    ) -> Result<Vec<ClientId>> {
        let own = self.engine.heartbeat.client();
        let others: Vec<_> = clients.into_iter().filter(|client| *client != own).collect();
        if others.is_empty() {
            Ok(others)
        } else {
            self.engine.time_manager.dead_clients(&others).await
        }
    }

    fn has_gone(&self, holder: &Holder, dead: &[ClientId]) -> bool {
        if holder.client == self.engine.heartbeat.client() {
            !self.engine.presence.has_ticket(holder.ticket)
        } else {
            dead.contains(&holder.client)
        }
    }
}

fn listing_only_holders(catalog: &Catalog) -> Result<Vec<aq_store::Change>> {
    let mut holding = BTreeSet::new();
    for reservation in reservations(catalog) {
        holding.extend(reservation?.1.holders.iter().map(|holder| holder.client));
    }
    let replace = |listed: &mut BTreeSet<ClientId>| std::mem::replace(listed, holding) != *listed;
    Ok(Vec::from_iter(editing_holding_clients(catalog, replace)?))
}
