//! From the file to the steps that it asks for, each after those that it depends on.

use std::collections::HashSet;
use std::path::Path;

use aq::expr::Rule;
use aq::notify::{Endpoint, Registration};
use aq::{Limits, Link, Schedule, Subscriber, TableSpec};
use toml::Spanned;

use super::file::{self, File, Named};
use super::step::{Action, Kind, Step, Subject};
use crate::commands::definition::Steps;
use crate::commands::{notification, queue, with_options};
use crate::exit::{Exit, Outcome};
use crate::{input, suggestions, values};

pub(super) async fn read(path: &Path, limits: &Limits) -> Outcome<Vec<Step>> {
    let text = input::read_text(path, limits.body_bytes).await?;
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut source =
        Declarations { path, line_ends, limits, steps: Vec::new(), seen: HashSet::new() };
    let file: File = toml::from_str(&text).map_err(|error| {
        let place = source.place(error.span().unwrap_or_default().start);
        Exit::failed(reworded(&error.message().replace("expected u32", "expected a count")))
            .context(place)
    })?;
    source.add_all(file).await.map(|()| source.steps)
}

/// serde's message with a suggestion for a key, and without the value, which may be a secret.
fn reworded(message: &str) -> String {
    if let Some((key, known)) =
        message.strip_prefix("unknown field `").and_then(|m| m.split_once('`'))
    {
        let known: Vec<&str> = known.split('`').skip(1).step_by(2).collect();
        return match suggestions::hint(key, &known) {
            hint if hint.is_empty() => {
                format!("unknown key {key:?}; use one of: {}", known.join(", "))
            }
            hint => format!("unknown key {key:?}{hint}"),
        };
    }
    match message.strip_prefix("invalid type: string ").and_then(|m| m.rsplit_once(", expected ")) {
        Some((_, expected)) => format!("invalid type: string, expected {expected}"),
        None => message.trim().to_owned(),
    }
}

fn as_written<T>(named: Named<T>) -> Vec<(Spanned<String>, T)> {
    let mut all = Vec::from_iter(named);
    all.sort_by_key(|(name, _)| name.span().start);
    all
}

struct Declarations<'a> {
    path: &'a Path,
    line_ends: Vec<usize>,
    limits: &'a Limits,
    steps: Vec<Step>,
    seen: HashSet<(Kind, String)>,
}

/// Gives the keys that tables and queues share to the spec of either.
macro_rules! with_shared_keys {
    ($spec:expr, $keys:expr, $source:expr) => {{
        let schema = $source.read_schema($keys.schema.as_deref()).await?;
        aq_forms::with_traits!(
            $spec.complete(),
            $keys,
            $keys.payload.and_then(|kind| kind.0),
            schema,
            $keys.sort_order
        )
    }};
}

