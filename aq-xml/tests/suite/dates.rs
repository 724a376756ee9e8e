//! EXSLT's dates module.

use aq_xml::ErrorKind;

use crate::support::{assert_fails, root, try_run};

fn value(call: &str) -> Result<String, aq_xml::Error> {
    let select =
        format!("<x:value-of xmlns:d='http://exslt.org/dates-and-times' select=\"{call}\"/>");
    Ok(try_run(&root(&select), "<r><t>PT45M</t><t>P1DT30M</t></r>")?.into_string())
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (call, expected) in cases {
        assert_eq!(value(&format!("d:{call}")).as_deref(), Ok(*expected), "{call}");
    }
}

#[test]
fn a_date_gives_its_fields() {
    for (function, expected) in [
        ("date", "2027-01-03-05:00"),
        ("time", "09:08:07.25-05:00"),
        ("year", "2027"),
        ("leap-year", "false"),
        ("month-in-year", "1"),
        ("month-name", "January"),
        ("month-abbreviation", "Jan"),
        ("week-in-year", "53"),
        ("week-in-month", "1"),
        ("day-in-year", "3"),
        ("day-in-month", "3"),
        ("day-of-week-in-month", "1"),
        ("day-in-week", "1"),
        ("day-name", "Sunday"),
        ("day-abbreviation", "Sun"),
        ("hour-in-day", "9"),
        ("minute-in-hour", "8"),
        ("second-in-minute", "7.25"),
        ("seconds", "1798985287.25"),
    ] {
        check(&[(&format!("{function}('2027-01-03T09:08:07.25-05:00')"), expected)]);
    }
    check(&[
        ("month-name('--02-29')", "February"),
        ("day-in-month('---31')", "31"),
        ("year('-0044')", "-44"),
        ("year('12:00:00')", "NaN"),
        ("date('2027-02-29')", ""),
        ("date('3/1/2027')", ""),
        ("day-name('2027-01')", ""),
        ("leap-year('é€é€')", "NaN"),
    ]);
}

#[test]
fn dates_and_durations_add_up() {
    check(&[
        ("add('2028-01-31', 'P1M')", "2028-02-29"),
        ("add('2027-01-01T00:00:00Z', '-PT0.5S')", "2026-12-31T23:59:59.5Z"),
        ("add('2027-01', 'P1D')", "2027-01-02"),
        ("add('2027-01-01', 'P99999999999Y')", ""),
        ("add('2027-01-01', 'P')", ""),
        ("difference('2027-01-01T12:00:00+01:00', '2027-01-03T12:30:00Z')", "P2DT1H30M"),
        ("difference('2027-03-01', '2027-01-01T23:00:00')", "-P59D"),
        ("difference('2025-11', '2027-01-20')", "P1Y2M"),
        ("add-duration('P11MT12H', 'P2MT13H')", "P1Y1M1DT1H"),
        ("add-duration('P1M', '-P1D')", ""),
        ("duration(90061.5)", "P1DT1H1M1.5S"),
        ("duration(0)", "P0D"),
        ("duration(1 div 0)", ""),
        ("seconds('-PT2M')", "-120"),
        ("seconds('P1M')", "NaN"),
        ("sum(r/t)", "P1DT1H15M"),
        ("sum(r)", ""),
    ]);
}

#[test]
fn patterns_write_and_read_dates() {
    check(&[
        (
            "format-date('2027-01-03T00:08:07+01:00', 'EEE, d MMMM yy h:mm:ss a Z')",
            "Sun, 3 January 27 12:08:07 AM +0100",
        ),
        ("format-date('2027-01-03', &quot;yyyyMMdd'T'HH&quot;)", "20270103T00"),
        ("format-date('2027', 'yyyy-MM-dd HH:mm:ss')", "2027-01-01 00:00:00"),
        ("format-date('--03', 'yyyy|MM|dd|HH')", "|03|01|00"),
        ("format-date('10:00:00.05', 'dd|S|SSS|SSSSSSSSSS')", "|0|050|0500000000"),
        ("parse-date('10:15:00.5', 'HH:mm:ss.S')", "10:15:00.5"),
        ("parse-date('10:15:00.012345678901Z', 'HH:mm:ss.SSSX')", "10:15:00.012345678Z"),
        ("parse-date('510', 'SHH')", "10:00:00.5"),
        ("parse-date('10:15 EST', 'HH:mm z')", "10:15:00-05:00"),
        ("format-date('soon', 'yyyy')", ""),
        ("parse-date('20270103', 'yyyyMMdd')", "2027-01-03"),
        (
            "parse-date('3 jan 27 1:05 PM GMT+01:00', 'd MMM yy h:mm a z')",
            "2027-01-03T13:05:00+01:00",
        ),
        ("parse-date('31.02.2027', 'dd.MM.yyyy')", ""),
        ("parse-date('2027-01-03 and more', 'yyyy-MM-dd')", ""),
    ]);
    for zone in ["IST", "Europe/Paris", "EST+01:00"] {
        let call = format!("d:parse-date('10:15 {zone}', 'HH:mm z')");
        assert_fails(value(&call), ErrorKind::Evaluation, zone);
    }
    assert_fails(value("d:format-date('2027', 'YYYY')"), ErrorKind::Evaluation, "has `Y`");
}

#[test]
fn without_an_argument_the_date_is_now() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, seconds, after) = (now(), value("d:seconds(d:date-time())").unwrap(), now());
    assert!((before..=after).contains(&seconds.parse().unwrap()), "{seconds}");
    check(&[("date() = concat(substring(d:date-time(), 1, 10), 'Z')", "true")]);
}
