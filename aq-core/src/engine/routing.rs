//! Choosing a publication's subscribers, and describing the [misses](aq_store::Miss) on the way.
//!
//! The misses travel with what they are about: with the message to its enqueue, or with an unchecked copy
//! to its discarding. So they commit with it, and a repeated deduplication key counts nothing. A refusal
//! stores nothing, so its error carries the misses to the sender, who counts them once it stands.

use std::time::SystemTime;

use aq_expr::ext::{Reason, ReasonKind, digest, judge, reasons, values_read};
use aq_expr::{Rule, Subject};
use aq_model::ext::{attach, attachment};
use aq_model::{Error, ErrorKind, Message, MessageId, Received};
use aq_store::{CopyKey, MAX_CAUSE_CHARS, Miss, MissKind, TurnedDown};

use super::queues::QueueState;

/// A message's consumers, and what to count for it.
#[derive(Default)]
pub(super) struct Routing {
    pub(super) consumers: Vec<String>,
    pub(super) misses: Vec<Miss>,
}

/// A subscriber whose rule is not true for a message.
struct Decliner<'a> {
    key: &'a str,
    name: &'a str,
    rule: &'a Rule,
    is_unknown: bool,
    /// Why it is unknown, if not just for a missing value.
    reason: Option<Reason>,
}

impl Routing {
    pub(super) fn to(consumers: Vec<String>) -> Self {
        Self { consumers, misses: Vec::new() }
    }

    /// Judges each subscriber's rule.
    pub(super) fn of(queue: &QueueState, message: &Message, id: MessageId) -> Self {
        // A selector may ask for the id and the time, which a bare message does not have.
        let has_selector = queue.record.subscribers.iter().any(|s| s.settings.is_selector);
        let stamped = has_selector.then(|| Received::new(message.clone(), id, SystemTime::now()));
        let subject = stamped.as_ref().map_or_else(|| Subject::new(message), Subject::received);
        let (mut routing, mut decliners) = (Self::default(), Vec::new());
        for subscriber in queue.subscribers.iter().filter(|s| s.modes.admits(message.is_buffered()))
        {
            let (key, name) = (&subscriber.key, &subscriber.name);
            match subscriber.rule.as_ref().and_then(|rule| Decliner::of(key, name, rule, &subject))
            {
                None => routing.consumers.push(key.clone()),
                Some(decliner) => {
                    routing.misses.extend(decliner.misses());
                    decliners.extend(routing.consumers.is_empty().then_some(decliner));
                }
            }
        }
        if routing.consumers.is_empty() {
            let otherwise = match (queue.subscribers.is_empty(), message.is_buffered()) {
                (true, _) => "the queue has no subscribers",
                (false, true) => "no subscriber takes buffered messages",
                (false, false) => "no subscriber takes persistent messages",
            };
            routing.misses.extend(dropped(decliners, &subject, queue.record.version, otherwise));
        }
        routing
    }

    /// The error for a message that has no consumers. It gives the cause only if `may_quote`.
    pub(super) fn into_refusal(mut self, queue: &QueueState, may_quote: bool) -> Error {
        let mut text = format!(
            "no subscriber of queue {:?} wants the message, and it names no recipient",
            queue.name()
        );
        for miss in self.misses.iter_mut().filter(|miss| miss.kind == MissKind::Dropped) {
            miss.kind = MissKind::Refused;
            if may_quote && miss.consumer.is_empty() {
                text += &format!(": {}", miss.cause);
            }
        }
        let error = Error::new(ErrorKind::NoRecipients, text).with_ora(24033);
        attach(error, self.misses)
    }
}

