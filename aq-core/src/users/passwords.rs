//! Argon2id, off the runtime's threads.

use aq_model::{Error, ErrorKind, Result, name};
use aq_store::closed;
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

pub(super) const LONGEST: usize = 1024;

/// Each hash takes 19 MiB, so a crowd of logins must queue.
static TURN: Semaphore = Semaphore::const_new(1);

pub(super) async fn hash(password: &str) -> Result<String> {
    // SASL could not carry a NUL.
    name::check_text("password", password)?;
    if !(1..=LONGEST).contains(&password.len()) {
        return Err(Error::invalid(format!("a password must have 1 to {LONGEST} bytes")));
    }
    let hashed = in_turn(password, |password| Argon2::default().hash_password(password)).await?;
    let failed = |error| Error::new(ErrorKind::Storage, format!("cannot hash a password: {error}"));
    hashed.map(|hash| hash.to_string()).map_err(failed)
}

/// With no hash it takes as long, so that the time does not tell which users exist.
pub(super) async fn matches(password: &str, hash: Option<&str>) -> Result<bool> {
    if password.len() > LONGEST {
        return Ok(false);
    }
    let hash = hash.and_then(|hash| PasswordHash::new(hash).ok());
    in_turn(password, move |password| match hash {
        Some(hash) => Argon2::default().verify_password(password, &hash).is_ok(),
        None => {
            std::hint::black_box(Argon2::default().hash_password(password)).ok();
            false
        }
    })
    .await
}

async fn in_turn<T: Send + 'static>(
    password: &str,
    work: impl FnOnce(&[u8]) -> T + Send + 'static,
) -> Result<T> {
    let (turn, password) = (TURN.acquire().await.map_err(|_| closed())?, password.to_owned());
    let working = move || {
        let _turn = turn;
        work(password.as_bytes())
    };
    tokio::task::spawn_blocking(working).await.map_err(|_| closed())
}
