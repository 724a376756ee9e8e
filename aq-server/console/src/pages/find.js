// Every copy of the messages with an id or a correlation, in all queues.

import { get } from "../api.js";
import { count, moment, plural, words } from "../format.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { amount, card, empty, facts, findHref, heading, link, muted, notice, queueHref, row, stateBadge } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { unreachableNotices } from "./unreachable.js";

const MAX_COPIES = 1000;
const RETENTION = "A copy that was consumed or forwarded is found only while its queue's retention keeps it.";

/** @param {string} text */
const findLink = (text) => link(findHref(text), text);

/** The queue that it was sent to. @param {Copy} copy */
const homeOf = (copy) => copy.original_queue ?? copy.queue;

/** @param {Copy} copy */
function whereabouts({ queue, state, due_at, dequeued_at, dead_reason, forward_to }) {
  if (state === "dead") return [dead_reason && words(dead_reason), forward_to && `, so not forwarded to ${forward_to}`];
  if (state === "processed" && dead_reason) return `Died (${words(dead_reason)}), and was taken from ${queue}, ${moment(dequeued_at)}`;
  if (state === "processed") return `${forward_to ? `Forwarded to ${forward_to}` : "Consumed"}, ${moment(dequeued_at)}`;
  return [`Due ${moment(due_at)}`, forward_to && `, to be forwarded to ${forward_to}`];
}

/** @param {Copy} copy */
function errorsOf({ errors, last_error }) {
  if (errors.length === 0) return last_error && h("small", { class: "under marked bad" }, last_error);
  return errors.toReversed().map(({ attempt, at, error }, index) =>
    h("small", { class: index ? "under" : "under marked bad" }, `Attempt ${attempt}, ${moment(at)}: ${error}`));
}

/** @param {Copy} copy */
function copyLink({ queue, id, consumer, state }) {
  return link(queueHref(queue, "messages", { id, consumer, state }), consumer ?? "The only copy");
}

/** @type {Column<Copy>[]} */
const COLUMNS = [
  { title: "Copy", style: "tight copy", cell: (copy) => [copyLink(copy), h("div", { class: "on-phone" }, stateBadge(copy.state))] },
  { title: "State", style: "tight optional state", cell: (copy) => stateBadge(copy.state) },
  { title: "What became of it", style: "widest", cell: (copy) => [whereabouts(copy), errorsOf(copy)] },
  { title: "Failed attempts", style: "number optional", cell: (copy) => amount(copy.attempts, "warn") },
];

/** @param {Copy[]} copies Of one message. */
function messageCard(copies) {
  const [{ id, correlation, enqueued_at, forwarded_from }] = copies;
  const element = card(`In ${homeOf(copies[0])}`, null,
    facts([
      ["Message id", findLink(id)],
      ["Correlation", correlation && findLink(correlation)],
      ["Enqueued", moment(enqueued_at)],
      ["Forwarded from", forwarded_from && findLink(forwarded_from)],
    ]),
    table(COLUMNS, copies));
  element.ariaLabel = `Message ${id} in ${homeOf(copies[0])}`;
  return element;
}

/** @param {{copies: Copy[], more: boolean, unreachable: UnreachableQueue[]}} found */
function draw({ copies, more, unreachable }) {
  const gaps = unreachableNotices(unreachable, "The search is incomplete. Not searched:");
  if (copies.length === 0 && gaps.length > 0) return [gaps, card("Copies", null, empty("No other queue has this id or correlation", RETENTION, "search"))];
  if (copies.length === 0) {
    return card("Copies", null, empty("No message has this id or correlation", `It must match in full, in a queue that you may read. ${RETENTION}`, "search"));
  }
  const messages = [...Map.groupBy(copies, (copy) => `${homeOf(copy)} ${copy.id}`).values()];
  messages.sort(([a], [b]) => Date.parse(a.enqueued_at) - Date.parse(b.enqueued_at));
  return [
    gaps,
    more && notice("warn", `These are the first ${count(copies.length)} copies, and more match. Search by an id to see all of one message.`),
    row(h("strong", {}, `${plural(copies.length, "copy", "copies")} of ${plural(messages.length, "message")}.`), muted(RETENTION)),
    messages.map(messageCard),
  ];
}

/** @param {Visit} visit */
export function findPage({ params, signal }) {
  const text = params.get("q");
  if (!text?.trim()) return [heading("Find a message", "Type a message's id or its correlation into the search box.")];
  const part = live(signal, null, () => get("find", { text, count: MAX_COPIES }), draw);
  return [heading("Find a message", ["Every copy with the id or the correlation ", h("code", {}, text)]), part.element, part.age];
}
