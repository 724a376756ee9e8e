//! Argon2id, off the runtime's threads.

use aq_model::{Error, ErrorKind, Result, name};
use aq_store::closed;
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

pub(super) const LONGEST: usize = 1024;

/// Each hash takes 19 MiB, so a crowd of logins must queue.
static HASHING: Semaphore = Semaphore::const_new(1);

pub(super) async fn hash(password: &str) -> Result<String> {
    // SASL could not carry a NUL.
    name::check_text("password", password)?;
    if !(1..=LONGEST).contains(&password.len()) {
        return Err(Error::invalid(format!("a password must have 1 to {LONGEST} bytes")));
    }
    let hashed =
        one_at_a_time(password, |password| Argon2::default().hash_password(password)).await?;
    let failed = |error| Error::new(ErrorKind::Storage, format!("cannot hash a password: {error}"));
    hashed.map(|hash| hash.to_string()).map_err(failed)
}

/// With no hash it takes as long, so that the time does not tell which users exist.
pub(super) async fn matches(password: &str, hash: Option<&str>) -> Result<bool> {
    if password.len() > LONGEST {
        return Ok(false);
    }
    let hash = hash.and_then(|hash| PasswordHash::new(hash).ok());
    one_at_a_time(password, move |password| match hash {
        Some(hash) => Argon2::default().verify_password(password, &hash).is_ok(),
        None => {
            std::hint::black_box(Argon2::default().hash_password(password)).ok();
            false
        }
    })
    .await
}

async fn one_at_a_time<T: Send + 'static>(
    password: &str,
    work: impl FnOnce(&[u8]) -> T + Send + 'static,
) -> Result<T> {
    let (permit, password) = (HASHING.acquire().await.map_err(|_| closed())?, password.to_owned());
    let working = move || {
        let _permit = permit;
        work(password.as_bytes())
    };
    tokio::task::spawn_blocking(working).await.map_err(|_| closed())
}
