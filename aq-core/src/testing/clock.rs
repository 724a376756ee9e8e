//! Moving the database's clock.

use std::time::{Duration, SystemTime};

use aq_model::time::{to_micros, to_system_time};
use aq_model::{Error, Result};
use aq_store::Micros;

use super::Harness;
use crate::recurring::ticker::Ticker;

/// Each takes a commit or two.
const MAX_TICKS: usize = 10_000;

/// The year 3000, far below what any store or calendar can hold.
const LATEST: Micros = 32_503_680_000_000_000;

impl Harness {
    /// The database's time. Between moves it runs at the usual pace.
    pub async fn now(&self) -> Result<SystemTime> {
        self.engine.store.now().await.map(to_system_time)
    }

    /// Lets this much time pass, for every client of the database.
    ///
    /// When it returns, delays and retries have ended, expired messages are dead, and each tick of a
    /// recurring message has been sent at its own time. Waiting consumers wake, and live clients keep
    /// their leases. Timers inside a process, such as a handler's timeout, do not move.
    ///
    /// On SQLite it waits for an open transaction, as any write does.
    pub async fn advance(&self, by: Duration) -> Result<()> {
        let mut ticker = self.ticker.lock().await;
        let (now, mut left) = self.check_move(by).await?;
        let mut next_tick = self.catch_up(&mut ticker).await?;
        if ticker.ticks_between(now, now + left, MAX_TICKS + 1) > MAX_TICKS {
            return Err(Error::invalid(format!(
                "recurring messages have more than {MAX_TICKS} ticks in {by:?}; advance by less, \
                 or pass over them with jump"
            )));
        }
        while left > 0 {
            let step = next_tick.map_or(Ok(left), |next| to_micros("step", next))?.min(left);
            self.engine.store.require_clock()?.advance(step).await?;
            left -= step;
            next_tick = self.catch_up(&mut ticker).await?;
        }
        self.finish_move().await
    }

    /// [Advances](Self::advance) to a time that is still to come.
    pub async fn advance_to(&self, time: SystemTime) -> Result<()> {
        let by = time.duration_since(self.now().await?).map_err(|past| {
            let ago = past.duration();
            Error::invalid(format!("that time was {ago:?} ago, and the clock only goes forward"))
        })?;
        self.advance(by).await
    }

    /// As [`advance`](Self::advance), but in one leap, like a downtime. Ticks that are then more than
    /// a minute old were missed, and [catch up](crate::CatchUp) as their definitions say.
    pub async fn jump(&self, by: Duration) -> Result<()> {
        let mut ticker = self.ticker.lock().await;
        let (_, by) = self.check_move(by).await?;
        self.catch_up(&mut ticker).await?;
        self.engine.store.require_clock()?.advance(by).await?;
        self.catch_up(&mut ticker).await?;
        self.finish_move().await
    }

    /// Gives the present time and the span.
    async fn check_move(&self, by: Duration) -> Result<(Micros, Micros)> {
        self.engine.check_can_write()?;
        let (now, by) = (self.engine.store.now().await?, to_micros("span", by)?);
        if now + by > LATEST {
            return Err(Error::invalid("the clock cannot be moved past the year 3000"));
        }
        Ok((now, by))
    }

    /// Sends the ticks that are due, and gives the time until the next.
    pub(super) async fn catch_up(&self, ticker: &mut Ticker) -> Result<Option<Duration>> {
        if self.engine.store.recurring().is_none() {
            return Ok(None);
        }
        loop {
            match ticker.round(&self.engine).await? {
                Some(Duration::ZERO) => {}
                next => return Ok(next),
            }
        }
    }

    async fn finish_move(&self) -> Result<()> {
        for table in self.aq.admin().read(None).await?.tables {
            self.engine.time_manager.tidy_table(table.id).await?;
        }
        self.engine.signals.wake_all();
        Ok(())
    }
}
