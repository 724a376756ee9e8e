//! The cases. Each adds its rows to the report, and fails if a message was lost or doubled.

mod apply;
mod backlog;
mod cluster;
mod drain;
mod flow;
mod groups;
mod jms;
mod kafka;
mod notifying;
mod propagation;
mod senders;
mod transactions;
mod transforms;
mod waiting;
mod worker;

use anyhow::Result;
use clap::ValueEnum;

pub use drain::drain_and_print_memory;
pub use flow::{CONSUMERS, SENDERS};

use crate::Options;
use crate::report::Report;

const RATE: &str = "messages/s";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Case {
    Worker,
    One,
    Sixteen,
    Batches,
    EndToEnd,
    Drain,
    FanOut,
    OldSnapshot,
    Deep,
    Condition,
    WakeUp,
    Idle,
    Notifying,
    Sqlite,
    SqliteGroup,
    Buffered,
    Memory,
    Jms,
    Transforms,
    Propagation,
    Kafka,
    Apply,
    Cluster,
}

impl Case {
    pub fn chosen(named: &[Self]) -> &[Self] {
        if named.is_empty() { Self::value_variants() } else { named }
    }

    pub async fn run(self, options: &Options, report: &mut Report) -> Result<()> {
        match self {
            Self::Worker => worker::run(options, report).await,
            Self::SqliteGroup => groups::run(options, report).await,
            Self::One => transactions::run(transactions::ONE, options, report).await,
            Self::Sixteen => transactions::run(transactions::SIXTEEN, options, report).await,
            Self::Batches => transactions::run(transactions::BATCHES, options, report).await,
            Self::EndToEnd => flow::against_pgmq(options, report).await,
            Self::Drain => drain::against_job_queues(options, report).await,
            Self::FanOut => flow::fan_out(options, report).await,
            Self::OldSnapshot => backlog::old_snapshot(options, report).await,
            Self::Deep => backlog::deep(options, report).await,
            Self::Condition => backlog::rare_matches(options, report).await,
            Self::WakeUp => waiting::wake_up(options, report).await,
            Self::Idle => waiting::idle(options, report).await,
            Self::Notifying => notifying::run(options, report).await,
            Self::Sqlite => senders::sqlite(options, report).await,
            Self::Buffered => senders::buffered(options, report).await,
            Self::Jms => jms::run(options, report).await,
            Self::Propagation => propagation::run(options, report).await,
            Self::Kafka => kafka::run(options, report).await,
            Self::Transforms => transforms::run(options, report).await,
            Self::Apply => apply::run(options, report).await,
            Self::Cluster => cluster::run(options, report).await,
            Self::Memory => drain::memory(options, report).await,
        }
    }
}
