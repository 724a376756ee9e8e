//! Named values in order, which print as JSON for programs and as text for people.

use std::time::{Duration, SystemTime};

use aq_forms::values::Time;
use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::columns::aligned;
use crate::output::printable;

#[derive(Clone, Default)]
pub(crate) struct Record(Vec<Field>);

#[derive(Clone)]
struct Field {
    name: String,
    json: Box<RawValue>,
    /// For people, where the JSON would not do.
    text: Option<String>,
}

impl Record {
    /// The fields of one of the forms that HTTP gives too.
    pub(crate) fn of(form: impl Serialize) -> Self {
        Self::default().and(form)
    }

    /// Adds the fields of such a form.
    pub(crate) fn and(self, form: impl Serialize) -> Self {
        serde_json::Deserializer::from_str(&json_line(form))
            .deserialize_map(self)
            .unwrap_or_default()
    }

    /// Gives a field another form for people.
    pub(crate) fn showing(mut self, name: &str, text: impl Into<Option<String>>) -> Self {
        if let Some(field) = self.0.iter_mut().find(|field| field.name == name) {
            field.text = text.into();
        }
        self
    }

    pub(crate) fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|field| !names.contains(&&*field.name));
        self
    }

    pub(crate) fn field(mut self, name: &'static str, value: impl Serialize) -> Self {
        // Only plain data comes here, which always serialises.
        let json = to_raw_value(&value).unwrap_or_default();
        self.0.push(Field { name: name.to_owned(), json, text: None });
        self
    }

    /// Seconds in JSON.
    pub(crate) fn duration(self, name: &'static str, span: impl Into<Option<Duration>>) -> Self {
        let span = span.into();
        self.field(name, span.map(|span| span.as_secs_f64())).showing(name, span.map(duration_text))
    }

    pub(crate) fn time(self, name: &'static str, time: impl Into<Option<SystemTime>>) -> Self {
        self.field(name, time.into().map(Time))
    }

    /// Each name with its value as `apply`'s file has it, where a duration is a text with its unit.
    pub(crate) fn into_written(self) -> impl Iterator<Item = (String, Value)> {
        self.0.into_iter().map(|Field { name, json, text }| match text {
            Some(durations) => (name, durations.replace(',', ", ").into()),
            None => (name, serde_json::from_str(json.get()).unwrap_or_default()),
        })
    }

    pub(crate) fn to_json_line(&self) -> String {
        json_line(self)
    }

    pub(crate) fn to_row(&self) -> String {
        self.cells().join("\t") + "\n"
    }

    /// One line for each field.
    pub(crate) fn to_list(&self) -> String {
        let rows = self.0.iter().map(|field| vec![field.name.clone(), field.cell()]);
        aligned(&Vec::from_iter(rows), &[], None)
    }

    fn cells(&self) -> Vec<String> {
        self.0.iter().map(Field::cell).collect()
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|field| (&field.name, &field.json)))
    }
}

impl<'de> Visitor<'de> for Record {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a form")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut form: A) -> Result<Self, A::Error> {
        while let Some((name, json)) = form.next_entry::<_, Box<RawValue>>()? {
            let text = serde_json::from_str(json.get()).ok().as_ref().and_then(as_durations);
            self.0.push(Field { name, json, text });
        }
        Ok(self)
    }
}

/// In a form, a number with a fraction is seconds, and a count has none.
fn as_durations(value: &Value) -> Option<String> {
    if let Some(list) = value.as_array() {
        return Some(list.iter().map(as_durations).collect::<Option<Vec<_>>>()?.join(","));
    }
    // Half a microsecond makes up for a float that falls just short of a whole millisecond.
    let seconds = value.as_f64().filter(|_| value.is_f64())? + 0.5e-6;
    Duration::try_from_secs_f64(seconds).ok().map(duration_text)
}

pub(crate) fn json_line(form: impl Serialize) -> String {
    serde_json::to_string(&form).unwrap_or_default() + "\n"
}

impl Field {
    fn is_number(&self) -> bool {
        self.json.get().starts_with(|first: char| first == '-' || first.is_ascii_digit())
    }

    /// The value on one line, whatever a user put in it.
    fn cell(&self) -> String {
        let from_json = || match serde_json::from_str(self.json.get()) {
            Ok(Value::Null) => "-".to_owned(),
            Ok(Value::Bool(truth)) => if truth { "yes" } else { "no" }.to_owned(),
            Ok(Value::String(text)) => text,
            _ => self.json.get().to_owned(),
        };
        let text = self.text.clone().unwrap_or_else(from_json);
        printable(text.replace('\n', "\\n").replace('\t', "\\t").as_bytes())
    }
}

/// To the millisecond, in a form that the options take.
pub(crate) fn duration_text(span: Duration) -> String {
    let rounded = Duration::new(span.as_secs(), span.subsec_millis() * 1_000_000);
    humantime::format_duration(rounded).to_string()
}

/// To the second, in a form that the options take.
pub(crate) fn time_text(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Columns under a heading; nothing for no records.
pub(crate) fn table(records: &[Record]) -> String {
    let Some(first) = records.first() else { return String::new() };
    let names = first.0.iter().map(|field| field.name.to_uppercase()).collect();
    let rows: Vec<_> = [names].into_iter().chain(records.iter().map(Record::cells)).collect();
    let is_numeric = |column| records.iter().filter_map(|r| r.0.get(column)).any(Field::is_number);
    aligned(&rows, &Vec::from_iter((0..first.0.len()).map(is_numeric)), terminal_width())
}

/// `None` if standard output is no terminal, since a program must get whole values.
fn terminal_width() -> Option<usize> {
    console::Term::stdout().size_checked().map(|(_, columns)| columns.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_form_keeps_its_order_and_shows_seconds_as_durations() {
        let form = r#"{"z":3,"wait":31536000.1,"steps":[0.0,90.5],"none":null,"a":"1.5"}"#;
        let record = super::Record::of(serde_json::value::RawValue::from_string(form.into()).ok());
        assert_eq!(
            record.to_row(),
            "3\t11months 30days 3h 50m 24s 100ms\t0s,1m 30s 500ms\t-\t1.5\n"
        );
        assert_eq!(record.to_json_line().trim_end(), form);
    }
}
