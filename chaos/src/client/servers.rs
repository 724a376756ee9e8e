//! AQ's own listener and runner, as `aqctl serve` runs them.

use std::net::SocketAddr;

use aq::Authenticator;
use aq::amqp::{BrokerConnector, Listener};

use super::Client;
use crate::Result;
use crate::workload::LEASE_TIME;

pub(super) async fn listen(client: &Client, address: SocketAddr) -> Result {
    let listener = Listener::bind(&client.aq, address).await?;
    let listener = listener.authenticator(Authenticator::new(&client.aq).allow_anonymous());
    // A peer that is frozen past the lease time is cut off, and so loses its messages too.
    listener.idle_timeout(LEASE_TIME).run_until(client.stopping()).await;
    Ok(())
}

pub(super) async fn run_routes(client: &Client) -> Result {
    Ok(client.aq.runner().connector(BrokerConnector::new()).run_until(client.stopping()).await?)
}
