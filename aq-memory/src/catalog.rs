use aq_model::{Error, ErrorKind, Result, State, name};
use aq_store::{Catalog, Change, QueueId, QueueRecord, RECURRING, TableRecord};

use super::Db;

impl Db {
    pub(super) fn catalog(&self, names: Option<&[String]>) -> Catalog {
        let wanted = |name: &str| {
            names.is_none_or(|names| names.iter().any(|n| n.eq_ignore_ascii_case(name)))
        };
        let with_table = |queue: &QueueRecord| {
            let table = self.tables.get(&queue.table.id).unwrap_or(&queue.table).clone();
            QueueRecord { table, ..queue.clone() }
        };
        Catalog {
            format: 0,
            revision: self.revision,
            tables: self.tables.values().filter(|table| wanted(&table.name)).cloned().collect(),
            queues: self
                .queues
                .values()
                .filter(|queue| wanted(&queue.name))
                .map(with_table)
                .collect(),
            definitions: self.definitions.values().filter(|d| wanted(&d.name)).cloned().collect(),
            grants: Vec::new(),
        }
    }

    pub(super) fn change(&mut self, revision: i64, changes: &[Change]) -> Result<()> {
        let would_withdraw = |change: &Change| {
            let Change::RemoveSubscriber { queue, consumer, if_empty: true } = change else {
                return false;
            };
            let pending = self.copies.values().filter(|entry| entry.copy.state != State::Processed);
            pending.map(|entry| entry.lane()).any(|lane| (&lane.0, &lane.1) == (queue, consumer))
        };
        if revision != self.revision || changes.iter().any(would_withdraw) {
            return Err(aq_store::stale());
        }
        if changes
            .iter()
            .any(|change| matches!(change, Change::Grant { .. } | Change::Revoke { .. }))
        {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the memory store has no roles to grant privileges to",
            ));
        }
        changes.iter().try_for_each(|change| self.check_placement(change))?;
        self.revision = self.next_number();
        changes.iter().cloned().for_each(|change| self.apply_change(change));
        Ok(())
    }

    fn apply_change(&mut self, change: Change) {
        match change {
            Change::PutTable { name, mut settings } => {
                settings.node = match self.table_named(&name) {
                    Some(table) => table.settings.node.clone(),
                    None => match &settings.node {
                        Some(asked) => self.find_node(asked).ok(),
                        None => self.nodes.first().cloned(),
                    },
                };
                let id = self.table_named(&name).map(|table| table.id);
                let id = id.unwrap_or_else(|| self.next_number());
                self.tables.insert(id, TableRecord { id, name, settings });
            }
            Change::DropTable { table } => drop(self.tables.remove(&table)),
            Change::CreateQueue { name, table, settings } => {
                let (id, version) = (QueueId(self.next_number()), self.revision);
                let table = self.table_named(&table).cloned().unwrap_or_default();
                self.queues.insert(
                    id,
                    QueueRecord { id, version, name, table, settings, subscribers: Vec::new() },
                );
            }
            Change::UpdateQueue { queue, settings } => {
                self.edit_queue(queue, |queue| queue.settings = settings)
            }
            Change::DropQueue { queue } => {
                self.remove_where(|entry| entry.location == queue || entry.key().queue == queue);
                self.queues.remove(&queue);
                self.totals.retain(|(of, _), _| *of != queue);
                self.forget_misses(queue, None);
                self.checkpoints.retain(|(of, _), _| *of != queue);
                self.last_tickets.retain(|(of, ..), _| *of != queue);
                let number = queue.0.to_string();
                self.definitions.retain(|_, d| d.category != RECURRING || d.kind != number);
                self.woken.insert(queue);
            }
            Change::PutSubscriber { queue, subscriber } => self.edit_queue(queue, |queue| {
                queue.subscribers.retain(|old| old.name != subscriber.name);
                queue.subscribers.push(subscriber);
            }),
            Change::RemoveSubscriber { queue, consumer, .. } => {
                self.edit_queue(queue, |queue| {
                    queue.subscribers.retain(|s| name::fold(&s.name) != consumer)
                });
                self.forget_misses(queue, Some(&consumer));
                self.totals.remove(&(queue, Some(consumer.clone())));
                for entry in self.copies.values_mut().filter(|entry| entry.is_dead()) {
                    let key = entry.key();
                    entry.copy.is_unsubscribed |= key.queue == queue && key.consumer == consumer;
                }
                let lane = (queue, consumer);
                self.remove_where(|entry| {
                    entry.lane() == lane && entry.copy.state != State::Processed
                });
            }
            Change::PutDefinition { definition } => {
                self.definitions.insert(
                    (definition.category.clone(), name::fold(&definition.name)),
                    definition,
                );
            }
            Change::DropDefinition { category, name } => {
                drop(self.definitions.remove(&(category, name)))
            }
            Change::Grant { .. } | Change::Revoke { .. } => {}
        }
    }

    pub(super) fn table_named(&self, name: &str) -> Option<&TableRecord> {
        self.tables.values().find(|table| table.name.eq_ignore_ascii_case(name))
    }

    fn edit_queue(&mut self, id: QueueId, edit: impl FnOnce(&mut QueueRecord)) {
        if let Some(queue) = self.queues.get_mut(&id) {
            edit(queue);
            queue.version = self.revision;
            self.woken.insert(id);
        }
    }
}
