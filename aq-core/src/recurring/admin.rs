//! Defining, listing and removing recurring messages.

use aq_model::time::to_system_time;
use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{
    Catalog, Change, Checkpoint, DefinitionRecord, Micros, QueueRecord, RECURRING, Unknown, stale,
    to_json,
};

use super::record::{Progress, Record, key};
use super::timetable::Timetable;
use super::{Recurring, RecurringInfo};
use crate::admin::{Admin, Put, already_exists, sorted_by_name};
use crate::catalog::nodes::DownNodes;
use crate::engine::queues::QueueState;
use crate::engine::send::{SendOptions, check_accepts_messages};

/// A definition is read with the whole catalog, so it must stay small.
const LARGEST_MESSAGE: usize = 256 << 10;

impl Admin {
    /// Stores a recurring message, or fails if the name is taken.
    pub async fn add_recurring(&self, recurring: Recurring) -> Result<()> {
        self.put_recurring(&recurring, Put::Create).await
    }

    /// Stores a recurring message, or changes the one of that name to match. Each tick then sends one
    /// message, however many clients are up.
    ///
    /// A tick that is still to be sent stays so, unless the queue, the cron expression or the time
    /// zone changes. Those count from now.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let admin = Aq::new(MemoryStore::new()).await?.admin();
    /// admin.ensure_queue("reports").await?;
    /// let nightly = Recurring::new("nightly", "reports", "30 2 * * *", "sales");
    /// admin.ensure_recurring(nightly.time_zone("Europe/Berlin")).await?;
    /// assert!(admin.recurring("nightly").await?.next_tick.is_some());
    /// # Ok(()) }
    /// ```
    pub async fn ensure_recurring(&self, recurring: Recurring) -> Result<()> {
        self.put_recurring(&recurring, Put::Ensure).await
    }

    /// Removes a recurring message. What it has sent stays in the queue.
    pub async fn remove_recurring(&self, name: &str) -> Result<()> {
        let key = key(name)?;
        let (queue, record) = loop {
            let (catalog, names) = self.read_with_its_queue(&key, None).await?;
            let record: Record = find(&catalog, name)?.parse()?;
            let queue = catalog.queue(&record.queue)?.clone();
            let removing = |catalog: &Catalog| {
                let renewal = renewing(catalog, find(catalog, name)?)?;
                Ok(vec![Change::undefining(RECURRING, name), renewal])
            };
            match self.edit_from(Some(catalog), Some(&names), removing).await {
                Err(error) if error.kind() == ErrorKind::Stale => {}
                removed => break removed.map(|()| (queue, record))?,
            }
        };
        self.engine.drop_checkpoint(&queue, &record.checkpoint()).await
    }

    /// One recurring message.
    pub async fn recurring(&self, name: &str) -> Result<RecurringInfo> {
        let (catalog, _) = self.read_with_its_queue(&key(name)?, None).await?;
        let (stored, is_copy) = (find(&catalog, name)?, self.engine.store.is_copy().await?);
        self.describe_recurring(&catalog, stored, is_copy, &DownNodes::default()).await
    }

    /// All recurring messages, by name. On PostgreSQL a role sees those that it may send. While a
    /// queue's node of a cluster is down, its recurring messages have that as their error, and no ticks.
    pub async fn recurring_messages(&self) -> Result<Vec<RecurringInfo>> {
        let (catalog, is_copy) = (self.read(None).await?, self.engine.store.is_copy().await?);
        let (down, mut all) = (self.down_nodes().await?, Vec::new());
        for stored in catalog.defined(RECURRING) {
            all.push(self.describe_recurring(&catalog, stored, is_copy, &down).await?);
        }
        Ok(sorted_by_name(all, |info| &info.name))
    }

    async fn describe_recurring(
        &self,
        catalog: &Catalog,
        stored: &DefinitionRecord,
        is_copy: bool,
        down: &DownNodes,
    ) -> Result<RecurringInfo> {
        let record: Record = stored.parse()?;
        let (queue, checkpoints) =
            (catalog.queue(&record.queue)?, self.engine.store.require_checkpoints()?);
        let outage = down.cause_for(queue);
        let checkpoint = match outage {
            Some(_) => Checkpoint::default(),
            None => checkpoints.checkpoint(queue, &record.checkpoint()).await?,
        };
        let progress: Progress = checkpoint.parse()?;
        let (next, error) = match record.timetable() {
            _ if outage.is_some() => (None, outage),
            Ok(timetable) => {
                let next = timetable.first_after(record.done_until(&progress));
                (next, progress.error.filter(|_| next.is_some_and(|next| next <= checkpoint.now)))
            }
            Err(error) => (None, Some(error.to_string())),
        };
        Ok(RecurringInfo {
            name: stored.name.clone(),
            queue: queue.name.clone(),
            message: record.message()?,
            cron: record.cron,
            time_zone: record.time_zone,
            catch_up: record.catch_up,
            last_tick: progress.last_sent.map(to_system_time),
            next_tick: next.map(to_system_time),
            error,
            is_held: is_copy || record.is_held,
        })
    }

    /// Lets the recurring messages go that a live export has held, and gives whether there were any.
    pub(crate) async fn release_recurring(&self) -> Result<bool> {
        let releasing = |catalog: &Catalog| {
            let mut changes = Vec::new();
            for stored in catalog.defined(RECURRING) {
                let record: Record = stored.parse()?;
                if record.is_held {
                    let queue = catalog.queue(&record.queue)?.id;
                    changes.push(Record { is_held: false, ..record }.storing(&stored.name, queue)?);
                    changes.push(renewing(catalog, stored)?);
                }
            }
            Ok(changes)
        };
        let catalog = self.read(None).await?;
        let were_held = !releasing(&catalog)?.is_empty();
        self.edit_from(Some(catalog), None, releasing).await.map(|()| were_held)
    }

