//! Notifications: what to register for, where they go, and what they say.

mod endpoint;
mod notification;
mod registration;

pub(crate) use endpoint::FUNCTION;
pub use endpoint::{Endpoint, Notifier};
pub(crate) use notification::News;
pub use notification::{Event, Notification};
pub(crate) use registration::{REGISTRATIONS, Record, Terms};
pub use registration::{Registration, RegistrationInfo};

pub use crate::api::Callback;
