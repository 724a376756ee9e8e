//! A TOML table that is read key by key, with errors that give the line and column.

use std::fmt::Display;

use aq_core::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(super) struct Table<'a> {
    text: &'a str,
    start: usize,
    /// Those that have not been asked for, in the order written.
    entries: Vec<Entry<'a>>,
    asked: Vec<&'static str>,
}

pub(super) struct Entry<'a> {
    text: &'a str,
    pub(super) key: String,
    start: usize,
    value: DeValue<'a>,
}

fn error_at(text: &str, offset: usize, problem: impl Display) -> Error {
    let before = text.get(..offset).unwrap_or(text);
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    Error::invalid(format!("line {line}, column {column}: {problem}"))
}

impl<'a> Table<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| {
            error_at(text, error.span().unwrap_or_default().start, error.message())
        })?;
        Ok(Self::new(text, 0, table.into_inner()))
    }

    fn new(text: &'a str, start: usize, table: DeTable<'a>) -> Self {
        let entry = |(key, value): (Spanned<std::borrow::Cow<'a, str>>, Spanned<_>)| Entry {
            text,
            start: key.span().start,
            key: key.into_inner().into_owned(),
            value: value.into_inner(),
        };
        let mut entries: Vec<Entry<'a>> = table.into_iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.start);
        Self { text, start, entries, asked: Vec::new() }
    }

    pub(super) fn error(&self, problem: impl Display) -> Error {
        error_at(self.text, self.start, problem)
    }

    pub(super) fn take(&mut self, key: &'static str) -> Option<Entry<'a>> {
        self.asked.push(key);
        let index = self.entries.iter().position(|entry| entry.key == key)?;
        Some(self.entries.remove(index))
    }

    pub(super) fn require(&mut self, key: &'static str) -> Result<Entry<'a>> {
        self.take(key).ok_or_else(|| self.error(format_args!("this step needs `{key}`")))
    }

    pub(super) fn string(&mut self, key: &'static str) -> Result<Option<String>> {
        self.take(key).map(|entry| entry.string()).transpose()
    }

    pub(super) fn flag(&mut self, key: &'static str) -> Result<bool> {
        let Some(entry) = self.take(key) else { return Ok(false) };
        entry.value.as_bool().ok_or_else(|| entry.is_not("true or false"))
    }

    /// A list of strings, or one alone.
    pub(super) fn strings(&mut self, key: &'static str) -> Result<Vec<String>> {
        let items = self.take(key).map(Entry::into_items).unwrap_or_default();
        items.iter().map(Entry::string).collect()
    }

    /// A list of tables, or one alone.
    pub(super) fn tables(&mut self, key: &'static str) -> Result<Vec<Self>> {
        let items = self.take(key).map(Entry::into_items).unwrap_or_default();
        items.into_iter().map(Entry::into_table).collect()
    }

    /// The values in a table and in those inside it, in the order written, under dotted keys.
    pub(super) fn leaves(&mut self, key: &'static str) -> Result<Vec<Entry<'a>>> {
        let Some(top) = self.take(key) else { return Ok(Vec::new()) };
        let (mut open, mut leaves) = (top.into_table()?.entries, Vec::new());
        while let Some(entry) = open.pop() {
            if !entry.value.is_table() {
                leaves.push(entry);
                continue;
            }
            let outer = entry.key.clone();
            let inner = entry.into_table()?.entries.into_iter();
            open.extend(inner.map(|it| Entry { key: format!("{outer}.{}", it.key), ..it }));
        }
        leaves.sort_by_key(|entry| entry.start);
        Ok(leaves)
    }

    /// A key that nobody asked for is most likely misspelt.
    pub(super) fn finish(self) -> Result<()> {
        let Some(entry) = self.entries.first() else { return Ok(()) };
        let (key, known) = (&entry.key, self.asked.join(", "));
        Err(entry.error(format_args!("`{key:.200}` is not known here; use one of: {known}")))
    }
}

impl<'a> Entry<'a> {
    pub(super) fn error(&self, problem: impl Display) -> Error {
        error_at(self.text, self.start, problem)
    }

    fn is_not(&self, wanted: &str) -> Error {
        let (key, found) = (&self.key, self.value.type_str());
        self.error(format_args!("`{key:.200}` must be {wanted}, but its type is {found}"))
    }

    pub(super) fn is_string(&self) -> bool {
        self.value.is_str()
    }

    pub(super) fn string(&self) -> Result<String> {
        self.value.as_str().map(str::to_owned).ok_or_else(|| self.is_not("a string"))
    }

    /// A string is an expression, and a number or a boolean stands for itself.
    pub(super) fn expression(&self) -> Result<String> {
        match &self.value {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Boolean(truth) => Ok(truth.to_string()),
            DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str().to_owned()),
            DeValue::Float(number) if !number.as_str().contains('n') => {
                Ok(number.as_str().to_owned())
            }
            _ => Err(self.is_not("a string, a decimal number or a boolean")),
        }
    }

    fn into_items(self) -> Vec<Self> {
        let DeValue::Array(items) = self.value else { return vec![self] };
        let item = |value: Spanned<DeValue<'a>>| Self {
            text: self.text,
            key: self.key.clone(),
            start: value.span().start,
            value: value.into_inner(),
        };
        items.into_iter().map(item).collect()
    }

    fn into_table(self) -> Result<Table<'a>> {
        match self.value {
            DeValue::Table(table) => Ok(Table::new(self.text, self.start, table)),
            _ => Err(self.is_not("a table")),
        }
    }
}
