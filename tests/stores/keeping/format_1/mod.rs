//! The records that format 1 stores. Every sample has them.

pub(super) mod checks;
pub(super) mod contents;
pub(super) mod uses;

/// How many queues and messages they add to an export.
pub(super) const EXPORTED: (u64, u64) = (12, 29);
