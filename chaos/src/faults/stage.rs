//! Catches a process on one of the paths while it has messages in hand.
//!
//! These processes are idle for much of the time, and a kill or a freeze would then prove little.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::time::sleep;

use crate::client::Role;
use crate::database::Database;
use crate::fleet::Fleet;
use crate::topology::{BROKER, RELAY};
use crate::workload::Queue;
use crate::{Result, lock};

/// A lease that outlasts this much of a freeze is taken to be waiting for the frozen process.
const STUCK_AFTER: Duration = Duration::from_millis(100);
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

/// One process's part in a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Listener,
    AmqpConsumer,
    Propagation,
    BridgeOut,
    Broker,
    BridgeBack,
}

impl Stage {
    pub(super) const ALL: [Self; 6] = [
        Self::Listener,
        Self::AmqpConsumer,
        Self::Propagation,
        Self::BridgeOut,
        Self::Broker,
        Self::BridgeBack,
    ];

    /// Freezes a process for `time` while a lease waits for it, and gives its place in the fleet.
    pub(super) async fn catch(
        self,
        home: &Database,
        fleet: &Mutex<Fleet>,
        time: Duration,
        mut rng: Rng,
    ) -> Result<Option<usize>> {
        let (role, database, queue) = match self {
            Self::Listener => (Role::Listener, home, Queue::Jobs.name()),
            Self::AmqpConsumer => (Role::AmqpConsumer, home, Queue::Jobs.name()),
            Self::Propagation => (Role::Runner, home, Queue::Exports.name()),
            Self::BridgeOut => (Role::Runner, home, Queue::Outbox.name()),
            Self::Broker => (Role::Broker, home, Queue::Outbox.name()),
            Self::BridgeBack => (Role::Runner, &home.sibling(BROKER)?, RELAY),
        };
        // Earlier faults may still make the queries fail, which is a miss.
        let Ok(mut leases) = database.watch_leases(queue).await else { return Ok(None) };
        let give_up_at = Instant::now() + GIVE_UP_AFTER;
        while Instant::now() < give_up_at {
            let place = rng.choice(lock(fleet).places_of(role)).ok_or("nobody has that role")?;
            if lock(fleet).freeze(place, time) {
                if let Ok(first @ Some(_)) = leases.first().await {
                    sleep(STUCK_AFTER).await;
                    if leases.first().await.is_ok_and(|now| now == first)
                        && lock(fleet).is_frozen(place)
                    {
                        return Ok(Some(place));
                    }
                }
                lock(fleet).thaw(place);
            }
            sleep(Duration::from_millis(rng.u64(..40))).await;
        }
        Ok(None)
    }
}
