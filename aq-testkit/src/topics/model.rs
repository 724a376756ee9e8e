//! Random sequences of every operation, checked step by step against a model.

use crate::model::{Kind, check};
use crate::support::{Db, Verdict};

pub(super) async fn a_single_consumer_queue_follows_the_model(db: &Db) -> Verdict {
    check(db, Kind::SingleConsumer).await
}

pub(super) async fn a_multi_consumer_queue_follows_the_model(db: &Db) -> Verdict {
    check(db, Kind::MultiConsumer).await
}

pub(super) async fn a_queue_that_groups_by_transaction_follows_the_model(db: &Db) -> Verdict {
    check(db, Kind::GroupedByTransaction).await
}
