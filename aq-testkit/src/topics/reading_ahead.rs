//! What a worker claims beyond the messages that its handlers have.

use std::sync::Arc;

use aq_core::{Consumer, Error, Queue, Received};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

use crate::support::*;

const BACKLOG: usize = 600;
const STALL_AT: usize = 200;

/// A worker with one handler at a time, which is as fast as can be until it stalls.
struct Stalled {
    handled: UnboundedReceiver<String>,
    resume: Arc<Semaphore>,
    stop: oneshot::Sender<()>,
    worker: JoinHandle<Result<()>>,
}

impl Stalled {
    async fn start(jobs: &Queue, consumer: Consumer) -> Result<Self> {
        jobs.enqueue_all(numbered(BACKLOG)).await?;
        let ((note, mut handled), (stop, stopped)) = (unbounded_channel(), oneshot::channel());
        let (resume, stall) = (Arc::new(Semaphore::new(0)), numbered(BACKLOG).remove(STALL_AT));
        let gate = resume.clone();
        let worker = tokio::spawn(consumer.shutdown_on(stopped).process_without_tx(
            async move |job: Received| {
                assert_eq!(job.attempts(), 0);
                note.send(job.label()).unwrap();
                if job.label() == stall {
                    gate.acquire().await.unwrap().forget();
                }
                Ok::<_, Error>(())
            },
        ));
        for expected in &numbered(BACKLOG)[..=STALL_AT] {
            assert_eq!(handled.recv().await.as_ref(), Some(expected));
        }
        Ok(Self { handled, resume, stop, worker })
    }
}

pub(super) async fn a_stalled_handler_keeps_no_other_message_and_order_holds(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut stalled = Stalled::start(&jobs, jobs.consumer(None)).await?;
    until(1, async || Ok(db.admin().stats("jobs").await?.total.in_flight)).await?;
    stalled.resume.add_permits(1);
    for expected in &numbered(BACKLOG)[STALL_AT + 1..] {
        assert_eq!(stalled.handled.recv().await.as_ref(), Some(expected));
    }
    drop(stalled.stop);
    Ok(stalled.worker.await.unwrap()?)
}

pub(super) async fn a_worker_that_has_stopped_has_handed_back_the_rest(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let mut stalled = Stalled::start(&jobs, jobs.consumer(None).prefetch(BACKLOG)).await?;
    drop(stalled.stop);
    until(1, async || Ok(db.admin().stats("jobs").await?.total.in_flight)).await?;
    stalled.resume.add_permits(1);
    stalled.worker.await.unwrap()?;
    assert_eq!(stalled.handled.recv().await, None);
    let left = jobs.browse().list().await?;
    assert_eq!(labels(&left), numbered(BACKLOG)[STALL_AT + 1..]);
    assert!(left.iter().all(|job| job.attempts() == 0));
    Ok(())
}

pub(super) async fn a_worker_claims_nothing_past_its_limit(db: &Db) -> Verdict {
    let (jobs, done) = (db.jobs(jobs()).await?, db.plain("done").await?);
    jobs.enqueue_all(numbered(200)).await?;
    let work = jobs
        .consumer(None)
        .stop_after(150)
        .process(async move |job: Message, tx| done.enqueue(job).in_tx(tx).await.map(drop));
    work.await?;
    assert_eq!(db.census("jobs").await?, "50 ready");
    assert_eq!(db.queue("done").browse().labels().await?, numbered(200)[..150]);
    Ok(())
}

pub(super) async fn a_fast_worker_keeps_the_order_of_a_transaction_group(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().group_by_transaction().retry_delay(HOUR)).await?;
    jobs.enqueue_all(numbered(150)).await?;
    let failing = numbered(150).remove(100);
    let handler =
        async move |job: Received| if job.label() == failing { Err("no") } else { Ok(()) };
    jobs.consumer(None).stop_when_idle(Duration::ZERO).process_without_tx(handler).await?;
    assert_eq!(db.admin().stats("jobs").await?.total.dequeued, 100);
    Ok(())
}

pub(super) async fn a_worker_that_follows_groups_stops_at_a_member_it_cannot_read(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs().group_by_transaction().retry_delay(HOUR)).await?;
    jobs.enqueue(Message::json(&0)?).await?;
    jobs.enqueue_all([Message::json(&"one")?, Message::json(&2)?]).await?;
    let (note, mut handled) = unbounded_channel();
    let worker = jobs.consumer(None).follow_groups().prefetch(10).stop_when_idle(Duration::ZERO);
    worker.process_without_tx(async move |number: u32| note.send(number)).await?;
    assert_eq!((handled.recv().await, handled.recv().await), (Some(0), None));
    Ok(())
}