impl Declarations<'_> {
    fn place(&self, offset: usize) -> String {
        let line = self.line_ends.partition_point(|end| *end < offset) + 1;
        format!("{}:{line}", input::name_of(self.path))
    }

    fn beside(&self, file: &Path) -> std::path::PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(file)
    }

    fn add(&mut self, subject: Subject, offset: usize, action: Outcome<Action>) -> Outcome {
        let place = self.place(offset);
        let action = action.map_err(|exit| exit.context(&subject).context(&place))?;
        if !self.seen.insert(subject.key()) {
            return Err(Exit::failed(format!("{place}: {subject} is declared twice")));
        }
        self.steps.push(Step { subject, place: Some(place), action });
        Ok(())
    }

    fn add_named(
        &mut self,
        kind: Kind,
        name: &Spanned<String>,
        action: Outcome<Action>,
    ) -> Outcome {
        self.add(Subject::new(kind, name.get_ref()), name.span().start, action)
    }

    async fn add_all(&mut self, file: File) -> Outcome {
        for (name, keys) in as_written(file.tables) {
            let action = self.table(name.get_ref(), keys).await;
            self.add_named(Kind::Table, &name, action)?;
        }
        let (mut queues, mut subscribers) = (as_written(file.queues), Vec::new());
        queues.sort_by_key(|(_, keys)| (keys.exception, keys.table.is_some()));
        for (name, mut keys) in queues {
            let own = as_written(std::mem::take(&mut keys.subscribers));
            subscribers.extend(own.into_iter().map(|entry| (name.get_ref().clone(), entry)));
            let action = self.queue(name.get_ref(), keys).await;
            self.add_named(Kind::Queue, &name, action)?;
        }
        for (name, keys) in as_written(file.transforms) {
            let action = self.transform(keys).await;
            self.add_named(Kind::Transform, &name, action)?;
        }
        for (name, keys) in as_written(file.links) {
            self.add_named(Kind::Link, &name, link(name.get_ref(), keys))?;
        }
        // A subscriber that came before its schedule would forward outside the window.
        for keys in file.schedules {
            let (offset, keys) = (keys.span().start, keys.into_inner());
            let subject = Subject::schedule(keys.queue.as_deref(), keys.link.as_deref());
            self.add(subject, offset, Ok(schedule(keys)))?;
        }
        for (queue, (name, keys)) in subscribers {
            let subject = Subject::subscriber(&queue, name.get_ref());
            let rule = keys.rule.as_ref().or(keys.selector.as_ref()).map(|rule| rule.span().start);
            let action = self.subscriber(name.get_ref(), keys);
            let offset = rule.filter(|_| action.is_err()).unwrap_or(name.span().start);
            self.add(subject, offset, action)?;
        }
        for (name, keys) in as_written(file.notifications) {
            self.add_named(Kind::Notification, &name, registration(keys))?;
        }
        for (name, keys) in as_written(file.sources) {
            self.add_named(Kind::Source, &name, Ok(source(name.get_ref(), keys)))?;
        }
        for (name, keys) in as_written(file.recurring) {
            let action = Action::Recurring(Box::new((keys, self.limits.clone())));
            self.add_named(Kind::Recurring, &name, Ok(action))?;
        }
        Ok(())
    }

    async fn read_schema(&self, file: Option<&Path>) -> Outcome<Option<String>> {
        let Some(file) = file else { return Ok(None) };
        input::read_text(&self.beside(file), self.limits.body_bytes).await.map(Some)
    }

    async fn table(&self, name: &str, keys: file::Table) -> Outcome<Action> {
        let spec = with_shared_keys!(TableSpec::new(name), keys, self);
        Ok(Action::Table(with_options!(spec, { comment: keys.comment })))
    }

    async fn queue(&self, name: &str, mut keys: file::Queue) -> Outcome<Action> {
        let is_denied = keys.multi_consumer == Some(false)
            || keys.group_by_transaction == Some(false)
            || keys.payload.as_ref().is_some_and(|kind| kind.0.is_none());
        if is_denied && keys.table.is_some() {
            return Err(Exit::failed("a queue takes after its table, so set these there"));
        }
        let spec = queue::new_spec(name, keys.table.as_deref(), keys.exception)?;
        let spec = keys.give_settings(spec);
        Ok(Action::Queue(with_shared_keys!(spec, keys, self)))
    }

    async fn transform(&self, keys: file::Transform) -> Outcome<Action> {
        let steps = Steps {
            set: keys.set.in_the_order_written(),
            remove: keys.remove,
            reshape: keys.reshape,
            xslt: keys.xslt.map(|file| self.beside(&file)),
            documents: keys.documents,
            params: keys.params.in_the_order_written(),
            params_from: keys.params_from.in_the_order_written(),
        };
        let is_mapping = !steps.set.is_empty() || !steps.remove.is_empty() || steps.reshape;
        let has_params = !steps.params.is_empty() || !steps.params_from.is_empty();
        let kinds = [keys.file.is_some(), steps.xslt.is_some(), is_mapping];
        if kinds.into_iter().filter(|is_given| *is_given).count() != 1 {
            return Err(Exit::failed("it needs one of: `set` and `remove`, `xslt`, or `file`"));
        } else if (has_params || !steps.documents.is_empty()) && steps.xslt.is_none() {
            return Err(Exit::failed("`documents`, `params` and `params_from` go with `xslt`"));
        }
        let pipeline = keys.file.map(|file| self.beside(&file));
        steps.read(pipeline.as_deref(), self.limits.body_bytes).await.map(Action::Transform)
    }

    fn subscriber(&self, name: &str, keys: file::Subscriber) -> Outcome<Action> {
        let plain = Subscriber::new(name).without_rule().without_transform();
        let plain = plain
            .rate_limit(keys.rate_limit.and_then(|limit| limit.0))
            .max_in_flight(keys.max_in_flight.and_then(|limit| limit.0));
        let subscriber = with_options!(plain.modes(keys.delivery_mode), {
            transform: keys.transform,
            forward_to: keys.forward_to.map(|target| target.0),
        });
        let texts = (keys.rule.map(Spanned::into_inner), keys.selector.map(Spanned::into_inner));
        Ok(Action::Subscriber(match texts {
            (Some(_), Some(_)) => {
                return Err(Exit::failed("it takes `rule` or `selector`, not both"));
            }
            (Some(rule), _) => Rule::parse(&rule, self.limits).map(|_| subscriber.rule(rule))?,
            (_, Some(text)) => {
                Rule::parse_selector(&text, self.limits).map(|_| subscriber.selector(text))?
            }
            _ => subscriber,
        }))
    }
}

fn link(name: &str, keys: file::Link) -> Outcome<Action> {
    let file::Link { url: link_url, password_env, password_file } = keys;
    if password_env.is_some() && password_file.is_some() {
        return Err(Exit::failed("it takes `password_env` or `password_file`, not both"));
    }
    let password = values::secret(password_env, password_file);
    Ok(Action::Link(
        with_options!(Link::new(name, link_url).without_password(), { password: password }),
    ))
}

fn schedule(keys: file::Schedule) -> Action {
    Action::Schedule(with_options!(Schedule::new(), {
        start: keys.start.map(|time| time.0),
        window: keys.window.map(|span| span.0),
        every: keys.every.map(|span| span.0),
        latency: keys.latency.map(|span| span.0),
    }))
}

fn source(name: &str, keys: file::Source) -> Action {
    let plain = aq::Source::new(name, keys.from, keys.to).default_rejects();
    Action::Source(with_options!(plain.without_selector().without_rule().without_transform(), {
        selector: keys.selector,
        rule: keys.rule,
        transform: keys.transform,
        rejects: keys.rejects,
    }))
}

fn registration(keys: file::Notification) -> Outcome<Action> {
    let file::Notification { webhook, key_env, key_file, email, function, .. } = keys;
    let endpoints = [&webhook, &email, &function].into_iter().flatten().count();
    let signing_keys = usize::from(key_env.is_some()) + usize::from(key_file.is_some());
    if endpoints != 1 || signing_keys != usize::from(webhook.is_some()) {
        let text =
            "it needs one of: `webhook` with `key_env` or `key_file`, `email`, or `function`";
        return Err(Exit::failed(text));
    }
    let time_limit = Some(keys.time_limit.map_or(Endpoint::DEFAULT_TIME_LIMIT, |limit| limit.0));
    let target = notification::Target { webhook, key_env, key_file, email, function, time_limit };
    let registration = with_options!(Registration::new(keys.queue).without_context(), {
        consumer: keys.consumer,
        on: keys.on,
        context: keys.context,
    });
    Ok(Action::Notification(registration, target.into_endpoint()?))
}
