//! The behaviour suite that every AQ [`Store`](aq_core::store::Store) passes. That for brokers is
//! in [`connectors`].
//!
//! Implement [`Fixture`] for the store, and name it to [`behaviour_suite!`] in a test file:
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use aq_core::MemoryStore;
//!
//! struct Memory(MemoryStore);
//!
//! impl aq_testkit::Fixture for Memory {
//!     type Store = MemoryStore;
//!
//!     async fn create() -> Self {
//!         Self(MemoryStore::new())
//!     }
//!
//!     async fn open(&self) -> MemoryStore {
//!         self.0.clone()
//!     }
//!
//!     async fn advance_clock(&self, by: Duration) {
//!         self.0.advance_clock(by);
//!     }
//! }
//!
//! aq_testkit::behaviour_suite!(Memory);
//! # fn main() {}
//! ```
//!
//! Each behaviour becomes a test named `topic::behaviour`, so `cargo test leases::` runs one topic.
//!
//! # The model-based test
//!
//! The topic `model` runs seeded random sequences of operations, and compares every result with a
//! plain model of a queue. A failure prints the seed and the steps.
//!
//! | Variable | Meaning | Default |
//! | --- | --- | --- |
//! | `AQ_MODEL_RUNS` | sequences for each kind of queue | 3 |
//! | `AQ_MODEL_SEED` | the seed of the first sequence; the others count up from it | 1; with `AQ_MODEL_RUNS` a fresh one, which is printed |

#![allow(clippy::unwrap_used, reason = "this is test code, in which a panic is the report")]

pub mod connectors;
mod fixture;
mod model;
mod runner;
mod support;
mod topics;

pub use fixture::Fixture;
#[doc(hidden)]
pub use runner::{check_single_writer, run};

/// Expands to one `#[test]` for each behaviour, in one module for each topic.
///
/// It takes the type that implements [`Fixture`]. With `ignore = "reason"` after it, the tests run
/// only under `cargo test -- --include-ignored`, as suits a store that needs a server. With
/// `single_writer`, for a store that states that capability, the behaviours that need two write
/// transactions at once are left out.
#[macro_export]
macro_rules! behaviour_suite {
    ($fixture:ty $(,)?) => {
        $crate::behaviour_tests!($fixture, true, test);
    };
    ($fixture:ty, single_writer $(,)?) => {
        $crate::behaviour_tests!($fixture, false, test);

        #[test]
        fn the_store_has_a_single_writer() {
            $crate::check_single_writer::<$fixture>();
        }
    };
    ($fixture:ty, ignore = $reason:literal $(,)?) => {
        $crate::behaviour_tests!($fixture, true, test, ignore = $reason);
    };
}

/// The tests of one topic.
#[doc(hidden)]
#[macro_export]
macro_rules! topic_tests {
    ($topic:ident [$($name:ident)*] $applies:tt [$($concurrent:ident)*] $attributes:tt) => {
        mod $topic {
            $($crate::topic_tests!(@test $topic $name $attributes);)*
            $(#[cfg($applies)] $crate::topic_tests!(@test $topic $concurrent $attributes);)*
        }
    };
    (@test $topic:ident $name:ident [$($attribute:meta),*]) => {
        $(#[$attribute])*
        fn $name() {
            $crate::run::<super::BehaviourFixture>(stringify!($topic), stringify!($name));
        }
    };
}