    async fn put_recurring(&self, wanted: &Recurring, put: Put) -> Result<()> {
        let (engine, key) = (&self.engine, key(&wanted.name)?);
        engine.store.require_recurring()?;
        let timetable = Timetable::parse(&wanted.cron, &wanted.time_zone)?;
        loop {
            let queue = engine.queues.load(None, &wanted.queue).await?;
            let (catalog, names) = self.read_with_its_queue(&key, Some(&wanted.queue)).await?;
            let name = find(&catalog, &key).map_or(&wanted.name, |old| &old.name).clone();
            let new = self.record_of(wanted, &name, &timetable, &queue).await?;
            let storing = |catalog: &Catalog| match catalog.find_definition(RECURRING, &key) {
                Some(_) if put == Put::Create => {
                    Err(already_exists("recurring message", &name, None))
                }
                old => replacing(catalog, old, &name, &queue.record, new.clone()),
            };
            match self.edit_from(Some(catalog), Some(&names), storing).await {
                Err(error) if error.kind() == ErrorKind::Stale => {}
                stored => return stored,
            }
        }
    }

    /// Refuses what the queue would refuse at every tick. It may be stopped, or have no subscriber yet.
    async fn record_of(
        &self,
        wanted: &Recurring,
        name: &str,
        timetable: &Timetable,
        queue: &QueueState,
    ) -> Result<Record> {
        let now: Micros = self.engine.store.now().await?;
        if timetable.first_after(now).is_none() {
            let text =
                format!("the cron expression {:?} names no time that will come", wanted.cron);
            return Err(Error::invalid(text));
        }
        check_headers(wanted)?;
        if queue.record.settings.is_exception {
            check_accepts_messages(queue)?;
        }
        let id = uuid::Uuid::new_v4().simple().to_string();
        let message = wanted.message.clone();
        let message =
            message.with_property(Recurring::NAME, name).with_property(Recurring::TICK, &*id);
        let options = SendOptions { allow_no_recipients: true, ..SendOptions::default() };
        let stored = self.engine.sender.route(queue, &message, true, &options).await?.message;
        let size = stored.body.len() + stored.attributes.as_ref().map_or(0, String::len);
        if size > LARGEST_MESSAGE {
            let text = format!(
                "a recurring message may have {LARGEST_MESSAGE} bytes, and this has {size}"
            );
            return Err(Error::new(ErrorKind::LimitExceeded, text));
        }
        Ok(Record {
            id,
            queue: queue.name().to_owned(),
            cron: Vec::from_iter(wanted.cron.split_whitespace()).join(" "),
            time_zone: timetable.zone_name().to_owned(),
            catch_up: wanted.catch_up,
            since: now,
            least_gap: timetable.least_gap(now),
            is_held: false,
            recipients: message.recipients().to_vec(),
            message: stored.into(),
            unknown: Unknown::default(),
        })
    }

    /// Reads a definition, the queue that it has and perhaps another. Gives their names too.
    async fn read_with_its_queue(
        &self,
        key: &str,
        other: Option<&str>,
    ) -> Result<(Catalog, Vec<String>)> {
        let mut names = Vec::from_iter([key].into_iter().chain(other).map(name::fold));
        loop {
            let catalog = self.read(Some(&names)).await?;
            let record =
                catalog.find_definition(RECURRING, key).map(DefinitionRecord::parse::<Record>);
            match record.transpose()?.map(|record| name::fold(&record.queue)) {
                Some(queue) if !names.contains(&queue) => names.push(queue),
                _ => return Ok((catalog, names)),
            }
        }
    }
}

fn find<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a DefinitionRecord> {
    let missing = || Error::not_found(format!("recurring message {name:?} does not exist"));
    catalog.find_definition(RECURRING, name).ok_or_else(missing)
}

fn check_headers(wanted: &Recurring) -> Result<()> {
    let why = if wanted.message.dedup_key().is_some() {
        "have a deduplication key, which would swallow its later ticks"
    } else if wanted.message.is_buffered() {
        "be buffered, since no tick may be lost"
    } else if wanted.message.delivery_time().is_some() {
        "have a time of delivery, since each tick has its own"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("a recurring message cannot {why}")))
}

/// The changes that store `new`, with what it inherits from the definition that it replaces.
fn replacing(
    catalog: &Catalog,
    old: Option<&DefinitionRecord>,
    name: &str,
    queue: &QueueRecord,
    mut new: Record,
) -> Result<Vec<Change>> {
    let queue =
        catalog.find_queue(&queue.name).filter(|read| read.id == queue.id).ok_or_else(stale)?;
    let mut changes = vec![Change::renewing(queue)];
    if let Some(stored) = old {
        let old: Record = stored.parse()?;
        new.message.attributes = new.message.attributes.replace(&new.id, &old.id);
        (new.id, new.is_held, new.unknown) = (old.id, old.is_held, old.unknown);
        if old.queue != new.queue {
            changes.push(renewing(catalog, stored)?);
        } else if (&old.cron, &old.time_zone) == (&new.cron, &new.time_zone) {
            (new.since, new.least_gap) = (old.since, old.least_gap);
        }
        if to_json(&new)? == stored.source {
            return Ok(Vec::new());
        }
    }
    changes.push(new.storing(name, queue.id)?);
    Ok(changes)
}

/// Gives a definition's queue a new version. That makes the ticks stale which are on their way, and
/// has the queue's waiting consumers look for the new ones.
fn renewing(catalog: &Catalog, stored: &DefinitionRecord) -> Result<Change> {
    let queue = catalog.find_queue(&stored.parse::<Record>()?.queue).ok_or_else(stale)?;
    Ok(Change::renewing(queue))
}
