//! The AMQP listener of `aqctl serve`.

use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::time::Duration;

use aq::amqp::Listener;
use clap::Args;

use super::serve_access::Access;
use super::{App, with_flags, with_options};
use crate::exit::{Exit, Outcome};
use crate::{diagnostics, values};

#[derive(Args)]
#[command(next_help_heading = "AMQP")]
pub(super) struct Amqp {
    /// Listen for AMQP 1.0 clients on HOST:PORT, or on a PORT of this machine alone
    #[arg(long, value_name = "ADDR", group = "servers")]
    amqp: Option<String>,
    /// Create a queue or topic when a client first uses it
    #[arg(long, requires = "amqp")]
    amqp_auto_create: bool,
    /// The number of open connections [default: 1000]
    #[arg(long, value_name = "N", requires = "amqp")]
    amqp_max_connections: Option<NonZeroUsize>,
    /// The size of a message [default: 68157440]
    #[arg(long, value_name = "BYTES", requires = "amqp")]
    amqp_max_message_bytes: Option<NonZeroUsize>,
    /// The size of one connection's open transactions [default: 268435456]
    #[arg(long, value_name = "BYTES", requires = "amqp")]
    amqp_max_transaction_bytes: Option<NonZeroUsize>,
    /// How long a client may be silent [default: 60s]
    #[arg(long, value_name = "D", value_parser = values::duration, requires = "amqp")]
    amqp_idle_timeout: Option<Duration>,
}

impl Amqp {
    /// Opens the socket, if one is asked for, and says where it is.
    pub(super) async fn bind(self, app: &App, access: &Access) -> Outcome<Option<Listener>> {
        let Some(address) = &self.amqp else { return Ok(None) };
        if self.amqp_idle_timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(Exit::failed("--amqp-idle-timeout must be more than 0"));
        }
        let listener = match address.parse::<u16>() {
            Ok(port) => Listener::bind(&app.aq, (Ipv4Addr::LOCALHOST, port)).await,
            Err(_) => Listener::bind(&app.aq, address).await,
        };
        let listener = listener.map_err(|error| Exit::from(error).context(address))?;
        let listener = listener.authenticator(access.authenticator.clone());
        let listener = with_flags!(listener, { auto_create: self.amqp_auto_create });
        let listener = with_options!(listener, {
            tls: access.tls.clone(),
            max_connections: self.amqp_max_connections.map(usize::from),
            max_message_bytes: self.amqp_max_message_bytes.map(usize::from),
            max_transaction_bytes: self.amqp_max_transaction_bytes.map(usize::from),
            idle_timeout: self.amqp_idle_timeout,
        });
        let bound = listener.local_addr();
        if access.tls.is_none() && !bound.ip().is_loopback() {
            diagnostics::note(
                "warning: without --tls-cert, AMQP passwords cross the network openly",
            );
        }
        app.out.write(format!("amqp listening on {bound}\n")).await?;
        Ok(Some(listener))
    }
}
