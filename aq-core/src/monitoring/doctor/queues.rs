//! Backlogs and dead letters.

use std::collections::HashSet;
use std::time::Duration;

use aq_model::time::{saturating_micros, to_duration};
use aq_model::{Result, name};
use aq_store::{
    Catalog, Finding, FindingKind, Micros, QueueRecord, Severity, Stats, counted, roughly,
};

use crate::admin::Admin;
use crate::monitoring::overview::{Sheet, has_counted, line};
use crate::monitoring::snapshots::SnapshotSettings;

const HOUR: Micros = 3_600_000_000;

/// A snapshot with its age.
type Earlier = Option<(Sheet, Duration)>;

struct Evidence {
    patience: Duration,
    /// The folded names of the queue and the consumer, for all that are live.
    live: HashSet<(String, String)>,
    /// From about `patience` ago.
    lately: Earlier,
    an_hour_ago: Earlier,
}

pub(super) async fn examine(
    admin: &Admin,
    catalog: &Catalog,
    patience: Duration,
) -> Result<Vec<Finding>> {
    let store = &admin.engine.store;
    let (times, now) = (store.snapshot_times().await?, store.now().await?);
    let interval = SnapshotSettings::stored(catalog)?.interval;
    // The one nearest to that age, unless it is so old that it says nothing about today.
    let earlier = async |age: Micros| -> Result<Earlier> {
        let usable = times.iter().filter(|at| now - **at <= age.max(interval).saturating_mul(3));
        let Some(&at) = usable.min_by_key(|at| (now - **at).abs_diff(age)) else { return Ok(None) };
        Ok(Some((admin.sheet_at(at, None).await?, to_duration(now - at))))
    };
    let entries = store.clients().live(None).await?.into_iter().flat_map(|c| c.roster.consumers);
    let evidence = Evidence {
        patience,
        live: entries.map(|entry| (entry.queue, entry.consumer)).collect(),
        lately: earlier(saturating_micros(patience)).await?,
        an_hour_ago: earlier(HOUR).await?,
    };

    let mut findings = Vec::new();
    for (queue, stats) in admin.count_with_retries(catalog.queues.clone()).await? {
        findings.extend(super::holds::examine(admin, &queue, &stats.total, patience).await?);
        if queue.settings.is_exception {
            continue;
        }
        findings.extend(evidence.dead_letters(&queue, &stats.total));
        findings.extend(super::retries::examine(admin, &queue, stats.retrying).await?);
        if !queue.settings.dequeue_enabled {
            findings.extend(stopped(&queue, &stats.total));
        } else if queue.table.settings.multi_consumer {
            let is_local = |name: &str| !queue.forwards().any(|(remote, _)| remote.name == name);
            let local = stats.consumers.iter().filter(|(name, _)| is_local(name));
            findings.extend(
                local.filter_map(|(name, stats)| evidence.backlog(&queue, Some(name), stats)),
            );
        } else {
            findings.extend(evidence.backlog(&queue, None, &stats.total));
        }
    }
    if !catalog.tables.is_empty() && times.last().is_none_or(|last| now - last > 3 * interval) {
        findings.push(Finding::new(
            FindingKind::NoSnapshots,
            Severity::Note,
            "No snapshot has been taken lately, so rates and growth are unknown.",
            "Keep a runner going, such as `aqctl serve`.",
        ));
    }
    Ok(findings)
}

/// The snapshot, unless the queue was out of reach then.
fn basis<'a>(earlier: &'a Earlier, queue: &QueueRecord) -> Option<&'a (Sheet, Duration)> {
    earlier.as_ref().filter(|(sheet, _)| has_counted(sheet, queue.id))
}

