//! The names that properties may have, and those that mean something to the provider.

use aq_core::expr::Rule;
use aq_core::{Limits, Value};

use super::wrong_format;
use crate::{Error, ErrorKind, Result};

pub(super) const GROUP_ID: &str = "JMSXGroupID";
pub(super) const DELIVERY_COUNT: &str = "JMSXDeliveryCount";
pub(super) const USER_ID: &str = "JMSXUserID";
pub(super) const RECEIVED_AT: &str = "JMSXRcvTimestamp";
pub(super) const STATE: &str = "JMSXState";
pub(super) const DELAY: &str = "JMS_OracleDelay";
pub(super) const EXCEPTION_QUEUE: &str = "JMS_OracleExcpQ";
pub(super) const ORIGINAL_ID: &str = "JMS_OracleOriginalMessageID";
/// The publishing connection, by which a `no_local` subscription's selector knows its own.
pub(crate) const ORIGIN: &str = "JMS_AQOrigin";

pub(crate) const SUPPORTED_JMSX: [&str; 7] =
    ["JMSXAppID", DELIVERY_COUNT, GROUP_ID, "JMSXGroupSeq", RECEIVED_AT, STATE, USER_ID];

const KEYWORDS: [&str; 11] =
    ["NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"];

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
    if !is_identifier(name) || HEADERS.contains(&name) {
        let shown = format!("{name:?}");
        let text = format!(
            "{shown:.130} cannot name a property: use a Java identifier that is neither a \
             selector keyword nor a header"
        );
        return Err(Error::new(ErrorKind::IllegalArgument, text));
    }
    let needed = match name {
        _ if *value == Value::Null => return Ok(()),
        GROUP_ID | EXCEPTION_QUEUE if value.as_str().is_none() => "a string",
        DELAY if value.as_i64().is_none_or(i64::is_negative) => "a number of seconds, 0 or more",
        _ => return Ok(()),
    };
    Err(wrong_format(format!("the property {name} must be {needed}")))
}

fn is_identifier(name: &str) -> bool {
    let may_occur = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '\u{80}'..);
    // Which other characters are letters is for the selector parser to say.
    let parses = || Rule::parse_selector(&format!("{name} IS NULL"), &Limits::default()).is_ok();
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| may_occur(c) && !c.is_whitespace())
        && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(name))
        && (name.is_ascii() || parses())
}
