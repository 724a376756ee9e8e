//! What AQ's other crates need and applications do not. It may change in any release, and so may
//! every method that is hidden from the documentation. The facade does not re-export it.

#[cfg(feature = "users")]
pub use crate::admin::{Rights, Throttle, network_of};
pub use crate::api::{Detached, Prepared, Receipt, Verdict};
pub use crate::bridge::{Arrival, Connector, Inlet, Outlet, Remote, Subscription, is_route_key};
pub use crate::config::Defaults;
pub use crate::engine::{Holder, RequestKey};
pub use aq_store::{counted, host_name, one_url_per_host, roughly};

pub use aq_expr::ext::{FieldName, FieldPath, JsonEditor, PathStep};
pub use aq_model::ext::{
    amqp_sections, binary_correlation, correlation_bytes, declared_as_utf8, embedded_json, sent_as,
    with_amqp_sections, without_mark,
};
