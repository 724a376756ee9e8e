//! The export file: lines of JSON, in stretches that each end with a checksum of all before it.

use std::collections::HashSet;
use std::fmt::Display;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use crc::{CRC_32_ISO_HDLC, Crc, Digest};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Transfer;
use crate::store::{
    DefinitionRecord, Kept, KeptCopy, KeptMessage, LASTING_CLIENTS, Micros, QueueId, QueueSettings,
    SubscriberRecord, TableSettings, to_json,
};
use crate::{BodyKind, Error, ErrorKind, Limits, Result, State, name};

const VERSION: u64 = 1;
/// A batch ends once it has this many lines or bytes.
const BATCH_LINES: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
/// No sum of a few times below this overflows.
pub(super) const END_OF_TIME: Micros = 1 << 59;

static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    AqExport(Header),
    Table(Table),
    Queue(Queue),
    Definition(DefinitionRecord),
    Batch {
        queue: String,
    },
    Message {
        #[serde(flatten)]
        message: Box<KeptMessage>,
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
enum Content {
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

    fn of(header: Header) -> Self {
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

    fn check(&self) -> Result<()> {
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
    fn admits(&self, queue: &Queue, message: &KeptMessage) -> bool {
        let is_time = |time: Option<Micros>| time.is_none_or(|t| (0..END_OF_TIME).contains(&t));
        let mut consumers = HashSet::new();
        let is_sound = |copy: &KeptCopy| {
            let is_leased = copy.state == State::InFlight;
            copy.state != State::Dead
                && (copy.state != State::Waiting || copy.due_at.is_some())
                && [copy.due_at, copy.expires_at, copy.dequeued_at].into_iter().all(is_time)
                && i32::try_from(copy.attempts).is_ok()
                && copy.token.is_some() == is_leased
                && copy.holder.map_or(!is_leased, |by| is_leased && LASTING_CLIENTS.contains(&by))
                && copy.dead_reason.is_some() == copy.dead_in.is_some()
                && copy.dead_in.iter().all(|name| self.has_exception_queue(name, &queue.table))
        };
        !message.copies.is_empty()
            && [Some(message.enqueued_at), Some(message.delay), message.expiration]
                .into_iter()
                .all(is_time)
            && message.copies.iter().all(|copy| is_sound(copy) && consumers.insert(&copy.consumer))
    }
}

pub(super) struct Writer<W> {
    file: W,
    sum: Digest<'static, u32>,
    /// The lines and bytes of the open batch.
    batch: Option<(usize, usize)>,
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    pub(super) async fn start(file: W, head: &Head) -> Result<Self> {
        let mut writer = Self { file, sum: CRC.digest(), batch: None };
        let mut lines = vec![Line::AqExport(head.header.clone())];
        lines.extend(head.tables.iter().cloned().map(Line::Table));
        lines.extend(head.queues.iter().cloned().map(Line::Queue));
        lines.extend(head.definitions.iter().cloned().map(Line::Definition));
        for line in lines {
            writer.write(to_json(&line)?).await?;
        }
        writer.write_check().await?;
        Ok(writer)
    }

    pub(super) async fn add(&mut self, queue: &str, kept: Kept) -> Result<()> {
        if self.batch.is_none() {
            self.write(to_json(&Line::Batch { queue: queue.to_owned() })?).await?;
        }
        let line = match kept {
            Kept::Message(message) => {
                let text = str::from_utf8(&message.body).ok();
                let body = match text.filter(|_| message.kind != BodyKind::Bytes) {
                    Some(text) => Content::Text(text.to_owned()),
                    None => Content::Base64(BASE64_STANDARD.encode(&message.body)),
                };
                to_json(&Line::Message { message, body })?
            }
            other => to_json(&other)?,
        };
        let (lines, bytes) = self.batch.get_or_insert_default();
        (*lines, *bytes) = (*lines + 1, *bytes + line.len());
        let is_full = *lines >= BATCH_LINES || *bytes >= BATCH_BYTES;
        self.write(line).await?;
        if is_full { self.end_batch().await } else { Ok(()) }
    }

    pub(super) async fn end_batch(&mut self) -> Result<()> {
        if self.batch.take().is_some() { self.write_check().await } else { Ok(()) }
    }

    pub(super) async fn finish(mut self) -> Result<()> {
        self.write(to_json(&Line::End { crc32: self.sum.clone().finalize() })?).await?;
        self.file.flush().await.map_err(|error| unusable("write", error))
    }

    async fn write_check(&mut self) -> Result<()> {
        self.write(to_json(&Line::Check { crc32: self.sum.clone().finalize() })?).await
    }

    async fn write(&mut self, mut line: String) -> Result<()> {
        self.sum.update(line.as_bytes());
        line.push('\n');
        self.file.write_all(line.as_bytes()).await.map_err(|error| unusable("write", error))
    }
}

fn unusable(verb: &str, error: std::io::Error) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot {verb} the export: {error}")).with_source(error)
}

/// A checked stretch of one queue's contents.
pub(super) struct Batch {
    pub(super) queue: String,
    /// Counts from 1 through the file.
    pub(super) number: u64,
    pub(super) contents: Vec<Kept>,
}

impl Batch {
    pub(super) fn messages(&self) -> u64 {
        self.contents.iter().filter(|kept| matches!(kept, Kept::Message(_))).count() as u64
    }
}

pub(super) struct Reader<R> {
    file: R,
    sum: Digest<'static, u32>,
    line: Vec<u8>,
    line_number: u64,
    longest_line: u64,
    batches: u64,
}

impl<R: AsyncBufRead + Unpin> Reader<R> {
    pub(super) async fn open(file: R, limits: &Limits) -> Result<(Self, Head)> {
        // JSON spells a control character in six bytes.
        let longest_line = (limits.body_bytes as u64).saturating_mul(6).saturating_add(64 << 20);
        let (sum, line) = (CRC.digest(), Vec::new());
        let mut reader = Self { file, sum, line, line_number: 0, longest_line, batches: 0 };
        let mut head = Head::of(reader.header().await?);
        loop {
            match reader.next().await? {
                Line::Table(table) => head.tables.push(table),
                Line::Queue(queue) => head.queues.push(queue),
                Line::Definition(definition) => head.definitions.push(definition),
                Line::Check { .. } => break,
                _ => return Err(reader.damaged("it is out of place")),
            }
        }
        head.check().map_err(|error| error.context("the export is damaged"))?;
        Ok((reader, head))
    }

    async fn header(&mut self) -> Result<Header> {
        self.read_line().await?;
        self.sum.update(&self.line);
        let first: serde_json::Value = serde_json::from_slice(&self.line).unwrap_or_default();
        match first["aq_export"]["version"].as_u64() {
            Some(VERSION) => Header::deserialize(&first["aq_export"])
                .map_err(|_| self.damaged("it is not a whole header")),
            Some(other) => Err(Error::new(
                ErrorKind::IncompatibleFormat,
                format!("the export has format {other}, but this program knows only {VERSION}"),
            )),
            None => Err(Error::invalid(
                "this is not an export of AQ, which is UTF-8 text that starts with {\"aq_export\"",
            )),
        }
    }

    /// Gives `None` at the end of a file that is whole.
    pub(super) async fn next_batch(&mut self, head: &Head) -> Result<Option<Batch>> {
        let queue = match self.next().await? {
            Line::Batch { queue } => head.queues.iter().find(|known| known.name == queue),
            Line::End { .. } if self.read_line().await? => {
                return Err(self.damaged("it comes after the end"));
            }
            Line::End { .. } => return Ok(None),
            _ => None,
        };
        let queue = queue.ok_or_else(|| self.damaged("a queue's batch should start here"))?;
        let (mut contents, mut bytes) = (Vec::new(), 0);
        loop {
            let is_full = contents.len() >= BATCH_LINES || bytes >= BATCH_BYTES;
            let kept = match self.next().await? {
                Line::Check { .. } => break,
                _ if is_full => return Err(self.damaged("the batch should have ended")),
                Line::Message { message, body } => with_body(message, body)
                    .filter(|message| head.admits(queue, message))
                    .map(Kept::Message),
                Line::DedupKey(_) | Line::Checkpoint(_) => serde_json::from_slice(&self.line).ok(),
                _ => return Err(self.damaged("it is out of place")),
            };
            contents.push(kept.ok_or_else(|| self.damaged("its values do not fit together"))?);
            bytes += self.line.len();
        }
        self.batches += 1;
        Ok(Some(Batch { queue: queue.name.clone(), number: self.batches, contents }))
    }

    async fn next(&mut self) -> Result<Line> {
        let is_there = self.read_line().await?;
        // serde's own error might quote a secret.
        let line = match serde_json::from_slice(&self.line) {
            Ok(line) => line,
            Err(_) if !is_there || !self.has_more().await? => {
                let last = self.line_number;
                return Err(Error::invalid(format!("the export is cut short at line {last}")));
            }
            Err(_) => return Err(self.damaged("it is not a record of this format")),
        };
        if let Line::Check { crc32 } | Line::End { crc32 } = line
            && crc32 != self.sum.clone().finalize()
        {
            return Err(self.damaged("the lines before it have been changed"));
        }
        self.sum.update(&self.line);
        Ok(line)
    }

    async fn has_more(&mut self) -> Result<bool> {
        Ok(!self.file.fill_buf().await.map_err(|error| unusable("read", error))?.is_empty())
    }

    /// Passes over blank lines, and drops what editors add around a line.
    async fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        while self.line.is_empty() && self.has_more().await? {
            self.line_number += 1;
            let mut limited = (&mut self.file).take(self.longest_line);
            let read = limited.read_until(b'\n', &mut self.line).await;
            if read.map_err(|error| unusable("read", error))? as u64 == self.longest_line {
                let text = format!("line {} is past the limit body_bytes", self.line_number);
                return Err(Error::new(ErrorKind::LimitExceeded, text));
            }
            let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
            self.line = line.trim_ascii().to_vec();
        }
        Ok(!self.line.is_empty())
    }

    fn damaged(&self, why: impl Display) -> Error {
        Error::invalid(format!("the export is damaged at line {}: {why}", self.line_number))
    }
}

fn with_body(mut message: Box<KeptMessage>, body: Content) -> Option<Box<KeptMessage>> {
    message.body = match body {
        Content::Text(text) => text.into(),
        Content::Base64(text) => BASE64_STANDARD.decode(text).ok()?.into(),
    };
    Some(message)
}
