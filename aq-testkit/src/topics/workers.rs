//! The worker loop, with and without a transaction for each handler.

use std::sync::Arc;

use aq_core::{Error, Received, Worker};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

use crate::support::*;

/// Handlers that each wait for leave to finish.
struct Gated {
    started: Arc<Semaphore>,
    may_finish: Arc<Semaphore>,
    worker: JoinHandle<Result<()>>,
}

impl Gated {
    /// With `in_tx`, each handler also enqueues its message to the queue `done`.
    fn spawn(client: &Client, worker: Worker, in_tx: bool) -> Self {
        let (started, may_finish) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let (start, finish, done) = (started.clone(), may_finish.clone(), client.queue("done"));
        let wait = move || async move {
            start.add_permits(1);
            finish.acquire().await.unwrap().forget();
            Ok::<_, Error>(())
        };
        let worker = if in_tx {
            tokio::spawn(worker.process(async move |job: Message, tx| {
                done.enqueue(job).in_tx(tx).await?;
                wait().await
            }))
        } else {
            tokio::spawn(worker.process_without_tx(move |_: Body| wait()))
        };
        Self { started, may_finish, worker }
    }

    async fn until_started(&self, handlers: u32) {
        self.started.acquire_many(handlers).await.unwrap().forget();
    }

    async fn finish(self) -> Result<()> {
        self.may_finish.add_permits(1000);
        self.worker.await.unwrap()
    }
}

async fn jobs_and_done(db: &Db, labels: &[&str]) -> Result<(aq_core::Queue, aq_core::Queue)> {
    Ok((db.jobs_holding(labels).await?, db.plain("done").await?))
}

/// Fails `error` and `panic` always, and `flaky` once.
fn moody(job: &Received) -> Result<(), String> {
    match job.label().as_str() {
        "error" => Err("a planned error".to_owned()),
        "flaky" if job.attempts() == 0 => Err("not yet".to_owned()),
        "panic" => panic!("a planned panic"),
        _ => Ok(()),
    }
}

async fn moody_jobs(db: &Db) -> Result<Worker> {
    let jobs = db.jobs(jobs().max_retries(1)).await?;
    jobs.enqueue_all(["error", "panic", "flaky", "fine"]).await?;
    Ok(jobs.consumer(None).stop_after(7).concurrency(3))
}

async fn assert_moody_jobs_ended(db: &Db) -> Verdict {
    assert_eq!(db.census("jobs").await?, "2 dead");
    let dead = db.queue("jobs").browse().dead().list().await?;
    for (dead, reason) in dead.iter().zip(["a planned error", "a planned panic"]) {
        assert_eq!(dead.attempts(), 2);
        assert!(dead.last_error().unwrap().contains(reason), "{dead:?}");
    }
    Ok(())
}

pub(super) async fn only_a_handler_that_succeeds_has_its_work_committed(db: &Db) -> Verdict {
    let done = db.plain("done").await?;
    let work = moody_jobs(db).await?.process(async move |job: Received, tx| {
        done.enqueue(job.label()).in_tx(tx).await.unwrap();
        moody(&job)
    });
    work.await?;
    assert_eq!(sorted(db.queue("done").drain().await?), ["fine", "flaky"]);
    assert_moody_jobs_ended(db).await
}

pub(super) async fn without_a_transaction_a_failure_or_panic_fails_one_message(db: &Db) -> Verdict {
    moody_jobs(db).await?.process_without_tx(|job: Received| async move { moody(&job) }).await?;
    assert_moody_jobs_ended(db).await
}

pub(super) async fn as_many_handlers_run_as_asked_and_no_more(db: &Db) -> Verdict {
    let (jobs, _) = jobs_and_done(db, &[]).await?;
    for in_tx in [false, true] {
        jobs.enqueue_all(numbered(8)).await?;
        let gated = Gated::spawn(db, jobs.consumer(None).stop_after(8).concurrency(3), in_tx);
        let running = if in_tx && db.has_single_writer() { 1 } else { 3 };
        gated.until_started(running).await;
        tokio::time::sleep(MOMENT).await;
        assert_eq!(gated.started.available_permits(), 0);
        assert_eq!(db.census("jobs").await?, format!("{} ready, {running} in flight", 8 - running));
        gated.finish().await?;
        assert_eq!(db.census("jobs").await?, "empty");
    }
    Ok(())
}

