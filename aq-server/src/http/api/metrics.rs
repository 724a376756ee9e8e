//! Prometheus's text format. Every figure is read from the database, so all servers give the same.

use std::fmt::{Display, Write};

use aq_core::monitoring::{Overview, QueueOverview, RoutingCounts};
use aq_core::notify::RegistrationInfo;
use aq_core::{PropagationState, PropagationStatus, SourceStatus, Stats};

use super::monitoring::visible_overview;
use crate::http::error::Answer;
use crate::http::exchange::Text;
use crate::http::route::{Call, Routes, routes};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/metrics" Login metrics "Give Prometheus the figures of the queues on which the caller has a privilege";
    });
}

const FAILURES: &str = "Tries that have failed since the last success.";

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Each sample comes with its labels.
    fn family<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, V)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(self.0, "# HELP aq_{name} {help}\n# TYPE aq_{name} {kind}").ok();
        for (labels, value) in samples {
            writeln!(self.0, "aq_{name}{{{labels}}} {value}").ok();
        }
    }

    fn counts(&mut self, of: &str, all: &[(String, &Stats)]) {
        let by_state = all.iter().flat_map(|(labels, stats)| {
            let Stats { ready, waiting, in_flight, processed, dead, .. } = stats;
            let states = ["ready", "waiting", "in_flight", "processed", "dead"].into_iter();
            let counts = states.zip([ready, waiting, in_flight, processed, dead]);
            counts.map(move |(state, count)| (format!("{labels},state=\"{state}\""), count))
        });
        self.family(&format!("{of}_messages"), "Messages in each state.", by_state);
        let age = |stats: &&Stats| stats.oldest_ready_age.unwrap_or_default().as_secs_f64();
        let name = format!("{of}_oldest_ready_age_seconds");
        self.family(&name, "The age of the oldest ready message, or 0.", each(all, age));
        self.family(
            &format!("{of}_enqueued_total"),
            "Messages stored.",
            each(all, |it| it.enqueued),
        );
        self.family(
            &format!("{of}_dequeued_total"),
            "Copies consumed.",
            each(all, |it| it.dequeued),
        );
    }

    /// The causes are left out: they may quote messages, and each would make a new series.
    fn routing(&mut self, of: &str, all: &[(String, &RoutingCounts)]) {
        let by_outcome = all.iter().flat_map(|(labels, counts)| {
            [("dropped", counts.unrouted_dropped), ("refused", counts.unrouted_refused)]
                .map(|(outcome, count)| (format!("{labels},outcome=\"{outcome}\""), count))
        });
        let help = "Messages dropped and sends refused for want of a subscriber; for a subscriber, those on which its rule was unknown.";
        self.family(&format!("{of}_unrouted_total"), help, by_outcome);
        let help = "Times that a run-time error has left a rule unknown.";
        self.family(&format!("{of}_rule_errors_total"), help, each(all, |it| it.rule_errors));
        let help = "Times that a rule has missed a value that the message has in another place.";
        let mismatches = each(all, |it| it.rule_mismatches);
        self.family(&format!("{of}_rule_mismatches_total"), help, mismatches);
    }

    fn queues(&mut self, queues: &[QueueOverview]) {
        let queues = labelled(queues, |queue| label("queue", &queue.info.name));
        self.counts("queue", &Vec::from_iter(each(&queues, |queue| &queue.stats.total)));
        let live = each(&queues, |queue| queue.live_consumers);
        self.family("queue_live_consumers", "Streams, workers and calls that are consuming.", live);
        let enqueue = each(&queues, |queue| u8::from(queue.info.enqueue_enabled));
        self.family("queue_enqueue_enabled", "Whether the queue takes messages.", enqueue);
        let dequeue = each(&queues, |queue| u8::from(queue.info.dequeue_enabled));
        self.family("queue_dequeue_enabled", "Whether the queue gives messages.", dequeue);
        let subscribers = queues.iter().flat_map(|(labels, queue)| {
            let own = queue.stats.consumers.iter();
            own.map(move |(name, stats)| (format!("{labels},{}", label("subscriber", name)), stats))
        });
        self.counts("subscriber", &Vec::from_iter(subscribers));
        self.routing("queue", &Vec::from_iter(each(&queues, |queue| &queue.stats.routing.total)));
        let subscribers = queues.iter().flat_map(|(labels, queue)| {
            queue.info.subscribers.iter().map(move |it| {
                let counts = queue.stats.routing.of_subscriber(&it.name);
                (format!("{labels},{}", label("subscriber", &it.name)), counts)
            })
        });
        self.routing("subscriber", &Vec::from_iter(subscribers));
    }

    /// A queue whose node is down has no other figure, since a 0 would read as an empty queue.
    fn reach(&mut self, overview: &Overview) {
        let up = overview.queues.iter().map(|queue| (&queue.info, 1));
        let all = up.chain(overview.unreachable.iter().map(|queue| (&queue.info, 0)));
        let samples = Vec::from_iter(all.filter_map(|(queue, is_up)| {
            let node = label("node", queue.table.node.as_ref()?);
            Some((format!("{},{node}", label("queue", &queue.name)), is_up))
        }));
        if !samples.is_empty() {
            self.family("queue_reachable", "Whether the queue's node is up.", samples);
        }
    }

    fn routes(&mut self, routes: &[PropagationStatus]) {
        let mut routes = labelled(routes, |it| {
            format!("{},{}", label("queue", &it.queue), label("subscriber", &it.subscriber))
        });
        let help = "The state of a remote subscriber.";
        self.family("propagation_state", help, states(&routes, |it| it.state));
        routes.retain(|(_, it)| it.state != PropagationState::Unreachable);
        self.family("propagation_failures", FAILURES, each(&routes, |it| it.failures));
    }

    fn sources(&mut self, sources: &[SourceStatus]) {
        let mut sources = labelled(sources, |it| {
            [label("source", &it.name), label("link", &it.link), label("queue", &it.queue)]
                .join(",")
        });
        self.family("source_state", "The state of a source.", states(&sources, |it| it.state));
        sources.retain(|(_, it)| it.state != PropagationState::Unreachable);
        self.family("source_failures", FAILURES, each(&sources, |it| it.failures));
        let by_outcome = sources.iter().flat_map(|(labels, it)| {
            let outcomes = ["received", "repeat", "rejected", "skipped"].into_iter();
            let counts = outcomes.zip([it.received, it.repeats, it.rejected, it.skipped]);
            counts.map(move |(outcome, count)| (format!("{labels},outcome=\"{outcome}\""), count))
        });
        self.family("source_messages_total", "Messages that came from the broker.", by_outcome);
        let help =
            "The most messages that the broker may have dropped before the source read them.";
        self.family("source_lost_total", help, each(&sources, |it| it.lost));
    }

    fn registrations(&mut self, registrations: &[RegistrationInfo]) {
        let mut all = labelled(registrations, |it| label("registration", &it.name));
        all.retain(|(_, it)| !it.is_unreachable);
        self.family("notification_sent_total", "Notifications sent.", each(&all, |it| it.sent));
        self.family("notification_failures", FAILURES, each(&all, |it| it.failures));
    }
}

