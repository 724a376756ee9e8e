//! What `--prune` removes: all that is neither declared, reserved nor needed by what stays.

use std::collections::HashSet;

use aq_forms::queue::is_default_exception_queue;

use super::picture::{Picture, Settings};
use super::step::{Kind, Subject};

pub(super) type Keys = HashSet<(Kind, String)>;

/// Gives what is to go, each before what it depends on.
pub(super) fn leftovers(picture: &Picture, mut staying: Keys) -> Vec<Subject> {
    // Whether propagation is disabled is the operator's business, and no file's.
    let disabled = picture.all(Kind::Schedule).filter(|(_, its)| its.get("enabled") == false);
    let disabled: Keys = disabled.map(|(subject, _)| subject.key()).collect();
    let mut open = Vec::from_iter(staying.iter().cloned());
    while let Some(key) = open.pop() {
        let needed = picture.0.get(&key).map(|(subject, its)| needs(subject, its));
        let keys = needed.iter().flatten().map(Subject::key);
        open.extend(keys.filter(|key| staying.insert(key.clone())));
    }
    let goes = |(subject, _): &&(Subject, Settings)| {
        let is_kept = staying.contains(&subject.key()) || disabled.contains(&subject.key());
        let is_implied = subject.kind == Kind::Queue && is_default_exception_queue(&subject.name);
        !is_kept && !is_implied
    };
    let mut all = Vec::from_iter(picture.0.values().filter(goes));
    all.sort_by_key(|(subject, its)| (subject.kind, its.get("exception") == true));
    all.into_iter().map(|(subject, _)| subject.clone()).collect()
}

fn needs(subject: &Subject, its: &Settings) -> Vec<Subject> {
    let named = |kind, key| its.get(key).as_str().map(|name| Subject::new(kind, name));
    let mut needed = Vec::from_iter(
        [
            named(Kind::Table, "table"),
            named(Kind::Queue, "exception_queue"),
            named(Kind::Queue, "queue"),
            named(Kind::Queue, "to"),
            named(Kind::Queue, "rejects"),
            named(Kind::Transform, "transform"),
        ]
        .into_iter()
        .flatten(),
    );
    let target = its.get("forward_to").as_str().map(aq::Forward::from);
    needed.extend(target.map(|target| match target.link() {
        Some(link) => Subject::new(Kind::Link, link),
        None => Subject::new(Kind::Queue, target.queue()),
    }));
    let origin = its.get("from").as_str().and_then(|from| from.rsplit_once('@'));
    needed.extend(origin.map(|(_, link)| Subject::new(Kind::Link, link)));
    if let Some((queue, name)) = its.get("queue").as_str().zip(its.get("consumer").as_str()) {
        needed.push(Subject::subscriber(queue, name));
    }
    match (subject.kind, subject.name.split_once('@')) {
        (Kind::Subscriber, _) => {
            needed.push(Subject::new(Kind::Queue, subject.queue_and_subscriber().0));
        }
        (Kind::Schedule, Some((queue, link))) => {
            needed.extend([Subject::new(Kind::Queue, queue), Subject::new(Kind::Link, link)]);
        }
        _ => {}
    }
    needed
}
