//! Names that live clients hold, and the queues and subscribers that last as long as they do.

pub(crate) mod ending;
pub(crate) mod owned;
pub(crate) mod record;
pub(crate) mod spec;
pub(crate) mod sweeper;

use aq_model::{Error, ErrorKind, Result};
use aq_store::closed;

use crate::admin::Admin;
use record::{Holder, Record, key};
use spec::ReservationSpec;

/// A name that this client holds, from [`Admin::reserve`].
///
/// It is released when this is dropped, when the client is closed and, within the lease time, when
/// the process dies. A client that is cut off for the lease time [loses](Self::lost) it.
#[derive(Debug)]
#[must_use = "a reservation is released when it is dropped"]
pub struct Reservation {
    admin: Admin,
    key: String,
    holder: Holder,
    subscriber: Option<String>,
}

impl Reservation {
    /// The name of the subscriber that goes with it, which is that of the first holder's spec.
    pub fn subscriber(&self) -> Option<&str> {
        self.subscriber.as_deref()
    }

    /// Releases it, and waits for that. If the database cannot be reached, the release follows
    /// once it can.
    pub async fn release(&self) -> Result<()> {
        match self.start_release() {
            Some(release) => release.await.map_err(|_| closed())?,
            None => Ok(()),
        }
    }

    /// Returns once it is no longer held: released, or ended by a client that took this one for dead.
    pub async fn lost(&self) {
        let engine = &self.admin.engine;
        while engine.presence.has_ticket(self.holder.ticket) {
            tokio::time::sleep(engine.config.lease_time / 6).await;
            let record = self.admin.read_reservation(&self.key).await;
            if record.is_ok_and(|r| r.is_none_or(|r| !r.holders.contains(&self.holder))) {
                return;
            }
        }
    }

    fn start_release(&self) -> Option<tokio::task::JoinHandle<Result<()>>> {
        let (admin, key) = (self.admin.clone(), self.key.clone());
        let release = async move {
            admin.vacate(&key).await.inspect_err(|_| admin.engine.presence.note_abandoned())
        };
        let engine = &self.admin.engine;
        engine.presence.give_up_ticket(self.holder.ticket).then(|| engine.spawn_write(release))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.start_release();
    }
}

impl Admin {
    /// Reserves a name among all clients of the database, and creates what goes with it.
    ///
    /// It fails with [`InUse`](ErrorKind::InUse) if a live client holds the name and does not
    /// share it on the same terms.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let admin = Aq::new(MemoryStore::new()).await?.admin();
    /// let spec = ReservationSpec::new("inbox 7").temporary_queue("inbox_7");
    /// let inbox = admin.reserve(spec.clone()).await?;
    /// assert_eq!(admin.reserve(spec).await.unwrap_err().kind(), ErrorKind::InUse);
    ///
    /// inbox.release().await?;
    /// assert_eq!(admin.queue("inbox_7").await.unwrap_err().kind(), ErrorKind::NotFound);
    /// # Ok(()) }
    /// ```
    pub async fn reserve(&self, spec: ReservationSpec) -> Result<Reservation> {
        let engine = &self.engine;
        engine.check_can_write()?;
        let (key, wish) = (key(&spec.name)?, spec.check(engine)?);
        let holder =
            Holder { client: engine.heartbeat.client(), ticket: engine.presence.issue_ticket() };
        // The task owns it, so that it is released after the write if nobody waits for it.
        let mut reservation = Reservation { admin: self.clone(), key, holder, subscriber: None };
        let reserving = async move {
            let Reservation { admin, key, .. } = &reservation;
            admin.engine.heartbeat.ensure().await?;
            admin.vacate(key).await?;
            let joining = |catalog: &_, old| wish.joining(catalog, old, holder);
            reservation.subscriber = admin.edit_reservation(key, &wish.names, joining).await?;
            Ok(reservation)
        };
        engine.spawn_write(reserving).await.map_err(|_| closed())?
    }

    /// The queue and the name of the subscriber that was made for a reservation, if there is one.
    pub async fn reserved_subscriber(&self, name: &str) -> Result<Option<(String, String)>> {
        let owned = self.read_reservation(&key(name)?).await?.and_then(|record| record.owned);
        Ok(owned.and_then(|owned| Some((owned.queue, owned.subscriber?))))
    }

    /// Removes a reservation's [durable subscriber](ReservationSpec::durable_subscriber), with its
    /// pending messages. It fails with [`InUse`](ErrorKind::InUse) while the name is held.
    pub async fn cancel_reservation(&self, name: &str) -> Result<()> {
        let key = key(name)?;
        self.vacate(&key).await?;
        let cancelling = |catalog: &_, record: Option<Record>| match record {
            Some(record) if record.holders.is_empty() => Ok((record.ending(catalog, &key), ())),
            Some(_) => Err(Error::new(ErrorKind::InUse, format!("{name} is in use"))),
            None => Err(Error::not_found(format!("{name} does not exist"))),
        };
        self.edit_reservation(&key, &[], cancelling).await
    }
}
