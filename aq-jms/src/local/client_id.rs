//! Holding a client id against all other connections, in any process.

use std::sync::{Arc, Weak};

use aq_core::ext::{Backoff, is_transient};
use aq_core::{Admin, Reservation, ReservationSpec};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Error, ErrorKind, Result};
use crate::lifecycle::release;
use crate::names::quoted;
use crate::provider::refusal_of_client_id;

pub(super) struct ClientId {
    pub(super) name: String,
    admin: Admin,
    claim: Mutex<Claim>,
    loss: Arc<SetOnce<Error>>,
}

enum Claim {
    NotYet,
    Held { reservation: Arc<Reservation>, _watcher: AbortOnDropHandle<()> },
    Released,
}

impl ClientId {
    pub(super) fn new(admin: Admin, name: String) -> Arc<Self> {
        Arc::new(Self { name, admin, claim: Claim::NotYet.into(), loss: Arc::default() })
    }

    pub(super) async fn claim(self: &Arc<Self>) -> Result<()> {
        if matches!(*self.claim.lock(), Claim::Held { .. }) {
            return Ok(());
        }
        self.keep(self.reserve().await?)
    }

    /// Ends if the id was lost, and could not be taken back.
    pub(super) fn lost(&self) -> impl Future<Output = Error> + use<> {
        let loss = self.loss.clone();
        async move { loss.wait().await.clone() }
    }

    pub(super) async fn release(&self) {
        let claim = std::mem::replace(&mut *self.claim.lock(), Claim::Released);
        if let Claim::Held { reservation, .. } = claim {
            release(&*reservation).await;
        }
    }

    async fn reserve(&self) -> Result<Reservation> {
        let spec = ReservationSpec::new(format!("the JMS client id {}", quoted(&self.name)));
        self.admin.reserve(spec).await.map_err(refusal_of_client_id)
    }

    fn keep(self: &Arc<Self>, reservation: Reservation) -> Result<()> {
        let (reservation, mut claim) = (Arc::new(reservation), self.claim.lock());
        if matches!(*claim, Claim::Released) {
            return Err(Error::closed("connection"));
        }
        let watcher = tokio::spawn(watch(Arc::downgrade(self), reservation.clone()));
        *claim = Claim::Held { reservation, _watcher: AbortOnDropHandle::new(watcher) };
        Ok(())
    }
}

/// A process that was cut off for the lease time takes its id back, unless another has it by then.
async fn watch(id: Weak<ClientId>, reservation: Arc<Reservation>) {
    reservation.lost().await;
    let mut backoff = Backoff::default();
    // Closing releases the id too, and must leave it free.
    while let Some(id) = id.upgrade().filter(|id| !matches!(*id.claim.lock(), Claim::Released)) {
        match id.reserve().await {
            Ok(reservation) => return drop(id.keep(reservation)),
            Err(error)
                if error.kind() != ErrorKind::InvalidClientId && is_transient(error.native()) => {}
            Err(error) if error.is_closed() => return,
            Err(error) => {
                let text = "the connection was cut off, lost its client id and is closed";
                return drop(id.loss.set(error.context(text)));
            }
        }
        drop(id);
        tokio::time::sleep(backoff.next_pause()).await;
    }
}
