use std::collections::HashSet;

use aq_model::{Error, ErrorKind, Result, State, name};
use aq_store::{
    Catalog, Direction, ExportRecord, ExportedCopy, Micros, QueueRecord, RECURRING, TableSettings,
    to_json,
};
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;

use super::file::{self, END_OF_TIME, Head};
use super::quiet::{STOPPED, check_stopped, running_queues, stops, switched};
use super::secrets::remove_secrets;
use super::target::IMPORTS;
use super::writer::Writer;
use super::{Traffic, Transfer};
use crate::admin::Admin;
use crate::catalog::categories::{LINKS, REGISTRATIONS, SOURCES};
use crate::catalog::grants::USERS;
use crate::engine::queues::is_same_version;
use crate::propagation::jobs::position::POSITION;
use crate::propagation::schedules::disable_links;
use crate::recurring::record::{PROGRESS, Record};
use crate::reservations::owned::without_temporaries;

/// The categories of definitions that make a runner tell the world of messages, or take the world's.
const OUTWARD: [&str; 2] = [REGISTRATIONS, SOURCES];

impl Admin {
    /// Writes all definitions and messages in a form that [`import`](Self::import) reads on any
    /// store. It removes nothing. Except with [`Traffic::Allow`], the file holds whatever secrets
    /// are stored.
    ///
    /// If it fails, it starts the queues again that it has stopped.
    ///
    /// Cancelling: the file is cut short, and no import of it completes. Queues that it has stopped
    /// stay stopped.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let (old, new) = (Aq::new(MemoryStore::new()).await?, Aq::new(MemoryStore::new()).await?);
    /// # old.admin().ensure_queue("jobs").await?;
    /// old.queue("jobs").enqueue("sweep the yard").await?;
    /// let mut file = Vec::new();
    /// old.admin().export(&mut file, Traffic::Stop).await?;
    /// assert_eq!(new.admin().import(&file[..]).await?.messages, 1);
    /// # Ok(()) }
    /// ```
    pub async fn export(&self, to: impl AsyncWrite + Unpin, traffic: Traffic) -> Result<Transfer> {
        // Only an administrator may ask this, and any other role would see a part of the catalog.
        self.engine.store.messages().is_idle(&QueueRecord::default(), Direction::Both).await?;
        let stopped = if traffic == Traffic::Stop { self.stop_everything().await? } else { vec![] };
        match self.write_export(to, traffic).await {
            // An import may get this last line although writing it fails, so the queues stay stopped.
            Ok((writer, transfer)) => writer.finish().await.map(|()| transfer),
            Err(error) => Err(match self.start_again(&stopped).await {
                Ok(()) => error,
                Err(_) => error.context("the queues are left stopped"),
            }),
        }
    }

    /// Writes all but the last line, without which no import completes.
    async fn write_export<W: AsyncWrite + Unpin>(
        &self,
        to: W,
        traffic: Traffic,
    ) -> Result<(Writer<W>, Transfer)> {
        let whole = self.read(None).await?;
        let mut catalog = without_temporaries(&whole)?;
        let is_live = traffic == Traffic::Allow;
        if is_live {
            catalog.definitions.retain(|definition| !OUTWARD.contains(&&*definition.category));
            disable_links(&mut catalog)?;
            hold_recurring(&mut catalog)?;
            remove_secrets(&mut catalog)?;
        } else {
            check_stopped(&catalog)?;
            self.wait_until_quiet(&catalog).await?;
        }
        let mut head = head_of(&catalog, self.engine.store.now().await?)?;
        head.header.notes = notes(&whole, &catalog, is_live);
        if is_live {
            // The original goes on forwarding, and the copy must not write over its receipts.
            let subscribers = head.queues.iter_mut().flat_map(|queue| &mut queue.subscribers);
            for to in subscribers.filter_map(|subscriber| subscriber.settings.forward.as_mut()) {
                to.id = uuid::Uuid::new_v4().simple().to_string();
            }
        }

        let (mut writer, mut transfer) = (Writer::start(to, &head).await?, head.transfer());
        let running = running_queues(&catalog).map(|queue| name::fold(&queue.name)).collect();
        let queues = catalog.queues.iter().zip(&head.queues);
        for (queue, listed) in queues.filter(|(queue, _)| !queue.settings.is_exception) {
            let all = whole.queue(&queue.name)?.subscribers.iter();
            let temporary = all.filter(|subscriber| !queue.subscribers.contains(subscriber));
            let choice = Choice {
                temporary: temporary.map(|subscriber| name::fold(&subscriber.name)).collect(),
                running: &running,
                head: &head,
                queue: listed,
                is_live,
            };
            let written = self.export_queue(queue, &choice, &mut writer).await;
            transfer.messages +=
                written.map_err(|e| e.context(format!("queue {:?}", queue.name)))?;
            // After the messages, so that none is dead in the file without its alarm.
            for alarms in self.unsent_alarms(&catalog, queue).await? {
                writer.add(&queue.name, alarms).await?;
            }
            writer.end_batch().await?;
        }
        let afterwards = without_temporaries(&self.read(None).await?)?;
        if !is_live && !has_same_queues(&catalog, &afterwards) {
            let text = "a queue was started, created or changed during the export; export again";
            return Err(Error::new(ErrorKind::InUse, text));
        }
        Ok((writer, transfer))
    }

