//! Named values in order, which print as JSON for programs and as text for people.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::columns::aligned;
use crate::output::printable;

#[derive(Clone, Default)]
pub(crate) struct Record(Vec<Field>);

#[derive(Clone)]
struct Field {
    name: &'static str,
    json: Box<RawValue>,
    /// For people, where the JSON would not do.
    text: Option<String>,
}

impl Record {
    pub(crate) fn field(mut self, name: &'static str, value: impl Serialize) -> Self {
        // Only plain data comes here, which always serialises.
        self.0.push(Field { name, json: to_raw_value(&value).unwrap_or_default(), text: None });
        self
    }

    /// Gives the latest field another form for people.
    pub(crate) fn shown_as(mut self, text: impl Into<Option<String>>) -> Self {
        if let Some(field) = self.0.last_mut() {
            field.text = text.into();
        }
        self
    }

    /// Seconds in JSON.
    pub(crate) fn duration(self, name: &'static str, span: impl Into<Option<Duration>>) -> Self {
        let span = span.into();
        self.field(name, span.map(|span| span.as_secs_f64())).shown_as(span.map(duration_text))
    }

    pub(crate) fn time(self, name: &'static str, time: impl Into<Option<SystemTime>>) -> Self {
        let text = |time| {
            let time = chrono::DateTime::<chrono::Utc>::from(time);
            time.to_rfc3339_opts(chrono::SecondsFormat::Micros, true)
        };
        self.field(name, time.into().map(text))
    }

    pub(crate) fn to_json_line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }

    pub(crate) fn to_row(&self) -> String {
        self.cells().join("\t") + "\n"
    }

    /// One line for each field.
    pub(crate) fn to_list(&self) -> String {
        let rows = self.0.iter().map(|field| vec![field.name.to_owned(), field.cell()]);
        aligned(&Vec::from_iter(rows), &[], None)
    }

    fn cells(&self) -> Vec<String> {
        self.0.iter().map(Field::cell).collect()
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|field| (field.name, &field.json)))
    }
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
