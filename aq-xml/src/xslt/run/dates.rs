//! EXSLT's dates module. As it specifies, a date that is not valid gives an empty string or NaN.

use std::time::SystemTime;

use super::Runtime;
use crate::Value;
use crate::error::Result;
use crate::xpath::ast::Expr;
use crate::xpath::eval::Focus;
use crate::xpath::functions::for_each_string;
use crate::xpath::object::{Object, Text};
use crate::xslt::dates::{Duration, Moment};
use crate::xslt::library::Dates;

fn text(value: Option<impl ToString>) -> Value<'static> {
    value.map(|value| value.to_string()).unwrap_or_default().into()
}

impl<'a> Runtime<'a> {
    #[inline(never)]
    pub(super) fn dates(
        &mut self,
        function: Dates,
        arguments: &'a [Expr],
        at: &Focus<'a>,
    ) -> Result<Object<'a>> {
        let budget = &self.budget.clone();
        let now = Moment::at(*self.now.get_or_insert_with(SystemTime::now));
        let mut string = |index: usize| match arguments.get(index) {
            Some(argument) => argument.string(self, at),
            None => Ok(Text::Owned(text(now).to_text().into_owned())),
        };
        let value = match function {
            Dates::Now => text(now),
            Dates::Field(field) => {
                let value = Moment::parse(&string(0)?).and_then(|moment| moment.field(field));
                value.unwrap_or_else(|| field.missing())
            }
            Dates::Add => {
                let both = Moment::parse(&string(0)?).zip(Duration::parse(&string(1)?));
                text(both.and_then(|(moment, duration)| moment.plus(duration)))
            }
            Dates::AddDuration => {
                let both = Duration::parse(&string(0)?).zip(Duration::parse(&string(1)?));
                text(both.and_then(|(first, second)| first.plus(second)))
            }
            Dates::Difference => {
                let both = Moment::parse(&string(0)?).zip(Moment::parse(&string(1)?));
                text(both.and_then(|(start, end)| start.until(end)))
            }
            Dates::Seconds => {
                let given = string(0)?;
                let span = Duration::parse(&given).or_else(|| Moment::parse(&given)?.since_1970());
                span.and_then(Duration::seconds).unwrap_or(f64::NAN).into()
            }
            Dates::Format => {
                let (moment, pattern) = (Moment::parse(&string(0)?), string(1)?);
                let _memory = budget.charge(pattern.len().saturating_mul(32))?;
                let written = moment.map(|moment| moment.format(&pattern)).transpose()?;
                budget.check_output(written.as_ref().map_or(0, String::len))?;
                text(written)
            }
            Dates::Parse => {
                let (given, pattern) = (string(0)?, string(1)?);
                let _memory = budget.charge(pattern.len().saturating_mul(32))?;
                text(Moment::parse_by(&given, &pattern)?)
            }
            Dates::Duration => text(match arguments.first() {
                Some(seconds) => Duration::of_seconds(seconds.number(self, at)?),
                None => now.and_then(Moment::since_1970),
            }),
            Dates::Sum => {
                let nodes = arguments[0].nodes(self, at)?;
                let mut sum = (!nodes.is_empty()).then(Duration::default);
                for_each_string(Object::Nodes(nodes), budget, |term| {
                    sum = sum.and_then(|sum| sum.plus(Duration::parse(&term)?));
                    Ok(())
                })?;
                text(sum)
            }
        };
        Ok(value.into())
    }
}
