//! Who a server's peer is, and what it may do.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{self, BoxFuture, FutureExt};
use tokio::time::Instant;

use super::passwords;
use crate::api::opaque_debug;
use crate::engine::closed;
use crate::{Admin, Aq, Error, ErrorKind, Grant, Privilege, Result, lock, name};

/// How long a server goes by the users as it last read them.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Lets the peers of a server in. Clones share what it has read, which follows changes within a second.
///
/// ```
/// # use aq_core::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// # let aq = Aq::new(MemoryStore::new()).await?;
/// aq.admin().add_user("shop", "correct horse").await?;
/// aq.admin().grant_user(Grant::on_any_queue(Privilege::Enqueue, "shop")).await?;
///
/// let shop = Authenticator::new(&aq).log_in("shop", "correct horse").await?;
/// shop.require(Privilege::Enqueue, "orders").await?;
/// assert!(shop.require(Privilege::Dequeue, "orders").await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Authenticator {
    shared: Arc<Shared>,
    allows_anonymous: bool,
}

struct Shared {
    admin: Admin,
    latest: Mutex<Option<Reading>>,
    /// Keyed digests of the logins that were found right, so that a repeat needs no slow hash.
    proven: Mutex<HashSet<u64>>,
    digests: RandomState,
}

#[derive(Clone)]
struct Read {
    began: Instant,
    ended: Instant,
    users: Result<Arc<Users>>,
}

type Reading = future::Shared<BoxFuture<'static, Read>>;

/// By folded name.
type Users = HashMap<String, User>;

#[derive(Clone)]
struct User {
    name: String,
    hash: String,
    rights: Rights,
}

/// A peer that was let in. What it may do is looked up at each check.
#[derive(Clone)]
pub struct Identity {
    authenticator: Authenticator,
    user: Option<User>,
}

opaque_debug!(Authenticator);
opaque_debug!(Identity);

/// What an [`Identity`] might do at one moment.
#[derive(Clone, Debug)]
pub struct Rights(Arc<[Grant]>);

impl Authenticator {
    /// Goes by the users that are stored in this database.
    pub fn new<C: ?Sized>(aq: &Aq<C>) -> Self {
        let (latest, proven, digests) = Default::default();
        let shared = Arc::new(Shared { admin: aq.admin(), latest, proven, digests });
        Self { shared, allows_anonymous: false }
    }

    /// Lets anybody in from anywhere without a login, and with every right.
    #[must_use]
    pub fn allow_anonymous(mut self) -> Self {
        self.allows_anonymous = true;
        self
    }

    /// Fails with [`PermissionDenied`](ErrorKind::PermissionDenied), alike for a wrong name and a
    /// wrong password.
    pub async fn log_in(&self, name: &str, password: &str) -> Result<Identity> {
        let (shared, key) = (&self.shared, name::fold(name));
        let digest = |user: &User| shared.digests.hash_one((&user.hash, password));
        let is_proven = |user: &User| lock(&shared.proven).contains(&digest(user));
        let mut user = self.users().await?.get(&key).cloned().filter(is_proven);
        if user.is_none() {
            user = self.current_users().await?.get(&key).cloned();
            if !passwords::matches(password, user.as_ref().map(|user| user.hash.as_str())).await? {
                return Err(denied("the user name or the password is wrong"));
            }
            lock(&shared.proven).extend(user.as_ref().map(digest));
        }
        Ok(Identity { authenticator: self.clone(), user })
    }

    /// Lets in a peer that gives no login, with every right: only from this machine, and only for as
    /// long as no user is stored, unless [that is allowed](Self::allow_anonymous).
    pub async fn anonymous(&self, peer: IpAddr) -> Result<Identity> {
        if !self.allows_anonymous && !peer.to_canonical().is_loopback() {
            return Err(denied("a peer on another machine must log in"));
        }
        let identity = Identity { authenticator: self.clone(), user: None };
        identity.rights().await.map(|_| identity)
    }

    /// Whether any user is stored.
    pub async fn has_users(&self) -> Result<bool> {
        Ok(!self.users().await?.is_empty())
    }

    async fn users(&self) -> Result<Arc<Users>> {
        self.read_until(|read| read.ended.elapsed() < FRESH_FOR).await
    }

    /// Before a refusal, so that a new user or grant works at once.
    async fn current_users(&self) -> Result<Arc<Users>> {
        let asked = Instant::now();
        self.read_until(|read| read.began >= asked).await
    }

