//! Calls to the functions under `sql/`, whose arguments these follow one for one.

use std::fmt::Write;

use aq_core::store::{
    self, Claim, CopyKey, Hold, NewMessage, Outcome, Proof, QueueRecord, Scan, Settle, Take, View,
};
use aq_core::{DeliveryModes, Result};
use sqlx::postgres::PgArguments;
use sqlx::{Arguments, Encode, Postgres, Type};
use uuid::Uuid;

use crate::connections::Call;
use crate::error::{Stakes, failed};

/// Builds `SELECT * FROM aq.function(…)`.
pub(crate) struct Function {
    sql: String,
    arguments: Result<PgArguments>,
}

impl Function {
    /// A function that anyone may call.
    pub(crate) fn open(name: &str) -> Self {
        Self { sql: format!("SELECT * FROM aq.{name}("), arguments: Ok(PgArguments::default()) }
    }

    /// A function whose first argument says who calls it.
    pub(crate) fn guarded(name: &str) -> Self {
        Self::open(name).literal("current_user")
    }

    /// A function of the queue's table, which takes the caller and the queue first.
    pub(crate) fn of(queue: &QueueRecord, name: &str) -> Self {
        Self::guarded(&format!("t{}_{name}", queue.table.id)).arg(queue.id)
    }

    pub(crate) fn arg<'q>(mut self, value: impl Encode<'q, Postgres> + Type<Postgres>) -> Self {
        let mut number = 0;
        self.arguments = self.arguments.and_then(|mut arguments| {
            arguments.add(value).map_err(|error| failed(sqlx::Error::Encode(error)))?;
            number = arguments.len();
            Ok(arguments)
        });
        self.literal(format_args!("${number}"))
    }

    fn literal(mut self, text: impl std::fmt::Display) -> Self {
        let comma = if self.sql.ends_with('(') { "" } else { ", " };
        write!(self.sql, "{comma}{text}").ok();
        self
    }

    fn keys<'a>(self, keys: impl Iterator<Item = &'a CopyKey> + Clone) -> Self {
        self.arg(keys.clone().map(|key| key.queue).collect::<Vec<_>>())
            .arg(keys.clone().map(|key| key.seq).collect::<Vec<_>>())
            .arg(keys.map(|key| key.consumer.as_str()).collect::<Vec<_>>())
    }

    pub(crate) fn reading(self) -> Result<Call> {
        self.finish(Stakes::NothingCommitted)
    }

    pub(crate) fn writing(self) -> Result<Call> {
        self.finish(Stakes::MayHaveCommitted)
    }

    fn finish(self, stakes: Stakes) -> Result<Call> {
        Ok(Call { sql: self.sql + ")", arguments: self.arguments?, stakes, may_wait: false })
    }
}

pub(crate) fn enqueue(queue: &QueueRecord, messages: &[NewMessage]) -> Result<Call> {
    fn each<'m, T>(messages: &'m [NewMessage], field: impl Fn(&'m NewMessage) -> T) -> Vec<T> {
        messages.iter().map(field).collect()
    }
    fn any<'m, T>(
        messages: &'m [NewMessage],
        field: impl Fn(&'m NewMessage) -> Option<T>,
    ) -> Option<Vec<Option<T>>> {
        messages.iter().any(|new| field(new).is_some()).then(|| each(messages, field))
    }
    let mut copy_starts = vec![1_i32];
    let mut consumers = Vec::new();
    for new in messages {
        consumers.extend(new.consumers.iter().map(String::as_str));
        copy_starts.push((consumers.len() + 1).try_into().unwrap_or(i32::MAX));
    }
    Function::of(queue, "enqueue")
        .arg(queue.version)
        .arg(each(messages, |new| Uuid::from_bytes(*new.message.id.as_bytes())))
        .arg(each(messages, |new| new.message.kind.as_str()))
        .arg(each(messages, |new| &new.message.body[..]))
        .arg(each(messages, |new| new.message.priority))
        .arg(each(messages, |new| new.rank))
        .arg(each(messages, |new| new.message.delay))
        .arg(any(messages, |new| new.message.expiration))
        .arg(any(messages, |new| new.message.correlation.as_deref()))
        .arg(any(messages, |new| new.message.group_key.as_deref()))
        .arg(any(messages, |new| new.message.sender.as_deref()))
        .arg(any(messages, |new| new.message.exception_queue.as_deref()))
        .arg(any(messages, |new| new.message.attributes.as_deref()))
        .arg(any(messages, |new| new.message.buffered.then_some(true)))
        .arg(any(messages, |new| new.dedup_key.as_deref()))
        .arg(copy_starts)
        .arg(consumers)
        .literal("NULL")
        .arg(queue.table.settings.group_by_transaction)
        .writing()
}

