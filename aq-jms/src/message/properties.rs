//! The names that properties may have, and those that mean something to the provider.

use std::time::SystemTime;

use aq_core::Value;

use super::wrong_format;
use crate::outgoing::to_millis;
use crate::schedule::{Due, Spelling, Wishes};
use crate::{Error, ErrorKind, Result};

pub(super) const GROUP_ID: &str = "JMSXGroupID";
pub(super) const DELIVERY_COUNT: &str = "JMSXDeliveryCount";
pub(super) const USER_ID: &str = "JMSXUserID";
pub(super) const RECEIVED_AT: &str = "JMSXRcvTimestamp";
pub(super) const STATE: &str = "JMSXState";
const DELAY: &str = "JMS_OracleDelay";
pub(super) const EXCEPTION_QUEUE: &str = "JMS_OracleExcpQ";
pub(super) const ORIGINAL_ID: &str = "JMS_OracleOriginalMessageID";
/// The publishing connection, by which a `no_local` subscription's selector knows its own.
pub(crate) const ORIGIN: &str = "JMS_AQOrigin";

pub(crate) const SUPPORTED_JMSX: [&str; 7] =
    ["JMSXAppID", DELIVERY_COUNT, GROUP_ID, "JMSXGroupSeq", RECEIVED_AT, STATE, USER_ID];

/// A selector would read the header, and never a property of that name.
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
    let read = |spelling| Wishes::unfinished(to_millis(SystemTime::now())).read(spelling, value);
    let due = Spelling::of(name).map_or(Ok(None), read);
    let needed = match (name, due.map_err(|error| wrong_format(error.to_string()))?) {
        _ if *value == Value::Null => return Ok(()),
        (GROUP_ID | EXCEPTION_QUEUE, _) if value.as_str().is_none() => "a string",
        (DELAY, Some(Due::After(..0))) => "a number of seconds, 0 or more",
        _ => return Ok(()),
    };
    Err(wrong_format(format!("the property {name} must be {needed}")))
}
