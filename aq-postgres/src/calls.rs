//! Calls to the functions under `sql/`, whose arguments these follow one for one.

use std::fmt::Write;

use aq_model::Result;
use aq_store::{
    Claim, CopyKey, DeliveryModes, Hold, Loss, NewMessage, Outcome, Proof, QueueRecord, Scan,
    Settle, Take, View,
};
use sqlx::postgres::{PgArguments, PgTypeInfo};
use sqlx::{Arguments, Encode, Postgres, Type};
use uuid::Uuid;

use crate::connections::Call;
use crate::error::{CommitRisk, failed};
use crate::floors::Known;
use crate::misses;

/// Builds `SELECT * FROM aq.function(…)`.
pub(crate) struct Function {
    sql: String,
    arguments: Result<PgArguments>,
    types: Vec<PgTypeInfo>,
}

impl Function {
    /// A function that anyone may call.
    pub(crate) fn open(name: &str) -> Self {
        Self {
            sql: format!("SELECT * FROM aq.{name}("),
            arguments: Ok(PgArguments::default()),
            types: Vec::new(),
        }
    }

    /// A function whose first argument says who calls it.
    pub(crate) fn guarded(name: &str) -> Self {
        Self::open(name).literal("current_user")
    }

    /// A function of the queue's table, which takes the caller and the queue first.
    pub(crate) fn of(queue: &QueueRecord, name: &str) -> Self {
        Self::guarded(&format!("t{}_{name}", queue.table.id)).arg(queue.id)
    }

