//! Sets properties and headers from the body.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use aq_core::expr::{Expression, Subject};
use aq_core::{BodyKind, Error, Limits, Message, Result, Value};
use serde::{Deserialize, Serialize};

use crate::failure;
use crate::json::Json;
use crate::stage::{Local, check_bytes, check_deadline};

/// A step that sets properties and headers by expression, and leaves the body as it is.
///
/// Every expression reads the unchanged message. One that gives NULL changes nothing.
///
/// ```
/// let labels = aq_transform::Headers::new()
///     .property("region", "upper(source.user_data.customer.region)")
///     .correlation("'order-' || source.user_data.id");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Headers(pub(crate) Spec);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Spec {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    properties: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    remove_properties: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<Header, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Header {
    Correlation,
    MessageType,
    GroupKey,
    Priority,
}

impl Headers {
    /// A step that sets nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a property. A number that neither a long nor a double holds exactly becomes text.
    pub fn property(mut self, name: impl Into<String>, expression: impl Into<String>) -> Self {
        self.0.properties.insert(name.into(), expression.into());
        self
    }

    /// Removes the property of exactly this name, before any is set.
    pub fn remove_property(mut self, name: impl Into<String>) -> Self {
        self.0.remove_properties.insert(name.into());
        self
    }

    /// Sets the correlation.
    pub fn correlation(self, expression: impl Into<String>) -> Self {
        self.header(Header::Correlation, expression.into())
    }

    /// Sets the message type, which JMS calls `JMSType`.
    pub fn message_type(self, expression: impl Into<String>) -> Self {
        self.header(Header::MessageType, expression.into())
    }

    /// Sets the group key, which orders messages if it is set at enqueue.
    pub fn group_key(self, expression: impl Into<String>) -> Self {
        self.header(Header::GroupKey, expression.into())
    }

    /// Sets the priority, which orders messages if it is set at enqueue.
    pub fn priority(self, expression: impl Into<String>) -> Self {
        self.header(Header::Priority, expression.into())
    }

    fn header(mut self, header: Header, expression: String) -> Self {
        self.0.headers.insert(header, expression);
        self
    }
}

enum Target {
    Property(String),
    Header(Header),
}

impl Target {
    fn describe(&self) -> String {
        match self {
            Self::Property(name) => format!("property `{name:.200}`"),
            Self::Header(Header::Correlation) => "the correlation".to_owned(),
            Self::Header(Header::MessageType) => "the message type".to_owned(),
            Self::Header(Header::GroupKey) => "the group key".to_owned(),
            Self::Header(Header::Priority) => "the priority".to_owned(),
        }
    }

    fn evaluate(&self, expression: &Expression, subject: &Subject<'_>) -> Result<Value> {
        let json = expression.evaluate_json(subject)?;
        let parsed = Json::parse(&json)?;
        match self {
            // A value that is only copied keeps its type, but a double must not be a rounded one.
            Self::Property(_) => match (parsed.into_value()?, expression.evaluate_value(subject)) {
                (exact, Ok(Value::Double(_)) | Err(_)) => Ok(exact),
                (_, typed) => typed,
            },
            Self::Header(_) => Ok(parsed.into_text()?.map_or(Value::Null, |text| (*text).into())),
        }
    }

    fn set(&self, message: Message, value: Value) -> Result<Message> {
        Ok(match (self, value) {
            (_, Value::Null) => message,
            (Self::Property(name), value) => {
                message.without_property(name).with_property(name, value)
            }
            (Self::Header(Header::Correlation), text) => message.with_correlation(text.to_string()),
            (Self::Header(Header::MessageType), text) => {
                message.with_message_type(text.to_string())
            }
            (Self::Header(Header::GroupKey), text) => message.with_group_key(text.to_string()),
            (Self::Header(Header::Priority), text) => {
                let text = text.to_string();
                let wrong =
                    |_| failure(format!("{text:.40} is not a whole number of up to 32 bits"));
                message.with_priority(text.trim().parse().map_err(wrong)?)
            }
        })
    }
}

impl Spec {
    pub(crate) fn compile(self, limits: &Limits) -> Result<Compiled> {
        if self.properties.contains_key("") {
            return Err(Error::invalid("a property has an empty name"));
        }
        let properties = self.properties.into_iter().map(|(name, it)| (Target::Property(name), it));
        let headers = self.headers.into_iter().map(|(header, it)| (Target::Header(header), it));
        let compile = |(target, text): (Target, String)| match Expression::parse(&text, limits) {
            Ok(expression) => Ok((target, expression)),
            Err(error) => {
                Err(error.context(format_args!("the expression for {}", target.describe())))
            }
        };
        let settings = properties.chain(headers).map(compile).collect::<Result<_>>()?;
        Ok(Compiled {
            settings,
            removals: self.remove_properties,
            most_bytes: limits.transform_bytes,
        })
    }
}

pub(crate) struct Compiled {
    settings: Vec<(Target, Expression)>,
    removals: BTreeSet<String>,
    most_bytes: usize,
}

impl Local for Compiled {
    fn run(&self, source: Message, deadline: Instant) -> Result<Message> {
        let subject = Subject::new(&source).with_deadline(deadline);
        let mut message =
            self.removals.iter().fold(source.clone(), |left, name| left.without_property(name));
        let mut bytes = 0;
        for (target, expression) in &self.settings {
            let set = target.evaluate(expression, &subject).and_then(|value| {
                bytes += value.as_str().map_or(0, str::len);
                check_bytes(bytes, self.most_bytes).and_then(|()| target.set(message, value))
            });
            message =
                set.map_err(|e| e.context(format_args!("cannot set {}", target.describe())))?;
            check_deadline(deadline)?;
        }
        Ok(message)
    }

    fn takes(&self, _: BodyKind) -> bool {
        true
    }

    fn gives(&self, kind: Option<BodyKind>) -> Option<BodyKind> {
        kind
    }
}