    /// However many ask at once, there is one read at a time.
    async fn read_until(&self, will_do: impl Fn(&Read) -> bool) -> Result<Arc<Users>> {
        loop {
            let reading = {
                let mut latest = lock(&self.shared.latest);
                latest.take_if(|latest| latest.peek().is_some_and(|read| !will_do(read)));
                latest.get_or_insert_with(|| start_reading(&self.shared.admin)).clone()
            };
            let read = reading.await;
            if will_do(&read) {
                return read.users;
            }
        }
    }
}

/// In a task, or a caller that is no longer polled would keep the heartbeat's connection.
fn start_reading(admin: &Admin) -> Reading {
    let (reader, began) = (admin.clone(), Instant::now());
    let ending = move |users| Read { began, ended: Instant::now(), users };
    let task = admin.engine.spawn_write(async move {
        ending(reader.read_accounts().await.map(|accounts| {
            Arc::new(Users::from_iter(accounts.by_key.into_iter().map(|(key, account)| {
                let rights = Rights(account.info().grants.into());
                (key, User { name: account.name, hash: account.hash, rights })
            })))
        }))
    });
    task.map(move |read| read.unwrap_or_else(|_| ending(Err(closed())))).boxed().shared()
}

impl Identity {
    /// The user's name, or `None` for an anonymous peer.
    pub fn name(&self) -> Option<&str> {
        self.user.as_ref().map(|user| user.name.as_str())
    }

    /// Fails with [`PermissionDenied`](ErrorKind::PermissionDenied) once the login no longer holds.
    #[doc(hidden)]
    pub async fn rights(&self) -> Result<Rights> {
        let authenticator = &self.authenticator;
        let Some(User { name, hash, .. }) = &self.user else {
            if !authenticator.allows_anonymous && authenticator.has_users().await? {
                return Err(denied("this database has users, so a login is needed"));
            }
            return Ok(Rights([Grant::on_any_queue(Privilege::Manage, "")].into()));
        };
        let users = authenticator.users().await?;
        let now = users.get(&name::fold(name)).filter(|now| now.hash == *hash);
        let ended = || denied(format!("user {name:?} was removed, or has a new password"));
        now.map(|user| user.rights.clone()).ok_or_else(ended)
    }

    /// Fails with [`PermissionDenied`](ErrorKind::PermissionDenied) unless it has the privilege.
    pub async fn require(&self, privilege: Privilege, queue: &str) -> Result<()> {
        let is_allowed = self.has(|rights| rights.allows(privilege, queue)).await?;
        self.allowed(is_allowed, format_args!("{privilege} on queue {queue:?}"))
    }

    /// As [`require`](Self::require), for the privilege to administer.
    pub async fn require_manage(&self) -> Result<()> {
        let is_allowed = self.has(Rights::manages).await?;
        self.allowed(is_allowed, format_args!("{}", Privilege::Manage))
    }

    async fn has(&self, right: impl Fn(&Rights) -> bool) -> Result<bool> {
        if right(&self.rights().await?) {
            return Ok(true);
        }
        self.authenticator.current_users().await?;
        Ok(right(&self.rights().await?))
    }

    fn allowed(&self, is_allowed: bool, what: std::fmt::Arguments<'_>) -> Result<()> {
        let name = self.name().unwrap_or_default();
        let lacking = || denied(format!("user {name:?} lacks the privilege {what}"));
        is_allowed.then_some(()).ok_or_else(lacking)
    }
}

impl Rights {
    /// Whether the privilege is held on the queue. An administrator holds all.
    pub fn allows(&self, privilege: Privilege, queue: &str) -> bool {
        self.manages() || self.on(queue).any(|held| held == privilege)
    }

    /// Whether any privilege is held on the queue, as is needed to see its definition and counts.
    pub fn sees(&self, queue: &str) -> bool {
        self.on(queue).next().is_some()
    }

    /// Whether these are an administrator's rights.
    pub fn manages(&self) -> bool {
        self.0.iter().any(|grant| grant.privilege == Privilege::Manage)
    }

    fn on(&self, queue: &str) -> impl Iterator<Item = Privilege> {
        let covers =
            |grant: &&Grant| grant.queue.as_ref().is_none_or(|q| q.eq_ignore_ascii_case(queue));
        self.0.iter().filter(covers).map(|grant| grant.privilege)
    }
}

fn denied(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::PermissionDenied, why)
}
