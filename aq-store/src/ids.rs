//! The numbers that name things, each a type of its own so that none can pass for another.

use std::fmt;

use serde::{Deserialize, Serialize};

/// With the feature `sqlx`, a store can bind and read each as the `i64` inside it.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        #[cfg(feature = "sqlx")]
        const _: () = {
            use sqlx::{Database, Decode, Encode, Type, encode::IsNull, error::BoxDynError};

            impl<D: Database> Type<D> for $name where i64: Type<D> {
                fn type_info() -> D::TypeInfo {
                    i64::type_info()
                }
                fn compatible(column: &D::TypeInfo) -> bool {
                    i64::compatible(column)
                }
            }
            impl<'q, D: Database> Encode<'q, D> for $name where i64: Encode<'q, D> {
                fn encode_by_ref(&self, to: &mut D::ArgumentBuffer) -> Result<IsNull, BoxDynError> {
                    self.0.encode_by_ref(to)
                }
            }
            impl<'r, D: Database> Decode<'r, D> for $name where i64: Decode<'r, D> {
                fn decode(value: D::ValueRef<'r>) -> Result<Self, BoxDynError> {
                    i64::decode(value).map(Self)
                }
            }
            #[cfg(feature = "sqlx-postgres")]
            impl sqlx::postgres::PgHasArrayType for $name {
                fn array_type_info() -> sqlx::postgres::PgTypeInfo {
                    i64::array_type_info()
                }
            }
        };
    )*};
}

ids! {
    /// A queue's number, which is never used again after the queue is dropped.
    QueueId,
    /// Names a client, whose heartbeat keeps its leases.
    ClientId,
    /// The random number that proves a lease. All the copies of one claim have the same.
    Token,
}

impl ClientId {
    /// The ids below this are those of [lasting](Self::is_lasting) clients.
    pub const LASTING_BELOW: i64 = 65_536;

    /// Whether it never dies: it sends no heartbeat, and what it leases stays leased until it is
    /// settled. Propagation holds a batch this way while only the target knows its fate.
    pub fn is_lasting(self) -> bool {
        (0..Self::LASTING_BELOW).contains(&self.0)
    }
}

/// Random, so that no client, token or version ever comes twice; and never 0.
pub fn random_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low).cast_signed() | 1
}
