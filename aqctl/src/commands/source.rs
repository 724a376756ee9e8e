use aq::{Error, Missing, Source, SourceStatus};
use aq_forms::definitions::{self, place_of};
use clap::{ArgGroup, Args, Subcommand};

use super::{App, with_flags, with_options};
use crate::exit::Outcome;
use crate::record::Record;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Have a runner move the messages of a broker's queue or topic into a queue
    Add {
        name: String,
        /// The queue or topic at the broker
        #[arg(long, value_name = "[topic://]ADDRESS@LINK")]
        from: String,
        /// The queue here
        #[arg(long, value_name = "QUEUE")]
        to: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a source; what is not named stays
    #[command(group(ArgGroup::new("change").required(true).multiple(true).args([
        "selector", "rule", "transform", "rejects", "no_selector", "no_rule", "no_transform"])))]
    Alter {
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Remove its selector
        #[arg(long, conflicts_with = "selector")]
        no_selector: bool,
        /// Remove its rule
        #[arg(long, conflicts_with = "rule")]
        no_rule: bool,
        /// Remove its transformation
        #[arg(long, conflicts_with = "transform")]
        no_transform: bool,
    },
    /// List sources
    List,
    /// Show each source's state, totals and last error
    Status,
    /// Remove a source; a subscription at the broker stays
    Remove { name: String },
}

#[derive(Args)]
pub(crate) struct Settings {
    /// A JMS selector, which the broker applies; other messages stay there
    #[arg(long, value_name = "EXPR")]
    selector: Option<String>,
    /// Only messages for which this is true; others from a queue go to the rejects
    #[arg(long, value_name = "EXPR")]
    rule: Option<String>,
    /// Pass its messages through a stored transformation
    #[arg(long, value_name = "NAME")]
    transform: Option<String>,
    /// The queue for messages that cannot come in [default: NAME.rejects]
    #[arg(long, value_name = "QUEUE")]
    rejects: Option<String>,
}

impl Settings {
    fn apply(self, source: Source) -> Source {
        with_options!(source, { selector: self.selector, rule: self.rule, transform: self.transform, rejects: self.rejects })
    }
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Add { name, from, to, settings } => {
                admin.add_source(settings.apply(Source::new(name, from, to))).await?;
            }
            Self::Alter { name, settings, no_selector, no_rule, no_transform } => {
                let mut all = admin.sources().await?.into_iter();
                let missing = || Error::from(Missing::Source(name.clone()));
                let old =
                    all.find(|old| old.name.eq_ignore_ascii_case(&name)).ok_or_else(missing)?;
                let source = with_flags!(Source::new(&old.name, place_of(&old), &old.queue), {
                    without_selector: no_selector,
                    without_rule: no_rule,
                    without_transform: no_transform,
                });
                admin.ensure_source(settings.apply(source)).await?;
            }
            Self::List => app.out.table(admin.sources().await?.into_iter().map(definition)).await?,
            Self::Status => app.out.table(admin.sources().await?.into_iter().map(status)).await?,
            Self::Remove { name } => admin.remove_source(&name).await?,
        }
        Ok(())
    }
}

fn definition(source: SourceStatus) -> Record {
    Record::of(definitions::Source::of(source))
}

fn status(source: SourceStatus) -> Record {
    Record::default().field("name", &source.name).and(definitions::SourceProgress::of(source))
}
