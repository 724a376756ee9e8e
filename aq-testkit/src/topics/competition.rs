//! Many producers and consumers at once: nothing is lost and nothing is doubled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aq_core::{Error, Received};
use futures::future::try_join_all;

use crate::support::*;

const MESSAGES: usize = 240;

async fn in_parallel<T: Send + 'static>(
    tasks: impl IntoIterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    try_join_all(tasks.into_iter().map(tokio::spawn)).await.unwrap().into_iter().collect()
}

async fn three_clients(db: &Db) -> Result<[Client; 3]> {
    Ok([db.client().await?, db.client().await?, db.client().await?])
}

/// Consumes until a call finds nothing. `way` chooses among the ways of taking.
async fn consume_all(client: Client, consumer: &str, way: usize) -> Result<Vec<String>> {
    let (news, mut consumed) = (client.queue("news"), Vec::new());
    loop {
        let dequeue = news.dequeue().consumer(consumer);
        let dequeue = if way == 0 { dequeue.condition("priority = 0") } else { dequeue };
        let taken = if way == 1 {
            let mut tx = client.begin().await?;
            let taken = dequeue.in_tx(&mut tx).batch(4).await?;
            tx.commit().await.map(|()| labels(&taken))?
        } else {
            let batch = dequeue.batch(way + 1).await?;
            let taken = labels(&batch);
            batch.ack().await.map(|()| taken)?
        };
        if taken.is_empty() {
            return Ok(consumed);
        }
        consumed.extend(taken);
    }
}

pub(super) async fn consumers_that_share_a_name_split_its_messages(db: &Db) -> Verdict {
    db.news(&["ann", "bob"]).await?.enqueue_all(numbered(MESSAGES)).await?;
    let clients = three_clients(db).await?;
    let consumers = ["ann", "bob"].into_iter().flat_map(|name| {
        clients.iter().enumerate().map(move |(way, client)| consume_all(client.clone(), name, way))
    });
    for shares in in_parallel(consumers).await?.chunks(3) {
        assert_eq!(sorted(shares.concat()), sorted(numbered(MESSAGES)));
    }
    assert_eq!(db.census("news").await?, "empty");
    Ok(())
}

pub(super) async fn as_many_calls_as_messages_each_get_one(db: &Db) -> Verdict {
    db.jobs(jobs()).await?.enqueue_all(numbered(60)).await?;
    let clients = three_clients(db).await?;
    let calls = clients.iter().cycle().take(60).map(|client| client.queue("jobs").dequeue());
    let taken = in_parallel(calls.map(IntoFuture::into_future)).await?;
    assert_eq!(sorted(labels(&Vec::from_iter(taken.into_iter().flatten()))), sorted(numbered(60)));
    Ok(())
}

pub(super) async fn concurrent_senders_each_keep_their_order(db: &Db) -> Verdict {
    let (jobs, clients) = (db.jobs(jobs()).await?, three_clients(db).await?);
    let senders = numbered(12);
    let sending = senders.iter().cloned().zip(clients.iter().cycle()).map(|(sender, client)| {
        let jobs = client.queue("jobs");
        async move {
            for label in numbered(20) {
                jobs.enqueue(Message::text(label).with_correlation(&sender)).await?;
            }
            Ok(())
        }
    });
    in_parallel(sending).await?;
    for sender in senders {
        assert_eq!(jobs.browse().correlation(sender).labels().await?, numbered(20));
    }
    Ok(())
}

pub(super) async fn work_committed_with_its_acknowledgement_happens_once(db: &Db) -> Verdict {
    let (jobs, done) = (db.jobs(jobs()).await?, db.plain("done").await?);
    let clients = three_clients(db).await?;
    let workers = in_parallel(clients.clone().map(|client| {
        let done = client.queue("done");
        client.queue("jobs").consumer(None).concurrency(2).process(
            async move |job: Received, tx| {
                done.enqueue(job.label()).in_tx(tx).await?;
                if job.attempts() == 0 && job.label().ends_with('7') {
                    return Err(Error::new(Busy, "a planned failure"));
                }
                Ok(())
            },
        )
    }));
    futures::try_join!(workers, async {
        for array in numbered(MESSAGES).chunks(10) {
            jobs.enqueue_all(array.to_vec()).await?;
        }
        db.until_census("jobs", "empty").await?;
        Ok(futures::future::join_all(clients.iter().map(|client| client.close())).await)
    })?;
    assert_eq!(sorted(done.browse().labels().await?), sorted(numbered(MESSAGES)));
    Ok(())
}

pub(super) async fn groups_keep_their_order_across_workers_and_retries(db: &Db) -> Verdict {
    let (jobs, keys) = (db.jobs(jobs()).await?, numbered(6));
    for label in numbered(20) {
        jobs.enqueue_all(keys.iter().map(|key| Message::text(&label).with_group_key(key))).await?;
    }
    let log = Arc::new(Mutex::new(HashMap::<String, Vec<String>>::new()));
    let workers = three_clients(db).await?.map(|client| {
        let log = log.clone();
        let worker = client.queue("jobs").consumer(None).stop_when_idle(2 * MOMENT).concurrency(3);
        worker.process_without_tx(move |job: Received| async move {
            if job.attempts() == 0 && job.label().ends_with('3') {
                return Err("a planned failure");
            }
            // A second holder of the group would get in between the two entries.
            for _ in 0..2 {
                let key = job.group_key().unwrap().to_owned();
                log.lock().unwrap().entry(key).or_default().push(job.label());
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Ok(())
        })
    });
    in_parallel(workers).await?;
    let expected =
        Vec::from_iter(numbered(20).into_iter().flat_map(|label| [label.clone(), label]));
    for key in keys {
        assert_eq!(log.lock().unwrap()[&key], expected, "group {key}");
    }
    Ok(())
}
