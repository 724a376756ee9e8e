//! Moving a database's definitions and messages to another, of any kind, by way of a file.

pub(crate) mod alarms;
pub(crate) mod export;
pub(crate) mod file;
pub(crate) mod import;
pub(crate) mod quiet;
pub(crate) mod reader;
pub(crate) mod rehearsal;
pub(crate) mod secrets;
pub(crate) mod target;
pub(crate) mod writer;

use aq_model::{Limits, Result};
use tokio::io::AsyncBufRead;

/// What an export does about queues that are running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Traffic {
    /// It fails unless every queue is stopped in both directions. An empty exception queue may run.
    #[default]
    Refuse,
    /// It stops every queue and leaves it stopped. The import starts those that were running.
    Stop,
    /// It leaves them running, and copies each as it is at one moment. What is sent later is
    /// missing from the copy, and what is consumed later is still in it. The copy has its links
    /// disabled, and no registrations, sources, stored passwords or hashes.
    Allow,
}

/// What an export wrote, or an import stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// The number of queues, without exception queues.
    pub queues: u64,
    /// The number of messages. An import does not count what an earlier run has stored.
    pub messages: u64,
    /// For people: what was not carried, or needs attention.
    pub notes: Vec<String>,
}

impl Transfer {
    /// Reads an export to its end and stores nothing. It fails if the file is cut short or damaged.
    pub async fn check(file: impl AsyncBufRead + Unpin, limits: &Limits) -> Result<Self> {
        let (mut reader, head) = reader::Reader::open(file, limits).await?;
        let mut transfer = head.transfer();
        while let Some(batch) = reader.next_batch(&head).await? {
            transfer.messages += batch.messages();
        }
        Ok(transfer)
    }
}
