// A queue's history, subscribers, unwanted messages, live consumers and settings.

import { get, isSameName, query, queuePath } from "../api.js";
import { count, moment, span, words } from "../format.js";
import SETTINGS from "../queue-settings.js";
import { h } from "../ui/dom.js";
import { live, redrawInPlace } from "../ui/live.js";
import { amount, badge, card, empty, facts, link, muted, queueHref, row } from "../ui/parts.js";
import { pageOf, pager, table } from "../ui/table.js";
import { failureCount } from "./counts.js";
import { newSubscriberButton, subscriberButtons } from "./edit/subscribers.js";
import { EXCEPTION_BACKLOG, historySection } from "./history.js";
import { hasMisses, missesView } from "./misses.js";
import { sourcesCard } from "./propagation.js";
import { loadRecurring, recurringView } from "./recurring.js";
import { mayBrowse } from "./rights.js";

const PAGE = 25;

/** @typedef {Queue["subscribers"][number] & {definition?: Subscriber}} SubscriberRow */

/** @param {Subscriber} subscriber */
function ruleCell({ queue, rule, selector }) {
  const text = rule ?? selector;
  if (!text) return muted("Every message");
  return h("a", { class: "rule", href: `#/try${query({ queue, rule, selector })}`, title: "Try this rule" }, h("code", {}, text));
}

/** @param {Queue | Subscriber} limited */
export const limitBadges = ({ rate_limit, max_in_flight }) => [
  rate_limit && badge(`Rate limit ${rate_limit}`),
  max_in_flight !== null && badge(`At most ${max_in_flight} in flight`),
];

/** @type {Column<SubscriberRow>} */
const ACTIONS = { title: "Actions", style: "actions", cell: ({ definition }) => definition && subscriberButtons(definition) };

/** @param {Session} session @param {Queue} queue @returns {Column<SubscriberRow>[]} */
const subscriberColumns = (session, queue) => [
  {
    title: "Subscriber", style: "wide",
    cell: ({ name, definition, retrying }) => [
      row(
        mayBrowse(session, queue, name) ? link(queueHref(queue.name, "messages", { consumer: name }), name) : h("strong", {}, name),
        definition?.transform && badge(definition.transform, "info"),
        definition && limitBadges(definition),
        definition?.forward_to && badge(`→ ${definition.forward_to}`)),
      definition && h("small", { class: "on-phone" }, ruleCell(definition)),
      retrying > 0 && h("small", { class: "on-phone marked warn" }, `${count(retrying)} retrying`),
    ],
  },
  { title: "Rule", style: "wide optional", cell: ({ definition }) => (definition ? ruleCell(definition) : muted("Only messages that name it")) },
  { title: "Ready", style: "number", cell: (it) => amount(it.ready) },
  { title: "In flight", style: "number optional", cell: (it) => amount(it.in_flight) },
  { title: "Waiting", style: "number optional", cell: (it) => amount(it.waiting) },
  { title: "Retrying", style: "number optional", cell: (it) => failureCount(queue, it.retrying, "retrying") },
  { title: "Dead", style: "number", cell: (it) => failureCount(queue, it.dead, "dead") },
  { title: "Lag", style: "number optional", cell: (it) => (it.ready ? span(it.oldest_ready_age) : muted("–")) },
  ...(session.manages ? [ACTIONS] : []),
];

/** @type {Column<LiveConsumer>[]} */
const CONSUMER_COLUMNS = [
  { title: "Program", cell: (it) => row(h("strong", {}, it.program), it.labels.map((label) => badge(label)), it.role && muted(`as ${it.role}`)) },
  { title: "Subscriber", cell: (it) => it.consumer ?? muted("–") },
  { title: "Host", cell: (it) => it.host },
  { title: "Process", style: "number", cell: (it) => it.pid },
  { title: "Since", style: "number optional", cell: (it) => moment(it.since) },
  { title: "Instances", style: "number optional", cell: (it) => amount(it.instances) },
  { title: "Holding", style: "number optional", cell: (it) => amount(it.held) },
];

