use std::time::Duration;

use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{Catalog, Change, Direction, QueueRecord, QueueSettings, TableSettings};

use super::info::QueueInfo;
use super::spec::QueueSpec;
use super::{nodes, tables};
use crate::admin::{Admin, Put, already_exists, sorted_by_name};
use crate::engine::Engine;
use crate::engine::queues::takes_no_enqueue;

impl Admin {
    /// Creates a queue, and fails if the name is taken.
    /// See [`ensure_queue`](Self::ensure_queue) for an example.
    pub async fn create_queue(&self, spec: impl Into<QueueSpec>) -> Result<()> {
        self.put_queue(spec.into(), Put::Create).await
    }

    /// Creates a queue, or gives the one that exists the settings that the spec names. It fails if
    /// they differ in something that cannot change.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let admin = aq.admin();
    /// admin.ensure_queue(QueueSpec::new("jobs").max_retries(2)).await?;
    /// admin.ensure_queue("jobs").await?;
    /// assert_eq!(admin.queue("jobs").await?.max_retries, 2);
    /// # Ok(()) }
    /// ```
    pub async fn ensure_queue(&self, spec: impl Into<QueueSpec>) -> Result<()> {
        self.put_queue(spec.into(), Put::Ensure).await
    }

    /// Gives a queue the settings that the spec names. New retry settings apply to queued
    /// messages from their next failure.
    pub async fn alter_queue(&self, spec: QueueSpec) -> Result<()> {
        if spec.stopped {
            return Err(Error::invalid("altering a queue does not stop it; use stop_queue"));
        }
        self.put_queue(spec, Put::Alter).await
    }

    /// Starts a queue in one direction or both.
    pub async fn start_queue(&self, name: &str, direction: Direction) -> Result<()> {
        self.switch(name, direction, true).await
    }

    /// Stops a queue at once, then waits until the transactions that are using it in that
    /// direction have ended.
    pub async fn stop_queue(&self, name: &str, direction: Direction) -> Result<()> {
        self.switch(name, direction, false).await?;
        self.wait_until_idle(&self.read_queue(name).await?, direction).await
    }

    /// Stops a queue, unless an open transaction is using it in that direction.
    pub async fn try_stop_queue(&self, name: &str, direction: Direction) -> Result<()> {
        if !self.engine.store.messages().is_idle(&self.read_queue(name).await?, direction).await? {
            let text =
                format!("queue {name:?} is in use by an open transaction; try again or wait");
            return Err(Error::new(ErrorKind::InUse, text).with_ora(24018));
        }
        self.switch(name, direction, false).await
    }

    /// Drops a queue that is stopped in both directions, with its subscribers, messages and dead
    /// letters. A table that was made for it goes with its last queue.
    /// [`remove_if_empty`](Self::remove_if_empty) deletes no message.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let aq = Aq::new(MemoryStore::new()).await?;
    /// # let admin = aq.admin();
    /// admin.create_queue("jobs").await?;
    /// admin.stop_queue("jobs", Direction::Both).await?;
    /// admin.drop_queue("jobs").await?;
    /// # Ok(()) }
    /// ```
    pub async fn drop_queue(&self, name: &str) -> Result<()> {
        self.wait_until_idle(&self.droppable_queue(name).await?, Direction::Both).await?;
        self.edit(None, |catalog| dropping(catalog, name, false)).await?;
        self.engine.queues.forget(name);
        Ok(())
    }

    pub(crate) async fn droppable_queue(&self, name: &str) -> Result<QueueRecord> {
        let catalog = self.read(None).await?;
        name::queue_key(name)?;
        dropping(&catalog, name, false)?;
        catalog.queue(name).cloned()
    }

    /// Stops a queue and drops it.
    pub async fn force_drop_queue(&self, name: &str) -> Result<()> {
        name::queue_key(name)?;
        dropping(&self.read(None).await?, name, true)?;
        self.switch(name, Direction::Both, false).await?;
        self.drop_queue(name).await
    }

