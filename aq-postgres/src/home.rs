//! Tells the original database from a copy. `sql/shared/home.sql` says how.

use aq_model::Result;
use aq_store::host_name;
use sqlx::postgres::PgConnectOptions;

use crate::addresses::server_socket;
use crate::calls::Function;
use crate::connections::Connections;
use crate::rows::{get, only};

pub(crate) async fn is_copy(connections: &Connections) -> Result<bool> {
    let call =
        Function::open("is_copy").arg("client_addresses", addresses(connections)).reading()?;
    get(only(&connections.run_as_service(call).await?)?, 0)
}

pub(crate) async fn adopt(connections: &Connections) -> Result<()> {
    let call =
        Function::guarded("adopt").arg("client_addresses", addresses(connections)).writing()?;
    connections.run(None, call).await.map(drop)
}

/// All the ways by which this client may reach the database.
pub(crate) fn addresses(connections: &Connections) -> Vec<String> {
    let of_pool = || addresses_of(&connections.pool.connect_options());
    connections.addresses.as_deref().map_or_else(of_pool, <[String]>::to_vec)
}

/// The database's name is part of an address, since a pooler can lead to another server by it.
pub(crate) fn addresses_of(options: &PgConnectOptions) -> Vec<String> {
    let host = options.get_host().trim_matches(['[', ']']);
    let is_local = server_socket(options).is_some()
        || host.starts_with('/')
        || matches!(host, "localhost" | "127.0.0.1" | "::1");
    let database = options.get_database().unwrap_or(options.get_username());
    let hosts = if is_local { vec![host_name(), "localhost"] } else { vec![host] };
    hosts.iter().map(|host| format!("{host}:{}/{database}", options.get_port())).collect()
}
