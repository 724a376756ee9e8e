//! Calls to the functions under `sql/`. Arguments go by name, so a wrong one is an error and not
//! another parameter's value.

use std::fmt::Write;

use aq_model::Result;
use aq_store::{
    Amend, Amendment, Claim, CopyKey, Hold, Loss, Miss, NewMessage, Outcome, Proof, QueueId,
    QueueRecord, Scan, Settle, Take, Token, View, Which,
};
use serde::Serialize;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArguments, PgTypeInfo};
use sqlx::types::Json;
use sqlx::{Encode, Postgres, Type};

use crate::cluster::gate::Answer;
use crate::connections::{Call, DURABLY};
use crate::error::{CommitRisk, failed};
use crate::floors::Known;
use crate::misses;

/// Builds a call of a function in the schema `aq`.
pub(crate) struct Function<A = Parameters> {
    /// The words before the call.
    verb: &'static str,
    sql: String,
    arguments: A,
    /// These two are for a cluster, on which a call in a transaction may have to go to another node.
    pub(crate) queue: Option<QueueId>,
    answer: Answer,
}

/// A value that can go to the server through sqlx, or as JSON through another driver.
pub(crate) trait Argument<'q>: Encode<'q, Postgres> + Type<Postgres> + Serialize {}

impl<'q, T: Encode<'q, Postgres> + Type<Postgres> + Serialize> Argument<'q> for T {}

/// Keeps the values of a call. Each method appends to `sql` the expression that stands for its value.
pub(crate) trait Arguments: Default {
    fn add<'q, T: Argument<'q>>(&mut self, sql: &mut String, value: T);

    /// A call has this or `add_bodies` at most once.
    fn add_body(&mut self, sql: &mut String, body: &[u8]) {
        self.add(sql, body);
    }

    fn add_bodies(&mut self, sql: &mut String, bodies: Vec<&[u8]>) {
        self.add(sql, bodies);
    }
}

/// Arguments as parameters for sqlx.
#[derive(Default)]
pub(crate) struct Parameters {
    values: PgArguments,
    types: Vec<PgTypeInfo>,
    error: Option<BoxDynError>,
}

impl Arguments for Parameters {
    fn add<'q, T: Argument<'q>>(&mut self, sql: &mut String, value: T) {
        if let Err(error) = sqlx::Arguments::add(&mut self.values, value) {
            self.error = Some(error);
        }
        self.types.push(T::type_info());
        write!(sql, "${}", self.types.len()).ok();
    }
}

impl<A: Arguments> Function<A> {
    fn starting(sql: String) -> Self {
        Self {
            verb: "SELECT * FROM",
            sql,
            arguments: A::default(),
            queue: None,
            answer: Answer::Ignored,
        }
    }

    /// A private function that anyone may call. `name` is without its leading underscore.
    pub(crate) fn open(name: &str) -> Self {
        Self::starting(format!("aq._{name}("))
    }

    /// A function whose first argument says who calls it.
    pub(crate) fn guarded(name: &str) -> Self {
        Self::open(name).literal("caller", "current_user")
    }

    /// A function of the queue's table, which takes the caller and the queue first.
    pub(crate) fn of(queue: &QueueRecord, name: &str) -> Self {
        Self::guarded(&format!("t{}_{name}", queue.table.id)).on(queue, "source")
    }

    /// An enqueue. With a `sender`, it waits for that one's sends that a cluster has yet to finish committing.
    fn sending(queue: &QueueRecord, name: &str, sender: Option<i64>) -> Self {
        let Some(sender) = sender else { return Self::of(queue, name) };
        let function = Self::guarded(&format!("t{}_{name}", queue.table.id));
        Self { queue: Some(queue.id), ..function }.with("source", |arguments, sql| {
            sql.push_str("aq._after_prepared(");
            arguments.add(sql, queue.id);
            write!(sql, ", {sender})").ok();
        })
    }

    /// Names the queue, as this argument.
    pub(crate) fn on(self, queue: &QueueRecord, argument: &str) -> Self {
        Self { queue: Some(queue.id), ..self }.arg(argument, queue.id)
    }

    pub(crate) fn giving(self, answer: Answer) -> Self {
        Self { answer, ..self }
    }

