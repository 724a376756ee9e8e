//! Tells the original database from a copy. `sql/shared/home.sql` says how.

use aq_core::Result;
use aq_core::internal::host_name;

use crate::calls::Function;
use crate::connections::Connections;
use crate::rows::{get, only};

pub(crate) async fn is_copy(connections: &Connections) -> Result<bool> {
    let call = Function::open("is_copy").arg(address(connections)).reading()?;
    get(only(&connections.run_as_service(call).await?)?, 0)
}

pub(crate) async fn adopt(connections: &Connections) -> Result<()> {
    let call = Function::guarded("adopt").arg(address(connections)).writing()?;
    connections.run(None, call).await.map(drop)
}

/// How this client reaches the server. Every machine has a `localhost`, so that takes its name.
pub(crate) fn address(connections: &Connections) -> String {
    let options = connections.pools().main.connect_options();
    let host = options.get_host().trim_matches(['[', ']']);
    let is_local = options.get_socket().is_some()
        || host.starts_with('/')
        || matches!(host, "localhost" | "127.0.0.1" | "::1");
    format!("{}:{}", if is_local { host_name() } else { host }, options.get_port())
}