    async fn export_queue(
        &self,
        queue: &QueueRecord,
        choice: &Choice<'_>,
        writer: &mut Writer<impl AsyncWrite + Unpin>,
    ) -> Result<u64> {
        let (sender, mut receiver) = mpsc::channel(4);
        let writing = async {
            let mut messages = 0;
            while let Some(kept) = receiver.recv().await {
                if let Some(kept) = choice.carried(kept)? {
                    messages += u64::from(matches!(kept, ExportRecord::Message(_)));
                    writer.add(&queue.name, kept).await?;
                }
            }
            writer.end_batch().await.map(|()| messages)
        };
        Ok(futures::try_join!(self.engine.store.require_transfer()?.dump(queue, sender), writing)?
            .1)
    }
}

/// The original goes on sending them.
fn hold_recurring(catalog: &mut Catalog) -> Result<()> {
    for stored in catalog.definitions.iter_mut().filter(|stored| stored.category == RECURRING) {
        stored.source = to_json(&Record { is_held: true, ..stored.parse()? })?;
    }
    Ok(())
}

fn has_same_queues(before: &Catalog, after: &Catalog) -> bool {
    let is_same = |old: &QueueRecord| after.queues.iter().any(|new| is_same_version(new, old));
    before.queues.len() == after.queues.len() && before.queues.iter().all(is_same)
}

fn head_of(catalog: &Catalog, now: Micros) -> Result<Head> {
    let (mut head, stops) = (Head::new(now), stops(catalog)?);
    for table in catalog.tables.iter().cloned() {
        // A node means nothing in another database.
        let settings = TableSettings { node: None, ..table.settings };
        head.tables.push(file::Table { name: table.name, settings });
    }
    for QueueRecord { id, name, table, settings, subscribers, .. } in catalog.queues.clone() {
        let settings =
            stops.get(&id).map_or(settings.clone(), |stop| switched(&settings, stop.switches));
        head.queues.push(file::Queue {
            number: id,
            name,
            table: table.name,
            settings,
            subscribers,
        });
    }
    let is_local = |category: &str| [STOPPED, IMPORTS].contains(&category);
    head.definitions.extend(catalog.definitions.iter().filter(|d| !is_local(&d.category)).cloned());
    Ok(head)
}

