//! The names by which expressions read headers and what a queue knows about a message.

use std::time::SystemTime;

use aq_model::ext::{Facts, jms};
use aq_model::{DeadReason, State};
use chrono::DateTime;

use super::ast::Dialect;
use super::datum::Datum;
use super::decimal::Decimal;
use super::java::{self, JavaNumber};
use super::subject::Subject;

#[derive(Clone, Copy)]
pub(super) enum Header {
    Priority,
    Correlation,
    Sender,
    GroupKey,
    MessageType,
    Column(Column),
    JmsPriority,
    JmsTimestamp,
    JmsMessageId,
    JmsDeliveryMode,
    JmsGroupId,
}

/// What only a condition can read.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Id,
    Queue,
    Consumer,
    State,
    Attempts,
    Delay,
    Expiration,
    EnqueuedAt,
    EnqueuedBy,
    DequeuedAt,
    DequeuedBy,
    ExceptionQueue,
    DeadReason,
    OriginalQueue,
    LastError,
}

impl Header {
    /// The header called `name`; `qualified` says that an alias such as `tab.` came before it.
    pub(super) fn named(name: &str, dialect: Dialect, qualified: bool) -> Option<Self> {
        if dialect == Dialect::Selector {
            return Self::named_in_selector(name);
        }
        Some(match name.to_ascii_lowercase().as_str() {
            "priority" => Self::Priority,
            "corrid" | "correlation" => Self::Correlation,
            "sender_name" => Self::Sender,
            "group_key" => Self::GroupKey,
            "message_type" => Self::MessageType,
            _ if dialect != Dialect::Condition => return None,
            "msg_priority" => Self::Priority,
            "corr_id" => Self::Correlation,
            other => Self::Column(Column::named(other, qualified)?),
        })
    }

    fn named_in_selector(name: &str) -> Option<Self> {
        Some(match name {
            "JMSPriority" => Self::JmsPriority,
            "JMSTimestamp" => Self::JmsTimestamp,
            "JMSMessageID" => Self::JmsMessageId,
            "JMSDeliveryMode" => Self::JmsDeliveryMode,
            "JMSCorrelationID" => Self::Correlation,
            "JMSType" => Self::MessageType,
            jms::GROUP_ID => Self::JmsGroupId,
            _ => return None,
        })
    }

    pub(super) fn read<'a>(self, subject: &Subject<'a>) -> Option<Datum<'a>> {
        let Subject { message, facts, .. } = *subject;
        let annotation = |name: &str| message.annotations().get(name).map(java::datum);
        match self {
            Self::Priority => Some(Datum::integer(message.priority())),
            Self::Correlation => message.correlation().map(Datum::text),
            Self::Sender => message.sender().map(Datum::text),
            Self::GroupKey => message.group_key().map(Datum::text),
            Self::MessageType => message.message_type().map(Datum::text),
            Self::Column(column) => column.read(subject, facts?),
            Self::JmsPriority => {
                Some(Datum::Java(JavaNumber::Int(jms::priority(message.priority()).into())))
            }
            Self::JmsTimestamp => annotation(jms::TIMESTAMP).or_else(|| {
                Some(Datum::Java(JavaNumber::Long(jms::to_millis(facts?.enqueued_at))))
            }),
            Self::JmsMessageId => annotation(jms::MESSAGE_ID)
                .or_else(|| Some(Datum::text(jms::message_id(facts?.id)))),
            Self::JmsGroupId => (message.group_key().map(Datum::text))
                .or_else(|| message.property(jms::GROUP_ID).map(java::datum)),
            Self::JmsDeliveryMode => {
                annotation(jms::DELIVERY_MODE).or(Some(Datum::text("PERSISTENT")))
            }
        }
    }
}

impl Column {
    fn named(name: &str, qualified: bool) -> Option<Self> {
        Some(match name {
            "msgid" | "msg_id" => Self::Id,
            "q_name" => Self::Queue,
            "consumer_name" => Self::Consumer,
            "msg_state" => Self::State,
            "retry_count" | "attempts" => Self::Attempts,
            "enq_time" => Self::EnqueuedAt,
            "enq_user_id" | "enq_uid" => Self::EnqueuedBy,
            "deq_time" => Self::DequeuedAt,
            "deq_user_id" | "deq_uid" => Self::DequeuedBy,
            "exception_queue" => Self::ExceptionQueue,
            "expiration_reason" => Self::DeadReason,
            "original_queue_name" => Self::OriginalQueue,
            "last_error" => Self::LastError,
            // These are likely names of properties, which a bare word must still reach.
            "queue" if qualified => Self::Queue,
            "delay" if qualified => Self::Delay,
            "expiration" if qualified => Self::Expiration,
            _ => return None,
        })
    }

    fn read<'a>(self, subject: &Subject<'a>, facts: &'a Facts) -> Option<Datum<'a>> {
        let message = subject.message;
        let name = |name: &'a str| Datum::Name(name, name);
        match self {
            Self::Id => Some(Datum::Id(facts.id)),
            Self::Queue => Some(name(&facts.queue)),
            Self::Consumer => facts.consumer.as_deref().map(name),
            Self::State => Some(Datum::Name(oracle_state(facts.state), facts.state.as_str())),
            Self::Attempts => Some(Datum::integer(facts.attempts)),
            Self::Delay if message.delay().is_zero() => None,
            Self::Delay => time(facts.enqueued_at.checked_add(message.delay())?),
            Self::Expiration => Decimal::parse(&format!("{}e-9", message.expiration()?.as_nanos()))
                .map(Datum::Number),
            Self::EnqueuedAt => time(facts.enqueued_at),
            Self::EnqueuedBy => facts.enqueued_by.as_deref().map(Datum::text),
            Self::DequeuedAt => time(facts.dequeued_at?),
            Self::DequeuedBy => facts.dequeued_by.as_deref().map(Datum::text),
            Self::ExceptionQueue => message.exception_queue().map(name),
            Self::DeadReason => {
                let reason = facts.dead_letter.as_ref()?.reason;
                Some(Datum::Name(oracle_reason(reason), reason.as_str()))
            }
            Self::OriginalQueue => Some(name(&facts.dead_letter.as_ref()?.original_queue)),
            Self::LastError => facts.last_error.as_deref().map(Datum::text),
        }
    }
}

fn oracle_state(state: State) -> &'static str {
    match state {
        State::Ready => "READY",
        State::Waiting => "WAIT",
        State::InFlight => "IN_FLIGHT",
        State::Processed => "PROCESSED",
        State::Dead => "EXPIRED",
        other => other.as_str(),
    }
}

fn oracle_reason(reason: DeadReason) -> &'static str {
    match reason {
        DeadReason::MaxRetries => "MAX_RETRY_EXCEEDED",
        DeadReason::Expired => "TIME_EXPIRATION",
        DeadReason::Rejected => "REJECTED",
        other => other.as_str(),
    }
}

fn time(time: SystemTime) -> Option<Datum<'static>> {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    DateTime::from_timestamp(elapsed.as_secs().try_into().ok()?, elapsed.subsec_nanos())
        .map(|time| Datum::Time(time.naive_utc()))
}
