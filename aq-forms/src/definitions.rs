//! Transformations, rules, links, sources, schedules, registrations and users.

use aq_core::expr::{Rule, Subject};
use aq_core::notify::{Event, RegistrationInfo};
use aq_core::transform::Definition;
use aq_core::{
    LinkInfo, Message, Privilege, PropagationState, PropagationStatus, QueueInfo, ScheduleInfo,
    SourceStatus, TransformInfo, UserInfo,
};

use crate::forms;
use crate::values::{Named, Seconds, Time};

/// Nobody registers for [`Event::Expiry`], which tells of the end of a registration.
pub const REGISTERED_EVENTS: [Event; 4] =
    [Event::Ready, Event::Push, Event::Failure, Event::DeadLetter];

forms! {
    pub Transform(transform: &TransformInfo, queues: &[QueueInfo]) {
        name: String = transform.name.clone(),
        kind: String = transform.definition.kind().to_owned(),
        /// The type of each step of a pipeline.
        steps: Vec<String> = step_types(&transform.definition),
        /// Each as `QUEUE:SUBSCRIBER`.
        subscribers: Vec<String> = users_of(&transform.name, queues),
    }

    pub StoredTransform(name: &str, definition: &Definition) {
        name: String = name.to_owned(),
        kind: String = definition.kind().to_owned(),
        source: String = definition.source().to_owned(),
    }

    pub RuleResult(truth: Option<bool>, error: Option<String>, reasons: Vec<String>) {
        matches: bool = truth == Some(true),
        /// `true`, `false` or `unknown`.
        result: &'static str = truth.map_or("unknown", |truth| if truth { "true" } else { "false" }),
        /// The first run-time error, which made a test unknown.
        error: Option<String> = error,
        /// Why the result is unknown, the likeliest mistake first; empty for any other result.
        reasons: Vec<String> = reasons,
    }

    pub Link(link: LinkInfo) {
        name: String = link.name,
        address: String = link.address,
    }

    pub Propagation(status: PropagationStatus) {
        queue: String = status.queue,
        subscriber: String = status.subscriber,
        forward_to: String = status.forward_to.to_string(),
        /// `running`, `failing`, `unattended`, `closed` or `disabled`; or `unreachable` while its queue's node
        /// of a cluster is down, and then the counts are null.
        state: &'static str = status.state.as_str(),
        forwarded: Option<u64> = known(status.state, status.forwarded),
        pending: Option<u64> = known(status.state, status.pending),
        lag: Option<Seconds> = status.lag.map(Seconds),
        retrying: Option<u64> = known(status.state, status.retrying),
        dead: Option<u64> = known(status.state, status.dead),
        looped: Option<u64> = known(status.state, status.looped),
        next_window: Option<Time> = status.next_window.map(Time),
        last_success_at: Option<Time> = status.last_success_at.map(Time),
        failures: Option<u32> = known(status.state, status.failures),
        last_error_at: Option<Time> = status.last_error_at.map(Time),
        last_error: Option<String> = status.last_error,
    }

    pub SourceReport(source: SourceStatus) {
        #[serde(flatten)]
        definition: Source = Source::of(source.clone()),
        #[serde(flatten)]
        progress: SourceProgress = SourceProgress::of(source),
    }

    pub Source(source: SourceStatus) {
        name: String = source.name.clone(),
        /// `ADDRESS@LINK`.
        from: String = place_of(&source),
        /// The queue here.
        to: String = source.queue,
        /// The queue for messages that cannot come in.
        rejects: String = source.rejects,
        transform: Option<String> = source.transform,
        selector: Option<String> = source.selector,
        rule: Option<String> = source.rule,
    }

    pub SourceProgress(source: SourceStatus) {
        /// `running`, `failing` or `unattended`; or `unreachable` while its queue's node of a cluster is
        /// down, and then the counts are null.
        state: &'static str = source.state.as_str(),
        received: Option<u64> = known(source.state, source.received),
        repeats: Option<u64> = known(source.state, source.repeats),
        rejected: Option<u64> = known(source.state, source.rejected),
        /// Messages of a topic that the rule did not want.
        skipped: Option<u64> = known(source.state, source.skipped),
        /// At most this many were dropped by the broker before the source had read them.
        lost: Option<u64> = known(source.state, source.lost),
        last_loss_at: Option<Time> = source.last_loss_at.map(Time),
        /// Which were dropped last.
        last_loss: Option<String> = source.last_loss,
        last_success_at: Option<Time> = source.last_success_at.map(Time),
        failures: Option<u32> = known(source.state, source.failures),
        last_error_at: Option<Time> = source.last_error_at.map(Time),
        last_error: Option<String> = source.last_error,
    }

    pub Schedule(schedule: ScheduleInfo) {
        queue: Option<String> = schedule.queue,
        link: Option<String> = schedule.link,
        enabled: bool = schedule.enabled,
        start: Option<Time> = schedule.start.map(Time),
        window: Option<Seconds> = schedule.window.map(Seconds),
        every: Option<Seconds> = schedule.every.map(Seconds),
        latency: Seconds = Seconds(schedule.latency),
    }

    pub Registration(info: RegistrationInfo) {
        name: String = info.name,
        queue: String = info.queue,
        consumer: Option<String> = info.consumer,
        #[schemars(extend("enum" = REGISTERED_EVENTS))]
        event: Named<Event> = Named(info.event),
        kind: String = info.kind,
        /// Of a URL, only the scheme, host and port.
        address: String = info.address,
        context: Option<String> = info.context,
        once: bool = info.is_once,
        expires_at: Option<Time> = info.expires_at.map(Time),
        /// Whether a runner is serving it. This and the counts are null while its queue's node of a
        /// cluster is down.
        attended: Option<bool> = (!info.is_unreachable).then_some(info.is_attended),
        sent: Option<u64> = (!info.is_unreachable).then_some(info.sent),
        last_success_at: Option<Time> = info.last_success_at.map(Time),
        /// While the endpoint has asked for a pause, as by `Retry-After`: when that ends.
        paused_until: Option<Time> = info.paused_until.map(Time),
        failures: Option<u32> = (!info.is_unreachable).then_some(info.failures),
        last_error_at: Option<Time> = info.last_error_at.map(Time),
        last_error: Option<String> = info.last_error,
    }

    pub User(user: UserInfo) {
        name: String = user.name,
        grants: Vec<Grant> = user.grants.into_iter().map(Grant::of).collect(),
    }

    pub Grant(grant: aq_core::Grant) {
        grantee: String = grant.grantee,
        /// With no `transform`, null is every queue.
        queue: Option<String> = grant.queue,
        privilege: Named<Privilege> = Named(grant.privilege),
        #[serde(skip_serializing_if = "Option::is_none")]
        subscriber: Option<String> = grant.subscriber,
        #[serde(skip_serializing_if = "Option::is_none")]
        transform: Option<String> = grant.transform,
    }
}

