//! What reservations own, for those who administer everything else.

use super::record::{HOLDERS, RESERVATIONS};
use crate::Result;
use crate::admin::Admin;
use crate::store::{Catalog, Change};

impl Admin {
    /// All that was made for reservations: a queue, or a queue and one of its subscribers.
    #[doc(hidden)]
    pub async fn reserved(&self) -> Result<Vec<(String, Option<String>)>> {
        let (catalog, mut all) = (self.read(None).await?, Vec::new());
        for reservation in catalog.reservations() {
            let owned = reservation?.1.owned.filter(|owned| owned.queue_in(&catalog).is_some());
            all.extend(owned.map(|owned| (owned.queue, owned.subscriber)));
        }
        Ok(all)
    }
}

impl Catalog {
    /// Without the list by which dead holders are found, so that nothing sweeps them away.
    pub(in crate::admin) fn without_holders(mut self) -> Self {
        self.definitions.retain(|stored| stored.category != HOLDERS);
        self
    }

    /// As it would be if every holder had gone.
    pub(in crate::admin) fn without_temporaries(&self) -> Result<Self> {
        let mut rest = self.clone().without_holders();
        rest.definitions.retain(|stored| stored.category != RESERVATIONS);
        for reservation in self.reservations() {
            let (key, mut record) = reservation?;
            record.holders.clear();
            let changes = match record.is_durable() {
                true => vec![record.storing(key)?],
                false => record.ending(self, key),
            };
            for change in changes {
                match change {
                    Change::PutDefinition { definition } => rest.definitions.push(definition),
                    Change::DropQueue { queue } => rest.queues.retain(|other| other.id != queue),
                    Change::RemoveSubscriber { queue, consumer, .. } => {
                        for queue in rest.queues.iter_mut().filter(|other| other.id == queue) {
                            queue.subscribers.retain(|s| !s.name.eq_ignore_ascii_case(&consumer));
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(rest)
    }
}
