//! Notifications: what to register for, where they go, and what they say.

pub(crate) mod endpoint;
pub(crate) mod notification;
pub(crate) mod registration;

pub use endpoint::{Endpoint, Notifier};
pub use notification::{Event, Notification};
pub use registration::{Registration, RegistrationInfo};

pub use crate::api::Callback;
