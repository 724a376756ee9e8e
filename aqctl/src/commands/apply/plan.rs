//! The steps that would change something, and how they read.

use std::fmt::Write;

use aq::{Admin, Removal};
use aq_core::ext::counted;
use serde_json::{Value, json};

use super::picture::{Picture, Settings};
use super::prune::{self, Keys};
use super::step::{Action, Kind, Step, Subject};
use crate::exit::{Exit, Outcome};
use crate::record::Record;
use crate::{columns, suggestions};

const LONGEST_VALUE: usize = 200;

pub(super) struct Plan {
    pub(super) changes: Vec<Change>,
    pub(super) notes: Vec<String>,
}

pub(super) struct Change {
    pub(super) step: Step,
    pub(super) before: Option<Settings>,
    pub(super) after: Option<Settings>,
    /// How many would be dropped.
    messages: u64,
}

impl Plan {
    pub(super) async fn of(admin: &Admin, steps: Vec<Step>, prunes: bool) -> Outcome<Self> {
        let rehearsal = admin.rehearsal().await?;
        let (before, reserved) = (Picture::of(&rehearsal).await?, reserved(&rehearsal).await?);
        let mut staying: Keys = steps.iter().map(|step| step.subject.key()).collect();
        let mut changing = Vec::new();
        if let Some(step) = steps.iter().find(|step| reserved.contains(&step.subject.key())) {
            return Err(step.blame(Exit::failed("it belongs to a JMS client; take it out")));
        }
        for together in steps.chunk_by(Step::goes_with) {
            match Step::rehearse(&Vec::from_iter(together), &rehearsal).await {
                Ok(changed) => changing.extend(changed),
                Err(exit) => return Err(suggestions::add_to(exit, &rehearsal).await),
            }
        }
        let after = Picture::of(&rehearsal).await?;
        steps.iter().try_for_each(|step| check_target(step, &after))?;
        let mut plan = Self { changes: Vec::new(), notes: Vec::new() };
        for (step, _) in steps.into_iter().zip(changing).filter(|(_, changes)| *changes) {
            let (before, after) = (before.get(&step.subject), after.get(&step.subject));
            plan.changes.push(Change {
                before: before.cloned(),
                after: after.cloned(),
                step,
                messages: 0,
            });
        }
        let declared = staying.clone();
        staying.extend(reserved);
        let leftovers = prune::leftovers(&after, staying);
        if prunes {
            plan.remove(leftovers, &after, &declared, (admin, &rehearsal)).await?;
        } else if let Some(first) = leftovers.first() {
            let others = if leftovers.len() > 1 { ", among others," } else { "" };
            plan.notes.push(format!("{first}{others} is not in the file; --prune removes it"));
        }
        Ok(plan)
    }

    async fn remove(
        &mut self,
        leftovers: Vec<Subject>,
        picture: &Picture,
        declared: &Keys,
        (admin, rehearsal): (&Admin, &Admin),
    ) -> Outcome {
        let mut queues = rehearsal.queues().await?;
        for together in leftovers.chunk_by(Subject::is_beside) {
            let subject = &together[0];
            if subject.kind == Kind::Subscriber {
                self.remove_subscribers(together, picture, (admin, rehearsal)).await?;
                continue;
            }
            // A table that was made for a queue goes with it, and takes its exception queues along.
            let is_there = queues.iter().any(|queue| match subject.kind {
                Kind::Queue => queue.name == subject.name,
                _ => queue.table.name == subject.name,
            });
            let holds_queues = matches!(subject.kind, Kind::Queue | Kind::Table);
            if holds_queues && !is_there {
                continue;
            }
            let step = Step::removing(subject.clone());
            step.take(rehearsal).await?;
            let mut table = None;
            if holds_queues {
                let old = std::mem::replace(&mut queues, rehearsal.queues().await?);
                let others = old.iter().filter(|old| old.is_exception && old.name != subject.name);
                for gone in others.filter(|old| queues.iter().all(|left| left.name != old.name)) {
                    let taken_along = Subject::new(Kind::Queue, &gone.name);
                    if declared.contains(&taken_along.key()) {
                        let text = format!("{taken_along} would go with it; declare their table");
                        return Err(step.blame(Exit::failed(text)));
                    }
                    table = Some(gone.table.name.clone());
                }
            }
            let messages = match table.as_deref().map(Removal::Table).or(subject.removal()) {
                Some(removal) => admin.losses(removal).await?.total(),
                None => 0,
            };
            let before = picture.get(subject).cloned();
            self.changes.push(Change { step, before, after: None, messages });
        }
        Ok(())
    }

