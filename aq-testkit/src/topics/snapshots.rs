//! Snapshots, and the history, rates and reports that come from them.

use std::time::SystemTime;

use aq_core::monitoring::SnapshotSettings;

use crate::support::*;

/// Rates in messages an hour, to which the test's own time adds nothing that shows.
fn hourly(rates: aq_core::monitoring::Rates) -> (f64, f64) {
    ((rates.enqueued * 3600.0).round(), (rates.dequeued * 3600.0).round())
}

/// Three snapshots an hour apart: with nothing, after 4 in and 1 out, and after 2 more of each.
async fn three_hours(db: &Db) -> Result<Vec<SystemTime>> {
    let (news, admin) = (db.news(&["Ann", "bob"]).await?, db.admin());
    admin.set_snapshot_settings(SnapshotSettings::new(HOUR, 100 * HOUR)?).await?;
    admin.take_snapshot().await?;
    for (sent, taken) in [(4, 1), (2, 2)] {
        news.enqueue_all(numbered(sent)).await?;
        for _ in 0..taken {
            news.take_as("ann").await?.ack().await?;
        }
        db.advance_clock(HOUR).await;
        admin.take_snapshot().await?;
    }
    Ok(admin.history("news", 9 * HOUR, 9).await?.iter().map(|point| point.at).collect())
}

pub(super) async fn the_history_has_counts_and_rates(db: &Db) -> Verdict {
    three_hours(db).await?;
    let admin = db.admin();
    for queue in [Some("news"), None] {
        let points = admin.history(queue, 9 * HOUR, 100).await?;
        let seen = points.iter().map(|point| (point.stats.total.ready, point.rates.map(hourly)));
        assert_eq!(Vec::from_iter(seen), [(0, None), (4, Some((4.0, 1.0))), (6, Some((2.0, 2.0)))]);
    }
    let last = admin.history("news", HOUR / 2, 100).await?;
    assert_eq!((last.len(), last[0].stats.consumers["Ann"].ready), (1, 3));
    assert_eq!(hourly(last[0].consumer_rates["bob"]), (2.0, 0.0));
    for most in 0..=3 {
        assert_eq!(admin.history("news", Duration::MAX, most).await?.len(), most);
    }
    fails(admin.history("nothing", HOUR, 1).await, NotFound);
    Ok(())
}

pub(super) async fn dropping_a_queue_does_not_turn_the_sum_back(db: &Db) -> Verdict {
    three_hours(db).await?;
    db.admin().force_drop_queue("news").await?;
    db.jobs_holding(&["a"]).await?;
    db.advance_clock(HOUR).await;
    db.admin().take_snapshot().await?;
    let last = db.admin().history(None, HOUR / 2, 1).await?.remove(0);
    assert_eq!((last.stats.total.ready, last.stats.total.enqueued), (1, 7));
    assert_eq!(last.rates.map(hourly), Some((1.0, 0.0)));
    Ok(())
}

pub(super) async fn a_report_covers_the_times_asked_for(db: &Db) -> Verdict {
    let times = three_hours(db).await?;
    db.queue("news").enqueue("since the last snapshot").await?;
    let (admin, minute) = (db.admin(), HOUR / 60);
    let report = admin.report("news", times[1] + minute, times[2] - minute).await?;
    assert_eq!((report.from, report.to), (times[1], times[2]));
    let lines = report.lines.iter().map(|line| {
        (
            line.consumer.as_deref(),
            line.dequeued,
            hourly(line.rates),
            line.start.ready,
            line.end.ready,
        )
    });
    let expected = [
        (None, 2, (2.0, 2.0), 4, 6),
        (Some("Ann"), 2, (2.0, 2.0), 3, 3),
        (Some("bob"), 0, (2.0, 0.0), 4, 6),
    ];
    assert_eq!(Vec::from_iter(lines), expected);

    let whole = admin.report(None, None, None).await?;
    let lines = whole.lines.iter().map(|line| (line.queue.as_str(), line.enqueued));
    assert_eq!(Vec::from_iter(lines), [(DEAD_NEWS, 0), ("news", 7), ("news", 7), ("news", 7)]);
    fails(admin.report(None, times[1], times[0]).await, InvalidInput);
    fails(admin.report(None, None, times[0] - minute).await, NotFound).naming("no snapshot");
    Ok(())
}

pub(super) async fn the_overview_has_rates_while_a_snapshot_is_recent(db: &Db) -> Verdict {
    three_hours(db).await?;
    db.queue("news").enqueue_all(numbered(3)).await?;
    db.advance_clock(HOUR).await;
    let overview = db.admin().overview().await?;
    let basis = overview.at.duration_since(overview.rates_since.unwrap()).unwrap();
    assert!((HOUR..2 * HOUR).contains(&basis));
    assert_eq!(overview.queues[1].rates.map(hourly), Some((3.0, 0.0)));
    assert_eq!(hourly(overview.queues[1].consumer_rates["Ann"]), (3.0, 0.0));
    db.advance_clock(5 * HOUR).await;
    assert_eq!(db.admin().overview().await?.queues[1].rates, None);
    Ok(())
}

pub(super) async fn old_snapshots_are_deleted(db: &Db) -> Verdict {
    let times = three_hours(db).await?;
    let settings = SnapshotSettings::new(HOUR, HOUR * 3 / 2)?;
    db.admin().set_snapshot_settings(settings).await?;
    assert_eq!(db.client().await?.admin().snapshot_settings().await?, settings);
    let first = db.store.snapshot_times().await?[0];
    db.admin().take_snapshot().await?;
    let points = db.admin().history("news", 9 * HOUR, 9).await?;
    assert_eq!((points.len(), points[0].at), (3, times[1]));
    assert!(db.store.require_history()?.samples(&[first], None).await?.is_empty());
    fails(SnapshotSettings::new(HOUR, HOUR / 2), InvalidInput);
    fails(SnapshotSettings::new(Duration::ZERO, HOUR), InvalidInput);
    Ok(())
}

pub(super) async fn runners_together_take_one_snapshot_in_each_interval(db: &Db) -> Verdict {
    db.jobs_holding(&["a"]).await?;
    let interval = Duration::from_millis(100);
    db.admin().set_snapshot_settings(SnapshotSettings::new(interval, HOUR)?).await?;
    for _ in 0..3 {
        tokio::spawn(db.client().await?.runner().run());
    }
    let history = async || db.admin().history("jobs", HOUR, 1000).await;
    until(true, async || Ok(history().await?.len() >= 6)).await?;
    for pair in history().await?.windows(2) {
        assert!(pair[1].at.duration_since(pair[0].at).unwrap() >= interval);
        assert_eq!(pair[1].stats.total.ready, 1);
    }
    Ok(())
}
