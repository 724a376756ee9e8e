//! Holding a client id against all other connections, in any process.

use std::sync::{Arc, Weak};

use aq_core::ext::Backoff;
use aq_core::{Admin, ErrorKind as Native, Reservation, ReservationSpec};
use tokio_util::task::AbortOnDropHandle;

use crate::connection_state::ConnectionState;
use crate::error::{Error, ErrorKind, Result};
use crate::names::{check_name, quoted};

pub(crate) async fn claim_client_id(connection: &Arc<ConnectionState>, id: &str) -> Result<()> {
    keep(connection, id, reserve(&connection.aq.admin(), id).await?)
}

fn keep(connection: &Arc<ConnectionState>, id: &str, reservation: Reservation) -> Result<()> {
    let (reservation, mut resources) = (Arc::new(reservation), connection.resources()?);
    let watch =
        watch(Arc::downgrade(connection), connection.aq.admin(), id.into(), reservation.clone());
    resources.client_id =
        Some((reservation, AbortOnDropHandle::new(connection.runtime.spawn(watch))));
    Ok(())
}

/// A process that was cut off for the lease time takes its id back, unless another has it by then.
async fn watch(
    connection: Weak<ConnectionState>,
    admin: Admin,
    id: String,
    reservation: Arc<Reservation>,
) {
    reservation.lost().await;
    let mut backoff = Backoff::default();
    let regained = loop {
        // Closing releases the id too, and must leave it free.
        if connection.upgrade().is_none_or(|connection| connection.resources().is_err()) {
            return;
        }
        match reserve(&admin, &id).await {
            Err(error) if error.kind() != ErrorKind::InvalidClientId && is_transient(&error) => {
                tokio::time::sleep(backoff.next_pause()).await;
            }
            regained => break regained,
        }
    };
    let Some(connection) = connection.upgrade() else { return };
    match regained {
        Ok(reservation) => drop(keep(&connection, &id, reservation)),
        Err(error) if error.native().kind() == Native::Closed => {}
        Err(error) => {
            let text = "the connection was cut off, lost its client id and is closed";
            connection.exceptions.report(error.context(text));
            connection.close().await.ok();
        }
    }
}

fn is_transient(error: &Error) -> bool {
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