    pub(crate) fn arg<'q>(self, name: &str, value: impl Argument<'q>) -> Self {
        self.with(name, |arguments, sql| arguments.add(sql, value))
    }

    fn with(self, name: &str, add: impl FnOnce(&mut A, &mut String)) -> Self {
        let mut function = self.literal(name, "");
        add(&mut function.arguments, &mut function.sql);
        function
    }

    fn literal(mut self, name: &str, text: impl std::fmt::Display) -> Self {
        let comma = if self.sql.ends_with('(') { "" } else { ", " };
        write!(self.sql, "{comma}{name} => {text}").ok();
        self
    }

    fn keys<'a>(self, keys: impl Iterator<Item = &'a CopyKey> + Clone) -> Self {
        self.arg("homes", keys.clone().map(|key| key.queue).collect::<Vec<_>>())
            .arg("seqs", keys.clone().map(|key| key.seq).collect::<Vec<_>>())
            .arg("consumers", keys.map(|key| key.consumer.as_str()).collect::<Vec<_>>())
    }

    fn floors(self, known: &Known) -> Self {
        let mut floors = known.by_rank.clone();
        floors.entry(i32::MIN).or_default();
        let (ranks, floors): (Vec<_>, Vec<_>) = floors.into_iter().unzip();
        self.arg("era", known.horizon.map(|horizon| horizon.era))
            .arg("ranks", ranks)
            .arg("floors", floors)
    }

    /// For a function that gives one value, which is then cheaper to call.
    fn scalar(self) -> Self {
        Self { verb: "SELECT", ..self }
    }

    fn procedure(self) -> Self {
        Self { verb: "CALL", ..self }
    }

    /// The call with no verb before it, and its values.
    pub(crate) fn into_parts(self) -> (String, A) {
        (self.sql + ")", self.arguments)
    }
}

impl Function {
    pub(crate) fn reading(self) -> Result<Call> {
        let Parameters { values, types, error } = self.arguments;
        if let Some(error) = error {
            return Err(failed(sqlx::Error::Encode(error)));
        }
        let sql = [self.verb, " ", &self.sql, ")"].concat();
        Ok(Call {
            arguments: values,
            types,
            queue: self.queue,
            answer: self.answer,
            ..Call::reading(sql)
        })
    }

    pub(crate) fn writing(self) -> Result<Call> {
        Ok(Call { risk: CommitRisk::MayHaveCommitted, ..self.reading()? })
    }
}

/// Enqueues one message for one consumer without building arrays. `None` if the general function is needed.
pub(crate) fn enqueue_one<A: Arguments>(
    queue: &QueueRecord,
    messages: &[NewMessage],
    sender: Option<i64>,
) -> Option<Function<A>> {
    let [NewMessage { message, rank, dedup_key: None, consumers, misses, .. }] = messages else {
        return None;
    };
    let ([consumer], [], None, false) = (
        &consumers[..],
        &misses[..],
        message.deliver_at,
        queue.table.settings.group_by_transaction,
    ) else {
        return None;
    };
    let function = Function::<A>::sending(queue, "enqueue_one", sender)
        .giving(Answer::Value("text"))
        .scalar()
        .arg("known_version", queue.version)
        .arg("id", message.id)
        .arg("kind", message.kind.as_str())
        .with("body", |arguments, sql| arguments.add_body(sql, &message.body))
        .arg("priority", message.priority)
        .arg("rank", rank)
        .arg("delay", message.delay)
        .arg("expiration", message.expiration)
        .arg("correlation", &message.correlation)
        .arg("group_key", &message.group_key)
        .arg("sender", &message.sender)
        .arg("exception_queue", &message.exception_queue)
        .arg("attributes", &message.attributes)
        .arg("is_buffered", message.buffered)
        .arg("consumer", consumer);
    Some(function)
}

pub(crate) fn enqueue<A: Arguments>(
    queue: &QueueRecord,
    messages: &[NewMessage],
    sender: Option<i64>,
) -> Function<A> {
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
    let bodies = each(messages, |new| &new.message.body[..]);
    Function::<A>::sending(queue, "enqueue", sender)
        .giving(Answer::Columns("refusal text, stored_ids uuid[]"))
        .arg("known_version", queue.version)
        .arg("ids", each(messages, |new| new.message.id))
        .arg("kinds", each(messages, |new| new.message.kind.as_str()))
        .with("bodies", |arguments, sql| arguments.add_bodies(sql, bodies))
        .arg("priorities", each(messages, |new| new.message.priority))
        .arg("ranks", each(messages, |new| new.rank))
        .arg("delays", each(messages, |new| new.message.delay))
        .arg("expirations", any(messages, |new| new.message.expiration))
        .arg("correlations", any(messages, |new| new.message.correlation.as_deref()))
        .arg("group_keys", any(messages, |new| new.message.group_key.as_deref()))
        .arg("senders", any(messages, |new| new.message.sender.as_deref()))
        .arg("exception_queues", any(messages, |new| new.message.exception_queue.as_deref()))
        .arg("attribute_sets", any(messages, |new| new.message.attributes.as_deref()))
        .arg("are_buffered", any(messages, |new| new.message.buffered.then_some(true)))
        .arg("dedup_keys", any(messages, |new| new.dedup_key.as_deref()))
        .arg(
            "copies_to_free_keys",
            any(messages, |new| i32::try_from(new.copies_to_free_key()?).ok()),
        )
        .arg("copy_starts", copy_starts)
        .arg("consumers", consumers)
        .arg("unchecked_rules", None::<Vec<&str>>)
        .arg("by_transaction", queue.table.settings.group_by_transaction)
        .arg("misses", misses::of_messages(messages))
        .arg("delivery_times", any(messages, |new| new.message.deliver_at))
}

