//! A database that cannot be reached, and answers that get lost on the way back.

use crate::support::*;

pub(super) async fn a_call_during_an_outage_fails_retryably_and_changes_nothing(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    db.faults.cut_off();
    let Refusal(error) = fails(jobs.enqueue("b").await, Unavailable);
    assert!(error.is_retryable());
    fails(jobs.dequeue().await, Unavailable);
    fails(db.begin().await, Unavailable);
    db.faults.clear();
    assert_eq!(jobs.browse().attempts().await?, [0]);
    Ok(())
}

pub(super) async fn an_enqueue_whose_answer_is_lost_is_not_repeated(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    let keyed = Message::text("keyed").with_dedup_key("key");
    for message in [Message::text("plain"), keyed.clone()] {
        db.faults.fail_next(Call::Enqueue, Fault::AnswerLost);
        let Refusal(error) = fails(jobs.enqueue(message).await, OutcomeUnknown);
        assert!(!error.is_retryable());
    }
    assert!(jobs.enqueue(keyed).await?.is_duplicate());
    assert_eq!(jobs.drain().await?, ["plain", "keyed"]);
    Ok(())
}

pub(super) async fn a_claim_whose_answer_is_lost_goes_back_uncounted(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["held", "lost"]).await?;
    let held = jobs.take().await?;
    db.faults.fail_next(Call::Claim, Fault::AnswerLost);
    fails(jobs.dequeue().await, OutcomeUnknown);
    let again = jobs.dequeue().awaited().await?;
    assert_eq!((again.label(), again.attempts()), ("lost".to_owned(), 0));
    Ok(held.ack().await?)
}

pub(super) async fn an_acknowledgement_sits_out_a_passing_fault(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["arrived", "refused once"]).await?;
    db.faults.fail_next(Call::Settle, Fault::AnswerLost);
    fails(jobs.take().await?.ack().await, OutcomeUnknown);
    db.faults.fail_next(Call::Settle, Fault::Refused);
    jobs.take().await?.ack().await?;
    assert_eq!(db.admin().stats("jobs").await?.total.dequeued, 2);
    assert_eq!(jobs.browse().attempts().await?, [0; 0]);
    Ok(())
}

pub(super) async fn a_failed_commit_returns_the_messages_unless_it_arrived(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["leased", "removed"]).await?;
    for (fault, kind, left) in
        [(Fault::Refused, Unavailable, &[1, 1][..]), (Fault::AnswerLost, OutcomeUnknown, &[])]
    {
        let leased = jobs.take().await?;
        let mut tx = db.begin().await?;
        leased.ack().in_tx(&mut tx).await?;
        jobs.dequeue().in_tx(&mut tx).one().await?;
        db.faults.fail_next(Call::Commit, fault);
        fails(tx.commit().await, kind);
        assert_eq!(jobs.browse().attempts().await?, left);
    }
    Ok(())
}

pub(super) async fn a_stream_sits_out_an_outage(db: &Db) -> Verdict {
    let (jobs, reader) = (db.jobs(jobs()).await?, db.client().await?);
    let mut consumer = reader.queue("jobs").consumer(None);
    reader.faults.cut_off();
    let (taken, ()) = futures::try_join!(consumer.try_next(), async {
        jobs.enqueue("a").await?;
        until(true, async || Ok(reader.faults.struck() > 4)).await.map(|()| reader.faults.clear())
    })?;
    assert_eq!(taken.unwrap().attempts(), 0);
    Ok(())
}

pub(super) async fn a_stream_tries_ever_more_rarely_during_an_outage(db: &Db) -> Verdict {
    let mut consumer = db.jobs_holding(&["a"]).await?.consumer(None);
    db.faults.block(Call::Claim);
    let outage = async {
        db.faults.expect_pauses(&[20, 40, 80, 160, 320]).await.map(|()| db.faults.clear())
    };
    let (taken, ()) = futures::try_join!(consumer.try_next(), outage)?;
    Ok(taken.unwrap().ack().await?)
}

pub(super) async fn a_worker_does_each_job_once_through_faults_of_every_kind(db: &Db) -> Verdict {
    let (jobs, done) = (db.jobs(jobs().max_retries(100)).await?, db.plain("done").await?);
    let flaky = db.brisk_client().await?;
    let work_goes_to = flaky.queue("done");
    let worker = flaky.queue("jobs").consumer(None).concurrency(2);
    let worker = tokio::spawn(worker.process(async move |job: Message, tx| {
        work_goes_to.enqueue(job).in_tx(tx).await.map(drop)
    }));
    let mut sent = Vec::new();
    for call in [Call::Claim, Call::Begin, Call::Enqueue, Call::Settle, Call::Commit] {
        for fault in [Fault::Refused, Fault::AnswerLost] {
            flaky.faults.fail_next(call, fault);
            sent.push(format!("{call:?} {fault:?}"));
            jobs.enqueue(sent[sent.len() - 1].clone()).await?;
            db.until_census("jobs", "empty").await?;
        }
    }
    assert_eq!(flaky.faults.struck(), sent.len());
    flaky.close().await;
    worker.await.unwrap()?;
    assert_eq!(done.drain().await?, sent);
    Ok(())
}

pub(super) async fn a_worker_goes_on_after_an_unknown_failure_of_the_database(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    db.faults.fail_next(Call::Claim, Fault::Broken);
    db.faults.fail_next(Call::Begin, Fault::Broken);
    jobs.consumer(None).stop_after(1).process(async |_: String, _| Result::<()>::Ok(())).await?;
    assert_eq!((db.faults.struck(), db.census("jobs").await?), (2, "empty".to_owned()));
    Ok(())
}

pub(super) async fn an_outage_for_everyone_costs_nobody_a_lease(db: &Db) -> Verdict {
    let jobs = db.jobs_holding(&["a"]).await?;
    let lease_time = Duration::from_secs(3);
    let brisk = || db.client_with(config().lease_time(lease_time));
    let (holder, rival) = (brisk().await?, brisk().await?);
    jobs.enqueue("b").await?;
    let (held, own) = (holder.queue("jobs").take().await?, rival.queue("jobs").take().await?);
    db.close().await;
    holder.faults.cut_off();
    rival.faults.cut_off();
    tokio::time::sleep(lease_time).await;

    // The rival is back first, and a browse does the timed work.
    rival.faults.clear();
    assert_eq!(rival.queue("jobs").browse().attempts().await?, [0, 0]);
    holder.faults.clear();
    held.ack().await?;
    Ok(own.ack().await?)
}
