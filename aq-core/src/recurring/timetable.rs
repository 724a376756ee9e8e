//! When the ticks of a cron expression fall, in a time zone. They are whole seconds.

use std::sync::LazyLock;
use std::time::SystemTime;

use aq_model::{Error, Result};
use aq_store::Micros;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use croner::{Cron, JobType};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};

pub(crate) const SECOND: Micros = 1_000_000;

/// Enough for an expression that lists every value of every field.
const LONGEST_CRON: usize = 1000;

const FIELDS: [(&str, u32, u32); 6] = [
    ("second", 0, 59),
    ("minute", 0, 59),
    ("hour", 0, 23),
    ("day", 1, 31),
    ("month", 1, 12),
    ("weekday", 0, 7),
];

/// Not the machine's zones: a small container has none, and all clients must agree.
static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

#[derive(Clone)]
pub(crate) struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    pub(crate) fn parse(cron: &str, zone: &str) -> Result<Self> {
        Ok(Self { cron: parse_cron(cron)?, zone: find_zone(zone)? })
    }

    /// As the IANA spells it.
    pub(crate) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub(crate) fn first_after(&self, time: Micros) -> Option<Micros> {
        let next = self.cron.find_next_occurrence(&self.local(time)?, false).ok().map(micros)?;
        Some(self.skipped_ticks(time, next).next().unwrap_or(next))
    }

    pub(crate) fn last_up_to(&self, time: Micros) -> Option<Micros> {
        let last = self.cron.find_previous_occurrence(&self.local(time)?, true).ok().map(micros)?;
        Some(self.skipped_ticks(last, time).last().unwrap_or(last))
    }

    /// The clock changes in a span that skip a fixed time, each of which is that time's tick. croner
    /// omits one that ends on a day which the expression does not name, as at midnight in America/Nuuk.
    fn skipped_ticks(&self, after: Micros, up_to: Micros) -> impl Iterator<Item = Micros> {
        let is_fixed = self.cron.determine_job_type() == JobType::FixedTime;
        let changes = timestamp(after).filter(|_| is_fixed).map(|at| self.zone.following(at));
        let changes = changes.into_iter().flatten();
        let changes =
            changes.map(|change| (change.timestamp().as_second() * SECOND, change.offset()));
        changes.take_while(move |(at, _)| *at <= up_to).filter_map(|(at, new)| {
            let before = timestamp(at - SECOND)?;
            let old = self.zone.to_offset(before);
            let skipped =
                (new > old).then(|| Micros::from(new.seconds() - old.seconds()) * SECOND)?;
            let unchanged = before.to_zoned_datetime(TimeZone::fixed(old));
            let tick = micros(self.cron.find_next_occurrence(&unchanged, false).ok()?);
            (tick < at + skipped).then_some(at)
        })
    }

    /// A span that two ticks are never nearer than. It goes by the coming ticks in UTC, less the two
    /// hours by which clocks change at most.
    pub(crate) fn least_gap(&self, now: Micros) -> Micros {
        const CLOCK_CHANGE: Micros = 2 * 3600 * SECOND;
        let utc = Self { cron: self.cron.clone(), zone: TimeZone::UTC };
        let ticks = std::iter::successors(utc.first_after(now), |tick| utc.first_after(*tick));
        let ticks = Vec::from_iter(ticks.take(400));
        let shortest = ticks.windows(2).map(|pair| pair[1] - pair[0]).min();
        (shortest.unwrap_or(0) - CLOCK_CHANGE).max(SECOND)
    }

    fn local(&self, time: Micros) -> Option<ZonedDateTime> {
        Some(timestamp(time)?.to_zoned_datetime(self.zone.clone()))
    }
}

fn timestamp(time: Micros) -> Option<Timestamp> {
    Timestamp::from_second(time.div_euclid(SECOND)).ok()
}

fn micros(time: ZonedDateTime) -> Micros {
    time.timestamp().as_second() * SECOND
}

