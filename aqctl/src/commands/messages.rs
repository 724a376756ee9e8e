//! Purge, redrive and replay. Each prints how many messages it touched.

use std::time::SystemTime;

use clap::Args;

use super::filters::{Filters, filtered};
use super::{App, with_flags};
use crate::exit::Outcome;
use crate::{progress, values};

#[derive(Args)]
pub(crate) struct Purge {
    name: String,
    /// Delete dead letters instead
    #[arg(long)]
    dead: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Purge {
    pub(super) async fn run_on_queue(self, app: &App) -> Outcome {
        app.warn_of_a_stranger(&self.name, self.filters.consumer.as_deref()).await?;
        self.run(app, aq::Admin::purge).await
    }

    pub(super) async fn run(
        self,
        app: &App,
        of: fn(&aq::Admin, &str) -> aq::calls::Purge,
    ) -> Outcome {
        let purge = filtered!(of(&app.aq.admin(), &self.name), &self.filters);
        let purged = progress::during("purging", with_flags!(purge, { dead: self.dead })).await?;
        app.print_count("purged", purged).await
    }
}

#[derive(Args)]
pub(crate) struct Redrive {
    /// The queue that they came from, or the exception queue that they are in
    queue: String,
    #[command(flatten)]
    filters: Filters,
}

impl Redrive {
    pub(super) async fn run(self, app: &App) -> Outcome {
        app.warn_of_a_stranger(&self.queue, self.filters.consumer.as_deref()).await?;
        let redrive = filtered!(app.aq.admin().redrive(&self.queue), &self.filters);
        app.print_count("redriven", progress::during("redriving", redrive).await?).await
    }
}

#[derive(Args)]
pub(crate) struct Replay {
    queue: String,
    /// The subscriber to give them to, on a multi-consumer queue
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// From this time of enqueue, such as 2030-01-31T08:00:00Z, or this long ago, such as 2h
    #[arg(long, value_name = "TIME|AGE", value_parser = values::time_or_age)]
    since: SystemTime,
}

impl Replay {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        let replay = admin.replay(&self.queue, self.consumer.as_deref(), self.since);
        app.print_count("replayed", progress::during("replaying", replay).await?).await
    }
}
