//! Timed work, and the end of dead clients' leases.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aq_model::Result;
use aq_store::{ClientId, Maintain, Micros};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::calls::Function;
use crate::connections::{Call, Connections};
use crate::error::was_cancelled;
use crate::home;
use crate::rows::{get, only};

/// Clients that have sat out an outage try the database several times in this span.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct TimeManager {
    declares_dead_from: OnceLock<Instant>,
    /// The server's time in its last answer, and when that came.
    last_answer: Mutex<Option<(Micros, Instant)>>,
    has_seen_unchecked: AtomicBool,
}

impl TimeManager {
    /// For a client that starts while others are overdue. It cannot know whether they are dead or
    /// an outage has just ended, so it first lets them report that.
    pub(crate) fn await_reports(&self) {
        self.declares_dead_from.get_or_init(|| Instant::now() + TIME_TO_REPORT);
    }

    /// For one that takes the place of `first` on the same server.
    pub(crate) fn await_reports_with(&mut self, first: &Self) {
        self.declares_dead_from.clone_from(&first.declares_dead_from);
    }

    pub(crate) async fn dead_clients(
        &self,
        connections: &Connections,
        clients: &[ClientId],
    ) -> Result<Vec<ClientId>> {
        self.until_reports_are_in().await;
        let call = Function::guarded("dead_clients")
            .arg("clients", clients)
            .arg("as_of", self.server_time())
            .reading()?;
        get(only(&connections.run_as_service(call).await?)?, 0)
    }

    pub(crate) async fn maintain(
        &self,
        connections: &Connections,
        share: Maintain,
    ) -> Result<Option<Maintain>> {
        self.until_reports_are_in().await;
        match share {
            Maintain::From(place) => {
                Ok(self.step(connections, place, None).await?.map(Maintain::From))
            }
            Maintain::Table(table) => {
                let mut next = Some(0);
                while let Some(place) = next {
                    next = self.step(connections, place, Some(table)).await?;
                }
                Ok(None)
            }
        }
    }

    /// Whether the server's last answer was that some queue has unchecked copies.
    pub(crate) fn has_seen_unchecked(&self) -> bool {
        self.has_seen_unchecked.load(Ordering::Relaxed)
    }

    async fn until_reports_are_in(&self) {
        if let Some(time) = self.declares_dead_from.get().filter(|time| **time > Instant::now()) {
            sleep_until(*time).await;
        }
    }

    /// Never ahead of the server's clock, unless that has been set back.
    fn server_time(&self) -> Option<Micros> {
        let (at, answered) = (*self.last_answer.lock())?;
        at.checked_add(answered.elapsed().as_micros().try_into().ok()?)
    }

    async fn step(
        &self,
        connections: &Connections,
        place: i64,
        table: Option<i64>,
    ) -> Result<Option<i64>> {
        let function =
            Function::open("maintain_for_client").arg("place", place).arg("only_table", table);
        let call = function
            .arg("as_of", self.server_time())
            .arg("addresses", home::addresses(connections))
            .reading()?;
        let run = async |call: Call| match table {
            Some(_) => connections.run(None, call).await,
            None => connections.run_as_service(call).await,
        };
        let rows = match run(call.clone()).await {
            // A statement_timeout that is too short for one step would stop the work for good.
            Err(error) if was_cancelled(&error) => run(call.unhurried()).await?,
            rows => rows?,
        };
        let row = only(&rows)?;
        *self.last_answer.lock() = Some((get(row, "at")?, Instant::now()));
        self.has_seen_unchecked.store(get(row, "has_unchecked")?, Ordering::Relaxed);
        get(row, "next_place")
    }
}
