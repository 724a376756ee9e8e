//! `report` and `snapshots`.

use std::time::{Duration, SystemTime};

use aq::Stats;
use aq::monitoring::{ReportLine, SnapshotSettings};
use aq_forms::queue::is_default_exception_queue;
use clap::Args;

use super::App;
use crate::exit::Outcome;
use crate::record::{self, Record};
use crate::{diagnostics, values};

#[derive(Args)]
pub(crate) struct Report {
    /// Only this queue [default: all that have ever had a message]
    queue: Option<String>,
    /// A time such as 2030-01-31T08:00:00Z, or an age such as 2h [default: the first snapshot]
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    from: Option<SystemTime>,
    /// A time or an age [default: now]
    #[arg(long, value_name = "TIME", value_parser = values::time_or_age)]
    to: Option<SystemTime>,
}

impl Report {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let mut report = app.aq.admin().report(self.queue.as_deref(), self.from, self.to).await?;
        report.unreachable.retain(|name| self.queue.is_some() || !is_default_exception_queue(name));
        if !report.unreachable.is_empty() {
            diagnostics::note(format_args!(
                "left out, because their node was down at the start or the end: {}",
                report.unreachable.join(", ")
            ));
        }
        let is_unused = |line: &ReportLine| [&line.start, &line.end] == [&Stats::default(); 2];
        report.lines.retain(|line| self.queue.is_some() || !is_unused(line));
        let describe = |line: &ReportLine| {
            Record::of(aq_forms::monitoring::ReportLine::of(&report, line))
                .showing("enqueue_rate", format!("{:.2}/s", line.rates.enqueued))
                .showing("dequeue_rate", format!("{:.2}/s", line.rates.dequeued))
        };
        let lines = report.lines.iter().map(describe);
        if app.out.is_json {
            return Ok(app.out.table(lines).await?);
        }
        let period = Record::default().time("from", report.from).time("to", report.to);
        let lines: Vec<Record> = lines.map(|line| line.without(&["from", "to"])).collect();
        Ok(app.out.write(period.to_list() + "\n" + &record::table(&lines)).await?)
    }
}

#[derive(Args)]
pub(crate) struct Snapshots {
    /// Have runners take one this often [at first: 1m]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    interval: Option<Duration>,
    /// Keep them for this long [at first: 7d]
    #[arg(long, value_name = "D", value_parser = values::duration)]
    retention: Option<Duration>,
    /// Take one now
    #[arg(long)]
    take: bool,
}

impl Snapshots {
    pub(super) async fn run(self, app: &App) -> Outcome {
        let admin = app.aq.admin();
        let old = admin.snapshot_settings().await?;
        let (interval, retention) =
            (self.interval.unwrap_or(old.interval()), self.retention.unwrap_or(old.retention()));
        let new = SnapshotSettings::new(interval, retention)?;
        if new != old {
            admin.set_snapshot_settings(new).await?;
        }
        if self.take {
            admin.take_snapshot().await?;
        }
        Ok(app
            .out
            .table([Record::default()
                .duration("interval", interval)
                .duration("retention", retention)])
            .await?)
    }
}
