use aq::{Direction, QueueSpec, Removal};
use clap::{ArgGroup, Args, Subcommand};

use super::removal::remove_if_empty;
use super::table::{Traits, with_traits};
use super::{App, messages, queue_report, with_flags, with_options};
use crate::exit::{Exit, Outcome};
use crate::progress;
use crate::scalars::Scalar;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create a queue
    Create(Create),
    /// List queues
    List {
        /// Also the default exception queues
        #[arg(long)]
        all: bool,
    },
    /// Show a queue's settings, its counts in all and by subscriber, and its live consumers
    Show { name: String },
    /// Change a queue's settings
    #[command(mut_group("Settings", |group: ArgGroup| group.required(true)))]
    Alter {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Start a queue, by default in both directions
    Start {
        name: String,
        #[command(flatten)]
        directions: Directions,
    },
    /// Stop a queue, by default in both directions, and wait for transactions that use it
    Stop {
        name: String,
        #[command(flatten)]
        directions: Directions,
        /// Fail instead of waiting
        #[arg(long)]
        no_wait: bool,
    },
    /// Delete a queue's messages, except those that a consumer holds
    Purge(messages::Purge),
    /// Drop a stopped queue that has no messages, with its subscribers
    Drop {
        name: String,
        /// Stop it first, and delete its messages and dead letters too
        #[arg(long, visible_alias = "force")]
        drop_messages: bool,
    },
}

#[derive(Args)]
pub(crate) struct Create {
    name: String,
    #[command(flatten)]
    traits: Traits,
    /// The queue table, which is created if need be [default: one of its own]
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    #[command(flatten)]
    settings: Settings,
    /// Make it an exception queue, for the queues and messages of its table that name it
    #[arg(long, requires = "table")]
    exception: bool,
    /// Create it stopped
    #[arg(long)]
    stopped: bool,
    /// If it exists, give it these settings instead of failing
    #[arg(long)]
    ensure: bool,
}

macro_rules! options {
    ({} $($key:ident: $type:ty, $name:literal, [$($default:literal)?], $_title:tt, $help:literal;)*) => {
        #[derive(Args)]
        pub(crate) struct Settings {$(
            #[arg(long, value_name = $name, value_parser = <$type>::from_text)]
            #[arg(help = concat!($help, $(" [at first: ", $default, "]")?))]
            $key: Option<$type>,
        )*}

        impl Settings {
            fn apply(self, spec: QueueSpec) -> QueueSpec {
                with_options!(spec, { $($key: self.$key),* })
            }
        }
    };
}

aq_forms::queue_settings!(options! {});

#[derive(Args)]
pub(crate) struct Directions {
    /// Sending to the queue
    #[arg(long)]
    enqueue: bool,
    /// Taking from the queue
    #[arg(long)]
    dequeue: bool,
}

impl From<Directions> for Direction {
    fn from(directions: Directions) -> Self {
        match (directions.enqueue, directions.dequeue) {
            (true, false) => Self::Enqueue,
            (false, true) => Self::Dequeue,
            _ => Self::Both,
        }
    }
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Create(create) => create.run(app).await?,
            Self::List { all } => queue_report::list(app, all).await?,
            Self::Show { name } => queue_report::show(app, &name).await?,
            Self::Alter { name, settings } => {
                admin.alter_queue(settings.apply(QueueSpec::new(name))).await?;
            }
            Self::Start { name, directions } => admin.start_queue(&name, directions.into()).await?,
            Self::Stop { name, directions, no_wait: false } => {
                let stopping = admin.stop_queue(&name, directions.into());
                progress::during("waiting for open transactions", stopping).await?;
            }
            Self::Stop { name, directions, no_wait: true } => {
                admin.try_stop_queue(&name, directions.into()).await?;
            }
            Self::Purge(purge) => purge.run_on_queue(app).await?,
            Self::Drop { name, drop_messages: true } => {
                progress::during("dropping", admin.force_drop_queue(&name)).await?
            }
            Self::Drop { name, drop_messages: false } => {
                progress::during("dropping", remove_if_empty(app, Removal::Queue(&name))).await?
            }
        }
        Ok(())
    }
}

impl Create {
    async fn run(self, app: &App) -> Outcome {
        if self.traits.insists_on_any_payload() {
            check_takes_any_payload(app, self.table.as_ref().unwrap_or(&self.name)).await?;
        }
        let spec = new_spec(&self.name, self.table.as_deref(), self.exception)?;
        let spec = self.settings.apply(with_traits!(spec, self.traits, app));
        let (admin, spec) = (app.aq.admin(), with_flags!(spec, { stopped: self.stopped }));
        Ok(if self.ensure {
            admin.ensure_queue(spec).await
        } else {
            admin.create_queue(spec).await
        }?)
    }
}

pub(super) fn new_spec(name: &str, table: Option<&str>, is_exception: bool) -> Outcome<QueueSpec> {
    aq_forms::incoming::queue(name, table, is_exception)
        .ok_or_else(|| Exit::failed("an exception queue needs a table"))
}

/// A spec that names no payload takes whatever its table has, so it cannot insist on any.
async fn check_takes_any_payload(app: &App, table: &str) -> Outcome {
    let mut tables = app.aq.admin().tables().await?.into_iter();
    match tables.find(|known| known.name.eq_ignore_ascii_case(table)).and_then(|t| t.payload) {
        Some(kind) => Err(Exit::failed(format!(
            "queue table {table:?} already exists and takes only {kind} bodies"
        ))),
        None => Ok(()),
    }
}
