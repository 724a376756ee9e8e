use std::time::{Duration, SystemTime};

use aq::{PropagationStatus, Schedule, ScheduleInfo, Scope};
use clap::{Args, Subcommand};

use super::{App, with_options};
use crate::exit::Outcome;
use crate::record::Record;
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

impl From<Covered> for Scope {
    fn from(covered: Covered) -> Self {
        match (covered.queue, covered.link) {
            (Some(queue), Some(link)) => Self::queue_over_link(queue, link),
            (Some(queue), None) => Self::queue(queue),
            (None, link) => Self::link(link.unwrap_or_default()),
        }
    }
}

impl Command {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        match self {
            Self::Status => {
                app.out.table(admin.propagations().await?.into_iter().map(status)).await?
            }
            Self::Schedule { scope, start, window, every, latency } => {
                let schedule = with_options!(Schedule::new(), { start: start, window: window, every: every, latency: latency });
                admin.schedule_propagation(scope.into(), schedule).await?;
            }
            Self::Schedules => {
                app.out.table(admin.schedules().await?.into_iter().map(schedule)).await?
            }
            Self::Unschedule(scope) => admin.unschedule_propagation(scope.into()).await?,
            Self::Disable(scope) => admin.disable_propagation(scope.into()).await?,
            Self::Enable(scope) => admin.enable_propagation(scope.into()).await?,
        }
        Ok(())
    }
}

fn status(status: PropagationStatus) -> Record {
    Record::default()
        .field("queue", status.queue)
        .field("subscriber", status.subscriber)
        .field("forward_to", status.forward_to.to_string())
        .field("state", status.state)
        .field("forwarded", status.forwarded)
        .field("pending", status.pending)
        .duration("lag", status.lag)
        .field("dead", status.dead)
        .field("looped", status.looped)
        .time("next_window", status.next_window)
        .time("last_success_at", status.last_success_at)
        .field("failures", status.failures)
        .time("last_error_at", status.last_error_at)
        .field("last_error", status.last_error)
}

fn schedule(schedule: ScheduleInfo) -> Record {
    Record::default()
        .field("queue", schedule.queue)
        .field("link", schedule.link)
        .field("enabled", schedule.enabled)
        .time("start", schedule.start)
        .duration("window", schedule.window)
        .duration("every", schedule.every)
        .duration("latency", schedule.latency)
}
