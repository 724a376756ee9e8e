//! Finds the primary among a URL's servers, and follows it.
//!
//! A lookout asks the current one every second whether it still takes writes. Only when it does
//! not say so, and a server that does has been found, are the connections to it given up.

use std::error::Error as _;
use std::sync::Once;
use std::time::Duration;

use aq_model::ext::Backoff;
use aq_model::{Error, ErrorKind, Result};
use futures::{StreamExt, stream};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Executor, PgConnection, Row};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::addresses::{Addresses, label};
use crate::connections::Connections;
use crate::error::{failed, is_unanswered, silent};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_AT_ONCE: usize = 8;

/// A simple query, which any pooler passes on.
const STANDING: &str = "SELECT current_setting('transaction_read_only') = 'off',
                               date_part('epoch', pg_postmaster_start_time())::text";

pub(crate) struct Failover {
    addresses: Addresses,
    lookout: Mutex<Option<AbortOnDropHandle<()>>>,
}

pub(crate) struct Primary {
    pub(crate) options: PgConnectOptions,
    index: usize,
    /// Tells apart the servers that one name leads to in turn.
    started_at: String,
    connection: PgConnection,
}

impl Failover {
    pub(crate) fn new(addresses: Addresses) -> Self {
        Self { addresses, lookout: Mutex::default() }
    }

    /// Returns once the connections lead to the primary, or fails if there is none.
    pub(crate) async fn start(&self, connections: &Connections) -> Result<()> {
        let mut lookout = self.lookout.lock().await;
        if lookout.is_none() {
            let primary = find_primary(&self.addresses, 0).await?;
            connections.move_to(primary.options.clone());
            let following = follow(primary, self.addresses.clone(), connections.clone());
            *lookout = Some(AbortOnDropHandle::new(tokio::spawn(following)));
        }
        Ok(())
    }

    pub(crate) async fn close(&self) {
        if let Some(lookout) = self.lookout.lock().await.take() {
            lookout.abort();
            lookout.await.ok();
        }
    }
}

async fn follow(mut primary: Primary, addresses: Addresses, connections: Connections) {
    loop {
        sleep(CHECK_EVERY).await;
        let asked = timeout(time_limit(&addresses), standing(&mut primary.connection)).await;
        if matches!(asked, Ok(Ok(started_at)) if started_at == primary.started_at) {
            continue;
        }
        let Primary { index, started_at, connection, .. } = primary;
        drop(connection);
        let (mut backoff, warning) = (Backoff::new(FIRST_PAUSE, CHECK_EVERY), Once::new());
        primary = loop {
            match find_primary(&addresses, index).await {
                Ok(found) => break found,
                Err(error) => warning.call_once(|| tracing::warn!(%error, "lost the primary")),
            }
            sleep(backoff.next_pause()).await;
        };
        if (primary.index, &primary.started_at) != (index, &started_at) {
            tracing::warn!("the primary is now {}", label(&primary.options));
            connections.move_to(primary.options.clone());
        }
    }
}

/// Of several that take writes, `preferred` wins, and then the first in the URL. They are asked
/// side by side, so that the silent ones cost one wait between them.
pub(crate) async fn find_primary(addresses: &Addresses, preferred: usize) -> Result<Primary> {
    let mut order: Vec<_> = addresses.all.iter().cloned().enumerate().collect();
    order.sort_by_key(|(index, _)| *index != preferred);
    let time_limit = time_limit(addresses);
    let asking = stream::iter(order).map(move |(index, options)| ask(index, options, time_limit));
    let (mut answers, mut refusals) = (asking.buffered(MAX_AT_ONCE), Vec::new());
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(primary) => return Ok(primary),
            Err(error) => refusals.push(error),
        }
    }
    let causes: Vec<_> = refusals.iter().map(Error::to_string).collect();
    let text = format!("found no server that takes writes: {}", causes.join("; "));
    // A wrong password or database tells the caller most, and a server that is down least.
    let rank = |error: &Error| (error.kind() == ErrorKind::Unavailable, is_unanswered(error));
    Err(match refusals.into_iter().min_by_key(rank) {
        Some(cause) if cause.source().is_some() => {
            Error::new(cause.kind(), text).with_source(cause)
        }
        _ => Error::new(ErrorKind::Unavailable, text),
    })
}

fn time_limit(addresses: &Addresses) -> Duration {
    addresses.connect_timeout.unwrap_or(CONNECT_TIMEOUT)
}

async fn ask(index: usize, options: PgConnectOptions, time_limit: Duration) -> Result<Primary> {
    let asking = async {
        let mut connection = options.connect().await.map_err(failed)?;
        Ok((standing(&mut connection).await?, connection))
    };
    match timeout(time_limit, asking).await.unwrap_or_else(|_| Err(silent())) {
        Ok((started_at, connection)) => Ok(Primary { options, index, started_at, connection }),
        Err(error) => Err(error.context(label(&options))),
    }
}

/// Gives the time when the server started, if it takes writes.
async fn standing(connection: &mut PgConnection) -> Result<String> {
    let row = connection.fetch_one(STANDING).await.map_err(failed)?;
    if !row.try_get::<bool, _>(0).map_err(failed)? {
        return Err(Error::new(ErrorKind::Unavailable, "it is a standby, or read-only"));
    }
    row.try_get(1).map_err(failed)
}
