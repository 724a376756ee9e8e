//! Queues and topics that last as long as their connection.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use aq_core::ext::jms::{TEMPORARY_QUEUE, TEMPORARY_TOPIC};
use aq_core::{QueueSpec, ReservationSpec};

use crate::connection_state::{ConnectionState, UseGuard};
use crate::destination::{Destination, Queue, Topic};
use crate::error::{Error, ErrorKind, Result};

macro_rules! temporary {
    ($(#[$doc:meta])* $name:ident, $kind:ident) => {
        $(#[$doc])*
        ///
        /// Anyone may send to it, and only that connection may receive. It goes, with its messages,
        /// when the connection closes or, within the lease time, when the process dies.
        #[derive(Clone, Debug)]
        pub struct $name {
            destination: $kind,
            owner: Weak<ConnectionState>,
        }

        impl $name {
            pub(crate) fn new(name: &str, owner: &Arc<ConnectionState>) -> Self {
                Self { destination: $kind::new(name), owner: Arc::downgrade(owner) }
            }

            /// Deletes it now. That is refused while it has an open consumer.
            pub async fn delete(&self) -> Result<()> {
                let owner = self.owner.upgrade().ok_or_else(|| Error::closed("connection"))?;
                owner.delete_temporary(self.name()).await
            }
        }

        impl Deref for $name {
            type Target = $kind;

            fn deref(&self) -> &$kind {
                &self.destination
            }
        }

        impl From<&$name> for Destination {
            fn from(temporary: &$name) -> Self {
                temporary.destination.clone().into()
            }
        }
    };
}

temporary! {
    /// A [`Queue`] that belongs to one connection.
    TemporaryQueue, Queue
}

temporary! {
    /// A [`Topic`] that belongs to one connection.
    TemporaryTopic, Topic
}

impl ConnectionState {
    /// Creates a temporary destination, and gives its name.
    pub(crate) async fn create_temporary(&self, is_topic: bool) -> Result<String> {
        let prefix = if is_topic { TEMPORARY_TOPIC } else { TEMPORARY_QUEUE };
        let name = format!("{prefix}{}", uuid::Uuid::new_v4().simple());
        // Temporary queues share a table, so that making one needs no new storage.
        let queue = QueueSpec::new(&name).table(format!("{prefix}temporary"));
        let queue = if is_topic { queue.multi_consumer() } else { queue };
        let spec = ReservationSpec::new(format!("the JMS destination {name}"));
        let reservation = self.aq.admin().reserve(spec.temporary_queue(queue)).await?;
        self.resources()?.temporaries.insert(name.clone(), (reservation, UseGuard::default()));
        Ok(name)
    }

    pub(crate) async fn delete_temporary(&self, name: &str) -> Result<()> {
        let owned = {
            let temporaries = &mut self.resources()?.temporaries;
            if temporaries.get(name).is_some_and(|(_, guard)| Arc::strong_count(guard) > 1) {
                let text = format!("{name:?} has an open consumer; close that first");
                return Err(Error::new(ErrorKind::IllegalState, text));
            }
            temporaries.remove(name)
        };
        match owned {
            Some((reservation, _)) => Ok(reservation.release().await?),
            None => Ok(()),
        }
    }
}
