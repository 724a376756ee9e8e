//! Rules that do not fit their messages, and publications that nobody wants.
//!
//! Only a mistake is a warning, since rules are there to filter. A finding ends when its rule or
//! queue changes. Nothing tells that a sender has been mended, so a finding also fades with its age.

use std::collections::HashMap;

use aq_expr::ext::digest;
use aq_model::time::to_duration;
use aq_model::{Result, name};
use aq_store::{
    Catalog, Finding, FindingKind, Micros, MissKind, MissRecord, QueueRecord, Severity, counted,
    roughly,
};

use super::queues::quoted;
use crate::admin::Admin;
use crate::catalog::categories::SOURCES;
use crate::propagation::sources::SourceRecord;

/// How long after its latest case a mistake is a warning.
const WARNING_TIME: Micros = 3_600_000_000;
/// How long after its latest case anything is a note.
const NOTE_TIME: Micros = 24 * WARNING_TIME;

const UNWANTED: &[MissKind] = &[MissKind::Dropped, MissKind::Refused];

pub(super) async fn examine(admin: &Admin, catalog: &Catalog) -> Result<Vec<Finding>> {
    let (misses, now) = (admin.misses(&catalog.queues).await?, admin.engine.store.now().await?);
    let sources = catalog
        .defined(SOURCES)
        .filter_map(|it| Some((&it.name, it.parse::<SourceRecord>().ok()?)));
    let sources = Vec::from_iter(sources);
    let mut findings = Vec::new();
    for queue in &catalog.queues {
        let Some(records) = misses.get(&queue.id) else { continue };
        let mut evidence = Evidence { queue, now, by_consumer: HashMap::new() };
        for record in records {
            evidence.by_consumer.entry(&record.latest.consumer).or_default().push(record);
        }
        let known = findings.len();
        for subscriber in &queue.subscribers {
            let (name, rule) = (&subscriber.name, subscriber.settings.rule.as_deref());
            findings.extend(rule.and_then(|rule| evidence.subscriber(name, rule)));
        }
        if findings.len() == known {
            findings.extend(evidence.unrouted());
        }
        for (name, source) in
            sources.iter().filter(|it| it.1.queue.eq_ignore_ascii_case(&queue.name))
        {
            findings.extend(source.rule.as_deref().and_then(|rule| evidence.source(name, rule)));
        }
    }
    Ok(findings)
}

struct Evidence<'a> {
    queue: &'a QueueRecord,
    now: Micros,
    by_consumer: HashMap<&'a str, Vec<&'a MissRecord>>,
}

/// The latest of some misses, and how many they are.
struct Cases<'a> {
    last: &'a MissRecord,
    count: u64,
    age: Micros,
}

impl Evidence<'_> {
    /// `None` unless the latest is recent.
    fn cases(&self, consumer: &str, is_chosen: impl Fn(&MissRecord) -> bool) -> Option<Cases<'_>> {
        let all = self.by_consumer.get(consumer)?.iter().copied().filter(|it| is_chosen(it));
        let last = all.clone().max_by_key(|record| record.at)?;
        let (count, age) = (all.map(|record| record.count).sum(), self.now - last.at);
        (age < NOTE_TIME).then_some(Cases { last, count, age })
    }

    /// A consumer's misses of some kinds, if the latest was by the present rule.
    fn of_rule(
        &self,
        consumer: &str,
        rule: &str,
        kinds: &[MissKind],
        are_mistakes: bool,
    ) -> Option<Cases<'_>> {
        let is_chosen = |it: &MissRecord| {
            it.latest.is_mistake == are_mistakes && kinds.contains(&it.latest.kind)
        };
        self.cases(consumer, is_chosen).filter(|cases| cases.last.latest.version == digest(rule))
    }

    fn subscriber(&self, name: &str, rule: &str) -> Option<Finding> {
        use FindingKind::{RuleFailing, RuleMismatch};
        let key = name::fold(name);
        let advice = format!(
            "Mend the sender, or the rule with `aqctl subscriber alter {} {}`; `aqctl rule test` tries \
             one out. The warning ends when the rule changes, or an hour after the last case.",
            quoted(&self.queue.name),
            quoted(name)
        );
        let sorts = [
            (&[MissKind::RuleError][..], false, RuleFailing, "cannot read some bodies"),
            (UNWANTED, true, RuleMismatch, "does not fit messages that no subscriber wanted"),
            (&[MissKind::RuleMismatch], true, RuleMismatch, "looks for a value in the wrong place"),
            (&[MissKind::RuleError], true, RuleFailing, "fails at run time"),
        ];
        let findings = sorts.into_iter().filter_map(|(kinds, are_mistakes, kind, fault)| {
            let cases = self.of_rule(&key, rule, kinds, are_mistakes)?;
            let what = format!(
                "Its rule {fault}. It has missed {} so in all, under this rule and any earlier ones",
                counted(cases.count, "message")
            );
            let advice = if are_mistakes { &advice } else { "If it should get them, mend the rule." };
            Some(cases.finding(kind, &what, advice))
        });
        // Of two that are as bad, this takes the last.
        let worst = findings.max_by_key(|finding| finding.severity);
        worst.map(|finding| finding.at(&self.queue.name, Some(name)))
    }

    fn source(&self, name: &str, rule: &str) -> Option<Finding> {
        let cases = self.of_rule("", rule, &[MissKind::RuleError], true)?;
        let what = format!("The rule of source {name} has kept out messages that it failed on");
        let advice = "Mend the sender or the source's rule. The warning ends when the rule changes, \
                      or an hour after the last case.";
        Some(cases.finding(FindingKind::RuleFailing, &what, advice).at(&self.queue.name, None))
    }

    fn unrouted(&self) -> Option<Finding> {
        // A subscriber's own finding covers a mistake, and has ended if the rule was mended.
        let is_chosen =
            |it: &MissRecord| UNWANTED.contains(&it.latest.kind) && !it.latest.is_mistake;
        let cases =
            self.cases("", is_chosen).filter(|it| it.last.latest.version == self.queue.version)?;
        let what = format!("No subscriber wanted {} in all", counted(cases.count, "message"));
        let advice = "If that is not meant, add a subscriber or widen a rule.";
        Some(cases.finding(FindingKind::Unrouted, &what, advice).at(&self.queue.name, None))
    }
}

impl Cases<'_> {
    fn finding(&self, kind: FindingKind, what: &str, advice: &str) -> Finding {
        let is_urgent = self.last.latest.is_mistake && self.age < WARNING_TIME;
        let severity = if is_urgent { Severity::Warning } else { Severity::Note };
        let cause = match self.last.latest.cause.as_str() {
            "" => "only a role that may dequeue from the queue is told why, and for three days",
            cause => cause,
        };
        let problem =
            format!("{what}. The last was {} ago: {cause}.", roughly(to_duration(self.age)));
        Finding::new(kind, severity, problem, advice)
    }
}
