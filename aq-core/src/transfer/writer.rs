use aq_model::{BodyKind, Result};
use aq_store::{ExportRecord, to_json};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use crc::Digest;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::file::{BATCH_BYTES, BATCH_LINES, CRC, Content, Head, Line, unusable};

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

    pub(super) async fn add(&mut self, queue: &str, kept: ExportRecord) -> Result<()> {
        if self.batch.is_none() {
            self.write(to_json(&Line::Batch { queue: queue.to_owned() })?).await?;
        }
        let line = match kept {
            ExportRecord::Message(message) => {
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
