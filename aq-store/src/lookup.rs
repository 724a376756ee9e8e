//! Finding things in a catalog. Names match in any case.

use aq_expr::Rule;
use aq_model::{Error, Limits, Missing, Result};

use crate::{
    Catalog, Change, ForwardRecord, QueueRecord, QueueSettings, SubscriberRecord,
    SubscriberSettings, TableRecord,
};

impl Catalog {
    /// The queue, if it is there.
    pub fn find_queue(&self, name: &str) -> Option<&QueueRecord> {
        self.queues.iter().find(|queue| queue.name.eq_ignore_ascii_case(name))
    }

    /// The queue, or the error that it does not exist.
    pub fn queue(&self, name: &str) -> Result<&QueueRecord> {
        let missing = || Error::from(Missing::Queue(name.into())).with_ora(24010);
        self.find_queue(name).ok_or_else(missing)
    }

    /// The queue table, if it is there.
    pub fn find_table(&self, name: &str) -> Option<&TableRecord> {
        self.tables.iter().find(|table| table.name.eq_ignore_ascii_case(name))
    }

    /// The queue table, or the error that it does not exist.
    pub fn table(&self, name: &str) -> Result<&TableRecord> {
        let missing = || Error::from(Missing::Table(name.into())).with_ora(24002);
        self.find_table(name).ok_or_else(missing)
    }

    /// The queues of a table.
    pub fn queues_in(&self, table: &TableRecord) -> impl Iterator<Item = &QueueRecord> {
        self.queues.iter().filter(|queue| queue.table.id == table.id)
    }
}

impl QueueRecord {
    /// The subscriber, if it is there.
    pub fn find_subscriber(&self, name: &str) -> Option<&SubscriberRecord> {
        self.subscribers.iter().find(|subscriber| subscriber.name.eq_ignore_ascii_case(name))
    }

    /// The name as its subscriber spells it.
    pub fn consumer_name(&self, key: &str) -> Option<String> {
        let name = self.find_subscriber(key).map_or(key, |subscriber| &subscriber.name);
        (!name.is_empty()).then(|| name.to_owned())
    }

    /// The remote subscribers, each with its target.
    pub fn forwards(&self) -> impl Iterator<Item = (&SubscriberRecord, &ForwardRecord)> {
        self.subscribers.iter().filter_map(|s| Some((s, s.settings.forward.as_ref()?)))
    }

    /// The change to these settings, unless it has them already.
    pub fn updating(&self, settings: QueueSettings) -> Option<Change> {
        (settings != self.settings).then_some(Change::UpdateQueue { queue: self.id, settings })
    }
}

impl ForwardRecord {
    /// Whether it leads over this link.
    pub fn is_over(&self, link: &str) -> bool {
        self.link.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(link))
    }
}

impl SubscriberSettings {
    /// The rule or selector, if there is one.
    pub fn compile_rule(&self, limits: &Limits) -> Result<Option<Rule>> {
        let parse = if self.is_selector { Rule::parse_selector } else { Rule::parse };
        self.rule.as_deref().map(|rule| parse(rule, limits)).transpose()
    }
}