/** @param {LiveConsumer[]} consumers */
function consumersView(consumers) {
  if (consumers.length) return table(CONSUMER_COLUMNS, consumers);
  return empty("Nobody is consuming", "Programs show here while they take from this queue. Consumers in SQL do not.", "subscriber");
}

/** @param {Queue} queue @param {keyof Queue} key @param {string} valueName @returns {Child} */
function setting(queue, key, valueName) {
  if (key === "retention") return queue.retention === "forever" ? "For ever" : queue.retention ? span(queue.retention) : "None";
  const isLimit = key === "rate_limit" || key === "max_in_flight";
  if ((queue.exception && !isLimit) || queue[key] === null) return null;
  const text = [queue[key]].flat().map((value) => (valueName.startsWith("D") ? span(Number(value)) : String(value))).join(", ");
  return key === "exception_queue" ? link(queueHref(text), text) : text;
}

/** @param {Queue} queue */
function settings(queue) {
  /** @type {[string, Child][]} */
  const titled = SETTINGS.filter(([, title]) => title).map(([key, title, valueName]) => [title, setting(queue, key, valueName)]);
  return facts([
    ["Queue table", queue.table],
    ["Node", queue.node],
    ["Payload", queue.payload],
    ["Order", words(queue.sort_order) + (queue.group_by_transaction ? ", grouped by transaction" : "")],
    ...titled,
  ]);
}

/** The sources and the recurring messages that send to a queue. @param {AbortSignal} signal @param {string} queue */
function feeders(signal, queue) {
  /** @param {[Source[], Recurring[]]} all */
  function draw([sources, recurring]) {
    const own = recurring.filter((it) => isSameName(it.queue, queue));
    return [sourcesCard(sources.filter((it) => isSameName(it.to, queue))), own.length > 0 && card("Recurring messages", null, recurringView(own))];
  }
  return live(signal, 15, () => Promise.all([get("sources"), loadRecurring()]), draw).element;
}

/** @param {Visit} visit @param {Queue} first */
export function summaryTab(visit, first) {
  const path = queuePath(first.name);
  let [queue, offset] = [first, 0];
  /** @param {number} wanted */
  function go(wanted) {
    offset = wanted;
    subscribers?.redraw();
  }
  /** @param {Subscriber[]} definitions @returns {Child} */
  function subscribersView(definitions) {
    const page = pageOf(queue.subscribers, offset, PAGE);
    if (page.total === 0) return empty("No subscribers", "Until there is one, a message must name its recipients.", "subscriber");
    const rows = page.items.map((counts) => ({ ...counts, definition: definitions.find(({ name }) => name === counts.name) }));
    return [table(subscriberColumns(visit.session, queue), rows), pager(page, go)];
  }
  const hasSubscribers = queue.multi_consumer && !queue.exception;
  const subscribers = hasSubscribers ? live(visit.signal, 15, () => get(`${path}/subscribers`), subscribersView) : null;
  const [consumers, misses, settingsCard] = [h("div", { class: "live" }), h("div", { class: "live" }), h("div")];
  let missesOffset = 0;
  /** @param {number} wanted */
  function showMisses(wanted) {
    missesOffset = wanted;
    redrawInPlace(misses, missesView(queue, wanted, showMisses));
  }
  return {
    /** @param {Queue} fresh */
    update(fresh) {
      queue = fresh;
      redrawInPlace(consumers, consumersView(queue.live_consumers));
      showMisses(missesOffset);
      redrawInPlace(settingsCard, card("Settings", null, settings(queue)));
      subscribers?.redraw();
    },
    content: [
      historySection(visit, `${path}/history`, queue.exception ? EXCEPTION_BACKLOG : undefined),
      subscribers && card("Subscribers", visit.session.manages && newSubscriberButton({ queue: queue.name }), subscribers.element),
      (hasSubscribers || hasMisses(queue)) && card("Unwanted messages and failed rules", null, misses),
      visit.session.manages && !queue.exception && feeders(visit.signal, queue.name),
      card("Live consumers", null, consumers),
      settingsCard,
    ],
  };
}