fn stopped(queue: &QueueRecord, stats: &Stats) -> Option<Finding> {
    let (name, backlog) = (&queue.name, stats.ready + stats.waiting);
    let (severity, and) = match queue.settings.enqueue_enabled {
        true => (Severity::Critical, ", and still takes more"),
        false => (Severity::Warning, ""),
    };
    let problem = format!("It is stopped for dequeue with {}{and}.", counted(backlog, "message"));
    let advice = format!("If that is not meant, start it: `aqctl queue start {}`.", quoted(name));
    let finding = Finding::new(FindingKind::StoppedQueue, severity, problem, advice);
    (backlog > 0).then(|| finding.at(name, None))
}

impl Evidence {
    fn backlog(
        &self,
        queue: &QueueRecord,
        consumer: Option<&str>,
        stats: &Stats,
    ) -> Option<Finding> {
        let age = stats.oldest_ready_age.filter(|age| *age >= self.patience)?;
        let key = name::fold(consumer.unwrap_or_default());
        let taken = basis(&self.lately, queue).map(|(sheet, span)| {
            (stats.dequeued.saturating_sub(line(sheet, queue.id, &key).dequeued), *span)
        });
        let is_live = stats.in_flight > 0 || self.live.contains(&(name::fold(&queue.name), key));
        let backlog = format!(
            "{} ready, the oldest due {} ago",
            counted(stats.ready, "message"),
            roughly(age)
        );
        let show = format!("`aqctl queue show {}` lists the live consumers", quoted(&queue.name));
        let slow = |severity, how: String, advice: &str| {
            let (problem, advice) = (format!("{backlog}{how}."), format!("{advice}; {show}."));
            Finding::new(FindingKind::SlowConsumer, severity, problem, advice)
        };
        let finding = match taken {
            // Consumers in SQL, and those that come and go, are known only by what they take.
            Some((taken @ 1.., span)) => slow(
                Severity::Warning,
                format!(", and {taken} consumed in the last {}", roughly(span)),
                "Add consumers or speed them up, and check that some consumer's condition or \
                 priority lets the oldest through",
            ),
            Some((0, span)) if is_live && span >= self.patience / 2 => slow(
                Severity::Critical,
                format!(", and its live consumers have finished none in {}", roughly(span)),
                "Look for a handler that hangs or keeps failing, or a condition that matches nothing",
            ),
            _ if is_live => slow(
                Severity::Warning,
                ", although it has a live consumer".to_owned(),
                "Check that the consumers keep up, and that their conditions match",
            ),
            _ => Finding::new(
                FindingKind::NoConsumer,
                Severity::Critical,
                format!("{backlog}, and no live consumer."),
                match consumer {
                    Some(_) => "Start its consumer, or remove the subscriber if it is disused.",
                    None => "Start a consumer, or purge the queue if it is disused.",
                },
            ),
        };
        Some(finding.at(&queue.name, consumer))
    }

    fn dead_letters(&self, queue: &QueueRecord, stats: &Stats) -> Option<Finding> {
        let growth = basis(&self.an_hour_ago, queue).map(|(sheet, span)| {
            (stats.dead.saturating_sub(line(sheet, queue.id, "").dead), *span)
        });
        let has = format!("It has {}", counted(stats.dead, "dead letter"));
        let (kind, severity, problem) = match growth {
            _ if stats.dead == 0 => return None,
            Some((more @ 1.., span)) => (
                FindingKind::DeadLettersGrowing,
                Severity::Warning,
                format!("{has}, {more} more than {} ago.", roughly(span)),
            ),
            _ => (FindingKind::DeadLetters, Severity::Note, format!("{has}.")),
        };
        let name = quoted(&queue.name);
        let advice = format!(
            "See why with `aqctl browse {name} --dead`, mend the cause, and `aqctl redrive {name}`."
        );
        Some(Finding::new(kind, severity, problem, advice).at(&queue.name, None))
    }
}

/// For a shell. Of the characters in a name, only `$` needs it.
pub(super) fn quoted(name: &str) -> String {
    if name.contains('$') { format!("'{name}'") } else { name.to_owned() }
}
