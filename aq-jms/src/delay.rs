//! The names by which the clients of other brokers ask for a delay.

use std::borrow::Borrow;
use std::time::Duration;

use aq_core::{Error, ErrorKind, Result, Value};

/// A time further off than this is as good as never, and more than a store takes.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// The milliseconds from 1970 to 2001. A delay of so many is a time under the wrong name.
const LEAST_TIME: i64 = 1_000_000_000_000;
/// The microseconds from 1970 to 2001. As milliseconds they reach past the year 33,000.
const LEAST_MICROS: i64 = 1000 * LEAST_TIME;
/// Ten years. A time is taken for seconds if it would then be no more milliseconds away than this.
const NEAR_FUTURE: i64 = 10 * 365 * 24 * 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Millis,
    Seconds,
    /// Milliseconds since 1970.
    Time,
    /// The milliseconds between repeats. ActiveMQ waits as long at first, if it is given no delay.
    Period,
    /// The number of deliveries after the first.
    Repeat,
    Cron,
}

/// The name of a property or an annotation that says when to deliver a message.
#[derive(Clone, Copy, Debug)]
pub struct DelayKey {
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

impl DelayKey {
    /// `None` for a name that has nothing to do with schedules.
    pub fn of(name: &str) -> Option<Self> {
        const ALL: [(&str, Meaning, bool); 13] = [
            // Qpid JMS, ActiveMQ and Artemis.
            ("x-opt-delivery-time", Meaning::Time, false),
            ("x-opt-delivery-delay", Meaning::Millis, false),
            // ActiveMQ.
            ("AMQ_SCHEDULED_DELAY", Meaning::Millis, true),
            ("AMQ_SCHEDULED_PERIOD", Meaning::Period, true),
            ("AMQ_SCHEDULED_REPEAT", Meaning::Repeat, false),
            ("AMQ_SCHEDULED_CRON", Meaning::Cron, false),
            ("x-opt-delivery-period", Meaning::Period, false),
            ("x-opt-delivery-repeat", Meaning::Repeat, false),
            ("x-opt-delivery-cron", Meaning::Cron, false),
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

    /// A number of any type, or one in a string; a span or a time is in milliseconds, rounded up.
    fn number(self, value: &Value) -> Option<i64> {
        let scale: i32 = if self.meaning == Meaning::Seconds { 1000 } else { 1 };
        let text = value.as_str().map(str::trim);
        if let Some(whole) = value.as_i64().or_else(|| text?.parse().ok()) {
            return Some(whole.saturating_mul(scale.into()));
        }
        let real = value.as_f64().or_else(|| text?.parse().ok()).filter(|it| it.is_finite())?;
        (real * f64::from(scale)).ceil().clamp(-9e18, 9e18).to_string().parse().ok()
    }
}

/// Reads the schedule of one message, whose period depends on what else it asks for.
#[derive(Clone, Copy, Debug)]
pub struct DelayRequest {
    now: i64,
    /// Whether it says that it has no repeats.
    is_once: bool,
    /// Whether it asks to wait by something other than a period.
    has_delay: bool,
}

impl DelayRequest {
    /// `all` is everything that the message asks for, and `now` is in milliseconds since 1970.
    pub fn new(now: i64, all: impl IntoIterator<Item = (DelayKey, impl Borrow<Value>)>) -> Self {
        let mut request = Self { now, is_once: false, has_delay: false };
        for (key, value) in all {
            match (key.meaning, key.number(value.borrow())) {
                (Meaning::Repeat, Some(0)) => request.is_once = true,
                (Meaning::Millis | Meaning::Seconds, Some(1..)) => request.has_delay = true,
                (Meaning::Time, Some(at)) if at > now => request.has_delay = true,
                _ => {}
            }
        }
        request
    }

    /// For a message that is still being made, and may yet say that it has no repeats.
    pub(crate) fn unfinished(now: i64) -> Self {
        Self { now, is_once: true, has_delay: true }
    }

    /// Gives `None` if the value asks for nothing, and an error if it cannot be honoured.
    pub fn read(self, key: DelayKey, value: &Value) -> Result<Option<Due>> {
        use Meaning::{Cron, Millis, Period, Repeat, Seconds, Time};

        if *value == Value::Null || value.as_str().is_some_and(|text| text.trim().is_empty()) {
            return Ok(None);
        }
        let is_soon = |at: i64| (1..=NEAR_FUTURE).contains(&at.saturating_sub(self.now));
        let problem = match (key.meaning, key.number(value)) {
            (Period | Repeat | Cron, Some(0)) => return Ok(None),
            (Repeat | Cron, _) => {
                "AQ delivers a message once, and has no cron or repeat; send a message with a \
                 delay for each time"
            }
            (Period, _) if !self.is_once => {
                "AQ delivers a message once, and has no cron or repeat; a period needs a repeat of 0"
            }
            (Period, Some(_)) if self.has_delay => return Ok(None),
            (Time, Some(LEAST_MICROS..)) => {
                "it must be milliseconds since 1970, and this looks like micro- or nanoseconds"
            }
            (Time, Some(at)) if is_soon(at.saturating_mul(1000)) => {
                "it must be milliseconds since 1970, and this looks like seconds"
            }
            (Time, Some(at)) => return Ok(Some(Due::At(at))),
            (Time, None) => "it must be a number of milliseconds since 1970",
            (Millis | Period, Some(LEAST_TIME..)) => {
                "it must be a number of milliseconds to wait, and this looks like a point in time"
            }
            (Seconds, Some(LEAST_TIME..)) => {
                "it must be a number of seconds to wait, and this looks like a point in time"
            }
            (_, Some(millis)) => return Ok(Some(Due::After(millis))),
            (Millis | Period, None) => "it must be a number of milliseconds",
            (Seconds, None) => "it must be a number of seconds",
        };
        let shown = match value {
            Value::String(text) => format!("{text:?}"),
            Value::Char(symbol) => format!("the character {symbol:?}"),
            Value::Bytes(_) => "neither a number nor a string".to_owned(),
            _ => value.to_string(),
        };
        let name = key.name;
        let text = format!("{name} is {shown:.60}, which cannot be honoured: {problem}");
        Err(Error::new(ErrorKind::InvalidInput, text))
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
