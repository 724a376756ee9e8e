use aq::{DeliveryModes, Forward, Removal, Subscriber};
use clap::{ArgGroup, Args, Subcommand};

use super::removal::remove_if_empty;
use super::{App, with_flags, with_options};
use crate::exit::Outcome;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Add a subscriber, which gets the messages enqueued from now on
    Add {
        queue: String,
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Only persistent messages, or only buffered ones; this cannot change later
        #[arg(long, value_name = "persistent|buffered")]
        delivery_mode: Option<DeliveryModes>,
        /// Have a runner move its messages to another queue, or to ADDRESS@LINK at a broker; this cannot change later
        #[arg(long, value_name = "QUEUE[:CONSUMER][@LINK]")]
        forward_to: Option<Forward>,
    },
    /// List subscribers
    List {
        /// The queue [default: all]
        queue: Option<String>,
    },
    /// Change a subscriber; what is not named stays
    #[command(group(ArgGroup::new("change").required(true).multiple(true)
        .args(["rule", "selector", "transform", "no_rule", "no_transform"])))]
    Alter {
        queue: String,
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Remove its rule or selector
        #[arg(long, conflicts_with_all = ["rule", "selector"])]
        no_rule: bool,
        /// Remove its transformation
        #[arg(long, conflicts_with = "transform")]
        no_transform: bool,
    },
    /// Remove a subscriber that has no pending messages
    Remove {
        queue: String,
        name: String,
        /// Delete its pending messages too
        #[arg(long, visible_alias = "force")]
        drop_messages: bool,
    },
}

#[derive(Args)]
pub(crate) struct Settings {
    /// Only messages for which this is true, such as "tab.user_data.region = 'EU'"
    #[arg(long, value_name = "EXPR")]
    rule: Option<String>,
    /// As --rule, in the language of JMS selectors
    #[arg(long, value_name = "EXPR", conflicts_with = "rule")]
    selector: Option<String>,
    /// Pass its messages through a stored transformation
    #[arg(long, value_name = "NAME")]
    transform: Option<String>,
}

impl Settings {
    fn apply(self, subscriber: Subscriber) -> Subscriber {
        with_options!(subscriber, { rule: self.rule, selector: self.selector, transform: self.transform })
    }
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Add { queue, name, settings, delivery_mode, forward_to } => {
                let subscriber = with_options!(Subscriber::new(name), { modes: delivery_mode, forward_to: forward_to });
                admin.add_subscriber(&queue, settings.apply(subscriber)).await?;
            }
            Self::List { queue } => {
                let queues = match queue {
                    Some(name) => vec![admin.queue(&name).await?],
                    None => admin.queues().await?,
                };
                app.out.forms(queues.iter().flat_map(aq_forms::queue::Subscriber::all_of)).await?;
            }
            Self::Alter { queue, name, settings, no_rule, no_transform } => {
                let subscriber = with_flags!(Subscriber::new(name), { without_rule: no_rule, without_transform: no_transform });
                admin.alter_subscriber(&queue, settings.apply(subscriber)).await?;
            }
            Self::Remove { queue, name, drop_messages: true } => {
                admin.remove_subscriber(&queue, &name).await?
            }
            Self::Remove { queue, name, drop_messages: false } => {
                remove_if_empty(app, Removal::Subscriber { queue: &queue, name: &name }).await?;
            }
        }
        Ok(())
    }
}
