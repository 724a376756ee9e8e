//! The export file: lines of JSON, in sections that each end with a checksum of all before it.

use std::collections::HashSet;

use aq_model::{Error, ErrorKind, Result, State, name};
use aq_store::{
    DefinitionRecord, ExportedCopy, ExportedMessage, Micros, QueueId, QueueSettings,
    SubscriberRecord, TableSettings,
};
use crc::{CRC_32_ISO_HDLC, Crc};
use serde::{Deserialize, Serialize};

use super::Transfer;

pub(super) const VERSION: u64 = 2;
/// A batch ends once it has this many lines or bytes.
pub(super) const BATCH_LINES: usize = 1000;
pub(super) const BATCH_BYTES: usize = 4 << 20;
/// No sum of a few times below this overflows.
pub(super) const END_OF_TIME: Micros = 1 << 59;

pub(super) static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    AqExport(Header),
    Table(Table),
    Queue(Queue),
    Definition(DefinitionRecord),
    Batch {
        queue: String,
    },
    Message {
        #[serde(flatten)]
        message: Box<ExportedMessage>,
        #[serde(flatten)]
        body: Content,
    },
    DedupKey(serde_json::Value),
    Checkpoint(serde_json::Value),
    Check {
        crc32: u32,
    },
    End {
        crc32: u32,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Text(String),
    Base64(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Header {
    version: u64,
    pub(super) id: String,
    pub(super) exported_at: Micros,
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Table {
    pub(super) name: String,
    pub(super) settings: TableSettings,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Queue {
    /// What the definitions in the file know it by.
    pub(super) number: QueueId,
    pub(super) name: String,
    pub(super) table: String,
    pub(super) settings: QueueSettings,
    pub(super) subscribers: Vec<SubscriberRecord>,
}

/// All that comes before the messages.
pub(super) struct Head {
    pub(super) header: Header,
    pub(super) tables: Vec<Table>,
    pub(super) queues: Vec<Queue>,
    pub(super) definitions: Vec<DefinitionRecord>,
}

impl Head {
    pub(super) fn new(exported_at: Micros) -> Self {
        let id = uuid::Uuid::new_v4().simple().to_string();
        Self::of(Header { version: VERSION, id, exported_at, notes: Vec::new() })
    }

    pub(super) fn of(header: Header) -> Self {
        Self { header, tables: Vec::new(), queues: Vec::new(), definitions: Vec::new() }
    }

    pub(super) fn transfer(&self) -> Transfer {
        let queues = self.queues.iter().filter(|queue| !queue.settings.is_exception).count();
        Transfer { queues: queues as u64, messages: 0, notes: self.header.notes.clone() }
    }

    fn has_exception_queue(&self, name: &str, table: &str) -> bool {
        let fits = |queue: &Queue| queue.settings.is_exception && queue.table == table;
        self.queues.iter().any(|queue| queue.name.eq_ignore_ascii_case(name) && fits(queue))
    }

    pub(super) fn check(&self) -> Result<()> {
        name::key("export", &self.header.id)?;
        self.tables.iter().try_for_each(|table| name::key("queue table", &table.name).map(drop))?;
        for queue in &self.queues {
            name::queue_key(&queue.name)?;
            queue
                .subscribers
                .iter()
                .try_for_each(|s| name::key("subscriber", &s.name).map(drop))?;
            let dead_in = queue.settings.exception_queue.as_deref();
            let is_whole = self.tables.iter().any(|table| table.name == queue.table)
                && dead_in.map_or(queue.settings.is_exception, |name| {
                    self.has_exception_queue(name, &queue.table)
                });
            if !is_whole {
                let text = format!("queue {:?} lacks its table or exception queue", queue.name);
                return Err(Error::invalid(text));
            }
        }
        Ok(())
    }

    /// Whether a store can take the message as it is.
    pub(super) fn admits(&self, queue: &Queue, message: &ExportedMessage) -> bool {
        let is_time = |time: Option<Micros>| time.is_none_or(|t| (0..END_OF_TIME).contains(&t));
        let mut consumers = HashSet::new();
        let is_sound = |copy: &ExportedCopy| {
            let is_leased = copy.state == State::InFlight;
            copy.state != State::Dead
                && (copy.state != State::Waiting || copy.due_at.is_some())
                && [copy.due_at, copy.expires_at, copy.dequeued_at].into_iter().all(is_time)
                && i32::try_from(copy.attempts).is_ok()
                && copy.shared_losses <= copy.attempts
                && copy.errors.len() <= aq_store::KEPT_ERRORS
                && copy.token.is_some() == is_leased
                && copy.holder.map_or(!is_leased, |by| is_leased && by.is_lasting())
                && copy.dead_reason.is_some() == copy.dead_in.is_some()
                && copy.dead_in.iter().all(|name| self.has_exception_queue(name, &queue.table))
        };
        !message.copies.is_empty()
            && [
                Some(message.enqueued_at),
                Some(message.delay),
                message.expiration,
                message.deliver_at,
            ]
            .into_iter()
            .all(is_time)
            && message.copy_count.is_none_or(|count| i32::try_from(count).is_ok())
            && message.copies.iter().all(|copy| is_sound(copy) && consumers.insert(&copy.consumer))
    }
}

pub(super) fn unusable(verb: &str, error: std::io::Error) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot {verb} the export: {error}")).with_source(error)
}