/// Its name is the same in every release, since a running client learns of a newer format from it.
pub(crate) fn read_catalog<A: Arguments>(names: Option<&[String]>) -> Function<A> {
    Function::starting("aq.read_catalog(".to_owned())
        .literal("caller", "current_user")
        .giving(Answer::Value("text"))
        .arg("keys", names)
}

pub(crate) fn count_misses<A: Arguments>(queue: &QueueRecord, misses: &[Miss]) -> Function<A> {
    Function::guarded("count_misses").on(queue, "target").arg("misses", Json(misses))
}

pub(crate) fn amend<A: Arguments>(queue: &QueueRecord, amend: &Amend) -> Function<A> {
    let (id, key) = match &amend.which {
        Which::Id(id) => (Some(id), None),
        Which::DedupKey(key) => (None, Some(key)),
    };
    let (delay, not_before) = match amend.amendment {
        Amendment::Cancel => (None, None),
        Amendment::Reschedule { delay, not_before } => (Some(delay), Some(not_before)),
    };
    Function::of(queue, "amend")
        .giving(Answer::Columns("refusal text, is_in_time boolean"))
        .arg("known_version", queue.version)
        .arg("only_id", id)
        .arg("only_key", key)
        .arg("only_owner", &amend.owner)
        .arg("delay", delay)
        .arg("not_before", not_before)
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
        .giving(Answer::Found)
        .arg("known_version", queue.version)
        .arg("who", &claim.consumer)
        .arg("most", i64::from(claim.limit))
        .arg("hold", hold)
        .arg("client", lease.map(|(client, _)| client))
        .arg("lease_token", lease.map(|(_, token)| token))
        .arg("only_buffered", claim.modes.only_buffered())
        .arg("bodies", claim.bodies)
        .arg("repair", repair)
        .arg("take", take)
        .keys(keys.iter())
        .arg("early", early)
        .arg("out_of_turn", out_of_turn)
        .arg("holding", &claim.holding)
        .floors(floors)
        .arg("most_bytes", i64::try_from(claim.max_bytes).ok())
        .arg("isolates_suspects", claim.isolates_suspects)
        .arg("is_limited", claim.limits_by_scope().next().is_some())
        .writing()
}

pub(crate) fn settle<A: Arguments>(
    queue: &QueueRecord,
    settle: &Settle,
    all_or_abort: bool,
) -> Function<A> {
    let (outcome, detail, delay) = match &settle.outcome {
        Outcome::Consumed => return settling(queue, "consume", &settle.proof, all_or_abort),
        Outcome::Discard => ("discard", None, None),
        Outcome::Release => ("release", None, None),
        Outcome::Snooze { delay } => ("snooze", None, Some(*delay)),
        Outcome::Fail { error, delay, .. } => ("fail", Some(error), *delay),
        Outcome::Reject { error, .. } => ("reject", Some(error), None),
        Outcome::Redrive => ("redrive", None, None),
        Outcome::Replay { consumer, .. } => ("replay", Some(consumer), None),
    };
    let loss = if let Outcome::Fail { loss, .. } = settle.outcome { loss } else { None };
    settling(queue, "settle", &settle.proof, all_or_abort)
        .arg("outcome", outcome)
        .arg("detail", detail)
        .arg("own_delay", delay)
        .arg("loss", loss.map(Loss::as_str))
        .arg("turned_down", misses::of_copies(settle))
}

fn settling<A: Arguments>(
    queue: &QueueRecord,
    name: &str,
    proof: &Proof,
    all_or_abort: bool,
) -> Function<A> {
    Function::of(queue, name)
        .scalar()
        .giving(Answer::Value("integer[]"))
        .arg("proof", kind_of(proof))
        .keys(proof.copies().iter().map(|(key, ..)| *key))
        .arg("numbers", numbers_of(proof))
        .arg("all_or_abort", all_or_abort)
}

