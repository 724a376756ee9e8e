//! Holding a client id against all other connections, in any process.

use std::sync::{Arc, Weak};
use std::time::Duration;

use aq_core::{Admin, ErrorKind as Native, Reservation, ReservationSpec};
use tokio_util::task::AbortOnDropHandle;

use crate::connection_state::{self, ConnectionState};
use crate::{Error, ErrorKind, Result};

const LONGEST: usize = 128;

pub(crate) struct ClientId {
    reservation: Arc<Reservation>,
    _watcher: AbortOnDropHandle<()>,
}

impl ClientId {
    pub(crate) async fn claim(link: &Arc<ConnectionState>, id: &str) -> Result<()> {
        let reservation = reserve(&link.aq.admin(), id).await?;
        Self::keep(link, id, reservation)
    }

    pub(crate) async fn release(self) {
        connection_state::release(&self.reservation).await;
    }

    fn keep(link: &Arc<ConnectionState>, id: &str, reservation: Reservation) -> Result<()> {
        let reservation = Arc::new(reservation);
        let mut state = link.state()?;
        let watch = watch(Arc::downgrade(link), link.aq.admin(), id.into(), reservation.clone());
        let watcher = AbortOnDropHandle::new(link.runtime.spawn(watch));
        state.client_id = Some(Self { reservation, _watcher: watcher });
        Ok(())
    }
}

/// A process that was cut off for the lease time takes its id back, unless another has it by then.
async fn watch(
    link: Weak<ConnectionState>,
    admin: Admin,
    id: String,
    reservation: Arc<Reservation>,
) {
    reservation.lost().await;
    let regained = loop {
        // Closing releases the id too, and must leave it free.
        if link.upgrade().is_none_or(|link| link.state().is_err()) {
            return;
        }
        match reserve(&admin, &id).await {
            Err(error) if error.kind() != ErrorKind::InvalidClientId && is_passing(&error) => {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            regained => break regained,
        }
    };
    let Some(link) = link.upgrade() else { return };
    match regained {
        Ok(reservation) => drop(ClientId::keep(&link, &id, reservation)),
        Err(error) if error.native().kind() == Native::Closed => {}
        Err(error) => {
            let text = "the connection was cut off, lost its client id and is closed";
            link.exceptions.report(error.context(text));
            link.close().await.ok();
        }
    }
}

fn is_passing(error: &Error) -> bool {
    error.native().is_retryable() || error.native().kind() == Native::OutcomeUnknown
}

async fn reserve(admin: &Admin, id: &str) -> Result<Reservation> {
    check_name("client id", id, ErrorKind::InvalidClientId)?;
    let spec = ReservationSpec::new(format!("the JMS client id {}", quoted(id)));
    admin.reserve(spec).await.map_err(|error| match error.kind() {
        Native::InUse => Error::of_kind(ErrorKind::InvalidClientId, error),
        _ => error.into(),
    })
}

pub(crate) fn check_name(what: &str, name: &str, kind: ErrorKind) -> Result<()> {
    if (1..=LONGEST).contains(&name.chars().count()) && !name.contains('\0') {
        return Ok(());
    }
    Err(Error::new(kind, format!("a {what} must have 1 to {LONGEST} characters, and no NUL")))
}

/// As a selector's string. It is stored, so it must not depend on how `Debug` escapes.
pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
