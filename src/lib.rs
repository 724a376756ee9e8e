//! Oracle Advanced Queuing's model as an async Rust library, on SQLite and PostgreSQL.

pub use aq_core::*;
#[cfg(feature = "jms")]
pub use aq_jms as jms;
#[cfg(feature = "postgres")]
pub use aq_postgres::{self as postgres, PostgresStore};
#[cfg(feature = "sqlite")]
pub use aq_sqlite::SqliteStore;
#[cfg(feature = "transform")]
pub use aq_transform::Mapping;

/// Opens the database that `url` names, and installs AQ's schema there if need be.
///
/// The URL is `sqlite:FILE`, `postgres://…` or `memory:`. For other settings, use
/// [`Config::connect`]; to share the application's pool, use [`Aq::new`].
pub async fn connect(url: &str) -> Result<Aq> {
    Config::default().connect(url).await
}

inventory::submit!(aq_core::Defaults(with_enabled_features));

fn with_enabled_features(config: Config) -> Config {
    #[cfg(feature = "sqlite")]
    let config = config.scheme("sqlite", |url| async move { SqliteStore::connect(&url).await });
    #[cfg(feature = "postgres")]
    let config = ["postgres", "postgresql"].into_iter().fold(config, |config, scheme| {
        config.scheme(scheme, |url| async move { PostgresStore::from_url(&url) })
    });
    #[cfg(feature = "transform")]
    let config = aq_transform::kinds().into_iter().fold(config, Config::transform_kind);
    config
}