    /// All queues, exception queues included, by name.
    pub async fn queues(&self) -> Result<Vec<QueueInfo>> {
        let queues = self.read(None).await?.queues.into_iter().map(QueueInfo::of);
        Ok(sorted_by_name(queues.collect(), |queue| &queue.name))
    }

    /// One queue with its subscribers.
    pub async fn queue(&self, name: &str) -> Result<QueueInfo> {
        self.read_queue(name).await.map(QueueInfo::of)
    }

    async fn put_queue(&self, mut spec: QueueSpec, put: Put) -> Result<()> {
        let names = spec.prepare(put, &self.engine)?;
        let node = spec.traits.node.as_deref();
        self.edit(Some(&names), |catalog| match (catalog.find_queue(&spec.name), put) {
            (Some(queue), Put::Create) => Err(already_exists("queue", &queue.name, 24006)),
            (None, Put::Create) => {
                let table = catalog.find_table(spec.table.as_deref().unwrap_or(&spec.name));
                table.iter().try_for_each(|table| nodes::check_is_on(table, node))?;
                creating(catalog, &spec)
            }
            (None, Put::Ensure) => creating(catalog, &spec),
            (Some(queue), Put::Ensure) => altering(catalog, queue, &spec),
            (_, Put::Alter) => {
                let queue = catalog.queue(&spec.name)?;
                nodes::check_alters_no_node(&queue.table, node)?;
                altering(catalog, queue, &spec)
            }
        })
        .await
    }

    async fn switch(&self, name: &str, direction: Direction, enabled: bool) -> Result<()> {
        self.edit(Some(&[name::queue_key(name)?]), |catalog| {
            let queue = catalog.queue(name)?;
            let mut settings = queue.settings.clone();
            if settings.is_exception && enabled && direction == Direction::Enqueue {
                return Err(takes_no_enqueue(name).with_ora(24017));
            }
            if direction != Direction::Dequeue {
                settings.enqueue_enabled = enabled && !settings.is_exception;
            }
            if direction != Direction::Enqueue {
                settings.dequeue_enabled = enabled;
            }
            Ok(Vec::from_iter(queue.updating(settings)))
        })
        .await
    }

