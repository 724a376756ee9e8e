//! `date:format-date()` and `date:parse-date()`, whose patterns are those of Java's
//! `SimpleDateFormat`, in English.

use chrono::Timelike;

use super::{
    DAYS, Field, MONTHS, Moment, NANOS, Parts, digits, offset_text, parse_offset, parse_seconds,
    time_of_day,
};
use crate::error::{Result, bail, excerpt};

const WRITTEN: &str = "GyMwWDdFEaHkKhmsSzZX";
const READ: &str = "yMdEaHkKhmsSzZX";

/// The zones of RFC 822, and Europe's, with their hours ahead of UTC. Many other names, such as
/// IST and BST, stand for several zones.
const ZONES: [(&str, i32); 18] = [
    ("Z", 0),
    ("UT", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
    ("WET", 0),
    ("WEST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
];

#[derive(Clone, Copy)]
enum Piece {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

impl Piece {
    fn is_number(self) -> bool {
        matches!(self, Self::Field('M', ..3))
            || matches!(self, Self::Field(letter, _) if "ydHkKhmsS".contains(letter))
    }
}

fn pieces(pattern: &str, letters: &str) -> Result<Vec<Piece>> {
    let (mut pieces, mut is_quoted, mut chars) = (Vec::new(), false, pattern.chars().peekable());
    while let Some(c) = chars.next() {
        if c == '\'' && chars.next_if_eq(&c).is_none() {
            is_quoted = !is_quoted;
        } else if is_quoted || !c.is_ascii_alphabetic() {
            pieces.push(Piece::Literal(c));
        } else if letters.contains(c) {
            let repeats = std::iter::from_fn(|| chars.next_if_eq(&c)).count();
            pieces.push(Piece::Field(c, 1 + repeats));
        } else {
            let pattern = excerpt(pattern);
            bail!(
                Evaluation,
                "the date pattern `{pattern}` has `{c}`, which is not among {letters}; put text in single quotes"
            );
        }
    }
    if is_quoted {
        bail!(Evaluation, "the date pattern `{}` has an unclosed quote", excerpt(pattern));
    }
    Ok(pieces)
}

impl Moment {
    /// As EXSLT specifies, fields that are missing at the end have their least value, and those
    /// missing at the start are written as nothing.
    pub(in crate::xslt) fn format(&self, pattern: &str) -> Result<String> {
        let Parts { year, month, day, .. } = self.has;
        let has = Parts { year, month: year || month, day: year || month || day, time: true };
        let filled = Self { has, ..*self };
        let write = |piece| match piece {
            Piece::Literal(c) => c.to_string(),
            Piece::Field(letter, width) => filled.write(letter, width).unwrap_or_default(),
        };
        Ok(pieces(pattern, WRITTEN)?.into_iter().map(write).collect())
    }

    fn write(&self, letter: char, width: usize) -> Option<String> {
        let text = |field| self.field(field).map(|value| value.to_text().into_owned());
        let hour = self.local.hour();
        let year = self.has.year.then(|| self.year());
        let number = match (letter, width) {
            ('G', _) => return Some((if year? > 0 { "AD" } else { "BC" }).to_owned()),
            ('M', 3) => return text(Field::MonthAbbreviation),
            ('M', 4..) => return text(Field::MonthName),
            ('E', ..4) => return text(Field::DayAbbreviation),
            ('E', _) => return text(Field::DayName),
            ('a', _) => return Some((if hour < 12 { "AM" } else { "PM" }).to_owned()),
            ('z', _) if self.zone? == 0 => return Some("UTC".to_owned()),
            ('z', _) => return Some(format!("GMT{}", offset_text(self.zone?, ":"))),
            ('X', _) if self.zone? == 0 => return Some("Z".to_owned()),
            ('X', 1) => return Some(offset_text(self.zone?, "")[..3].to_owned()),
            ('X', 3..) => return Some(offset_text(self.zone?, ":")),
            ('X' | 'Z', _) => return Some(offset_text(self.zone?, "")),
            ('y', 2) => (year?.abs() % 100).to_string(),
            ('y', _) => year?.abs().to_string(),
            ('M', _) => text(Field::Month)?,
            ('w', _) => text(Field::WeekInYear)?,
            ('W', _) => text(Field::WeekInMonth)?,
            ('D', _) => text(Field::DayInYear)?,
            ('d', _) => text(Field::DayInMonth)?,
            ('F', _) => text(Field::DayOfWeekInMonth)?,
            ('H', _) => hour.to_string(),
            ('k', _) => ((hour + 23) % 24 + 1).to_string(),
            ('K', _) => (hour % 12).to_string(),
            ('h', _) => ((hour + 11) % 12 + 1).to_string(),
            ('m', _) => text(Field::Minute)?,
            ('s', _) => self.local.second().to_string(),
            _ => {
                let fraction = format!("{:09}", self.local.nanosecond());
                return Some(fraction.chars().chain(std::iter::repeat('0')).take(width).collect());
            }
        };
        Some("0".repeat(width.saturating_sub(number.len())) + &number)
    }

    /// `None` if the text does not fit the pattern.
    pub(in crate::xslt) fn parse_by(text: &str, pattern: &str) -> Result<Option<Self>> {
        let mut unknown_zone = None;
        let moment = read(crate::chars::trim(text), &pieces(pattern, READ)?, &mut unknown_zone);
        if let Some(zone) = unknown_zone.map(excerpt) {
            bail!(
                Evaluation,
                "the time zone `{zone}` is not known; replace it with an offset such as +01:00"
            );
        }
        Ok(moment)
    }
}

fn read<'t>(
    mut rest: &'t str,
    pieces: &[Piece],
    unknown_zone: &mut Option<&'t str>,
) -> Option<Moment> {
    let (mut year, mut month, mut day, mut zone) = (None, None, None, None);
    let (mut hour, mut minute, mut nanos, mut afternoon) = (None, 0, 0, 0);
    for (index, &piece) in pieces.iter().enumerate() {
        let (letter, width) = match piece {
            Piece::Field(letter, width) => (letter, width),
            Piece::Literal(c) => {
                rest = rest.strip_prefix(c)?;
                continue;
            }
        };
        match (letter, width) {
            ('M', 3..) => month = Some(1 + take_name(&mut rest, &MONTHS)?),
            ('E', _) => drop(take_name(&mut rest, &DAYS)?),
            ('a', _) => afternoon = 12 * take_name(&mut rest, &["AM", "PM"])?,
            ('z' | 'Z' | 'X', _) => {
                let name = rest.split(' ').next().filter(|it| it.starts_with(char::is_alphabetic));
                zone = take_zone(&mut rest);
                *unknown_zone = name.filter(|_| zone.is_none());
                zone?;
            }
            _ => {
                // Only its width tells a number from one that follows directly.
                let most = match pieces.get(index + 1).is_some_and(|next| next.is_number()) {
                    true if letter == 'S' => width,
                    true => width.max(2),
                    false => usize::MAX,
                };
                let length = rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
                let number;
                (number, rest) = rest.split_at(length);
                if letter == 'S' {
                    nanos += parse_seconds(&format!("0.{number}"))?;
                    continue;
                }
                let value: u32 = digits(number)?;
                match letter {
                    // As in POSIX, two digits mean a year from 1969 to 2068.
                    'y' if length == 2 && width <= 2 => year = Some(1969 + (value + 31) % 100),
                    'y' if value > 0 => year = Some(value),
                    'M' => month = Some(value),
                    'd' => day = Some(value),
                    'H' if value < 24 => hour = Some((value, false)),
                    'k' if (1..=24).contains(&value) => hour = Some((value % 24, false)),
                    'h' | 'K' if value <= 12 => hour = Some((value % 12, true)),
                    'm' => minute = value,
                    's' => nanos += i128::from(value) * NANOS,
                    _ => return None,
                }
            }
        }
    }
    let hour = hour.map(|(hour, is_of_twelve)| if is_of_twelve { hour + afternoon } else { hour });
    let time = hour.map_or(Some(None), |hour| time_of_day(hour, minute, nanos).map(Some))?;
    let has_form = match (year, month, day, time) {
        (None, None, None, time) => time.is_some(),
        (Some(_), Some(_), Some(_), _) => true,
        (Some(_), None, Some(_), _) => false,
        (.., time) => time.is_none(),
    };
    let year = year.map(i32::try_from).transpose().ok()?;
    Moment::new(year, month, day, time, zone).filter(|_| has_form && rest.is_empty())
}

/// Takes one of `names`, or its first three letters, in any case. Returns its index.
fn take_name(rest: &mut &str, names: &[&str]) -> Option<u32> {
    names.iter().zip(0..).find_map(|(name, index)| {
        [name, &name[..name.len().min(3)]].into_iter().find_map(|form| {
            let (head, tail) = rest.split_at_checked(form.len())?;
            head.eq_ignore_ascii_case(form).then(|| *rest = tail).map(|()| index)
        })
    })
}

fn take_zone(rest: &mut &str) -> Option<i32> {
    let name;
    (name, *rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_alphabetic).count());
    let hours = ZONES.iter().find(|zone| zone.0.eq_ignore_ascii_case(name)).map(|zone| zone.1);
    if !rest.starts_with(['+', '-']) {
        return hours.map(|hours| 60 * hours);
    } else if !name.is_empty() && hours != Some(0) {
        return None;
    }
    let length = 1 + rest[1..].bytes().take(5).take_while(|it| matches!(it, b'0'..=b':')).count();
    let offset;
    (offset, *rest) = rest.split_at(length);
    parse_offset(offset)
}
