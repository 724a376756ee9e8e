//! Claims and scans end at a number of bytes, whatever count was asked for.

use aq_core::Received;

use crate::support::*;

/// Three of these make a claim, and two a page.
const LARGE: usize = 3 << 20;

/// Two small messages, four large ones and a small one, with the correlations 0 to 6.
fn mixed() -> impl Iterator<Item = Message> {
    let sizes = [1, 1, LARGE, LARGE, LARGE, LARGE, 1].into_iter().enumerate();
    sizes.map(|(place, size)| Message::bytes(vec![7; size]).with_correlation(place.to_string()))
}

/// Their correlations, once each is seen to have its whole body.
fn places<'a>(messages: impl IntoIterator<Item = &'a Received>) -> String {
    let place = |message: &'a Received| {
        let place = message.correlation().unwrap();
        let size = if ("2".."6").contains(&place) { LARGE } else { 1 };
        assert_eq!(message.body().as_bytes().len(), size);
        place
    };
    messages.into_iter().map(place).collect()
}

pub(super) async fn a_batch_ends_with_the_message_that_fills_it(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(mixed()).await?;
    // At first they are fresh; then they have been handed back; then a condition chooses them.
    for dequeue in [jobs.dequeue(), jobs.dequeue(), jobs.dequeue().condition("priority = 0")] {
        let batch = dequeue.batch(100).await?;
        assert_eq!(places(batch.iter().map(|held| &**held)), "01234");
        assert_eq!(db.census("jobs").await?, "2 ready, 5 in flight");
        batch.release().await?;
    }
    let headers = jobs.dequeue().without_body().batch(100).await?;
    assert_eq!(headers.len(), 7);
    Ok(headers.ack().await?)
}

pub(super) async fn what_does_not_fit_in_a_transaction_s_batch_is_left_to_others(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(mixed()).await?;
    let mut tx = db.begin().await?;
    assert_eq!(places(&jobs.dequeue().in_tx(&mut tx).batch(100).await?), "01234");
    if !db.has_single_writer() {
        let rest = jobs.dequeue().batch(100).await?;
        assert_eq!(places(rest.iter().map(|held| &**held)), "56");
        rest.release().await?;
    }
    tx.rollback().await?;
    assert_eq!(jobs.browse().without_body().attempts().await?, [1, 1, 1, 1, 1, 0, 0]);
    Ok(())
}

pub(super) async fn a_page_ends_with_the_message_that_fills_it_and_the_scan_goes_on(
    db: &Db,
) -> Verdict {
    let jobs = db.jobs(jobs()).await?;
    jobs.enqueue_all(mixed()).await?;
    let states = [State::Ready, State::Waiting];
    assert_eq!(places(&jobs.browse().list().await?), "0123456");
    assert_eq!(places(&jobs.browse().states(states).list().await?), "0123456");

    // A browser that had read them all at once would go on showing them.
    let mut browser = jobs.browse();
    browser.try_next().await?;
    db.admin().purge("jobs").await?;
    assert_eq!(places(&browser.list().await?), "123");
    Ok(())
}

pub(super) async fn a_whole_group_is_not_cut(db: &Db) -> Verdict {
    let jobs = db.jobs(jobs().group_by_transaction()).await?;
    jobs.enqueue_all(mixed()).await?;
    let part = jobs.dequeue().batch(100).await?;
    assert_eq!(places(part.iter().map(|held| &**held)), "01234");
    part.release().await?;
    let group = jobs.dequeue().group().await?.unwrap();
    assert_eq!(places(group.iter().map(|held| &**held)), "0123456");
    Ok(group.ack().await?)
}