impl RuleResult {
    pub fn by_trying(rule: &Rule, message: &Message) -> Self {
        let subject = Subject::new(message);
        let (truth, error) = rule.explain(&subject);
        Self::of(truth, error.map(|error| error.to_string()), rule.why_unknown(&subject))
    }
}

/// The type of each step of a pipeline; nothing for another kind of definition.
pub fn step_types(definition: &Definition) -> Vec<String> {
    let stored: serde_json::Value = serde_json::from_str(definition.source()).unwrap_or_default();
    let steps = stored["steps"].as_array().into_iter().flatten();
    steps.filter_map(|step| Some(step["type"].as_str()?.to_owned())).collect()
}

/// Where a source reads, as `ADDRESS@LINK`.
pub fn place_of(source: &SourceStatus) -> String {
    format!("{}@{}", source.address, source.link)
}

fn known<T>(state: PropagationState, count: T) -> Option<T> {
    (state != PropagationState::Unreachable).then_some(count)
}

fn users_of(transform: &str, queues: &[QueueInfo]) -> Vec<String> {
    let users = queues.iter().flat_map(|queue| {
        let users =
            queue.subscribers.iter().filter(|it| it.transform.as_deref() == Some(transform));
        users.map(|subscriber| format!("{}:{}", queue.name, subscriber.name))
    });
    users.collect()
}
