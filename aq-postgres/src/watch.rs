//! One listening connection for the whole process. `sql/shared/signals.sql` has the protocol.

use std::collections::HashMap;
use std::time::Duration;

use aq_model::Result;
use aq_store::{QueueId, Signals};
use sqlx::postgres::PgListener;
use sqlx::query_as;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::addresses::Addresses;
use crate::connections::TIME_LIMIT;
use crate::error::{failed, left_behind, silent};
use crate::failover::find_primary;
use crate::pools::Pools;

/// How often a queue is polled while a producer that will not notify is in a transaction.
const WHILE_UNSURE: Duration = Duration::from_millis(50);
/// How often queues that nobody awaits any more are let go, which also tests the connection.
const REVIEW: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) enum Wakeups {
    /// On a connection to these addresses, or else like the pool's.
    Listen(Option<Addresses>),
    Poll(Duration),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    /// The lock could not be had yet.
    Pending,
    Unsure,
    Sure,
}

/// `awaited_grew` ends when [`Signals::awaited_grew`] does, which only one task can await.
pub(crate) async fn watch<F: Future<Output = ()>>(
    pools: &Pools,
    wakeups: &Wakeups,
    signals: &Signals,
    awaited_grew: impl Fn() -> F,
) -> Result<()> {
    match wakeups {
        Wakeups::Listen(addresses) => {
            let listening = async {
                listen(connect(pools, addresses.as_ref()).await?, signals, awaited_grew).await
            };
            let ended = pools.left.run_until_cancelled(listening).await;
            ended.unwrap_or_else(|| Err(failed(left_behind())))
        }
        Wakeups::Poll(interval) => loop {
            signals.wake_all();
            sleep(*interval).await;
        },
    }
}

async fn connect(pools: &Pools, addresses: Option<&Addresses>) -> Result<PgListener> {
    let options = match addresses {
        Some(addresses) if addresses.wants_primary => find_primary(addresses, 0).await?.options,
        Some(addresses) => addresses.all[0].clone(),
        None => pools.main.connect_options().as_ref().clone(),
    };
    // The session's locks must end with it, and dropping its pool sees to that.
    let pool = pools.sized(1).acquire_timeout(TIME_LIMIT).connect_lazy_with(options);
    PgListener::connect_with(&pool).await.map_err(failed)
}

async fn listen<F: Future<Output = ()>>(
    mut listener: PgListener,
    signals: &Signals,
    awaited_grew: impl Fn() -> F,
) -> Result<()> {
    listener.eager_reconnect(false);
    timeout(TIME_LIMIT, listener.listen("aq")).await.map_err(|_| silent())?.map_err(failed)?;
    signals.wake_all();
    let mut watches = HashMap::new();
    let mut review_at = Instant::now();
    loop {
        tokio::select! {
            notification = listener.try_recv() => {
                let Some(notification) = notification.map_err(failed)? else { return Err(silent()) };
                notification.payload().parse().map(QueueId).into_iter().for_each(|queue| signals.wake(queue));
                continue;
            }
            () = awaited_grew() => {
                if signals.awaited().iter().all(|queue| watches.contains_key(queue)) {
                    continue;
                }
            }
            () = sleep_until(review_at) => {}
        }
        timeout(TIME_LIMIT, review(&mut listener, &mut watches, signals))
            .await
            .map_err(|_| silent())??;
        let is_sure = watches.values().all(|watch| *watch == Watch::Sure);
        review_at = Instant::now() + if is_sure { REVIEW } else { WHILE_UNSURE };
    }
}

async fn review(
    listener: &mut PgListener,
    watches: &mut HashMap<QueueId, Watch>,
    signals: &Signals,
) -> Result<()> {
    let mut before = std::mem::take(watches);
    for queue in signals.awaited() {
        watches.insert(queue, before.remove(&queue).unwrap_or(Watch::Pending));
    }
    let those = |watches: &HashMap<QueueId, Watch>, is_chosen: fn(Watch) -> bool| -> Vec<QueueId> {
        watches.iter().filter(|(_, watch)| is_chosen(**watch)).map(|(queue, _)| *queue).collect()
    };
    let answers =
        query_as::<_, (QueueId, bool, bool)>("SELECT * FROM aq._await_queues($1, $2, $3)")
            .bind(those(&before, |watch| watch != Watch::Pending))
            .bind(those(watches, |watch| watch == Watch::Pending))
            .bind(those(watches, |watch| watch == Watch::Unsure));
    for (queue, is_awaited, is_sure) in answers.fetch_all(listener).await.map_err(failed)? {
        let watch = if is_sure {
            Watch::Sure
        } else if is_awaited {
            Watch::Unsure
        } else {
            Watch::Pending
        };
        watches.insert(queue, watch);
        signals.wake(queue);
    }
    Ok(())
}
