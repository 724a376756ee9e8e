use std::time::{Duration, SystemTime};

use aq::{Schedule, Scope};
use aq_forms::definitions::{self, Propagation};
use clap::{Args, Subcommand};

use super::{App, with_options};
use crate::exit::Outcome;
use crate::values;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show each remote subscriber's state, totals, lag and last error
    Status,
    /// Set when messages move; with no schedule they move at once
    Schedule {
        #[command(flatten)]
        scope: Covered,
        /// When the first window opens, such as 2030-01-31T22:00:00Z [default: now]
        #[arg(long, value_name = "TIME", value_parser = values::time)]
        start: Option<SystemTime>,
        /// How long a window stays open [default: for ever]
        #[arg(long, value_name = "D", value_parser = values::duration)]
        window: Option<Duration>,
        /// The time from one opening to the next [default: only one window]
        #[arg(long, value_name = "D", value_parser = values::duration, requires = "window")]
        every: Option<Duration>,
        /// How long the runner rests once it has moved everything [default: 0]
        #[arg(long, value_name = "D", value_parser = values::duration)]
        latency: Option<Duration>,
    },
    /// List schedules
    Schedules,
    /// Remove a schedule
    Unschedule(Covered),
    /// Make messages wait in the source
    Disable(Covered),
    /// Let them move again
    Enable(Covered),
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub(crate) struct Covered {
    /// For the remote subscribers of this queue
    #[arg(long)]
    queue: Option<String>,
    /// For those that forward over this link
    #[arg(long)]
    link: Option<String>,
}

impl Covered {
    fn into_scope(self) -> aq::Result<Scope> {
        aq_forms::incoming::scope(self.queue.as_deref(), self.link.as_deref())
    }
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Status => {
                app.out.forms(admin.propagations().await?.into_iter().map(Propagation::of)).await?
            }
            Self::Schedule { scope, start, window, every, latency } => {
                let schedule = with_options!(Schedule::new(), { start: start, window: window, every: every, latency: latency });
                admin.schedule_propagation(scope.into_scope()?, schedule).await?;
            }
            Self::Schedules => {
                app.out
                    .forms(admin.schedules().await?.into_iter().map(definitions::Schedule::of))
                    .await?
            }
            Self::Unschedule(scope) => admin.unschedule_propagation(scope.into_scope()?).await?,
            Self::Disable(scope) => admin.disable_propagation(scope.into_scope()?).await?,
            Self::Enable(scope) => admin.enable_propagation(scope.into_scope()?).await?,
        }
        Ok(())
    }
}
