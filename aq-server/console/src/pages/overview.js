import { get } from "../api.js";
import { count, rate, span } from "../format.js";
import { fill, h } from "../ui/dom.js";
import { remember, searchBox } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { amount, badge, card, empty, heading, link, muted, queueHref, row, stoppedBadge, tiles } from "../ui/parts.js";
import { pageOf, pager, table } from "../ui/table.js";
import { failureCount } from "./counts.js";
import { newQueueButton } from "./edit/queues.js";
import { findingsSection } from "./findings.js";
import { historySection } from "./history.js";
import { missBadges } from "./misses.js";
import { unreachableNotices } from "./unreachable.js";

const PAGE = 25;

/** @param {number | null} perSecond */
const rateCell = (perSecond) => (perSecond ? rate(perSecond) : muted(rate(perSecond)));

/** All that an exception queue holds is dead, and nothing in it is a backlog. @param {QueueRow} queue @returns {QueueRow} */
function asShown(queue) {
  const backlog = queue.exception && { ready: 0, in_flight: 0, waiting: 0, retrying: 0, oldest_ready_age: null };
  return { ...queue, ...backlog, dead: queue.dead_letters };
}

/** @param {(queue: QueueRow) => Child} cell @returns {(queue: QueueRow) => Child} */
const ofBacklog = (cell) => (queue) => (queue.exception ? muted("–") : cell(queue));

/** @type {Column<QueueRow>[]} */
const COLUMNS = [
  {
    title: "Queue", key: "name", style: "wide",
    cell: (queue) => [
      row(link(queueHref(queue.name), queue.name), queue.exception && badge("Exception"), stoppedBadge(queue), missBadges(queue)),
      queue.retrying > 0 && h("small", { class: "on-phone marked warn" }, `${count(queue.retrying)} retrying`),
    ],
  },
  { title: "Ready", key: "ready", style: "number", cell: ofBacklog((queue) => amount(queue.ready)) },
  { title: "In flight", key: "in_flight", style: "number optional", cell: ofBacklog((queue) => amount(queue.in_flight)) },
  { title: "Waiting", key: "waiting", style: "number optional", cell: ofBacklog((queue) => amount(queue.waiting)) },
  { title: "Retrying", key: "retrying", style: "number optional", cell: ofBacklog((queue) => failureCount(queue, queue.retrying, "retrying")) },
  { title: "Dead", key: "dead", style: "number", cell: (queue) => failureCount(queue, queue.dead, "dead") },
  { title: "Oldest", key: "oldest_ready_age", style: "number", cell: (queue) => (queue.ready ? span(queue.oldest_ready_age) : muted("–")) },
  { title: "In", key: "enqueue_rate", style: "number optional", cell: (queue) => rateCell(queue.enqueue_rate) },
  { title: "Out", key: "dequeue_rate", style: "number optional", cell: (queue) => rateCell(queue.dequeue_rate) },
  {
    title: "Consumers", key: "live_consumers", style: "number optional",
    cell: (queue) => (queue.ready && !queue.live_consumers ? badge("None", "warn") : amount(queue.live_consumers)),
  },
];

/** @type {Column<QueueRow>[]} */
const CLUSTER_COLUMNS = COLUMNS.toSpliced(1, 0, { title: "Node", key: "node", style: "tight optional", cell: (queue) => queue.node });

/** An exception queue's messages are the others' dead letters. @param {QueueRow[]} all */
function totals(all) {
  const queues = all.filter((queue) => !queue.exception);
  /** @param {keyof QueueRow} key */
  const sum = (key) => queues.reduce((total, queue) => total + Number(queue[key]), 0);
  // A user may see an exception queue without the queues that fill it.
  const dead = Math.max(sum("dead"), all.reduce((total, queue) => total + queue.dead, 0) - sum("dead"));
  const hasRates = queues.some((queue) => queue.enqueue_rate !== null);
  const oldest = queues.reduce((most, queue) => Math.max(most, queue.oldest_ready_age ?? 0), 0);
  return tiles([
    { label: "Ready", value: count(sum("ready")) },
    { label: "In flight", value: count(sum("in_flight")) },
    { label: "Waiting", value: count(sum("waiting")) },
    { label: "Retrying", value: count(sum("retrying")), tone: sum("retrying") > 0 && "warn" },
    { label: "Dead", value: count(dead), tone: dead > 0 && "bad" },
    { label: "Oldest ready", value: span(oldest || null) },
    { label: "Enqueued", value: rate(hasRates ? sum("enqueue_rate") : null) },
    { label: "Dequeued", value: rate(hasRates ? sum("dequeue_rate") : null) },
  ]);
}

/** @param {Visit} visit */
export function overviewPage(visit) {
  const { params, session, signal } = visit;
  const figures = h("div", { class: "live" });
  /** @param {Record<string, string>} changes */
  function change(changes) {
    remember(params, { offset: "", ...changes });
    list.redraw();
  }

  /** @param {Overview} overview @returns {Child} */
  function draw(overview) {
    const queues = overview.queues.map(asShown);
    fill(figures, [unreachableNotices(overview.unreachable, "Unreachable, and left out of the present totals and the list of queues:"), totals(queues)]);
    if (queues.length === 0 && overview.unreachable.length > 0) return empty("No queue can be reached");
    if (queues.length === 0) {
      return session.manages
        ? empty("No queues yet", ["Make one with New queue, or with ", h("code", {}, "aqctl queue create orders"), "."])
        : empty("No queues to show", "You have a privilege on none. Ask an administrator for one.");
    }
    const sought = (params.get("find") ?? "").trim().toLowerCase();
    const found = queues.filter((queue) => queue.name.toLowerCase().includes(sought));
    if (found.length === 0) return empty("No queue has such a name");

    const key = /** @type {keyof QueueRow} */ (params.get("sort") ?? "ready");
    const isText = key === "name" || key === "node";
    const isFalling = !isText !== params.has("reverse");
    found.sort((a, b) => (isText ? String(a[key]).localeCompare(String(b[key]), "en", { numeric: true }) : Number(a[key]) - Number(b[key])) * (isFalling ? -1 : 1));
    /** @param {string} sort */
    const choose = (sort) => change({ sort, reverse: sort === key && !params.has("reverse") ? "yes" : "" });
    const page = pageOf(found, Number(params.get("offset")), PAGE);
    return [table(queues[0].node ? CLUSTER_COLUMNS : COLUMNS, page.items, { key, isFalling, choose }), pager(page, (offset) => change({ offset: String(offset) }))];
  }

  // The doctor counts every queue too, so it waits rather than slow the list down.
  const listed = /** @type {PromiseWithResolvers<void>} */ (Promise.withResolvers());
  const list = live(signal, 5, () => get("overview").finally(listed.resolve), draw);
  return [
    heading("Overview", session.manages ? "Every queue in this database." : "The queues on which you have a privilege.",
      session.manages && newQueueButton()),
    figures,
    session.manages && [findingsSection(signal, listed.promise), historySection(visit, "history")],
    card("Queues", searchBox("Find a queue", params.get("find") ?? "", (find) => change({ find })), list.element),
  ];
}
