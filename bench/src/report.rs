//! Results, their targets, and the table.

use std::fmt;

use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    server: String,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    case: String,
    unit: &'static str,
    aq: Sample,
    against: Option<(String, Sample)>,
    /// Of AQ's figure to the other, round by round.
    ratio: Option<Sample>,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize)]
struct Sample {
    median: f64,
    lowest: f64,
    highest: f64,
}

pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = (sorted.len() * percent / 100).min(sorted.len().saturating_sub(1));
    sorted.get(place).copied().unwrap_or(f64::NAN)
}

impl Sample {
    fn of(values: &[f64]) -> Self {
        let [lowest, median, highest] = [0, 50, 100].map(|percent| percentile(values, percent));
        Self { median, lowest, highest }
    }
}

impl Report {
    pub fn start(server: String) -> Self {
        println!("{server}\n");
        println!("| Case | Unit | AQ | Against | Its figure | Ratio | Target |");
        println!("| --- | --- | --- | --- | --- | --- | --- |");
        Self { server, rows: Vec::new() }
    }

    /// A row whose target is for the ratio.
    pub fn compare(
        &mut self,
        (case, unit): (&str, &'static str),
        aq: &[f64],
        (name, other): (&str, &[f64]),
        target: Option<Target>,
    ) {
        let ratios: Vec<f64> = aq.iter().zip(other).map(|(aq, other)| aq / other).collect();
        let ratio = Sample::of(&ratios);
        self.add(Row {
            case: case.to_owned(),
            unit,
            aq: Sample::of(aq),
            against: Some((name.to_owned(), Sample::of(other))),
            met: target.map(|target| target.admits(ratio.median)),
            ratio: Some(ratio),
            target,
        });
    }

    /// A row whose target is for AQ's own figure.
    pub fn state(&mut self, (case, unit): (&str, &'static str), aq: &[f64], target: Target) {
        let aq = Sample::of(aq);
        let (met, target) = (Some(target.admits(aq.median)), Some(target));
        self.add(Row { case: case.to_owned(), unit, aq, against: None, ratio: None, target, met });
    }

    fn add(&mut self, row: Row) {
        println!("{row}");
        self.rows.push(row);
    }

    pub fn misses(&self) -> usize {
        self.rows.iter().filter(|row| row.met == Some(false)).count()
    }
}

impl Target {
    fn admits(self, figure: f64) -> bool {
        match self {
            Self::AtLeast(least) => figure >= least,
            Self::AtMost(most) => figure <= most,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} | {} | {} | ", self.case, self.unit, self.aq)?;
        match (&self.against, &self.ratio) {
            (Some((name, other)), Some(ratio)) => write!(f, "{name} | {other} | {ratio} | ")?,
            _ => write!(f, "| | | ")?,
        }
        let verdict = if self.met == Some(true) { "met" } else { "**missed**" };
        match self.target {
            Some(Target::AtLeast(least)) => write!(f, "≥ {least} {verdict} |"),
            Some(Target::AtMost(most)) => write!(f, "≤ {most} {verdict} |"),
            None => write!(f, "|"),
        }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median, lowest, highest } = *self;
        let digits = if median >= 100.0 { 0 } else { 2 };
        write!(f, "{median:.digits$}")?;
        if lowest < highest {
            write!(f, " ({lowest:.digits$}–{highest:.digits$})")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_the_median_of_the_rounds_ratios() {
        let mut report = Report::start(String::new());
        let (ours, theirs) = ([10.0, 20.0, 90.0], [5.0, 20.0, 100.0]);
        report.compare(("even", "1/s"), &ours, ("peer", &theirs), Some(Target::AtLeast(1.0)));
        assert_eq!(report.misses(), 0);
        report.compare(("behind", "1/s"), &ours, ("peer", &theirs), Some(Target::AtLeast(1.1)));
        report.state(("large", "MiB"), &ours, Target::AtMost(19.0));
        assert_eq!(report.misses(), 2);
    }
}
