use crate::message::codec::property_bytes;
use crate::{Error, Limits, Message, Result};

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

/// What the W3C asks every system to pass on.
const LONGEST_STATE: usize = 512;
const MAX_MEMBERS: usize = 32;

/// A valid [W3C trace context](https://www.w3.org/TR/trace-context/).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    trace_id: u128,
    span_id: u64,
    flags: u8,
    state: Option<String>,
}

impl TraceContext {
    /// Gives `None` if an id is 0, which is no span's.
    pub fn new(trace_id: u128, span_id: u64, flags: u8) -> Option<Self> {
        (trace_id != 0 && span_id != 0).then_some(Self { trace_id, span_id, flags, state: None })
    }

    /// Reads a `traceparent` header.
    pub fn parse(traceparent: &str) -> Result<Self> {
        read_parent(traceparent).ok_or_else(|| {
            Error::invalid(
                "a traceparent must be 00-<32 hex digits>-<16>-<2>, with no id all zeros",
            )
        })
    }

    /// Adds a `tracestate` header. One that is malformed or longer than 512 bytes is left out, since
    /// the trace holds together without it.
    #[must_use]
    pub fn with_state(mut self, tracestate: &str) -> Self {
        self.state = is_state(tracestate).then(|| tracestate.to_owned());
        self
    }

    /// The id of the whole trace.
    pub fn trace_id(&self) -> u128 {
        self.trace_id
    }

    /// The id of the span.
    pub fn span_id(&self) -> u64 {
        self.span_id
    }

    /// The trace flags, of which 1 says that the span is sampled.
    pub fn flags(&self) -> u8 {
        self.flags
    }

    /// The `traceparent` header.
    pub fn traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }

    /// The `tracestate` header.
    pub fn tracestate(&self) -> Option<&str> {
        self.state.as_deref()
    }
}

fn read_parent(text: &str) -> Option<TraceContext> {
    let mut parts = text.split('-');
    let mut hex = |digits: usize| {
        let is_hex = |part: &&str| part.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        let part = parts.next().filter(|part| part.len() == digits).filter(is_hex)?;
        u128::from_str_radix(part, 16).ok()
    };
    let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    // A later version may have more parts.
    let is_known = version != 0xff && (version > 0 || parts.next().is_none());
    TraceContext::new(trace_id, span_id.try_into().ok()?, flags.try_into().ok()?)
        .filter(|_| is_known)
}

fn is_state(text: &str) -> bool {
    let is_key = |b: u8| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'*' | b'/' | b'@');
    let is_value = |b: u8| matches!(b, b' '..=b'~') && b != b'=';
    let is_member = |member: &str| {
        member.split_once('=').is_some_and(|(key, value)| {
            let fits = |part: &str| (1..=256).contains(&part.len());
            fits(key) && fits(value) && key.bytes().all(is_key) && value.bytes().all(is_value)
        })
    };
    let mut members =
        text.split(',').map(|m| m.trim_matches([' ', '\t'])).filter(|m| !m.is_empty());
    text.len() <= LONGEST_STATE
        && (1..=MAX_MEMBERS).contains(&members.clone().count())
        && members.all(is_member)
}

impl<T> Message<T> {
    /// The trace that it is part of, if its property `traceparent` is valid.
    pub fn trace_context(&self) -> Option<TraceContext> {
        let text = |name| self.property(name)?.as_str();
        Some(read_parent(text(PARENT)?)?.with_state(text(STATE).unwrap_or_default()))
    }

    /// Makes it part of a trace, in place of the one in which it is sent.
    #[must_use]
    pub fn with_trace_context(mut self, context: &TraceContext) -> Self {
        set_trace_context(&mut self, context);
        self
    }
}

/// As [`Message::with_trace_context`], in place.
pub fn set_trace_context<T>(message: &mut Message<T>, context: &TraceContext) {
    let properties = message.properties_mut();
    properties.insert(PARENT.to_owned(), context.traceparent().into());
    match context.tracestate() {
        Some(state) => properties.insert(STATE.to_owned(), state.into()),
        None => properties.remove(STATE),
    };
}

/// After a transformation it stays in its trace, unless that put it in another or left no room.
pub fn stay_in_trace<T>(message: &mut Message<T>, context: &TraceContext, limits: &Limits) {
    match message.trace_context() {
        None if has_room_for_trace(message, context, limits) => set_trace_context(message, context),
        Some(own) if own == *context && !has_room(message, 0, 0, limits) => {
            message.properties_mut().remove(PARENT);
            message.properties_mut().remove(STATE);
        }
        _ => {}
    }
}

/// Tracing must never be why a send fails.
pub fn has_room_for_trace<T>(
    message: &Message<T>,
    context: &TraceContext,
    limits: &Limits,
) -> bool {
    let state = context.tracestate().map_or(0, |state| STATE.len() + state.len());
    let bytes = PARENT.len() + context.traceparent().len() + state;
    has_room(message, 1 + usize::from(state > 0), bytes, limits)
}

fn has_room<T>(message: &Message<T>, properties: usize, bytes: usize, limits: &Limits) -> bool {
    message.properties().len() + properties <= limits.properties
        && property_bytes(message) + bytes <= limits.property_bytes
}

#[cfg(test)]
mod tests {
    use super::TraceContext;

    const VALID: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

    #[test]
    fn only_a_valid_traceparent_is_read() {
        assert_eq!(TraceContext::parse(VALID).unwrap().traceparent(), VALID);
        let later = VALID.replacen("00", "07", 1) + "-more";
        assert_eq!(TraceContext::parse(&later).unwrap().traceparent(), VALID);
        for bad in [
            String::new(),
            VALID.to_uppercase(),
            format!("{VALID}-more"),
            format!("{VALID}\r\n"),
            VALID.replacen("00", "ff", 1),
            VALID.replace("-0af", "-+af"),
            VALID.replace("-01", "-é"),
            VALID.replace("00f067aa0ba902b7", &"0".repeat(16)),
            VALID.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
        ] {
            assert!(TraceContext::parse(&bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_malformed_tracestate_is_left_out() {
        let is_kept = |state: &str| {
            TraceContext::parse(VALID).unwrap().with_state(state).tracestate() == Some(state)
        };
        assert!(is_kept("a=1") && is_kept("t@sys=x y, b=2"));
        let (long, many) = (format!("a={0},b={0}", "x".repeat(256)), ["a=1"; 33].join(","));
        for bad in ["", "a", "A=1", "a=", "a=1=2", "a=1\r\nb=2", &long, &many] {
            assert!(!is_kept(bad), "{bad}");
        }
    }
}
