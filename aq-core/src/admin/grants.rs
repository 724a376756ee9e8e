use serde::{Deserialize, Serialize};

use super::Admin;
use crate::store::{Catalog, Change};
use crate::{Error, ErrorKind, Result, name};

/// The category and name of the definition that holds the users. PostgreSQL shows its text only to
/// administrators.
pub(super) const USERS: &str = "user accounts";

/// Something that a database role or a user may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

named_enum!(Privilege, "privilege", {
    Enqueue => "enqueue", Dequeue => "dequeue", Manage => "manage", Execute => "execute",
});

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

    /// Checks that the privilege suits what it is on, and gives the folded names to look that up by.
    pub(super) fn catalog_keys(&self) -> Result<Vec<String>> {
        use Privilege::{Dequeue, Execute, Manage};
        let fault = match (self.privilege, &self.queue, &self.subscriber, &self.transform) {
            (Execute, None, None, Some(transform)) => {
                return Ok(vec![name::key("transformation", transform)?]);
            }
            (Execute, ..) => "the privilege execute is for one transformation; name only that",
            (.., Some(_)) => "the only privilege on a transformation is execute",
            (Manage, Some(_), ..) => "the privilege manage is for all queues; name no queue",
            (_, None, Some(_), _) => "a privilege on a subscriber must name its queue",
            (Dequeue, queue, ..) | (_, queue, None, _) => {
                return queue.as_deref().map(name::queue_key).into_iter().collect();
            }
            _ => "the only privilege on a subscriber is dequeue",
        };
        Err(Error::invalid(fault))
    }
}

impl Catalog {
    /// Takes the users' grants on a transformation away, so that none passes to a later one of its
    /// name. It does not go by the accounts' type, which a build without users lacks.
    pub(super) fn revoking_on_transform(&self, name: &str) -> Result<Option<Change>> {
        let stored = self.find_definition(USERS, USERS).filter(|users| !users.source.is_empty());
        let Some(stored) = stored else { return Ok(None) };
        let (mut accounts, mut has_changed) = (stored.parse::<serde_json::Value>()?, false);
        let each = accounts.as_object_mut().into_iter().flat_map(|all| all.values_mut());
        for grants in each.filter_map(|account| account.get_mut("grants")?.as_array_mut()) {
            let count = grants.len();
            grants.retain(|it| {
                it["transform"].as_str().is_none_or(|t| !t.eq_ignore_ascii_case(name))
            });
            has_changed |= grants.len() < count;
        }
        if has_changed { self.defining(USERS, USERS, &accounts) } else { Ok(None) }
    }
}

impl Admin {
    /// Gives a privilege, which the database then enforces. Only PostgreSQL has roles to give it to.
    ///
    /// ```
    /// # use aq_core::*;
    /// # async fn example(admin: Admin) -> Result<()> {
    /// admin.grant(Grant::on_queue(Privilege::Enqueue, "orders", "shop")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn grant(&self, grant: Grant) -> Result<()> {
        self.change_grant(grant, |grant| Change::Grant { grant }).await
    }

    /// Takes back exactly this grant, if it was given.
    pub async fn revoke(&self, grant: Grant) -> Result<()> {
        self.change_grant(grant, |grant| Change::Revoke { grant }).await
    }

    /// The grants that the connected role may see, by grantee.
    pub async fn grants(&self) -> Result<Vec<Grant>> {
        let mut grants = self.read(None).await?.grants;
        grants.sort();
        Ok(grants)
    }

    async fn change_grant(&self, grant: Grant, change: fn(Grant) -> Change) -> Result<()> {
        name::check_text("role name", &grant.grantee)?;
        let names = grant.catalog_keys()?;
        if grant.transform.is_some() {
            let text = "a privilege on a transformation is for a user of the servers, not a database \
                        role, whose client runs transformations with that role's own rights";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        self.edit(Some(&names), |catalog| {
            grant.queue.as_deref().map(|queue| catalog.queue(queue)).transpose()?;
            Ok(vec![change(grant.clone())])
        })
        .await
    }
}
