// One message in full.

import { query } from "../api.js";
import { moment, words } from "../format.js";
import { openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { facts, findHref, notice, row, stateBadge } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { amendmentButtons } from "./amending.js";
import { contentView, headerFacts } from "./content.js";
import { deadLetterButtons } from "./dead-letters.js";

/** @type {Column<AttemptError>[]} */
const ERROR_COLUMNS = [
  { title: "Attempt", style: "number", cell: (it) => it.attempt },
  { title: "Failed", style: "tight", cell: (it) => moment(it.at) },
  { title: "Error", style: "widest", cell: (it) => it.error },
];

/** For the page of trials, since a consumer may take it meanwhile. @type {Message | undefined} */
export let lastOpened;

/** The content, with what the subscriber's transformation makes of it. @param {Message} message */
function contents(message) {
  const { consumer, content_is, transformed, transform_error } = message;
  const asDelivered = `Body as ${consumer} gets it`;
  const failed = transform_error && notice("bad", [h("strong", {}, `The transformation of ${consumer} fails`), h("p", {}, transform_error)]);
  if (content_is === "withheld") return failed;
  if (content_is === "transformed") return contentView(message, asDelivered);
  return [contentView(message, transformed || failed ? "Body as stored" : "Body"), transformed && contentView(transformed, asDelivered), failed];
}

/** What an exception queue holds is ready to be taken from there, but is dead to its own consumer. @param {Message} message */
export const stateOf = ({ state, dead_reason }) => (dead_reason && (state === "ready" || state === "waiting") ? "dead" : state);

/** @param {Session} session @param {Queue} queue @param {Message} message */
function actions(session, queue, message) {
  const { id, consumer, content_is, buffered } = message;
  const state = stateOf(message);
  const canAmend = queue.may.enqueue && (state === "ready" || state === "waiting");
  return row(
    state === "dead" && session.manages && deadLetterButtons(queue.name, { id, consumer }, "this dead letter"),
    canAmend && amendmentButtons(session, message, !queue.group_by_transaction && !buffered),
    content_is !== "withheld" && h("a", { class: "button", href: `#/try${query({ queue: queue.name, id })}` }, "Try a rule on it"),
    h("a", { class: "button", href: findHref(id) }, "Find every copy"));
}

/** @param {Session} session @param {Queue} queue @param {Message} message */
export function openMessage(session, queue, message) {
  lastOpened = message;
  const { id, consumer, dead_reason, last_error } = message;
  const trouble = [dead_reason && h("strong", {}, words(dead_reason)), last_error && h("p", {}, last_error)];
  openDialog("Message", "drawer", h("div", { class: "stack" },
    row(stateBadge(stateOf(message)), h("code", {}, id)),
    trouble.some(Boolean) && notice(dead_reason ? "bad" : "warn", trouble),
    actions(session, queue, message),
    contents(message),
    facts([
      ["Enqueued", moment(message.enqueued_at)],
      ["Enqueued by", message.enqueued_by],
      ["Due", moment(message.due_at)],
      ["Dequeued", message.dequeued_at && moment(message.dequeued_at)],
      ["Subscriber", consumer],
      ["Sent to", message.original_queue],
      ["Failed attempts", message.attempts],
      ...(message.content_is === "withheld" ? [] : headerFacts(message)),
    ]),
    message.errors.length > 0 && [h("h3", {}, "Errors"), table(ERROR_COLUMNS, message.errors)]));
}
