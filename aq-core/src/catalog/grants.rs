use aq_model::{Error, ErrorKind, Result, name};
use aq_store::{Catalog, Change, Grant, Privilege};
use serde_json::Value;

use crate::admin::Admin;

/// The category and name of the definition that holds the users. PostgreSQL shows its text only to
/// administrators.
pub(crate) const USERS: &str = "user accounts";

/// Checks that the privilege suits what it is on, and gives the folded names to look that up by.
pub(crate) fn catalog_keys(grant: &Grant) -> Result<Vec<String>> {
    use Privilege::{Dequeue, Execute, Manage};
    let fault = match (grant.privilege, &grant.queue, &grant.subscriber, &grant.transform) {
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

/// One field of each stored account. It does not go by their type, which a build without users lacks.
pub(crate) fn in_each_account<'a>(
    accounts: &'a mut Value,
    field: &'static str,
) -> impl Iterator<Item = &'a mut Value> {
    let each = accounts.as_object_mut().into_iter().flat_map(|all| all.values_mut());
    each.filter_map(move |account| account.get_mut(field))
}

/// Takes the users' grants on a transformation away, so that none passes to a later one of its
/// name.
pub(crate) fn revoking_on_transform(catalog: &Catalog, name: &str) -> Result<Option<Change>> {
    let stored = catalog.find_definition(USERS, USERS).filter(|users| !users.source.is_empty());
    let Some(stored) = stored else { return Ok(None) };
    let (mut accounts, mut has_changed) = (stored.parse::<Value>()?, false);
    for grants in in_each_account(&mut accounts, "grants").filter_map(Value::as_array_mut) {
        let count = grants.len();
        grants.retain(|it| it["transform"].as_str().is_none_or(|t| !t.eq_ignore_ascii_case(name)));
        has_changed |= grants.len() < count;
    }
    if has_changed { catalog.defining(USERS, USERS, &accounts) } else { Ok(None) }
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
        let names = catalog_keys(&grant)?;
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
