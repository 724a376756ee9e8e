use std::fmt::Display;

use aq_model::{Error, ErrorKind, Limits, Result};
use aq_store::{ExportRecord, ExportedMessage};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use crc::Digest;
use serde::Deserialize;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::file::{BATCH_BYTES, BATCH_LINES, CRC, Content, Head, Header, Line, VERSION, unusable};

/// A checked section of one queue's contents.
pub(super) struct Batch {
    pub(super) queue: String,
    /// Counts from 1 through the file.
    pub(super) number: u64,
    pub(super) contents: Vec<ExportRecord>,
}

impl Batch {
    pub(super) fn messages(&self) -> u64 {
        self.contents.iter().filter(|kept| matches!(kept, ExportRecord::Message(_))).count() as u64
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
        let longest_line = (limits.body_bytes as u64).saturating_mul(8).saturating_add(64 << 20);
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
            Some(1..=VERSION) => Header::deserialize(&first["aq_export"])
                .map_err(|_| self.damaged("it is not a whole header")),
            Some(other) => Err(Error::new(
                ErrorKind::IncompatibleFormat,
                format!(
                    "the export has format {other}, but this program knows only up to {VERSION}"
                ),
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
                    .map(ExportRecord::Message),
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

fn with_body(mut message: Box<ExportedMessage>, body: Content) -> Option<Box<ExportedMessage>> {
    message.body = match body {
        Content::Text(text) => text.into(),
        Content::Base64(text) => BASE64_STANDARD.decode(text).ok()?.into(),
    };
    Some(message)
}