/// Judges an unchecked copy, and gives `None` if its rule wants it. `copies` is how many the message
/// was given, if all of them are unchecked.
pub(super) fn judge_copy(
    key: &CopyKey,
    received: &Received,
    rule: &Rule,
    copies: Option<u32>,
    queue_version: i64,
) -> Option<TurnedDown> {
    let (subject, name) = (Subject::received(received), received.consumer());
    let decliner = Decliner::of(&key.consumer, name.unwrap_or(&key.consumer), rule, &subject)?;
    let mut misses = decliner.misses();
    if copies.is_some() {
        misses.extend(dropped(vec![decliner], &subject, queue_version, ""));
    }
    Some(TurnedDown { key: key.clone(), copies: copies.unwrap_or(0), misses })
}

/// A source's rule that has failed. The message is not the queue's, so the cause does not quote it.
pub(crate) fn source_error(source: &str, rule: &Rule) -> Miss {
    let cause = format!("the rule of source {source:?} failed at run time; its runner logs why");
    miss("", MissKind::RuleError, true, digest(rule.source()), &cause)
}

impl<'a> Decliner<'a> {
    fn of(key: &'a str, name: &'a str, rule: &'a Rule, subject: &Subject<'_>) -> Option<Self> {
        let (truth, reason) = judge(rule, subject);
        (truth != Some(true)).then_some(Self {
            key,
            name,
            rule,
            is_unknown: truth.is_none(),
            reason,
        })
    }

    /// A run-time error or a misplaced value counts for the subscriber and for the queue, whoever else
    /// gets the message. A body of another sort is a mistake only once it is [`dropped`].
    fn misses(&self) -> Vec<Miss> {
        let Some(Reason { kind, text }) = &self.reason else { return Vec::new() };
        let is_mistake = *kind != ReasonKind::OtherBody;
        let kind = if *kind == ReasonKind::Misplaced {
            MissKind::RuleMismatch
        } else {
            MissKind::RuleError
        };
        vec![
            miss(self.key, kind, is_mistake, digest(self.rule.source()), text),
            miss("", kind, false, 0, &self.is("unknown", text)),
        ]
    }

    fn is(&self, truth: &str, why: &str) -> String {
        let colon = if why.is_empty() { "" } else { ": " };
        format!("the rule of subscriber {:?} is {truth}{colon}{why}", self.name)
    }
}

/// A message that nobody wants counts for the queue, with the most telling cause, and for each
/// subscriber whose rule could not tell.
fn dropped(
    mut decliners: Vec<Decliner<'_>>,
    subject: &Subject<'_>,
    queue_version: i64,
    otherwise: &str,
) -> Vec<Miss> {
    let (mut misses, mut best) = (Vec::new(), None::<(ReasonKind, String)>);
    for decliner in decliners.iter_mut().filter(|decliner| decliner.is_unknown) {
        let (known, rule) = (decliner.reason.take(), decliner.rule);
        let reason = known.or_else(|| reasons(rule, subject).into_iter().next());
        let Some(Reason { kind, text }) = reason else { continue };
        let is_mistake = kind != ReasonKind::Missing;
        misses.push(miss(
            decliner.key,
            MissKind::Dropped,
            is_mistake,
            digest(rule.source()),
            &text,
        ));
        if best.as_ref().is_none_or(|(known, _)| kind < *known) {
            best = Some((kind, decliner.is("unknown", &text)));
        }
    }
    let (is_mistake, cause) = match (best, decliners.first()) {
        (Some((kind, cause)), _) => (kind != ReasonKind::Missing, cause),
        (None, Some(first)) => {
            (false, first.is("false", &values_read(first.rule, subject).join(", ")))
        }
        (None, None) => (false, otherwise.to_owned()),
    };
    misses.push(miss("", MissKind::Dropped, is_mistake, queue_version, &cause));
    misses
}

fn miss(consumer: &str, kind: MissKind, is_mistake: bool, version: i64, cause: &str) -> Miss {
    let cause = super::base::storable(cause).chars().take(MAX_CAUSE_CHARS).collect();
    Miss { consumer: consumer.to_owned(), kind, is_mistake, version, cause }
}

/// What to count if this refusal of a send stands.
pub(crate) fn misses_of(error: &Error) -> &[Miss] {
    attachment::<Vec<Miss>>(error).map_or(&[], Vec::as_slice)
}
