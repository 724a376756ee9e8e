use std::path::PathBuf;

use aq::{Admin, Removal, SortOrder, TableInfo, TableSpec};
use aq_forms::queue::Table;
use clap::{Args, Subcommand};

use super::removal::remove_if_empty;
use super::{App, messages, with_options};
use crate::exit::{Exit, Outcome};
use crate::record::Record;
use crate::{input, progress};

const NODE: &str = "HOST:PORT|any";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a queue table, which outlives its queues
    Create {
        name: String,
        #[command(flatten)]
        traits: Traits,
        /// A note for people
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
    },
    /// List queue tables
    List,
    /// Change a queue table's comment
    Alter {
        name: String,
        /// A note for people
        #[arg(long, value_name = "TEXT")]
        comment: String,
    },
    /// Move a queue table with all its messages to another node of a Citus cluster
    Move {
        name: String,
        /// Where to; any is the least loaded
        #[arg(long, value_name = NODE)]
        node: String,
    },
    /// Delete messages from all its queues
    Purge(messages::Purge),
    /// Drop a queue table that has no queues or messages left
    Drop {
        name: String,
        /// Stop and drop its queues first, with their messages
        #[arg(long, visible_alias = "force")]
        drop_messages: bool,
    },
}

/// What a queue takes from its table, and cannot alter.
#[derive(Args)]
pub(crate) struct Traits {
    /// Give each message to every subscriber that wants it
    #[arg(long)]
    pub(super) multi_consumer: bool,
    /// The one type of body to take
    #[arg(long, value_parser = ["any", "bytes", "text", "json", "xml"])]
    pub(super) payload: Option<String>,
    /// Take only JSON that is valid by the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// priority (the default), arrival, commit_time or priority_commit_time
    #[arg(long, value_name = "ORDER")]
    pub(super) sort_order: Option<SortOrder>,
    /// Make all that one transaction enqueues a group, which one consumer takes
    #[arg(long)]
    pub(super) group_by_transaction: bool,
    /// On a Citus cluster, the node for a new queue table; any is the least loaded [default: the coordinator]
    #[arg(long, value_name = NODE)]
    pub(super) node: Option<String>,
}

impl Traits {
    pub(super) fn insists_on_any_payload(&self) -> bool {
        self.payload.as_deref() == Some("any")
    }

    pub(super) async fn read_schema(&self, app: &App) -> Outcome<Option<String>> {
        let Some(path) = &self.schema else { return Ok(None) };
        if self.insists_on_any_payload() {
            return Err(Exit::failed("--schema takes only JSON, so leave out --payload any"));
        }
        input::read_text(path, app.aq.limits().body_bytes).await.map(Some)
    }
}

/// Gives the options to the spec of a table or of a queue.
macro_rules! with_traits {
    ($spec:expr, $traits:expr, $app:expr) => {{
        let payload = $traits.payload.as_ref().and_then(|kind| kind.parse().ok());
        aq_forms::with_traits!(
            $spec,
            $traits,
            payload,
            $traits.read_schema($app).await?,
            $traits.sort_order
        )
    }};
}

pub(super) use with_traits;

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Create { name, traits, comment } => {
                let spec = with_traits!(TableSpec::new(name), traits, app);
                admin.create_table(with_options!(spec, { comment: comment })).await?;
            }
            Self::List => {
                let describe = |table| with_short_schema(Record::of(Table::of(&table)), &table);
                app.out.table(admin.tables().await?.into_iter().map(describe)).await?;
            }
            Self::Alter { name, comment } => {
                admin.alter_table(TableSpec::new(name).comment(comment)).await?;
            }
            Self::Move { name, node } => {
                progress::during("moving", admin.move_table(&name, &node)).await?
            }
            Self::Purge(purge) => purge.run(app, Admin::purge_table).await?,
            Self::Drop { name, drop_messages: true } => {
                progress::during("dropping", admin.force_drop_table(&name)).await?
            }
            Self::Drop { name, drop_messages: false } => {
                remove_if_empty(app, Removal::Table(&name)).await?
            }
        }
        Ok(())
    }
}

/// People are told only whether there is a schema.
pub(super) fn with_short_schema(record: Record, table: &TableInfo) -> Record {
    record.showing("schema", table.schema.as_ref().map(|_| "yes".to_owned()))
}
