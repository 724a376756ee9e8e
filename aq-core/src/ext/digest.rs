//! Digests that every process of a database computes alike, and that no client can make collide.

use sha2::{Digest, Sha256};

/// The first half of a SHA-256. Each part's length counts, so no two lists of parts read the same.
pub fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hasher.finalize().iter().take(16).fold(0, |number, byte| (number << 8) | u128::from(*byte))
}
