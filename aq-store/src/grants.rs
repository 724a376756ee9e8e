//! Privileges, which the catalog holds.

use aq_model::named_enum;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// Something that a database role or a user may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Privilege {
    /// Send messages.
    Enqueue,
    /// Take, browse and listen for messages, dead letters included.
    Dequeue,
    /// Administer, which includes everything else. It is given only for all queues.
    Manage,
    /// Name one transformation in a send, a take or a browse, and so run the functions that it calls.
    Execute,
}

named_enum!(Privilege, "privilege");

/// A privilege that a database role, or a user of the network servers, has on all queues, on one
/// queue, on one subscriber or on one transformation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// The role, whose members have the privilege too, or `public` for everyone; or the user.
    pub grantee: String,
    /// The queue. With no transformation either, `None` is every queue, present and future.
    pub queue: Option<String>,
    /// What the grantee may do.
    pub privilege: Privilege,
    /// The one subscriber of the queue to which the privilege is limited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscriber: Option<String>,
    /// The transformation that the privilege is on, in place of any queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transform: Option<String>,
}

impl Grant {
    /// A privilege on one queue.
    pub fn on_queue(
        privilege: Privilege,
        queue: impl Into<String>,
        grantee: impl Into<String>,
    ) -> Self {
        Self { queue: Some(queue.into()), ..Self::on_any_queue(privilege, grantee) }
    }

    /// A privilege on every queue.
    pub fn on_any_queue(privilege: Privilege, grantee: impl Into<String>) -> Self {
        Self { grantee: grantee.into(), queue: None, privilege, subscriber: None, transform: None }
    }

    /// [`Dequeue`](Privilege::Dequeue) for one subscriber's copies, and only as its transformation
    /// leaves them.
    pub fn on_subscriber(
        privilege: Privilege,
        queue: impl Into<String>,
        subscriber: impl Into<String>,
        grantee: impl Into<String>,
    ) -> Self {
        Self { subscriber: Some(subscriber.into()), ..Self::on_queue(privilege, queue, grantee) }
    }

    /// [`Execute`](Privilege::Execute) for one transformation.
    pub fn on_transform(
        privilege: Privilege,
        transform: impl Into<String>,
        grantee: impl Into<String>,
    ) -> Self {
        Self { transform: Some(transform.into()), ..Self::on_any_queue(privilege, grantee) }
    }
}
