//! Who a server's peer is, and what it may do.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aq_model::{Error, ErrorKind, Result, name, opaque_debug};
use aq_store::{Grant, Privilege, closed};
use futures::future::{self, BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::guesses::{Guess, Guesses, PERIOD};
use super::passwords;
use super::rights::Rights;
use super::throttle::{Throttle, network_of};
use super::token::Token;
use crate::admin::Admin;

/// How long a server goes by the users as it last read them.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Lets the peers of a server in. Clones share the limit on wrong passwords, and what it has read,
/// which follows changes within a second.
///
/// It lets in the database's users or, until there is one, whoever has its [token](Self::token).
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
    token: Token,
    allows_anonymous: bool,
    failed_logins_per_minute: u32,
    peer: IpAddr,
}

struct Shared {
    admin: Admin,
    latest: Mutex<Option<Reading>>,
    /// Keyed digests of the logins that were found right, so that a repeat needs no slow hash.
    proven: Mutex<HashSet<u64>>,
    digests: RandomState,
    /// Ends the token for good, so that removing the last user revives no old password.
    has_seen_users: AtomicBool,
    guesses: Guesses,
    /// Keeps the refusals that cost a peer nothing from filling the log.
    warnings: Throttle,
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
    login: Login,
}

#[derive(Clone)]
enum Login {
    User(User),
    Token,
    Anonymous,
}

opaque_debug!(Authenticator);
opaque_debug!(Identity);

impl Authenticator {
    pub(crate) fn of(admin: Admin) -> Self {
        let (latest, proven, digests, has_seen_users, guesses) = Default::default();
        let warnings = Throttle::new(PERIOD);
        let shared = Shared { admin, latest, proven, digests, has_seen_users, guesses, warnings };
        Self {
            shared: Arc::new(shared),
            token: Token::random(),
            allows_anonymous: false,
            failed_logins_per_minute: 10,
            peer: Ipv4Addr::UNSPECIFIED.into(),
        }
    }

    /// The password that gives every right, under any user name, while the database has no users.
    /// It ends for good once this has seen a user.
    pub fn token(&self) -> &str {
        self.token.as_str()
    }

    /// Replaces the random [token](Self::token), so that several servers or restarts can share one.
    /// It must have 16 to 1,024 bytes.
    pub fn with_token(mut self, token: &str) -> Result<Self> {
        self.token = Token::given(token)?;
        Ok(self)
    }

    /// Lets anybody in from anywhere without a login, and with every right.
    #[must_use]
    pub fn allow_anonymous(mut self) -> Self {
        self.allows_anonymous = true;
        self
    }

    /// A clone that counts and logs wrong passwords as this address's. Without it, all peers share
    /// the limit of one address.
    #[must_use]
    pub fn for_peer(&self, peer: IpAddr) -> Self {
        Self { peer, ..self.clone() }
    }

    /// How many different wrong [logins](Self::log_in) a peer has in a minute for one name: 10 by
    /// default. It has ten times as many for all names.
    #[must_use]
    pub fn failed_logins_per_minute(mut self, count: u32) -> Self {
        self.failed_logins_per_minute = count;
        self
    }