fn notes(whole: &Catalog, carried: &Catalog, is_live: bool) -> Vec<String> {
    let subscribers = |of: &Catalog| of.queues.iter().map(|q| q.subscribers.len()).sum::<usize>();
    let notes = [
        (
            is_live,
            "the queues were left running: later messages are missing from this export, and those \
             in flight or consumed since will be delivered again",
        ),
        (
            is_live && carried.defined(LINKS).next().is_some(),
            "propagation over every link is disabled in this copy, since the links lead where the \
             original's do",
        ),
        (
            is_live
                && [LINKS, USERS].iter().any(|category| whole.defined(category).next().is_some()),
            "stored passwords are left out of this copy; give its users and links new ones",
        ),
        (
            is_live && OUTWARD.iter().any(|category| whole.defined(category).next().is_some()),
            "notifications and sources are left out of this copy, since they would act as the \
             original's",
        ),
        (
            is_live && carried.defined(RECURRING).next().is_some(),
            "recurring messages are held in this copy until `aqctl adopt`, since the original sends \
             them",
        ),
        (
            whole.queues.len() + subscribers(whole) > carried.queues.len() + subscribers(carried),
            "temporary queues and subscriptions, with their messages, are not carried",
        ),
        (
            !whole.grants.is_empty(),
            "the privileges of database roles are not carried; grant them again",
        ),
        (
            carried.defined(REGISTRATIONS).next().is_some(),
            "notifications announce the queued messages again",
        ),
        (true, "running totals, statistics and the log of failures are not carried"),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

/// Which of a queue's contents mean something in another database.
struct Choice<'a> {
    /// The folded names of the subscribers that are not carried.
    temporary: HashSet<String>,
    /// The folded names of the queues that are not stopped.
    running: &'a HashSet<String>,
    head: &'a Head,
    queue: &'a file::Queue,
    is_live: bool,
}

impl Choice<'_> {
    fn carried(&self, kept: ExportRecord) -> Result<Option<ExportRecord>> {
        let mut message = match kept {
            ExportRecord::Message(message) => message,
            // A source goes on from its position after a move, and a live copy has no sources.
            ExportRecord::Checkpoint { ref name, .. } if name.starts_with(POSITION) => {
                return Ok(Some(kept).filter(|_| !self.is_live));
            }
            // Receipts keep what is propagated to the queue from arriving twice, and the progress of
            // a recurring message keeps a tick from being sent twice.
            ExportRecord::Checkpoint { name, .. }
                if !name.starts_with("receipt/") && !name.starts_with(PROGRESS) =>
            {
                return Ok(None);
            }
            other => return Ok(Some(other)),
        };
        message.copies.retain(|copy| {
            let is_pending = copy.state != State::Processed && copy.dead_in.is_none();
            !(is_pending && self.temporary.contains(&copy.consumer))
        });
        message.copies.iter().try_for_each(|copy| self.check_at_rest(copy))?;
        message.copies.iter_mut().try_for_each(|copy| self.settle(copy, message.enqueued_at))?;
        if message.copies.is_empty() {
            return Ok(None);
        } else if !self.head.admits(self.queue, &message) {
            let text = format!("no import could store message {}; purge it", message.id);
            return Err(Error::new(ErrorKind::Storage, text));
        }
        Ok(Some(ExportRecord::Message(message)))
    }

    /// An exception queue may run during a move only while it has nothing to give.
    fn check_at_rest(&self, copy: &ExportedCopy) -> Result<()> {
        let pending_in = copy.dead_in.as_ref().filter(|_| copy.state != State::Processed);
        match pending_in.filter(|name| !self.is_live && self.running.contains(&name::fold(name))) {
            Some(name) => Err(Error::new(
                ErrorKind::InUse,
                format!(
                    "{name:?} is running, so its dead letters could be taken in both databases"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Leaves only what the copy's state needs. In a move, a propagation's lease stays: its token
    /// and the target's receipt tell the next runner whether the batch arrived.
    fn settle(&self, copy: &mut ExportedCopy, enqueued_at: Micros) -> Result<()> {
        if copy.holder.is_some_and(|client| self.is_live || !client.is_lasting()) {
            if !self.is_live {
                let text = "a consumer holds one of its messages; let it finish, or end it";
                return Err(Error::new(ErrorKind::InUse, text));
            }
            let is_early = copy.due_at.is_some_and(|due_at| due_at > self.head.header.exported_at);
            copy.state = if is_early { State::Waiting } else { State::Ready };
            (copy.holder, copy.token) = (None, None);
        }
        match copy.state {
            State::Processed => {
                (copy.due_at, copy.expires_at) = (copy.due_at.filter(|at| *at < END_OF_TIME), None);
            }
            State::Waiting => {}
            _ => copy.due_at = copy.due_at.filter(|at| *at > enqueued_at),
        }
        Ok(())
    }
}
