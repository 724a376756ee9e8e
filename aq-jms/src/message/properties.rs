//! The names that properties may have, and those that mean something to the provider.

use std::time::SystemTime;

use aq_core::Value;
use aq_core::ext::jms::{self, EXCEPTION_QUEUE, GROUP_ID, to_millis};

use super::wrong_format;
use crate::delay::{DelayKey, DelayRequest, Due};
use crate::error::{Error, ErrorKind, Result};

pub(crate) const RECEIVED_AT: &str = "JMSXRcvTimestamp";
pub(crate) const STATE: &str = "JMSXState";
pub(crate) const ORIGINAL_ID: &str = "JMS_OracleOriginalMessageID";
const DELAY: &str = "JMS_OracleDelay";

pub(crate) const SUPPORTED_JMSX: [&str; 7] = [
    "JMSXAppID",
    jms::DELIVERY_COUNT,
    GROUP_ID,
    jms::GROUP_SEQUENCE,
    RECEIVED_AT,
    STATE,
    jms::USER,
];

/// No property may have these names, since a selector would read the header instead.
const HEADERS: [&str; 6] = [
    "JMSPriority",
    "JMSTimestamp",
    "JMSMessageID",
    "JMSCorrelationID",
    "JMSType",
    "JMSDeliveryMode",
];

pub(super) fn check(name: &str, value: &Value) -> Result<()> {
    if name.is_empty() || name.contains(char::is_control) || HEADERS.contains(&name) {
        let shown = format!("{name:?}");
        let text = format!(
            "{shown:.130} cannot name a property: a name is not empty, has no control character \
             and is not a header's"
        );
        return Err(Error::new(ErrorKind::IllegalArgument, text));
    }
    let read = |key| DelayRequest::unfinished(to_millis(SystemTime::now())).read(key, value);
    let due = DelayKey::of(name).map_or(Ok(None), read);
    let needed = match (name, due.map_err(|error| wrong_format(error.to_string()))?) {
        _ if *value == Value::Null => return Ok(()),
        (GROUP_ID | EXCEPTION_QUEUE, _) if value.as_str().is_none() => "a string",
        (DELAY, Some(Due::After(..0))) => "a number of seconds, 0 or more",
        _ => return Ok(()),
    };
    Err(wrong_format(format!("the property {name} must be {needed}")))
}