    /// Fails with [`PermissionDenied`](ErrorKind::PermissionDenied), alike for a wrong name and a
    /// wrong password. A [peer](Self::for_peer) has 10 different wrong logins a minute for one
    /// name, and 100 for all. Past that even the right one fails, with
    /// [`FlowControl`](ErrorKind::FlowControl). Refusals are logged as warnings.
    pub async fn log_in(&self, name: &str, password: &str) -> Result<Identity> {
        let (guesses, key) = (&self.shared.guesses, name::fold(name));
        let guess = Guess { network: network_of(self.peer), name: &key, password };
        if !guesses.charge(&guess, self.failed_logins_per_minute) {
            let cause = "too many logins have failed; wait a minute";
            return Err(self.logged(self.peer, Error::new(ErrorKind::FlowControl, cause)));
        }
        let login = self.check(&guess).await;
        if !login.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            guesses.refund(&guess);
        }
        Ok(Identity { authenticator: self.clone(), login: login? })
    }

    /// Logs each kind of refusal once a minute for each network.
    fn logged(&self, peer: IpAddr, refusal: Error) -> Error {
        if self.shared.warnings.take((network_of(peer), refusal.text()), 1) {
            tracing::warn!(%peer, "refused a login: {refusal}");
        }
        refusal
    }

    async fn check(&self, guess: &Guess<'_>) -> Result<Login> {
        let (shared, key, password) = (&self.shared, guess.name, guess.password);
        let digest = |user: &User| shared.digests.hash_one((&user.hash, password));
        let is_proven = |user: &&User| shared.proven.lock().contains(&digest(user));
        if let Some(user) = self.users().await?.get(key).filter(is_proven) {
            return Ok(Login::User(user.clone()));
        } else if self.takes_token() && self.token.matches(password) {
            return Ok(Login::Token);
        }
        let users = self.current_users().await?;
        let user = users.get(key);
        let hash = user.map(|user| user.hash.as_str());
        let refusal = match users.is_empty() {
            // Many clients always send a login, and there is nothing to check it against.
            true if self.allows_anonymous => return Ok(Login::Anonymous),
            true => self.refusal_without_users("the password is wrong"),
            false => {
                let is_right = !shared.guesses.has_failed(guess, hash)
                    && passwords::matches(password, hash).await?;
                if let Some(user) = user.filter(|_| is_right) {
                    shared.proven.lock().insert(digest(user));
                    return Ok(Login::User(user.clone()));
                }
                denied("the user name or the password is wrong")
            }
        };
        if shared.guesses.note_failure(guess, hash) {
            // A name that is no user's may be a password in the wrong field.
            let user = user.map(|user| user.name.as_str());
            tracing::warn!(peer = %self.peer, user, "refused a login: {refusal}");
        }
        Err(refusal)
    }

    /// Lets in a peer that gives no login, with every right, but only if
    /// [that is allowed](Self::allow_anonymous). No address is trusted, not even this machine's.
    pub async fn anonymous(&self, peer: IpAddr) -> Result<Identity> {
        if self.allows_anonymous {
            return Ok(Identity { authenticator: self.clone(), login: Login::Anonymous });
        }
        let refusal = match self.has_users().await? {
            true => denied("a login is needed"),
            false => self.refusal_without_users("a login is needed"),
        };
        Err(self.logged(peer, refusal))
    }

    /// As of the latest read of the users.
    fn takes_token(&self) -> bool {
        !self.shared.has_seen_users.load(Ordering::Relaxed)
    }

    fn refusal_without_users(&self, fault: &str) -> Error {
        denied(match self.takes_token() {
            true => format!("{fault}; with no users, the password is the server's token"),
            false => format!("{fault}; the last user is gone, so add one or restart the server"),
        })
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
                let mut latest = self.shared.latest.lock();
                latest.take_if(|latest| latest.peek().is_some_and(|read| !will_do(read)));
                latest.get_or_insert_with(|| start_reading(&self.shared.admin)).clone()
            };
            let read = reading.await;
            if read.users.as_ref().is_ok_and(|users| !users.is_empty()) {
                self.shared.has_seen_users.store(true, Ordering::Relaxed);
            }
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
    /// The user's name, or `None` for a peer that came with the token or with no login.
    pub fn name(&self) -> Option<&str> {
        match &self.login {
            Login::User(user) => Some(&user.name),
            Login::Token | Login::Anonymous => None,
        }
    }

    /// Whether it was let in with no password checked.
    pub fn is_anonymous(&self) -> bool {
        matches!(self.login, Login::Anonymous)
    }

    /// What it may do now. Fails with [`PermissionDenied`](ErrorKind::PermissionDenied) once the
    /// login no longer holds.
    pub async fn rights(&self) -> Result<Rights> {
        let authenticator = &self.authenticator;
        let everything = || Rights([Grant::on_any_queue(Privilege::Manage, "")].into());
        let User { name, hash, .. } = match &self.login {
            Login::User(user) => user,
            Login::Anonymous => return Ok(everything()),
            Login::Token => {
                authenticator.users().await?;
                let ended = || denied("the token has ended, since a user was added");
                return authenticator.takes_token().then(everything).ok_or_else(ended);
            }
        };
        let users = authenticator.users().await?;
        let now = users.get(&name::fold(name)).filter(|now| now.hash == *hash);
        let ended = || denied(format!("user {name:?} was removed, or has a new password"));
        now.map(|user| user.rights.clone()).ok_or_else(ended)
    }

    /// Fails with [`PermissionDenied`](ErrorKind::PermissionDenied) unless it has the privilege
    /// on the whole queue.
    pub async fn require(&self, privilege: Privilege, queue: &str) -> Result<()> {
        if self.has(|rights| rights.allows(privilege, queue)).await? {
            return Ok(());
        }
        let rights = self.rights().await?;
        let granted = rights.subscribers(queue).next().filter(|_| privilege == Privilege::Dequeue);
        let hint = granted.map(|name| format!(" as a whole; it has that on subscriber {name:?}"));
        self.allowed(
            false,
            format_args!("{privilege} on queue {queue:?}{}", hint.unwrap_or_default()),
        )
    }

    /// As [`require`](Self::require), for taking and browsing one subscriber's copies. With no more
    /// than this, the peer must get them only through that subscriber's transformation, and must not
    /// choose among them by their content.
    pub async fn require_subscriber(&self, queue: &str, subscriber: &str) -> Result<()> {
        let is_allowed = self.has(|rights| rights.reads(queue, subscriber)).await?;
        self.allowed(
            is_allowed,
            format_args!("dequeue on queue {queue:?} or its subscriber {subscriber:?}"),
        )
    }

    /// As [`require_subscriber`](Self::require_subscriber), by the grants of this very moment. Call it
    /// after reading copies and before showing them: those of a subscriber that has just been removed
    /// are not transformed.
    pub async fn confirm_subscriber(&self, queue: &str, subscriber: &str) -> Result<()> {
        self.authenticator.current_users().await?;
        self.require_subscriber(queue, subscriber).await
    }

    /// As [`require`](Self::require), for naming a transformation in a call.
    pub async fn require_transform(&self, name: &str) -> Result<()> {
        let is_allowed = self.has(|rights| rights.executes(name)).await?;
        self.allowed(is_allowed, format_args!("{} on transformation {name:?}", Privilege::Execute))
    }

    /// As [`require`](Self::require), for the privilege to administer.
    pub async fn require_manage(&self) -> Result<()> {
        let is_allowed = self.has(Rights::manages).await?;
        self.allowed(is_allowed, format_args!("{}", Privilege::Manage))
    }

    /// Whether its rights pass a test. The users are read afresh before the answer is no, so that a
    /// new grant works at once.
    pub async fn has(&self, right: impl Fn(&Rights) -> bool) -> Result<bool> {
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

fn denied(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::PermissionDenied, why)
}
