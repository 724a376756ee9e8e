//! Users of the network servers. They are not roles of the database: a server enforces their grants
//! itself, on every store.

pub(crate) mod accounts;
pub(crate) mod authenticator;
pub(crate) mod guesses;
pub(crate) mod passwords;
pub(crate) mod rights;
pub(crate) mod throttle;
pub(crate) mod token;

use aq_model::{Result, name};
use aq_store::{Grant, Unknown};

use crate::admin::{Admin, already_exists};
use crate::catalog::grants::catalog_keys;
use accounts::{Account, Granted};

/// A user as it is defined, without its password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    /// Its name.
    pub name: String,
    /// What it may do. An administrator has [`Manage`](crate::Privilege::Manage).
    pub grants: Vec<Grant>,
}

impl Admin {
    /// Adds a user with no grants, and fails if the name is taken. Only a hash of the password is kept.
    ///
    /// ```
    /// # use aq_core::*;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
    /// # let admin = Aq::new(MemoryStore::new()).await?.admin();
    /// # admin.create_queue("orders").await?;
    /// admin.add_user("shop", "correct horse").await?;
    /// admin.grant_user(Grant::on_queue(Privilege::Enqueue, "orders", "shop")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn add_user(&self, name: &str, password: &str) -> Result<()> {
        let (key, hash) = (name::key("user", name)?, passwords::hash(password).await?);
        self.edit_accounts(Vec::new(), |_, accounts| {
            let account = Account {
                name: name.into(),
                hash: hash.clone(),
                grants: Vec::new(),
                unknown: Unknown::default(),
            };
            let taken = || already_exists("user", name, None);
            accounts.by_key.insert(key.clone(), account).map_or(Ok(()), |_| Err(taken()))
        })
        .await
    }

    /// Replaces a user's password, which ends the logins that were made with the old one.
    pub async fn set_password(&self, name: &str, password: &str) -> Result<()> {
        let hash = passwords::hash(password).await?;
        self.edit_accounts(Vec::new(), |_, accounts| {
            accounts.named(name).map(|account| account.hash.clone_from(&hash))
        })
        .await
    }

    /// Removes a user with its grants, and ends its logins.
    pub async fn remove_user(&self, name: &str) -> Result<()> {
        self.edit_accounts(Vec::new(), |_, accounts| {
            accounts.named(name)?;
            accounts.by_key.remove(&name::fold(name));
            Ok(())
        })
        .await
    }

    /// Gives a privilege to the user that is the grantee. One on a queue, a subscriber or a
    /// transformation goes when that is dropped.
    pub async fn grant_user(&self, grant: Grant) -> Result<()> {
        self.change_user_grant(&grant, true).await
    }

    /// Takes back exactly this grant, if it was given.
    pub async fn revoke_user(&self, grant: Grant) -> Result<()> {
        self.change_user_grant(&grant, false).await
    }

    /// All users, by name.
    pub async fn users(&self) -> Result<Vec<UserInfo>> {
        let accounts = self.read_accounts().await?;
        Ok(accounts.by_key.values().map(Account::info).collect())
    }

    async fn change_user_grant(&self, grant: &Grant, is_given: bool) -> Result<()> {
        let keys = catalog_keys(grant)?;
        if let (true, Some(queue), Some(subscriber)) = (is_given, &grant.queue, &grant.subscriber) {
            self.identify_subscriber(queue, subscriber).await?;
        }
        self.edit_accounts(keys, |catalog, accounts| {
            let granted = Granted::new(grant, catalog)?;
            let grants = &mut accounts.named(&grant.grantee)?.grants;
            grants.retain(|known| *known != granted);
            grants.extend(is_given.then_some(granted));
            grants.sort();
            Ok(())
        })
        .await
    }
}