fn kind_of(proof: &Proof) -> &'static str {
    match proof {
        Proof::Lease(_) => "lease",
        Proof::AbandonedLease(_) => "abandoned_lease",
        Proof::Lock(_) => "lock",
        Proof::Unheld(_) => "unheld",
    }
}

/// The tokens or the counts of attempts, whichever the kind of proof goes by.
fn numbers_of(proof: &Proof) -> Vec<i64> {
    let number = |(_, token, attempts): (_, Option<Token>, Option<u32>)| {
        token.map(|token| token.0).or(attempts.map(i64::from))
    };
    proof.copies().into_iter().filter_map(number).collect()
}

/// The one copy of a proof with its number, if `_t0_consume_one` can take it.
fn lone_copy<'p>(queue: &QueueRecord, proof: &'p Proof) -> Option<(&'p CopyKey, i64)> {
    match (&proof.copies()[..], &numbers_of(proof)[..]) {
        ([(key, ..)], [number]) if key.queue == queue.id => Some((key, *number)),
        _ => None,
    }
}

/// Removes copies that the caller's transaction has locked, or fails that transaction.
pub(crate) fn remove_locked(queue: &QueueRecord, proof: &Proof) -> Result<Call> {
    let Some((key, number)) = lone_copy(queue, proof) else {
        return settling(queue, "consume", proof, true).writing();
    };
    Function::of(queue, "consume_one")
        .procedure()
        .arg("proof", kind_of(proof))
        .arg("message", key.seq)
        .arg("who", &key.consumer)
        .arg("number", number)
        .literal("is_durable", false)
        .writing()
}

/// Consumes copies, or fails the transaction, by a simple query, which takes no arguments. With
/// `is_durable`, the commit waits for the disk.
pub(crate) fn consume_as_text(queue: &QueueRecord, proof: &Proof, is_durable: bool) -> String {
    let (table, source, kind) = (queue.table.id, queue.id, kind_of(proof));
    if let Some((key, number)) = lone_copy(queue, proof) {
        let (seq, who) = (key.seq, as_literal(&key.consumer));
        return format!(
            "CALL aq._t{table}_consume_one(caller => current_user, source => '{source}', proof => '{kind}', \
             message => '{seq}', who => {who}, number => '{number}', is_durable => {is_durable})"
        );
    }
    let copies = proof.copies();
    let list = |item: &dyn Fn(&CopyKey) -> String| {
        Vec::from_iter(copies.iter().map(|(key, ..)| item(key))).join(",")
    };
    format!(
        "SELECT aq._t{table}_consume(caller => current_user, source => {source}, proof => '{kind}', homes => '{{{}}}', \
         seqs => '{{{}}}', consumers => ARRAY[{}], numbers => '{{{}}}', all_or_abort => true){}",
        list(&|key| key.queue.to_string()),
        list(&|key| key.seq.to_string()),
        list(&|key| as_literal(&key.consumer)),
        Vec::from_iter(numbers_of(proof).iter().map(i64::to_string)).join(","),
        if is_durable { DURABLY } else { "" },
    )
}

/// A text goes in as hexadecimal, so that nothing but digits is spliced.
pub(crate) fn as_literal(name: &str) -> String {
    match name.bytes().map(|byte| format!("{byte:02x}")).collect::<String>() {
        hex if hex.is_empty() => "''".to_owned(),
        hex => format!("convert_from(decode('{hex}','hex'),'UTF8')"),
    }
}

/// Whether a claim would find anything, or else when to look again.
pub(crate) fn outlook(queue: &QueueRecord, claim: &Claim, floors: &Known) -> Result<Call> {
    let first = Scan::first(View::Takeable, Some(claim.consumer.clone()), 1);
    scan(queue, &first, floors, false)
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
        .giving(Answer::Found)
        .arg("known_version", queue.version)
        .arg("view", view)
        .arg("who", &scan.consumer)
        .arg("only_id", scan.id)
        .arg("only_correlation", &scan.correlation)
        .arg("after_rank", after.map_or(i32::MIN, |after| after.rank))
        .arg("after_arrival", after.map_or(0, |after| after.arrival))
        .arg("after_seq", after.map_or(0, |after| after.key.seq))
        .arg("after_consumer", after.map_or("", |after| &after.key.consumer))
        .arg("most", i64::from(scan.limit))
        .arg("bodies", scan.bodies)
        .arg("is_exception", queue.settings.is_exception)
        .arg("in_transaction", in_transaction)
        .arg("fresh_from", scan.fresh_from)
        .floors(floors)
        .arg("most_bytes", i64::try_from(scan.max_bytes).ok())
        .reading()
}
