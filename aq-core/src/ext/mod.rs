//! What AQ's own crates need of the core beyond its public API. It is outside semantic versioning,
//! and the facade does not export it.

mod detached;
#[cfg(feature = "digest")]
mod digest;
mod receiving;
mod sending;

pub use aq_expr::ext::{FieldPath, JsonEditor, PathStep, parse_for};
pub use aq_model::ext::{
    Backoff, amqp_sections, binary_correlation, correlation_bytes, declared_as_utf8, embedded_json,
    headers_mut, jms, message_mut, property_bytes, sent_as, wait_from_now, with_amqp_sections,
    without_mark,
};
pub use aq_model::{clone_fields, into_future, opaque_debug};
pub use aq_store::{counted, is_transient, one_url_per_host};

pub use self::detached::{Detached, detach, extend_receipts, settle_receipts};
#[cfg(feature = "digest")]
pub use self::digest::digest;
pub use self::receiving::{
    as_loss, block_group, hold_by, into_batch, pass_over, split_incoming, split_transformed,
    take_received, wait_out_limits,
};
pub use self::sending::{EnqueueExt, Prepared, enqueue_prepared, only_owned_by, prepare};
pub use crate::api::browser::with_stored;
pub use crate::catalog::info::default_queue;
pub use crate::config::{Defaults, checking_links, with_broker_scheme, without_judge};
pub use crate::connector::broker_url::BrokerUrl;
pub use crate::connector::outlet::is_route_key;
pub use crate::connector::registry::scheme_in;
pub use crate::engine::base::is_worth_retrying;
pub use crate::engine::holder::Holder;
pub use crate::engine::lease::detached::{Receipt, Verdict};
pub use crate::engine::send::request_keys::RequestKey;
pub use crate::engine::spans::{process_span, send_span, traced};
pub use crate::panic::panic_text;
pub use crate::transformation::only;
#[cfg(feature = "users")]
pub use crate::users::throttle::{Throttle, network_of};
pub use crate::wait::Deadline;
