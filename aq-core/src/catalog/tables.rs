use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{Catalog, Change, TableRecord, TableSettings};

use super::info::TableInfo;
use super::nodes;
use super::spec::{QueueSpec, TableSpec};
use crate::admin::{Admin, Put, already_exists, sorted_by_name};

impl Admin {
    /// Creates a queue table with its default exception queue, `AQ$_<table>_E`.
    ///
    /// This is needed only for a table that should outlive its queues.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let admin = aq.admin();
    /// admin.create_table(TableSpec::new("shop").payload(BodyKind::Json)).await?;
    /// admin.create_queue(QueueSpec::new("orders").table("shop")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn create_table(&self, spec: TableSpec) -> Result<()> {
        self.put_table(spec, Put::Create).await
    }

    /// Creates a queue table, or checks the traits and sets the comment of the one that exists.
    pub async fn ensure_table(&self, spec: TableSpec) -> Result<()> {
        self.put_table(spec, Put::Ensure).await
    }

    /// Sets a queue table's comment. Its traits cannot change, and its node only by a
    /// [move](Self::move_table).
    pub async fn alter_table(&self, spec: TableSpec) -> Result<()> {
        self.put_table(spec, Put::Alter).await
    }

    /// Drops a queue table in which only exception queues are left.
    pub async fn drop_table(&self, name: &str) -> Result<()> {
        name::key("queue table", name)?;
        self.edit(None, |catalog| dropping_unused(catalog, name)).await
    }

    /// Stops and drops a queue table's queues, with their messages, and then the table.
    pub async fn force_drop_table(&self, name: &str) -> Result<()> {
        name::key("queue table", name)?;
        let catalog = self.read(None).await?;
        for queue in catalog.queues_in(catalog.table(name)?) {
            self.stop_queue(&queue.name, aq_store::Direction::Both).await?;
        }
        self.edit(None, |catalog| Ok(dropping(catalog, catalog.table(name)?))).await
    }

    /// All queue tables, by name.
    pub async fn tables(&self) -> Result<Vec<TableInfo>> {
        let tables = self.read(None).await?.tables.into_iter().map(TableInfo::of);
        Ok(sorted_by_name(tables.collect(), |table| &table.name))
    }

    async fn put_table(&self, spec: TableSpec, put: Put) -> Result<()> {
        let key = name::key("queue table", &spec.name)?;
        spec.traits.check(&self.engine)?;
        spec.comment.iter().try_for_each(|comment| name::check_text("comment", comment))?;
        self.edit(Some(&[key]), |catalog| {
            if put != Put::Alter && catalog.find_table(&spec.name).is_none() {
                let settings =
                    TableSettings { comment: spec.comment.clone(), ..spec.traits.to_settings() };
                return creating(&spec.name, settings);
            }
            let table = catalog.table(&spec.name)?;
            if put == Put::Create {
                return Err(already_exists("queue table", &table.name, 24001));
            }
            if put == Put::Alter {
                nodes::check_alters_no_node(table, spec.traits.node.as_deref())?;
            }
            check_traits(&spec.traits, table)?;
            let kept = table.settings.comment.clone().filter(|_| !spec.traits.are_complete);
            let comment = spec.comment.clone().or(kept);
            let implicit = table.settings.implicit && put == Put::Alter;
            let settings = TableSettings { comment, implicit, ..table.settings.clone() };
            let differs = settings != table.settings;
            Ok(Vec::from_iter(
                differs.then(|| Change::PutTable { name: table.name.clone(), settings }),
            ))
        })
        .await
    }
}

pub(crate) fn check_traits(traits: &super::spec::Traits, table: &TableRecord) -> Result<()> {
    let Some(what) = traits.conflict(&table.settings) else { return Ok(()) };
    let text = format!(
        "queue table {:?} exists with another setting for {what}, which cannot be changed",
        table.name
    );
    Err(Error::new(ErrorKind::AlreadyExists, text).with_ora(24001))
}

pub(crate) fn creating(table: &str, settings: TableSettings) -> Result<Vec<Change>> {
    let put = Change::PutTable { name: table.to_owned(), settings };
    Ok(vec![put, creating_exception_queue(&name::default_exception_queue(table), table)?])
}

pub(crate) fn creating_exception_queue(name: &str, table: &str) -> Result<Change> {
    let settings = QueueSpec::exception(name, table).defaults(table)?;
    Ok(Change::CreateQueue { name: name.to_owned(), table: table.to_owned(), settings })
}

pub(crate) fn dropping(catalog: &Catalog, table: &TableRecord) -> Vec<Change> {
    let queues = catalog.queues_in(table).map(|queue| Change::DropQueue { queue: queue.id });
    queues.chain([Change::DropTable { table: table.id }]).collect()
}

pub(crate) fn dropping_unused(catalog: &Catalog, name: &str) -> Result<Vec<Change>> {
    let table = catalog.table(name)?;
    let Some(queue) = catalog.queues_in(table).find(|queue| !queue.settings.is_exception) else {
        return Ok(dropping(catalog, table));
    };
    let text =
        format!("queue table {name:?} still has the queue {:?}; drop that first", queue.name);
    Err(Error::new(ErrorKind::InUse, text).with_ora(24012))
}