    pub(crate) async fn wait_until_idle(
        &self,
        queue: &QueueRecord,
        direction: Direction,
    ) -> Result<()> {
        while !self.engine.store.messages().is_idle(queue, direction).await? {
            self.engine.check_open()?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}

impl QueueSpec {
    /// Checks and completes the spec, and gives the catalog entries that it depends on.
    pub(crate) fn prepare(&mut self, put: Put, engine: &Engine) -> Result<Vec<String>> {
        let key = if put == Put::Alter { name::queue_key } else { name::new_queue_key };
        let mut names = vec![key(&self.name)?];
        names.extend(
            self.table.as_deref().map(|table| name::key("queue table", table)).transpose()?,
        );
        names.extend(self.exception_queue.as_deref().map(name::queue_key).transpose()?);
        self.traits.check(engine)?;
        self.resets |= self.traits.are_complete;
        // A queue takes after the table that it names.
        self.traits.are_complete &= self.table.is_none();
        if put != Put::Alter && self.table.is_none() {
            // With no table to take after, saying nothing means a single-consumer queue.
            self.traits.multi_consumer.get_or_insert(false);
        }
        Ok(names)
    }
}

pub(crate) fn creating(catalog: &Catalog, spec: &QueueSpec) -> Result<Vec<Change>> {
    let asked = spec.table.as_deref().unwrap_or(&spec.name);
    let (table, mut changes) = match catalog.find_table(asked) {
        None if !spec.is_exception => {
            let settings = TableSettings { implicit: true, ..spec.traits.to_settings() };
            (asked, tables::creating(asked, settings)?)
        }
        _ => {
            let table = catalog.table(asked)?;
            tables::check_traits(&spec.traits, table)?;
            (table.name.as_str(), Vec::new())
        }
    };
    let settings = spec.apply(spec.defaults(table)?)?;
    changes.extend(providing_exception_queue(catalog, spec, table)?);
    changes.push(Change::CreateQueue {
        name: spec.name.clone(),
        table: table.to_owned(),
        settings,
    });
    Ok(changes)
}

fn altering(catalog: &Catalog, queue: &QueueRecord, spec: &QueueSpec) -> Result<Vec<Change>> {
    let table = &queue.table.name;
    let asked = spec.table.as_ref().or(spec.resets.then_some(&spec.name));
    let moves = asked.is_some_and(|asked| !asked.eq_ignore_ascii_case(table));
    let says_kind = spec.is_exception || spec.resets;
    let fixed = [
        ("its table", moves),
        ("being an exception queue", says_kind && spec.is_exception != queue.settings.is_exception),
    ];
    let fixed = fixed.into_iter().find_map(|(what, differs)| differs.then_some(what));
    if let Some(what) = fixed.or(spec.traits.conflict(&queue.table.settings)) {
        let text = format!(
            "queue {:?} exists with another setting for {what}, which cannot be changed",
            queue.name
        );
        return Err(Error::new(ErrorKind::AlreadyExists, text).with_ora(24006));
    }
    let mut settings = queue.settings.clone();
    if spec.resets {
        let QueueSettings { enqueue_enabled, dequeue_enabled, unknown, .. } = settings;
        settings =
            QueueSettings { enqueue_enabled, dequeue_enabled, unknown, ..spec.defaults(table)? };
    }
    let update = queue.updating(spec.apply(settings)?);
    Ok(providing_exception_queue(catalog, spec, table)?.into_iter().chain(update).collect())
}

fn providing_exception_queue(
    catalog: &Catalog,
    spec: &QueueSpec,
    table: &str,
) -> Result<Option<Change>> {
    let Some(asked) = spec.exception_queue.as_deref() else { return Ok(None) };
    let existing = catalog.find_queue(asked);
    let fits = |queue: &QueueRecord| queue.settings.is_exception && queue.table.name == table;
    if existing.is_some_and(fits)
        || asked.eq_ignore_ascii_case(&name::default_exception_queue(table))
    {
        return Ok(None);
    }
    if existing.is_some() || asked.eq_ignore_ascii_case(&spec.name) {
        return Err(Error::invalid(format!(
            "{asked:?} is not an exception queue in the queue table {table:?}; \
             queues that share an exception queue must share a table"
        )));
    }
    name::new_queue_key(asked)?;
    tables::creating_exception_queue(asked, table).map(Some)
}

fn dropping(catalog: &Catalog, name: &str, will_stop: bool) -> Result<Vec<Change>> {
    let queue = catalog.queue(name)?;
    let in_use = |text: String| Error::new(ErrorKind::InUse, text);
    if name::is_default_exception_queue(name) {
        return Err(in_use(format!(
            "{name:?} is a default exception queue, which goes with its table"
        )));
    }
    let sends_here = |other: &&QueueRecord| {
        other
            .settings
            .exception_queue
            .as_ref()
            .is_some_and(|target| target.eq_ignore_ascii_case(name))
    };
    if let Some(user) = catalog.queues.iter().find(sends_here) {
        return Err(in_use(format!("{name:?} is the exception queue of {:?}", user.name)));
    }
    if !will_stop && (queue.settings.enqueue_enabled || queue.settings.dequeue_enabled) {
        let text = format!("queue {name:?} is not stopped; stop it first, or force the drop");
        return Err(in_use(text).with_ora(24011));
    }
    if takes_its_table_along(catalog, queue) {
        return Ok(tables::dropping(catalog, &queue.table));
    }
    Ok(vec![Change::DropQueue { queue: queue.id }])
}

/// Whether it is the last queue, exception queues aside, of a table that was made for a queue.
pub(crate) fn takes_its_table_along(catalog: &Catalog, queue: &QueueRecord) -> bool {
    let mut others = catalog.queues_in(&queue.table).filter(|other| other.id != queue.id);
    queue.table.settings.implicit && others.all(|other| other.settings.is_exception)
}
