use serde::{Deserialize, Serialize};

use super::Admin;
use crate::store::Change;
use crate::{Error, Result, name};

/// Something that a database role or a user may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Privilege {
    /// Send messages.
    Enqueue,
    /// Take, browse and listen for messages, dead letters included.
    Dequeue,
    /// Administer, which includes everything else. It is given only for all queues.
    Manage,
}

named_enum!(Privilege, "privilege", { Enqueue => "enqueue", Dequeue => "dequeue", Manage => "manage" });

/// A privilege that a database role, or a user of the network servers, has on one queue or on all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// The role, whose members have the privilege too, or `public` for everyone; or the user.
    pub grantee: String,
    /// The queue, or `None` for every queue, present and future.
    pub queue: Option<String>,
    /// What the grantee may do.
    pub privilege: Privilege,
}

impl Grant {
    /// A privilege on one queue.
    pub fn on_queue(
        privilege: Privilege,
        queue: impl Into<String>,
        grantee: impl Into<String>,
    ) -> Self {
        Self { grantee: grantee.into(), queue: Some(queue.into()), privilege }
    }

    /// A privilege on every queue.
    pub fn on_any_queue(privilege: Privilege, grantee: impl Into<String>) -> Self {
        Self { grantee: grantee.into(), queue: None, privilege }
    }

    /// Checks that the privilege suits the queue, and gives the queue's folded name.
    pub(super) fn queue_key(&self) -> Result<Option<String>> {
        if self.privilege == Privilege::Manage && self.queue.is_some() {
            return Err(Error::invalid("the privilege manage is for all queues; name no queue"));
        }
        self.queue.as_deref().map(name::queue_key).transpose()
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
        let names = Vec::from_iter(grant.queue_key()?);
        self.edit(Some(&names), |catalog| {
            grant.queue.as_deref().map(|queue| catalog.queue(queue)).transpose()?;
            Ok(vec![change(grant.clone())])
        })
        .await
    }
}
