//! The messages that a transaction coordinator takes.

use bytes::Bytes;
use fe2o3_amqp_types::definitions::{AmqpError, Error};
use fe2o3_amqp_types::primitives::Value;
use fe2o3_amqp_types::transaction::TransactionId;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::error;
use super::frame::decode_value;

const AMQP_VALUE: (u64, &str) = (0x77, "amqp:amqp-value:*");
const DECLARE: (u64, &str) = (0x31, "amqp:declare:list");
const DISCHARGE: (u64, &str) = (0x32, "amqp:discharge:list");
const LONGEST: usize = 4096;

#[derive(Debug)]
pub(crate) enum Control {
    Declare,
    Discharge { id: TransactionId, fails: bool },
}

impl Control {
    pub(crate) fn encode(self) -> Bytes {
        let with = |(code, _): (u64, &str), value| describe(Descriptor::Code(code), value);
        let body = match self {
            Self::Declare => with(DECLARE, Value::List(Vec::new())),
            Self::Discharge { id, fails } => {
                with(DISCHARGE, Value::List(vec![Value::Binary(id), fails.into()]))
            }
        };
        // Only a size past 32 bits cannot be encoded.
        serde_amqp::to_vec(&with(AMQP_VALUE, body)).unwrap_or_default().into()
    }

    pub(crate) fn decode(mut payload: &[u8]) -> Result<Self, Error> {
        while !payload.is_empty() && payload.len() <= LONGEST {
            let section: Value;
            (section, payload) = decode_value(payload)?;
            let Some(body) = described(&section, AMQP_VALUE) else { continue };
            if let Some(Value::List(fields)) = described(body, DECLARE) {
                let text = "only local transactions are supported";
                return match fields.first() {
                    None | Some(Value::Null) => Ok(Self::Declare),
                    Some(_) => Err(error(AmqpError::NotImplemented, text)),
                };
            }
            let Some(Value::List(fields)) = described(body, DISCHARGE) else { break };
            return match (fields.first(), fields.get(1)) {
                (Some(Value::Binary(id)), fail @ (None | Some(Value::Null | Value::Bool(_)))) => {
                    Ok(Self::Discharge { id: id.clone(), fails: fail == Some(&Value::Bool(true)) })
                }
                _ => break,
            };
        }
        Err(error(AmqpError::DecodeError, "a coordinator takes only declare and discharge"))
    }
}

pub(crate) fn describe(descriptor: Descriptor, value: impl Into<Value>) -> Value {
    Value::Described(Described { descriptor, value: value.into() }.into())
}

/// What is in `value`, if that has this descriptor, by its number or its name.
pub(crate) fn described<'a>(value: &'a Value, (code, name): (u64, &str)) -> Option<&'a Value> {
    let Value::Described(described) = value else { return None };
    let is_it = match &described.descriptor {
        Descriptor::Code(given) => *given == code,
        Descriptor::Name(given) => given.as_str() == name,
    };
    is_it.then_some(&described.value)
}
