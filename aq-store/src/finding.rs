use std::time::Duration;

use aq_model::named_enum;
use strum::{IntoStaticStr, VariantArray};

/// How bad a [`Finding`] is. They sort from the least to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing, but nothing is going wrong.
    Note,
    /// It will become trouble if it is left.
    Warning,
    /// Messages are not getting through, or are at risk.
    Critical,
}

named_enum!(Severity, "severity");

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Messages have waited long, and nobody is consuming them.
    NoConsumer,
    /// Messages have waited long, although somebody is consuming.
    SlowConsumer,
    /// A consumer has held a message for long without settling it.
    HeldLong,
    /// A queue with a backlog is stopped for dequeue.
    StoppedQueue,
    /// A queue has more dead letters than it had an hour ago.
    DeadLettersGrowing,
    /// A queue has dead letters.
    DeadLetters,
    /// A queue has messages that have failed, and will be tried again.
    Retrying,
    /// A subscriber's or a source's rule has lately failed at run time.
    RuleFailing,
    /// A message has a value in another place than a rule looks, or nobody wanted a body that it cannot read.
    RuleMismatch,
    /// Nobody wanted a message, and nothing suggests a mistake.
    Unrouted,
    /// A remote subscriber's latest try failed.
    PropagationFailing,
    /// A remote subscriber has a backlog, and its schedule is disabled.
    PropagationDisabled,
    /// A source's latest try failed.
    SourceFailing,
    /// A broker has lately dropped messages that a source had not read.
    SourceLostMessages,
    /// A registration's latest notification failed.
    NotificationFailing,
    /// A recurring message is long due, and no client has sent it.
    RecurringOverdue,
    /// A recurring message is due, and its queue refuses it.
    RecurringFailing,
    /// A stored transformation does not compile, as when an older version accepted it.
    TransformRefused,
    /// No runner serves a remote subscriber, a source or a registration.
    NoRunner,
    /// No snapshot has been taken lately.
    NoSnapshots,
    /// An old transaction keeps vacuum from removing consumed rows.
    OldTransaction,
    /// A replication slot or a standby does so.
    ReplicationSlot,
    /// A setting of the database can lose committed messages, or lets its tables swell.
    DatabaseSetting,
    /// SQLite's write-ahead log is not being emptied.
    LargeLog,
    /// AQ's schema is missing, or of another version than this program's.
    SchemaVersion,
    /// The database is a copy, whose links, sources, registrations and recurring messages are held
    /// until it is adopted.
    DatabaseCopy,
    /// A node of the cluster cannot be used, and neither can its queues.
    NodeDown,
}

named_enum!(FindingKind, "kind of finding");

/// Something that is wrong, and what to do about it. Its texts may quote errors and names from
/// elsewhere, so show them as text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub kind: FindingKind,
    /// How bad it is.
    pub severity: Severity,
    /// The queue, unless it is about the whole database.
    pub queue: Option<String>,
    /// The subscriber or recipient, if it is about one.
    pub consumer: Option<String>,
    /// What is wrong, in a sentence or two.
    pub problem: String,
    /// What to do.
    pub advice: String,
}

impl Finding {
    /// A finding about the whole database, for those who write a store.
    pub fn new(
        kind: FindingKind,
        severity: Severity,
        problem: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        let (problem, advice) = (problem.into(), advice.into());
        Self { kind, severity, queue: None, consumer: None, problem, advice }
    }

    /// The same finding, about one queue and perhaps one of its consumers.
    #[must_use]
    pub fn at(self, queue: &str, consumer: Option<&str>) -> Self {
        Self { queue: Some(queue.to_owned()), consumer: consumer.map(str::to_owned), ..self }
    }
}

/// A span of time as a finding says it, such as "3 h".
pub fn roughly(span: Duration) -> String {
    match span.as_secs() {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds @ 120..7_200 => format!("{} min", seconds / 60),
        seconds @ 7_200..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// A number with its noun, as in "1 queue" and "2 queues".
pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
