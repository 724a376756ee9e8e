//! The catalog's side of an import. Queues are made first, stopped and bare; all else is defined,
//! and the queues are started, in one step at the end.

use std::collections::{BTreeSet, HashMap};

use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{
    Catalog, Change, DefinitionRecord, QueueId, QueueRecord, RECURRING, TableSettings, to_json,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::file::{Head, Table};
use super::quiet::{switched, switches};
use crate::catalog::categories::REGISTRATIONS;
use crate::catalog::grants::{USERS, in_each_account};
use crate::reservations::record::RESERVATIONS;

/// The category of the definitions that say how far imports are, each under its export's id.
pub(super) const IMPORTS: &str = "import";

#[derive(Serialize, Deserialize)]
struct Marker {
    /// Their folded names.
    queues: BTreeSet<String>,
    is_finished: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    New,
    Begun,
    Finished,
}

impl Head {
    pub(super) fn stage_in(&self, catalog: &Catalog) -> Result<Stage> {
        let marker = catalog.find_definition(IMPORTS, &self.header.id);
        // An exception queue stays for as long as its table.
        let mut own = self.queues.iter().filter(|queue| !queue.settings.is_exception).peekable();
        let is_dropped =
            own.peek().is_some() && own.all(|queue| catalog.find_queue(&queue.name).is_none());
        Ok(match marker.map(DefinitionRecord::parse::<Marker>).transpose()? {
            Some(marker) if !marker.is_finished => Stage::Begun,
            Some(_) if !is_dropped => Stage::Finished,
            _ => Stage::New,
        })
    }

    pub(super) fn beginning(&self, catalog: &Catalog) -> Result<Vec<Change>> {
        if self.stage_in(catalog)? != Stage::New {
            return Ok(Vec::new());
        }
        let queues = self.queues.iter().filter_map(|queue| catalog.find_queue(&queue.name));
        // Rather a queue that people know than the exception queue that came with it.
        if let Some(queue) = queues.min_by_key(|queue| queue.settings.is_exception) {
            return Err(taken("queue", &queue.name));
        }
        if let Some(table) = self.tables.iter().find_map(|table| catalog.find_table(&table.name)) {
            return Err(taken("queue table", &table.name));
        }
        self.definitions_for(catalog)?;
        // An import whose queues were dropped must not take these for its own.
        let (names, mut changes) = (self.queue_names(), Vec::new());
        for other in catalog.defined(IMPORTS).filter(|other| other.name != self.header.id) {
            if !other.parse::<Marker>()?.queues.is_disjoint(&names) {
                changes.push(Change::undefining(IMPORTS, &other.name));
            }
        }
        changes.extend(self.marking(catalog, false)?);
        Ok(changes)
    }

    /// One table at a time, since PostgreSQL has too few locks to create many at once.
    pub(super) fn creating(&self, table: &Table, catalog: &Catalog) -> Result<Vec<Change>> {
        let Table { name, settings } = table.clone();
        let made = catalog.find_table(&name);
        // On a cluster a new table goes to the coordinator, and may have been moved since.
        let node = made.and_then(|made| made.settings.node.clone());
        let settings = TableSettings { node, ..settings };
        let mut changes = match made {
            None => vec![Change::PutTable { name, settings }],
            Some(made) if made.settings == settings => Vec::new(),
            Some(_) => return Err(taken("queue table", &name)),
        };
        for queue in self.queues.iter().filter(|queue| queue.table == table.name) {
            match catalog.find_queue(&queue.name) {
                Some(made) if made.table.name == table.name => check_unused(made)?,
                Some(_) => return Err(taken("queue", &queue.name)),
                None => changes.push(Change::CreateQueue {
                    name: queue.name.clone(),
                    table: table.name.clone(),
                    settings: switched(&queue.settings, (false, false)),
                }),
            }
        }
        Ok(changes)
    }

    pub(super) fn finishing(&self, catalog: &Catalog) -> Result<Vec<Change>> {
        if self.stage_in(catalog)? == Stage::Finished {
            return Ok(Vec::new());
        }
        let definitions = self.definitions_for(catalog)?.into_iter();
        let mut changes =
            Vec::from_iter(definitions.map(|definition| Change::PutDefinition { definition }));
        for own in &self.queues {
            let made = catalog.queue(&own.name)?;
            check_unused(made)?;
            let queue = made.id;
            changes.push(Change::UpdateQueue { queue, settings: own.settings.clone() });
            let subscribers = own.subscribers.iter().cloned();
            changes
                .extend(subscribers.map(|subscriber| Change::PutSubscriber { queue, subscriber }));
        }
        changes.extend(self.marking(catalog, true)?);
        Ok(changes)
    }

    fn marking(&self, catalog: &Catalog, is_finished: bool) -> Result<Vec<Change>> {
        let marker = Marker { queues: self.queue_names(), is_finished };
        Ok(Vec::from_iter(catalog.defining(IMPORTS, &self.header.id, &marker)?))
    }

    fn queue_names(&self) -> BTreeSet<String> {
        self.queues.iter().map(|queue| name::fold(&queue.name)).collect()
    }

    /// The definitions that the catalog lacks, with the numbers that the queues have there.
    pub(super) fn definitions_for(&self, catalog: &Catalog) -> Result<Vec<DefinitionRecord>> {
        let number = |name: &str| catalog.find_queue(name).map_or(QueueId(0), |queue| queue.id);
        let numbers = self.queues.iter().map(|queue| (queue.number, number(&queue.name))).collect();
        let mut missing = Vec::new();
        for definition in &self.definitions {
            let definition = renumbered(definition.clone(), &numbers)?;
            match catalog.find_definition(&definition.category, &definition.name) {
                None => missing.push(definition),
                Some(there) if there.source == definition.source => {}
                Some(_) => return Err(taken(&definition.category, &definition.name)),
            }
        }
        Ok(missing)
    }
}

/// An import's own queues are stopped until its end, so one that runs is somebody else's.
fn check_unused(queue: &QueueRecord) -> Result<()> {
    if switches(&queue.settings) == (false, false) {
        return Ok(());
    }
    let text = format!(
        "queue {:?} was created or started while the import was unfinished; an import fills only \
         stopped queues",
        queue.name
    );
    Err(Error::new(ErrorKind::AlreadyExists, text))
}

pub(super) fn already_importing() -> Error {
    Error::new(ErrorKind::InUse, "the same export is being imported already")
}

fn taken(what: &str, name: &str) -> Error {
    let named = if what == name { what.to_owned() } else { format!("the {what} {name:?}") };
    let text = format!("the database has {named} already, and an import overwrites nothing");
    Error::new(ErrorKind::AlreadyExists, text)
}

/// These know a queue by its number. One that was dropped becomes 0, which no queue has.
fn renumbered(
    mut definition: DefinitionRecord,
    numbers: &HashMap<QueueId, QueueId>,
) -> Result<DefinitionRecord> {
    let places: fn(&mut Value) -> Vec<&mut Value> = match definition.category.as_str() {
        REGISTRATIONS => |record| Vec::from_iter(record.pointer_mut("/terms/queue_id")),
        RESERVATIONS => |record| Vec::from_iter(record.pointer_mut("/owned/queue_id")),
        USERS => |accounts| {
            let grants = in_each_account(accounts, "grants").filter_map(Value::as_array_mut);
            grants.flatten().filter_map(|grant| grant.pointer_mut("/queue/1")).collect()
        },
        RECURRING => {
            let queue = definition.kind.parse().ok().and_then(|old| numbers.get(&QueueId(old)));
            let damaged =
                || Error::invalid(format!("recurring message {:?} has no queue", definition.name));
            definition.kind = queue.ok_or_else(damaged)?.0.to_string();
            return Ok(definition);
        }
        _ => return Ok(definition),
    };
    let mut source: Value = definition.parse()?;
    for place in places(&mut source) {
        if let Some(old) = place.as_i64() {
            *place = numbers.get(&QueueId(old)).map_or(0, |new| new.0).into();
        }
    }
    definition.source = to_json(&source)?;
    Ok(definition)
}