fn parse_cron(text: &str) -> Result<Cron> {
    if text.len() > LONGEST_CRON {
        return Err(Error::invalid(format!(
            "the cron expression has {} bytes; at most {LONGEST_CRON} are allowed",
            text.len()
        )));
    }
    let bad =
        |why: &str| Error::invalid(format!("the cron expression {text:?} is not valid: {why}"));
    let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed);
    // By default a list of times, as in `30 2,14 * * *`, would be sent twice when the clocks go back.
    let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let fields = Vec::from_iter(text.split_whitespace());
    if fields.first().is_some_and(|first| first.starts_with('@')) {
        let names = "the names are @hourly, @daily, @weekly, @monthly and @yearly";
        return parser.parse(text).map_err(|_| bad(names));
    } else if !(5..=6).contains(&fields.len()) {
        return Err(bad(&format!(
            "it has {}, and needs minute, hour, day, month and weekday, perhaps after a second",
            aq_store::counted(fields.len() as u64, "field")
        )));
    }
    // The library's errors name no field, so each is first tried alone.
    for (place, field) in (FIELDS.len() - fields.len()..).zip(fields) {
        let (name, low, high) = FIELDS[place];
        let blame = |why: &str| bad(&format!("the {name} ({low}-{high}) is {field:?}: {why}"));
        let mut alone = ["*"; FIELDS.len()];
        alone[place] = field;
        parser.parse(&alone.join(" ")).map_err(|error| blame(&error.to_string()))?;
        let mut steps = field.split(',').filter_map(|part| part.split_once('/')?.1.parse().ok());
        if steps.any(|step: u32| step > high - low + 1) {
            return Err(blame(
                "a step starts anew with each range, so it cannot be longer than that",
            ));
        }
    }
    parser.parse(text).map_err(|error| bad(&error.to_string()))
}

fn find_zone(name: &str) -> Result<TimeZone> {
    ZONES.get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let name: String = name.chars().take(100).collect();
        Error::invalid(format!(
            "the time zone {name:?} is unknown; give an IANA name, such as Europe/Berlin or UTC"
        ))
    })
}

/// PostgreSQL's `aq.put_tick` repeats this.
pub(crate) fn tick_text(tick: Micros) -> String {
    timestamp(tick).unwrap_or(Timestamp::MAX).to_string()
}

