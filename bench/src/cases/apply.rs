//! `aqctl apply` on a file with many subscribers, each with a rule.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::drain::output_of;
use crate::Options;
use crate::database::{Database, QUEUE};
use crate::report::{Report, Target::AtLeast};
use crate::tasks::{interleave, rate};

async fn apply(aqctl: &Path, database: &Database, count: usize) -> Result<f64> {
    let subscriber = |n| format!("[queues.{QUEUE}.subscribers.s{n}]\nrule = 'priority = {n}'\n");
    let subscribers: String = (0..count).map(subscriber).collect();
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, format!("[queues.{QUEUE}]\nmulti_consumer = true\n{subscribers}"))?;
    let mut command = Command::new(aqctl);
    command.env("AQ_URL", &database.url).arg("apply").arg(file.path());
    let rate = rate(count, output_of(&mut command)).await?;
    let admin = database.aq.admin();
    ensure!(admin.queue(QUEUE).await?.subscribers.len() == count, "subscribers are missing");
    admin.force_drop_queue(QUEUE).await?;
    Ok(rate)
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let aqctl = options.aqctl.as_ref().context("aqctl is not built; run scripts/bench")?;
    let database = Database::create(&options.url).await?;
    let measure = async |&count: &usize| apply(aqctl, &database, options.messages(count)).await;
    let [many, few] = interleave(options, [2000, 200], measure).await?;
    let case = ("aqctl apply with 2,000 subscribers", "subscribers/s");
    report.compare(case, &many, ("with 200", &few), Some(AtLeast(0.8)));
    database.destroy().await
}