/// A 1 for each, with its state as a further label.
fn states<T>(
    all: &[(String, T)],
    state: impl Fn(&T) -> PropagationState,
) -> impl Iterator<Item = (String, u8)> {
    each(all, state).map(|(labels, state)| (format!("{labels},state=\"{state}\""), 1))
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn labelled<T>(items: &[T], labels: impl Fn(&T) -> String) -> Vec<(String, &T)> {
    items.iter().map(|item| (labels(item), item)).collect()
}

fn each<'a, T, V>(
    all: &'a [(String, T)],
    value: impl Fn(&'a T) -> V,
) -> impl Iterator<Item = (String, V)> {
    all.iter().map(move |(labels, item)| (labels.clone(), value(item)))
}

async fn metrics(call: Call, (): ()) -> Answer<Text> {
    let (overview, mut text) = (visible_overview(&call).await?, Exposition::default());
    text.family(
        "build_info",
        "The server's version.",
        [(label("version", env!("CARGO_PKG_VERSION")), 1)],
    );
    text.queues(&overview.queues);
    text.reach(&overview);
    if call.rights().await?.manages() {
        let admin = call.admin();
        let (routes, sources, registrations) =
            tokio::try_join!(admin.propagations(), admin.sources(), admin.registrations())?;
        text.routes(&routes);
        text.sources(&sources);
        text.registrations(&registrations);
    }
    Ok(Text(text.0))
}