    /// They are of one queue, which is read and counted once for them all.
    async fn remove_subscribers(
        &mut self,
        subjects: &[Subject],
        picture: &Picture,
        (admin, rehearsal): (&Admin, &Admin),
    ) -> Outcome {
        let queue = subjects[0].queue_and_subscriber().0;
        let names = Vec::from_iter(subjects.iter().map(|one| one.queue_and_subscriber().1));
        rehearsal.remove_subscribers(queue, &names).await?;
        let counts = admin.stats(queue).await?.consumers;
        for (subject, name) in subjects.iter().zip(names) {
            let messages = counts.get(name).map_or(0, aq::Stats::pending);
            let (step, before) = (Step::removing(subject.clone()), picture.get(subject).cloned());
            self.changes.push(Change { step, before, after: None, messages });
        }
        Ok(())
    }

    pub(super) fn messages_at_stake(&self) -> Option<String> {
        let change = self.changes.iter().find(|change| change.messages > 0)?;
        Some(format!("{} has {}", change.step.subject, counted(change.messages, "message")))
    }

    pub(super) fn to_diff(&self) -> String {
        self.changes.iter().map(Change::to_diff).collect()
    }

    pub(super) fn to_json_lines(&self) -> String {
        self.changes.iter().map(|change| change.to_record().to_json_line()).collect()
    }
}

async fn reserved(admin: &Admin) -> aq::Result<Keys> {
    let subject = |(queue, subscriber): (String, Option<String>)| match subscriber {
        Some(name) => Subject::subscriber(&queue, &name).key(),
        None => Subject::new(Kind::Queue, &queue).key(),
    };
    Ok(admin.reserved().await?.into_iter().map(subject).collect())
}

/// A runner would find this out only when it tries to forward.
fn check_target(step: &Step, picture: &Picture) -> Outcome {
    let target = picture.get(&step.subject).and_then(|its| its.get("forward_to").as_str());
    let Some(target) = target.map(aq::Forward::from).filter(|to| to.link().is_none()) else {
        return Ok(());
    };
    let name = target.queue();
    if picture.get(&Subject::new(Kind::Queue, name)).is_some() {
        return Ok(());
    }
    let hint = suggestions::hint(name, picture.all(Kind::Queue).map(|(queue, _)| &queue.name));
    Err(step.blame(Exit::failed(format!("it forwards to {name:?}, which is no queue{hint}"))))
}

impl Change {
    fn verb(&self) -> (char, &'static str) {
        match (&self.step.action, &self.before) {
            (Action::Remove, _) => ('-', "remove"),
            (_, None) => ('+', "create"),
            _ => ('~', "change"),
        }
    }

    /// Each setting that is worth showing, with its old and new values.
    fn differences(&self) -> Vec<(&str, &Value, &Value)> {
        match (&self.before, &self.after) {
            (Some(old), Some(new)) => {
                let dropped = old.0.iter().filter(|s| new.0.iter().all(|kept| kept.key != s.key));
                let keys = new.0.iter().chain(dropped).map(|setting| setting.key.as_str());
                let all = keys.map(|key| (key, old.get(key), new.get(key)));
                all.filter(|(_, old, new)| old != new).collect()
            }
            (None, Some(new)) => {
                let telling = new.0.iter().filter(|setting| !setting.is_plain);
                telling
                    .map(|setting| (setting.key.as_str(), &Value::Null, &setting.value))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    fn to_diff(&self) -> String {
        let (subject, differences) = (&self.step.subject, self.differences());
        let remark = match (self.verb().0, subject.kind) {
            ('-', _) if self.messages > 0 => {
                format!(", with {}", counted(self.messages, "message"))
            }
            ('~', _) if !differences.is_empty() => String::new(),
            ('~', Kind::Link) => ": its password or its URL's parameters".to_owned(),
            ('~', Kind::Notification) => ": its URL's path, its key or its limits".to_owned(),
            ('~', Kind::Table) => ": it now outlives its queues".to_owned(),
            ('~', _) => ": only in how it is stored".to_owned(),
            _ => String::new(),
        };
        let mut diff = format!("{} {subject}{remark}\n", self.verb().0);
        for (key, old, new) in differences {
            for (sign, value) in [('-', old), ('+', new)].into_iter().filter(|(_, v)| !v.is_null())
            {
                let value = columns::cut(&value.to_string(), LONGEST_VALUE);
                writeln!(diff, "    {sign} {key} = {value}").ok();
            }
        }
        diff
    }

    fn to_record(&self) -> Record {
        let differences = self.differences().into_iter();
        let settings =
            differences.map(|(key, old, new)| (key.into(), json!({"old": old, "new": new})));
        Record::default()
            .field("action", self.verb().1)
            .field("kind", self.step.subject.kind.to_string())
            .field("name", &self.step.subject.name)
            .field("settings", serde_json::Map::from_iter(settings))
            .field("messages", self.messages)
    }
}
