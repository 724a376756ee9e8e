//! The names by which the clients of other brokers ask for a delay.

use std::time::Duration;

use aq_core::{Error, ErrorKind, Result, Value};

/// A time further off than this is as good as never, and more than a store takes.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// The milliseconds from 1970 to 2001. A delay of so many is a time under the wrong name.
const LEAST_TIME: i64 = 1_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Millis,
    Seconds,
    /// Milliseconds since 1970.
    Time,
    /// A period, a number of repeats or a cron entry.
    Recurrence,
}

/// The name of a property or an annotation that says when to deliver a message.
#[derive(Clone, Copy, Debug)]
pub struct Spelling {
    name: &'static str,
    meaning: Meaning,
    /// Whether its broker counts the time to live from the end of the delay. JMS counts it from
    /// the send.
    pub restarts_life: bool,
}

/// When a message is to be delivered, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// This long after the send.
    After(i64),
    /// This long after 1970 began.
    At(i64),
}

impl Spelling {
    /// `None` for a name that has nothing to do with schedules.
    pub fn of(name: &str) -> Option<Self> {
        const ALL: [(&str, Meaning, bool); 13] = [
            // Qpid JMS, ActiveMQ and Artemis.
            ("x-opt-delivery-time", Meaning::Time, false),
            ("x-opt-delivery-delay", Meaning::Millis, false),
            // ActiveMQ.
            ("AMQ_SCHEDULED_DELAY", Meaning::Millis, true),
            ("AMQ_SCHEDULED_PERIOD", Meaning::Recurrence, false),
            ("AMQ_SCHEDULED_REPEAT", Meaning::Recurrence, false),
            ("AMQ_SCHEDULED_CRON", Meaning::Recurrence, false),
            ("x-opt-delivery-period", Meaning::Recurrence, false),
            ("x-opt-delivery-repeat", Meaning::Recurrence, false),
            ("x-opt-delivery-cron", Meaning::Recurrence, false),
            // Artemis, Azure Service Bus, RabbitMQ and Oracle.
            ("_AMQ_SCHED_DELIVERY", Meaning::Time, false),
            ("x-opt-scheduled-enqueue-time", Meaning::Time, true),
            ("x-delay", Meaning::Millis, true),
            ("JMS_OracleDelay", Meaning::Seconds, false),
        ];
        let (name, meaning, restarts_life) = ALL.into_iter().find(|known| known.0 == name)?;
        Some(Self { name, meaning, restarts_life })
    }

    /// Whether it names a point in time, which can stay on a message: whoever heeds it again waits
    /// no longer. Any other must go once it is heeded, or the next broker would heed it too.
    pub fn is_time(self) -> bool {
        self.meaning == Meaning::Time
    }

    /// Gives `None` if the value asks for nothing, and an error if it cannot be honoured.
    pub fn read(self, value: &Value) -> Result<Option<Due>> {
        if *value == Value::Null || value.as_str().is_some_and(|text| text.trim().is_empty()) {
            return Ok(None);
        }
        let scale = if self.meaning == Meaning::Seconds { 1000 } else { 1 };
        let problem = match (self.meaning, scaled(value, scale)) {
            (Meaning::Recurrence, Some(0)) => return Ok(None),
            (Meaning::Recurrence, _) => {
                "AQ delivers a message once, and has no cron, period or repeat; send a message \
                 with a delay for each time"
            }
            (Meaning::Time, Some(at)) => return Ok(Some(Due::At(at))),
            (Meaning::Time, None) => "it must be a number of milliseconds since 1970",
            (Meaning::Millis, Some(LEAST_TIME..)) => {
                "it must be a number of milliseconds to wait, and this looks like a point in time"
            }
            (_, Some(millis)) => return Ok(Some(Due::After(millis))),
            (Meaning::Millis, None) => "it must be a number of milliseconds",
            (Meaning::Seconds, None) => "it must be a number of seconds",
        };
        let (name, shown) = (self.name, format!("{value:?}"));
        let text = format!("{name} is {shown:.60}, which cannot be honoured: {problem}");
        Err(Error::new(ErrorKind::InvalidInput, text))
    }
}

/// A number of any type, or digits in a string, times `scale`. A fraction is rounded up.
fn scaled(value: &Value, scale: i32) -> Option<i64> {
    match value.as_i64().or_else(|| value.as_str()?.trim().parse().ok()) {
        Some(whole) => whole.checked_mul(scale.into()),
        None => format!("{}", (value.as_f64()? * f64::from(scale)).ceil()).parse().ok(),
    }
}

impl Due {
    /// How long a message that is sent at `now` must wait. What is past or negative is no wait.
    pub fn wait(self, now: i64) -> Duration {
        let millis = match self {
            Self::After(millis) => millis,
            Self::At(time) => time.saturating_sub(now),
        };
        Duration::from_millis(millis.try_into().unwrap_or(0)).min(CENTURY)
    }
}