pub(super) async fn a_handler_that_outlasts_the_lease_time_costs_nobody_a_lease(
    db: &Db,
) -> Verdict {
    let (_, done) = jobs_and_done(db, &["held elsewhere", "slow"]).await?;
    let (slow, other) = (db.brisk_client().await?, db.brisk_client().await?);
    let held = other.queue("jobs").take().await?;
    let gated =
        Gated::spawn(&slow, slow.queue("jobs").consumer(None).stop_after(1).concurrency(1), true);
    gated.until_started(1).await;
    let mut rival = other.queue("jobs").consumer(None);
    let outlast = async {
        tokio::time::sleep(2 * Db::BRISK_LEASE).await;
        gated.finish().await?;
        // Time managers that had to wait for the handler's transaction get their turn.
        tokio::time::sleep(3 * MOMENT).await;
        Ok::<_, Error>(())
    };
    tokio::select! {
        again = rival.next() => panic!("delivered twice: {again:?}"),
        outlasted = outlast => outlasted?,
    }
    held.ack().await?;
    assert_eq!(done.drain().await?, ["slow"]);
    assert_eq!(db.census("jobs").await?, "empty");
    Ok(())
}

pub(super) async fn a_shutdown_lets_running_handlers_finish_and_starts_no_more(db: &Db) -> Verdict {
    let (jobs, done) = jobs_and_done(db, &["running", "prefetched", "untouched"]).await?;
    let (signal, signalled) = oneshot::channel();
    let worker = jobs.consumer(None).prefetch(1).concurrency(1).shutdown_on(signalled);
    let gated = Gated::spawn(db, worker, true);
    gated.until_started(1).await;
    signal.send(()).unwrap();
    tokio::time::sleep(MOMENT).await;
    gated.finish().await?;

    assert_eq!(done.drain().await?, ["running"]);
    db.until_census("jobs", "2 ready").await?;
    assert_eq!(jobs.browse().attempts().await?, [0, 0]);
    Ok(())
}

pub(super) async fn a_handler_that_is_cancelled_leaves_no_work_and_counts_once(db: &Db) -> Verdict {
    let (jobs, done) = jobs_and_done(db, &["stuck"]).await?;
    for (attempts, drops_worker) in [(1, false), (2, true)] {
        let (signal, signalled) = oneshot::channel();
        let worker = jobs.consumer(None).concurrency(1).shutdown_on(signalled).grace(MOMENT);
        let gated = Gated::spawn(db, worker, true);
        gated.until_started(1).await;
        if drops_worker {
            gated.worker.abort();
        } else {
            signal.send(()).unwrap();
            gated.worker.await.unwrap()?;
        }
        db.until_census("jobs", "1 ready").await?;
        assert_eq!(jobs.browse().attempts().await?, [attempts]);
    }
    assert_eq!(done.drain().await?, NOTHING);
    Ok(())
}

pub(super) async fn closing_the_client_waits_for_running_handlers(db: &Db) -> Verdict {
    let (jobs, done) = jobs_and_done(db, &["running", "untouched"]).await?;
    let leaving = db.client().await?;
    let gated = Gated::spawn(&leaving, leaving.queue("jobs").consumer(None).concurrency(1), true);
    gated.until_started(1).await;
    let closing = tokio::spawn(async move { leaving.close().await });
    tokio::time::sleep(MOMENT).await;
    assert!(!closing.is_finished());
    gated.finish().await?;
    closing.await.unwrap();

    assert_eq!(done.drain().await?, ["running"]);
    assert_eq!(jobs.take().await?.attempts(), 0);
    Ok(())
}

pub(super) async fn a_write_beside_the_handlers_transaction_never_hangs(db: &Db) -> Verdict {
    let (jobs, done) = jobs_and_done(db, &["a"]).await?;
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let work = jobs.consumer(None).stop_after(1).process(async move |job: Message, _| {
        report.send(done.enqueue(job).await).map_err(|_| "nobody reads the report")
    });
    work.await?;
    let beside = reports.recv().await.unwrap();
    if db.has_single_writer() {
        fails(beside, WouldDeadlock).naming("in_tx");
    } else {
        assert_eq!(beside?.id(), db.queue("done").take().await?.id());
    }
    Ok(())
}

pub(super) async fn a_worker_that_cannot_start_says_why(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let handler = |_: Body| async { Ok::<_, Error>(()) };
    fails(jobs.consumer(None).concurrency(0).process_without_tx(handler).await, InvalidInput);
    fails(db.queue("nowhere").consumer(None).process_without_tx(handler).await, NotFound);
    Ok(())
}