pub(crate) fn claim(queue: &QueueRecord, claim: &Claim, repair: bool) -> Result<Call> {
    let (hold, lease) = match claim.hold {
        Hold::Lease { client, token } => ("lease", Some((client, token))),
        Hold::Remove => ("remove", None),
        Hold::Lock => ("lock", None),
        other => return Err(store::unsupported(&other)),
    };
    let (take, keys, early, out_of_turn) = match &claim.take {
        Take::First => ("first", &[][..], false, false),
        Take::FirstGroup => ("first_group", &[][..], false, false),
        Take::Among { keys, early, out_of_turn } => ("among", &keys[..], *early, *out_of_turn),
        other => return Err(store::unsupported(other)),
    };
    Function::of(queue, "claim")
        .arg(queue.version)
        .arg(&claim.consumer)
        .arg(i64::from(claim.limit))
        .arg(hold)
        .arg(lease.map(|(client, _)| client))
        .arg(lease.map(|(_, token)| token))
        .arg((claim.modes != DeliveryModes::Both).then_some(claim.modes == DeliveryModes::Buffered))
        .arg(claim.bodies)
        .arg(repair)
        .arg(take)
        .keys(keys.iter())
        .arg(early)
        .arg(out_of_turn)
        .writing()
}

pub(crate) fn settle(queue: &QueueRecord, settle: &Settle, all_or_abort: bool) -> Result<Call> {
    let proof = match settle.proof {
        Proof::Lease => "lease",
        Proof::AbandonedLease => "abandoned_lease",
        Proof::Lock => "lock",
        Proof::Unheld => "unheld",
        other => return Err(store::unsupported(&other)),
    };
    let (outcome, detail, delay) = match &settle.outcome {
        Outcome::Consumed => ("consumed", None, None),
        Outcome::Discard => ("discard", None, None),
        Outcome::Release => ("release", None, None),
        Outcome::Fail { error, delay } => ("fail", Some(error), *delay),
        Outcome::Reject { error } => ("reject", Some(error), None),
        Outcome::Redrive => ("redrive", None, None),
        Outcome::Replay { consumer } => ("replay", Some(consumer), None),
        other => return Err(store::unsupported(other)),
    };
    settling(queue, proof, &settle.copies)
        .arg(outcome)
        .arg(detail)
        .arg(delay)
        .arg(all_or_abort)
        .writing()
}

/// Counts the attempt of copies whose removal was rolled back, unless someone else has.
pub(crate) fn count_rollbacks(queue: &QueueRecord, copies: &[(CopyKey, i64)]) -> Result<Call> {
    settling(queue, "unheld", copies)
        .arg("fail")
        .arg(store::ROLLED_BACK)
        .arg(None::<i64>)
        .arg(false)
        .writing()
}

fn settling(queue: &QueueRecord, proof: &str, copies: &[(CopyKey, i64)]) -> Function {
    let numbers: Vec<i64> = copies.iter().map(|(_, number)| *number).collect();
    Function::of(queue, "settle").arg(proof).keys(copies.iter().map(|(key, _)| key)).arg(numbers)
}

/// The removal of locked copies as a simple query, which takes no arguments. Names go in as
/// hexadecimal, so that nothing but digits is spliced.
pub(crate) fn remove_locked(queue: &QueueRecord, copies: &[(CopyKey, i64)]) -> String {
    let list = |item: &dyn Fn(&CopyKey, i64) -> String| {
        copies.iter().map(|(key, attempts)| item(key, *attempts)).collect::<Vec<_>>().join(",")
    };
    let name = |key: &CopyKey, _| match key
        .consumer
        .bytes()
        .map(|byte| format!("{byte:02x}"))
        .collect::<String>()
    {
        hex if hex.is_empty() => "''".to_owned(),
        hex => format!("convert_from(decode('{hex}','hex'),'UTF8')"),
    };
    format!(
        "SELECT aq.t{}_settle(current_user,{},'lock','{{{}}}','{{{}}}',ARRAY[{}],'{{{}}}','consumed',NULL,NULL,true)",
        queue.table.id,
        queue.id,
        list(&|key, _| key.queue.to_string()),
        list(&|key, _| key.seq.to_string()),
        list(&name),
        list(&|_, attempts| attempts.to_string()),
    )
}

pub(crate) fn scan(queue: &QueueRecord, scan: &Scan, in_transaction: bool) -> Result<Call> {
    let view = match scan.view {
        View::Takeable => "takeable",
        View::Queued => "queued",
        View::Stored => "stored",
        View::Dead => "dead",
        other => return Err(store::unsupported(&other)),
    };
    let after = scan.after.as_ref();
    Function::of(queue, "scan")
        .arg(queue.version)
        .arg(view)
        .arg(&scan.consumer)
        .arg(scan.id.map(|id| Uuid::from_bytes(*id.as_bytes())))
        .arg(&scan.correlation)
        .arg(after.map_or(i32::MIN, |after| after.rank))
        .arg(after.map_or(0, |after| after.arrival))
        .arg(after.map_or(0, |after| after.key.seq))
        .arg(after.map_or("", |after| &after.key.consumer))
        .arg(i64::from(scan.limit))
        .arg(scan.bodies)
        .arg(queue.settings.is_exception)
        .arg(in_transaction)
        .reading()
}
