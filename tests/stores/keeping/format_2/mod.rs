//! The records that format 2 added. Their names start with `v2_`.

pub(super) mod checks;
pub(super) mod contents;
mod peers;
pub(super) mod uses;

use std::time::{Duration, SystemTime};

use aq_core::ext::RequestKey;

/// How many queues and messages they add to an export.
pub(super) const EXPORTED: (u64, u64) = (13, 19);

const DAY: Duration = Duration::from_secs(86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

const REQUEST: RequestKey = RequestKey { key: 7, fingerprint: 11 };

/// An AMQP value section that holds null.
const AMQP_SECTIONS: &[u8] = &[0x00, 0x53, 0x77, 0x40];

fn far_off() -> SystemTime {
    SystemTime::UNIX_EPOCH + super::AGES
}

/// For what lasts only a limited time, which an old sample has outlived.
fn is_within(span: Duration, since: SystemTime) -> bool {
    since.elapsed().is_ok_and(|age| age + Duration::from_secs(3600) < span)
}