    pub(crate) fn arg<'q, T: Encode<'q, Postgres> + Type<Postgres>>(mut self, value: T) -> Self {
        if let Ok(arguments) = &mut self.arguments
            && let Err(error) = arguments.add(value)
        {
            self.arguments = Err(failed(sqlx::Error::Encode(error)));
        }
        self.types.push(T::type_info());
        let number = self.types.len();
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

    fn floors(self, known: &Known) -> Self {
        let mut floors = known.by_rank.clone();
        floors.entry(i32::MIN).or_default();
        let (ranks, floors): (Vec<_>, Vec<_>) = floors.into_iter().unzip();
        self.arg(known.horizon.map(|horizon| horizon.era)).arg(ranks).arg(floors)
    }

    /// For a function that gives one value, which is then cheaper to call.
    fn scalar(mut self) -> Self {
        self.sql = self.sql.replacen("* FROM ", "", 1);
        self
    }

    pub(crate) fn reading(self) -> Result<Call> {
        self.finish(CommitRisk::NothingCommitted)
    }

    pub(crate) fn writing(self) -> Result<Call> {
        self.finish(CommitRisk::MayHaveCommitted)
    }

    fn finish(self, risk: CommitRisk) -> Result<Call> {
        Ok(Call {
            sql: self.sql + ")",
            arguments: self.arguments?,
            types: self.types,
            risk,
            may_wait: false,
            extra_time: std::time::Duration::ZERO,
        })
    }
}

/// The short way, where it will do.
pub(crate) fn enqueue_one(queue: &QueueRecord, messages: &[NewMessage]) -> Option<Result<Call>> {
    let [NewMessage { message, rank, dedup_key: None, consumers, misses, .. }] = messages else {
        return None;
    };
    let ([consumer], [], false) =
        (&consumers[..], &misses[..], queue.table.settings.group_by_transaction)
    else {
        return None;
    };
    let call = Function::of(queue, "enqueue_one")
        .scalar()
        .arg(queue.version)
        .arg(Uuid::from_bytes(*message.id.as_bytes()))
        .arg(message.kind.as_str())
        .arg(&message.body[..])
        .arg(message.priority)
        .arg(rank)
        .arg(message.delay)
        .arg(message.expiration)
        .arg(&message.correlation)
        .arg(&message.group_key)
        .arg(&message.sender)
        .arg(&message.exception_queue)
        .arg(&message.attributes)
        .arg(message.buffered)
        .arg(consumer);
    Some(call.writing())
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
        .arg(any(messages, |new| i32::try_from(new.copies_to_free_key()?).ok()))
        .arg(copy_starts)
        .arg(consumers)
        .literal("NULL")
        .arg(queue.table.settings.group_by_transaction)
        .arg(misses::of_messages(messages))
        .writing()
}

pub(crate) fn claim(
    queue: &QueueRecord,
    claim: &Claim,
    floors: &Known,
    repair: bool,
) -> Result<Call> {
    let (hold, lease) = match claim.hold {
        Hold::Lease { client, token, .. } => ("lease", Some((client, token))),
        Hold::Remove => ("remove", None),
        Hold::Lock => ("lock", None),
    };
    let (take, keys, early, out_of_turn) = match &claim.take {
        Take::First => ("first", &[][..], false, false),
        Take::FirstGroup => ("first_group", &[][..], false, false),
        Take::Among { keys, early, out_of_turn, .. } => ("among", &keys[..], *early, *out_of_turn),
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
        .arg(&claim.holding)
        .floors(floors)
        .arg(i64::try_from(claim.max_bytes).ok())
        .arg(claim.isolates_suspects)
        .writing()
}

pub(crate) fn settle(queue: &QueueRecord, settle: &Settle, all_or_abort: bool) -> Result<Call> {
    let proof = match settle.proof {
        Proof::Lease => "lease",
        Proof::AbandonedLease => "abandoned_lease",
        Proof::Lock => "lock",
        Proof::Unheld => "unheld",
    };
    let (outcome, detail, delay) = match &settle.outcome {
        Outcome::Consumed => {
            return settling(queue, "consume", proof, &settle.copies).arg(all_or_abort).writing();
        }
        Outcome::Discard => ("discard", None, None),
        Outcome::Release => ("release", None, None),
        Outcome::Fail { error, delay, .. } => ("fail", Some(error), *delay),
        Outcome::Reject { error, .. } => ("reject", Some(error), None),
        Outcome::Redrive => ("redrive", None, None),
        Outcome::Replay { consumer, .. } => ("replay", Some(consumer), None),
    };
    let loss = if let Outcome::Fail { loss, .. } = settle.outcome { loss } else { None };
    settling(queue, "settle", proof, &settle.copies)
        .arg(outcome)
        .arg(detail)
        .arg(delay)
        .arg(all_or_abort)
        .arg(loss.map(Loss::as_str))
        .arg(misses::of_copies(settle))
        .writing()
}

/// Counts the attempt of copies whose removal was rolled back, unless someone else has.
pub(crate) fn count_rollbacks(queue: &QueueRecord, copies: &[(CopyKey, i64)]) -> Result<Call> {
    settling(queue, "settle", "unheld", copies)
        .arg("fail")
        .arg(aq_store::ROLLED_BACK)
        .arg(None::<i64>)
        .arg(false)
        .writing()
}

fn settling(queue: &QueueRecord, name: &str, proof: &str, copies: &[(CopyKey, i64)]) -> Function {
    let numbers: Vec<i64> = copies.iter().map(|(_, number)| *number).collect();
    Function::of(queue, name)
        .scalar()
        .arg(proof)
        .keys(copies.iter().map(|(key, _)| key))
        .arg(numbers)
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
        "SELECT aq.t{}_consume(current_user,{},'lock','{{{}}}','{{{}}}',ARRAY[{}],'{{{}}}',true)",
        queue.table.id,
        queue.id,
        list(&|key, _| key.queue.to_string()),
        list(&|key, _| key.seq.to_string()),
        list(&name),
        list(&|_, attempts| attempts.to_string()),
    )
}

/// Whether a claim would find anything, or else when to look again.
pub(crate) fn outlook(queue: &QueueRecord, claim: &Claim, floors: &Known) -> Result<Call> {
    Function::of(queue, "scan")
        .arg(queue.version)
        .literal("'takeable'")
        .arg(&claim.consumer)
        .literal("NULL, NULL, -2147483648, 0, 0, '', 1, false")
        .arg(queue.settings.is_exception)
        .literal("false, 0")
        .floors(floors)
        .reading()
}

pub(crate) fn scan(
    queue: &QueueRecord,
    scan: &Scan,
    floors: &Known,
    in_transaction: bool,
) -> Result<Call> {
    let view = match scan.view {
        View::Takeable => "takeable",
        View::Due => "due",
        View::Queued => "queued",
        View::Stored => "stored",
        View::Dead => "dead",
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
        .arg(scan.fresh_from)
        .floors(floors)
        .arg(i64::try_from(scan.max_bytes).ok())
        .reading()
}
