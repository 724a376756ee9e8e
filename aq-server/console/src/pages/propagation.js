import { get, isSameName, post } from "../api.js";
import { moment, plural, span } from "../format.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { amount, button, card, empty, heading, link, muted, queueHref, stateBadge } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { LAST_SUCCESS, lastError } from "./progress.js";

/** @type {Column<Propagation>[]} */
const ROUTES = [
  {
    title: "Route", style: "wide",
    cell: (it) => [link(queueHref(it.queue), it.queue), muted(` : ${it.subscriber} → `), it.forward_to, lastError(it)],
  },
  { title: "State", cell: (it) => [stateBadge(it.state), it.next_window && h("small", { class: "under" }, `until ${moment(it.next_window)}`)] },
  { title: "Pending", style: "number", cell: (it) => amount(it.pending) },
  { title: "Lag", style: "number optional", cell: (it) => (it.lag === null ? muted("–") : span(it.lag)) },
  { title: "Forwarded", style: "number optional", cell: (it) => amount(it.forwarded) },
  {
    title: "Retrying", style: "number optional",
    cell: (it) => (it.retrying ? link(queueHref(it.queue, "retrying"), amount(it.retrying, "warn")) : amount(it.retrying)),
  },
  { title: "Dead", style: "number optional", cell: (it) => (it.dead ? link(queueHref(it.queue, "dead"), amount(it.dead, "bad")) : amount(it.dead)) },
  LAST_SUCCESS,
];

/** @param {Source} source */
const lastLoss = ({ lost, last_loss, last_loss_at }) => last_loss && h("small", { class: "under marked bad" },
  `Up to ${plural(lost, "message")} lost at the broker, the last at ${moment(last_loss_at)}: ${last_loss}`);

/** @type {Column<Source>[]} */
const SOURCES = [
  {
    title: "Source", style: "wide",
    cell: (it) => [h("strong", {}, it.name), muted(" : "), it.from, muted(" → "), link(queueHref(it.to), it.to), lastError(it), lastLoss(it)],
  },
  { title: "State", cell: (it) => stateBadge(it.state) },
  { title: "Received", style: "number", cell: (it) => amount(it.received) },
  { title: "Repeats", style: "number optional", cell: (it) => amount(it.repeats) },
  { title: "Skipped", style: "number optional", cell: (it) => amount(it.skipped) },
  {
    title: "Rejected", style: "number optional",
    cell: (it) => (it.rejected ? link(queueHref(it.rejects, "messages"), amount(it.rejected, "bad")) : amount(it.rejected)),
  },
  LAST_SUCCESS,
];

/** @template {Progress} T @param {T[]} all */
const failingFirst = (all) => all.toSorted((a, b) => Number(b.failures !== 0) - Number(a.failures !== 0));

/** @param {Source[]} sources */
export const sourcesCard = (sources) => sources.length > 0 && card("Sources", null, table(SOURCES, failingFirst(sources)));

/** @param {string | null} queue @param {string | null} over @param {boolean} isEnabled */
function switchButton(queue, over, isEnabled) {
  const verb = isEnabled ? "Disable" : "Enable";
  const scope = [queue && `from ${queue}`, over && `over ${over}`].filter(Boolean).join(" ");
  async function act() {
    await post(`propagation/${verb.toLowerCase()}`, { queue, link: over });
    return `${verb}d propagation ${scope}.`;
  }
  const effect = "While propagation is disabled, messages wait in their queues. None is lost.";
  return button(verb, () => ask({ title: `${verb} propagation ${scope}?`, verb, destroys: isEnabled, act }, h("p", {}, effect)));
}

/** @param {Schedule[]} schedules @returns {Column<Link>[]} */
const linkColumns = (schedules) => [
  { title: "Link", style: "tight", cell: (it) => h("strong", {}, it.name) },
  { title: "Address", style: "widest", cell: (it) => h("code", {}, it.address) },
  {
    title: "Action", style: "number",
    cell: ({ name }) => switchButton(null, name, !schedules.some((it) => !it.enabled && !it.queue && isSameName(name, it.link))),
  },
];

/** @type {Column<Schedule>[]} */
const SCHEDULES = [
  { title: "Queue", cell: (it) => it.queue ?? muted("Any") },
  { title: "Link", cell: (it) => it.link ?? muted("Any") },
  {
    title: "Open", style: "wide",
    cell: (it) => (it.enabled
      ? [it.window ? `For ${span(it.window)}` : "Always", it.every && ` every ${span(it.every)}`, muted(` from ${moment(it.start)}`)]
      : stateBadge("disabled")),
  },
  { title: "Latency", style: "number optional", cell: (it) => span(it.latency) },
  { title: "Action", style: "number", cell: (it) => switchButton(it.queue, it.link, it.enabled) },
];

/** @param {[Propagation[], Source[], Link[], Schedule[]]} data */
function draw([routes, sources, links, schedules]) {
  return [
    card("Remote subscribers", null, routes.length
      ? table(ROUTES, failingFirst(routes))
      : empty("Nothing is forwarded", ["Add a subscriber with ", h("code", {}, "--forward-to QUEUE@LINK"), "."], "link")),
    sourcesCard(sources),
    links.length > 0 && card("Links", null, table(linkColumns(schedules), links)),
    schedules.length > 0 && card("Schedules", null, table(SCHEDULES, schedules)),
  ];
}

/** @param {Visit} visit */
export function propagationPage({ signal }) {
  return [
    heading("Propagation", "Messages on their way to other queues, databases and brokers, and in from brokers."),
    live(signal, 5, () => Promise.all([get("propagation"), get("sources"), get("links"), get("schedules")]), draw).element,
  ];
}
