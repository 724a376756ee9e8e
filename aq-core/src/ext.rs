//! What AQ's own crates need of the core beyond its public API. It is outside semantic versioning,
//! and the facade does not export it.

pub use aq_expr::ext::{FieldName, FieldPath, JsonEditor, PathStep};
pub use aq_model::ext::{
    amqp_sections, binary_correlation, correlation_bytes, declared_as_utf8, embedded_json, sent_as,
    with_amqp_sections, without_mark,
};
pub use aq_store::{counted, host_name, one_url_per_host, roughly};

pub use crate::api::detached::Detached;
pub use crate::api::prepared::Prepared;
pub use crate::bridge::{Arrival, Connector, Inlet, Outlet, Remote, Subscription, is_route_key};
pub use crate::catalog::info::default_queue;
pub use crate::config::Defaults;
pub use crate::engine::holder::Holder;
pub use crate::engine::lease::detached::{Receipt, Verdict};
pub use crate::engine::send::request_keys::RequestKey;
#[cfg(feature = "users")]
pub use crate::users::{rights::Rights, throttle::Throttle, throttle::network_of};
