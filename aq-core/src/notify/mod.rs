//! Notifications: what to register for, where they go, and what they say.

pub(crate) mod admin;
pub(crate) mod callback;
pub(crate) mod endpoint;
pub(crate) mod failure;
pub(crate) mod jobs;
pub(crate) mod notification;
pub(crate) mod registration;

pub use endpoint::{Endpoint, Notifier};
pub use notification::{Event, Notification};
pub use registration::{Registration, RegistrationInfo};

pub use callback::Callback;
