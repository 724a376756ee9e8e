//! What AQ's other crates need and applications do not. It may change in any release, and so may
//! every method that is hidden from the documentation. The facade does not re-export it.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::admin::monitoring::doctor::{counted, roughly};
#[cfg(feature = "users")]
pub use crate::admin::{Rights, Throttle, network_of};
pub use crate::api::{Detached, Prepared, Receipt, Verdict};
pub use crate::bridge::{Arrival, Connector, Inlet, Outlet, Remote, Subscription, is_route_key};
pub use crate::config::Defaults;
pub use crate::engine::{Holder, RequestKey, host_name};
pub use crate::expr::diagnosis::Diagnosis;
pub use crate::expr::editor::JsonEditor;
pub use crate::expr::path::{FieldName, FieldPath, PathStep};
pub use crate::message::content::{declared_as_utf8, starts_as_json, without_mark};
pub use crate::message::correlation::{binary_correlation, correlation_bytes};
pub use crate::message::original::{amqp_sections, sent_as_bytes, with_amqp_sections};

/// AQ holds no lock across a call that can panic, so poisoning carries no news.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