pub(super) fn parse_tick(text: &str) -> Option<SystemTime> {
    text.parse::<Timestamp>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(time: &str) -> Micros {
        time.parse::<Timestamp>().unwrap().as_second() * SECOND
    }

    /// The ticks after a time, as the zone's clocks show them.
    fn ticks(cron: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let timetable = Timetable::parse(cron, zone).unwrap();
        let all = std::iter::successors(Some(at(from)), |tick| timetable.first_after(*tick));
        let show = |tick| timetable.local(tick).unwrap().strftime("%a %d %H:%M%z").to_string();
        all.skip(1).take(count).map(show).collect()
    }

    #[test]
    fn weekdays_count_from_sunday_as_0_or_7() {
        let first = |day| ticks(&format!("0 9 * * {day}"), "UTC", "2027-01-01T12:00Z", 1).remove(0);
        assert_eq!([first("0"), first("7"), first("sun")], ["Sun 03 09:00+0000"; 3]);
        assert_eq!([first("1"), first("1-5"), first("MON")], ["Mon 04 09:00+0000"; 3]);
        let weekend = |days| ticks(&format!("0 9 * * {days}"), "UTC", "2027-01-01T00:00Z", 3);
        let expected = ["Sat 02 09:00+0000", "Sun 03 09:00+0000", "Sat 09 09:00+0000"];
        assert_eq!([weekend("6-7"), weekend("SAT-SUN"), weekend("0,6")], [expected; 3]);
    }

    #[test]
    fn a_day_of_the_month_and_a_weekday_each_give_ticks() {
        let either = ticks("0 0 5 * MON", "UTC", "2027-01-01T12:00Z", 2);
        assert_eq!(either, ["Mon 04 00:00+0000", "Tue 05 00:00+0000"]);
        assert_eq!(ticks("0 0 13 * +FRI", "UTC", "2027-01-01T00:00Z", 1), ["Fri 13 00:00+0000"]);
        assert_eq!(ticks("0 0 * * FRI#L", "UTC", "2027-01-01T00:00Z", 1), ["Fri 29 00:00+0000"]);
        assert_eq!(ticks("0 0 L * *", "UTC", "2028-02-01T00:00Z", 1), ["Tue 29 00:00+0000"]);
    }

    #[test]
    fn a_time_that_the_clocks_skip_is_sent_when_they_have_changed() {
        let nightly = ticks("30 2 * * *", "Europe/Berlin", "2027-03-27T00:00Z", 3);
        assert_eq!(nightly, ["Sat 27 02:30+0100", "Sun 28 03:00+0200", "Mon 29 02:30+0200"]);
        let daily = ticks("@daily", "America/Santiago", "2027-09-04T12:00Z", 2);
        assert_eq!(daily, ["Sun 05 01:00-0300", "Mon 06 00:00-0300"]);
        let weekly = ticks("30 23 * * SAT", "America/Nuuk", "2027-03-19T00:00Z", 3);
        assert_eq!(weekly, ["Sat 20 23:30-0200", "Sun 28 00:00-0100", "Sat 03 23:30-0100"]);
    }

    #[test]
    fn a_time_that_the_clocks_repeat_is_sent_once() {
        let nightly = ticks("30 2 * * *", "Europe/Berlin", "2027-10-30T12:00Z", 2);
        assert_eq!(nightly, ["Sun 31 02:30+0200", "Mon 01 02:30+0100"]);
        let twice = ticks("30 2,14 * * *", "Europe/Berlin", "2027-10-30T13:00Z", 2);
        assert_eq!(twice, ["Sun 31 02:30+0200", "Sun 31 14:30+0100"]);
    }

    #[test]
    fn an_interval_keeps_its_pace_through_both_changes() {
        let spring = ticks("30 * * * *", "Europe/Berlin", "2027-03-28T00:00Z", 2);
        assert_eq!(spring, ["Sun 28 01:30+0100", "Sun 28 03:30+0200"]);
        let autumn = ticks("30 * * * *", "Europe/Berlin", "2027-10-31T00:00Z", 3);
        assert_eq!(autumn, ["Sun 31 02:30+0200", "Sun 31 02:30+0100", "Sun 31 03:30+0100"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(21),
            failure_persistence: None,
            ..ProptestConfig::with_cases(2000)
        })]

        /// Catching up searches backward, and PostgreSQL refuses a tick that is nearer than the gap.
        #[test]
        fn both_ways_of_searching_agree_near_a_clock_change(
            minute in "0|30|59|0,45|\\*/20",
            hour in "0|2|3|23|1,2|2,14|1-3|\\*|\\*/6",
            weekday in "\\*|SAT|SUN",
            (zone, change) in prop::sample::select(vec![
                ("Europe/Berlin", "2027-03-28T01:00Z"),
                ("Europe/Berlin", "2027-10-31T01:00Z"),
                ("America/Nuuk", "2027-03-28T01:00Z"),
                ("America/Santiago", "2027-04-04T03:00Z"),
                ("America/Santiago", "2027-09-05T04:00Z"),
                ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
                ("Antarctica/Troll", "2027-03-28T01:00Z"),
            ]),
            offset in -10_000..10_000_i64,
        ) {
            let timetable = Timetable::parse(&format!("{minute} {hour} * * {weekday}"), zone).unwrap();
            let now = at(change) + offset * SECOND + 1;
            let (last, next) = (timetable.last_up_to(now).unwrap(), timetable.first_after(now).unwrap());
            prop_assert!(last <= now && now < next);
            prop_assert_eq!(timetable.first_after(last), Some(next));
            prop_assert_eq!(timetable.first_after(last - 1), Some(last));
            prop_assert!(next - last >= timetable.least_gap(now));
        }

        #[test]
        fn no_expression_panics(text in "([-*/,#?LW+@é0-9]{1,4} ){4,5}[-*/,#?LW+é0-9A-Z]{1,4}") {
            if let Ok(timetable) = Timetable::parse(&text, "UTC") {
                prop_assert!(timetable.first_after(0).is_none_or(|tick| tick > 0));
            }
        }
    }
}
