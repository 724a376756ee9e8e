//! How reservations are kept: as definitions in the catalog, so that one revision covers them and
//! what they own.

use std::collections::BTreeSet;

use aq_model::{Error, Result, name};
use aq_store::{Catalog, Change, ClientId, DefinitionRecord, QueueId, QueueRecord, Unknown};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::admin::Admin;

/// PostgreSQL shows the categories that start with this only to administrators.
pub(crate) const RESERVATIONS: &str = "reservation";
/// The category and the name of the one definition that lists the clients with reservations, so
/// that looking for dead ones is cheap.
pub(super) const HOLDERS: &str = "reservation holders";
/// In bytes; even with every one escaped, a key fits an index entry.
const LONGEST_NAME: usize = 1200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Holder {
    pub(super) client: ClientId,
    pub(super) ticket: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) kind: String,
    /// `None` if it is not shared.
    pub(super) terms: Option<String>,
    pub(super) holders: Vec<Holder>,
    pub(super) owned: Option<Owned>,
    #[serde(flatten)]
    pub(super) unknown: Unknown,
}

/// A queue, or one of its subscribers, that was made for a reservation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Owned {
    pub(super) queue: String,
    /// Tells the queue from a later one of the same name. A queue that is made together with the
    /// record has no number yet.
    pub(super) queue_id: Option<QueueId>,
    pub(super) subscriber: Option<String>,
    pub(super) is_durable: bool,
    #[serde(flatten)]
    pub(super) unknown: Unknown,
}

/// The catalog ignores the case of names, so capitals are escaped.
pub(super) fn key(name: &str) -> Result<String> {
    name::check_text("name", name)?;
    if !(1..=LONGEST_NAME).contains(&name.len()) {
        let length = name.len();
        let text = format!("the name has {length} bytes; it must have 1 to {LONGEST_NAME}");
        return Err(Error::invalid(text));
    }
    let escaped = |c: char| (c.is_ascii_uppercase() || c == '^').then_some('^');
    Ok(name.chars().flat_map(|c| escaped(c).into_iter().chain([c.to_ascii_lowercase()])).collect())
}

impl Record {
    pub(super) fn is_durable(&self) -> bool {
        self.owned.as_ref().is_some_and(|owned| owned.is_durable)
    }

    /// `None` if the catalog has this very record already.
    pub(super) fn storing(&self, catalog: &Catalog, key: &str) -> Result<Option<Change>> {
        catalog.defining(RESERVATIONS, key, self)
    }

    /// Removes the record and what it owns.
    pub(super) fn ending(&self, catalog: &Catalog, key: &str) -> Vec<Change> {
        let record = Change::undefining(RESERVATIONS, key);
        self.owned.iter().filter_map(|owned| owned.removing(catalog)).chain([record]).collect()
    }
}

impl Owned {
    /// `None` if an administrator has removed what was owned.
    pub(super) fn queue_in<'a>(&self, catalog: &'a Catalog) -> Option<&'a QueueRecord> {
        let queue = catalog.find_queue(&self.queue)?;
        let is_there = self.queue_id.is_none_or(|id| id == queue.id)
            && self.subscriber.as_ref().is_none_or(|name| has_reserved_subscriber(queue, name));
        is_there.then_some(queue)
    }

    pub(super) fn removing(&self, catalog: &Catalog) -> Option<Change> {
        let queue = self.queue_in(catalog)?.id;
        Some(match &self.subscriber {
            Some(name) => {
                Change::RemoveSubscriber { queue, consumer: name::fold(name), if_empty: false }
            }
            None => Change::DropQueue { queue },
        })
    }
}

fn has_reserved_subscriber(queue: &QueueRecord, name: &str) -> bool {
    queue.subscribers.iter().any(|known| known.name == name && known.settings.is_reserved)
}

pub(super) fn reservations(catalog: &Catalog) -> impl Iterator<Item = Result<(&str, Record)>> {
    catalog.defined(RESERVATIONS).map(|stored| Ok((stored.name.as_str(), stored.parse()?)))
}

fn reservation(catalog: &Catalog, key: &str) -> Result<Option<Record>> {
    catalog.find_definition(RESERVATIONS, key).map(DefinitionRecord::parse).transpose()
}

pub(super) fn holding_clients(catalog: &Catalog) -> Result<BTreeSet<ClientId>> {
    catalog.find_definition(HOLDERS, HOLDERS).map_or(Ok(BTreeSet::new()), DefinitionRecord::parse)
}

pub(super) fn editing_holding_clients(
    catalog: &Catalog,
    edit: impl FnOnce(&mut BTreeSet<ClientId>) -> bool,
) -> Result<Option<Change>> {
    let mut clients = holding_clients(catalog)?;
    if edit(&mut clients) { catalog.defining(HOLDERS, HOLDERS, &clients) } else { Ok(None) }
}

impl Admin {
    pub(super) async fn read_reservation(&self, key: &str) -> Result<Option<Record>> {
        reservation(&self.read(Some(&[key.to_owned()])).await?, key)
    }

    /// As `edit`, with a catalog that also has the queue of what the reservation owns.
    pub(super) async fn edit_reservation<T>(
        &self,
        key: &str,
        other_names: &[String],
        plan: impl Fn(&Catalog, Option<Record>) -> Result<(Vec<Change>, T)>,
    ) -> Result<T> {
        let mut names = [&[key.to_owned(), HOLDERS.to_owned()], other_names].concat();
        loop {
            let (unread, answer) = (Mutex::new(None), Mutex::new(None));
            let plan = |catalog: &Catalog| {
                let record = reservation(catalog, key)?;
                let queue =
                    record.as_ref().and_then(|r| Some(name::fold(&r.owned.as_ref()?.queue)));
                if let Some(queue) = queue.filter(|queue| !names.contains(queue)) {
                    (*unread.lock(), *answer.lock()) = (Some(queue), None);
                    return Ok(Vec::new());
                }
                let (changes, result) = plan(catalog, record)?;
                *answer.lock() = Some(result);
                Ok(changes)
            };
            self.edit(Some(&names), plan).await?;
            if let Some(answer) = answer.lock().take() {
                return Ok(answer);
            }
            names.extend(unread.lock().take());
        }
    }
}
